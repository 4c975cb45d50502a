//! The moment at which the process went wrong.

use serde::{Deserialize, Serialize};
use whycrash_isa::{Access, FloatException, Registers};

use crate::{Fact, Signal};

/// The original fault, not that of a handler which aborted or raised the signal again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fault {
    /// The signal or exception code.
    pub signal: Option<Fact<Signal>>,
    /// The reason that the system gave for it.
    pub code: Option<Fact<FaultCode>>,
    /// The program counter as the system reported it. After SIGILL, SIGFPE and SIGTRAP on s390x, and after `int3`
    /// on x86 Linux, that is past the instruction.
    pub pc: Option<Fact<u64>>,
    /// The address of the failed access. Absent where the system reports a placeholder or the pc instead.
    pub address: Option<Fact<u64>>,
    /// The kind of the failed access.
    pub access: Option<Fact<Access>>,
    /// The registers at the fault.
    pub registers: Option<Fact<Registers>>,
    /// The signal that ended the process, if a handler turned the fault into another.
    pub final_signal: Option<Signal>,
}

/// The reason for a signal, in the same terms on every system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultCode {
    /// Nothing is mapped at the address.
    Unmapped,
    /// The mapping does not permit the access.
    AccessDenied,
    /// An x86 general-protection or stack-segment fault, which has no address.
    GeneralProtection,
    /// The address lacks the alignment that the access needs.
    Misaligned,
    /// The page is mapped, but nothing backs it.
    NoBacking,
    /// The memory hardware reported an error.
    HardwareError,
    /// The pointer's tag differs from the memory's.
    MemoryTag,
    /// The shadow stack or branch-target check rejected a return or jump.
    ControlProtection,
    /// The processor did not recognise the instruction.
    InvalidOpcode,
    /// Only the kernel may run the instruction.
    PrivilegedInstruction,
    /// Integer division by zero. On x86 also the overflow of a division.
    IntegerDivide,
    /// Integer overflow.
    IntegerOverflow,
    /// A floating-point exception, of a known kind or not.
    Float(Option<FloatException>),
    /// A breakpoint or trap instruction ran.
    Breakpoint,
    /// A seccomp filter forbade a system call.
    Seccomp {
        /// The call's number.
        syscall: Option<u64>,
    },
    /// A process sent the signal. That may be the crashed process itself.
    Sent {
        /// The sender's process id.
        sender: Option<u32>,
    },
    /// A thread sent the signal to one thread, as `raise` and `abort` do.
    Raised {
        /// The sender's process id.
        sender: Option<u32>,
    },
    /// A timer, message queue or I/O request that the process had set up sent the signal.
    Notification,
    /// Windows' `__fastfail`.
    FastFail {
        /// The `FAST_FAIL_*` value.
        subcode: Option<u64>,
    },
}

const fn float(exception: FloatException) -> FaultCode {
    FaultCode::Float(Some(exception))
}

/// The `si_code` values of Linux's `asm-generic/siginfo.h`.
const LINUX_CODES: &[(Signal, i32, &str, FaultCode)] = &[
    (Signal::Segv, 1, "SEGV_MAPERR", FaultCode::Unmapped),
    (Signal::Segv, 2, "SEGV_ACCERR", FaultCode::AccessDenied),
    (Signal::Segv, 4, "SEGV_PKUERR", FaultCode::AccessDenied),
    (Signal::Segv, 8, "SEGV_MTEAERR", FaultCode::MemoryTag),
    (Signal::Segv, 9, "SEGV_MTESERR", FaultCode::MemoryTag),
    (Signal::Segv, 10, "SEGV_CPERR", FaultCode::ControlProtection),
    (Signal::Bus, 1, "BUS_ADRALN", FaultCode::Misaligned),
    (Signal::Bus, 2, "BUS_ADRERR", FaultCode::NoBacking),
    (Signal::Bus, 3, "BUS_OBJERR", FaultCode::NoBacking),
    (Signal::Bus, 4, "BUS_MCEERR_AR", FaultCode::HardwareError),
    (Signal::Bus, 5, "BUS_MCEERR_AO", FaultCode::HardwareError),
    (Signal::Ill, 1, "ILL_ILLOPC", FaultCode::InvalidOpcode),
    (Signal::Ill, 2, "ILL_ILLOPN", FaultCode::InvalidOpcode),
    (Signal::Ill, 5, "ILL_PRVOPC", FaultCode::PrivilegedInstruction),
    (Signal::Ill, 6, "ILL_PRVREG", FaultCode::PrivilegedInstruction),
    (Signal::Fpe, 1, "FPE_INTDIV", FaultCode::IntegerDivide),
    (Signal::Fpe, 2, "FPE_INTOVF", FaultCode::IntegerOverflow),
    (Signal::Fpe, 3, "FPE_FLTDIV", float(FloatException::DivideByZero)),
    (Signal::Fpe, 4, "FPE_FLTOVF", float(FloatException::Overflow)),
    (Signal::Fpe, 5, "FPE_FLTUND", float(FloatException::Underflow)),
    (Signal::Fpe, 6, "FPE_FLTRES", float(FloatException::Inexact)),
    (Signal::Fpe, 7, "FPE_FLTINV", float(FloatException::Invalid)),
    (Signal::Fpe, 14, "FPE_FLTUNK", FaultCode::Float(None)),
    (Signal::Trap, 1, "TRAP_BRKPT", FaultCode::Breakpoint),
    (Signal::Sys, 1, "SYS_SECCOMP", FaultCode::Seccomp { syscall: None }),
];

const SI_USER: i32 = 0;
const SI_QUEUE: i32 = -1;
const SI_TIMER: i32 = -2;
const SI_SIGIO: i32 = -5;
const SI_TKILL: i32 = -6;
const SI_KERNEL: i32 = 0x80;

impl FaultCode {
    /// Reads a Linux `si_code`.
    pub fn from_linux(signal: Signal, si_code: i32) -> Option<Self> {
        match (signal, si_code) {
            (_, SI_USER | SI_QUEUE) => Some(Self::Sent { sender: None }),
            (_, SI_TKILL) => Some(Self::Raised { sender: None }),
            (_, SI_SIGIO..=SI_TIMER) => Some(Self::Notification),
            (Signal::Segv | Signal::Bus, SI_KERNEL) => Some(Self::GeneralProtection),
            (Signal::Trap, SI_KERNEL) => Some(Self::Breakpoint),
            _ => LINUX_CODES.iter().find(|row| row.0 == signal && row.1 == si_code).map(|row| row.3),
        }
    }

    /// Reads the name of an `si_code`, such as `SEGV_MAPERR`.
    pub fn from_name(signal: Signal, name: &str) -> Option<Self> {
        match name {
            "SI_USER" | "SI_QUEUE" => Self::from_linux(signal, SI_USER),
            "SI_TKILL" => Self::from_linux(signal, SI_TKILL),
            "SI_TIMER" | "SI_MESGQ" | "SI_ASYNCIO" | "SI_SIGIO" => Some(Self::Notification),
            "SI_KERNEL" => Self::from_linux(signal, SI_KERNEL),
            _ => LINUX_CODES.iter().find(|row| row.0 == signal && row.2 == name).map(|row| row.3),
        }
    }

    /// Whether a program sent the signal, so that no instruction faulted.
    pub fn is_software(self) -> bool {
        matches!(self, Self::Sent { .. } | Self::Raised { .. } | Self::Notification)
    }
}

impl Fault {
    /// The fault that a `siginfo_t` describes. `si_addr` is kept only where it is the address of a failed access.
    pub fn from_siginfo(signal: Signal, code: Option<FaultCode>, si_addr: Option<u64>, source: &str) -> Self {
        let is_placeholder = |address: &u64| match code {
            Some(FaultCode::GeneralProtection | FaultCode::ControlProtection) => true,
            // Linux gives zero for x86's alignment check, and for a tag that aarch64 checked after the access.
            Some(FaultCode::Misaligned | FaultCode::MemoryTag) => *address == 0,
            code => code.is_some_and(FaultCode::is_software),
        };
        let address =
            si_addr.filter(|address| matches!(signal, Signal::Segv | Signal::Bus) && !is_placeholder(address));
        Self {
            signal: Some(Fact::stated(signal, source)),
            code: code.map(|code| Fact::stated(code, source)),
            address: address.map(|address| Fact::stated(address, source)),
            ..Self::default()
        }
    }

    /// The signal or exception code, without its source.
    pub fn signal(&self) -> Option<Signal> {
        self.signal.as_ref().map(|signal| signal.value)
    }

    /// Whether the code shows that a program sent the signal, so that no instruction faulted.
    pub fn is_software(&self) -> bool {
        self.code.as_ref().is_some_and(|code| code.value.is_software())
    }

    /// The value of the register with this canonical name.
    pub fn register(&self, name: &str) -> Option<u64> {
        self.registers.as_ref()?.value.get(name)
    }
}
