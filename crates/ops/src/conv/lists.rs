//! The work lists of one tile, from the equations of its axes.

use std::ops::Range;

use ipusim_codelets::conv::{Row, WorkLists};
use ipusim_diagnostic::{Result, diagnostic};

use super::axis::{Axis, Reach, len};
use super::geometry::PerAxis;
use super::rows::worker_rows;

/// The most rows in the work lists of one vertex, and the most positions in one of its blocks.
const MOST_ROWS: f64 = (1 << 24) as f64;
const MOST_POSITIONS: f64 = i32::MAX as f64;

/// One tile's part of a convolution, for one block of channels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Patch {
    pub batch: u64,
    pub axes: PerAxis<Axis>,
}

/// Work lists, and what their rows step by in the input and in the other operand that they name.
pub(crate) struct Lists {
    pub work: WorkLists,
    pub strides: [i32; 2],
}

impl Patch {
    /// Refuses a patch whose lists would be far larger than any tile.
    pub fn check(&self, workers: u64) -> Result<()> {
        let size =
            |of: fn(&Axis) -> u64| self.axes.iter().map(|axis| of(axis) as f64).product::<f64>();
        let (batch, last) = (self.batch as f64, &self.axes[self.axes.len() - 1]);
        let rows = batch * size(|axis| axis.output) / last.output as f64 + workers as f64;
        let positions = batch * size(|axis| axis.input).max(size(|axis| axis.output));
        if rows * size(|axis| axis.kernel) > MOST_ROWS || positions > MOST_POSITIONS {
            let error =
                diagnostic!(Limit, "one tile's share has more than 2^24 rows or 2^31 positions");
            return Err(error.with_help("use more tiles, or smaller operands").in_key("in"));
        }
        ipusim_region::spend((rows * size(|axis| axis.kernel)) as u64);
        Ok(())
    }

    /// Every kernel position of the first `axes` axes whose coordinates are multiples of `window`.
    fn taps(&self, axes: usize, window: impl Fn(usize) -> u64) -> Vec<PerAxis<Reach>> {
        self.axes[..axes].iter().enumerate().fold(vec![PerAxis::new()], |taps, (index, axis)| {
            let along = Vec::from_iter(
                (0..axis.kernel).step_by(window(index) as usize).map(|k| axis.outputs_of(k)),
            );
            let longer = |tap: &PerAxis<Reach>, reach| tap.iter().copied().chain([reach]).collect();
            taps.iter().flat_map(|tap| along.iter().map(move |&reach| longer(tap, reach))).collect()
        })
    }

    /// The output and the input position where a row starts, as the last axis counts from 0.
    /// Rows are numbered through the batch and what `outer` reaches.
    fn row_start(&self, outer: &[Reach], mut row: u64) -> [i64; 2] {
        let last = &self.axes[outer.len()];
        let (mut start, mut strides) = ([0; 2], [last.output as i64, last.input as i64]);
        for (reach, axis) in outer.iter().zip(&self.axes).rev() {
            let step = row % reach.count;
            row /= reach.count;
            start[0] += (reach.first + step * reach.step) as i64 * strides[0];
            start[1] += (reach.first_input as i64 + step as i64 * reach.input_step) * strides[1];
            strides = [strides[0] * axis.output as i64, strides[1] * axis.input as i64];
        }
        [0, 1].map(|side| start[side] + row as i64 * strides[side])
    }

    fn rows(&self, outer: &[Reach]) -> u64 {
        self.batch * outer.iter().map(|reach| reach.count).product::<u64>()
    }

    /// For each pass, which takes in `window` kernel positions along each axis, the outputs that
    /// it reaches, shared evenly and in order among the workers.
    pub fn by_output(&self, window: impl Fn(usize) -> u64, workers: u64) -> Lists {
        let (mut work, last) = (WorkLists::default(), self.axes.len() - 1);
        for tap in self.taps(last + 1, window) {
            let (outer, along) = (&tap[..last], tap[last]);
            for worker in 0..workers {
                work.push(worker_rows(self.rows(outer), along.count, workers, worker).map(
                    |(row, steps)| {
                        let [out, input] = self.row_start(outer, row);
                        let [own, input] = advanced(along, input, &steps);
                        Row { out: out as u32 + own, input, len: len(&steps) as u32 }.words()
                    },
                ));
            }
        }
        Lists { work, strides: strides(self.axes[last].outputs_of(0)) }
    }

    /// For each worker, its share of the kernel positions along the last axis that each output
    /// sums, for each kernel row in turn.
    pub fn by_tap(&self, workers: u64) -> Lists {
        let (mut work, last) = (WorkLists::default(), self.axes.len() - 1);
        let axis = &self.axes[last];
        let mut outputs = Vec::from_iter((0..axis.output).map(|o| (o, axis.taps_of(o))));
        outputs.retain(|(_, taps)| taps.count > 0);
        let width = outputs.iter().map(|(_, taps)| taps.count).max().unwrap_or(0);
        let kernel_rows = self.taps(last, |_| 1);
        for worker in 0..workers {
            let mut rows = Vec::new();
            for (kernel_row, outer) in (0..).zip(&kernel_rows) {
                let count = outputs.len() as u64;
                for (row, steps) in worker_rows(self.rows(outer) * count, width, workers, worker) {
                    let (o, along) = outputs[(row % count) as usize];
                    let steps = steps.start..steps.end.min(along.count);
                    if !steps.is_empty() {
                        let [out, input] = self.row_start(outer, row / count);
                        let [tap, input] = advanced(along, input, &steps);
                        let tap = kernel_row * axis.kernel as u32 + tap;
                        rows.push([out as u32 + o as u32, input, len(&steps) as u32, tap]);
                    }
                }
            }
            work.push(rows);
        }
        Lists { work, strides: strides(axis.taps_of(0)) }
    }
}

/// Where `steps` of `reach` start: in its own operand, and in a row of the input.
fn advanced(reach: Reach, input_row: i64, steps: &Range<u64>) -> [u32; 2] {
    let input = input_row + reach.first_input as i64 + steps.start as i64 * reach.input_step;
    [(reach.first + steps.start * reach.step) as u32, input as u32]
}

fn strides(reach: Reach) -> [i32; 2] {
    [reach.input_step as i32, reach.step as i32]
}
