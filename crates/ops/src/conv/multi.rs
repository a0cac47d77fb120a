//! `multi_conv`.

use ipusim_diagnostic::Result;
use ipusim_graph::{Graph, Tensor};
use rustc_hash::FxHashMap;

use super::ConvStep;
use super::geometry::Geometry;
use super::indexing::GROUPS;
use super::lower::{Job, lower};
use super::request::{Request, tiles_for};
use crate::Op;
use crate::params::params;

/// Tiles are shared out in pairs, so that each convolution has whole exchange buses.
const PAIR: u64 = 2;
/// A convolution's weight is the logarithm of its FLOPs in these parts of the largest (PopLibs).
const PARTS_OF_THE_LARGEST: u128 = 75;
const WEIGHT_SCALE: f64 = 1e6;

params! {
    /// Several convolutions at once. Those that differ only in their groups are joined into one;
    /// the others run side by side, on tiles that are shared out by their FLOPs.
    pub struct MultiConv {
        /// The convolutions. All read their operands before any writes its `out`.
        convs: Vec<ConvStep>,
    }
    optional {}
}

impl Op for MultiConv {
    const NAME: &str = "multi_conv";
    type Output = Vec<Tensor>;

    fn build(&self, graph: &mut Graph) -> Result<Vec<Tensor>> {
        let requests = self.convs.iter().enumerate().map(|(index, conv)| {
            conv.request(graph).map_err(|error| error.in_key(index).in_key("convs"))
        });
        let requests: Vec<Request> = requests.collect::<Result<_>>()?;
        let jobs = Vec::from_iter(requests.iter().map(|request| &request.job));
        let mut results = vec![None; jobs.len()];
        let tiles = tiles_for(graph, jobs.iter().map(|job| &job.geometry)).end;

        // With more convolutions than pairs of tiles, they take turns.
        for classes in combinable(&jobs).chunks((u64::from(tiles) / PAIR).max(1) as usize) {
            let joined =
                classes.iter().map(|class| combine(class.iter().map(|&index| jobs[index])));
            let joined: Vec<Job> = joined.collect::<Result<_>>()?;
            let flops = Vec::from_iter(joined.iter().map(|job| job.geometry.flops()));
            let shares =
                share_tiles(&weights(&flops), tiles.into()).unwrap_or_else(|| vec![tiles.into()]);
            let ranges = shares.iter().scan(0, |next, &share| {
                *next += share as u32;
                Some(*next - share as u32..*next)
            });
            let sums = lower(graph, &Vec::from_iter(joined.into_iter().zip(ranges)))?;
            for (class, sum) in classes.iter().zip(sums) {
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

/// The classes of jobs that differ only in their groups, in order of first appearance. A zero
/// convolution is in none.
fn combinable(jobs: &[&Job]) -> Vec<Vec<usize>> {
    let (mut classes, mut class_of) = (Vec::<Vec<usize>>::new(), FxHashMap::default());
    for (index, job) in jobs.iter().enumerate().filter(|(_, job)| !job.geometry.is_zero()) {
        let key = (Geometry { groups: 0, ..job.geometry.clone() }, job.options);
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
