//! The cycles of a pooling vertex, as PopLibs 2.0 estimates its own.

use std::ops::{Mul, Range};

use super::{Pool, PoolOperation};

/// Tile cycles to start the workers and to return.
const SUPERVISOR: u64 = 13;
// Worker cycles.
/// Loading the state, and finding a worker's share and its list.
const ENTRY: u64 = 41;
const LOADING_THE_SCALE: u64 = 1;
const FINDING_THE_ACTIVATIONS: u64 = 10;
const CLEARING_A_GROUP: u64 = 4;
const PER_ROW: u64 = 15;
const PER_PASS: u64 = 23;
const PER_GROUP: u64 = 2;
/// Moving a pointer on to the next group.
const PER_POINTER: u64 = 2;
/// Less than a word is stored by merging it with the word that is there (derived).
const MERGING: u64 = 3;
/// Loading, scaling and storing a vector (derived: PopLibs charges 10 for the whole pass).
const SCALING: u64 = 2;

const WORD_BYTES: u64 = 4;
const VECTOR_BYTES: u64 = 8;

/// The outputs of one vertex.
///
/// The workers clear them, and share them in row-major order. For each of its rows and each
/// kernel position, a worker makes a *pass* along the row: once for each vector of channels in
/// each group.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// The groups of channels.
    pub groups: u64,
    /// The channels in a group.
    pub channels: u64,
    /// The rows of a group.
    pub rows: u64,
    /// The positions in a row.
    pub columns: u64,
    /// The vectors of a group that are cleared first.
    pub cleared: u64,
    /// The positions of all the groups that are divided in a loop of their own.
    pub scaled: u64,
}

/// The passes over some outputs.
#[derive(Clone, Copy, Debug)]
pub struct Passes {
    /// How many there are.
    pub count: u64,
    /// The positions that they read in all.
    pub reads: u64,
}

impl Mul<u64> for Passes {
    type Output = Self;

    fn mul(self, times: u64) -> Self {
        Self { count: self.count * times, reads: self.reads * times }
    }
}

impl Pool {
    /// The loads that take in `channels`, and the worker cycles to combine one with its output.
    pub fn steps(self, channels: u64) -> (u64, u64) {
        let bytes = channels * self.dtype.size();
        let unit = 1 << (bytes | VECTOR_BYTES).trailing_zeros();
        let compares = self.operation == PoolOperation::MaxGrad || self.operation.has_marks();
        let cycles = if compares { 5 } else { 3 };
        (bytes / unit, cycles + MERGING * u64::from(unit < WORD_BYTES))
    }

    /// The tile cycles for `work`. `passes` gives those over some columns of some rows.
    pub fn cost(
        self,
        work: Work,
        workers: u64,
        passes: impl Fn(Range<u64>, Range<u64>) -> Passes,
    ) -> u64 {
        let Work { groups, channels, rows, columns, cleared, scaled } = work;
        let (preparing, pointers, starting_the_loop) = match self.operation {
            PoolOperation::Max => (0, 2, 4),
            PoolOperation::MaxGrad | PoolOperation::ArgMax | PoolOperation::ArgMaxGrad => {
                (FINDING_THE_ACTIVATIONS, 3, 5)
            }
            _ => (LOADING_THE_SCALE, 2, 5),
        };
        let (steps, per_step) = self.steps(channels);
        let per_pass = PER_PASS
            + groups * (PER_GROUP + steps * starting_the_loop)
            + (groups - 1) * pointers * PER_POINTER;
        let stretch = |rows: Range<u64>, columns: Range<u64>| {
            if rows.is_empty() || columns.is_empty() {
                return 0;
            }
            let Passes { count, reads } = passes(rows.clone(), columns);
            (rows.end - rows.start) * PER_ROW + count * per_pass + reads * groups * steps * per_step
        };
        // A share is the end of a row, whole rows, and the start of a row.
        let share = |worker: u64| {
            let [start, end] = [worker, worker + 1].map(|nth| nth * rows * columns / workers);
            let (first, last) = (start / columns, end / columns);
            if first == last {
                return stretch(first..first + 1, start % columns..end % columns);
            }
            stretch(first..first + 1, start % columns..columns)
                + stretch(first + 1..last, 0..columns)
                + stretch(last..last + 1, 0..end % columns)
        };
        let clearing = groups * (CLEARING_A_GROUP + cleared.div_ceil(workers));
        let scaling = SCALING * (scaled * steps).div_ceil(workers);
        let busiest = (0..workers).map(share).max().unwrap_or(0);
        SUPERVISOR + workers * (ENTRY + preparing + clearing + scaling + busiest)
    }
}
