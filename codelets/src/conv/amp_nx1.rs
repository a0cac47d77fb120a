//! `ConvAmpNx1`: a convolution with any kernel, on the AMP units.
//!
//! When a block has fewer input channels than a unit holds, a pass takes in two or four rows of
//! the kernel at once, so the number of kernel rows is a multiple of that *height*.
//!
//! Not modelled: 128-bit weight loads, and the units' adder, which is wider than f32.

use std::sync::Arc;

use ipusim_vertex::DType::{F16, F32, I32, U32};
use ipusim_vertex::{Basis, Codelet, Family, Fault, Field, Kind, Shape, Signature, Vertex};

use super::kernel::{KernelWindow, multiply};
use super::work::{Work, fields};
use super::{Amp, Blocks, IN_ROW_STRIDE, KERNEL_INNER, Row, clear_cycles, count};

// Tile cycles of the supervisor, from PopLibs.
const ENTRY: u64 = 188;
const ENTRY_WITH_F16_PARTIALS: u64 = 194;
const PER_GROUP: u64 = 17;
const PER_CLEAR: u64 = 23;
const PER_IN_BLOCK: u64 = 14;
const PER_OUT_BLOCK: u64 = 14;
const PER_KERNEL_ROW: u64 = 14;
const PER_KERNEL_POSITION: u64 = 12;
/// Finding the weights of a pass whose height is 1, 2 or 4.
const PER_PASS: [u64; 3] = [18, 49, 63];
const BETWEEN_PASSES: u64 = 9;
/// Worker cycles to find a list; one more with f16 partials.
const WORKER_ENTRY: u64 = 17;

/// The vertex for 8-bit floats is other code. These are its supervisor's cycles.
const F8_ENTRY: u64 = 83;
const F8_PER_GROUP: u64 = 37;
const F8_PER_OUT_BLOCK: u64 = 58;
const F8_PER_BLOCK_PAIR: u64 = 61;
const F8_PER_KERNEL_ROW: u64 = 50;
const F8_PER_PASS: u64 = 86;
/// Its workers' cycles to find each row.
const F8_PER_ROW: u64 = 16;

/// The codelet `ConvAmpNx1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AmpNx1 {
    /// Its types and units.
    pub amp: Amp,
    /// The input channels in a block: all, half or a quarter of what a unit holds.
    pub in_channels: u64,
}

impl AmpNx1 {
    /// The kernel rows that one pass takes in.
    pub fn height(self) -> u64 {
        Amp::depth(self.amp.input) / self.in_channels
    }

    /// The worker cycles for a row of `n` (PopLibs). One or two never fill the pipeline.
    pub fn row_cycles(self, n: u64) -> u64 {
        if self.amp.input.is_f8() && n > 0 {
            return F8_PER_ROW + self.amp.f8_row_cycles(n);
        }
        let (short, overhead) =
            if self.amp.input == F32 { ([0, 27, 38], 15) } else { ([0, 23, 27], 16) };
        short.get(n as usize).copied().unwrap_or(overhead + n * self.amp.cycles_per_position())
    }

    /// The tile cycles of the workers' part of a pass, given each one's [`AmpNx1::row_cycles`].
    pub fn pass_time(self, loads: impl Iterator<Item = u64>) -> u64 {
        let entry = WORKER_ENTRY + u64::from(self.amp.partials == F16);
        Amp::wait(loads.map(|load| entry + load), BETWEEN_PASSES)
    }

    /// The tile cycles of one block of weights, whose passes are `outer` rows of `inner` and have
    /// a sum of [`AmpNx1::pass_time`]s of `time`.
    pub fn kernel_time(self, outer: u64, inner: u64, time: u64) -> u64 {
        if self.amp.input.is_f8() {
            let passes = outer * inner * (F8_PER_PASS + self.amp.load_cycles()) + time;
            return outer * F8_PER_KERNEL_ROW + self.amp.passes() * passes;
        }
        let pass = self.amp.load_cycles() + PER_PASS[self.height().ilog2() as usize];
        let position = PER_KERNEL_POSITION + self.amp.passes() * pass;
        outer * (PER_KERNEL_ROW + inner * position) + self.amp.passes() * time
    }

    /// The tile cycles to clear one block of `outputs` positions.
    pub fn clear_time(self, outputs: u64, workers: u64) -> u64 {
        clear_cycles(self.amp.partials, outputs * self.amp.out_channels, workers)
    }

    /// The tile cycles of a vertex with this [`AmpNx1::kernel_time`] and [`AmpNx1::clear_time`].
    pub fn cost(self, blocks: Blocks, kernel: u64, clear: u64) -> u64 {
        if self.amp.input.is_f8() {
            let block = F8_PER_OUT_BLOCK + clear + blocks.inputs * (F8_PER_BLOCK_PAIR + kernel);
            return F8_ENTRY + blocks.groups * (F8_PER_GROUP + blocks.outputs * block);
        }
        let entry = if self.amp.partials == F16 { ENTRY_WITH_F16_PARTIALS } else { ENTRY };
        let products = blocks.inputs * (PER_IN_BLOCK + blocks.outputs * (PER_OUT_BLOCK + kernel));
        entry + blocks.groups * (PER_GROUP + blocks.outputs * (PER_CLEAR + clear) + products)
    }

    fn work<'a>(self, shape: &Shape<'a>) -> Result<(Work<'a>, KernelWindow), String> {
        let window = KernelWindow {
            height: self.height() as usize,
            width: shape.state::<u32>(KERNEL_INNER) as usize,
            row_stride: shape.state::<i32>(IN_ROW_STRIDE).into(),
        };
        Ok((Work::read(shape, self.amp.grouping(self.in_channels), Row::WORDS)?, window))
    }
}

impl Codelet for AmpNx1 {
    fn signature(&self) -> Signature {
        let lists = "The number of rows of each worker, for each pass in turn.";
        let mut fields = fields(self.amp.input, self.amp.partials, lists);
        fields.extend([
            Field::state("kernel_inner", U32).or(1.0).doc("The positions in a row of the kernel."),
            (Field::state("in_row_stride", I32).or(1.0))
                .doc("The input positions between the kernel rows of one pass."),
        ]);
        let name = format!("ConvAmpNx1<{}, {}>", self.amp.arguments(), self.in_channels);
        Signature::new(name, Kind::Supervisor, fields)
            .apart(super::IN, super::OUT)
            .interleaved(super::OUT)
            .code_bytes(1400)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        let (work, KernelWindow { height, width, row_stride }) = self.work(shape)?;
        if !work.taps.is_multiple_of((height * width) as u64) {
            let taps = work.taps;
            return Err(format!(
                "{taps} kernel positions are not whole sets of {height} × {width}"
            ));
        }
        work.check(work.taps / self.height(), 0..=(height as i64 - 1) * row_stride)
    }

    fn basis(&self) -> Basis {
        Basis::Silicon
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let (work, window) = self.work(shape).ok()?;
        let time = work.passes().map(|pass| self.pass_time(pass.loads(|n| self.row_cycles(n))));
        let inner = window.width as u64;
        let kernel = self.kernel_time(work.taps / self.height() / inner, inner, time.sum());
        Some(self.cost(work.blocks, kernel, self.clear_time(work.outputs, work.workers)))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let (work, window) = self.work(vertex).map_err(Fault::Failed)?;
        multiply(vertex, &work, window);
        Ok(())
    }
}

pub(super) fn family() -> Family {
    let summary = "Convolves with any kernel on the AMP units, one pass for each 32 f8, 16 f16 or 8 f32 \
                   inputs. f16 partials are rounded after each pass.";
    let family = Family::new("ConvAmpNx1", summary, |given| {
        let (amp, in_channels) = (Amp::parse(given)?, count(given[4])?);
        let [all, half, quarter] = [1, 2, 4].map(|height| Amp::depth(amp.input) / height);
        if ![all, half, quarter].contains(&in_channels) {
            return Err(format!("it takes {all}, {half} or {quarter} input channels"));
        }
        Ok(Arc::new(AmpNx1 { amp, in_channels }))
    });
    Amp::with_parameters(family).parameter("in channels", "16").cost(
        "For each pass, 4 tile cycles a unit to load weights, 4 (f8, f16) or 8 (f32) for each position, \
         16 worker cycles for each row (31 for f8), and about 140 more; and the partials are cleared (PopLibs).",
    )
}
