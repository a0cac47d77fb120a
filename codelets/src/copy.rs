//! `Copy`: copies runs within a tile; and the price of the copies that a schedule adds.
//!
//! Poplar's copy vertices are not public. The nearest published figure is PopLibs' for the long
//! memcpy routine, 23 worker cycles and one for each word of an aligned region. What is not aligned
//! is derived from what a worker can load and store in a cycle.

use std::sync::Arc;

use ipusim_vertex::{
    Codelet, Family, Fault, Field, Kind, Role, Shape, Signature, Vertex, field_ids,
};

use crate::check;

field_ids!(pub IN, OUT);

// Worker cycles.
/// Fetching a run's pointers and count, and choosing a loop (PopLibs).
const PER_RUN: u64 = 23;
/// Less than a word is stored by merging it with the word that is there (derived).
const PER_SUBWORD: u64 = 2;
/// A word that is out of step with its destination is shifted as well as moved (derived).
const PER_SHIFTED_WORD: u64 = 2;

const WORD_BYTES: u64 = 4;
const VECTOR_BYTES: u64 = 8;

/// The worker cycles for `runs` contiguous runs. `align` is the largest power of two up to 8 that
/// divides every source and destination address and `bytes_per_run`.
pub fn worker_cycles(runs: u64, bytes_per_run: u64, align: u64) -> u64 {
    runs.max(1) * PER_RUN + runs * run_cycles(bytes_per_run, align.min(WORD_BYTES))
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

/// The codelet `Copy`: a worker vertex over lists of aligned runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyRuns;

impl Codelet for CopyRuns {
    fn signature(&self) -> Signature {
        let list = |name, role| Field::new(name, role, None).list().aligned(VECTOR_BYTES as u32);
        let fields = [
            list("in", Role::Input).doc("The runs to copy, of any type."),
            list("out", Role::Output).doc("For each, a run of the same type and length."),
        ];
        Signature::new("Copy", Kind::Worker, fields).code_bytes(280)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        check::same_lens(shape, (IN, "in"), (OUT, "out"))?;
        match shape.extents(IN).iter().zip(shape.extents(OUT)).find(|(from, to)| from != to) {
            Some((from, to)) => Err(format!("`in` is {} but `out` is {}", from.dtype, to.dtype)),
            None => Ok(()),
        }
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let run = |bytes: u64| {
            // The last bytes go as a word, a half and a byte, as needed.
            let tail = [4, 2, 1].map(|unit| run_cycles(bytes & unit, unit));
            worker_cycles(1, bytes - bytes % VECTOR_BYTES, VECTOR_BYTES) + tail.iter().sum::<u64>()
        };
        let runs = shape.extents(OUT).iter().map(|extent| run(extent.len * extent.dtype.size()));
        Some(runs.sum::<u64>().max(PER_RUN))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        for run in 0..vertex.count(OUT) {
            let from = vertex.input(IN, run).as_bytes();
            vertex.output(OUT, run).into_bytes().copy_from_slice(from);
        }
        Ok(())
    }
}

/// The registry's entry.
pub fn family() -> Family {
    let summary = "Copies each entry of `in` to that of `out`, on one worker.";
    Family::new("Copy", summary, |_| Ok(Arc::new(CopyRuns))).cost(
        "For each run, 23 worker cycles and 1 for each word (PopLibs' memcpy), and 2 for a last \
         half or byte (derived).",
    )
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;
    use crate::testing::refusal;

    #[test]
    fn copies_runs_of_one_type() {
        let harness = || Harness::new(&CopyRuns).vector("in", &[1u16, 2, 3, 4, 5, 6, 7]);
        let mut copy = harness().vector("out", &[0u16; 7]);
        copy.run().unwrap();
        assert_eq!(copy.read::<u16>("out", 0), [1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(copy.cycles(), Some(23 + 3 + 2));
        assert_eq!(refusal(harness().vector("out", &[0i16; 7])), "`in` is u16 but `out` is i16");
    }

    #[test]
    fn worse_alignment_costs_more() {
        let by_alignment = [8, 4, 2, 1].map(|align| worker_cycles(1, 800, align) - PER_RUN);
        assert_eq!(by_alignment, [200, 200, 404, 412]);
        assert_eq!(worker_cycles(1000, 2, 2), 25 * 1000);
    }
}
