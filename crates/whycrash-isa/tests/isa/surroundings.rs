//! Reading backwards from an address, and telling data from code.

use whycrash_isa::Arch::{Aarch64, Ppc64le, S390x, X86_64};
use whycrash_isa::{InstructionKind, call_before, decode_before, disassemble_around, looks_like_data};

use crate::bytes;

const PROLOGUE: &str = "f30f1efa 4157 4156 4155 4154 55 53 4883ec18 4889fb";

#[test]
fn the_instruction_before_an_address_is_found_by_falling_into_step() {
    let before = |arch, code: &str| decode_before(arch, &bytes(arch, code), 0x2000).unwrap();
    assert_eq!(before(X86_64, &format!("{PROLOGUE} cc")).kind, InstructionKind::Trap);
    assert_eq!(before(X86_64, &format!("{PROLOGUE} b0cc")).mnemonic, "mov");
    assert_eq!(before(S390x, "ebcff0300024 b90400ef e70000000044").mnemonic, "vzero");
    assert_eq!(before(S390x, "ebcff0300024 b90400ef 0000").kind, InstructionKind::Invalid);
    // The last two bytes are zeros here too.
    assert_eq!(before(S390x, "ebcff0300024 b90400ef a7190000").mnemonic, "lghi");
}

#[test]
fn only_a_call_leaves_a_return_address() {
    let target = |arch, code| call_before(arch, &bytes(arch, code), 0x2000).map(|call| call.target);
    assert_eq!(target(X86_64, "4889fb e800010000"), Some(Some(0x2100)));
    assert_eq!(target(X86_64, "4889fb 41ff542410"), Some(None));
    assert_eq!(target(X86_64, "4889fb ffe0"), None);
    assert_eq!(target(Aarch64, "94000002"), Some(Some(0x2004)));
    assert_eq!(target(Aarch64, "14000002"), None);
    assert_eq!(target(S390x, "b90400ef 0de1"), Some(None));
    assert_eq!(target(Ppc64le, "4e800421"), Some(None));
}

#[test]
fn a_window_is_centred_on_the_pc() {
    let window = disassemble_around(X86_64, &bytes(X86_64, PROLOGUE), 0x100, 0x10e, 2);
    let lines: Vec<_> = window.iter().map(|(address, instruction)| (*address, instruction.text.as_str())).collect();
    assert_eq!(lines, [(0x10c, "push rbp"), (0x10d, "push rbx"), (0x10e, "sub rsp, 0x18"), (0x112, "mov rbx, rdi")]);
    assert_eq!(disassemble_around(X86_64, &[0x90], 0x100, 0x50, 2), []);
}

#[test]
fn data_is_told_from_code() {
    assert!(looks_like_data(X86_64, &[0; 16]));
    assert!(looks_like_data(X86_64, b"bad request from the client"));
    assert!(looks_like_data(Aarch64, &bytes(Aarch64, "00000005 00000006 00000007 00000008")));
    assert!(!looks_like_data(X86_64, &bytes(X86_64, PROLOGUE)));
    assert!(!looks_like_data(X86_64, b"AWAVAUATUSH\x83\xec\x18"));
    assert!(!looks_like_data(X86_64, &bytes(X86_64, "62f2fd487cc0 c3 00000000")));
    assert!(!looks_like_data(Aarch64, &bytes(Aarch64, "0000dead d65f03c0 a9be7bfd 910003fd")));
}
