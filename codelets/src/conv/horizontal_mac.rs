//! `ConvHorizontalMac`: a convolution by dot products along the input channels.
//!
//! It needs no AMP unit and pads nothing, so it suits products with very few outputs. PopLibs
//! charges f16 partials for the dot products of a list's first row only; here every row pays.
//!
//! Not modelled: the device keeps several sums within one dot product.

use std::sync::Arc;

use ipusim_vertex::DType::{self, F16, F32};
use ipusim_vertex::{Basis, Codelet, Family, Fault, Kind, Shape, Signature, Vertex};

use super::kernel::{KernelWindow, multiply};
use super::work::{Work, fields};
use super::{Blocks, Grouping, Row, clear_cycles, count, types};

// From PopLibs: tile cycles of the supervisor, then worker cycles.
const PER_GROUP: u64 = 23;
const PER_IN_BLOCK: u64 = 15;
const PER_OUT_BLOCK: u64 = 10;
const WORKER_ENTRY: u64 = 16;
const PER_KERNEL_POSITION: u64 = 16;
const PER_ROW: u64 = 19;
const PER_OUTPUT: u64 = 7;

/// The codelet `ConvHorizontalMac`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HorizontalMac {
    /// The type of inputs and weights.
    pub input: DType,
    /// The type of partials.
    pub partials: DType,
    /// The input channels in a block: even for f16.
    pub in_channels: u64,
}

impl HorizontalMac {
    /// Its grouping: the output channels in a block fill one word.
    pub fn grouping(self) -> Grouping {
        Grouping::new(1, self.in_channels, 4 / self.partials.size())
    }

    /// The worker cycles for a row of `n`.
    pub fn row_cycles(self, n: u64) -> u64 {
        PER_ROW + n * (PER_OUTPUT + self.dot_cycles())
    }

    /// The worker cycles for one dot product.
    pub fn dot_cycles(self) -> u64 {
        let channels = self.in_channels;
        // Whole vectors stream; anything else goes an element or a pair at a time (PopLibs).
        match (self.input, self.partials, channels % self.input.vector_width()) {
            (F32, _, 0) => 7 + channels,
            (F32, ..) => 7 + 2 * channels,
            (_, F32, 0) => 7 + channels / 4,
            (_, F32, _) => 7 + channels,
            (.., 0) => 11 + channels / 4,
            _ => 12 + channels,
        }
    }

    /// The tile cycles of a vertex with `taps` kernel positions and `outputs` positions, in which
    /// the [`HorizontalMac::row_cycles`] of the slowest worker add up to `load`.
    pub fn cost(self, blocks: Blocks, taps: u64, outputs: u64, load: u64, workers: u64) -> u64 {
        let entry = match (self.input, self.partials) {
            (F32, _) => 112,
            (_, F32) => 117,
            _ => 123,
        };
        let clear = clear_cycles(self.partials, outputs * self.grouping().outputs, workers);
        let time = workers * (WORKER_ENTRY + taps * PER_KERNEL_POSITION + load);
        let products = blocks.inputs * (PER_IN_BLOCK + blocks.outputs * (PER_OUT_BLOCK + time));
        entry + blocks.groups * (PER_GROUP + blocks.outputs * clear + products)
    }
}

impl Codelet for HorizontalMac {
    fn signature(&self) -> Signature {
        let Self { input, partials, in_channels } = *self;
        let lists = "The number of rows of each worker, for each kernel position in turn.";
        let name = format!("ConvHorizontalMac<{input}, {partials}, {in_channels}>");
        Signature::new(name, Kind::Supervisor, fields(input, partials, lists))
            .apart(super::IN, super::WEIGHTS)
            .code_bytes(700)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        let work = Work::read(shape, self.grouping(), Row::WORDS)?;
        work.check(work.taps, 0..=0)
    }

    fn basis(&self) -> Basis {
        Basis::Model
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let work = Work::read(shape, self.grouping(), Row::WORDS).ok()?;
        // Workers do not wait for each other between kernel positions.
        let mut loads = vec![0; work.workers as usize];
        for (list, load) in work.loads(|n| self.row_cycles(n)).enumerate() {
            loads[list % work.workers as usize] += load;
        }
        let load = loads.into_iter().max()?;
        Some(self.cost(work.blocks, work.taps, work.outputs, load, work.workers))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let work = Work::read(vertex, self.grouping(), Row::WORDS).map_err(Fault::Failed)?;
        multiply(vertex, &work, KernelWindow::POINT);
        Ok(())
    }
}

pub(super) fn family() -> Family {
    let summary = "Convolves by dot products along the input channels, into blocks of one output \
                   channel (two with f16 partials, which are rounded after each dot product).";
    Family::new("ConvHorizontalMac", summary, |given| {
        let ((input, partials), in_channels) = (types(given[0], given[1])?, count(given[2])?);
        if input == F16 && in_channels % 2 == 1 {
            return Err(format!("f16 takes an even number of channels, not {in_channels}"));
        }
        Ok(Arc::new(HorizontalMac { input, partials, in_channels }))
    })
    .parameter("in type", "f16")
    .parameter("partials type", "f32")
    .parameter("in channels", "16")
    .cost(
        "In worker cycles: 16 for each kernel position, 19 for each row, and for each output 14 \
         (18 with f16 partials) and 1 for each four f16 or one f32; more if the channels are not \
         whole vectors (PopLibs).",
    )
}
