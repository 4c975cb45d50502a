//! Asks the audit about the faulting instruction.

use whycrash_binary::Bytes;
use whycrash_dump::Dump;
use whycrash_model::{Crash, Fact, Inspector, Observation, Question};

/// The place of the faulting instruction in its module's file.
pub(super) struct Site {
    pub file: Bytes,
    pub offset: u64,
}

impl Site {
    pub fn in_dump(crash: &Crash, dump: &Dump) -> Option<Self> {
        let (process, pc) = (dump.process(), crash.pc()?);
        let module = process.module_at(pc)?;
        Some(Self { file: process.file(module).executable()?.bytes().clone(), offset: pc - module.range.start })
    }
}

impl Inspector for Site {
    fn answer(&self, _: &Crash, _question: &Question) -> Vec<Fact<Observation>> {
        let _ = (&self.file, self.offset);
        Vec::new()
    }
}
