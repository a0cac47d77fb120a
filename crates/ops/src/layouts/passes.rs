//! What an op does to every element of a tensor, and a guess at how long that takes one tile.
//!
//! The guesses only rank layouts. They use the vertices' own costs, on a block of simple shape.

use std::sync::Arc;

use ipusim_codelets::expression::Expression;
use ipusim_codelets::map::{Broadcast, Map};
use ipusim_codelets::reduce::{Operation, Spec, VertexKind, continuous, general, strided};
use ipusim_machine::{Bytes, Cycles, Machine};
use ipusim_vertex::DType;
use smallvec::SmallVec;

use super::copy_cycles;
use crate::reduce::{LEAST_JOB, LEAST_LONE_RUN, column_grain, is_shallow, sharing_runs};

/// The tile cycles of a compute set whose vertices have next to nothing to do.
const SMALL_SET: u64 = 250;

/// For each dimension of the tensor, whether an operand or a result moves along it.
pub(crate) type Dims = SmallVec<[bool; 8]>;

/// The dimensions of `shape` along which a tensor of the shape `own` moves when it is broadcast.
pub(crate) fn moving(own: &[u64], shape: &[u64]) -> Dims {
    let added = std::iter::repeat_n(false, shape.len() - own.len());
    added.chain(own.iter().map(|&len| len != 1)).collect()
}

/// One pass over every element.
#[derive(Clone)]
pub(crate) enum Pass {
    /// An expression, with the dimensions of each operand.
    Map(Arc<Expression>, Vec<Dims>),
    /// A reduction, with the type of its terms and the dimensions that it keeps.
    Reduce(Operation, DType, Dims),
}

/// A tile's part of one dimension.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub dim: usize,
    pub len: u64,
    /// The parts that the whole dimension is in.
    pub parts: u64,
    /// Whether the whole dimension ends in part of a vector.
    pub is_ragged: bool,
}

/// What a tile holds, from the innermost dimension outwards.
pub(super) type TileShape = SmallVec<[Side; 6]>;

impl Pass {
    /// An expression that an op spells itself, of operands whose types it has checked.
    pub fn map<const N: usize>(text: &str, operands: [(DType, &Dims); N]) -> Self {
        let expression = Expression::compile(text, &operands.map(|operand| operand.0), None);
        let expression = expression.expect("the op checked the types");
        Self::Map(Arc::new(expression), operands.map(|operand| operand.1.clone()).into())
    }

    pub(super) fn operands(&self) -> &[Dims] {
        match self {
            Self::Map(_, operands) => operands,
            Self::Reduce(.., kept) => std::slice::from_ref(kept),
        }
    }

    pub(super) fn with_dims(&self, change: impl Fn(&Dims) -> Dims) -> Self {
        match self {
            Self::Map(expression, operands) => {
                Self::Map(expression.clone(), operands.iter().map(change).collect())
            }
            Self::Reduce(operation, dtype, kept) => Self::Reduce(*operation, *dtype, change(kept)),
        }
    }

    /// The tile cycles for one block.
    pub(super) fn cycles(&self, machine: &Machine, block: &TileShape) -> u64 {
        match self {
            Self::Map(expression, operands) => {
                fetching(machine, expression, operands, block)
                    + mapping(machine, expression, operands, block)
            }
            &Self::Reduce(operation, dtype, ref kept) => {
                let output = if dtype.is_float() { DType::F32 } else { dtype };
                let spec = Spec { operation, input: dtype, output, update: false };
                reducing(machine, spec, kept, block) + combining(machine, spec, kept, block)
            }
        }
    }
}

/// The elements that something which moves along `dims` has in `sides`.
fn len_along(sides: &[Side], dims: &Dims) -> u64 {
    sides.iter().filter(|side| dims[side.dim]).map(|side| side.len).product()
}

fn volume(sides: &[Side]) -> u64 {
    sides.iter().map(|side| side.len).product()
}

/// The tiles that have a block.
fn tiles(block: &TileShape) -> u64 {
    block.iter().map(|side| side.parts).product()
}

/// The tiles that share each element of something which moves along `dims`.
fn sharers(block: &TileShape, dims: &Dims) -> u64 {
    block.iter().filter(|side| !dims[side.dim]).map(|side| side.parts).product()
}

/// A sync and the latency of an exchange. Both are shorter among the first few tiles.
fn superstep(machine: &Machine, block: &TileShape) -> Cycles {
    let last = tiles(block).min(machine.tiles_per_ipu().into()) as u32 - 1;
    let reach = machine.distance(0, machine.position(last));
    machine.sync_time(reach) + machine.exchange_latency_cycles() + Cycles(reach.0 / 2)
}

/// Receiving the operands that other tiles want too.
fn fetching(
    machine: &Machine,
    expression: &Expression,
    operands: &[Dims],
    block: &TileShape,
) -> u64 {
    let shared = operands.iter().zip(expression.operands());
    let shared = shared.filter(|(dims, _)| sharers(block, dims) > 1);
    let bytes: u64 = shared.map(|(dims, dtype)| len_along(block, dims) * dtype.size()).sum();
    // Some tile usually has a chunk of what it wants, and copies that.
    let copying = copy_cycles(machine, DType::F32, 1, 1, 0);
    let exchange = superstep(machine, block) + machine.exchange_time(Bytes(bytes));
    if bytes == 0 { 0 } else { exchange.0 + copying }
}

/// The vertices of a `map`, over regions as that op cuts them.
fn mapping(
    machine: &Machine,
    expression: &Arc<Expression>,
    operands: &[Dims],
    block: &TileShape,
) -> u64 {
    let sides: TileShape = block.iter().copied().filter(|side| side.len > 1).collect();
    let form = |dims: &Dims| match sides.first() {
        _ if !dims.contains(&true) => Broadcast::Scalar,
        _ if sides.iter().all(|side| dims[side.dim]) => Broadcast::Full,
        Some(side) if dims[side.dim] => Broadcast::Inner,
        _ => Broadcast::Outer,
    };
    // A region ends where an operand would change for the second time between moving and not.
    let changes = |dims: &Dims, sides: &[Side]| {
        sides.array_windows().filter(|[inner, outer]| dims[inner.dim] != dims[outer.dim]).count()
    };
    let is_region = |&len: &usize| operands.iter().all(|dims| changes(dims, &sides[..len]) < 2);
    let (region, others) = sides.split_at((0..=sides.len()).rfind(is_region).unwrap_or(0));
    let (regions, workers) = (volume(others), u64::from(machine.workers()));

    let (expression, broadcasts) = (expression.clone(), operands.iter().map(form).collect());
    let mut map =
        Map { expression, broadcasts, in_place: false, list: regions >= workers, by_rows: false };
    let each = [false, true].map(|by_rows| {
        map.by_rows = by_rows;
        map.cost(
            [(volume(region), |operand: usize| len_along(region, &operands[operand]))],
            workers,
        )
    });
    regions * each[0].min(each[1])
}

/// The first stage of a reduction.
fn reducing(machine: &Machine, spec: Spec, kept: &Dims, block: &TileShape) -> u64 {
    let (workers, vector) = (u64::from(machine.workers()), spec.input.vector_width());
    let (len, columns) = (volume(block), len_along(block, kept));
    let rows = len / columns;
    let sides: TileShape = block.iter().copied().filter(|side| side.len > 1).collect();
    let Some(innermost) = sides.chunk_by(|a, b| kept[a.dim] == kept[b.dim]).next() else {
        return 0;
    };
    let (run, has) = (volume(innermost), |kind| spec.operation.has_vertex(kind, spec.output));
    // The pass that combines what several workers made of one job.
    let of_parts = Spec { operation: spec.operation.on_partials(), input: spec.output, ..spec };

    if run == rows && !kept[innermost[0].dim] && has(VertexKind::Continuous) {
        if columns > 1 {
            return sharing_runs(spec, (columns, rows), workers).0;
        }
        let [part, parts] = [(spec, rows / workers), (of_parts, workers)];
        let split = [part, parts].map(|(spec, len)| continuous::cycles(spec, 1, len));
        return workers * continuous::cycles(spec, 1, rows).min(split[0] + split[1]);
    }

    if !kept[innermost[0].dim] && !has(VertexKind::Continuous) {
        let (gathered, parts) =
            (if run < LEAST_LONE_RUN { 1 } else { run }, (workers / columns).max(1));
        let jobs = (0..columns.div_ceil(workers)).map(|_| (1, [rows.div_ceil(parts)]));
        let combining = if parts > 1 { general::cycles(of_parts, [(1, [parts])]) } else { 0 };
        return copy_cycles(machine, spec.input, len, gathered, 0)
            + workers * (general::cycles(spec, jobs) + combining);
    }

    // Jobs of `run` columns, which are cut by columns and then by rows. If the runs are of elements
    // of one result, a further pass adds along them.
    let (width, further) = match kept[innermost[0].dim] {
        true => (run, 0),
        false => {
            let ways = if (run * columns).is_multiple_of(vector) { workers.div_ceil(2) } else { 1 };
            (run * columns, workers * continuous::cycles(of_parts, columns.div_ceil(ways), run))
        }
    };
    let (jobs, grain) = (columns.div_ceil(width), column_grain(spec.operation, spec.input));
    let depth = len / (jobs * width);
    let across = width.div_ceil(grain).min(workers.div_ceil(jobs));
    let down = (workers / (jobs * across)).max(1);
    let own_width = width.min(grain * width.div_ceil(grain * across));
    let (own_rows, turns) = (depth.div_ceil(down), (jobs * across).div_ceil(workers));
    let is_strided = has(VertexKind::Strided) && width.is_multiple_of(vector);
    let vertex = |spec, rows| match is_strided {
        true => strided::cycles(spec, rows, own_width),
        false => general::cycles(spec, [(own_width, [rows * own_width])]),
    };
    let gathering = match is_strided || own_width == width {
        true => 0,
        false => copy_cycles(machine, spec.input, len, own_width, width * spec.input.size()),
    };
    let split = turns * vertex(spec, own_rows) + vertex(of_parts, down);
    gathering + further + workers * split.min(turns * vertex(spec, depth))
}

/// The later stages of a reduction, each of which receives partial results and combines them.
fn combining(machine: &Machine, spec: Spec, kept: &Dims, block: &TileShape) -> u64 {
    let depth = sharers(block, kept);
    if depth == 1 {
        return 0;
    }
    let spec = Spec { operation: spec.operation.on_partials(), input: spec.output, ..spec };
    let (workers, least) = (u64::from(machine.workers()), 2 * spec.input.vector_width());
    let stage = |sent: u64, rows: u64| {
        let columns = sent.div_ceil(rows).max(2 * least);
        let own = columns.div_ceil(workers).max(least);
        let vertex = match spec.operation.has_vertex(VertexKind::Strided, spec.output) {
            true => strided::cycles(spec, rows, own),
            false => general::cycles(spec, [(own, [rows * own])]),
        };
        let exchange = machine.exchange_time(Bytes(rows * columns * spec.input.size()));
        (superstep(machine, block) + exchange).0 + workers * vertex
    };
    // A stage between the first and the last has jobs of the least size.
    let (sent, rows) = (len_along(block, kept), LEAST_JOB / least);
    let stages =
        match depth > LEAST_JOB && !is_shallow(depth, tiles(block), machine.tiles_per_ipu()) {
            true => stage(sent, rows) + stage(sent / rows, depth.div_ceil(rows).min(LEAST_JOB)),
            false => stage(sent, depth),
        };
    // Ragged partials are widened, and their last columns are jobs of their own.
    let is_ragged = block.iter().any(|side| kept[side.dim] && side.is_ragged);
    stages + if is_ragged || !sent.is_multiple_of(least) { SMALL_SET } else { 0 }
}
