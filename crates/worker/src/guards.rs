//! How often each block ran, from the few blocks in which LLVM's coverage pass puts a guard.
//!
//! The pass leaves out a block whose count follows from its neighbours', so that a loop has one
//! guard and not one for each check in it. What flows into a block flows out of it, so a block
//! with only one edge of unknown count on a side gives that edge, and a side whose edges are all
//! known gives the block. The pass splits every edge from a fork to a join, and then this always ends
//! with every block known.

use std::collections::BTreeMap;

use crate::flow;
use crate::ir::Function;

const HOOK: &str = "__sanitizer_cov_trace_pc_guard";

/// A count, as a sum of multiples of the counts of a function's guards.
pub(crate) type Sum = BTreeMap<u32, i64>;

fn add(sum: &mut Sum, other: &Sum, times: i64) {
    other.iter().for_each(|(&guard, own)| *sum.entry(guard).or_default() += times * own);
    sum.retain(|_, times| *times != 0);
}

/// The count of each basic block. Guards are numbered in the order of the text.
pub(crate) fn block_counts(function: &Function) -> Vec<Sum> {
    let mut numbers = 0..;
    let guards = function.blocks.iter().map(|block| {
        let has_guard = function.instructions[block.clone()].iter().any(|x| x.callee == Some(HOOK));
        has_guard.then(|| numbers.next()).flatten()
    });
    solve(&flow::successors(function), guards)
}

fn solve(successors: &[Vec<usize>], guards: impl Iterator<Item = Option<u32>>) -> Vec<Sum> {
    let predecessors = flow::reversed(successors);
    let mut blocks = Vec::from_iter(guards.map(|guard| Some(Sum::from([(guard?, 1)]))));
    let mut edges = BTreeMap::<[usize; 2], Sum>::new();
    let mut pending = Vec::from_iter(0..blocks.len());
    while let Some(block) = pending.pop() {
        let ins = Vec::from_iter(predecessors[block].iter().map(|&from| [from, block]));
        let outs = Vec::from_iter(successors[block].iter().map(|&to| [block, to]));
        for side in [ins, outs].into_iter().filter(|side| !side.is_empty()) {
            let mut known = Sum::new();
            side.iter().filter_map(|edge| edges.get(edge)).for_each(|x| add(&mut known, x, 1));
            let unknown = Vec::from_iter(side.into_iter().filter(|x| !edges.contains_key(x)));
            match (&blocks[block], &unknown[..]) {
                (None, []) => {
                    blocks[block] = Some(known);
                    pending.push(block);
                }
                (Some(whole), &[edge]) => {
                    let mut rest = whole.clone();
                    add(&mut rest, &known, -1);
                    edges.insert(edge, rest);
                    pending.extend(edge);
                }
                _ => {}
            }
        }
    }
    blocks.into_iter().map(Option::unwrap_or_default).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Whether the entry reaches `block` only through `gate`.
    fn dominates(successors: &[Vec<usize>], gate: usize, block: usize) -> bool {
        let (mut seen, mut pending) = (vec![gate], vec![0]);
        while let Some(next) = pending.pop() {
            if !seen.contains(&next) {
                seen.push(next);
                pending.extend(&successors[next]);
            }
        }
        !seen[1..].contains(&block)
    }

    proptest! {
        /// Each block goes on to the next, and may fork to any other through blocks of its own.
        #[test]
        fn every_block_of_a_random_walk_is_counted(
            forks in prop::collection::vec(prop::option::of(1..12usize), 11),
            choices in prop::collection::vec(any::<bool>(), 200),
        ) {
            let mut successors = Vec::from_iter((1..12).map(|next| vec![next]).chain([vec![]]));
            for (block, fork) in forks.into_iter().enumerate() {
                if let Some(fork) = fork {
                    successors[block] = vec![successors.len(), successors.len() + 1];
                    successors.extend([vec![block + 1], vec![fork]]);
                }
            }
            let predecessors = flow::reversed(&successors);
            let guards = (0..successors.len()).map(|block| {
                let (ins, outs) = (&predecessors[block], &successors[block]);
                let leads = !outs.is_empty() && outs.iter().all(|&x| dominates(&successors, block, x));
                (block == 0 || !(leads || ins.len() > 1)).then_some(block as u32)
            });

            let (mut runs, mut choices, mut at) = (vec![0; successors.len()], choices.into_iter(), Some(0));
            while let Some(block) = at {
                runs[block] += 1;
                let way = successors[block].len() > 1 && choices.next() == Some(true);
                at = successors[block].get(usize::from(way)).copied();
            }
            let total = |sum: Sum| sum.iter().map(|(&guard, times)| times * runs[guard as usize]).sum();
            let solved: Vec<i64> = solve(&successors, guards).into_iter().map(total).collect();
            prop_assert_eq!(solved, runs);
        }
    }
}
