//! Ruby's `[BUG]` report.

use whycrash_model::{Address, FrameKind, RuntimeKind, Signal};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer, Role, message};
use crate::frames::{Listed, roles, set_source};
use crate::parse::scan::Scan;
use crate::parse::{platform, signals};

pub(super) const CUES: &[Cue] = &[
    opening(": [BUG] ", bug),
    opening("C level backtrace information", native_stack),
    detail("[BUG] ", bug),
    detail("Control frame information", control_frames),
];

const RUBY: Producer = Producer::Runtime(RuntimeKind::Ruby);

fn bug(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let address = hit.after.hex_after(" at ");
    let signal = signals::leading(hit.after);
    // People put the same tag on the titles of their reports.
    let is_located =
        hit.before.trim_end_matches([':', ' ']).rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
    (is_located || signal.is_some() && address.is_some()).then(|| draft.begin(RUBY))?;
    match signal {
        Some(signal) => draft.set_siginfo(signal, None, address),
        None if hit.after.starts_with_any(&["try to mark T_NONE", "rb_gc_mark()", "push_mark_stack()"]) => {
            draft.observe_bad_reference(hit.after, None)
        }
        None => draft.observe_failed_check(hit.after, None),
    }
    draft.site.pc = address.filter(|_| signal == Some(Signal::Ill)).map(Address);
    draft.follow_once(|draft, line| {
        draft.set_version(Some(line.strip_prefix("ruby ")?.version()?));
        draft.crash.arch = platform::arch_in(line);
        Some(())
    });
    Some(())
}

/// `c:0003 p:---- s:0011 e:000010 CFUNC  :name`, or `METHOD file:line`.
fn control_frames(draft: &mut Draft, _: &Hit<'_>) -> Option<()> {
    draft.join(RUBY);
    draft.stacks.start(Role::Unlabelled);
    draft.follow_while(|draft, line| {
        let place = line.strip_prefix("c:")?.split_whitespace().nth(5).unwrap_or("");
        let mut listed = Listed::default();
        listed.frame.kind = FrameKind::Interpreted;
        listed.frame.function = place.strip_prefix(':').map(message);
        if listed.frame.function.is_some() || set_source(&mut listed.frame, place).is_some() {
            draft.push_frame(listed);
        }
        Some(())
    });
    Some(())
}

/// The handlers are named after their signals. Where the trampoline after them has no name, they mark its place.
fn native_stack(draft: &mut Draft, _: &Hit<'_>) -> Option<()> {
    draft.join(RUBY);
    draft.stacks.start(Role::Crashed);
    draft.epilogue = Some(|draft| {
        let frames = draft.stacks.frames_of(Role::Crashed);
        let handler = frames.iter().take(8).position(|frame| roles::handled_signal(frame).is_some());
        if let Some(trampoline) = handler.and_then(|handler| frames.get_mut(handler + 1)) {
            trampoline.kind = FrameKind::SignalTrampoline;
        }
    });
    Some(())
}
