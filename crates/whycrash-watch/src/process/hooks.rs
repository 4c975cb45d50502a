//! Planting traps as modules are mapped, and acting on those that are hit.

use libc::c_long;
use whycrash_isa::{Arch, Feature, LONGEST_INSTRUCTION, Support};

use super::{Context, Process};
use crate::Hit;
use crate::evidence::{FloatMasks, Snapshot};
use crate::kernel::ptrace::{SignalInfo, Tracee};
use crate::kernel::registers::{GeneralRegisters, x86};
use crate::kernel::{IS_X86_64, procfs};
use crate::traps::{Kind, Trap};

/// How often an instruction that sets the floating-point mode is watched in a process. Some are in inner loops.
pub const MOST_FLOAT_HITS: u32 = 200;
/// The most functions that get a full report under `--keep-going`. The others are only listed.
const MOST_EXPLAINED_FUNCTIONS: usize = 50;

const CPUID: [u8; 2] = [0x0f, 0xa2];
const SYS_ARCH_PRCTL: c_long = 158;
const ARCH_SET_CPUID: u64 = 0x1012;
/// The loader's `r_state` while it maps modules.
const RT_ADD: i32 = 1;

/// A trap that is lifted while its instruction runs.
pub struct Step {
    trap: Trap,
    masks_before: Option<FloatMasks>,
    plant_again: bool,
}

impl Process {
    /// At the start of a program, when only it and its loader are mapped.
    pub(super) fn plant_first_traps(&mut self, thread: Tracee, context: &mut Context<'_>) {
        let is_native = thread.registers().is_some_and(|registers| registers.is_native());
        if !(IS_X86_64 && is_native && self.memory().is_some()) {
            if context.pretence.is_some() {
                context.note_unsteered_process(&procfs::name(self.id).unwrap_or_default());
            }
            return;
        }
        self.plant_traps(context);
        if context.pretence.is_none() {
            return;
        }
        // Each `execve` switches faulting off. It must return first, or its result would replace the call's number.
        let Some(()) = thread.run_to_syscall() else { return };
        let arm = |syscall| thread.inject_syscall(syscall, SYS_ARCH_PRCTL, [ARCH_SET_CPUID, 0, 0]);
        if self.planted.syscall_instruction().map_or(Some(-1), arm).is_some_and(|result| result != 0) {
            context.note_no_cpuid_faulting();
        }
    }

    pub(super) fn plant_traps(&mut self, context: &mut Context<'_>) {
        let Some(memory) = self.memory().cloned().filter(|_| IS_X86_64) else { return };
        let missed = self.planted.update(self.live_thread(), &memory, &mut context.scanner);
        if context.pretence.is_some() {
            missed.iter().for_each(|path| context.note_unchecked_file(path));
        }
    }

    /// A module's IFUNC resolvers run before the loader says that it is done, so each is planted as it is mapped.
    pub(super) fn pass_syscall(&mut self, thread: Tracee, context: &mut Context<'_>) {
        let Some(registers) = thread.registers() else { return };
        let maps = matches!(registers.get(x86::ORIG_RAX) as c_long, libc::SYS_mmap | libc::SYS_mprotect);
        // On entry, rax holds -ENOSYS.
        let has_succeeded = registers.get(x86::RAX) as i64 >= 0;
        if maps && has_succeeded && registers.get(x86::RDX) & libc::PROT_EXEC as u64 != 0 {
            self.plant_traps(context);
        }
    }

    /// Whether the signal came from tracing, so that the thread must not get it.
    pub(super) fn absorb_trap(&mut self, thread: Tracee, info: &SignalInfo, context: &mut Context<'_>) -> bool {
        let from_kernel = info.code() == libc::SI_KERNEL;
        if let Some(step) = self.threads.get_mut(&thread).and_then(|state| state.step.take()) {
            let has_stepped = info.number() == libc::SIGTRAP && info.code() == libc::TRAP_TRACE;
            self.finish_step(thread, step, has_stepped);
            if has_stepped {
                return true;
            }
        }
        match info.number() {
            libc::SIGTRAP if from_kernel => self.hit_breakpoint(thread, context),
            libc::SIGSEGV if from_kernel => self.run_faulting_cpuid(thread, context),
            libc::SIGILL if context.settings.keep_going && info.sender().is_none() => {
                self.let_through(thread, info, context)
            }
            _ => None,
        }
        .is_some()
    }

    fn hit_breakpoint(&mut self, thread: Tracee, context: &mut Context<'_>) -> Option<()> {
        let mut registers = thread.registers()?;
        let trap = self.planted.trap_at(registers.pc().wrapping_sub(1))?;
        registers.set(x86::RIP, trap.address);
        match trap.site.kind {
            Kind::Lacking => return None,
            Kind::Cpuid => context.pretence.as_ref()?.run_cpuid(thread.0, &mut registers),
            Kind::Xgetbv => context.pretence.as_ref()?.run_xgetbv(&mut registers),
            Kind::FloatControl => {
                let plant_again =
                    self.planted.count_hit(&trap) < MOST_FLOAT_HITS || context.settings.every_float_change;
                self.start_step(thread, Step { trap, masks_before: FloatMasks::of(thread), plant_again });
            }
            Kind::Loader => {
                self.follow_loader(thread, &trap, context);
                self.start_step(thread, Step { trap, masks_before: None, plant_again: true });
            }
        }
        thread.set_registers(&registers);
        Some(())
    }

    fn follow_loader(&mut self, thread: Tracee, trap: &Trap, context: &mut Context<'_>) {
        let state_address = trap.scan.loader_state.map(|distance| trap.address.wrapping_add(distance));
        let state = state_address.and_then(|address| self.memory()?.array(address)).map(i32::from_ne_bytes);
        let (is_adding, imitates) = (state == Some(RT_ADD), context.pretence.is_some());
        if imitates || !is_adding {
            self.plant_traps(context);
        }
        if let Some(thread) = self.threads.get_mut(&thread) {
            thread.is_loading = imitates && is_adding;
        }
    }

    fn start_step(&mut self, thread: Tracee, step: Step) {
        self.planted.lift(&step.trap, thread, self.memory().map(AsRef::as_ref));
        if let Some(thread) = self.threads.get_mut(&thread) {
            thread.step = Some(step);
        }
    }

    /// If another signal came first, the thread hits the trap again later.
    fn finish_step(&mut self, thread: Tracee, step: Step, has_stepped: bool) {
        let Some(memory) = self.memory().cloned() else { return };
        if step.plant_again {
            memory.write(step.trap.address, &[step.trap.site.kind.trap_byte()]);
        }
        if let Some(before) = step.masks_before.filter(|_| has_stepped)
            && let Some(after) = FloatMasks::of(thread).filter(|&after| after != before)
            && let Some(snapshot) = Snapshot::of_call(thread, &memory, step.trap.address)
            && let Some(state) = self.threads.get_mut(&thread)
        {
            state.float_history.record(before, after, snapshot);
        }
    }

    /// CPUID in generated code has no trap, but it faults.
    fn run_faulting_cpuid(&self, thread: Tracee, context: &Context<'_>) -> Option<()> {
        let pretence = context.pretence.as_ref()?;
        let mut registers = thread.registers().filter(GeneralRegisters::is_native)?;
        self.memory()?.array(registers.pc()).filter(|code| *code == CPUID)?;
        pretence.run_cpuid(thread.0, &mut registers);
        thread.set_registers(&registers);
        Some(())
    }

    /// Records a lacking instruction, and lets it run. If it faults again, this machine lacks it too.
    fn let_through(&mut self, thread: Tracee, info: &SignalInfo, context: &mut Context<'_>) -> Option<()> {
        let trap = self.planted.trap_at(thread.registers()?.pc()).filter(|trap| trap.site.kind == Kind::Lacking)?;
        let is_planted = self.memory().and_then(|memory| memory.array(trap.address)) != Some([trap.site.original]);
        if self.threads.get_mut(&thread)?.retried.replace(trap.address) == Some(trap.address) && !is_planted {
            return None;
        }
        self.planted.lift(&trap, thread, self.memory().map(AsRef::as_ref));
        if let Some(hit) = self.describe(&trap, context).filter(|_| is_planted) {
            let is_new = context.functions_hit.insert((hit.module.clone(), hit.function_start));
            context.observer.hit(self.run, hit);
            if is_new && context.functions_hit.len() <= MOST_EXPLAINED_FUNCTIONS {
                self.report_hit(thread, *info, context);
            }
        }
        Some(())
    }

    fn describe(&self, trap: &Trap, context: &Context<'_>) -> Option<Hit> {
        let mut code = self.memory()?.read(trap.address, LONGEST_INSTRUCTION);
        self.planted.hide_in(trap.address, &mut code);
        let module = context.modules.get(&trap.scan.module);
        let file_offset = u64::from(trap.site.file_offset);
        let segment =
            module.executable()?.segments().iter().find(|segment| segment.file_range.contains(&file_offset))?;
        let offset = segment.offsets.start + (file_offset - segment.file_range.start);
        let symbol = module.symbol_at(offset);
        let start = symbol.as_ref().map(|symbol| symbol.offset).or_else(|| Some(module.function_at(offset)?.start));
        let instruction = whycrash_isa::decode(Arch::X86_64, &code, offset)?;
        let cpu = &context.pretence.as_ref()?.cpu;
        let is_missing = |feature: &Feature| cpu.support(feature) != Support::Present;
        Some(Hit {
            module: trap.scan.module.path.clone(),
            offset,
            function_start: start.unwrap_or(offset),
            function: symbol.map(|symbol| symbol.name),
            instruction: instruction.text,
            missing_features: instruction.features.into_iter().filter(is_missing).collect(),
        })
    }
}
