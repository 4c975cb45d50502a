//! Costly questions, which are asked only when a rule needs the answer.

use whycrash_isa::Feature;

use crate::{Crash, Fact, Observation};

/// Something that takes more than reading the evidence to find out.
#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    /// Which source expression does this register hold at the fault? Answered by [`Observation::Variable`].
    Variable(String),
    /// Which managed object covers this address? Answered by [`Observation::Object`].
    Object(u64),
    /// Which symbol covers this address? Answered by [`Observation::Symbol`].
    Symbol(u64),
    /// Is this value the allocator's mark of a freed block? Answered by [`Observation::FreedMark`] if so.
    FreedMark(u64),
    /// Is the pc at an instruction of its file? Answered by [`Observation::CodeChanged`], [`Observation::PcInData`] or
    /// [`Observation::PcInsideInstruction`] if not.
    CodeIntegrity,
    /// How large is this mapped file now? Answered by [`Observation::FileSize`].
    FileSize(String),
    /// Which modules can unmask floating-point exceptions? Answered by [`Observation::CanChangeFloatMask`].
    FloatMaskChangers,
    /// Which exception is being thrown? Answered by [`Observation::UncaughtException`].
    ThrownException,
    /// Is the faulting instruction behind a check for these features? Answered by [`Observation::Audited`].
    Guard(Vec<Feature>),
}

/// Something that can look into a dump or its binaries.
pub trait Inspector {
    /// What can be found out about `question`. Empty if nothing can.
    fn answer(&self, crash: &Crash, question: &Question) -> Vec<Fact<Observation>>;
}
