//! The order in which the steps of a run went, and when each tile began each.

use std::ops::Range;

use ipusim_machine::Cycles;
use ipusim_region::TileId;
use serde::{Deserialize, Serialize};

use crate::{Barrier, LoopId, SiteId, Timing};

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
        /// Which loop.
        of: Option<LoopId>,
        /// How many.
        rounds: u64,
        /// How long they take in all.
        cycles: Cycles,
        /// Where [`Timeline::skips`] says what that is on each chip, unless it is the same on all.
        skip: Option<usize>,
    },
}

/// How a run went. A very long one is cut short.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// What happened, in order.
    pub moments: Vec<Moment>,
    /// For each step, the chips whose tiles wait for the last before it begins, if any.
    pub barriers: Vec<Option<Barrier>>,
    /// For some of the rounds that are left out, how far they bring each chip.
    pub skips: Vec<Vec<Cycles>>,
    pub(crate) tiles_per_ipu: u32,
    /// The site and the phase of each step but the first, which starts the run.
    pub(crate) phases: Vec<(SiteId, usize)>,
}

/// Takes down a timeline as it is walked.
#[derive(Default)]
pub(crate) struct Recorder {
    entries: Vec<Entry>,
    skips: Vec<Vec<Cycles>>,
    room: usize,
}

#[derive(Clone, Copy)]
enum Entry {
    /// The start of any run but the first.
    Start,
    Phase(SiteId, usize),
    Rounds(Option<LoopId>, u64, Cycles, Option<usize>),
}

impl Recorder {
    pub fn for_tiles(tiles: u32) -> Self {
        let room = (MOST_TILE_MOMENTS / tiles as usize).clamp(LEAST_MOMENTS, MOST_MOMENTS);
        Self { room, ..Self::default() }
    }

    pub fn mark(&self) -> usize {
        self.entries.len()
    }

    pub fn started_again(&mut self) {
        self.push(Entry::Start);
    }

    pub fn ran(&mut self, site: SiteId, phase: usize) {
        self.push(Entry::Phase(site, phase));
    }

    /// The places in the timeline of what happened since `mark`. The start of the run comes first.
    pub fn moments_since(&self, mark: usize) -> Range<usize> {
        1 + mark..1 + self.mark()
    }

    /// The round `of` a loop since `mark` happens `rounds` more times, in `cycles`, and
    /// perhaps in other times on each chip.
    pub fn again(
        &mut self,
        (of, mark): (Option<LoopId>, usize),
        rounds: u64,
        (cycles, by_ipu): (Cycles, Vec<Cycles>),
    ) {
        let round = mark..self.mark();
        let added = rounds.saturating_mul(round.len() as u64);
        if rounds == 0 || self.mark() >= self.room {
            return;
        }
        if added > MOST_UNROLLED || self.mark() + added as usize > self.room / 2 {
            let skip = by_ipu.iter().any(|&own| own != cycles).then_some(self.skips.len());
            self.skips.extend(skip.map(|_| by_ipu));
            self.push(Entry::Rounds(of, rounds, cycles, skip));
        } else {
            (0..rounds).for_each(|_| self.entries.extend_from_within(round.clone()));
        }
    }

    fn push(&mut self, entry: Entry) {
        if self.entries.len() < self.room {
            self.entries.push(entry);
        }
    }

    /// `phases` are those that ran, in order, each with its barrier. A run starts with `everywhere`.
    pub fn finish(
        self,
        (everywhere, tiles_per_ipu): (Barrier, u32),
        phases: impl Iterator<Item = ((SiteId, usize), Option<Barrier>)>,
    ) -> Timeline {
        let (phases, barriers): (Vec<_>, Vec<_>) = phases.unzip();
        let moments = self.entries.into_iter().map(|entry| match entry {
            Entry::Start => Moment::Step(0),
            Entry::Phase(site, phase) => {
                Moment::Step(1 + phases.partition_point(|&x| x < (site, phase)))
            }
            Entry::Rounds(of, rounds, cycles, skip) => Moment::Rounds { of, rounds, cycles, skip },
        });
        let moments = [Moment::Step(0)].into_iter().chain(moments).collect();
        let barriers = [vec![Some(everywhere)], barriers].concat();
        Timeline { moments, barriers, skips: self.skips, tiles_per_ipu, phases }
    }
}

/// A moment, with each tile's clock on both sides of it.
#[derive(Clone, Copy, Debug)]
pub struct Played<'a> {
    /// What happened.
    pub moment: Moment,
    /// When each tile had ended its earlier work.
    pub before: &'a [Cycles],
    /// When each begins this, which is later if it has to wait.
    pub start: &'a [Cycles],
    /// When each has ended this.
    pub after: &'a [Cycles],
    /// The latest clock, before and after.
    pub latest: [Cycles; 2],
}

impl Timing {
    /// Visits each moment of the timeline. There is one only if per-tile figures were asked for.
    #[doc(hidden)]
    pub fn play(&self, mut visit: impl FnMut(Played)) {
        let loads = |step: usize| self.steps[step].cycles_by_tile.as_deref().unwrap_or_default();
        let (mut before, mut latest) = (vec![Cycles::ZERO; loads(0).len()], Cycles::ZERO);
        let (mut start, mut after) = (before.clone(), before.clone());
        let Timeline { moments, barriers, skips, tiles_per_ipu, .. } = &self.timeline;
        let each = *tiles_per_ipu as usize;
        for &moment in moments {
            start.copy_from_slice(&before);
            if let Moment::Step(step) = moment
                && let Some(Barrier { ipus, is_joint }) = &barriers[step]
            {
                let tiles = |&ipu: &u32| ipu as usize * each..(ipu as usize + 1) * each;
                for team in ipus.chunks(if *is_joint { ipus.len() } else { 1 }) {
                    let slowest = team.iter().flat_map(|ipu| &before[tiles(ipu)]).max();
                    team.iter().for_each(|ipu| start[tiles(ipu)].fill(*slowest.unwrap_or(&latest)));
                }
            }
            for (tile, (after, &start)) in after.iter_mut().zip(&start).enumerate() {
                *after = start
                    + match moment {
                        Moment::Step(step) => loads(step)[tile],
                        Moment::Rounds { skip: Some(skip), .. } => skips[skip][tile / each],
                        Moment::Rounds { cycles, .. } => cycles,
                    };
            }
            let end = after.iter().copied().max().unwrap_or(latest);
            visit(Played {
                moment,
                before: &before,
                start: &start,
                after: &after,
                latest: [latest, end],
            });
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
            self.timeline.barriers[step].is_none().then_some(TileId(tile as u32))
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
