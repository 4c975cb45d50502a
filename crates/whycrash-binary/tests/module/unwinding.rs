use whycrash_binary::{Caller, FrameRegisters, ModuleFile, Step, UnwindFrame};

use crate::workshop::Workshop;

const STACK: u64 = 0x7000;

/// Builds a library whose function `subject` is one instruction long and has these unwind rules.
fn library(workshop: &Workshop, compiler: &str, prelude: &str, rules: &str) -> std::sync::Arc<ModuleFile> {
    let source = format!(
        "{prelude}\n.text\n.type subject,@function\nsubject:\n.cfi_startproc\n{rules}\n.long 0\n.cfi_endproc\n.size subject,4\n"
    );
    std::fs::write(workshop.path("rules.s"), source).unwrap();
    workshop.run(&format!("{compiler} -shared -nostdlib rules.s -o rules.so"));
    workshop.open("rules.so")
}

/// Steps out of `subject`, with `stack` as the words at [`STACK`].
fn step(module: &ModuleFile, known: &[(u16, u64)], stack: &[u64]) -> Option<Step> {
    let arch = module.executable()?.arch()?;
    let encode = |word: &u64| if arch.is_big_endian() { word.to_be_bytes() } else { word.to_le_bytes() };
    let bytes: Vec<u8> = stack.iter().flat_map(encode).collect();
    let memory = |address: u64, buffer: &mut [u8]| {
        let stored = bytes.get(address.wrapping_sub(STACK) as usize..).and_then(|rest| rest.get(..buffer.len()));
        stored.map(|stored| buffer.copy_from_slice(stored)).is_some()
    };
    let offset = module.symbol_named("subject")?.offset;
    let mut registers = FrameRegisters::new(offset);
    known.iter().for_each(|(number, value)| registers.set(*number, *value));
    module.step(&UnwindFrame {
        arch,
        base: 0,
        offset,
        registers: &registers,
        memory: &memory,
        is_return_address: &|_| false,
    })
}

fn caller(pc: u64, known: &[(u16, u64)], interrupted: bool) -> Option<Step> {
    let mut registers = FrameRegisters::new(pc);
    known.iter().for_each(|(number, value)| registers.set(*number, *value));
    Some(Step::Caller(Caller { registers, interrupted }))
}

#[test]
#[cfg(target_arch = "x86_64")]
fn saved_and_preserved_registers_reach_the_caller_and_scratch_ones_do_not() {
    let rules = ".cfi_def_cfa_offset 16\n.cfi_offset 6, -16";
    for (compiler, prelude) in [("cc", ""), ("cc -Wl,--no-eh-frame-hdr", ""), ("cc", ".cfi_sections .debug_frame")] {
        let module = library(&Workshop::new(), compiler, prelude, rules);
        let known = [(0, 5), (3, 33), (6, 1), (7, STACK)];
        assert_eq!(step(&module, &known, &[66, 0x1234]), caller(0x1234, &[(3, 33), (6, 66), (7, STACK + 16)], false));
        assert_eq!(step(&module, &known, &[66]), None, "the return address is not in the dump");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn expressions_signal_frames_and_the_outermost_frame_are_understood() {
    let workshop = Workshop::new();
    // The frame address is stored at rsp+8, and the pc at rsp.
    let trampoline = ".cfi_signal_frame\n.cfi_escape 0x0f, 3, 0x77, 8, 0x06\n.cfi_escape 0x10, 16, 2, 0x77, 0";
    let module = library(&workshop, "cc", "", trampoline);
    assert_eq!(step(&module, &[(7, STACK)], &[0x1234, 0x9000]), caller(0x1234, &[(7, 0x9000)], true));
    assert_eq!(step(&library(&Workshop::new(), "cc", "", ".cfi_undefined 16"), &[], &[]), Some(Step::Outermost));
    let endless = ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff";
    assert_eq!(step(&library(&Workshop::new(), "cc", "", endless), &[(7, STACK)], &[0]), None);
}

#[test]
#[ignore = "needs cross compilers"]
fn only_a_signed_return_address_loses_its_top_bits() {
    let saved = ".cfi_def_cfa_offset 16\n.cfi_offset 30, -8";
    let stack = [0, 0x002a_aaaa_0000_1234];
    for (signing, pc) in [(".cfi_negate_ra_state", 0xaaaa_0000_1234), ("", stack[1])] {
        let module = library(&Workshop::new(), "aarch64-linux-gnu-gcc", "", &format!("{signing}\n{saved}"));
        assert_eq!(step(&module, &[(31, STACK)], &stack), caller(pc, &[(31, STACK + 16)], false));
    }
}

#[test]
#[ignore = "needs cross compilers"]
fn a_leaf_returns_through_the_link_register_and_keeps_its_stack_pointer() {
    for (triple, stack_pointer, link) in [("aarch64", 31, 30), ("s390x", 15, 14), ("powerpc64le", 1, 65)] {
        let module = library(&Workshop::new(), &format!("{triple}-linux-gnu-gcc"), "", "");
        let known = [(stack_pointer, STACK), (link, 0x1234)];
        assert_eq!(step(&module, &known, &[]), caller(0x1234, &known[..1], false), "{triple}");
    }
}
