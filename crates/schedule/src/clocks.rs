//! A clock for each tile.

use std::ops::Range;

use ipusim_machine::{Cycles, Machine};
use ipusim_region::TileId;

use crate::Barrier;

/// One chip's figures since the first run began.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    /// When its last sync ended.
    pub synced: Cycles,
    /// How far its latest tile is past that.
    pub lead: Cycles,
    /// The cycles in which it was not waiting for another chip.
    pub busy: Cycles,
    pub syncs: u64,
}

impl Reading {
    pub fn now(&self) -> Cycles {
        self.synced + self.lead
    }
}

/// Each method that moves the clocks gives the rise in the latest of them.
pub(crate) struct Clocks {
    tiles_per_ipu: u32,
    /// How far each tile is past its chip's last sync.
    ahead: Vec<Cycles>,
    chips: Vec<Reading>,
    /// For each chip, the stretch of its tiles outside which none is ahead.
    moved: Vec<Option<Range<usize>>>,
    latest: Cycles,
}

impl Clocks {
    pub fn new(machine: &Machine, ipus: u32) -> Self {
        Self {
            tiles_per_ipu: machine.tiles_per_ipu(),
            ahead: Vec::new(),
            chips: vec![Reading::default(); ipus as usize],
            moved: vec![None; ipus as usize],
            latest: Cycles::ZERO,
        }
    }

    pub fn chips(&self) -> &[Reading] {
        &self.chips
    }

    pub fn ipu_of(&self, tile: TileId) -> usize {
        (tile.0 / self.tiles_per_ipu) as usize
    }

    /// `loads` are in order of tile.
    pub fn advance(&mut self, mut loads: &[(TileId, Cycles)]) -> Cycles {
        let before = self.latest;
        while let Some(&(first, _)) = loads.first() {
            let (ipu, own);
            ipu = self.ipu_of(first);
            (own, loads) =
                loads.split_at(loads.partition_point(|&(tile, _)| self.ipu_of(tile) == ipu));
            let (start, end) = (first.index(), own[own.len() - 1].0.index() + 1);
            self.ahead.resize(self.ahead.len().max(end), Cycles::ZERO);
            let moved = self.moved[ipu].get_or_insert(start..end);
            *moved = moved.start.min(start)..moved.end.max(end);
            let mut lead = self.chips[ipu].lead;
            for &(tile, cycles) in own {
                let ahead = &mut self.ahead[tile.0 as usize].0;
                *ahead = ahead.saturating_add(cycles.0);
                lead.0 = lead.0.max(*ahead);
            }
            let chip = &mut self.chips[ipu];
            (chip.busy, chip.lead) = (chip.busy + (lead - chip.lead), lead);
            self.latest = self.latest.max(chip.now());
        }
        self.rise(before)
    }

    /// The tiles wait, and then all take `cycles`.
    pub fn sync(&mut self, barrier: &Barrier, cycles: Cycles) -> Cycles {
        let (before, ipus) = (self.latest, barrier.ipus.iter().map(|&ipu| ipu as usize));
        let slowest = ipus.clone().filter(|_| barrier.is_joint).map(|x| self.chips[x].now()).max();
        for ipu in ipus {
            self.ahead[self.moved[ipu].take().unwrap_or_default()].fill(Cycles::ZERO);
            let chip = &mut self.chips[ipu];
            (chip.synced, chip.lead) = (slowest.unwrap_or(chip.now()) + cycles, Cycles::ZERO);
            (chip.busy, chip.syncs) = (chip.busy + cycles, chip.syncs + 1);
            self.latest = self.latest.max(chip.synced);
        }
        self.rise(before)
    }

    /// A barrier of all the chips.
    pub fn everywhere(&self) -> Barrier {
        Barrier { ipus: (0..self.chips.len() as u32).collect(), is_joint: true }
    }

    /// Has each chip that has synced since `earlier` do what it did since then so many more `times`.
    pub fn repeat_since(&mut self, earlier: &[Reading], times: u64) -> Cycles {
        let before = self.latest;
        for (chip, earlier) in self.chips.iter_mut().zip(earlier).filter(|(a, b)| a.syncs > b.syncs)
        {
            chip.synced += (chip.synced - earlier.synced) * times;
            chip.busy += (chip.busy - earlier.busy) * times;
            self.latest = self.latest.max(chip.now());
        }
        self.rise(before)
    }

    fn rise(&self, before: Cycles) -> Cycles {
        if self.latest == Cycles::MAX { Cycles::MAX } else { self.latest - before }
    }
}
