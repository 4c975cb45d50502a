//! Whether two pieces tell of one death, or of one bug.

use crate::{Crash, Frame, Observation, PAGE_OFFSET_MASK, Signal};

/// Records of one death are written within this many seconds, the writing of a large core included.
const SECONDS_OF_ONE_DEATH: u64 = 600;
/// Linux keeps this many characters of a process's name.
const NAME_LENGTH: usize = 15;

fn differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one != other)
}

pub(super) fn stated_signal(crash: &Crash) -> Option<Signal> {
    crash.fault.signal.as_ref().filter(|signal| !signal.inferred).map(|signal| signal.value)
}

/// The first thing said that only a dying process says.
pub(super) fn last_words(crash: &Crash) -> Option<&Observation> {
    crash.observations.iter().map(|fact| &fact.value).find(|observation| observation.ends_process())
}

/// Those words without the numbers that change from run to run.
pub(super) fn gist(crash: &Crash) -> Option<String> {
    let text = match last_words(crash)? {
        Observation::Checker { finding, .. } => format!("{finding:?}"),
        Observation::ReferenceRejected { message, .. } => message.clone(),
        other => format!("{other:?}"),
    };
    let words = text.split(|character: char| !character.is_alphanumeric());
    Some(words.filter(|word| !word.bytes().any(|byte| byte.is_ascii_digit())).take(24).collect())
}

fn is_located(crash: &Crash) -> bool {
    crash.pc().is_some() || !crash.frames().is_empty()
}

/// Whether it gives no more than a signal, as a shell does.
pub(super) fn is_bare(crash: &Crash) -> bool {
    !is_located(crash) && last_words(crash).is_none() && crash.fault.code.is_none()
}

/// Whether a piece that is no crash by itself shows the state of one.
pub(super) fn shows_state(piece: &Crash) -> bool {
    let on_heap =
        |observation: &Observation| matches!(observation, Observation::Object(_) | Observation::ReferenceSlot { .. });
    piece.instruction.is_some()
        || piece.fault.registers.is_some()
        || piece.observations.iter().any(|fact| on_heap(&fact.value))
}

/// Whether nothing about the machine or the runtime keeps the two apart.
pub(super) fn fits(one: &Crash, other: &Crash) -> bool {
    !differ(one.arch, other.arch) && !differ(one.runtime.kind, other.runtime.kind)
}

fn ids(crash: &Crash) -> impl Iterator<Item = u64> {
    crash.process.id.map(u64::from).into_iter().chain(crash.crashed_thread().and_then(|thread| thread.id))
}

fn ids_agree(one: &Crash, other: &Crash) -> bool {
    ids(one).any(|id| ids(other).any(|other_id| other_id == id))
}

fn ids_differ(one: &Crash, other: &Crash) -> bool {
    one.process.id.is_some() && other.process.id.is_some() && !ids_agree(one, other)
}

fn names_differ(one: &Crash, other: &Crash) -> bool {
    // The threads of a pool differ in a number, and the kernel names a process after the thread that faulted.
    let stem = |crash: &Crash| {
        let name = crash.process.name.as_deref()?.trim_end_matches(".exe");
        Some(name.chars().take(NAME_LENGTH).filter(|letter| !letter.is_ascii_digit()).collect::<String>())
    };
    stem(one).zip(stem(other)).is_some_and(|(one, other)| !one.starts_with(&other) && !other.starts_with(&one))
}

fn seconds_apart(one: &Crash, other: &Crash) -> u64 {
    let seconds = one.process.time.zip(other.process.time).map_or(0, |(one, other)| one.abs_diff(other));
    // Many reports give local time and no zone.
    let is_zone_offset = (1800 - 30..=14 * 3600 + 30).contains(&seconds) && (seconds + 30) % 1800 <= 60;
    if is_zone_offset { 0 } else { seconds }
}

/// The part of the pc that is the same in every run.
pub(super) fn page_offset(crash: &Crash) -> Option<u64> {
    let top = crash.frames().first();
    if top.is_some_and(Frame::is_managed) {
        return None;
    }
    crash.pc().or_else(|| Some(top?.module_offset?.0)).map(|address| address & PAGE_OFFSET_MASK)
}

fn module_stem(frame: &Frame) -> Option<String> {
    frame.module.as_deref()?.split('.').next().map(|stem| stem.to_ascii_lowercase().replace('_', "-"))
}

/// Tools differ in how much of a name's scope they print.
fn functions_differ(one: &Frame, other: &Frame) -> Option<bool> {
    let (one, other) = one.function.as_deref().zip(other.function.as_deref())?;
    Some(!one.ends_with(other) && !other.ends_with(one))
}

/// Whether the two frames may be the same call.
pub(super) fn may_be_same_call(one: &Frame, other: &Frame) -> bool {
    match (one.pc, other.pc) {
        (Some(pc), Some(other_pc)) if pc == other_pc => true,
        _ => !functions_differ(one, other).unwrap_or_else(|| differ(module_stem(one), module_stem(other))),
    }
}

fn stacks_differ(one: &Crash, other: &Crash) -> bool {
    let (Some(top), Some(other_top)) = (one.frames().first(), other.frames().first()) else { return false };
    let holds =
        |crash: &Crash, frame: &Frame| crash.frames().iter().any(|held| functions_differ(held, frame) == Some(false));
    // People also quote a backtrace from its first interesting frame on.
    let is_quote = |crash: &Crash| crash.pc().is_none() && stated_signal(crash).is_none();
    let is_excerpt = is_quote(one) && holds(other, top) || is_quote(other) && holds(one, other_top);
    // A runtime lists its own frames, and a debugger the native ones, of the same stack.
    top.is_managed() == other_top.is_managed() && !may_be_same_call(top, other_top) && !is_excerpt
}

fn places_differ(one: &Crash, other: &Crash) -> bool {
    match (one.pc(), other.pc()) {
        (Some(pc), Some(other_pc)) => pc != other_pc,
        _ => differ(page_offset(one), page_offset(other)) || stacks_differ(one, other),
    }
}

/// Whether `handler` shows only how a signal handler ended the process after `fault`.
pub(super) fn follows_from(handler: &Crash, fault: &Crash) -> bool {
    stated_signal(handler) == Some(Signal::Abrt)
        && last_words(handler).is_none()
        && stated_signal(fault).is_some_and(Signal::is_hardware)
}

/// Whether both were written by the same kind of producer, so that neither is another view of the other.
fn is_same_view(one: &Crash, other: &Crash) -> bool {
    let view = |crash: &Crash| {
        let known = [crash.pc().is_some(), crash.fault.registers.is_some(), last_words(crash).is_some()];
        let named = [crash.process.id.is_some(), crash.process.name.is_some(), crash.fault.code.is_some()];
        (stated_signal(crash), crash.frames().len(), known, named)
    };
    view(one) == view(other)
}

/// Whether the process id or the pc shows that `piece` tells of `death`.
pub(super) fn is_same_death(death: &Crash, piece: &Crash) -> bool {
    let same_pc = death.pc().is_some_and(|pc| pc != 0 && piece.pc() == Some(pc));
    let same_id = ids_agree(death, piece);
    if !(same_id || same_pc) || differ(death.arch, piece.arch) || seconds_apart(death, piece) > SECONDS_OF_ONE_DEATH {
        return false;
    }
    if !same_id {
        return !ids_differ(death, piece) && !is_same_view(death, piece);
    }
    // Each start of a container hands out the same process ids.
    let restarted = seconds_apart(death, piece) > 1 && is_same_view(death, piece);
    let said_otherwise = !is_located(piece) && stated_signal(death).is_some() && differ(gist(death), gist(piece));
    let elsewhere = places_differ(death, piece) && !follows_from(piece, death) && !follows_from(death, piece);
    !restarted && !said_otherwise && !elsewhere && !differ(death.process.host.as_ref(), piece.process.host.as_ref())
}

fn signals_differ(death: &Crash, piece: &Crash) -> bool {
    let faulted = |crash| stated_signal(crash).is_some_and(|signal| signal.posix() == Some(Signal::Segv));
    match (death.fault.signal(), piece.fault.signal()) {
        (Some(one), Some(other)) if one.posix().unwrap_or(one) != other.posix().unwrap_or(other) => {
            let guessed = |crash| stated_signal(crash).is_none() && last_words(crash).is_none();
            // `abort` cannot kill process 1 of a container, and then faults on purpose.
            let abort_failed = one == Signal::Abrt && faulted(piece) && is_bare(piece);
            // A failed check is taken to end in `abort`, but many end in a trap instruction.
            let trapped = |check, trap| {
                stated_signal(check).is_none()
                    && matches!(last_words(check), Some(Observation::CheckFailed { .. }))
                    && matches!(stated_signal(trap).and_then(Signal::posix), Some(Signal::Trap | Signal::Ill))
            };
            !(guessed(death)
                || guessed(piece)
                || abort_failed
                || trapped(death, piece)
                || follows_from(piece, death)
                || follows_from(death, piece))
        }
        // A panic may be caught, so it does not explain a later memory fault.
        (None, Some(_)) => faulted(piece) && matches!(last_words(death), Some(Observation::CheckFailed { .. })),
        _ => false,
    }
}

/// Whether `piece`, which comes right after `death`, is another view of it: a message, a shell's line, a backtrace.
pub(super) fn complements(death: &Crash, piece: &Crash) -> bool {
    let said_again = last_words(death).is_some()
        && last_words(piece).is_some()
        && (stated_signal(piece).is_none() || stated_signal(death).is_some() && gist(death) != gist(piece));
    // People show a shell's line from one run and a debugger's from the next.
    let other_process = ids_differ(death, piece) && is_bare(death) == is_bare(piece);
    fits(death, piece)
        && !said_again
        && !other_process
        && !names_differ(death, piece)
        && seconds_apart(death, piece) <= SECONDS_OF_ONE_DEATH
        && !signals_differ(death, piece)
        && !places_differ(death, piece)
        && !is_same_view(death, piece)
}

/// Whether two deaths happened at the same place for the same reason.
pub(super) fn is_same_bug(one: &Crash, other: &Crash) -> bool {
    let code = |crash: &Crash| crash.fault.code.as_ref().map(|code| std::mem::discriminant(&code.value));
    let in_first_page = |crash: &Crash| crash.fault.address.as_ref().map(|fact| fact.value <= PAGE_OFFSET_MASK);
    // Every abort is in the same function of the C library, so its callers tell them apart.
    let mut calls =
        one.frames().iter().zip(other.frames()).take(if one.fault.signal() == Some(Signal::Abrt) { 12 } else { 1 });
    fits(one, other)
        && !differ(one.fault.signal(), other.fault.signal())
        && !differ(code(one), code(other))
        && !differ(in_first_page(one), in_first_page(other))
        && !differ(page_offset(one), page_offset(other))
        && calls.all(|(call, other_call)| may_be_same_call(call, other_call))
        && !names_differ(one, other)
        && !differ(gist(one), gist(other))
}
