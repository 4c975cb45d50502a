//! The text of s390x and POWER instructions, from Capstone.

use capstone::prelude::{BuildsCapstone, BuildsCapstoneEndian};
use capstone::{Capstone, CsResult, Endian, arch};

thread_local! {
    static S390X: CsResult<Capstone> = Capstone::new().sysz().mode(arch::sysz::ArchMode::Default).build();
    static POWER: CsResult<Capstone> =
        Capstone::new().ppc().mode(arch::ppc::ArchMode::Mode64).endian(Endian::Big).build();
}

/// Capstone knows the instructions up to z14.
pub(crate) fn s390x(bytes: &[u8], address: u64) -> Option<String> {
    S390X.with(|capstone| print(capstone.as_ref().ok()?, bytes, address))
}

/// Capstone knows the instructions up to POWER9.
pub(crate) fn power(word: u32, address: u64) -> Option<String> {
    POWER.with(|capstone| print(capstone.as_ref().ok()?, &word.to_be_bytes(), address))
}

fn print(capstone: &Capstone, bytes: &[u8], address: u64) -> Option<String> {
    let instructions = capstone.disasm_count(bytes, address, 1).ok()?;
    let instruction = instructions.first()?;
    Some(format!("{} {}", instruction.mnemonic()?, instruction.op_str()?).trim_end().to_owned())
}
