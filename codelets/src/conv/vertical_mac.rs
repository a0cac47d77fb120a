//! `ConvVerticalMac`: four one-channel convolutions side by side, summed along the kernel.
//!
//! It serves depthwise weight updates, whose kernels are long and whose outputs are few. A row is
//! a run of kernel positions for one output. Each worker has partials of its own, and they are
//! summed in the workers' order at the end.

use std::sync::Arc;

use ipusim_vertex::DType::{F16, F32, I32};
use ipusim_vertex::{Basis, Codelet, Family, Fault, Field, Kind, Shape, Signature, Vertex};

use super::kernel::{Operands, with_operands};
use super::work::{Work, check_span, fields};
use super::{Blocks, Grouping, OUT_STRIDE, ROWS, Row};
use crate::simd::vectorised;

// From PopLibs: tile cycles of the supervisor, then worker cycles.
const ENTRY: u64 = 100;
const PER_BLOCK: u64 = 46;
const PER_IN_CHANNEL: u64 = 24;
/// Summing the workers' partials, for each four that a worker sums.
const PER_SUMMED_VECTOR: u64 = 19;
const WORKER_ENTRY: u64 = 6;
const PER_ROW: u64 = 16;
const PER_TAP: u64 = 2;

const LANES: usize = 4;
/// A row is followed by its first kernel position.
const ROW_WORDS: usize = Row::WORDS + 1;

/// The codelet `ConvVerticalMac`: f16 inputs and f32 partials. Its field `weight_stride` has the
/// place of the others' `out_stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VerticalMac;

impl VerticalMac {
    /// Its grouping.
    pub const GROUPING: Grouping = Grouping::new(LANES as u64, 1, 1);

    /// The worker cycles for a row of `n` kernel positions.
    pub fn row_cycles(n: u64) -> u64 {
        PER_ROW + PER_TAP * n
    }

    /// The tile cycles of a vertex with blocks of `partials` elements, whose slowest worker has
    /// [`VerticalMac::row_cycles`] of `load`.
    pub fn cost(blocks: Blocks, partials: u64, load: u64, workers: u64) -> u64 {
        let clear_and_sum =
            partials + PER_SUMMED_VECTOR * partials.div_ceil(workers) / LANES as u64;
        let products = blocks.inputs * (PER_IN_CHANNEL + workers * (WORKER_ENTRY + load));
        ENTRY + blocks.groups * (PER_BLOCK + clear_and_sum + products)
    }
}

impl Codelet for VerticalMac {
    fn signature(&self) -> Signature {
        let mut fields = fields(F16, F32, "The number of rows of each worker.");
        fields[usize::from(ROWS.0)].doc = "For each row of each list: its output position, its \
            first input position, its length and its first kernel position."
            .into();
        fields[usize::from(OUT_STRIDE.0)] = (Field::state("weight_stride", I32).or(1.0))
            .doc("The kernel positions that a row steps by.");
        Signature::new("ConvVerticalMac", Kind::Supervisor, fields)
            .apart(super::IN, super::WEIGHTS)
            .code_bytes(620)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        let work = Work::read(shape, Self::GROUPING, ROW_WORDS)?;
        if work.blocks.outputs != 1 {
            return Err("it takes one output channel".into());
        }
        work.check_lists(1)?;
        work.all_rows().try_for_each(|words| {
            let row = Row::of(words);
            check_span("out", row.out.into(), 1, 0, work.outputs)?;
            check_span("in", row.input.into(), row.len, work.in_stride, work.inputs)?;
            check_span("weights", words[Row::WORDS].into(), row.len, work.out_stride, work.taps)
        })
    }

    fn basis(&self) -> Basis {
        Basis::Model
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let work = Work::read(shape, Self::GROUPING, ROW_WORDS).ok()?;
        let load = work.loads(Self::row_cycles).max()?;
        Some(Self::cost(work.blocks, work.outputs * LANES as u64, load, work.workers))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let work = Work::read(vertex, Self::GROUPING, ROW_WORDS).map_err(Fault::Failed)?;
        let channels = work.blocks.inputs as usize;
        let mut own = vec![[0.0f32; LANES]; work.outputs as usize];
        with_operands(vertex, |Operands { input, weights, out, .. }| {
            let inputs = input.as_chunks::<LANES>().0.chunks_exact(work.inputs as usize);
            let weights = weights.as_chunks::<LANES>().0.chunks_exact(work.taps as usize);
            for (block, out) in out.chunks_exact_mut(own.len() * LANES).enumerate() {
                for rows in work.lists() {
                    own.fill([0.0; LANES]);
                    let operands = inputs.clone().zip(weights.clone());
                    for (input, weights) in operands.skip(block * channels).take(channels) {
                        vectorised(
                            #[inline(always)]
                            || accumulate(&work, rows.clone(), input, weights, &mut own),
                        );
                    }
                    out.iter_mut().zip(own.as_flattened()).for_each(|(sum, own)| *sum += own);
                }
            }
        });
        Ok(())
    }
}

#[inline(always)]
fn accumulate<'a>(
    work: &Work,
    rows: impl Iterator<Item = &'a [u32]>,
    input: &[[f32; LANES]],
    weights: &[[f32; LANES]],
    partials: &mut [[f32; LANES]],
) {
    for words in rows {
        let row = Row::of(words);
        let sums = &mut partials[row.out as usize];
        for step in 0..i64::from(row.len) {
            let input = input[(i64::from(row.input) + step * work.in_stride) as usize];
            let weights = weights[(i64::from(words[Row::WORDS]) + step * work.out_stride) as usize];
            for lane in 0..LANES {
                sums[lane] = input[lane].mul_add(weights[lane], sums[lane]);
            }
        }
    }
}

pub(super) fn family() -> Family {
    let summary = "Convolves four f16 groups of one channel side by side into f32 partials, \
                   summing along the kernel.";
    Family::new("ConvVerticalMac", summary, |_| Ok(Arc::new(VerticalMac))).cost(
        "For each input channel, 16 + 2n worker cycles for each row of n; and about 1.8 tile cycles \
         for each partial, to clear and sum those of the workers (PopLibs).",
    )
}
