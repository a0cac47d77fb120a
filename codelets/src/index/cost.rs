//! The cycles of the indexing vertices.
//!
//! A row that is held costs what PopLibs 2.0 says. Passing over any other, and the sharing of an
//! update's rows among the workers, are as in PopLibs 3.1.

use ipusim_vertex::DType;

use super::{Picks, Spec};
use crate::copy;

// Tile cycles.
const SUPERVISOR: u64 = 11;
const SLICE_SUPERVISOR: u64 = 25;
// Worker cycles.
const READ_ENTRY: u64 = 16;
const PER_ROW_READ: u64 = 19;
const PER_VECTOR_READ: u64 = 3;
const PER_ROW_NOT_READ: u64 = 8;
const ADD_ENTRY: u64 = 17;
const PER_ROW_ADDED: u64 = 8;
const PER_ROW_OF_HALVES_ADDED: u64 = 9;
const PER_WORD_ADDED: u64 = 3;
const PER_ROW_NOT_ADDED: u64 = 5;
/// A half is merged with the word that it lies in (derived; PopLibs' 20 is a guess of its own).
const PER_LONE_HALF_ADDED: u64 = 5;
const SLICE_ENTRY: u64 = 41;
const PER_SLICED_ROW: u64 = 27;

const WORD_BYTES: u64 = 4;
const VECTOR_BYTES: u64 = 8;

/// What one vertex is asked to do.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// The rows that are picked.
    pub count: u64,
    /// The elements in each.
    pub width: u64,
    /// The rows of the table that the vertex holds.
    pub held: u64,
    /// The rows of the whole table.
    pub rows: u64,
    /// Whether every index is taken to name the same row, which is held. Otherwise they are taken
    /// to be spread evenly over the table.
    pub worst_case: bool,
}

impl Load {
    /// The cycles for `indices`, at `hit` for each that names one of `own` rows and `miss` for the rest.
    fn sifting(self, indices: u64, own: u64, hit: u64, miss: u64) -> u64 {
        let even = (u128::from(indices) * u128::from(own)).div_ceil(self.rows.max(1).into());
        let hits = if self.worst_case { indices } else { even.min(indices.into()) as u64 };
        hits * hit + (indices - hits) * miss
    }
}

impl Spec {
    /// The tile cycles to copy rows out, with `finding` more worker cycles for each.
    pub(super) fn reading(self, load: Load, finding: u64, workers: u64) -> u64 {
        let Load { count, held, .. } = load;
        let bytes = load.width * self.dtype.size();
        if self.picks == Picks::Slice {
            let zeros = (count.saturating_sub(held) * bytes).div_ceil(VECTOR_BYTES * workers);
            return self.slicing(load, finding, workers) + workers * zeros;
        }
        let per_worker = |indices: u64, own_bytes: u64| {
            let vectors = own_bytes.div_ceil(VECTOR_BYTES);
            let copying = (PER_VECTOR_READ * vectors).max(unaligned(bytes, own_bytes));
            let zeroing = vectors.max(unaligned(bytes, own_bytes));
            load.sifting(
                indices,
                held,
                PER_ROW_READ + finding + copying,
                PER_ROW_NOT_READ + zeroing,
            )
        };
        let by_indices = per_worker(count.div_ceil(workers), bytes);
        let by_columns = per_worker(count, bytes.div_ceil(workers));
        SUPERVISOR + workers * (READ_ENTRY + by_indices.min(by_columns))
    }

    /// The tile cycles to add rows in, or to overwrite a slice.
    pub(super) fn writing(self, load: Load, workers: u64) -> u64 {
        if self.picks == Picks::Slice {
            return self.slicing(load, 0, workers);
        }
        let bytes = load.width * self.dtype.size();
        let per_row =
            if self.dtype == DType::F16 { PER_ROW_OF_HALVES_ADDED } else { PER_ROW_ADDED };
        let adding = match bytes % WORD_BYTES {
            0 => PER_WORD_ADDED * bytes / WORD_BYTES,
            _ => PER_WORD_ADDED + PER_LONE_HALF_ADDED * load.width,
        };
        let own = load.held.div_ceil(workers);
        let sifting = load.sifting(load.count, own, per_row + adding, PER_ROW_NOT_ADDED);
        SUPERVISOR + workers * (ADD_ENTRY + sifting)
    }

    /// The workers share the columns of each row. PopLibs rounds a share down to whole vectors.
    fn slicing(self, load: Load, finding: u64, workers: u64) -> u64 {
        let bytes = load.width * self.dtype.size();
        let share = bytes.div_ceil(workers);
        let copying = share.div_ceil(VECTOR_BYTES).max(unaligned(bytes, share));
        let rows = load.count.min(load.held);
        SLICE_SUPERVISOR + workers * (SLICE_ENTRY + rows * (PER_SLICED_ROW + finding + copying))
    }
}

/// The worker cycles to copy `bytes` of a row, if rows of `row_bytes` are not whole words; else 0.
fn unaligned(row_bytes: u64, bytes: u64) -> u64 {
    let align = 1 << (row_bytes | WORD_BYTES).trailing_zeros();
    if align < WORD_BYTES { copy::run_cycles(bytes, align) } else { 0 }
}
