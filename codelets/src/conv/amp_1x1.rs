//! `ConvAmp1x1`: a convolution with one kernel position, on the AMP units.
//!
//! A block has all the input channels that a unit holds, and each worker has at most one row.
//! The first input block overwrites the partials, so they need no clearing.
//!
//! Not modelled: 128-bit weight loads, and the units' adder, which is wider than f32.

use std::sync::Arc;

use ipusim_vertex::DType::{F16, F32};
use ipusim_vertex::{Basis, Codelet, Family, Fault, Kind, Shape, Signature, Vertex};

use super::kernel::{KernelWindow, multiply};
use super::work::{Work, fields};
use super::{Amp, Blocks, Row};

// Tile cycles of the supervisor, from PopLibs.
const ENTRY: u64 = 50;
const PER_GROUP: u64 = 23;
const PER_FURTHER_IN_BLOCK: u64 = 16;
const PER_OUT_BLOCK: u64 = 19;
const PER_PASS: u64 = 6;
const BETWEEN_PASSES: u64 = 14;
/// Workers that keep their state between passes set it up once, and once for each input block.
const RETAINED_ENTRY: u64 = 48;
const RETAINED_PER_IN_BLOCK: u64 = 12;

/// The vertex for 8-bit floats is other code, which loops over the input blocks innermost.
const F8_ENTRY: u64 = 46;
const F8_PER_GROUP: u64 = 21;
const F8_PER_OUT_BLOCK: u64 = 69;
const F8_PER_PASS: u64 = 108;
/// Its workers' cycles to start, and those that the first pass saves by loading no partials.
const F8_WORKER_ENTRY: u64 = 17;
const F8_FIRST_SAVING: u64 = 5;

/// The codelet `ConvAmp1x1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Amp1x1(pub Amp);

impl Amp1x1 {
    /// The tile cycles of the workers' part of a pass over the first input block, and over a
    /// later one. `lens` has the length of each worker's row.
    pub fn pass_times(self, lens: impl Iterator<Item = u64> + Clone) -> [u64; 2] {
        [1, 0].map(|first| Amp::wait(lens.clone().map(|n| self.worker(n, first)), BETWEEN_PASSES))
    }

    /// The tile cycles of a vertex with these [`Amp1x1::pass_times`].
    pub fn cost(self, blocks: Blocks, [first, later]: [u64; 2]) -> u64 {
        let Self(amp) = self;
        if amp.input.is_f8() {
            let passes = first
                + (blocks.inputs - 1) * later
                + blocks.inputs * (F8_PER_PASS + amp.load_cycles());
            let block = F8_PER_OUT_BLOCK + amp.passes() * passes;
            return F8_ENTRY + blocks.groups * (F8_PER_GROUP + blocks.outputs * block);
        }
        let in_block = |time: u64| {
            blocks.outputs * (PER_OUT_BLOCK + amp.passes() * (PER_PASS + amp.load_cycles() + time))
        };
        let further = (blocks.inputs - 1) * (PER_FURTHER_IN_BLOCK + in_block(later));
        let retained = RETAINED_ENTRY + RETAINED_PER_IN_BLOCK * blocks.groups * blocks.inputs;
        // The first block takes a cycle to set the flag that clears.
        let group = PER_GROUP + in_block(first + 1) + further;
        ENTRY + u64::from(self.retains_state()) * retained + blocks.groups * group
    }

    fn retains_state(self) -> bool {
        self.0.input == F16 && (self.0.partials == F32 || self.0.units > 8)
    }

    /// The worker cycles for a row of `n`; `first` is 1 on the first input block (PopLibs).
    /// Rows of one and two have code of their own, as they never fill the pipeline.
    fn worker(self, n: u64, first: u64) -> u64 {
        if self.0.input.is_f8() {
            return F8_WORKER_ENTRY + self.0.f8_row_cycles(n) - first * n.min(1) * F8_FIRST_SAVING;
        }
        let streaming = n * self.0.cycles_per_position();
        if self.retains_state() {
            // It saves loading the first partials.
            return [14, 25, 34].get(n as usize).copied().unwrap_or(18 + streaming) - 2 * first;
        }
        let stores = self.0.units / self.0.partials.vector_width();
        let clearing = first * (2 + n * stores);
        match (self.0.input, n) {
            (_, 0) => 24,
            (F16, 1 | 2) => 38 + n + clearing,
            (F16, _) => 29 + streaming + clearing,
            (_, 1 | 2) => 48 - n + clearing,
            _ => 22 + streaming + clearing,
        }
    }

    fn work<'a>(self, shape: &Shape<'a>) -> Result<Work<'a>, String> {
        Work::read(shape, self.0.grouping(Amp::depth(self.0.input)), Row::WORDS)
    }
}

impl Codelet for Amp1x1 {
    fn signature(&self) -> Signature {
        let fields = fields(self.0.input, self.0.partials, "Each worker's number of rows: 0 or 1.");
        Signature::new(format!("ConvAmp1x1<{}>", self.0.arguments()), Kind::Supervisor, fields)
            .apart(super::IN, super::OUT)
            .interleaved(super::OUT)
            .code_bytes(800)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        let work = self.work(shape)?;
        if work.taps != 1 || work.lists().any(|rows| rows.len() > 1) {
            return Err(
                "it takes one kernel position and one row a worker: use `ConvAmpNx1`".into()
            );
        }
        work.check(1, 0..=0)
    }

    fn basis(&self) -> Basis {
        Basis::Silicon
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let work = self.work(shape).ok()?;
        Some(self.cost(work.blocks, self.pass_times(work.loads(|n| n))))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let work = self.work(vertex).map_err(Fault::Failed)?;
        multiply(vertex, &work, KernelWindow::POINT);
        Ok(())
    }
}

pub(super) fn family() -> Family {
    let summary = "Multiplies blocks of 32 f8, 16 f16 or 8 f32 input channels by one kernel position, on \
                   the AMP units. f16 partials are rounded after each block.";
    let family =
        Family::new("ConvAmp1x1", summary, |given| Ok(Arc::new(Amp1x1(Amp::parse(given)?))));
    Amp::with_parameters(family).cost(
        "For each block of weights, 4 tile cycles a unit to load it, 4 (f8, f16) or 8 (f32) for each \
         position, and about 140 more, or 300 for f8 (PopLibs).",
    )
}
