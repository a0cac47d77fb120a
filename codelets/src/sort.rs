//! `CompareAndSwap` and `CompareAndSwapPairs`: one stage of a sorting network; and `Iota`, which
//! numbers what is sorted.
//!
//! The keys are rows of `width` elements, and each column is a sequence of its own. Rows are taken
//! in groups of twice `distance`, and each row of a group's first half meets one of its second. A
//! row that is missing from the last group counts as the last in order, so it moves nothing.

use ipusim_vertex::DType::{F32, I32, U32};
use ipusim_vertex::prelude::*;
use ipusim_vertex::{Basis, Family, VectorMut};

/// The types of keys and of values: the device's vertices have no others.
pub const WORDS: [DType; 3] = [F32, I32, U32];

/// Tile cycles to start the workers (PopLibs).
const SUPERVISOR: u64 = 19;

const COST: &str = "19 tile cycles, and on each worker a start, a cost for each pair as if it were \
                    swapped, and one for each run of pairs (PopLibs).";

codelet! {
    /// Puts pairs of keys in order. A NaN is greater than any number.
    #[codelet(
        parameters = [("key type", "f32")],
        cost = format!("{COST} They are 57, 13 and 13 for f32, and 64, 12 and 17 for integers."),
        code_bytes = 400,
        built_in = Basis::Model,
    )]
    pub struct CompareAndSwap(key: DType) {
        /// Rows of keys.
        keys: InOut<[AnyType]> as key,
        /// Half the rows in a group.
        distance: u32,
        /// The elements in a row.
        width: u32 = 1,
        /// Whether a group's first row meets its last, and not the first of its second half.
        mirrored: bool = false,
        /// Whether the greater key goes first.
        descending: bool = false,
    }

    /// As `CompareAndSwap`, and each value goes with its key. If stable, the lesser value goes
    /// first where the keys are equal.
    #[codelet(
        parameters = [("key type", "f32"), ("value type", "i32"), ("stable", "true")],
        cost = format!("{COST} They are 27, 11 and 11 for f32 keys, and 73, 17 and 22 for \
                        integers; if stable 75, 25 and 24, and 79, 27 and 25."),
        code_bytes = 520,
        built_in = Basis::Model,
    )]
    pub struct CompareAndSwapPairs(key: DType, value: DType, stable: bool) {
        /// Rows of keys.
        keys: InOut<[AnyType]> as key,
        /// One for each key.
        values: InOut<[AnyType]> as value,
        /// Half the rows in a group.
        distance: u32,
        /// The elements in a row.
        width: u32 = 1,
        /// Whether a group's first row meets its last, and not the first of its second half.
        mirrored: bool = false,
        /// Whether the greater key goes first.
        descending: bool = false,
    }

    /// Gives every element the number of its row.
    #[codelet(
        cost = "19 tile cycles, and on each worker 10, 1 for each element and 3 for each row (derived).",
        built_in = Basis::Derived,
    )]
    pub struct Iota {
        /// Rows of numbers.
        out: Output<[i32]>,
        /// The number of the first row.
        first: i32 = 0,
        /// The elements in a row.
        width: u32 = 1,
    }
}

impl Compute for CompareAndSwap {
    const KIND: Kind = Kind::Supervisor;

    fn check_arguments(&self) -> Result<(), String> {
        check_word(self.key)
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        Stage::new(v.distance, v.width, v.mirrored).check(v.keys.len())
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let stage = Stage::new(v.distance, v.width, v.mirrored);
        stage.cycles(Rates::of_keys(v.key), v.keys.len(), workers)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        let (keys, rank) = (words(v.keys.borrowed()), ranking(v.key, v.descending));
        Stage::new(v.distance, v.width, v.mirrored).for_each_pair(keys.len(), |low, high| {
            if rank(keys[low]) > rank(keys[high]) {
                keys.swap(low, high);
            }
        });
        Ok(())
    }
}

impl Compute for CompareAndSwapPairs {
    const KIND: Kind = Kind::Supervisor;

    fn check_arguments(&self) -> Result<(), String> {
        check_word(self.key).and(check_word(self.value))
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        same_lens(("keys", &v.keys), ("values", &v.values))?;
        Stage::new(v.distance, v.width, v.mirrored).check(v.keys.len())
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let stage = Stage::new(v.distance, v.width, v.mirrored);
        stage.cycles(Rates::of_pairs(v.key, v.stable), v.keys.len(), workers)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        let (keys, values) = (words(v.keys.borrowed()), words(v.values.borrowed()));
        let (rank, tie, stable) = (ranking(v.key, v.descending), ranking(v.value, false), v.stable);
        Stage::new(v.distance, v.width, v.mirrored).for_each_pair(keys.len(), |low, high| {
            let place = |at: usize| (rank(keys[at]), if stable { tie(values[at]) } else { 0 });
            if place(low) > place(high) {
                keys.swap(low, high);
                values.swap(low, high);
            }
        });
        Ok(())
    }
}

impl Compute for Iota {
    const KIND: Kind = Kind::Supervisor;

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        check_rows(v.out.len(), v.width.into())
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let share = v.out.len().div_ceil(workers);
        SUPERVISOR + workers * (10 + share + 3 * share.div_ceil(v.width.into()))
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        for (number, row) in v.out.chunks_mut(v.width as usize).enumerate() {
            row.fill(v.first.wrapping_add(number as i32));
        }
        Ok(())
    }
}

/// The worker cycles of a vertex's parts (PopLibs).
#[derive(Clone, Copy)]
pub struct Rates {
    start: u64,
    per_pair: u64,
    per_run: u64,
}

impl Rates {
    /// Those of `CompareAndSwap`.
    pub fn of_keys(key: DType) -> Self {
        Self::new(if key == F32 { [57, 13, 13] } else { [64, 12, 17] })
    }

    /// Those of `CompareAndSwapPairs`. Only the first is written in assembly.
    pub fn of_pairs(key: DType, stable: bool) -> Self {
        Self::new(match (key, stable) {
            (F32, false) => [27, 11, 11],
            (F32, true) => [75, 25, 24],
            (_, false) => [73, 17, 22],
            (_, true) => [79, 27, 25],
        })
    }

    fn new([start, per_pair, per_run]: [u64; 3]) -> Self {
        Self { start, per_pair, per_run }
    }
}

/// Which elements meet.
#[derive(Clone, Copy)]
pub struct Stage {
    distance: u64,
    width: u64,
    mirrored: bool,
}

impl Stage {
    /// From the state of a vertex.
    pub fn new(distance: u32, width: u32, mirrored: bool) -> Self {
        Self { distance: distance.into(), width: width.into(), mirrored }
    }

    /// The tile cycles for `len` keys.
    pub fn cycles(self, rates: Rates, len: u64, workers: u64) -> u64 {
        let (rows, group) = (len / self.width, 2 * self.distance);
        let pairs = rows / group * self.distance + (rows % group).saturating_sub(self.distance);
        // One pointer can go backwards through single elements, but not through rows.
        let rows_in_run = if self.mirrored && self.width > 1 { 1 } else { self.distance };
        let share = (pairs * self.width).div_ceil(workers);
        let runs = share.div_ceil(rows_in_run * self.width);
        SUPERVISOR + workers * (rates.start + rates.per_pair * share + rates.per_run * runs)
    }

    fn check(self, len: u64) -> Result<(), String> {
        if self.distance == 0 {
            return Err("`distance` must not be 0".into());
        }
        check_rows(len, self.width)
    }

    fn for_each_pair(self, len: usize, mut visit: impl FnMut(usize, usize)) {
        let (distance, width) = (self.distance as usize, self.width as usize);
        let rows = len / width;
        for start in (0..rows).step_by(2 * distance) {
            let middle = start + distance;
            for high in middle..rows.min(middle + distance) {
                let low = if self.mirrored { 2 * middle - 1 - high } else { high - distance };
                (0..width).for_each(|column| visit(low * width + column, high * width + column));
            }
        }
    }
}

fn check_word(dtype: DType) -> Result<(), String> {
    match WORDS.contains(&dtype) {
        true => Ok(()),
        false => Err(format!("it takes f32, i32 or u32, not {dtype}")),
    }
}

fn check_rows(len: u64, width: u64) -> Result<(), String> {
    match width > 0 && len.is_multiple_of(width) {
        true => Ok(()),
        false => Err(format!("{len} elements are not whole rows of {width}")),
    }
}

fn words(vector: VectorMut<'_>) -> &mut [[u8; 4]] {
    vector.into_bytes().as_chunks_mut().0
}

/// Maps a word of `dtype` to a number that is least for what goes first.
fn ranking(dtype: DType, descending: bool) -> impl Fn([u8; 4]) -> u32 {
    const SIGN: u32 = 1 << 31;
    let reversal = if descending { u32::MAX } else { 0 };
    move |word| {
        let bits = u32::from_ne_bytes(word);
        let rising = match dtype {
            F32 if f32::from_bits(bits).is_nan() => u32::MAX,
            // Both zeros come out as `SIGN`.
            F32 if bits > SIGN => !bits,
            F32 => bits | SIGN,
            I32 => bits ^ SIGN,
            _ => bits,
        };
        rising ^ reversal
    }
}

/// The registry's entries.
pub fn families() -> [Family; 3] {
    [CompareAndSwap::family(), CompareAndSwapPairs::family(), Iota::family()]
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;

    #[test]
    fn a_missing_row_moves_nothing() {
        let codelet = CompareAndSwap::new(I32);
        for (mirrored, wanted) in [(false, [-2, 3, 4, 5, 1, 9, 7]), (true, [3, -2, 5, 4, 7, 1, 9])]
        {
            let harness = Harness::new(&codelet).vector("keys", &[4, 5, -2, 3, 7, 9, 1]);
            let mut harness = harness.state("distance", &[2u32]).state("mirrored", &[mirrored]);
            harness.run().unwrap();
            assert_eq!(harness.read::<i32>("keys", 0), wanted);
        }
    }

    #[test]
    fn cycles_are_those_of_poplibs() {
        let codelet = CompareAndSwapPairs::new(F32, I32, false);
        let harness = Harness::new(&codelet).zeros("keys", 96).zeros("values", 96);
        let cycles = harness.state("distance", &[4u32]).cycles();
        assert_eq!(cycles, Some(19 + 6 * (27 + 8 * 11 + 2 * 11)));
    }
}
