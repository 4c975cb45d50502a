//! A value, with where it came from.

use serde::{Deserialize, Serialize};

/// A value, with where it came from and how far it can be trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fact<T> {
    /// What is known.
    pub value: T,
    /// Where a person can check it: `journal.txt:12`, or `core: signal frame`.
    pub source: String,
    /// Whether it was guessed rather than stated. No diagnosis that rests on a guess is `proven`.
    #[serde(default)]
    pub inferred: bool,
}

impl<T> Fact<T> {
    /// A value that the evidence states.
    pub fn stated(value: T, source: impl Into<String>) -> Self {
        Self { value, source: source.into(), inferred: false }
    }

    /// A value that the evidence only suggests, or that a person's prose reports.
    pub fn inferred(value: T, source: impl Into<String>) -> Self {
        Self { value, source: source.into(), inferred: true }
    }

    /// Another value that rests on the same evidence.
    pub fn with<U>(&self, value: U) -> Fact<U> {
        Fact { value, source: self.source.clone(), inferred: self.inferred }
    }
}
