//! Linux's `siginfo_t`.

use whycrash_model::{Fault, FaultCode, Signal};

use crate::Words;

const HIGHEST_SIGNAL: u32 = 64;
/// From `SI_DETHREAD` to `SI_KERNEL`.
const CODES: std::ops::RangeInclusive<i32> = -7..=0x80;

/// The fields of a `siginfo_t` that tell of a crash.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Siginfo {
    pub number: u32,
    pub code: i32,
    pub address: u64,
    sender: u32,
    syscall: u32,
}

impl Siginfo {
    /// `None` if the bytes cannot be a `siginfo_t`.
    pub fn parse(bytes: &[u8], words: Words) -> Option<Self> {
        let union = 12usize.next_multiple_of(words.pointer_size);
        let info = Self {
            number: words.u32(bytes, 0)?,
            code: words.u32(bytes, 8)? as i32,
            address: words.word(bytes, union)?,
            sender: words.u32(bytes, union)?,
            syscall: words.u32(bytes, union + words.pointer_size)?,
        };
        ((1..=HIGHEST_SIGNAL).contains(&info.number) && CODES.contains(&info.code)).then_some(info)
    }

    pub fn signal(&self) -> Signal {
        Signal::from_linux(self.number)
    }

    /// Whether the processor raised the signal, and no program sent it.
    pub fn is_hardware_fault(&self) -> bool {
        self.signal().is_hardware() && self.code > 0
    }

    pub fn fault(&self, source: &str) -> Fault {
        // A sender in another pid namespace shows as zero.
        let sender = Some(self.sender).filter(|&sender| sender != 0);
        let code = FaultCode::from_linux(self.signal(), self.code).map(|code| match code {
            FaultCode::Sent { .. } => FaultCode::Sent { sender },
            FaultCode::Raised { .. } => FaultCode::Raised { sender },
            FaultCode::Seccomp { .. } => FaultCode::Seccomp { syscall: Some(self.syscall.into()) },
            code => code,
        });
        Fault::from_siginfo(self.signal(), code, Some(self.address), source)
    }
}
