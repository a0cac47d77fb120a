//! Finds the plan of least estimate, by branch and bound.
//!
//! A branch is dropped only if it is strictly worse than a plan already found, and ties go to the
//! first candidate, so the result does not depend on the order in which threads finish.

use std::cmp::Ordering;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ipusim_codelets::conv::Blocks;
use rayon::iter::{ParallelBridge, ParallelIterator};

use super::estimate::{Candidate, Problem};
use super::{Method, Options, Plan, Serial, Splits, Target};
use crate::conv::geometry::{Geometry, MAX_AXES};
use crate::conv::transform::Transform;

const MOST_SERIAL_ROUNDS: u64 = 64;
/// A candidate takes about as much time and memory as so many pieces. Very long sums have millions.
const PIECES_PER_CANDIDATE: u64 = 16;
/// A transform that makes more products than this could overflow the estimate.
const MOST_PRODUCTS: f64 = (1u64 << 48) as f64;
/// A smaller convolution is planned before another thread could wake.
const LEAST_PARALLEL_PRODUCTS: f64 = 1e6;
/// No good plan uses fewer than half the tiles, unless each then has at most so many grains.
const MOST_GRAINS_ON_A_SPARSE_PLAN: u64 = 64;

/// The splits of `grains` into at most `most` parts that leave a smaller largest part than any
/// split before them: each with that size.
pub(crate) fn useful_splits(grains: u64, most: u64) -> Vec<(u64, u64)> {
    let next = |&(_, size): &(u64, u64)| {
        let parts = grains.div_ceil(size.checked_sub(1).filter(|&smaller| smaller > 0)?);
        (parts <= most).then(|| (parts, grains.div_ceil(parts)))
    };
    std::iter::successors(Some((1, grains)), next).collect()
}

/// How often `memory` must double to hold `bytes`.
pub(super) fn doublings(bytes: u64, memory: u64) -> u32 {
    if bytes <= memory { 0 } else { bytes.div_ceil(memory.max(1)).next_power_of_two().ilog2() }
}

/// The score of the best plan so far, of any candidate, which threads share.
struct Best {
    memory: u64,
    /// The [`doublings`] in the top bits, and the cycles in the rest.
    packed: AtomicU64,
}

impl Best {
    const CYCLE_BITS: u32 = 57;
    const MOST_CYCLES: u64 = (1 << Self::CYCLE_BITS) - 1;

    /// The most cycles with which a plan of `bytes` or more is no worse; `None` if with none.
    fn limit(&self, bytes: u64) -> Option<u64> {
        let best = self.packed.load(Relaxed);
        match u64::from(doublings(bytes, self.memory)).cmp(&(best >> Self::CYCLE_BITS)) {
            Ordering::Less => Some(u64::MAX),
            Ordering::Equal if best & Self::MOST_CYCLES == Self::MOST_CYCLES => Some(u64::MAX),
            Ordering::Equal => Some(best & Self::MOST_CYCLES),
            Ordering::Greater => None,
        }
    }

    fn may_be_met(&self, bytes: u64, cycles: u64) -> bool {
        self.limit(bytes).is_some_and(|limit| cycles <= limit)
    }

    fn note(&self, (doublings, cycles, _): Score) {
        let packed = u64::from(doublings) << Self::CYCLE_BITS | cycles.min(Self::MOST_CYCLES);
        self.packed.fetch_min(packed, Relaxed);
    }
}

pub(super) fn best(geometry: &Geometry, options: Options, target: Target) -> Option<Plan> {
    best_besides(&[], geometry, options, target)
}

/// The best plan that has the method and the transform of none of `known`.
pub(super) fn best_besides(
    known: &[Plan],
    geometry: &Geometry,
    options: Options,
    target: Target,
) -> Option<Plan> {
    let problem = Problem { is_matmul: geometry.axes.is_empty(), options, target: &target };
    let mut transforms = Transform::candidates(geometry, problem.is_matmul);
    transforms.retain(|(_, geometry)| geometry.dense_products() <= MOST_PRODUCTS);
    let search = |memory: u64, serials: &dyn Fn(&Transform) -> Vec<Serial>| {
        let mut candidates = Vec::new();
        for transformed in &transforms {
            let mut methods = Method::candidates(&transformed.1, options, &target);
            for plan in known.iter().filter(|plan| plan.transform == transformed.0) {
                methods.retain(|&method| method != plan.method);
            }
            for serial in serials(&transformed.0) {
                ipusim_region::spend(methods.len() as u64 * PIECES_PER_CANDIDATE);
                let new = |&method| Candidate::new(problem, transformed, method, serial, None);
                candidates.extend(methods.iter().map(new));
            }
        }
        // Runners-up are found under a lock, which a thread that took other work could ask for again.
        let parallel = known.is_empty() && geometry.dense_products() >= LEAST_PARALLEL_PRODUCTS;
        best_of(&candidates, memory, parallel)
    };
    let unbounded = search(u64::MAX, &|_| vec![Serial::NONE]);
    if unbounded.as_ref().is_some_and(|plan| plan.bytes <= options.memory) {
        return unbounded;
    }
    let bound = search(options.memory, &|transform| {
        let outputs = if transform.swap { geometry.batch } else { geometry.outputs };
        let rounds =
            |channels: u64| (2..=MOST_SERIAL_ROUNDS).filter(move |&n| channels.is_multiple_of(n));
        let by_outputs = rounds(outputs).map(|outputs| Serial { outputs, ..Serial::NONE });
        let by_inputs = rounds(geometry.inputs).map(|inputs| Serial { inputs, ..Serial::NONE });
        std::iter::once(Serial::NONE).chain(by_outputs).chain(by_inputs).collect()
    });
    bound.map(|plan| Plan { is_bound: true, ..plan })
}

fn best_of(candidates: &[Candidate], memory: u64, parallel: bool) -> Option<Plan> {
    let least = |candidate: &Candidate| {
        let bytes = candidate.least_bytes();
        (doublings(bytes, memory), candidate.least_cycles(), bytes)
    };
    let mut order = Vec::from_iter(candidates.iter().map(least).zip(0..));
    order.sort_unstable();
    let so_far = Best { memory, packed: AtomicU64::new(u64::MAX) };
    let try_one = |((_, cycles, bytes), index): (Score, usize)| {
        if !so_far.may_be_met(bytes, cycles) {
            return None;
        }
        let (score, splits) = Search::run(&candidates[index], &so_far)?;
        Some(((score, index), splits))
    };
    let ((_, index), splits) = match parallel {
        true => order.into_iter().par_bridge().filter_map(try_one).min_by_key(|found| found.0),
        false => order.into_iter().filter_map(try_one).min_by_key(|found| found.0),
    }?;
    candidates[index].plan(splits)
}

/// The [`doublings`] of the memory bound, the cycles, and the bytes.
type Score = (u32, u64, u64);

/// The axes that shape a tile's work lists: the field, the batch, and the kernel but for its last.
const SHAPING_AXES: usize = 2 * MAX_AXES;

fn shaping_axis(splits: &mut Splits, index: usize) -> &mut u64 {
    match index.checked_sub(MAX_AXES) {
        None => &mut splits.field[index],
        Some(0) => &mut splits.batch,
        Some(after) => &mut splits.kernel[after - 1],
    }
}

/// The search over one candidate's splits.
struct Search<'a> {
    candidate: &'a Candidate<'a>,
    so_far: &'a Best,
    least_bytes: u64,
    least_tiles: u64,
    rounds: u64,
    least_moves: u64,
    shaping: [Vec<(u64, u64)>; SHAPING_AXES],
    /// The splits of groups, input channels and output channels.
    channels: [Vec<(u64, u64)>; 3],
}

impl<'a> Search<'a> {
    fn run(candidate: &'a Candidate, so_far: &'a Best) -> Option<(Score, Splits)> {
        let (mut grains, tiles) = (candidate.grains, candidate.target.tiles);
        grains.kernel[candidate.geometry.axes.len() - 1] = 1;
        let shaping =
            std::array::from_fn(|axis| useful_splits(*shaping_axis(&mut grains, axis), tiles));
        let mut channels =
            [grains.groups, grains.inputs, grains.outputs].map(|n| useful_splits(n, tiles));
        for (splits, loops) in channels[1..].iter_mut().zip(candidate.method.loops_over_channels())
        {
            splits.retain(|&(_, blocks)| loops || blocks == 1);
        }
        // An op has several chips only if it was told to use them, or needs their memory.
        let on_every_chip = match candidate.target.spans_ipus() {
            true => (tiles + 1 - candidate.target.tiles_per_ipu).min(tiles - tiles / 4),
            false => 0,
        };
        let least_tiles =
            (tiles / 2).max(on_every_chip).min(grains.tiles() / MOST_GRAINS_ON_A_SPARSE_PLAN);
        let (rounds, least_moves) = candidate.rounds_and_least_moves();
        let least_bytes = candidate.least_bytes();
        let search = Self {
            candidate,
            so_far,
            least_bytes,
            least_tiles,
            rounds,
            least_moves,
            shaping,
            channels,
        };
        let mut best = None;
        search.shape(Splits::all(1), 0, tiles, &mut best);
        best
    }

    /// Tries the splits of the shaping axes from `axis` on, into at most `room` parts.
    fn shape(
        &self,
        mut splits: Splits,
        axis: usize,
        room: u64,
        best: &mut Option<(Score, Splits)>,
    ) {
        let Some(choices) = self.shaping.get(axis) else { return self.share(splits, room, best) };
        for &(parts, _) in choices.iter().take_while(|&&(parts, _)| parts <= room) {
            *shaping_axis(&mut splits, axis) = parts;
            self.shape(splits, axis + 1, room / parts, best);
        }
    }

    /// Tries the splits of groups and channels into at most `room` parts.
    fn share(&self, mut splits: Splits, room: u64, best: &mut Option<(Score, Splits)>) {
        let (candidate, shaped) = (self.candidate, splits.tiles());
        let blocks = candidate.grains.groups * candidate.grains.inputs * candidate.grains.outputs;
        if shaped * blocks < self.least_tiles {
            return;
        }
        let Some(footprint) = candidate.footprint(&splits) else { return };
        let least = footprint.cost.at_least(blocks.div_ceil(room)) + self.least_moves;
        let bytes =
            candidate.least_bytes_of(&footprint, blocks.div_ceil(room)).max(self.least_bytes);
        if !self.so_far.may_be_met(bytes, least.saturating_mul(self.rounds)) {
            return;
        }
        let fitting = |axis: usize, room: u64| {
            let choices = &self.channels[axis];
            choices[..choices.partition_point(|&(parts, _)| parts <= room)].iter().rev().copied()
        };
        for (groups, group_blocks) in fitting(0, room) {
            for (inputs, in_blocks) in fitting(1, room / groups) {
                for (outputs, out_blocks) in fitting(2, room / groups / inputs) {
                    if shaped * groups * inputs * outputs < self.least_tiles {
                        break;
                    }
                    (splits.groups, splits.inputs, splits.outputs) = (groups, inputs, outputs);
                    let blocks = Blocks::new(group_blocks, in_blocks, out_blocks);
                    let limit = |bytes: u64| self.so_far.limit(bytes.max(self.least_bytes));
                    let Some(found) = candidate.estimate(&footprint, &splits, blocks, limit) else {
                        continue;
                    };
                    let score =
                        (doublings(found.bytes, self.so_far.memory), found.cycles, found.bytes);
                    if best.is_none_or(|(best, _)| score < best) {
                        *best = Some((score, splits));
                        self.so_far.note(score);
                    }
                }
            }
        }
    }
}
