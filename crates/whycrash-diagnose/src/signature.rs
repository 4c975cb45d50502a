//! What tells one bug from another.

use crate::case::Case;
use crate::case::frames::bare_name;
use crate::finding::Finding;

pub(crate) fn of(case: &Case, finding: &Finding) -> String {
    let place =
        case.culprit().and_then(|frame| frame.value.function.as_deref().map(bare_name).or(frame.value.module.clone()));
    [Some(finding.diagnosis.cause.to_string()), place, finding.detail.clone()]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" | ")
}
