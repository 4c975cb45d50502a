//! The `CPU` argument: a model, a level, `native`, or a file of `/proc/cpuinfo` or `lscpu` output.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use whycrash_isa::{CpuBasis, Support, UnknownCpu};
use whycrash_model::{Cpu, Crash, Fact};

/// The first processor's entry is all that is read of a machine with thousands.
const LONGEST_DESCRIPTION: u64 = 1 << 20;

/// Why an argument names no CPU.
#[derive(Debug, thiserror::Error)]
pub enum CpuError {
    /// It is neither a known name nor a file.
    #[error(transparent)]
    Unknown(#[from] UnknownCpu),
    /// The file cannot be read.
    #[error("cannot read {0}: {1}")]
    Unreadable(String, io::Error),
    /// The file holds something else.
    #[error("{0} holds no output of `cat /proc/cpuinfo` or `lscpu`")]
    NoDescription(String),
}

/// The CPU that `argument` names or describes.
pub fn read_cpu(argument: &str) -> Result<Cpu, CpuError> {
    match Cpu::named(argument) {
        Err(_) if Path::new(argument).exists() || argument.contains(['/', '\\']) => {
            let unreadable = |error| CpuError::Unreadable(argument.to_owned(), error);
            let text = File::open(argument).map_err(unreadable)?.take(LONGEST_DESCRIPTION);
            let pieces = whycrash_text::read(text, argument).map_err(unreadable)?;
            let described = pieces.into_iter().find_map(|piece| piece.cpu);
            described.map(|cpu| cpu.value).ok_or_else(|| CpuError::NoDescription(argument.to_owned()))
        }
        named => Ok(named?),
    }
}

/// Fills in what the evidence leaves open. What the crashed machine itself reported stands.
pub(super) fn supply(crash: &mut Crash, given: &Cpu) {
    if let Some((own, other)) = crash.arch.zip(given.arch)
        && !own.shares_features_with(other)
    {
        return crash
            .note_gap(format!("`--cpu` names a CPU for {other}, and the process is {own}, so it was not used."), None);
    }
    let Some(known) = crash.cpu.as_mut().filter(|known| known.value.basis == CpuBasis::Observed) else {
        crash.cpu = Some(Fact::stated(given.clone(), "--cpu"));
        return;
    };
    let is_open = |feature: &&_| known.value.support(feature) == Support::Unknown;
    let present: Vec<_> = given.present.iter().filter(is_open).cloned().collect();
    let absent: Vec<_> = given.absent.iter().filter(is_open).cloned().collect();
    let disagrees = given.absent.iter().any(|feature| known.value.support(feature) == Support::Present);
    if !present.is_empty() || !absent.is_empty() {
        known.source.push_str(", and --cpu");
    }
    known.value.present.extend(present);
    known.value.absent.extend(absent);
    known.value.name = known.value.name.take().or_else(|| given.name.clone());
    known.value.model = known.value.model.take().or_else(|| given.model.clone());
    if disagrees {
        crash.note_gap("The evidence shows a CPU with features that `--cpu` lacks. The evidence was believed.", None);
    }
}

#[cfg(test)]
mod tests {
    use whycrash_model::{Arch, Fault, Signal, merge};

    use super::*;

    #[test]
    fn a_power_cpu_serves_either_byte_order() {
        let power8 = Cpu::named("power8").unwrap();
        for (arch, fits) in [(Arch::Ppc64, true), (Arch::Ppc64le, true), (Arch::S390x, false)] {
            let fault = Fault::from_siginfo(Signal::Ill, None, None, "test");
            let mut crash = Crash { arch: Some(arch), fault, ..Crash::default() };
            let machine = Crash { cpu: Some(Fact::stated(power8.clone(), "cpuinfo")), ..Crash::default() };
            assert_eq!(merge(vec![machine, crash.clone()])[0].cpu.is_some(), fits);
            supply(&mut crash, &power8);
            assert_eq!(crash.cpu.is_some(), fits);
        }
    }
}
