//! systemd-coredump's journal entry, and `coredumpctl info`.

use whycrash_model::{Os, Signal};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer, Role, message};
use crate::parse::scan::Scan;
use crate::parse::{signals, time};

pub(super) const CUES: &[Cue] = &[
    opening(" dumped core.", dumped),
    opening(" terminated abnormally with signal ", dumped),
    opening(" terminated abnormally without generating", dumped),
    opening("Stack trace of thread ", thread),
    detail("Signal: ", signal),
    detail(" COREFILE ", list),
    detail("PID: ", process),
    detail("TID: ", |draft, hit| field(draft, hit).map(|id| draft.set_thread(id.decimal(), id.between("(", ")")))),
    detail("Timestamp: ", |draft, hit| field(draft, hit).map(|stamp| draft.crash.process.time = time::parse(stamp))),
    detail("Hostname: ", |draft, hit| field(draft, hit).map(|host| draft.crash.process.host = Some(message(host)))),
    detail("Executable: ", |draft, hit| draft.module(field(draft, hit)?).map(drop)),
    // Its arguments are not for the report, and must not be read as one.
    detail("Command Line: ", |draft, hit| field(draft, hit).map(drop)),
    detail(" with build-id", module),
    detail(" from rpm ", module),
    detail(" from deb ", module),
    detail("ELF object binary architecture: ", |draft, _| draft.within(Producer::Coredumpctl)),
];

fn field<'a>(draft: &Draft, hit: &Hit<'a>) -> Option<&'a str> {
    draft.value_within(Producer::Coredumpctl, hit)
}

fn begin(draft: &mut Draft, process: &str) -> Option<()> {
    let (pid, name) = (process.decimal()?, process.after(" (")?.until(")"));
    if draft.producer != Producer::Coredumpctl || draft.crash.process.id != Some(pid) || !draft.stacks.is_empty() {
        draft.begin(Producer::Coredumpctl);
    }
    (draft.crash.process.id, draft.crash.os) = (Some(pid), Some(Os::Linux));
    draft.set_program(name);
    Some(())
}

fn process(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    (hit.before.is_empty() && hit.body.ends_with(')')).then(|| begin(draft, hit.after))?
}

fn signal(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let signal = hit.after.decimal::<u8>().and(signals::leading(hit.after.between(" (", ")")?))?;
    hit.before.is_empty().then(|| {
        draft.join_before_signal(Producer::Coredumpctl);
        draft.set_signal(signal);
    })
}

fn dumped(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    begin(draft, hit.before.after("Process ")?)?;
    match hit.after.decimal() {
        Some(number) => draft.set_signal(Signal::from_linux(number)),
        // The line does not say which signal it was, and the stack may be missing.
        None => draft.is_fatal = true,
    }
    Some(())
}

/// The rows of `coredumpctl list`: the time, three ids, the signal, the state of the core and the program.
fn list(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    hit.before.contains(" PID ").then_some(())?;
    draft.follow_while(|draft, line| {
        let words: Vec<&str> = line.split_whitespace().take(12).collect();
        let [.., pid, _, _, signal, _, program] = words[..=words.iter().position(|word| word.starts_with('/'))?] else {
            return None;
        };
        let signal = Signal::from_name(signal).or(signal.decimal().map(Signal::from_linux))?;
        draft.begin(Producer::Notice);
        draft.crash.process.id = pid.decimal();
        draft.set_program(program);
        draft.set_signal(signal);
        Some(())
    });
    Some(())
}

fn thread(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let id = hit.after.decimal()?;
    draft.join(Producer::Coredumpctl);
    // The thread that got the signal is listed first.
    let role = if draft.has_seen("thread") { Role::Bystander } else { Role::Crashed };
    draft.mark_seen("thread");
    draft.stacks.start(role).id = Some(id);
    Some(())
}

fn module(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.within(Producer::Coredumpctl)?;
    let module = draft.module(hit.before.after("odule ")?)?;
    let value = hit.after.trim_start_matches(':').split_word().0;
    if hit.cue == " with build-id" {
        module.build_id = value.hex_digits().map(|_| value.to_ascii_lowercase());
    } else {
        module.version = value.version().map(message);
    }
    Some(())
}
