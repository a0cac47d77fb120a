//! Which buffers are alive together with each of those that die and live again, as a function's do.
//!
//! That is the same on every tile, so it is worked out once.

use rayon::prelude::*;

use super::tile::meet;
use crate::BufferId;
use crate::liveness::Life;

/// A larger table is not kept, and lives are compared on each tile instead.
const MOST_WORDS: usize = 1 << 24;

pub(super) struct Meetings<'a> {
    lives: &'a [Life],
    /// The buffers that live more than once, in order.
    returning: Vec<BufferId>,
    /// For each buffer that is ever alive, a bit for each of those.
    rows: Vec<Box<[u64]>>,
}

impl<'a> Meetings<'a> {
    pub fn new(lives: &'a [Life]) -> Self {
        let returning = (0..).map(BufferId).zip(lives).filter(|(_, life)| life.len() > 1);
        let returning = Vec::from_iter(returning.map(|(buffer, _)| buffer));
        let words = returning.len().div_ceil(64) * lives.iter().filter(|x| !x.is_empty()).count();
        let row = |life: &Life| {
            let word = |some: &[BufferId]| {
                let meets = some.iter().rev().map(|other| meet(life, &lives[other.index()]));
                meets.fold(0, |word, meets| word << 1 | u64::from(meets))
            };
            returning.chunks(64).take_while(|_| !life.is_empty()).map(word).collect()
        };
        let is_kept = (1..=MOST_WORDS).contains(&words);
        let rows =
            if is_kept { lives.par_iter().with_min_len(64).map(row).collect() } else { Vec::new() };
        Self { lives, returning, rows }
    }

    /// The number of buffers that return.
    pub fn count(&self) -> usize {
        self.returning.len()
    }

    /// The place of a buffer that returns, among those.
    pub fn number(&self, buffer: BufferId) -> usize {
        self.returning.partition_point(|&other| other < buffer)
    }

    /// A bit for each that returns: whether it meets `buffer`. `None` if there is no table.
    pub fn row(&self, buffer: BufferId) -> Option<&[u64]> {
        self.rows.get(buffer.index()).map(|row| &**row)
    }

    #[inline]
    pub fn meet(&self, buffer: BufferId, number: usize) -> bool {
        match self.row(buffer) {
            Some(row) => row[number / 64] >> (number % 64) & 1 == 1,
            None => meet(&self.lives[buffer.index()], &self.lives[self.returning[number].index()]),
        }
    }
}
