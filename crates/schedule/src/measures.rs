//! What runs have shown of the vertices that are counted, or that add to their own cycles.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ipusim_graph::{ComputeSetId, VertexId};
use ipusim_machine::Cycles;
use ipusim_vertex::listing::SourceLine;
use ipusim_vertex::{Counts, Kind, Listing, Operation};
use rustc_hash::FxHashMap;

use crate::lower::workers::finish;

/// Operations that a kernel can mostly do without.
const AVOIDABLE: [Operation; 3] =
    [Operation::Double, Operation::IntegerDivide, Operation::NarrowStore];

/// Some runs of one vertex. Every figure is a sum over them, and cycles are in its kind's unit.
#[derive(Clone, Debug)]
pub struct Measure {
    runs: u64,
    /// What it is timed at.
    pub cycles: u64,
    pub(crate) counted: Option<Counted>,
}

#[derive(Clone, Debug)]
pub(crate) struct Counted {
    /// What it would be timed at if it declared nothing.
    pub cycles: u64,
    pub listing: &'static Listing,
    /// The slots of each worker.
    pub slots: Vec<u64>,
    /// What the slowest of them ran.
    pub counts: Counts,
}

impl Measure {
    /// One run, on a tile of `workers`, of a vertex that has `declared` cycles or else is timed by
    /// its counts. Its workers `charged` so many worker cycles more at most.
    pub fn new(
        kind: Kind,
        workers: u32,
        declared: Option<u64>,
        charged: u64,
        counts: Option<(&'static Listing, Vec<Counts>)>,
    ) -> Self {
        let counted = counts.map(|(listing, mut each)| {
            let slots = Vec::from_iter(each.iter().map(|counts| listing.slots(counts)));
            let ends = (0..).zip(&slots).map(|(worker, &slots)| match kind {
                Kind::Worker => (slots, worker),
                // A supervisor that waits for each result is no quicker than a lone worker.
                Kind::MultiWorker | Kind::Supervisor => (finish(worker, slots, workers).0, worker),
            });
            let (cycles, slowest) = ends.max().unwrap_or_default();
            Counted { cycles, listing, slots, counts: each.swap_remove(slowest as usize) }
        });
        let charged = charged.saturating_mul(if kind == Kind::Worker { 1 } else { workers.into() });
        let cycles = declared.or(counted.as_ref().map(|counted| counted.cycles)).unwrap_or(0);
        Self { runs: 1, cycles: cycles.saturating_add(charged), counted }
    }

    /// The mean of a sum over its runs.
    pub(crate) fn mean(&self, sum: u64) -> u64 {
        sum.saturating_add(self.runs / 2) / self.runs
    }

    pub(crate) fn runs(&self) -> u64 {
        self.runs
    }

    fn add(&mut self, later: Self) {
        (self.runs, self.cycles) =
            (self.runs + later.runs, self.cycles.saturating_add(later.cycles));
        let Some((own, later)) = self.counted.as_mut().zip(later.counted) else { return };
        own.cycles = own.cycles.saturating_add(later.cycles);
        own.slots.iter_mut().zip(later.slots).for_each(|(own, later)| *own += later);
        // The blocks mostly come as they did before.
        for (place, (block, runs)) in later.counts.into_iter().enumerate() {
            let is_same = |&(own, _): &(u32, u64)| own == block;
            let known = own.counts.get(place).is_some_and(is_same).then_some(place);
            match known.or_else(|| own.counts.iter().position(is_same)) {
                Some(known) => own.counts[known].1 += runs,
                None => own.counts.push((block, runs)),
            }
        }
    }
}

/// The measures of one replica.
#[derive(Clone, Debug, Default)]
pub struct Measures(FxHashMap<ComputeSetId, FxHashMap<VertexId, Measure>>);

/// Operations of one kind that take much of a step, and that a kernel can mostly do without.
#[derive(Clone, Debug, PartialEq)]
pub struct Avoidable {
    /// Their kind.
    pub operation: Operation,
    /// Their part of the step's cycles.
    pub cycles: Cycles,
    /// The line that has most of them.
    pub at: SourceLine,
}

impl Measures {
    /// Adds a run of a vertex.
    pub fn add(&mut self, set: ComputeSetId, vertex: VertexId, measure: Measure) {
        let own = self.0.entry(set).or_default();
        match own.get_mut(&vertex) {
            Some(earlier) => earlier.add(measure),
            None => drop(own.insert(vertex, measure)),
        }
    }

    pub(crate) fn of(&self, set: ComputeSetId) -> Option<&FxHashMap<VertexId, Measure>> {
        self.0.get(&set)
    }

    /// What could be avoided in a compute set that takes `cycles`, by its share of all that ran.
    pub(crate) fn avoidable(&self, set: ComputeSetId, cycles: Cycles) -> Vec<Avoidable> {
        let mut runs = FxHashMap::<_, (&Listing, u64)>::default();
        for counted in
            self.of(set).into_iter().flat_map(|own| own.values()).flat_map(|x| &x.counted)
        {
            for &(block, count) in &counted.counts {
                runs.entry((std::ptr::from_ref(counted.listing), block))
                    .or_insert((counted.listing, 0))
                    .1 += count;
            }
        }
        let (mut all, mut by_line) = (0, BTreeMap::<_, u128>::new());
        for (&(_, block), &(listing, count)) in &runs {
            for (line, operation, slots) in &listing.blocks[block as usize].shares {
                let slots = u128::from(count) * u128::from(*slots);
                all += slots;
                *by_line.entry((*operation, line)).or_default() += slots;
            }
        }
        let each = AVOIDABLE.into_iter().filter_map(|operation| {
            let lines = by_line.iter().filter(|((own, _), slots)| *own == operation && **slots > 0);
            let (&(_, at), _) = lines.clone().min_by_key(|(_, slots)| Reverse(**slots))?;
            let share = lines.map(|(_, slots)| slots).sum::<u128>() as f64 / all as f64;
            Some(Avoidable {
                operation,
                cycles: Cycles((cycles.0 as f64 * share) as u64),
                at: at.clone(),
            })
        });
        each.collect()
    }
}
