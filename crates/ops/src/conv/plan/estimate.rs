//! The planner's guess at the cycles and the memory of the fullest tile. Its constants are
//! those of PopLibs' planner.

use ipusim_codelets::conv::{Amp, Blocks, Slic};
use ipusim_codelets::reduce::add::ArraySource;
use ipusim_codelets::reduce::{ReduceAdd, accumulator_width};
use ipusim_vertex::DType::{self, F16};

use super::method::BlockCost;
use super::{MEBIBYTE, Method, Options, Pass, Plan, Serial, Splits, Target};
use crate::conv::axis::{Axis, len};
use crate::conv::geometry::{Geometry, PerAxis};
use crate::conv::transform::Transform;

/// Worker cycles around the loop of a cast.
const CAST_ENTRY: u64 = 26;
/// Tile cycles around the loop that slices or updates a tensor in each serial round.
const SLICE_ENTRY: u64 = 433;
/// Tile cycles around the loop that adds a round's result, and worker cycles for each vector.
const ADD_ENTRY: u64 = 359;
const ADD_PER_VECTOR: u64 = 3;
/// The bytes that a copy moves in a cycle at best.
const COPY_BYTES: u64 = 8;
/// Memory is allocated in elements of this size.
const MEMORY_ELEMENT_BYTES: u64 = 16 << 10;
/// A block of received partials may take less than one in so many of a tile's bytes.
const BLOCK_SHARE: u64 = 16;

/// The number of partials of each output that a stage of the reduction leaves, of `depth`.
pub(crate) fn next_depth(depth: u64) -> u64 {
    let stages = match depth {
        ..16 => return 1,
        16..125 => 2,
        _ => 3,
    };
    best_stage(depth, stages).0
}

/// The next depth, of the two that would make equal stages, and the sum of the stages' fan-ins.
fn best_stage(depth: u64, stages: u32) -> (u64, f64) {
    if stages == 1 {
        return (1, depth as f64);
    }
    let low = num_integer::nth_root(depth.pow(stages - 1), stages);
    let [down, up] = [low, low + 1]
        .map(|next| (next, depth as f64 / next as f64 + best_stage(next, stages - 1).1));
    if down.1 < up.1 { down } else { up }
}

/// Whether a tile that sums `arrays` arrays of `len` partials receives them as one block.
pub(crate) fn is_single_block(partials: DType, arrays: u64, len: u64, target: &Target) -> bool {
    let received = ((arrays - 1) * len * partials.size()).next_multiple_of(MEMORY_ELEMENT_BYTES);
    len.is_multiple_of(accumulator_width(partials))
        && received * BLOCK_SHARE < target.bytes_per_tile
}

/// A plan but for its parallel splits.
#[derive(Clone)]
pub(super) struct Candidate<'a> {
    transform: &'a Transform,
    pub geometry: &'a Geometry,
    pub method: Method,
    serial: Serial,
    field_grain: u64,
    joint: Option<Pass>,
    pub target: &'a Target,
    /// The number of grains along each axis, in one serial round.
    pub grains: Splits,
    /// The inputs of each axis that are read at all.
    used: PerAxis<u64>,
    moves: Moves,
}

/// The elements that are guessed to be copied into another layout.
#[derive(Clone, Copy, Default)]
struct Moves {
    operands: u64,
    output: u64,
    regrouped_weights: u64,
    regrouped_output: u64,
    /// Whether the operands' channels, and the output's, come in whole vectors.
    in_vectors: [bool; 2],
    /// The elements that a serial round slices out of the weights and the input.
    sliced: [u64; 2],
}

/// What depends on a tile's field, batch and kernel, for one channel of one group.
pub(super) struct Footprint {
    pub cost: BlockCost,
    inputs: u64,
    taps: u64,
    outputs: u64,
    zero_inputs: u64,
    zero_taps: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Estimate {
    pub cycles: u64,
    pub bytes: u64,
}

/// The convolution that was asked for.
#[derive(Clone, Copy)]
pub(super) struct Problem<'a> {
    pub is_matmul: bool,
    pub options: Options,
    pub target: &'a Target,
}

impl<'a> Candidate<'a> {
    /// `geometry` is what `transform` makes. A `joint` plan has its pass and its field grain.
    pub fn new(
        problem: Problem<'a>,
        (transform, geometry): &'a (Transform, Geometry),
        method: Method,
        serial: Serial,
        joint: Option<(Pass, u64)>,
    ) -> Self {
        let (grouping, axes) = (method.grouping(), &geometry.axes);
        let last = axes.len() - 1;
        // Two tiles must not share a word of the output.
        let pairs =
            geometry.dtype == F16 && grouping.outputs % 2 == 1 && axes[last].output % 2 == 0;
        let field_grain = joint.map_or(1 + u64::from(pairs), |(_, grain)| grain);
        let mut grains = Splits {
            groups: geometry.groups.div_ceil(grouping.groups),
            inputs: geometry.inputs.div_ceil(serial.inputs * grouping.inputs),
            batch: geometry.batch,
            outputs: geometry.outputs.div_ceil(serial.outputs * grouping.outputs),
            ..Splits::all(1)
        };
        for (index, axis) in axes.iter().enumerate() {
            (grains.kernel[index], grains.field[index]) = (axis.kernel, axis.output);
        }
        grains.field[last] = grains.field[last].div_ceil(field_grain);
        let used = axes.iter().map(|axis| axis.live().map_or(1, |live| len(&live.input))).collect();
        let (joint, target, moves) =
            (joint.map(|(pass, _)| pass), problem.target, Moves::default());
        let bare = Self {
            transform,
            geometry,
            method,
            serial,
            field_grain,
            joint,
            target,
            grains,
            used,
            moves,
        };
        Self { moves: bare.guess_moves(problem), ..bare }
    }

    fn guess_moves(&self, problem: Problem) -> Moves {
        let Self { transform, geometry, grains, serial, .. } = *self;
        let (grouping, pass) = (self.method.grouping(), problem.options.pass);
        let channels = [geometry.inputs, geometry.outputs];
        let padded = [
            geometry.inputs.next_multiple_of(grouping.inputs),
            geometry.outputs.next_multiple_of(grouping.outputs),
        ];
        let groups = grains.groups * grouping.groups;
        let over =
            |size: fn(&Axis) -> u64| groups * geometry.axes.iter().map(size).product::<u64>();
        let input = over(|axis| axis.input) * geometry.batch * padded[0];
        let weights = over(|axis| axis.kernel) * padded[0] * padded[1];
        let output = over(|axis| axis.output) * geometry.batch * padded[1];

        let is_update = pass == Some(Pass::TrainingWu);
        let is_layer = problem.is_matmul && pass.is_some();
        let (layer_apart, conv_update) = (is_layer && self.joint.is_none(), is_update && !is_layer);
        let odd = transform.swap != problem.is_matmul;
        let (expanded, folded) = (!transform.expand.is_empty(), !transform.fold.is_empty());
        let combined = transform.combine > 1;
        let input_moves = is_update
            || (odd || expanded || combined || padded[0] != channels[0])
            || (layer_apart && pass == Some(Pass::TrainingBwd));
        let weights_move =
            conv_update || odd || expanded || folded || combined || padded != channels;
        let output_moves = odd != conv_update
            || (folded || combined || padded[1] != channels[1])
            || (layer_apart && is_update);
        let (full, vector) = (Amp::depth(geometry.result_type()), geometry.dtype.vector_width());
        let transposed_later = pass == Some(Pass::TrainingFwd) && !is_layer;
        let only = |elements: u64, applies: bool| elements * u64::from(applies);
        Moves {
            operands: only(input, input_moves) + only(weights, weights_move),
            output: only(output, output_moves),
            regrouped_weights: only(
                weights,
                !weights_move && transposed_later && grouping.outputs % full != 0,
            ),
            regrouped_output: only(output, !output_moves && !is_layer && grouping.outputs != full),
            in_vectors: [channels[0] * channels[1], channels[1]].map(|n| n % vector == 0),
            sliced: [weights, only(input, serial.inputs > 1)].map(|n| n.div_ceil(serial.rounds())),
        }
    }

    /// No more than the cycles of any split.
    pub fn least_cycles(&self) -> u64 {
        let products = self
            .geometry
            .axes
            .iter()
            .map(|axis| axis.kernel as f64 * axis.output as f64 / axis.output_step() as f64);
        let Splits { groups, inputs, batch, outputs, .. } = self.grains;
        let steps = products.product::<f64>() * (groups * inputs * batch * outputs) as f64;
        let vertices = steps * self.method.least_cycles() / self.target.tiles as f64;
        self.serial.rounds() * (vertices as u64 + self.move_cost(self.target.tiles).cycles)
    }

    /// No more than the bytes of any split: its copies, or an even share of its weights and partials.
    pub fn least_bytes(&self) -> u64 {
        let (Splits { groups, inputs, kernel, outputs, .. }, grouping) =
            (self.grains, self.method.grouping());
        let channels = (groups * grouping.groups) as f64 * (outputs * grouping.outputs) as f64;
        let weights =
            kernel.iter().product::<u64>() * inputs * grouping.inputs * self.geometry.dtype.size();
        let partials = self.grains.positions() * self.method.partials().size();
        let share = channels * (weights + partials) as f64 / self.target.tiles as f64;
        (share as u64).saturating_sub(1).max(self.move_cost(self.target.tiles).bytes)
    }

    /// No more than the bytes of a tile with this footprint and so many blocks. Its inputs and
    /// partials have a fixed product, so their sum is least when they are equal.
    pub fn least_bytes_of(&self, footprint: &Footprint, blocks: u64) -> u64 {
        let channels = blocks as f64 * self.method.grouping().product() as f64;
        let (size, partial_size) = (self.geometry.dtype.size(), self.method.partials().size());
        let product = (footprint.inputs * size) as f64 * (footprint.outputs * partial_size) as f64;
        let bytes = (footprint.taps * size) as f64 * channels + 2.0 * (product * channels).sqrt();
        (bytes as u64).saturating_sub(1)
    }

    /// The rounds, and no more than the cycles that each spends on copies.
    pub fn rounds_and_least_moves(&self) -> (u64, u64) {
        (self.serial.rounds(), self.move_cost(self.target.tiles).cycles)
    }

    /// The most grains that a tile gets along each axis.
    pub fn tile(&self, splits: &Splits) -> Splits {
        let grains = &self.grains;
        Splits {
            groups: grains.groups.div_ceil(splits.groups),
            inputs: grains.inputs.div_ceil(splits.inputs),
            kernel: std::array::from_fn(|axis| grains.kernel[axis].div_ceil(splits.kernel[axis])),
            batch: grains.batch.div_ceil(splits.batch),
            field: std::array::from_fn(|axis| grains.field[axis].div_ceil(splits.field[axis])),
            outputs: grains.outputs.div_ceil(splits.outputs),
        }
    }

    /// `None` if the method cannot do such a tile.
    pub fn footprint(&self, splits: &Splits) -> Option<Footprint> {
        let axes = &self.geometry.axes;
        let mut tile = self.tile(splits);
        tile.field[axes.len() - 1] *= self.field_grain;
        let (mut inputs, mut padded_outputs, mut padded_taps) = (tile.batch, tile.batch, 1);
        for (index, axis) in axes.iter().enumerate() {
            let (outputs, taps) = (tile.field[index], tile.kernel[index]);
            let dilation = axis.input_step.unsigned_abs();
            let span = ((outputs - 1) * axis.stride as u64 + taps - 1) / dilation + 1;
            inputs *= span.min(self.used[index]);

            let window = self.method.window(index, axes.len());
            let ragged = (taps % window).max(axis.kernel / splits.kernel[index] % window);
            let zero_taps = (window - ragged) % window;
            let mut zeros = zero_taps * axis.kernel_step.unsigned_abs();
            if matches!(self.method, Method::Slic(_)) {
                let [low, high] = axis.dilated_inputs(&(0..axis.kernel), &(0..axis.output));
                let beyond = high - (axis.input as i64 - 1) * axis.input_step;
                zeros += (outputs - 1) * (dilation - 1) + ((-low).max(0) + beyond.max(0)) as u64;
            }
            padded_outputs = padded_outputs.saturating_mul(outputs + zeros);
            padded_taps *= taps + zero_taps;
        }
        let (taps, outputs) = (tile.kernel.iter().product(), tile.positions());
        let (zero_inputs, zero_taps) = (padded_outputs - outputs, padded_taps - taps);
        let cost = self.method.cost(self.geometry, &tile, self.target)?;
        let footprint = Footprint { cost, inputs, taps, outputs, zero_inputs, zero_taps };
        (zero_inputs <= u32::MAX.into()).then_some(footprint)
    }

    /// The estimate, unless its cycles are above the `limit` for a plan of so many bytes or more.
    pub fn estimate(
        &self,
        footprint: &Footprint,
        splits: &Splits,
        blocks: Blocks,
        limit: impl Fn(u64) -> Option<u64>,
    ) -> Option<Estimate> {
        let (grouping, target, rounds) =
            (self.method.grouping(), self.target, self.serial.rounds());
        let (size, partial_size) = (self.geometry.dtype.size(), self.method.partials().size());
        let groups = blocks.groups * grouping.groups;
        let in_channels = groups * blocks.inputs * grouping.inputs;
        let out_channels = blocks.outputs * grouping.outputs;
        let (input, zero_input) =
            (footprint.inputs * in_channels, footprint.zero_inputs * in_channels);
        let [weights, zero_weights] =
            [footprint.taps, footprint.zero_taps].map(|taps| taps * in_channels * out_channels);
        let partials = footprint.outputs * groups * out_channels;
        let mut bytes =
            (input + zero_input + weights + zero_weights) * size + partials * partial_size;
        let limit = limit(bytes)?;

        // Neighbours that want the same input listen to it together, on their shared bus.
        let shares_bus = splits.outputs.is_multiple_of(target.tiles_per_bus)
            && self.joint.is_none_or(|pass| pass == Pass::TrainingFwd);
        let rate = target.exchange_rate;
        let input_rate = rate * if shares_bus { target.tiles_per_bus } else { 1 };
        let mut cycles = footprint.cost.at(blocks)
            + ((input - input / splits.outputs + zero_input) * size).div_ceil(input_rate)
            + ((weights - weights / splits.positions() + zero_weights) * size).div_ceil(rate)
            + (partials * partial_size).div_ceil(rate)
            + self.link_cost(splits, [input * size, weights * size, partials * partial_size]);
        if cycles.saturating_mul(rounds) > limit {
            return None;
        }
        if matches!(self.method, Method::Slic(_)) {
            bytes += partials / blocks.groups * partial_size + Slic::SPARE_BYTES;
        }
        for part in [self.reduction_cost(partials, splits.depth()), self.move_cost(splits.tiles())]
        {
            (cycles, bytes) = (cycles + part.cycles, bytes.max(part.bytes));
        }
        let serial = self.serial_cost(partials.div_ceil(splits.depth()), splits.tiles());
        let cycles = (cycles + serial.cycles).saturating_mul(rounds);
        (cycles <= limit).then_some(Estimate { cycles, bytes: bytes + serial.bytes })
    }

    /// The cycles for a chip to get what other chips hold, given a tile's bytes of the input, the
    /// weights and the partials. Chips take consecutive tiles, so they cut the axes from the
    /// outermost on, and what does not vary along an axis is shared by the chips that cut it.
    fn link_cost(&self, splits: &Splits, [input, weights, partials]: [u64; 3]) -> u64 {
        let (tiles, chip) = (splits.tiles(), self.target.tiles_per_ipu);
        if tiles <= chip {
            return 0;
        }
        let axes = [
            (splits.groups, 0),
            (splits.positions(), weights),
            (splits.depth(), partials),
            (splits.outputs, input),
        ];
        let (mut ipus, mut bytes) = (tiles as f64 / chip as f64, 0.0);
        for (place, (parts, shared)) in axes.into_iter().enumerate() {
            let ways = ipus.min(parts as f64).max(1.0);
            // The tiles of a chip that share one copy get it together; but each has its own partials.
            let together = if place == 2 { 1.0 } else { parts as f64 / ways };
            bytes += shared as f64 * chip as f64 / together * (1.0 - 1.0 / ways);
            ipus /= ways;
        }
        (bytes / MEBIBYTE as f64 * self.target.link_cycles as f64) as u64
    }

    fn cast_cycles(&self, len: u64) -> u64 {
        let workers = self.target.workers;
        let needed = self.method.partials() != self.geometry.result_type();
        u64::from(needed) * workers * (CAST_ENTRY + len.div_ceil(workers).div_ceil(2))
    }

    /// Summing `len` partials a tile over `depth` tiles, after their first exchange.
    fn reduction_cost(&self, mut len: u64, mut depth: u64) -> Estimate {
        let (input, target) = (self.method.partials(), self.target);
        let keeps_partials = self.serial.inputs > 1;
        let mut cost = Estimate { cycles: 0, bytes: 0 };
        if depth == 1 && !keeps_partials {
            cost.cycles = self.cast_cycles(len);
        }
        while depth > 1 {
            let next = next_depth(depth);
            let arrays = depth.div_ceil(next);
            len = len.div_ceil(arrays);
            let output =
                if next == 1 && !keeps_partials { self.geometry.result_type() } else { input };
            let single = is_single_block(input, arrays, len, target);
            let source = if single { ArraySource::Single } else { ArraySource::List };
            cost.cycles += ReduceAdd { input, output, source }.cost(arrays, len, target.workers);
            cost.bytes = cost.bytes.max(len * arrays * input.size());
            if next > 1 {
                cost.cycles += (len * input.size()).div_ceil(target.exchange_rate);
            }
            depth = next;
        }
        cost
    }

    fn move_cost(&self, tiles: u64) -> Estimate {
        let (moves, size) = (&self.moves, self.geometry.dtype.size());
        let regroup_bytes = COPY_BYTES.min(self.method.grouping().outputs * size);
        let mut cost = Estimate { cycles: 0, bytes: 0 };
        for (elements, in_vectors, is_regroup) in [
            (moves.operands, moves.in_vectors[0], false),
            (moves.output, moves.in_vectors[1], false),
            (moves.regrouped_weights, moves.in_vectors[1], true),
            (moves.regrouped_output, moves.in_vectors[1], true),
        ] {
            if elements == 0 {
                continue;
            }
            // A copy spends one cycle in five on its loops, or two if it has ragged ends.
            let (bytes, useful) = (elements.div_ceil(tiles) * size, if in_vectors { 4 } else { 3 });
            cost.cycles += match is_regroup {
                true => (5 * bytes).div_ceil(useful * regroup_bytes),
                false => {
                    bytes.div_ceil(self.target.exchange_rate) + (5 * bytes).div_ceil(useful * size)
                }
            };
            cost.bytes = cost.bytes.max(2 * bytes);
        }
        cost
    }

    /// What one round adds, when a tile has `results` results.
    fn serial_cost(&self, results: u64, tiles: u64) -> Estimate {
        let (rounds, workers) = (self.serial.rounds(), self.target.workers);
        if rounds == 1 {
            return Estimate { cycles: 0, bytes: 0 };
        }
        let vector = self.geometry.dtype.vector_width();
        let slice = |len: u64| SLICE_ENTRY + workers * (len.div_ceil(workers) / vector);
        let sliced = self.moves.sliced.iter().filter(|&&len| len > 0);
        let slices: u64 = sliced.map(|len| slice(len.div_ceil(tiles))).sum();
        if self.serial.outputs > 1 {
            return Estimate { cycles: slices + slice(results.div_ceil(rounds)), bytes: 0 };
        }
        let partials = self.method.partials();
        let vectors = results.div_ceil(workers).div_ceil(partials.vector_width());
        let once = self.cast_cycles(results) + results / partials.vector_width();
        let cycles = slices + ADD_ENTRY + workers * ADD_PER_VECTOR * vectors + once / rounds;
        Estimate { cycles, bytes: results * partials.size() }
    }

    /// The plan with these splits, if the method can do its tiles.
    pub fn plan(&self, splits: Splits) -> Option<Plan> {
        let tile = self.tile(&splits);
        let blocks = Blocks::new(tile.groups, tile.inputs, tile.outputs);
        let estimate =
            self.estimate(&self.footprint(&splits)?, &splits, blocks, |_| Some(u64::MAX))?;
        let Self { method, serial, field_grain, joint, .. } = *self;
        let (transform, Estimate { cycles, bytes }) = (self.transform.clone(), estimate);
        Some(Plan {
            transform,
            method,
            splits,
            serial,
            field_grain,
            joint,
            estimate: cycles,
            bytes,
            is_bound: false,
        })
    }
}
