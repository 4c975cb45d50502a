//! Descriptions of the machine: `/proc/cpuinfo`, `lscpu` and `uname`.

use whycrash_model::{Arch, Cpu, Fact, Os};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Section, Step, message};
use crate::parse::scan::Scan;

pub(super) const CUES: &[Cue] = &[
    opening("processor\t: ", start),
    opening("Architecture:    ", start),
    detail("processor", start),
    detail("vendor_id", start),
    detail("model name", start),
    detail("flags", start),
    detail("features", start),
    detail("Features", start),
    detail("Flags", start),
    detail("Architecture", start),
    detail("Vendor ID", start),
    detail("Model name", start),
    detail("fpu vme de ", |draft, hit| unlabelled(draft, "flags", hit)),
    detail("fpu de pse ", |draft, hit| unlabelled(draft, "flags", hit)),
    detail("fp asimd ", |draft, hit| unlabelled(draft, "Features", hit)),
    detail(" GNU/Linux", uname),
];

/// The most text of one description that is read. The rest repeats it for each core.
const MAX_DESCRIPTION: usize = 16 << 10;

struct Description {
    text: String,
    first_line: u64,
}

fn start(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (name, value) = hit.onward.split_once(':')?;
    // Where the field is unmistakable, what precedes it is a log's prefix.
    let is_plain =
        ["vendor_id", "model name", "Vendor ID", "Model name"].contains(&hit.cue) || value.starts_with(" fpu ");
    (name.trim_end() == hit.cue.until(":").trim_end() && (hit.before.is_empty() || is_plain)).then(|| {
        if !hit.before.is_empty() {
            draft.stream.learn_prefix(hit.lead());
        }
        draft.follow(Description { text: hit.onward.to_owned(), first_line: draft.stream.line });
    })
}

/// A list of flags whose label is translated or left out.
fn unlabelled(draft: &mut Draft, label: &str, hit: &Hit<'_>) -> Option<()> {
    let is_labelled = ["flags", "features"].iter().any(|label| hit.before.to_ascii_lowercase().starts_with(label));
    (!is_labelled)
        .then(|| draft.follow(Description { text: format!("{label} : {}", hit.onward), first_line: draft.stream.line }))
}

impl Section for Description {
    fn read(&mut self, _: &mut Draft, line: &str) -> Step {
        let is_field = line.split_once(':').is_some_and(|(name, value)| {
            name.len() <= 40
                && name.starts_with(char::is_alphabetic)
                && !name.contains(['[', '#'])
                && !is_alarming(name, value)
        });
        let is_flag = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"_. ".contains(&byte);
        let is_wrapped = !line.is_empty() && line.bytes().all(is_flag);
        if !(is_field || is_wrapped) {
            return Step::Ended;
        }
        if self.text.len() < MAX_DESCRIPTION {
            self.text.push_str(if is_field { "\n" } else { "\n  " });
            self.text.push_str(line);
        }
        Step::Took
    }

    fn close(&mut self, draft: &mut Draft) {
        let Some(cpu) = Cpu::from_cpuinfo(&self.text).filter(|cpu| !cpu.present.is_empty()) else { return };
        draft.as_of_line(self.first_line, |draft| {
            draft.aside(|piece, source| piece.cpu = Some(Fact::stated(cpu, source)))
        });
    }
}

/// Whether a line that looks like a field is the start of a report.
fn is_alarming(name: &str, value: &str) -> bool {
    ["kernel", "traps", "zsh", "bash", "fish", "panic", "Signal", "PID", "Process", "RID"].contains(&name)
        || name.contains_any(&["SIG", "rror", "Exception", "Fault", "()"])
        || value.contains_any(&["SIG", "core dumped", "ssert", "NETCore"])
}

/// `Linux host 6.1.0 #1 SMP ... x86_64 GNU/Linux`.
fn uname(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let release = hit.before.after("Linux ")?.split_word().1.split_word().0;
    release.version().and(Arch::from_name(hit.before.last_word()))?;
    draft.aside(|piece, _| (piece.os, piece.process.os_version) = (Some(Os::Linux), Some(message(release))));
    // The architecture in it is a hint like any other.
    None
}
