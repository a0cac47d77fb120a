//! The search for a pooling's plan. The estimate that ranks plans is that of PopLibs 2.0.

use std::ops::Range;

use ipusim_codelets::conv::Amp;
use ipusim_codelets::conv::pool::{AXES, Passes, Pool, PoolOperation, Work};
use ipusim_codelets::copy;
use ipusim_graph::{PlanNote, RankedPlan};
use ipusim_machine::{Bytes, Cycles};

use crate::conv::axis::Axis;
use crate::conv::plan::useful_splits;
use crate::conv::rows::part;

/// The axes that a plan cuts: the groups of channels, the batch and the field.
pub(super) const RANK: usize = 2 + AXES;

/// The most vectors in a group of channels (PopLibs).
const MOST_VECTORS: u64 = 8;
/// The bytes that a tile is taken to regroup in a cycle (PopLibs).
const REGROUPED_BYTES: u64 = 4;
/// The groups that convolutions like are worth up to this many times the cycles (PopLibs).
const WORTH_OF_WIDE_GROUPS: f64 = 4.0 / 3.0;
/// The choices for [`Plan::picked_parts`].
const PICKED_PARTS: [u64; 4] = [1, 2, 4, 8];
const WORD_BYTES: u64 = 4;

/// All that a plan depends on.
#[derive(Clone, Copy)]
pub(super) struct Problem {
    pub codelet: Pool,
    pub batch: u64,
    pub channels: u64,
    pub axes: [Axis; AXES],
    pub is_gradient: bool,
    /// The channels that are neighbours in the input, unless it is still to be laid out.
    pub grouping: Option<u64>,
    pub tiles: u64,
    pub workers: u64,
    pub exchange_bytes_per_cycle: u64,
}

/// How the result is cut over the tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// The channels in a group.
    pub width: u64,
    /// The parts of each axis. Channels that make no whole group are further parts.
    pub parts: [u64; RANK],
    /// The further parts that each cell of a [picked](Problem::is_picked) band is cut into.
    pub picked_parts: u64,
    cycles: u64,
    bytes: u64,
}

/// Some channels, in groups of one width.
#[derive(Clone, Debug)]
pub(super) struct Band {
    pub channels: Range<u64>,
    pub width: u64,
}

impl Problem {
    /// The plan, and the best with each other width.
    pub fn plans(&self) -> Vec<Plan> {
        let vector = self.codelet.dtype.vector_width();
        let most = self.grouping.unwrap_or(u64::MAX).div_ceil(vector).min(MOST_VECTORS);
        let widths = (1..=most).map(|vectors| vectors * vector).filter(|&w| w <= self.channels);
        let mut plans = Vec::from_iter(widths.map(|width| self.best(width)));
        if plans.is_empty() {
            plans.push(self.best(self.narrow_width(self.channels)));
        }
        plans.sort_by_key(|plan| plan.cycles);
        let liked = Amp::depth(self.codelet.dtype);
        if plans[0].width < liked && liked <= self.channels {
            let known = plans.iter().position(|plan| plan.width == liked);
            let wide = known.map_or_else(|| self.best(liked), |place| plans.remove(place));
            let is_worth = (wide.cycles as f64) < plans[0].cycles as f64 * WORTH_OF_WIDE_GROUPS;
            plans.insert(usize::from(!is_worth), wide);
        }
        plans
    }

    /// The channels of each part. PopLibs pads the last group; here what is left over makes
    /// narrower groups, so that nothing is copied an element at a time to make room for zeros.
    pub fn bands(&self, width: u64, parts: u64) -> Vec<Band> {
        let (groups, vector) = (self.channels / width, self.codelet.dtype.vector_width());
        let whole = (0..parts).map(|index| part(groups, parts, index));
        let mut bands = Vec::from_iter(
            whole.map(|of| Band { channels: of.start * width..of.end * width, width }),
        );
        let mut next = groups * width;
        while let left @ 1.. = self.channels - next {
            let width = if left >= vector { left - left % vector } else { self.narrow_width(left) };
            bands.push(Band { channels: next..next + width, width });
            next += width;
        }
        bands
    }

    /// Whether it is a lone f16 that a copy must pick out of a wider group at each position.
    pub fn is_picked(&self, band: &Band) -> bool {
        let is_grouped = self.grouping.is_some_and(|run| run > 1) && band.channels.start > 0;
        is_grouped && band.width * self.codelet.dtype.size() < WORD_BYTES
    }

    /// The first group of `channels` that make no vector. Those that lie apart are left so.
    fn narrow_width(&self, channels: u64) -> u64 {
        if self.grouping == Some(1) { 1 } else { 1 << channels.ilog2() }
    }

    /// The groups of a vertex that has so many groups of channels and samples. PopLibs' forward
    /// pass takes samples for more channels.
    pub fn groups(&self, groups: u64, samples: u64) -> u64 {
        if self.is_gradient { groups } else { groups * samples }
    }

    pub fn note(&self, plans: &[Plan], field_rank: usize) -> PlanNote {
        let ranked = Vec::from_iter(plans.iter().enumerate().map(|(place, plan)| {
            let join = |numbers: &[u64]| {
                Vec::from_iter(numbers[AXES - field_rank..].iter().map(u64::to_string)).join("x")
            };
            let [channels, batch, field @ ..] = plan.parts;
            let (kernel, field) = (join(&self.axes.map(|axis| axis.kernel)), join(&field));
            RankedPlan {
                summary: format!(
                    "{kernel}: groups of {}; field {field}, batch {batch}, channels {channels}",
                    plan.width
                ),
                is_chosen: place == 0,
                cycles: Cycles(plan.cycles),
                bytes: Bytes(plan.bytes),
            }
        }));
        PlanNote::new(ranked[0].summary.clone(), (0, 0.0), || ranked)
    }

    fn best(&self, width: u64) -> Plan {
        let [x, y, z] = self.axes.map(|axis| axis.output);
        let lens = [self.channels / width, self.batch, x, y, z];
        let splits = lens.map(|len| useful_splits(len, self.tiles));
        let bands = self.bands(width, 1);
        let picks = bands.iter().any(|band| self.is_picked(band));
        let whole = self.estimate(width, ([1; RANK], lens), picks.then_some(1), u64::MAX);
        let mut best = whole.expect("it has no bound");
        for &picked in if picks { &PICKED_PARTS[..] } else { &[1] } {
            let leftovers = bands.len() as u64 + picked - 2;
            for &(parts, groups) in splits[0].iter().rev() {
                let (mut cut, tiles) = ([(parts, groups); RANK], self.tiles / (parts + leftovers));
                each_cut(&splits, 1, tiles, &mut cut, &mut |cut| {
                    let cut = (cut.map(|split| split.0), cut.map(|split| split.1));
                    // Of equal plans the last is kept, which cuts the outer axes least.
                    let found = self.estimate(width, cut, picks.then_some(picked), best.cycles);
                    best = found.unwrap_or(best);
                });
            }
        }
        best
    }

    /// `None` if it takes more than `bound` cycles.
    fn estimate(
        &self,
        width: u64,
        (parts, sizes): ([u64; RANK], [u64; RANK]),
        picked_parts: Option<u64>,
        bound: u64,
    ) -> Option<Plan> {
        let [groups, samples, field @ ..] = sizes;
        let per_position = groups * samples * width * self.codelet.dtype.size();
        let reach = self.axes.iter().zip(field).map(|(axis, outputs)| {
            let [low, high] = axis.dilated_inputs(&(0..axis.kernel), &(0..outputs));
            (high - low + 1) as u64
        });
        let outputs: u64 = field.iter().product();
        let mut bytes = reach.fold(per_position, u64::saturating_mul).min(u64::MAX >> 4);
        match self.codelet.operation {
            PoolOperation::MaxGrad => bytes = 2 * bytes + outputs * per_position,
            PoolOperation::ArgMaxGrad => bytes *= 2,
            _ => {}
        }
        let picked = bytes / (groups * width * self.codelet.dtype.size());
        let regroups = self.grouping.is_some_and(|grouping| grouping != width);
        let moving =
            bytes / self.exchange_bytes_per_cycle + u64::from(regroups) * bytes / REGROUPED_BYTES;

        // Like PopLibs, it takes every kernel position to reach every row, and one vector to be
        // cleared at each position.
        let kernel: u64 = self.axes.iter().map(|axis| axis.kernel).product();
        let out_step = self.axes[AXES - 1].output_step();
        let (steps, per_step) = self.codelet.steps(width);
        let least = groups * samples * outputs * kernel / out_step * steps * per_step;
        if moving + least > bound {
            return None;
        }
        let computing = |[x, y, columns]: [u64; AXES]| {
            let (planes, groups) = (groups * samples, self.groups(groups, samples));
            let rows = planes / groups * x * y;
            let work =
                Work { groups, channels: width, rows, columns, cleared: rows * columns, scaled: 0 };
            self.codelet.cost(work, self.workers, |rows, columns| {
                let reads = (columns.end - columns.start).div_ceil(out_step);
                Passes { count: 1, reads } * (kernel * (rows.end - rows.start))
            })
        };
        // A smaller part can be slower, if its rows fall badly among the workers.
        let uneven = (0..AXES).filter(|&axis| !self.axes[axis].output.is_multiple_of(field[axis]));
        let smaller =
            uneven.map(|axis| std::array::from_fn(|own| field[own] - u64::from(own == axis)));
        let cycles = moving + smaller.map(computing).fold(computing(field), u64::max);
        let picking = picked_parts.map_or(0, |parts| {
            let size = self.codelet.dtype.size();
            let copying = picked.saturating_mul(copy::worker_cycles(1, size, size));
            let pooling = samples * outputs * kernel / out_step * self.codelet.steps(1).1;
            copying.saturating_add(pooling).div_ceil(parts)
        });
        let (cycles, picked_parts) = (cycles.max(picking), picked_parts.unwrap_or(1));
        (cycles <= bound).then_some(Plan { width, parts, picked_parts, cycles, bytes })
    }
}

/// Visits each way to cut the axes from `axis` on among `tiles`, the finest first.
fn each_cut(
    splits: &[Vec<(u64, u64)>; RANK],
    axis: usize,
    tiles: u64,
    cut: &mut [(u64, u64); RANK],
    visit: &mut impl FnMut(&[(u64, u64); RANK]),
) {
    let Some(own) = splits.get(axis) else { return visit(cut) };
    for &split in own[..own.partition_point(|split| split.0 <= tiles)].iter().rev() {
        cut[axis] = split;
        each_cut(splits, axis + 1, tiles / split.0, cut, visit);
    }
}
