//! What an instruction has to do with another function, or with data.

use super::FunctionId;
use crate::machine::Access;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    Local(FunctionId),
    Import(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum To {
    Call(Callee),
    Jump(Callee),
    /// It takes the address of a function.
    Takes(FunctionId),
    Data(Access, u64),
    ImportedData(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// The instruction's distance from the start of its function.
    pub site: u32,
    /// With `value`, a [`To`] in less room. A large program has millions.
    kind: Kind,
    value: u64,
}

#[derive(Clone, Copy, Debug)]
#[repr(u8)]
enum Kind {
    Call { is_local: bool },
    Jump { is_local: bool },
    Takes,
    Data(Access),
    ImportedData,
}

impl Link {
    pub(super) fn new(site: u32, to: To) -> Self {
        let (kind, value) = match to {
            To::Call(Callee::Local(id)) => (Kind::Call { is_local: true }, id.into()),
            To::Call(Callee::Import(import)) => (Kind::Call { is_local: false }, import.into()),
            To::Jump(Callee::Local(id)) => (Kind::Jump { is_local: true }, id.into()),
            To::Jump(Callee::Import(import)) => (Kind::Jump { is_local: false }, import.into()),
            To::Takes(id) => (Kind::Takes, id.into()),
            To::Data(access, address) => (Kind::Data(access), address),
            To::ImportedData(import) => (Kind::ImportedData, import.into()),
        };
        Self { site, kind, value }
    }

    #[inline(always)]
    pub fn to(&self) -> To {
        let index = self.value as u32;
        let callee = |is_local| if is_local { Callee::Local(index) } else { Callee::Import(index) };
        match self.kind {
            Kind::Call { is_local } => To::Call(callee(is_local)),
            Kind::Jump { is_local } => To::Jump(callee(is_local)),
            Kind::Takes => To::Takes(index),
            Kind::Data(access) => To::Data(access, self.value),
            Kind::ImportedData => To::ImportedData(index),
        }
    }

    pub fn callee(&self) -> Option<Callee> {
        if let To::Call(callee) | To::Jump(callee) = self.to() { Some(callee) } else { None }
    }

    pub fn local_callee(&self) -> Option<FunctionId> {
        if let Some(Callee::Local(id)) = self.callee() { Some(id) } else { None }
    }
}
