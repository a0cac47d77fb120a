//! `ConvSlic`: a convolution of narrow groups, by the slim convolution (SLIC) instructions.
//!
//! A block has four channels: four groups of one, two of two, or one of four. A pass applies a
//! *sub-kernel* of four neighbouring kernel positions to four neighbouring inputs, so all padding
//! and dilation along a row must be in memory.

use std::sync::Arc;

use ipusim_vertex::DType::{self, F16, F32};
use ipusim_vertex::{Basis, Codelet, Family, Fault, Kind, Shape, Signature, Vertex};

use super::kernel::{Operands, with_operands};
use super::work::{Work, fields};
use super::{Grouping, Row};
use crate::arguments;
use crate::simd::vectorised;

// Tile cycles of the supervisor, from PopLibs.
const ENTRY: u64 = 18;
const PER_BLOCK: u64 = 21;
const PER_SUB_KERNEL: u64 = 25;
/// Loading the weights of blocks of one, two and four groups.
const WEIGHT_LOAD: [u64; 3] = [34, 109, 97];
/// Worker cycles to find a list.
const WORKER_ENTRY: u64 = 17;

const CHANNELS: usize = 4;

/// The codelet `ConvSlic`, whose inputs are f16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slic {
    /// The type of partials.
    pub partials: DType,
    /// The chains of AMP units in use: 2, or with f16 partials 4.
    pub chains: u64,
    /// The convolution groups in a block: 1, 2 or 4.
    pub groups: u64,
}

impl Slic {
    /// What it keeps besides a second block of outputs: its weights in another order (PopLibs).
    pub const SPARE_BYTES: u64 = 200;
    /// The kernel positions in a sub-kernel.
    pub const WINDOW: u64 = 4;

    /// Its grouping.
    pub fn grouping(self) -> Grouping {
        let channels = CHANNELS as u64 / self.groups;
        Grouping::new(self.groups, channels, channels)
    }

    /// 1 for the form that clears its partials beforehand, and not as it goes.
    fn clears(self) -> u64 {
        u64::from(self.partials == F16 && self.chains == 2)
    }

    /// The worker cycles for a row of `n`, on the `first` sub-kernel or a later one (PopLibs).
    pub fn row_cycles(self, n: u64, stride: u64, first: bool) -> u64 {
        let (clears, first) = (self.clears(), u64::from(first));
        let core = match (stride, n) {
            (_, 0 | 1) => 13,
            (1, _) if n < 5 + clears => 17 + n - 4 * first,
            (1, _) => 10 + n + 3 * clears * (1 - first),
            (_, 2) => 15,
            _ => 9 + 2 * n,
        };
        let sweeps = CHANNELS as u64 / self.chains;
        match self.partials {
            F32 => 13 + first + sweeps * (core - 1),
            _ => 10 - clears + first + sweeps * core,
        }
    }

    /// The tile cycles of a pass whose slowest worker has [`Slic::row_cycles`] of `load`.
    pub fn pass_time(self, load: u64, workers: u64) -> u64 {
        workers * (WORKER_ENTRY + 2 * self.clears() + load)
    }

    /// The tile cycles of a vertex whose [`Slic::pass_time`]s add up to `time` in each block.
    pub fn cost(self, blocks: u64, sub_kernels: u64, outputs: u64, time: u64) -> u64 {
        let clears = self.clears();
        let load = WEIGHT_LOAD[self.groups.ilog2() as usize] + PER_SUB_KERNEL - 4 * clears;
        let block = PER_BLOCK - 3 * clears + clears * (2 + 2 * outputs) + time;
        ENTRY - 3 * clears + sub_kernels * load + blocks * block
    }
}

/// Adds one sub-kernel's products to a block whose groups have `WIDTH` channels.
#[inline(always)]
fn sweep<const WIDTH: usize>(pass: &Work, input: &[f32], weights: &[f32], out: &mut [f32]) {
    const WINDOW: usize = Slic::WINDOW as usize;
    let mut columns = [[[0.0; CHANNELS]; WIDTH]; WINDOW];
    for (index, &weight) in weights.iter().enumerate() {
        columns[index / (WIDTH * CHANNELS)][index % WIDTH][index / WIDTH % CHANNELS] = weight;
    }
    let (input, out) = (input.as_chunks::<CHANNELS>().0, out.as_chunks_mut::<CHANNELS>().0);
    for (to, from) in pass.steps() {
        let mut sums = out[to];
        for (input, columns) in input[from..][..WINDOW].iter().zip(&columns) {
            for (channel, column) in columns.iter().enumerate() {
                for lane in 0..CHANNELS {
                    let input = input[lane / WIDTH * WIDTH + channel];
                    sums[lane] = input.mul_add(column[lane], sums[lane]);
                }
            }
        }
        out[to] = sums;
    }
}

impl Codelet for Slic {
    fn signature(&self) -> Signature {
        let Self { partials, chains, groups } = *self;
        let lists = "The number of rows of each worker, for each sub-kernel in turn.";
        let name = format!("ConvSlic<{partials}, {chains}, {groups}>");
        Signature::new(name, Kind::Supervisor, fields(F16, partials, lists))
            .apart(super::IN, super::OUT)
            .interleaved(super::OUT)
            .workspace(super::OUT)
            .code_bytes(1100)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        let work = Work::read(shape, self.grouping(), Row::WORDS)?;
        if (work.blocks.inputs, work.blocks.outputs) != (1, 1) {
            return Err("it takes one block of input channels and one of output channels".into());
        }
        if !matches!((work.in_stride, work.out_stride), (1 | 2, 1)) {
            return Err("it takes an `in_stride` of 1 or 2 and an `out_stride` of 1".into());
        }
        if !work.taps.is_multiple_of(Self::WINDOW) {
            return Err(format!("{} kernel positions are not whole sub-kernels of 4", work.taps));
        }
        work.check(work.taps / Self::WINDOW, 0..=Self::WINDOW as i64 - 1)
    }

    /// Each pass reads the sums of the last from one block of outputs and writes them to another.
    fn workspace_bytes(&self, shape: &Shape) -> u64 {
        let outputs = Work::read(shape, self.grouping(), Row::WORDS).map_or(0, |work| work.outputs);
        outputs * CHANNELS as u64 * self.partials.size() + Self::SPARE_BYTES
    }

    fn basis(&self) -> Basis {
        Basis::Model
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let work = Work::read(shape, self.grouping(), Row::WORDS).ok()?;
        let times = work.passes().enumerate().map(|(index, pass)| {
            let loads = pass.loads(|n| self.row_cycles(n, work.in_stride as u64, index == 0));
            self.pass_time(loads.max().unwrap_or(0), work.workers)
        });
        Some(self.cost(work.blocks.groups, work.taps / Self::WINDOW, work.outputs, times.sum()))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let work = Work::read(vertex, self.grouping(), Row::WORDS).map_err(Fault::Failed)?;
        with_operands(vertex, |Operands { input, weights, out, mut rounding }| {
            let inputs = input.chunks_exact(work.inputs as usize * CHANNELS);
            let mut sub_kernels =
                weights.chunks_exact((Self::WINDOW * work.grouping.product()) as usize);
            for (input, out) in inputs.zip(out.chunks_exact_mut(work.outputs as usize * CHANNELS)) {
                for (pass, weights) in work.passes().zip(&mut sub_kernels) {
                    vectorised(
                        #[inline(always)]
                        || match self.groups {
                            4 => sweep::<1>(&pass, input, weights, out),
                            2 => sweep::<2>(&pass, input, weights, out),
                            _ => sweep::<4>(&pass, input, weights, out),
                        },
                    );
                    if let Some(rounding) = &mut rounding {
                        rounding.round_in_place(out);
                    }
                }
            }
        });
        Ok(())
    }
}

pub(super) fn family() -> Family {
    let summary = "Convolves f16 blocks of four channels, four kernel positions at a time. f16 \
                   partials are rounded after each four.";
    Family::new("ConvSlic", summary, |given| {
        let partials = arguments::float(given[0])?;
        let chains = arguments::choice("a number of chains", given[1], &[("2", 2), ("4", 4)])?;
        let choices = [("1", 1), ("2", 2), ("4", 4)];
        let groups = arguments::choice("a number of groups", given[2], &choices)?;
        if (partials, chains) == (F32, 4) {
            return Err("four chains need f16 partials".into());
        }
        Ok(Arc::new(Slic { partials, chains, groups }))
    })
    .parameter("partials type", "f32")
    .parameter("chains", "2")
    .parameter("groups", "4")
    .cost(
        "For each sub-kernel and block, about 17 worker cycles, then for each row of n about \
         13 + (4/chains)(9 + stride × n) (PopLibs).",
    )
}
