//! `multi_conv`.
//!
//! Convolutions that keep the plans that they would have alone, and only share their supersteps,
//! are never slower than one after another. Joining them, or giving each tiles of its own, is left
//! to the planner's estimates. Those guess at copies, so either must promise a clear gain.

use std::ops::Range;

use ipusim_codelets::copy;
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_machine::Bytes;
use rustc_hash::FxHashMap;

use super::ConvStep;
use super::geometry::Geometry;
use super::indexing::{GROUPS, INNER};
use super::lower::{Job, Planned, lower};
use super::request::{Request, tiles_for};
use crate::Op;
use crate::params::params;
use crate::regroup::Grouping;

/// Tiles are shared out in pairs, so that each convolution has whole exchange buses.
const PAIR: u64 = 2;
/// A convolution's weight is the logarithm of its FLOPs in these parts of the largest (PopLibs).
const PARTS_OF_THE_LARGEST: u128 = 75;
const WEIGHT_SCALE: f64 = 1e6;
/// How many times quicker than the plans alone an estimate must be to be believed.
const CLEAR_GAIN: f64 = 1.5;
/// How often the shares of the tiles are tried, each time by the work that the last ones showed.
const SHARINGS: usize = 3;

params! {
    /// Several convolutions at once, which share their supersteps. Where it is clearly quicker,
    /// those that differ only in their groups are joined, and the others share out the tiles.
    pub struct MultiConv {
        /// The convolutions. All read their operands before any writes its `out`.
        convs: Vec<ConvStep>,
    }
    optional {}
}

impl Op for MultiConv {
    const NAME: &str = "multi_conv";
    const TAKES_F8: bool = true;
    type Output = Vec<Tensor>;

    fn add_steps(&self, graph: &mut Graph) -> Result<Vec<Tensor>> {
        let requests = self.convs.iter().enumerate().map(|(index, conv)| {
            conv.request(graph).map_err(|error| error.in_key(index).in_key("convs"))
        });
        let mut requests: Vec<Request> = requests.collect::<Result<_>>()?;
        for out in self.convs.iter().filter_map(|conv| conv.out.existing()) {
            requests.iter_mut().try_for_each(|request| request.keep_scale_from(graph, out))?;
        }
        let jobs = Vec::from_iter(requests.iter().map(|request| &request.job));
        let mut results = vec![None; jobs.len()];
        let (mut units, mut members) = (Vec::new(), Vec::new());
        for class in combinable(&jobs) {
            let alone = class.iter().map(|&index| on_its_own(graph, jobs[index]));
            let alone: Vec<Planned> = alone.collect::<Result<_>>()?;
            let joined = on_its_own(graph, &combine(class.iter().map(|&index| jobs[index]))?)?;
            if is_clearly_quicker(graph, std::slice::from_ref(&joined), &alone) {
                units.push(joined);
                members.push(class);
            } else {
                units.extend(alone);
                members.extend(class.into_iter().map(|index| vec![index]));
            }
        }
        for batch in batches(&units) {
            let sums = lower(graph, &arrange(graph, &units[batch.clone()]))?;
            for (class, sum) in members[batch].iter().zip(sums) {
                let mut first = 0;
                for &index in class {
                    let groups = jobs[index].geometry.groups;
                    results[index] = Some(sum.slice(GROUPS, first..first + groups)?);
                    first += groups;
                }
            }
        }
        requests
            .iter()
            .zip(results)
            .map(|(request, result)| request.deliver(graph, result))
            .collect()
    }
}

fn on_its_own(graph: &Graph, job: &Job) -> Result<Planned> {
    Planned::new(graph, job, tiles_for(graph, [&job.geometry]))
}

/// The planner's estimate, and what the operands may take to reach the plan's layout. The planner
/// takes all copies for long ones, and knows nothing of where the operands lie.
fn at_worst(graph: &Graph, one: &Planned) -> u64 {
    let (Job { geometry, operands, .. }, transform) = (one.job(), &one.plan.transform);
    let is_reshaped =
        !transform.expand.is_empty() || !transform.fold.is_empty() || transform.combine > 1;
    let (shapes, size) = (transform.apply(geometry).geometry.shapes(), geometry.dtype.size());
    let swap = usize::from(transform.swap);
    let copies = operands.iter().zip([swap, 1 - swap]).map(|(operand, role)| {
        let run = match graph.is_mapped(operand) {
            true => Grouping::of(graph, operand)
                .filter(|own| own.step == Grouping::along(operand, INNER, 1).step)
                .map_or(1, |own| num_integer::gcd(own.len, operand.shape()[INNER])),
            false if is_reshaped || graph.stored_under(operand).len() > 1 => geometry.inputs,
            false => return 0,
        };
        let run = num_integer::gcd(run, one.plan.method.grouping().inputs);
        let (len, align) = (shapes[role].iter().product::<u64>(), num_integer::gcd(run * size, 8));
        copy::worker_cycles(len / run, run * size, align)
            + graph.machine().exchange_time(Bytes(len * size)).0
    });
    one.plan.estimate + copies.sum::<u64>() / one.plan.splits.tiles()
}

/// Whether `side_by_side`, on tiles of their own, beat the plans `alone` in shared supersteps.
fn is_clearly_quicker(graph: &Graph, side_by_side: &[Planned], alone: &[Planned]) -> bool {
    let longest = side_by_side.iter().map(|one| at_worst(graph, one)).max().unwrap_or(0);
    let in_turn: u64 = alone.iter().map(|one| one.plan.estimate).sum();
    longest as f64 * CLEAR_GAIN <= in_turn as f64
}

/// The runs of convolutions that can share their steps: none has serial rounds, and their
/// temporaries fit together.
fn batches(units: &[Planned]) -> Vec<Range<usize>> {
    let (mut batches, mut free) = (Vec::<Range<usize>>::new(), None::<u64>);
    for (index, Planned { plan, .. }) in units.iter().enumerate() {
        let left = |free: u64| free.checked_sub(plan.bytes).filter(|_| plan.serial.rounds() == 1);
        match (batches.last_mut(), free.and_then(left)) {
            (Some(batch), Some(rest)) => (batch.end, free) = (index + 1, Some(rest)),
            _ => {
                batches.push(index..index + 1);
                free = left(units[index].job().options.memory);
            }
        }
    }
    batches
}

/// Each convolution of a batch with its tiles.
fn arrange(graph: &Graph, alone: &[Planned]) -> Vec<Planned> {
    let widest = alone.iter().map(|one| one.tiles.clone()).max_by_key(Range::len);
    let tiles = &widest.unwrap_or_default();
    let longest = |all: &Vec<Planned>| all.iter().map(|one| at_worst(graph, one)).max();
    let flops = Vec::from_iter(alone.iter().map(|one| one.job().geometry.flops()));
    let first = (alone.len() > 1).then(|| side_by_side(graph, alone, &weights(&flops), tiles));
    let sharings = std::iter::successors(first.flatten(), |last| {
        let work = last.iter().map(|one| at_worst(graph, one) * one.plan.splits.tiles());
        side_by_side(graph, alone, &Vec::from_iter(work), tiles)
    });
    let is_plain = |all: &Vec<Planned>| all.iter().all(|one| one.plan.serial.rounds() == 1);
    let best = sharings.take(SHARINGS).filter(is_plain).min_by_key(longest);
    best.filter(|best| is_clearly_quicker(graph, best, alone)).unwrap_or_else(|| staggered(alone))
}

/// Each planned anew, for a share of the tiles by its weight.
fn side_by_side(
    graph: &Graph,
    all: &[Planned],
    weights: &[u64],
    tiles: &Range<u32>,
) -> Option<Vec<Planned>> {
    let mut next = tiles.start;
    let planned = all.iter().zip(share_tiles(weights, tiles.len() as u64)?).map(|(one, share)| {
        next += share as u32;
        one.on_tiles(graph, next - share as u32..next).ok()
    });
    planned.collect()
}

/// The same plans, each on the tiles after those of the last while there are enough.
fn staggered(alone: &[Planned]) -> Vec<Planned> {
    let mut next = 0;
    let moved = alone.iter().map(|one| {
        let (used, mut one) = (one.plan.splits.tiles() as u32, one.clone());
        if one.tiles.contains(&next) && next + used <= one.tiles.end {
            one.tiles.start = next;
        }
        next = (one.tiles.start + used).next_multiple_of(PAIR as u32);
        one
    });
    moved.collect()
}

/// The classes of jobs that differ only in their groups, in order of first appearance. A zero
/// convolution is in none.
fn combinable(jobs: &[&Job]) -> Vec<Vec<usize>> {
    let (mut classes, mut class_of) = (Vec::<Vec<usize>>::new(), FxHashMap::default());
    for (index, job) in jobs.iter().enumerate().filter(|(_, job)| !job.geometry.is_zero()) {
        let key = (Geometry { groups: 0, ..job.geometry.clone() }, job.options, job.formats);
        let class = *class_of.entry(key).or_insert(classes.len());
        classes.resize(classes.len().max(class + 1), Vec::new());
        classes[class].push(index);
    }
    classes
}

/// One job with the groups of all, and the name and options of the first.
fn combine<'a>(mut class: impl Iterator<Item = &'a Job> + Clone) -> Result<Job> {
    let joined = |which: usize| {
        Tensor::concat(
            &Vec::from_iter(class.clone().map(|job| job.operands[which].clone())),
            GROUPS,
        )
    };
    let operands = [joined(0)?, joined(1)?];
    let first = class.next().expect("a class has a member");
    let geometry = Geometry { groups: operands[0].shape()[GROUPS], ..first.geometry.clone() };
    Ok(Job { geometry, operands, ..first.clone() })
}

/// Small convolutions use their tiles less well, so they get more than their share of the FLOPs.
fn weights(flops: &[u64]) -> Vec<u64> {
    let largest = u128::from(flops.iter().copied().max().unwrap_or(0));
    let parts = |&own: &u64| {
        (PARTS_OF_THE_LARGEST * u128::from(own))
            .checked_div(largest)
            .unwrap_or(PARTS_OF_THE_LARGEST)
    };
    flops.iter().map(|own| (WEIGHT_SCALE * (parts(own).max(1) as f64).log10()) as u64).collect()
}

/// Shares out the whole pairs among `tiles`.
fn share_tiles(weights: &[u64], tiles: u64) -> Option<Vec<u64>> {
    Some(share(weights, tiles / PAIR)?.into_iter().map(|pairs| pairs * PAIR).collect())
}

/// `count` things in proportion to `weights`, with at least one each; `None` if that cannot be.
fn share(weights: &[u64], count: u64) -> Option<Vec<u64>> {
    let total: u64 = weights.iter().sum();
    if total == 0 || count < weights.len() as u64 {
        return None;
    }
    let (mut exact, mut given) = (0.0, 0);
    let mut shares = Vec::from_iter(weights.iter().map(|&weight| {
        exact += count as f64 * weight as f64 / total as f64;
        let before = std::mem::replace(&mut given, f64::round(exact) as u64);
        given - before
    }));
    for index in 0..shares.len() {
        if shares[index] == 0 {
            let first_largest = (0..shares.len()).rev().max_by_key(|&other| shares[other])?;
            shares[first_largest] -= 1;
            shares[index] = 1;
        }
    }
    Some(shares)
}

#[cfg(test)]
mod tests {
    use ipusim_machine::Machine;
    use ipusim_vertex::DType::F16;

    use super::*;

    /// The figures are PopLibs'.
    #[test]
    fn tiles_are_shared_by_weight() {
        assert_eq!(share(&[123, 456, 789], 1216).unwrap(), [109, 406, 701]);
        assert_eq!(share(&[1, 1, 1, 1, 4, 10], 1216).unwrap(), [68, 67, 68, 67, 270, 676]);
        assert_eq!(share(&[1, 1, 1, 1, 10, 10000], 1216).unwrap(), [1, 1, 1, 1, 2, 1210]);
        assert_eq!([share(&[1, 1, 1], 2), share(&[0, 0], 2)], [None, None]);
        assert_eq!(share_tiles(&[123, 456, 789], 1216).unwrap(), [110, 404, 702]);
        assert_eq!(share_tiles(&[1 << 32, 1], 1216).unwrap(), [1214, 2]);
        assert_eq!(share_tiles(&weights(&[100, 10]), 1216).unwrap(), [838, 378]);
        assert_eq!(share_tiles(&weights(&[100, 50, 2]), 1472).unwrap(), [800, 670, 2]);
    }

    #[test]
    fn convolutions_that_differ_only_in_groups_are_joined() -> Result<()> {
        let mut graph = Graph::new(Machine::named("gc2")?);
        let mut job = |groups: u64, kernel| {
            let x = graph.tensor("x", F16, &[2, 8 * groups, 10])?;
            let w = graph.tensor("w", F16, &[4 * groups, 8, kernel])?;
            ConvStep::new([x, w]).groups(groups).request(&mut graph).map(|request| request.job)
        };
        let jobs = [job(2, 3)?, job(2, 1)?, job(3, 3)?];
        assert_eq!(combinable(&jobs.each_ref()), [vec![0, 2], vec![1]]);
        let joined = combine([&jobs[0], &jobs[2]].into_iter())?;
        assert_eq!(joined.geometry.groups, 5);
        let external = joined.external.external(&joined.operands[0])?;
        assert!(external.slice(1, 16..40)?.overlaps(&jobs[2].operands[0]));
        assert!(!external.slice(1, 0..16)?.overlaps(&jobs[2].operands[0]));
        assert!(joined.operands[1].slice(GROUPS, 2..5)?.same_elements(&jobs[2].operands[1]));
        Ok(())
    }
}
