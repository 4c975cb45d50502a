//! What one rule makes of a crash.

use whycrash_model::{Alternative, Cause, Certainty, Diagnosis, Evidence, Fact, Question};

/// A candidate diagnosis. It can lose certainty as it is built, and never gain any.
pub(crate) struct Finding {
    pub diagnosis: Diagnosis,
    /// What would sharpen it.
    pub questions: Vec<Question>,
    /// What tells this bug from another with the same cause and frames. It holds nothing that varies between runs.
    pub detail: Option<String>,
}

impl Finding {
    fn new(certainty: Certainty, summary: impl Into<String>) -> Self {
        let diagnosis = Diagnosis { certainty, summary: summary.into(), ..Diagnosis::default() };
        Self { diagnosis, questions: Vec::new(), detail: None }
    }

    pub fn proven(summary: impl Into<String>) -> Self {
        Self::new(Certainty::Proven, summary)
    }

    pub fn likely(summary: impl Into<String>) -> Self {
        Self::new(Certainty::Likely, summary)
    }

    pub fn undetermined(summary: impl Into<String>) -> Self {
        Self::new(Certainty::Undetermined, summary)
    }

    /// Leaves it proven only if `settled`.
    pub fn only_if(mut self, settled: bool) -> Self {
        if !settled {
            self.diagnosis.certainty = self.diagnosis.certainty.min(Certainty::Likely);
        }
        self
    }

    /// Adds a step of the proof. A guessed fact proves nothing.
    pub fn because<T>(self, claim: impl Into<String>, fact: &Fact<T>) -> Self {
        self.noting(claim, &fact.source).rests_on(fact)
    }

    /// Marks a fact as needed for the proof, where another claim already cites it.
    pub fn rests_on<T>(self, fact: &Fact<T>) -> Self {
        self.only_if(!fact.inferred)
    }

    /// Adds evidence that the proof does not need.
    pub fn noting(mut self, claim: impl Into<String>, source: impl Into<String>) -> Self {
        let claim = claim.into();
        if self.diagnosis.evidence.iter().all(|known| known.claim != claim) {
            self.diagnosis.evidence.push(Evidence { claim, source: source.into() });
        }
        self
    }

    /// Adds claims that the proof does not need.
    pub fn with_notes(self, notes: impl IntoIterator<Item = Fact<String>>) -> Self {
        notes.into_iter().fold(self, |finding, note| finding.noting(note.value, note.source))
    }

    pub fn step(mut self, step: impl Into<String>) -> Self {
        self.diagnosis.next_steps.push(step.into());
        self
    }

    pub fn steps(self, steps: impl IntoIterator<Item = String>) -> Self {
        steps.into_iter().fold(self, Self::step)
    }

    /// Adds another cause that the facts allow, with what would point to it. A proven finding drops these.
    pub fn or(mut self, cause: Cause, sign: impl Into<String>) -> Self {
        self.diagnosis.alternatives.push(Alternative { cause, sign: sign.into() });
        self
    }

    pub fn asking(mut self, questions: impl IntoIterator<Item = Question>) -> Self {
        self.questions.extend(questions);
        self
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = Some(detail.into());
        self
    }
}
