//! Where the stages start, and within each the parts that recomputation works out one at a time.

use std::ops::Range;

use ipusim_diagnostic::{Knob, Result, diagnostic, unknown_name};
use ipusim_machine::Bytes;

use super::loads::{Load, Loads, chip_bytes};
use crate::{Model, Options};

/// About so many places are weighed, however long the model is.
const MOST_PLACES: usize = 256;
/// So many limits are tried: on the bytes that cross a cut, and on those that a part keeps.
const LIMITS_TRIED: usize = 24;
/// The share of a chip that a stage's guessed bytes should stay under. Temporaries take the rest.
const MOST_GUESSED: f64 = 0.7;
/// Of the room that is left, plans get this share, since gaps and working values need the rest;
/// but at least this share of a tile, below which their further rounds take more than they save.
const SHARE_OF_ROOM: f64 = 0.3;
const LEAST_TEMPORARIES: f64 = 0.12;

pub struct Cut {
    /// The first of the model's nodes in each part, and its stage.
    parts: Vec<(usize, usize)>,
    stages: Vec<Range<usize>>,
    /// The stages, in the order of their guessed cycles.
    pub slowest_first: Vec<usize>,
    /// What plans should keep to, if a stage is likely to be short of room.
    pub temporaries: Option<Bytes>,
}

impl Cut {
    pub fn new(model: &Model, loads: &Loads, options: &Options) -> Result<Self> {
        let scales = Scales::new(&loads.each, options);
        let mut edges = match options.spread.cuts.is_empty() {
            true => scales.balance()?,
            false => by_hand(model, &options.spread.cuts)?,
        };
        edges.insert(0, 0);
        edges.push(loads.each.len());
        let stages = Vec::from_iter(edges.array_windows().map(|&[start, end]| start..end));
        let parts = stages.iter().enumerate().flat_map(|(stage, nodes)| {
            let inner = if options.training.recomputes {
                scales.checkpoints(stage, nodes)
            } else {
                Vec::new()
            };
            [nodes.start].into_iter().chain(inner).map(move |start| (start, stage))
        });
        let (parts, mut slowest_first) = (parts.collect(), Vec::from_iter(0..stages.len()));
        let cycles = |stage: usize| scales.between(&stages[stage]).cycles;
        slowest_first.sort_by(|&a, &b| cycles(b).total_cmp(&cycles(a)));
        let held = stages.iter().enumerate().map(|(stage, nodes)| scales.bytes(stage, nodes));
        let filled = held.fold(0.0, f64::max) / chip_bytes(&options.machine);
        let share = (SHARE_OF_ROOM * (1.0 - filled)).max(LEAST_TEMPORARIES);
        let temporaries = Bytes((share * options.machine.bytes_per_tile().0 as f64) as u64);
        Ok(Self {
            parts,
            stages,
            slowest_first,
            temporaries: (filled > 0.5).then_some(temporaries),
        })
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    pub fn part_of(&self, node: usize) -> usize {
        self.parts.partition_point(|&(start, _)| start <= node) - 1
    }

    pub fn stage_of(&self, part: usize) -> usize {
        self.parts[part].1
    }

    /// Those of each stage's nodes.
    pub fn names(&self, model: &Model) -> Vec<Vec<String>> {
        let own = |nodes: &Range<usize>| model.graph.nodes.iter().take(nodes.end).skip(nodes.start);
        self.stages
            .iter()
            .map(|nodes| own(nodes).map(|node| node.label.clone()).collect())
            .collect()
    }
}

fn by_hand(model: &Model, cuts: &[String]) -> Result<Vec<usize>> {
    let (nodes, mut places) = (&model.graph.nodes, Vec::new());
    for name in cuts {
        let place = nodes.iter().position(|node| node.label == *name);
        let place = place.or_else(|| nodes.iter().position(|node| node.outputs.contains(name)));
        let unknown = || unknown_name("node", name, nodes.iter().map(|node| &*node.label));
        let place = place.ok_or_else(|| unknown().about(Knob::model("cut", name)))?;
        if place == 0 || places.contains(&place) {
            let error = diagnostic!(BadValue, "a stage starts at that node already");
            let error = error.with_help("name the first node of each stage but the first, once");
            return Err(error.about(Knob::model("cut", name)));
        }
        places.push(place);
    }
    places.sort_unstable();
    Ok(places)
}

/// Weighs stretches of nodes.
struct Scales<'a> {
    options: &'a Options,
    loads: &'a [Load],
    /// The loads before each node, and of all.
    sums: Vec<Load>,
    /// The bytes that a stage should stay under.
    limit: f64,
}

impl<'a> Scales<'a> {
    /// What an earlier cut came to corrects the guess for each of its stages.
    fn new(loads: &'a [Load], options: &'a Options) -> Self {
        let (machine, mut corrected) = (&options.machine, loads.to_vec());
        let guess =
            Self { options, loads, sums: sums(loads), limit: MOST_GUESSED * chip_bytes(machine) };
        let mut start = 0;
        for (stage, measured) in options.fit.stages.iter().enumerate() {
            let nodes = start..start + measured.nodes;
            let slower = measured.cycles.0 as f64
                / options.spread.micro_batches() as f64
                / options.training.steps() as f64
                / guess.between(&nodes).cycles.max(1.0);
            let filled = measured.max_tile_bytes.0 as f64 / machine.bytes_per_tile().0 as f64;
            let larger = filled * 1.05 * guess.limit / guess.bytes(stage, &nodes).max(1.0);
            start = nodes.end;
            for load in &mut corrected[nodes] {
                load.cycles *= slower;
                (load.resident, load.activations) =
                    (load.resident * larger, load.activations * larger);
            }
        }
        Self { sums: sums(&corrected), ..guess }
    }

    fn between(&self, nodes: &Range<usize>) -> Load {
        let (from, to) = (self.sums[nodes.start], self.sums[nodes.end]);
        Load {
            cycles: to.cycles - from.cycles,
            resident: to.resident - from.resident,
            activations: to.activations - from.activations,
            crossing: 0.0,
        }
    }

    /// The micro-batches whose activations a stage holds at once.
    fn in_flight(&self, stage: usize) -> f64 {
        let later = u64::from(self.options.spread.stages()) - 1 - stage as u64;
        (2 * later).min(self.options.spread.micro_batches()) as f64 + 1.0
    }

    fn bytes(&self, stage: usize, nodes: &Range<usize>) -> f64 {
        let Load { resident, activations, .. } = self.between(nodes);
        let kept = if self.options.training.recomputes { 0.15 } else { 1.0 };
        resident + activations * kept * self.in_flight(stage)
    }

    /// The cycles of a stage, and many more if it is unlikely to fit.
    fn cost(&self, stage: usize, nodes: &Range<usize>) -> f64 {
        let over = (self.bytes(stage, nodes) / self.limit - 1.0).max(0.0);
        self.between(nodes).cycles + 4.0 * over * self.sums[self.loads.len()].cycles
    }

    /// Where `nodes` can be cut with work on both sides: of nearby places, the one that sends least.
    fn places(&self, nodes: &Range<usize>, most: usize) -> Vec<usize> {
        let works = Vec::from_iter(nodes.clone().filter(|&node| self.loads[node].cycles > 0.0));
        let step = works.len().div_ceil(most).max(1);
        let stretches = (1..works.len())
            .step_by(step)
            .map(|first| works[first - 1] + 1..=works[(first + step).min(works.len()) - 1]);
        let sent = |&node: &usize| self.loads[node].crossing as u64;
        stretches.filter_map(|stretch| stretch.min_by_key(sent)).collect()
    }

    /// A round takes as long as its slowest stage and then its largest transfer.
    fn balance(&self) -> Result<Vec<usize>> {
        let (stages, end) = (self.options.spread.stages() as usize, self.loads.len());
        let places = self.places(&(0..end), MOST_PLACES.max(4 * stages));
        if places.len() + 1 < stages {
            let most = places.len() + 1;
            let error = diagnostic!(
                BadValue,
                "the model cannot be cut into {stages} stages: it has only {most} node(s) with work to do"
            );
            let knobs = [Knob::model("stages", most), Knob::Model("replicas", None)];
            return Err(error.advising(knobs, |[stages, replicas]| {
                format!("use at most {stages}; {replicas} puts further chips to work")
            }));
        }
        let mut limits =
            Vec::from_iter(places.iter().map(|&place| self.loads[place].crossing as u64));
        limits.sort_unstable();
        limits.dedup();
        let step = limits.len().div_ceil(LIMITS_TRIED).max(1);
        let tried = limits.into_iter().rev().step_by(step).filter_map(|limit| {
            let open =
                places.iter().copied().filter(|&place| self.loads[place].crossing as u64 <= limit);
            let edges =
                self.evenest(&Vec::from_iter([0].into_iter().chain(open).chain([end])), stages)?;
            let costs =
                edges.array_windows().enumerate().map(|(stage, &[a, b])| self.cost(stage, &(a..b)));
            let transfer = self.options.machine.link_time(Bytes(limit), None);
            Some((
                (costs.fold(0.0, f64::max) + transfer.0 as f64) as u64,
                edges[1..stages].to_vec(),
            ))
        });
        Ok(tried.min().map(|(_, edges)| edges).unwrap_or_default())
    }

    /// Of `edges`, those of so many stages whose costs have the least sum of a high power. That is
    /// all but the least greatest cost, and evens out the others too.
    fn evenest(&self, edges: &[usize], stages: usize) -> Option<Vec<usize>> {
        // For each number of stages and each edge, the cost up to there and the edge before.
        let mut best = vec![vec![None::<(f64, usize)>; edges.len()]; stages + 1];
        best[0][0] = Some((0.0, 0));
        for stage in 0..stages {
            for end in 1..edges.len() {
                let ways = (0..end).filter_map(|start| {
                    let before = best[stage][start]?.0;
                    Some((before + self.cost(stage, &(edges[start]..edges[end])).powi(8), start))
                });
                best[stage + 1][end] = ways.min_by(|a, b| a.0.total_cmp(&b.0));
            }
        }
        let mut chosen = vec![edges.len() - 1];
        for row in best[1..].iter().rev() {
            chosen.push(row[chosen[chosen.len() - 1]]?.1);
        }
        Some(chosen.into_iter().rev().map(|edge| edges[edge]).collect())
    }

    /// Where a stage keeps its values, so that those and the largest part between them take least memory.
    fn checkpoints(&self, stage: usize, nodes: &Range<usize>) -> Vec<usize> {
        let inner = self.places(nodes, MOST_PLACES);
        let edges = Vec::from_iter([nodes.start].into_iter().chain(inner).chain([nodes.end]));
        let kept = |start: usize, end: usize| self.between(&(edges[start]..edges[end])).activations;
        let tried = (1..=LIMITS_TRIED).map(|parts| {
            let limit = 1.01 * kept(0, edges.len() - 1) / parts as f64;
            // For each edge, the bytes of the checkpoints before it, and the last of those.
            let mut best = vec![(0.0, 0)];
            for end in 1..edges.len() {
                let starts =
                    (0..end).filter(|&start| start + 1 == end || kept(start, end) <= limit);
                let own = |start: usize| f64::from(start > 0) * self.loads[edges[start]].crossing;
                let ways = starts.map(|start| (best[start].0 + own(start), start));
                best.push(ways.min_by(|a, b| a.0.total_cmp(&b.0)).expect("the edge before is one"));
            }
            let last = edges.len() - 1;
            let mut chosen = Vec::from_iter(std::iter::successors(Some(last), |&end| {
                (end > 0).then(|| best[end].1)
            }));
            chosen.reverse();
            let largest =
                chosen.array_windows().map(|&[start, end]| kept(start, end)).fold(0.0, f64::max);
            let bytes = best[last].0 * self.in_flight(stage) + largest;
            (
                bytes as u64,
                Vec::from_iter(chosen[1..chosen.len() - 1].iter().map(|&edge| edges[edge])),
            )
        });
        tried.min().map(|(_, starts)| starts).unwrap_or_default()
    }
}

fn sums(loads: &[Load]) -> Vec<Load> {
    let each = loads.iter().scan(Load::default(), |sum, load| {
        sum.cycles += load.cycles;
        (sum.resident, sum.activations) =
            (sum.resident + load.resident, sum.activations + load.activations);
        Some(*sum)
    });
    [Load::default()].into_iter().chain(each).collect()
}
