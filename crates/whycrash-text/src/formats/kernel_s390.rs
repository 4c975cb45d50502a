//! Program checks of a process on IBM Z, as Linux and the Hercules emulator log them.

use whycrash_model::{Arch, FaultCode, ListedInstruction, Os, Signal};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer};
use crate::parse::disassembly;
use crate::parse::scan::Scan;

pub(super) const CUES: &[Cue] = &[
    opening("User process fault: interruption code ", fault),
    detail("ailing address: ", address),
    detail("User PSW", status_word),
    detail("User GPRS:", registers),
    detail("User Code:", code),
    detail("Operation exception ", emulated_fault),
    detail(" INST=", emulated_instruction),
];

/// The codes are those of the Principles of Operation, with the signals of `arch/s390/kernel/traps.c`.
fn fault(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (signal, code) = match hit.after.hex()? & 0x7f {
        0x01 => (Signal::Ill, Some(FaultCode::InvalidOpcode)),
        0x02 => (Signal::Ill, Some(FaultCode::PrivilegedInstruction)),
        0x03 | 0x05 | 0x06 | 0x13 | 0x15 | 0x18 => (Signal::Ill, None),
        0x04 => (Signal::Segv, Some(FaultCode::AccessDenied)),
        0x07 | 0x1b => (Signal::Fpe, None),
        0x08 | 0x0a => (Signal::Fpe, Some(FaultCode::IntegerOverflow)),
        0x0c..=0x0f | 0x1d => (Signal::Fpe, Some(FaultCode::Float(None))),
        0x09 | 0x0b => (Signal::Fpe, Some(FaultCode::IntegerDivide)),
        0x10 | 0x11 | 0x38..=0x3b => (Signal::Segv, None),
        _ => return None,
    };
    draft.begin(Producer::Kernel);
    (draft.crash.arch, draft.crash.os) = (Some(Arch::S390x), Some(Os::Linux));
    draft.set_siginfo(signal, code, None);
    super::kernel::mapping(draft, hit.after);
    Some(())
}

fn address(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.within(Producer::Kernel).and(draft.signal()).map(|signal| draft.set_siginfo(signal, None, hit.after.hex()))
}

fn status_word(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.within(Producer::Kernel).and(hit.after.after(":")).map(|word| draft.set_pc(word.split_word().1.hex()))
}

/// Four rows of four values, with no names.
fn registers(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.within(Producer::Kernel)?;
    let mut numbers = 0..16;
    let mut row = move |draft: &mut Draft, line: &str| {
        line.split_whitespace().try_for_each(|word| {
            let value = word.hex().filter(|_| word.len() == 16)?;
            numbers.next().map(|number| draft.registers.set(&format!("gpr{number}"), value, 16, draft.stream.line))
        })
    };
    row(draft, hit.after).map(|()| draft.follow_while(row))
}

fn code(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let row = |draft: &mut Draft, line: &str| {
        let line = line.trim().trim_start_matches(['#', '>', '*']);
        disassembly::read(draft, line)
    };
    draft.within(Producer::Kernel)?;
    row(draft, hit.after);
    draft.follow_while(row);
    Some(())
}

fn emulated_fault(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    hit.before.starts_with("HHC").then(|| {
        draft.join(Producer::Kernel);
        draft.crash.arch = Some(Arch::S390x);
        draft.imply_signal(Signal::Ill);
        draft.observe_emulator("Hercules");
    })
}

fn emulated_instruction(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let is_first =
        draft.signal() == Some(Signal::Ill) && draft.crash.instruction.is_none() && hit.before.contains("PSW=");
    let bytes = hex::decode(hit.after.split_word().0).ok().filter(|_| is_first)?;
    draft.crash.instruction = draft.stated(ListedInstruction::Bytes(bytes));
    Some(())
}
