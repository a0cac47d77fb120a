//! The operations in users' codelets that cost much and can mostly be done without.

use std::cmp::Reverse;

use ipusim_machine::Cycles;
use ipusim_schedule::Timing;
use ipusim_vertex::Operation;

use crate::text::percent;

/// They are pointed out from so many per cent of their step, and of all the cycles.
const NOTABLE_IN_STEP: u64 = 10;
const NOTABLE_IN_ALL: u64 = 1;

pub(crate) struct Remedy {
    pub kind: &'static str,
    pub title: String,
    pub detail: String,
    pub advice: &'static str,
    /// The step to look at.
    pub step: Option<usize>,
    /// About how many cycles are at stake.
    pub cycles: Cycles,
}

/// The costliest first.
pub(crate) fn remedies(timing: &Timing) -> Vec<Remedy> {
    let all = timing
        .steps
        .iter()
        .enumerate()
        .flat_map(|(index, step)| step.avoidable.iter().map(move |one| (index, step, one)));
    let notable = all.filter(|(_, step, one)| {
        one.cycles * 100 >= step.cycles * NOTABLE_IN_STEP
            && one.cycles * 100 >= timing.total * NOTABLE_IN_ALL
    });
    let mut found = Vec::from_iter(notable.map(|(index, step, one)| {
        let (kind, subject, advice) = match one.operation {
            Operation::Double => (
                "doubles",
                "Arithmetic on doubles takes",
                "A tile has doubles only in software. Use f32, and in C++ write 0.5f for 0.5.",
            ),
            Operation::IntegerDivide => (
                "integer division",
                "Integer division takes",
                "A tile divides integers in software. Keep a counter that wraps round, or divide by a power of two.",
            ),
            _ => (
                "narrow stores",
                "Narrow stores take",
                "A store of less than 32 bits loads the word and merges with it. Store half2 or half4, or wider elements.",
            ),
        };
        Remedy {
            kind,
            title: format!("{subject} {} of {}", percent(one.cycles.0, step.cycles.0), step.name),
            detail: format!("Most is at {}:{}.", one.at.file, one.at.line),
            advice,
            step: Some(index),
            cycles: one.cycles,
        }
    }));
    found.sort_by_key(|remedy| Reverse(remedy.cycles));
    found
}
