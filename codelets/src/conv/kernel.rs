//! The arithmetic of the convolution vertices on the host.
//!
//! It vectorises across output channels and interleaves positions, and never splits a sum, so the
//! bits are those of plain `mul_add` loops on any host.

use std::cell::RefCell;

use ipusim_vertex::{DType, Kernels, Rounding, Vector, Vertex};

use super::padding::spreads_nan;
use super::work::{Work, WorkLists};
use super::{IN, OUT, WEIGHTS};
use crate::simd::{for_kernels, transpose};

/// With AVX-512 a position's sums are one register, and eight keep both its multipliers busy.
const AVX512_STEPS: usize = 8;
/// Fewer blocks of one channel are not worth putting side by side.
const LEAST_REGROUPED: u64 = 3;

/// A vertex's operands in f32, with its partials cleared.
pub(super) struct Operands<'a> {
    pub input: &'a [f32],
    pub weights: &'a [f32],
    pub out: &'a mut [f32],
    /// Present if the partials are f16.
    pub rounding: Option<&'a mut Rounding>,
}

#[derive(Default)]
struct Scratch {
    /// The weights of one pass, with output channels innermost.
    panel: Vec<f32>,
    /// The first element of the output and of the input, for each step of each pass.
    steps: Vec<[usize; 2]>,
    /// Where the steps of each pass end.
    ends: Vec<usize>,
    /// What those two were made from, which most vertices share with the one before.
    sizes: [i64; 5],
    lists: WorkLists,
}

thread_local! {
    pub(super) static WIDENED: RefCell<[Vec<f32>; 3]> = RefCell::default();
    static SCRATCH: RefCell<Scratch> = RefCell::default();
    /// The weights and the partials of a vertex whose channels are put side by side.
    static REGROUPED: RefCell<[Vec<f32>; 2]> = RefCell::default();
}

pub(super) fn grown(buffer: &mut Vec<f32>, len: usize) -> &mut [f32] {
    if buffer.len() < len {
        buffer.resize(len, 0.0);
    }
    &mut buffer[..len]
}

pub(super) fn widened<'a>(from: Vector<'a>, buffer: &'a mut Vec<f32>) -> &'a [f32] {
    from.as_f32(grown(buffer, if from.dtype() == DType::F32 { 0 } else { from.len() }))
}

/// Runs `kernel` on the vertex's operands, and stores the partials that it leaves.
pub(super) fn with_operands(vertex: &mut Vertex, mut kernel: impl FnMut(Operands)) {
    let (input, weights) = (vertex.input(IN, 0), vertex.input(WEIGHTS, 0));
    let ([stored], rounding) = vertex.outputs([(OUT, 0)]);
    let has_spread = WIDENED.with_borrow_mut(|[wide_input, wide_weights, wide_out]| {
        let (input, weights) = (widened(input, wide_input), widened(weights, wide_weights));
        let mut run = |out: &mut [f32], rounding: Option<&mut Rounding>| {
            out.fill(0.0);
            kernel(Operands { input, weights, out, rounding });
            spreads_nan([input, weights], out, &mut kernel)
        };
        if stored.as_vector().dtype() == DType::F32 {
            return run(stored.into_slice(), None);
        }
        let out = grown(wide_out, stored.len());
        let has_spread = run(out, Some(rounding));
        stored.write_f32(out, rounding);
        has_spread
    });
    if has_spread {
        vertex.report_spread_nan();
    }
}

/// How one pass takes in several kernel rows at once.
#[derive(Clone, Copy)]
pub(super) struct KernelWindow {
    /// The kernel rows in a pass.
    pub height: usize,
    /// The kernel positions in a row.
    pub width: usize,
    /// The input positions from one row to the next.
    pub row_stride: i64,
}

impl KernelWindow {
    /// A pass for each kernel position.
    pub const POINT: Self = Self { height: 1, width: 1, row_stride: 0 };
}

/// Computes a vertex whose blocks hold one convolution group. f16 partials are rounded after
/// each pass.
pub(super) fn multiply(vertex: &mut Vertex, work: &Work, window: KernelWindow) {
    let is_one_wide = work.grouping.outputs == 1 && work.blocks.outputs >= LEAST_REGROUPED;
    with_operands(vertex, |operands| match is_one_wide && operands.rounding.is_none() {
        true => side_by_side(operands, work, window),
        false => across_channels(operands, work, window),
    });
}

/// Blocks of one output channel leave nothing to vectorise across, so this puts several into one.
fn side_by_side(Operands { input, weights, out, .. }: Operands, work: &Work, window: KernelWindow) {
    let (channels, positions) = (work.blocks.outputs as usize, work.outputs as usize);
    let (lanes, row) = (if channels > 8 { 16 } else { 8 }, work.grouping.inputs as usize);
    let mut wide = *work;
    (wide.grouping.outputs, wide.blocks.outputs) = (lanes as u64, channels.div_ceil(lanes) as u64);
    // The weights of one channel, and the channels of all the groups with their padding.
    let each = (work.blocks.inputs * work.taps) as usize * row;
    let padded = (work.blocks.groups * wide.blocks.outputs) as usize * lanes;
    let place = |channel: usize| {
        let own = channel / channels * channels.next_multiple_of(lanes) + channel % channels;
        (own / lanes * lanes, own % lanes)
    };
    REGROUPED.with_borrow_mut(|[wide_weights, wide_out]| {
        let wide_weights = grown(wide_weights, padded * each);
        let wide_out = grown(wide_out, padded * positions);
        wide_out.fill(0.0);
        if !channels.is_multiple_of(lanes) {
            // Its sums are dropped, but what was left here could be subnormal, and so slow.
            wide_weights.fill(0.0);
        }
        for (channel, from) in weights.chunks_exact(each).enumerate() {
            let (block, lane) = place(channel);
            let to = wide_weights[block * each + lane * row..].chunks_mut(lanes * row);
            to.zip(from.chunks_exact(row)).for_each(|(to, from)| to[..row].copy_from_slice(from));
        }
        let operands = Operands { input, weights: wide_weights, out: wide_out, rounding: None };
        across_channels(operands, &wide, window);
        for (channel, to) in out.chunks_exact_mut(positions).enumerate() {
            let (block, lane) = place(channel);
            let from = wide_out[block * positions..].chunks_exact(lanes);
            to.iter_mut().zip(from).for_each(|(to, from)| *to = from[lane]);
        }
    });
}

fn across_channels(operands: Operands, work: &Work, window: KernelWindow) {
    SCRATCH.with_borrow_mut(|scratch| {
        let (i, o) = (work.grouping.inputs as usize, work.grouping.outputs as usize);
        let sizes = [i as i64, o as i64, work.in_stride, work.out_stride, work.workers as i64];
        if scratch.sizes != sizes || !work.has_lists(&scratch.lists) {
            (scratch.sizes, scratch.lists) = (sizes, work.own_lists());
            scratch.steps.clear();
            scratch.ends.clear();
            for pass in work.passes() {
                pass.steps().for_each(|(out, input)| scratch.steps.push([out * o, input * i]));
                scratch.ends.push(scratch.steps.len());
            }
        }
        match o.trailing_zeros() {
            4.. => in_lanes::<16, 6>(operands, work, window, scratch),
            3 => in_lanes::<8, 8>(operands, work, window, scratch),
            1 | 2 => in_lanes::<2, 6>(operands, work, window, scratch),
            0 => in_lanes::<1, 8>(operands, work, window, scratch),
        }
    });
}

/// Works on `LANES` output channels of `STEPS` positions at a time: as many sums as leave room for
/// the weights in sixteen registers.
fn in_lanes<const LANES: usize, const STEPS: usize>(
    Operands { input, weights, out, mut rounding }: Operands,
    work: &Work,
    window: KernelWindow,
    Scratch { panel, steps, ends, .. }: &mut Scratch,
) {
    let (i, o) = (work.grouping.inputs as usize, work.grouping.outputs as usize);
    let (in_blocks, out_blocks) = (work.blocks.inputs as usize, work.blocks.outputs as usize);
    let (in_block, taps) = (work.inputs as usize * i, work.taps as usize);
    // With one kernel position and nothing to round, a sum stays in registers over all the blocks.
    let (rounds, depth, weight_step, input_step) = if taps == 1 && rounding.is_none() {
        (1, in_blocks, o * i, in_block as isize)
    } else {
        (in_blocks, window.height, window.width * o * i, window.row_stride as isize * i as isize)
    };
    let (panel, _) = grown(panel, depth * i * LANES).as_chunks_mut::<LANES>();
    let blocks = out.chunks_exact_mut(work.outputs as usize * o);
    for_kernels(
        #[inline(always)]
        |kernels| {
            for (block, out) in blocks.enumerate() {
                for round in 0..rounds {
                    let input_start = (block / out_blocks * in_blocks + round) * in_block;
                    let mut first_step = 0;
                    for (pass, &end) in ends.iter().enumerate() {
                        let steps = &steps[std::mem::replace(&mut first_step, end)..end];
                        if steps.is_empty() {
                            continue;
                        }
                        let row = pass / window.width * window.height;
                        let tap = row * window.width + pass % window.width;
                        let weights =
                            &weights[((block * in_blocks + round) * taps + tap) * o * i..];
                        for lane in (0..o).step_by(LANES) {
                            for (layer, panel) in panel.chunks_exact_mut(i).enumerate() {
                                transpose(
                                    kernels,
                                    &weights[layer * weight_step + lane * i..],
                                    panel,
                                );
                            }
                            let pass = Pass { panel, input, input_start, input_step, channels: i };
                            match kernels {
                                Kernels::Avx512 => {
                                    pass.run::<AVX512_STEPS>(&mut out[lane..], steps)
                                }
                                _ => pass.run::<STEPS>(&mut out[lane..], steps),
                            }
                        }
                        if let Some(rounding) = &mut rounding {
                            rounding.round_in_place(out);
                        }
                    }
                }
            }
        },
    );
}

/// Weights that are loaded, and the inputs that they meet.
struct Pass<'a, const LANES: usize> {
    /// Layers of `channels` rows.
    panel: &'a [[f32; LANES]],
    input: &'a [f32],
    input_start: usize,
    /// The elements from one layer's input to the next's.
    input_step: isize,
    channels: usize,
}

impl<const LANES: usize> Pass<'_, LANES> {
    #[inline(always)]
    fn run<const STEPS: usize>(&self, out: &mut [f32], steps: &[[usize; 2]]) {
        let steps = self.in_batches::<STEPS>(out, steps);
        let steps = self.in_batches::<4>(out, steps);
        let steps = self.in_batches::<2>(out, steps);
        self.in_batches::<1>(out, steps);
    }

    /// Does whole batches of `N` steps, and gives back the rest.
    #[inline(always)]
    fn in_batches<'s, const N: usize>(
        &self,
        out: &mut [f32],
        steps: &'s [[usize; 2]],
    ) -> &'s [[usize; 2]] {
        let (batches, rest) = steps.as_chunks::<N>();
        for batch in batches {
            let mut sums = [[0.0; LANES]; N];
            for step in 0..N {
                sums[step].copy_from_slice(&out[batch[step][0]..][..LANES]);
            }
            let mut start = self.input_start;
            for layer in self.panel.chunks_exact(self.channels) {
                let mut inputs = [&self.input[..0]; N];
                for step in 0..N {
                    let first = start.wrapping_add(batch[step][1]);
                    inputs[step] = &self.input[first..][..layer.len()];
                }
                for (channel, weights) in layer.iter().enumerate() {
                    for step in 0..N {
                        let input = inputs[step][channel];
                        for lane in 0..LANES {
                            sums[step][lane] = input.mul_add(weights[lane], sums[step][lane]);
                        }
                    }
                }
                start = start.wrapping_add_signed(self.input_step);
            }
            for step in 0..N {
                out[batch[step][0]..][..LANES].copy_from_slice(&sums[step]);
            }
        }
        rest
    }
}
