//! Who unmasked a floating-point exception on x86-64.

use std::rc::Rc;

use whycrash_dump::elf_core::note_type;
use whycrash_isa::Arch;
use whycrash_model::{Frame, Observation};

use super::{Scene, Snapshot};
use crate::kernel::ptrace::Tracee;

/// How many changes of the masks a thread remembers: the first half, and the latest.
const MOST_CHANGES: usize = 32;
const EXCEPTIONS: u16 = 0x3f;
/// The x87 status word's summary of a pending exception.
const X87_PENDING: u16 = 0x80;
/// The C library's functions that can change the masks.
const LIBRARY_CALLS: [&str; 6] =
    ["feenableexcept", "fedisableexcept", "fesetenv", "feupdateenv", "feholdexcept", "fesetmode"];

/// A set of exceptions: SSE's in the low byte, and x87's in the high one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatMasks(u16);

/// The words of an FXSAVE area that hold masks and flags.
struct Controls {
    x87_control: u16,
    x87_status: u16,
    mxcsr: u16,
}

impl Controls {
    fn parse(area: &[u8]) -> Option<Self> {
        let word = |offset: usize| Some(u16::from_le_bytes(*area.get(offset..)?.first_chunk()?));
        Some(Self { x87_control: word(0)?, x87_status: word(2)?, mxcsr: word(24)? })
    }

    fn unmasked(&self) -> u16 {
        !self.mxcsr >> 7 & EXCEPTIONS | (!self.x87_control & EXCEPTIONS) << 8
    }

    /// The exceptions that can have raised the signal.
    fn trapping(&self) -> u16 {
        let is_x87 = self.x87_status & X87_PENDING != 0;
        self.unmasked() & if is_x87 { (self.x87_status & EXCEPTIONS) << 8 } else { self.mxcsr & EXCEPTIONS }
    }
}

impl FloatMasks {
    /// The exceptions that are unmasked in a stopped thread.
    pub fn of(thread: Tracee) -> Option<Self> {
        Controls::parse(&thread.register_set(note_type::FPREGSET)?).map(|controls| Self(controls.unmasked()))
    }
}

struct Change {
    before: FloatMasks,
    after: FloatMasks,
    snapshot: Snapshot,
}

/// The changes of a thread's masks, those of the threads that it descends from included.
#[derive(Clone, Default)]
pub struct FloatHistory(Vec<Rc<Change>>);

/// A change that bears on the exception which trapped.
struct Switch {
    unmasks: bool,
    /// The library call or the instruction.
    by: String,
    frames: Vec<Frame>,
}

impl FloatHistory {
    pub fn record(&mut self, before: FloatMasks, after: FloatMasks, snapshot: Snapshot) {
        if self.0.len() == MOST_CHANGES {
            // Masking and unmasking both units takes four changes, so what is left still alternates.
            self.0.drain(MOST_CHANGES / 2..MOST_CHANGES / 2 + 4);
        }
        self.0.push(Rc::new(Change { before, after, snapshot }));
    }

    /// The call that unmasked the exception which raised `fault`.
    pub fn culprit(&self, fault: &Snapshot, scene: &Scene<'_>) -> Option<Observation> {
        let trapping = Controls::parse(fault.state.float_registers())?.trapping();
        let relevant = self.0.iter().filter(|change| (change.before.0 ^ change.after.0) & trapping != 0);
        let switches = relevant.map(|change| {
            let frames = scene.frames_at(&change.snapshot);
            let code = scene.original_code(&change.snapshot);
            let instruction = whycrash_isa::decode(Arch::X86_64, &code, change.snapshot.state.registers.pc());
            let by = frames.first().and_then(library_call).map(str::to_owned);
            let by = by.or(instruction.map(|instruction| instruction.mnemonic)).unwrap_or_default();
            Switch { unmasks: change.after.0 & !change.before.0 & trapping != 0, by, frames }
        });
        let Switch { by, frames, .. } = responsible(switches)?;
        Some(Observation::FloatTrapsEnabled { by, frames })
    }
}

fn library_call(frame: &Frame) -> Option<&'static str> {
    let function = frame.function.as_deref()?;
    // glibc's debug information has its internal names, such as `__GI___fesetenv`.
    LIBRARY_CALLS
        .into_iter()
        .find(|call| function.strip_suffix(call).is_some_and(|rest| rest.is_empty() || rest.ends_with('_')))
}

impl Switch {
    /// The function that asked for the change.
    fn caller(&self) -> Option<(&Option<String>, &Option<String>)> {
        self.frames.iter().find(|frame| library_call(frame).is_none()).map(|frame| (&frame.module, &frame.function))
    }
}

/// The last switch that unmasked, leaving out those that only put back what their function had found.
fn responsible(switches: impl Iterator<Item = Switch>) -> Option<Switch> {
    let (mut unmasker, mut masker): (Option<Switch>, Option<Switch>) = (None, None);
    for switch in switches {
        if !switch.unmasks {
            unmasker.take_if(|unmasker| unmasker.caller() == switch.caller() && switch.by != "feholdexcept");
            masker = Some(switch);
            continue;
        }
        let restores =
            masker.take().is_some_and(|masker| masker.by == "feholdexcept" || masker.caller() == switch.caller());
        if !restores || unmasker.is_none() {
            unmasker = Some(switch);
        }
    }
    unmasker.filter(|_| masker.is_none())
}
