//! What a sanitizer or valgrind found, for the rules whose cause it names.

use whycrash_model::{CheckerFinding, Frame, Observation};

use crate::case::Case;
use crate::case::frames::{describe, is_in_system, role};
use crate::finding::Finding;

/// A finding with this summary, if the first error that a checker reported is `wanted`.
pub(super) fn reported(case: &Case, wanted: CheckerFinding, summary: &str) -> Option<Finding> {
    let report = case.observed(|observation| match observation {
        Observation::Checker { tool, finding, message, freed_by, allocated_by }
            if *finding != CheckerFinding::Other =>
        {
            Some((tool, *finding, message, freed_by, allocated_by))
        }
        _ => None,
    })?;
    let (tool, finding, message, freed_by, allocated_by) = report.value;
    if finding != wanted {
        return None;
    }
    let history = [("freed", freed_by), ("allocated", allocated_by)].into_iter().filter_map(|(verb, frames)| {
        Some(report.with(format!("The block was {verb} in {}.", describe(first_own(frames)?))))
    });
    // valgrind lets the program run on, so a later fault may have another cause.
    let ended_it = case.memory_fault().is_none() || wanted == CheckerFinding::StackOverflow;
    Some(
        Finding::proven(summary)
            .because(format!("{tool} says: {message}"), &report)
            .with_notes(history)
            .only_if(ended_it),
    )
}

fn first_own(frames: &[Frame]) -> Option<&Frame> {
    frames.iter().find(|frame| role(frame).is_none() && !is_in_system(frame))
}
