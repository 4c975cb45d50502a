use whycrash_diagnose::Diagnoser;
use whycrash_model::*;

use crate::builder::{Facts, SP, fault, signal};

const SECRET: u64 = u64::from_le_bytes(*b"hunter42");

fn leaks(json: &str) -> bool {
    json.contains("nter42") || json.contains(&format!("{:x}", SECRET >> 16))
}

fn from_dump(facts: Facts) -> Facts {
    facts.with(|crash| crash.holds_private_data = true)
}

#[test]
fn text_in_a_dumps_pointer_is_shown_only_on_request() {
    let load = from_dump(signal(Signal::Segv).instruction("mov eax, [rdi+0x1f0]").register("rdi", SECRET))
        .mentions("printable bytes");
    assert!(!leaks(&load.text()), "{}", load.text());
    let shown = Diagnoser { show_data: true, ..Diagnoser::default() }.report(&load.0);
    assert!(leaks(&serde_json::to_string(&shown).unwrap()));
}

#[test]
fn text_with_tabs_or_in_another_script_is_hidden_too() {
    for text in ["k\tv\tpw\r\n", "пароль", "数据库"] {
        let value = u64::from_le_bytes(*text.as_bytes().first_chunk().unwrap());
        let load = from_dump(signal(Signal::Segv).instruction("mov eax, [rdi+0x1f0]").register("rdi", value));
        assert!(!load.mentions("printable bytes").text().contains(&format!("{:x}", value >> 16)), "{text}");
    }
}

#[test]
fn text_in_a_dumps_pc_is_hidden_in_its_frame_too() {
    let frame = Frame { pc: Some(Address(SECRET)), ..Frame::default() };
    let jump = from_dump(fault(Signal::Segv, FaultCode::Unmapped, SECRET).pc(SECRET))
        .with(|crash| crash.crashed_thread_mut().frames.push(frame));
    assert!(!leaks(&jump.text()), "{}", jump.text());
}

#[test]
fn text_that_ran_as_code_is_not_disassembled() {
    let ran = from_dump(signal(Signal::Segv).pc(0x7000_1000).memory(0x7000_1000, b"hhunter42 and more"));
    assert_eq!((ran.report().fault.instruction, ran.report().fault.disassembly), (None, vec![]));
}

#[test]
fn an_ordinary_address_is_shown() {
    from_dump(fault(Signal::Segv, FaultCode::Unmapped, 0x5561_4142_9344)).mentions("0x556141429344");
}

#[test]
fn a_dumps_registers_are_listed_only_if_they_cannot_be_a_key() {
    let facts = signal(Signal::Segv).usual_mappings().register("rax", 0x18).register("rsp", SP);
    let crash = facts.register("rbx", 0x9f83_c1d2_e4b5_a697).with(|crash| crash.holds_private_data = true).0;
    let listed = |show_data| {
        let diagnoser = Diagnoser { show_data, lists_state: true, ..Default::default() };
        diagnoser.report(&crash).fault.registers.into_keys().collect::<Vec<_>>()
    };
    assert_eq!(listed(false), ["rax", "rsp"]);
    assert_eq!(listed(true), ["rax", "rbx", "rsp"]);
}
