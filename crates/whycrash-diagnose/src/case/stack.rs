//! What the crashed thread's stack shows: how the process ended itself, and whose code is to blame.

use whycrash_model::{Fact, Frame, Observation, Trust};

use super::Case;
use super::frames::{FATAL_DEPTH, Role, bare_name, cite, describe, gives_up, is_bridge, is_helper, is_in_system};
use crate::pattern::matches_any;

impl<'a> Case<'a> {
    /// The innermost frame with this role, if the process can have ended itself through it.
    pub fn stopped_by(&self, role: Role) -> Option<Fact<&'a Frame>> {
        let index =
            self.roles.iter().position(|known| *known == Some(role)).filter(|_| self.may_have_stopped_itself())?;
        let frame = cite(index, &self.crash.frames()[index]);
        let may_be_misnamed = frame.value.pc.is_some_and(|pc| self.may_be_rebuilt(pc.0));
        Some(Fact { inferred: frame.inferred || may_be_misnamed, ..frame })
    }

    /// The innermost function with this role, and its caller, whatever ended the process.
    pub fn call_to(&self, role: Role) -> Option<(Fact<&'a Frame>, &'a Frame)> {
        let first = self.roles.iter().position(|known| *known == Some(role))?;
        let index = first + self.roles[first + 1..].iter().take_while(|known| **known == Some(role)).count();
        let frames = self.crash.frames();
        Some((cite(index, &frames[index]), frames.get(index + 1)?))
    }

    /// The code that called `std::terminate`, if that is the program's own and not the C++ runtime.
    pub fn terminated_by(&self) -> Option<&'a Frame> {
        self.stopped_by(Role::Terminate)?;
        let (terminate, caller) = self.call_to(Role::Terminate)?;
        let is_plain = terminate.value.function.as_deref().is_some_and(|name| bare_name(name) == "std::terminate");
        (is_plain && !is_helper(caller) && self.stopped_by(Role::Throw).is_none()).then_some(caller)
    }

    /// The sign that `std::terminate` ran with no exception: by a plain call, or by a `throw;` outside any handler.
    pub fn terminated_without_exception(&self) -> Option<Fact<()>> {
        let rethrows =
            |frame: Fact<&Frame>| frame.value.function.as_deref().is_some_and(|name| name.ends_with("cxa_rethrow"));
        let may_have_none = self.terminated_by().is_some() || self.stopped_by(Role::Throw).is_some_and(rethrows);
        let none = self.observed(|observation| (*observation == Observation::NoException).then_some(()));
        none.filter(|_| may_have_none && self.exception_type().is_none())
    }

    /// The function in which Go's runtime gave up, if it is one of `patterns` and no message says more.
    pub fn go_threw_in(&self, patterns: &str) -> Option<Fact<&'a Frame>> {
        self.stopped_by(Role::Assertion).filter(|_| self.failed_check().is_none())?;
        let frames = self.crash.frames();
        let throw =
            frames.iter().take(FATAL_DEPTH).position(|frame| frame.function.as_deref() == Some("runtime.throw"))?;
        let caller = frames.get(throw + 1)?;
        matches_any(patterns, caller.function.as_deref()?).then(|| cite(throw + 1, caller))
    }

    /// Whether the frame that faulted has a caller that was unwound, not guessed.
    pub fn has_known_caller(&self) -> bool {
        let mut physical = self.crash.frames().iter().filter(|frame| !frame.inlined);
        physical.nth(1).is_some_and(|caller| !matches!(caller.trust, Trust::Scan | Trust::Reported))
    }

    /// The destructor of a `std::thread`, if that called `std::terminate`.
    pub fn unjoined_thread(&self) -> Option<Fact<&'a Frame>> {
        self.stopped_by(Role::Terminate)?;
        let mut callers = self.crash.frames().iter().enumerate().skip(self.library_depth().saturating_sub(2)).take(3);
        let is_destructor =
            |frame: &Frame| frame.function.as_deref().is_some_and(|name| name.contains("::thread::~thread"));
        callers.find(|(_, frame)| is_destructor(frame)).map(|(index, frame)| cite(index, frame))
    }

    /// The C++ library's `operator new`, if the process aborted in the handler that it calls when memory runs out.
    pub fn in_new_handler(&self) -> Option<Fact<&'a Frame>> {
        self.stopped_by(Role::Abort)?;
        let index = self.roles.iter().position(|role| *role == Some(Role::Allocator))?;
        let frame = &self.crash.frames()[index];
        let is_new = frame.function.as_deref().is_some_and(|name| name.starts_with("operator new"));
        (is_new && is_in_system(frame) && index > self.library_depth()).then(|| cite(index, frame))
    }

    /// The outermost frame with this role among those that lie above the program's own code.
    pub fn inside(&self, role: Role) -> Option<Fact<&'a Frame>> {
        let index = self.roles.iter().take(self.library_depth()).rposition(|known| *known == Some(role))?;
        Some(cite(index, &self.crash.frames()[index]))
    }

    /// How many of the innermost frames only work for their caller, or carry out its death.
    pub fn library_depth(&self) -> usize {
        let frames = self.crash.frames();
        let is_fatal = |role: &Option<Role>| {
            role.is_some_and(|role| !matches!(role, Role::Allocator | Role::MemoryRoutine | Role::StackProbe))
        };
        let fatal = self
            .roles
            .iter()
            .rposition(is_fatal)
            .filter(|_| self.may_have_stopped_itself())
            .map_or(0, |index| index + 1);
        let serves = |index: &usize| {
            let has_role = self.roles.get(*index).is_some_and(Option::is_some);
            // With inlining or debug information for the C library, a nameless helper lies between two known ones.
            let is_called_by_known =
                self.roles.iter().skip(index + 1).take(2).any(|role| *role == Some(Role::Allocator));
            has_role || is_in_system(&frames[*index]) || frames[*index].module.is_none() && is_called_by_known
        };
        fatal + (fatal..frames.len()).take_while(serves).count()
    }

    /// The innermost frame of the program's own code: where a person starts to look.
    pub fn culprit(&self) -> Option<Fact<&'a Frame>> {
        let frames = self.crash.frames().iter().enumerate().skip(self.library_depth()).take(FATAL_DEPTH);
        let placed = frames.filter(|(_, frame)| frame.function.is_some() || frame.module.is_some());
        let is_own = |frame: &Frame| !(is_helper(frame) || self.may_have_stopped_itself() && gives_up(frame));
        let (index, frame) = placed.clone().find(|(_, frame)| is_own(frame)).or(placed.clone().next())?;
        let mut managed = placed.filter(|(_, caller)| is_bridge(frame) && caller.is_managed() && is_own(caller));
        let (index, frame) = managed.next().unwrap_or((index, frame));
        Some(cite(index, frame))
    }

    /// The culprit, for use in a sentence.
    pub fn place(&self) -> String {
        // After a tail call from `main`, only the start-up code is left.
        let starts_up =
            |frame: &Frame| frame.function.as_deref().is_some_and(|name| matches_any("_start __libc_start_*", name));
        self.culprit()
            .filter(|frame| !starts_up(frame.value))
            .map_or_else(|| "the code that crashed".to_owned(), |frame| describe(frame.value))
    }
}
