//! Pairs a stretch's instructions into bundles.
//!
//! A worker issues one bundle in each of its slots: an instruction for the main pipeline, one for
//! the floating-point pipeline, or one of each if neither needs the other. A result can be used in
//! the next bundle. So this is list scheduling on two units, the longest remaining chain first.
//! Nothing moves between the rounds of a loop.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ipusim_vertex::Weights;
use serde::{Deserialize, Serialize};

use crate::op::Op;

/// An instruction in a stretch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Issue {
    pub op: Op,
    /// Its place among the code's lines.
    pub line: u32,
    /// The earlier ones that it must follow.
    pub after: Vec<u32>,
    /// Whether it is the branch that ends the stretch.
    pub is_last: bool,
}

#[derive(Debug)]
pub(crate) struct Bundle {
    /// The instruction that its time is put down to: the slower, or else the more urgent.
    pub first: usize,
    pub second: Option<usize>,
    pub slots: u64,
}

pub(crate) fn bundles(issues: &[Issue], weights: &Weights) -> Vec<Bundle> {
    let slots = Vec::from_iter(issues.iter().map(|issue| issue.op.slots(weights)));
    let (mut urgency, mut followers) = (slots.clone(), vec![Vec::new(); issues.len()]);
    for (index, issue) in issues.iter().enumerate().rev() {
        for &earlier in &issue.after {
            let earlier = earlier as usize;
            urgency[earlier] = urgency[earlier].max(slots[earlier] + urgency[index]);
            followers[earlier].push(index);
        }
    }
    let mut waits = Vec::from_iter(issues.iter().map(|issue| issue.after.len()));
    let mut fresh = Vec::from_iter((0..issues.len()).filter(|&index| waits[index] == 0));
    let mut ready = [(); 3].map(|()| BinaryHeap::new());
    let (mut all, mut left, mut branch) = (Vec::new(), issues.len(), None);
    while left > 0 {
        for index in fresh.drain(..) {
            match issues[index].is_last {
                true => branch = Some(index),
                false => ready[issues[index].op.pipeline() as usize]
                    .push((urgency[index], Reverse(index))),
            }
        }
        let [main, float, both] = &mut ready;
        let mut pair = match both.peek() > main.peek().max(float.peek()) {
            true => [both.pop(), None],
            false => [main.pop(), float.pop()],
        };
        if pair[0].is_none() && left == 1 + pair.iter().flatten().count() {
            pair[0] = branch.take().map(|branch| (0, Reverse(branch)));
        }
        let mut chosen = Vec::from_iter(pair.into_iter().flatten().map(|(_, Reverse(one))| one));
        chosen.sort_by_key(|&one| Reverse((slots[one], !issues[one].is_last, urgency[one])));
        for &follower in chosen.iter().flat_map(|&one| &followers[one]) {
            waits[follower] -= 1;
            fresh.extend((waits[follower] == 0).then_some(follower));
        }
        left -= chosen.len();
        all.push(Bundle {
            first: chosen[0],
            second: chosen.get(1).copied(),
            slots: slots[chosen[0]],
        });
    }
    all
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Operation;
    use proptest::prelude::*;

    use super::*;
    use crate::op::Pipeline;

    proptest! {
        #[test]
        fn bundles_keep_the_rules(
            drawn in prop::collection::vec((0..12usize, prop::collection::vec(any::<u32>(), 0..3)), 1..40),
            weights in prop::array::uniform12(0..5u32),
        ) {
            let mut issues = Vec::from_iter((0..).zip(&drawn).map(|(index, (kind, after))| {
                let after = after.iter().filter(|_| index > 0).map(|x| x % index).collect();
                Issue { op: Operation::ALL[*kind].into(), line: 0, after, is_last: false }
            }));
            issues.push(Issue { op: Operation::Branch.into(), line: 0, after: vec![0], is_last: true });

            let (all, mut done) = (bundles(&issues, &weights), Vec::new());
            for bundle in &all {
                let own = Vec::from_iter([bundle.first].into_iter().chain(bundle.second));
                let mut pipelines = Vec::from_iter(own.iter().map(|&one| issues[one].op.pipeline() as u8));
                pipelines.sort_unstable();
                prop_assert!(own.len() == 1 || pipelines == [Pipeline::Main as u8, Pipeline::Float as u8]);
                prop_assert!(own.iter().flat_map(|&one| &issues[one].after).all(|&x| done.contains(&(x as usize))));
                prop_assert_eq!(Some(bundle.slots), own.iter().map(|&one| issues[one].op.slots(&weights)).max());
                done.extend(own);
            }
            let last = all.last().unwrap();
            prop_assert!([Some(last.first), last.second].contains(&Some(drawn.len())));
            done.sort_unstable();
            prop_assert!(done.into_iter().eq(0..issues.len()));
        }
    }
}
