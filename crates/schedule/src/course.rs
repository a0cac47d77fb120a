//! The order in which the steps of a run went, and when each tile began each.

use ipusim_machine::Cycles;
use ipusim_region::TileId;
use serde::{Deserialize, Serialize};

use crate::{SiteId, Timing};

/// The most moments that are kept, on a chip; a larger machine gets fewer, down to the least.
const MOST_MOMENTS: usize = 20_000;
const LEAST_MOMENTS: usize = 2_000;
const MOST_TILE_MOMENTS: usize = 1 << 25;
/// The later rounds of a loop are spelt out if they come to no more moments than this.
const MOST_UNROLLED: u64 = 600;

/// One stretch of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Moment {
    /// One run of the step at this place in [`Timing::steps`].
    Step(usize),
    /// Further rounds of a loop, each like the last.
    Rounds {
        /// How many.
        rounds: u64,
        /// How long they take in all.
        cycles: Cycles,
    },
}

/// How a run went. A very long one is cut short.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Course {
    /// What happened, in order.
    pub moments: Vec<Moment>,
    /// For each step, whether every tile waits for the last before it begins.
    pub barriers: Vec<bool>,
    /// The site and the phase of each step but the first, which starts the run.
    pub(crate) phases: Vec<(SiteId, usize)>,
}

/// Takes down a course as it is walked.
#[derive(Default)]
pub(crate) struct Recorder {
    entries: Vec<Entry>,
    room: usize,
}

#[derive(Clone, Copy)]
enum Entry {
    Phase(SiteId, usize),
    Rounds(u64, Cycles),
}

impl Recorder {
    pub fn for_tiles(tiles: u32) -> Self {
        let room = (MOST_TILE_MOMENTS / tiles as usize).clamp(LEAST_MOMENTS, MOST_MOMENTS);
        Self { entries: Vec::new(), room }
    }

    pub fn mark(&self) -> usize {
        self.entries.len()
    }

    pub fn ran(&mut self, site: SiteId, phase: usize) {
        self.push(Entry::Phase(site, phase));
    }

    /// What happened since `mark` happens `rounds` more times, in `cycles`.
    pub fn again(&mut self, mark: usize, rounds: u64, cycles: Cycles) {
        let round = mark..self.mark();
        let added = rounds.saturating_mul(round.len() as u64);
        if added > MOST_UNROLLED || self.mark() + added as usize > self.room / 2 {
            self.push(Entry::Rounds(rounds, cycles));
        } else if added > 0 {
            (0..rounds).for_each(|_| self.entries.extend_from_within(round.clone()));
        }
    }

    fn push(&mut self, entry: Entry) {
        if self.entries.len() < self.room {
            self.entries.push(entry);
        }
    }

    /// `phases` are those that ran, in order, each with whether it is a barrier.
    pub fn finish(self, phases: impl Iterator<Item = ((SiteId, usize), bool)>) -> Course {
        let (phases, barriers): (Vec<_>, Vec<_>) = phases.unzip();
        let moments = self.entries.into_iter().map(|entry| match entry {
            Entry::Phase(site, phase) => {
                Moment::Step(1 + phases.partition_point(|&x| x < (site, phase)))
            }
            Entry::Rounds(rounds, cycles) => Moment::Rounds { rounds, cycles },
        });
        let moments = [Moment::Step(0)].into_iter().chain(moments).collect();
        Course { moments, barriers: [vec![true], barriers].concat(), phases }
    }
}

/// A moment, with each tile's clock on both sides of it.
#[derive(Clone, Copy, Debug)]
pub struct Played<'a> {
    /// What happened.
    pub moment: Moment,
    /// When each tile had ended its earlier work.
    pub before: &'a [Cycles],
    /// When each has ended this.
    pub after: &'a [Cycles],
    /// The latest clock, before and after.
    pub latest: [Cycles; 2],
}

impl Timing {
    /// Visits each moment of the course. There is one only if per-tile figures were asked for.
    #[doc(hidden)]
    pub fn play(&self, mut visit: impl FnMut(Played)) {
        let loads = |step: usize| self.steps[step].cycles_by_tile.as_deref().unwrap_or_default();
        let (mut before, mut latest) = (vec![Cycles::ZERO; loads(0).len()], Cycles::ZERO);
        let mut after = before.clone();
        for &moment in &self.course.moments {
            for (tile, (after, &before)) in after.iter_mut().zip(&before).enumerate() {
                *after = match moment {
                    Moment::Step(step) if self.course.barriers[step] => latest + loads(step)[tile],
                    Moment::Step(step) => before + loads(step)[tile],
                    Moment::Rounds { cycles, .. } => before + cycles,
                };
            }
            let end = after.iter().copied().max().unwrap_or(latest);
            visit(Played { moment, before: &before, after: &after, latest: [latest, end] });
            std::mem::swap(&mut before, &mut after);
            latest = end;
        }
    }

    /// For each step but a barrier, the tile that is the last to end it, in its latest run.
    #[doc(hidden)]
    pub fn slowest_tiles(&self) -> Vec<Option<TileId>> {
        let last = |step: usize, ends: &[Cycles]| {
            let loads = self.steps[step].cycles_by_tile.as_deref()?;
            let busy = (0..loads.len()).rev().filter(|&tile| loads[tile] > Cycles::ZERO);
            let tile = busy.max_by_key(|&tile| (ends[tile], loads[tile]))?;
            (!self.course.barriers[step]).then_some(TileId(tile as u32))
        };
        let by_load = |step: usize| last(step, self.steps[step].cycles_by_tile.as_deref()?);
        let mut tiles = Vec::from_iter((0..self.steps.len()).map(by_load));
        self.play(|played| {
            if let Moment::Step(step) = played.moment {
                tiles[step] = last(step, played.after);
            }
        });
        tiles
    }
}
