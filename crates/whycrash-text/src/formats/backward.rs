//! The stacks of the backward-cpp library, which lists the outermost call first.

use crate::cue::{Cue, Hit, opening};
use crate::draft::{Draft, MAX_FRAMES, Producer, Section, Step};
use crate::frames::{Listed, set_source};
use crate::parse::scan::Scan;

pub(super) const CUES: &[Cue] = &[opening("Stack trace (most recent call last)", heading)];

#[derive(Default)]
struct Calls(Vec<Listed>);

fn heading(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    if !draft.has_seen("handler") || !draft.stacks.is_empty() {
        draft.begin_at(Producer::Unknown, hit);
    }
    draft.follow(Calls::default());
    Some(())
}

/// `#3 Object "/path", at 0x7f00, in function`, or `#3 Source "file", line 7, in function [0x7f00]`.
fn frame(line: &str) -> Option<Listed> {
    let (kind, rest) = line.strip_prefix('#')?.split_word().1.split_once(" \"")?;
    let (file, place) = rest.split_once("\", ")?;
    let (position, call) = place.split_once(", in").unwrap_or((place, ""));
    let mut listed = Listed::at(position.hex_after("at ").or_else(|| call.hex_after(" [0x")));
    listed.set_function(call.until(" [0x"));
    if kind.ends_with("Object") {
        listed.set_module(file);
    } else {
        set_source(&mut listed.frame, &format!("{file}:{}", position.last_word()));
    }
    Some(listed)
}

impl Section for Calls {
    fn read(&mut self, _: &mut Draft, line: &str) -> Step {
        // Lines of the source may stand between the frames.
        let is_excerpt =
            line.starts_with_any(&["Source ", "|"]) || line.trim_start_matches('>').decimal::<u32>().is_some();
        match frame(line) {
            Some(listed) if self.0.len() < MAX_FRAMES => self.0.push(listed),
            _ if is_excerpt || line.starts_with('#') => {}
            _ => return Step::Ended,
        }
        Step::Took
    }

    fn close(&mut self, draft: &mut Draft) {
        self.0.drain(..).rev().for_each(|listed| draft.push_frame(listed));
    }
}
