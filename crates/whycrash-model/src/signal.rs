//! Signals and exception codes.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What the operating system delivered. A Mach exception is given as its signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "the variants are the POSIX names")]
pub enum Signal {
    Hup,
    Int,
    Quit,
    Ill,
    Trap,
    Abrt,
    Bus,
    Fpe,
    Kill,
    Segv,
    Pipe,
    Alrm,
    Term,
    Xcpu,
    Xfsz,
    Sys,
    /// Any other signal, by its number.
    Numbered(u32),
    /// A Windows exception code.
    Windows(u32),
}

/// Each signal's name, its number on Linux, and its number on macOS and the BSDs.
const NAMED: [(Signal, &str, u32, u32); 16] = [
    (Signal::Hup, "SIGHUP", 1, 1),
    (Signal::Int, "SIGINT", 2, 2),
    (Signal::Quit, "SIGQUIT", 3, 3),
    (Signal::Ill, "SIGILL", 4, 4),
    (Signal::Trap, "SIGTRAP", 5, 5),
    (Signal::Abrt, "SIGABRT", 6, 6),
    (Signal::Bus, "SIGBUS", 7, 10),
    (Signal::Fpe, "SIGFPE", 8, 8),
    (Signal::Kill, "SIGKILL", 9, 9),
    (Signal::Segv, "SIGSEGV", 11, 11),
    (Signal::Pipe, "SIGPIPE", 13, 13),
    (Signal::Alrm, "SIGALRM", 14, 14),
    (Signal::Term, "SIGTERM", 15, 15),
    (Signal::Xcpu, "SIGXCPU", 24, 24),
    (Signal::Xfsz, "SIGXFSZ", 25, 25),
    (Signal::Sys, "SIGSYS", 31, 12),
];

impl Signal {
    /// The signal with this number on Linux.
    pub fn from_linux(number: u32) -> Self {
        NAMED.iter().find(|row| row.2 == number).map_or(Self::Numbered(number), |row| row.0)
    }

    /// The signal with this number on macOS, the BSDs and AIX.
    pub fn from_bsd(number: u32) -> Self {
        NAMED.iter().find(|row| row.3 == number).map_or(Self::Numbered(number), |row| row.0)
    }

    /// Reads `SIGSEGV`, `SEGV` or a Windows code such as `0xC0000005`.
    pub fn from_name(name: &str) -> Option<Self> {
        if let Some(code) = name.strip_prefix("0x") {
            return u32::from_str_radix(code, 16).ok().map(Self::Windows);
        }
        let short = name.strip_prefix("SIG").unwrap_or(name);
        NAMED.iter().find(|row| &row.1[3..] == short).map(|row| row.0)
    }

    /// Its number on Linux.
    pub fn linux_number(self) -> Option<u32> {
        match self {
            Self::Numbered(number) => Some(number),
            _ => NAMED.iter().find(|row| row.0 == self).map(|row| row.2),
        }
    }

    /// Whether the processor raises it, at an instruction.
    pub fn is_hardware(self) -> bool {
        matches!(self.posix(), Some(Self::Ill | Self::Trap | Self::Bus | Self::Fpe | Self::Segv))
    }

    /// The signal that POSIX systems deliver for the same event.
    pub fn posix(self) -> Option<Self> {
        match self {
            Self::Windows(code) => crate::windows::posix_equivalent(code),
            signal => Some(signal),
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Windows(code) => write!(formatter, "0x{code:08X}"),
            Self::Numbered(number) => write!(formatter, "signal {number}"),
            named => formatter.write_str(NAMED.iter().find(|row| row.0 == *named).map_or("signal", |row| row.1)),
        }
    }
}
