//! Asks the audit about the faulting instruction.

use whycrash_audit::Check;
use whycrash_binary::Bytes;
use whycrash_dump::Dump;
use whycrash_model::{Crash, Fact, Guard, Inspector, Observation, Question};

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
    fn answer(&self, crash: &Crash, question: &Question) -> Vec<Fact<Observation>> {
        let Question::Guard(missing) = question else { return Vec::new() };
        // Other places fail on any feature that this CPU lacks, not only on the one that it met first.
        let lacking = crash.cpu.iter().flat_map(|cpu| cpu.value.absent.iter().chain(&cpu.value.disabled));
        let lacking: Vec<_> = missing.iter().chain(lacking).cloned().collect();
        let audited = whycrash_audit::guard_at(&self.file, self.offset, &lacking).map(|guarding| {
            let guard = match guarding.check {
                Check::None => Guard::None,
                Check::OtherFeature(tested) => Guard::OtherFeature(tested),
                Check::Present => Guard::Checked,
            };
            Fact::stated(
                Observation::Audited { guard, other_unguarded: guarding.other_unguarded },
                "audit of the module",
            )
        });
        audited.into_iter().collect()
    }
}
