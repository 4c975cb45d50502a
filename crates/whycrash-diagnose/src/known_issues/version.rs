//! Ranges of releases. Vendors do not keep to semantic versioning, so a version is just its numbers in order.

use std::cmp::Ordering;

use serde::Deserialize;

/// Comparisons that must all hold, such as `>=9.0.0, <9.0.5`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct VersionRange(Vec<(&'static [Ordering], Vec<u64>)>);

const OPERATORS: [(&str, &[Ordering]); 5] = [
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">", &[Ordering::Greater]),
    ("<", &[Ordering::Less]),
    ("=", &[Ordering::Equal]),
];

fn numbers(version: &str) -> Vec<u64> {
    version.split(|character: char| !character.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

impl TryFrom<String> for VersionRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let comparison = |part: &str| {
            let (allowed, version) =
                OPERATORS.iter().find_map(|(sign, allowed)| Some((*allowed, part.trim().strip_prefix(sign)?)))?;
            Some((allowed, numbers(version))).filter(|(_, bound)| !bound.is_empty())
        };
        let comparisons: Option<Vec<_>> = text.split(',').map(comparison).collect();
        comparisons.map(Self).ok_or_else(|| format!("`{text}` is no range of versions; write one like `>=1.2, <1.4.1`"))
    }
}

impl VersionRange {
    /// A bound counts only as far as it goes, so `<=17.0` takes in 17.0.15.
    pub fn contains(&self, version: &str) -> bool {
        let mut version = numbers(version);
        version.resize(version.len().max(8), 0);
        self.0.iter().all(|(allowed, bound)| allowed.contains(&version.iter().take(bound.len()).cmp(bound)))
    }
}
