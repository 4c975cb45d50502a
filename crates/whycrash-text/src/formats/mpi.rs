//! The signal handler of Open MPI.

use whycrash_model::{FaultCode, FrameKind, Os};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer, Role};
use crate::frames::roles;
use crate::parse::scan::Scan;
use crate::parse::signals;

pub(super) const CUES: &[Cue] = &[
    opening("Process received signal", banner),
    detail("Signal: ", signal),
    detail("Signal code: ", code),
    detail("Failing at address: ", address),
];

fn banner(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    (hit.after.trim_matches([' ', '*']).is_empty()).then(|| draft.begin_at(Producer::Mpi, hit))
}

fn signal(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let is_numbered = hit.after.decimal_after::<u8>("(").is_some();
    let signal = signals::leading(hit.after).filter(|_| is_numbered && hit.before.is_empty())?;
    draft.join_before_signal(Producer::Mpi);
    draft.set_signal(signal);
    // Only macOS has the number in the description too.
    if hit.after.contains(": ") {
        draft.crash.os = Some(Os::Macos);
    }
    draft.stacks.start(Role::Crashed);
    // The handler leaves out its own frames, so the first one is the trampoline.
    draft.epilogue = Some(|draft| {
        let first = draft.stacks.frames_of(Role::Crashed).first_mut();
        if let Some(first) =
            first.filter(|first| roles::is_in_c_library(first) || first.module.as_deref().is_none_or(has_trampoline))
        {
            first.kind = FrameKind::SignalTrampoline;
        }
    });
    Some(())
}

fn has_trampoline(module: &str) -> bool {
    module.starts_with_any(&["linux-vdso", "libsystem_platform"])
}

fn code(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let signal = draft.within(Producer::Mpi).and(draft.signal())?;
    let number = hit.after.rsplit_once('(').and_then(|(_, number)| number.until(")").parse().ok());
    // macOS gives 0 where it has no code.
    let numbered = number.filter(|&number| number != 0).and_then(|number| FaultCode::from_linux(signal, number));
    draft.set_siginfo(signal, signals::code_in(signal, hit.after).or(numbered), None);
    draft.distrust_apple_code();
    Some(())
}

fn address(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.within(Producer::Mpi).and(draft.signal()).map(|signal| draft.set_siginfo(signal, None, hit.after.pointer()))
}
