//! What a dump of the registers says about the processor's last exception.

use whycrash_model::{Access, FaultCode, Signal};

use crate::parse::platform;
use crate::parse::registers::Dump;

/// What the processor recorded about its last exception.
pub(super) struct Trap {
    pub signal: Signal,
    pub code: Option<FaultCode>,
    pub access: Option<Access>,
    pub address: Option<u64>,
}

impl Trap {
    fn plain(signal: Signal, code: FaultCode) -> Option<Self> {
        Some(Self { signal, code: Some(code), access: None, address: None })
    }

    fn of_memory(access: Option<Access>, address: Option<u64>) -> Option<Self> {
        Some(Self { signal: Signal::Segv, code: None, access, address })
    }
}

pub(super) fn recorded_in(registers: &Dump) -> Option<Trap> {
    x86_trap(registers).or_else(|| power_trap(registers)).or_else(|| arm_trap(registers))
}

fn x86_trap(registers: &Dump) -> Option<Trap> {
    match registers.get("trapno")? {
        3 => Trap::plain(Signal::Trap, FaultCode::Breakpoint),
        6 => Trap::plain(Signal::Ill, FaultCode::InvalidOpcode),
        12 | 13 => Trap::plain(Signal::Segv, FaultCode::GeneralProtection),
        14 => Trap::of_memory(registers.get("err").map(platform::x86_access), registers.get("cr2")),
        16 | 19 => Trap::plain(Signal::Fpe, FaultCode::Float(None)),
        _ => None,
    }
}

fn power_trap(registers: &Dump) -> Option<Trap> {
    const DATA_STORAGE: u64 = 0x300;
    const DATA_SEGMENT: u64 = 0x380;
    const IS_STORE: u64 = 0x0200_0000;
    let vector = Some(registers.get("trap")? & !0xf).filter(|vector| [DATA_STORAGE, DATA_SEGMENT].contains(vector))?;
    let status = registers.get("dsisr").filter(|_| vector == DATA_STORAGE);
    let access = status.map(|status| if status & IS_STORE == 0 { Access::Read } else { Access::Write });
    Trap::of_memory(access, registers.get("dar"))
}

fn arm_trap(registers: &Dump) -> Option<Trap> {
    const UNKNOWN_INSTRUCTION: u64 = 0x0200_0000;
    const BREAKPOINT_CLASS: u64 = 0x3c;
    match registers.get("esr")? {
        UNKNOWN_INSTRUCTION => Trap::plain(Signal::Ill, FaultCode::InvalidOpcode),
        syndrome if syndrome >> 26 == BREAKPOINT_CLASS => Trap::plain(Signal::Trap, FaultCode::Breakpoint),
        syndrome => Trap::of_memory(Some(platform::arm_access(syndrome)?), registers.get("far")),
    }
}
