//! Runs code that clang built for Windows and macOS, and unwinds it from every instruction.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use whycrash::files::LocalFiles;
use whycrash_binary::{Format, FrameRegisters, ModuleFile, ModuleId, Modules, Step, UnwindFrame};
use whycrash_isa::Arch;

use crate::support::{compile, run_tool, test_file};
use crate::toolchains::{build_frames, memory_image};

/// Where the stepper loads the module.
const BASE: u64 = 0x1000_0000;

struct State {
    registers: FrameRegisters,
    stack: Vec<u8>,
}

fn states(module: &ModuleFile, arch: Arch, folder: &Path) -> Vec<State> {
    let image = folder.join("image");
    fs::write(&image, memory_image(module.executable().unwrap())).unwrap();
    let source = test_file("minidump/programs/stepper.c");
    let mut command = match arch {
        Arch::Aarch64 => {
            let mut emulator = Command::new("qemu-aarch64");
            emulator.arg(compile("aarch64-linux-gnu-gcc", &source, &["-O1", "-static"]));
            emulator
        }
        _ => Command::new(compile("cc", &source, &["-O1", "-mno-red-zone"])),
    };
    let entry = module.symbol_named("start").unwrap().offset;
    let output = String::from_utf8(run_tool(command.arg(image).arg(entry.to_string()))).unwrap();
    let state = |line: &str| {
        let (words, stack) = line.rsplit_once(' ').unwrap();
        let mut values = words.split(' ').map(|word| u64::from_str_radix(word, 16).unwrap());
        let mut registers = FrameRegisters::new(values.next().unwrap());
        (0..).zip(values).for_each(|(number, value)| registers.set(number, value));
        State { registers, stack: hex::decode(stack).unwrap() }
    };
    output.lines().map(state).collect()
}

/// The registers of the first frame outside the module.
fn unwind_out(module: &ModuleFile, arch: Arch, state: &State) -> Option<FrameRegisters> {
    let top = state.registers.get(FrameRegisters::stack_pointer_number(arch))?;
    let memory = |address: u64, buffer: &mut [u8]| {
        let bytes = state.stack.get(address.wrapping_sub(top) as usize..).and_then(|rest| rest.get(..buffer.len()));
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
    };
    let mut registers = state.registers.clone();
    for depth in 0..8 {
        let Some(offset) = registers.pc.checked_sub(BASE + depth.min(1)).filter(|&offset| offset < 1 << 20) else {
            return Some(registers);
        };
        let frame = UnwindFrame {
            arch,
            base: BASE,
            offset,
            registers: &registers,
            memory: &memory,
            is_return_address: &|_| true,
        };
        let Step::Caller(caller) = module.step(&frame)? else { return None };
        registers = caller.registers;
    }
    None
}

fn check(target: &str, flags: &[&str], arch: Arch, preserved: &[u16]) {
    let program = build_frames(target, flags);
    let format = if target.contains("windows") { Format::Pe } else { Format::MachO };
    let id = ModuleId { path: program.to_str().unwrap().into(), format, arch: Some(arch), ..ModuleId::default() };
    let module = Modules::new(Arc::new(LocalFiles::default())).get(&id);
    let states = states(&module, arch, program.parent().unwrap());
    assert!(states.len() > 150, "{target} {flags:?} ran {} instructions", states.len());

    let entry = BASE + module.symbol_named("start").unwrap().offset;
    let first = states.iter().find(|state| state.registers.pc == entry).unwrap();
    let stack_pointer = FrameRegisters::stack_pointer_number(arch);
    let mut expected = first.registers.clone();
    if arch == Arch::Aarch64 {
        expected.pc = expected.get(30).unwrap();
    } else {
        expected.pc = u64::from_le_bytes(*first.stack.first_chunk().unwrap());
        expected.set(stack_pointer, expected.get(stack_pointer).unwrap() + 8);
    }
    let essence = |registers: &FrameRegisters| {
        (
            registers.pc,
            preserved.iter().chain([&stack_pointer]).map(|&number| registers.get(number)).collect::<Vec<_>>(),
        )
    };
    let is_wrong = |state: &&State| unwind_out(&module, arch, state).as_ref().map(essence) != Some(essence(&expected));
    let wrong: Vec<u64> = states.iter().filter(is_wrong).map(|state| state.registers.pc - BASE).collect();
    assert!(wrong.is_empty(), "{} {flags:?} is unwound wrongly from {wrong:x?}", program.display());
}

const STYLES: [&[&str]; 3] = [&["-O0"], &["-O2", "-fomit-frame-pointer"], &["-O2", "-fno-omit-frame-pointer"]];

#[test]
#[ignore = "needs clang and lld"]
fn windows_x64_restores_every_saved_register() {
    STYLES.iter().for_each(|flags| check("x86_64-pc-windows-msvc", flags, Arch::X86_64, &[3, 4, 5, 6, 12, 13, 14, 15]));
}

#[test]
#[ignore = "needs clang, lld, qemu-user and gcc for aarch64"]
fn windows_arm64_restores_every_saved_register() {
    let preserved: Vec<u16> = (19..=29).collect();
    STYLES.iter().for_each(|flags| check("aarch64-pc-windows-msvc", flags, Arch::Aarch64, &preserved));
}

#[test]
#[ignore = "needs clang and lld"]
fn macos_x64_finds_every_caller() {
    STYLES.iter().for_each(|flags| check("x86_64-apple-macos11", flags, Arch::X86_64, &[6]));
}

#[test]
#[ignore = "needs clang, lld, qemu-user and gcc for aarch64"]
fn macos_arm64_finds_every_caller() {
    [STYLES[0], STYLES[2]].iter().for_each(|flags| check("arm64-apple-macos11", flags, Arch::Aarch64, &[29]));
}
