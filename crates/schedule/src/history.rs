//! What has run, as far as the cycles depend on it.

use crate::{Measures, ProgramId};

/// The runs that figures are asked about.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub(crate) runs: Vec<Runs>,
    /// What they have shown of users' vertices, on the first replica.
    pub measures: Measures,
}

/// Runs of one program, one after another, that all went the same way.
#[derive(Clone, Debug)]
pub(crate) struct Runs {
    pub program: ProgramId,
    pub times: u64,
    /// Each way that some replica went. With none, each step goes as its `expect` says.
    pub decisions: Vec<Vec<u64>>,
}

impl History {
    /// One run, in which every branch and loop goes as it is expected to.
    pub fn expected(program: ProgramId) -> Self {
        let mut history = Self::default();
        history.push(program, Vec::new());
        history
    }

    pub(crate) fn is_one_expected_run(&self) -> bool {
        matches!(&self.runs[..], [Runs { program: ProgramId::MAIN, times: 1, decisions }] if decisions.is_empty())
    }

    /// Adds a run. Each replica's `decisions` are the rounds of each `while` and the body of each
    /// branch, as they began, and among them what a [`CountedLog`](crate::CountedLog) recorded.
    pub fn push(&mut self, program: ProgramId, mut decisions: Vec<Vec<u64>>) {
        decisions.sort_unstable();
        decisions.dedup();
        match self.runs.last_mut() {
            Some(last) if last.program == program && last.decisions == decisions => last.times += 1,
            _ => self.runs.push(Runs { program, times: 1, decisions }),
        }
    }
}
