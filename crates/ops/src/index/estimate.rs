//! The guesses that rank the plans of a lookup.

use ipusim_codelets::copy;
use ipusim_codelets::index::{Load, Picks, Spec, choose, gather, scatter};
use ipusim_codelets::reduce::add::ArraySource;
use ipusim_codelets::reduce::{ReduceAdd, accumulator_width};
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_machine::{Bytes, Machine};
use ipusim_region::TileId;
use ipusim_vertex::DType::{self, F32};

use super::plan::{Plan, Table};
use super::{Lookup, Steering};
use crate::layouts::first_run;

/// No tile gets fewer indices than this (PopLibs).
pub(super) const LEAST_INDICES: u64 = 32;
/// A step keeps to one part in this many of a tile, so as to leave room for the rest of a program,
const MODEST_SHARE: u64 = 8;
/// or else to this many times a tile's even share of its operands.
const MOST_UNEVENNESS: u64 = 3;
/// The part of its cycles that a step gives up to spread a table, which stays on the tiles.
const WORTH_OF_SPREADING: f64 = 0.25;
/// An exchange instruction, and those to send and receive one message.
const INSTRUCTION_BYTES: u64 = 4;
const MESSAGE_BYTES: u64 = 3 * INSTRUCTION_BYTES;
/// A byte that stays on a tile weighs as much as this many temporary ones (PopLibs).
const WEIGHT_OF_LASTING: u64 = 10;
/// About the worker cycles of starting any vertex.
const VERTEX_ENTRY: u64 = 30;
/// What it takes to add one vector to another.
const LOADS_AND_STORE: u64 = 3;
const VECTOR_BYTES: u64 = 8;

/// The type in which updates are summed when the picks are cut (PopLibs).
pub(super) fn partial_type(dtype: DType) -> DType {
    if dtype.is_float() { F32 } else { dtype }
}

/// How a matrix that is mapped lies in memory, as far as its start shows.
#[derive(Clone, Copy)]
struct Storage {
    /// The most elements on a tile.
    fullest: u64,
    /// The elements that are neighbours in row-major order, and down a column.
    across: u64,
    down: u64,
}

impl Storage {
    /// The rows that are looked at.
    const SAMPLE: u64 = 64;

    fn of(graph: &Graph, matrix: &Tensor) -> Result<Option<Self>> {
        if !graph.is_mapped(matrix) {
            return Ok(None);
        }
        let fullest = graph.layout_of(matrix).blocks().iter().map(|block| block.1).max();
        let top = matrix.slice(0, ..matrix.shape()[0].min(Self::SAMPLE))?;
        let (across, down) = (first_run(graph, &top), first_run(graph, &top.index(1, 0)?));
        Ok(Some(Self { fullest: fullest.unwrap_or(0), across, down }))
    }
}

/// The guesses for the busiest tile.
#[derive(Clone, Copy, Default)]
pub(super) struct Estimate {
    pub cycles: u64,
    /// The bytes that are alive only during the step.
    pub temporary: u64,
    /// The bytes of the operands that the step lays out, and of its exchange code.
    pub lasting: u64,
}

/// All that a plan depends on.
pub(super) struct Problem<'a> {
    machine: &'a Machine,
    pub spec: Spec,
    pub steering: Steering,
    pub reads: bool,
    /// Whether what is written can be summed from parts.
    pub adds: bool,
    pub count: u64,
    pub rows: u64,
    pub width: u64,
    /// The tiles to plan for. Links are slow, so they are those of the chips that it half fills.
    pub first_tile: TileId,
    pub tiles: u64,
    /// What it should put on one tile at most.
    pub fair_bytes: u64,
    table: Option<Storage>,
    picked: Option<Storage>,
}

impl<'a> Problem<'a> {
    pub fn new(graph: &'a Graph, lookup: &Lookup, picked: &Tensor, reads: bool) -> Result<Self> {
        let (machine, &Lookup { spec, steering, count, rows, width, .. }) =
            (graph.machine(), lookup);
        let bytes =
            (rows + count) * width * spec.dtype.size() + lookup.indices.len() * spec.index.size();
        let (own, tile_bytes) = (graph.tiles_holding(bytes), machine.bytes_per_tile().0);
        let (first_tile, tiles) = (own.at(0), u64::from(own.count));
        let fair_bytes = (tile_bytes / MODEST_SHARE).max(MOST_UNEVENNESS * bytes.div_ceil(tiles));
        let (table, picked) = (Storage::of(graph, &lookup.table)?, Storage::of(graph, picked)?);
        Ok(Self {
            machine,
            spec,
            steering,
            reads,
            adds: spec.picks == Picks::Listed && lookup.combine.is_none(),
            count,
            rows,
            width,
            first_tile,
            tiles,
            fair_bytes,
            table,
            picked,
        })
    }

    pub fn tile_bytes(&self) -> u64 {
        self.machine.bytes_per_tile().0
    }

    /// The least that can be sent or stored without touching its neighbours.
    pub fn word_bytes(&self) -> u64 {
        self.machine.exchange_word_bytes().0.max(self.machine.atomic_store_bytes().0)
    }

    pub fn estimate(&self, plan: Plan) -> Estimate {
        let (copies, parts) = (plan.picks.count(), plan.rows.count());
        let row_bytes = plan.columns.size * self.spec.dtype.size();
        let mut estimate = if self.reads { self.reading(plan) } else { self.writing(plan) };
        estimate.lasting = MESSAGE_BYTES * (copies + parts) * plan.rounds();
        if self.table.is_none() {
            let kept = (plan.rows.size * row_bytes).div_ceil(copies);
            let heaping = (kept as f64 / self.fair_bytes as f64).min(1.0);
            estimate.cycles =
                (estimate.cycles as f64 * (1.0 + heaping * WORTH_OF_SPREADING)) as u64;
            estimate.lasting += kept;
        }
        if self.picked.is_none() {
            estimate.lasting += plan.picks.size.div_ceil(parts) * row_bytes;
        }
        estimate
    }

    fn reading(&self, plan: Plan) -> Estimate {
        let (parts, picks, width) = (plan.rows.count(), plan.at_once, plan.columns.size);
        let (row_bytes, share) = (width * self.spec.dtype.size(), picks.div_ceil(parts));
        let (indices, mut table) = (self.index_bytes(picks), 0);
        let mut cycles = self.superstep() + self.sending(indices);
        if self.moves_table(plan) || plan.picks.count() > 1 {
            table = plan.rows.size * row_bytes;
            cycles += self.moving(self.table, plan.rows.size, plan);
        }
        cycles += self.slowest(plan, |load| gather::cost(self.spec, load, self.workers()));
        let candidates = if parts > 1 { parts * share * row_bytes } else { 0 };
        if parts > 1 {
            cycles += self.superstep() + self.moving(None, parts * share, plan);
            cycles += choose::cost(self.spec, share, width, self.workers());
        }
        let mut result = 0;
        if self.moves_picked(plan) {
            result = share * row_bytes;
            cycles += self.superstep() + self.moving(self.picked, share, plan);
        }
        let temporary = candidates + result + (table + indices).max(candidates);
        Estimate { cycles: cycles.saturating_mul(plan.rounds()), temporary, lasting: 0 }
    }

    fn writing(&self, plan: Plan) -> Estimate {
        let (copies, picks, width) = (plan.picks.count(), plan.at_once, plan.columns.size);
        let dtype = if copies > 1 { partial_type(self.spec.dtype) } else { self.spec.dtype };
        let (block, indices) = (plan.rows.size * width * dtype.size(), self.index_bytes(picks));
        let (mut temporary, mut once) = (indices, 0);
        let mut cycles = self.superstep() + self.sending(indices);
        if self.moves_picked(plan) || plan.rows.count() > 1 {
            let (sent, own) =
                (picks * width * dtype.size(), picks * width * self.spec.dtype.size());
            temporary += sent;
            cycles += self.moving(self.picked, picks, plan) + self.sending(sent - own);
        }
        cycles += self
            .slowest(plan, |load| scatter::cost(Spec { dtype, ..self.spec }, load, self.workers()));
        if dtype != self.spec.dtype {
            let own = plan.picks.size.div_ceil(plan.rows.count()) * width;
            let cast = self.picked.map_or(own, |picked| picked.fullest) * dtype.size();
            temporary += cast;
            once += self.streaming(cast);
        }
        if copies > 1 {
            // The partials are cleared and summed, and the sums go to where the table lies.
            let sums =
                (plan.rows.size * width).div_ceil(copies).next_multiple_of(accumulator_width(F32));
            let sum = ReduceAdd { input: F32, output: F32, source: ArraySource::Single };
            temporary = block + temporary.max(block + sums * dtype.size());
            once += self.streaming(block)
                + self.superstep()
                + self.sending(copies * sums * dtype.size());
            once += sum.cost(copies, sums, self.workers());
            let bytes = self.table.map_or(sums, |table| table.fullest) * dtype.size();
            once += self.streaming(LOADS_AND_STORE * bytes);
            if self.table.is_some() {
                once += self.superstep() + self.moving(None, 0, plan) + self.sending(bytes);
            }
        } else if self.moves_table(plan) {
            temporary += block;
            cycles += self.superstep() + 2 * self.moving(self.table, plan.rows.size, plan);
        }
        Estimate {
            cycles: cycles.saturating_mul(plan.rounds()).saturating_add(once),
            temporary,
            lasting: 0,
        }
    }

    /// What PopLibs 2.0 minimises, for a lookup and an update together: the bytes of the operands
    /// and of the exchange code, and with less weight the temporaries of the worse of the two.
    pub fn footprint(&self, plan: Plan) -> u64 {
        let (copies, parts, picks) = (plan.picks.count(), plan.rows.count(), plan.picks.size);
        let (dtype, width, share) = (self.spec.dtype, plan.columns.size, picks.div_ceil(parts));
        let (row, wide_row) = (width * dtype.size(), width * partial_type(dtype).size());
        let (if_copies, if_parts) = (u64::from(copies > 1), u64::from(parts > 1));
        let block = plan.rows.size * row;

        let own_indices = self.count.div_ceil(self.tiles).max(self.count.min(LEAST_INDICES));
        let instructions =
            3 * picks.div_ceil(own_indices) + 2 * if_copies * copies + if_parts * parts;
        let lasting = block.div_ceil(copies).next_multiple_of(self.word_bytes())
            + share * row
            + self.index_bytes(own_indices)
            + INSTRUCTION_BYTES * instructions;

        let (table, indices) =
            (u64::from(copies > 1 || self.moves_table(plan)) * block, self.index_bytes(picks));
        let (candidates, updates) = (if_parts * picks * row, if_parts * picks * wide_row);
        let cast = u64::from(wide_row != row) * share * wide_row;
        let partials = if_copies * plan.rows.size * wide_row;
        let stages = [
            table + candidates + indices,
            candidates + if_parts * parts * share * row + self.index_bytes(share),
            cast + updates,
            updates + partials.max(table) + indices,
            2 * partials,
        ];
        WEIGHT_OF_LASTING * lasting + stages.into_iter().fold(0, u64::max)
    }

    fn moves_table(&self, plan: Plan) -> bool {
        self.table.is_some() && plan.table == Table::Anywhere
    }

    /// Beside a table in strips, as much on each tile as the plan has is taken to be in place.
    fn moves_picked(&self, plan: Plan) -> bool {
        let is_alike = |picked: Storage| {
            plan.table == Table::InStrips && picked.fullest == self.count * plan.columns.size
        };
        self.picked.is_some_and(|picked| !is_alike(picked))
    }

    /// The cycles of the slowest vertex: a narrow part is slower if it is not whole words.
    fn slowest(&self, plan: Plan, cost: impl Fn(Load) -> u64) -> u64 {
        let (count, held, worst_case) = (plan.at_once, plan.rows.size, self.steering.worst_case);
        let cost = |width| cost(Load { count, width, held, rows: self.rows, worst_case });
        let last = plan.columns.part(plan.columns.count() - 1);
        let is_ragged =
            !((last.end - last.start) * self.spec.dtype.size()).is_multiple_of(self.word_bytes());
        cost(plan.columns.size).max(if is_ragged { cost(last.end - last.start) } else { 0 })
    }

    /// The cycles to bring a tile its columns of some rows. With no `storage`, they are in order.
    fn moving(&self, storage: Option<Storage>, rows: u64, plan: Plan) -> u64 {
        let (size, width) = (self.spec.dtype.size(), plan.columns.size);
        let own_part = self.workers() * copy::worker_cycles(1, 0, VECTOR_BYTES);
        let Some(Storage { fullest, across, down }) = storage else {
            return self.sending(rows * width * size) + own_part;
        };
        let run = match width {
            1 => down,
            _ if width == self.width => across,
            _ => across.min(width),
        };
        // What is not whole words at both ends lands in a buffer, and is copied into place.
        let is_whole = |len: u64| (len * size).is_multiple_of(self.word_bytes());
        let pitch = if width == 1 && down > 1 { self.rows } else { self.width };
        let landing = match [run, pitch].into_iter().all(is_whole) {
            true => 0,
            false => copy::worker_cycles((rows * width).div_ceil(run), run * size, size),
        };
        // It takes a cycle to turn to each sender.
        let senders = (rows * self.width).div_ceil(fullest).min((rows * width).div_ceil(run));
        self.sending((rows * width).max(fullest) * size) + senders + own_part + landing
    }

    fn index_bytes(&self, picks: u64) -> u64 {
        self.spec.index.size() * if self.spec.picks == Picks::Listed { picks } else { 1 }
    }

    /// The cycles of a vertex that takes a vector in each.
    fn streaming(&self, bytes: u64) -> u64 {
        self.workers() * VERTEX_ENTRY + bytes / VECTOR_BYTES
    }

    fn sending(&self, bytes: u64) -> u64 {
        self.machine.exchange_time(Bytes(bytes)).0
    }

    fn superstep(&self) -> u64 {
        self.machine.superstep_overhead().0
    }

    fn workers(&self) -> u64 {
        self.machine.workers().into()
    }
}
