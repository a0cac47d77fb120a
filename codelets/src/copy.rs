//! `Copy`: copies runs within a tile; and the price of the copies that a schedule adds.
//!
//! Poplar's copy vertices are not public. Its strided copies of whole words were profiled on a GC2
//! by lbm-graphcore. For the general routine, which takes any run, PopLibs gives the cost of a
//! start. What is not aligned is derived from what a worker can load and store in a cycle.

use ipusim_vertex::Basis;
use ipusim_vertex::prelude::*;

// Worker cycles.
/// Fetching a run's pointers and count, and choosing a loop (PopLibs).
const PER_RUN: u64 = 23;
/// Stepping to the next run of a strided copy (lbm-graphcore: 6 × 47 runs in f16 and in f32).
const PER_STRIDE: u64 = 10;
/// Less than a word is stored by merging it with the word that is there (derived).
const PER_SUBWORD: u64 = 2;
/// A word that is out of step with its destination is shifted as well as moved (derived).
const PER_SHIFTED_WORD: u64 = 2;

const WORD_BYTES: u64 = 4;
const VECTOR_BYTES: u64 = 8;

/// The worker cycles for `runs` evenly spaced runs. `align` is the largest power of two up to 8 that
/// divides every source and destination address and `bytes_per_run`.
pub fn worker_cycles(runs: u64, bytes_per_run: u64, align: u64) -> u64 {
    let per_further_run = if align >= WORD_BYTES { PER_STRIDE } else { PER_RUN };
    PER_RUN + runs.saturating_sub(1) * per_further_run + runs * run_cycles(bytes_per_run, align)
}

/// The worker cycles of moving one run in units of `align`, once its pointers are known.
pub(crate) fn run_cycles(bytes: u64, align: u64) -> u64 {
    let units = bytes.div_ceil(align);
    if align >= WORD_BYTES {
        return units;
    }
    let units_at_both_ends = 2 * (WORD_BYTES / align - 1);
    let by_words = units_at_both_ends * PER_SUBWORD + bytes / WORD_BYTES * PER_SHIFTED_WORD;
    by_words.min(units * PER_SUBWORD)
}

codelet! {
    /// Copies each entry of `in` to that of `out`, on one worker.
    #[codelet(
        name = "Copy",
        cost = "For each run, 23 worker cycles (PopLibs' memcpy), 1 for each 8 bytes (measured) or \
                last word, and 2 for a last half or byte (derived). In the strided copies that a \
                schedule adds, each further run of whole words starts in 10 (measured).",
        code_bytes = 280,
        only_moves = true,
        built_in = Basis::Silicon,
    )]
    pub struct CopyRuns {
        /// The runs to copy, of any type.
        r#in: Vec<Input<[AnyType], 8>>,
        /// For each, a run of the same type and length.
        out: Vec<Output<[AnyType], 8>>,
    }
}

impl Compute for CopyRuns {
    fn check(v: &Sizes<Self>) -> Result<(), String> {
        same_lens(("in", &v.r#in), ("out", &v.out))?;
        match v.r#in.iter().zip(&v.out).find(|(from, to)| from != to) {
            Some((from, to)) => Err(format!("`in` is {} but `out` is {}", from.dtype, to.dtype)),
            None => Ok(()),
        }
    }

    fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
        let run = |bytes: u64| {
            // The last bytes go as a word, a half and a byte, as needed.
            let tail = [4, 2, 1].map(|unit| run_cycles(bytes & unit, unit));
            worker_cycles(1, bytes - bytes % VECTOR_BYTES, VECTOR_BYTES) + tail.iter().sum::<u64>()
        };
        v.out.iter().map(|out| run(out.len * out.dtype.size())).sum::<u64>().max(PER_RUN)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        for (from, to) in v.r#in.iter().zip(v.out.iter_mut()) {
            to.into_bytes().copy_from_slice(from.as_bytes());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;
    use crate::testing::refusal;

    #[test]
    fn copies_runs_of_one_type() {
        let codelet = CopyRuns::new();
        let harness = || Harness::new(&codelet).vector("in", &[1u16, 2, 3, 4, 5, 6, 7]);
        let mut copy = harness().vector("out", &[0u16; 7]);
        copy.run().unwrap();
        assert_eq!(copy.read::<u16>("out", 0), [1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(copy.cycles(), Some(23 + 1 + 1 + 2));
        assert_eq!(refusal(harness().vector("out", &[0i16; 7])), "`in` is u16 but `out` is i16");
    }

    #[test]
    fn worse_alignment_costs_more() {
        let by_alignment = [8, 4, 2, 1].map(|align| worker_cycles(1, 800, align) - PER_RUN);
        assert_eq!(by_alignment, [100, 200, 404, 412]);
        assert_eq!(worker_cycles(1000, 2, 2), 25 * 1000);
        assert_eq!(worker_cycles(1000, 8, 8), 13 + 11 * 1000);
    }
}
