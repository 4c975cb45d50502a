//! Faults of a process as the kernels of 32-bit Arm and MIPS log them.

use whycrash_model::{Access, Arch, FaultCode, Os, Signal};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer};
use crate::parse::scan::Scan;

pub(super) const CUES: &[Cue] = &[
    opening(": unhandled page fault (", page_fault),
    opening("Unhandled fault: alignment ", alignment),
    opening("do_page_fault(): sending SIGSEGV to ", mips_page_fault),
    detail("PC is at 0x", |draft, hit| draft.within(Producer::Kernel).map(|()| draft.set_pc(hit.after.hex()))),
    detail("epc = ", mips_place),
    // LoongArch logs as MIPS does, but for this name.
    detail("era = ", mips_place),
];

fn begin(draft: &mut Draft, program: &str) {
    draft.begin(Producer::Kernel);
    draft.crash.os = Some(Os::Linux);
    draft.set_program(program);
}

/// `app: unhandled page fault (11) at 0x00000004, code 0x017`. The code is the fault status register.
fn page_fault(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    const IS_WRITE: u64 = 0x800;
    let (signal, address) = (Signal::from_linux(hit.after.decimal()?), hit.after.hex_after(" at ")?);
    begin(draft, hit.before.last_word());
    draft.crash.arch = Some(Arch::Arm);
    draft.set_siginfo(signal, None, Some(address));
    let is_write = hit.after.hex_after("code ").is_some_and(|status| status & IS_WRITE != 0);
    draft.crash.fault.access = draft.stated(Access::Write).filter(|_| is_write);
    Some(())
}

/// The kernel says the same of its own accesses, which are to the top of the address space.
fn alignment(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let digits = hit.after.after(" at ")?.split_word().0;
    let is_wide = digits.hex_digits()? > 8;
    let address = digits.hex().filter(|&address| address < if is_wide { 1 << 52 } else { 0xbf00_0000 })?;
    begin(draft, "");
    draft.crash.arch = Some(if is_wide { Arch::Aarch64 } else { Arch::Arm });
    draft.set_siginfo(Signal::Bus, Some(FaultCode::Misaligned), Some(address));
    Some(())
}

/// `do_page_fault(): sending SIGSEGV to app for invalid read access from 00000008`.
fn mips_page_fault(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (program, access) = hit.after.split_once(" for invalid ")?;
    let address = access.last_word().hex()?;
    begin(draft, program);
    draft.set_siginfo(Signal::Segv, None, Some(address));
    draft.crash.fault.access = draft.stated(Access::Write).filter(|_| access.starts_with("write"));
    Some(())
}

fn mips_place(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.within(Producer::Kernel)?;
    draft.set_pc(hit.after.hex());
    super::kernel::mapping(draft, hit.after).or(Some(()))
}
