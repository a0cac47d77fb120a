//! What each tile holds of a reduction's matrix.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_region::{Dim, Nest, Slice};

use super::matrix::{COLUMN, Job, Matrix, ROW, SLOT, Slab};

/// The most separate runs of columns on all the tiles together. Each is a job for some vertex.
const MAX_JOBS: i64 = 4_000_000;
/// A column that lies in runs of this many elements is quicker to gather by itself.
const LEAST_GATHERED_RUN: i64 = 4;

/// An order of the columns: they are cut into axes, some of which are reversed, and reordered.
pub(super) struct ColumnOrder {
    axes: Vec<u64>,
    reversed: Vec<usize>,
    order: Vec<usize>,
}

impl ColumnOrder {
    /// The order in which the tile with the most columns has them.
    fn of_memory(slabs: &[Slab], columns: u64) -> Option<Self> {
        let moves_column = |dim: &&Dim<3>| dim.step[COLUMN] != 0;
        let width = |slab: &&Slab| {
            slab.nest.dims.iter().filter(moves_column).map(|dim| dim.len).product::<i64>()
        };
        let nest = slabs.iter().max_by_key(width)?.nest.clone().sorted_by(COLUMN);
        let dims: Vec<&Dim<3>> = nest.dims.iter().filter(moves_column).collect();

        let mut places = vec![1, columns as i64];
        let ends = dims.iter().map(|dim| dim.step[COLUMN] * dim.len);
        for place in dims.iter().map(|dim| dim.step[COLUMN]).chain(ends) {
            let fits = |&other: &i64| place != other && place.max(other) % place.min(other) == 0;
            if place < columns as i64 && places.iter().all(fits) {
                places.push(place);
            }
        }
        places.sort_unstable_by_key(|&place| Reverse(place));
        let slot_step = |axis: usize| {
            dims.iter().find(|dim| dim.step[COLUMN] == places[axis + 1]).map(|dim| dim.step[SLOT])
        };
        let axes: Vec<u64> =
            places.array_windows().map(|[outer, inner]| (outer / inner) as u64).collect();
        let reversed: Vec<usize> =
            (0..axes.len()).filter(|&axis| slot_step(axis).is_some_and(|step| step < 0)).collect();
        let mut order: Vec<usize> = (0..axes.len()).collect();
        order.sort_by_key(|&axis| Reverse(slot_step(axis).map_or(i64::MAX, i64::abs)));
        (!order.is_sorted() || !reversed.is_empty()).then_some(Self { axes, reversed, order })
    }

    /// `tensor` as `rows` rows of columns in this order.
    pub fn apply(&self, tensor: &Tensor, rows: u64) -> Result<Tensor> {
        let split = tensor.reshape(&[&[rows], &self.axes[..]].concat())?;
        let flipped = self
            .reversed
            .iter()
            .try_fold(split, |view, axis| view.slice(axis + 1, Slice::new(None, None, -1)))?;
        flipped.transpose(
            &std::iter::once(0).chain(self.order.iter().map(|axis| axis + 1)).collect::<Vec<_>>(),
        )
    }
}

/// The order in which the tiles hold the columns, if it makes longer runs of them than their own.
/// The columns of `input`, which is mapped, are its last dimensions.
pub(super) fn better_column_order(
    graph: &Graph,
    input: &Tensor,
    columns: u64,
) -> Option<ColumnOrder> {
    let natural = slabs(graph, input, columns);
    let order = ColumnOrder::of_memory(&natural, columns)?;
    let reordered = slabs(graph, &order.apply(input, input.len() / columns).ok()?, columns);
    (scatter(&reordered) < scatter(&natural)).then_some(order)
}

/// How many runs of columns that follow each other in memory the slabs have.
fn scatter(slabs: &[Slab]) -> i64 {
    let runs = slabs.iter().map(|slab| {
        let mut dims = slab.nest.dims.iter().rev().filter(|dim| dim.step[COLUMN] != 0).peekable();
        dims.next_if(|innermost| innermost.step[COLUMN] == 1);
        dims.map(|dim| dim.len).product::<i64>()
    });
    runs.sum()
}

/// In order of tile and slot, each in normal form, with no rows numbered yet.
fn slabs(graph: &Graph, input: &Tensor, columns: u64) -> Vec<Slab> {
    let mut slabs = Vec::new();
    for (tile, tensor, piece) in graph.placement(input) {
        piece.align(0, columns as i64, &mut |piece| {
            let nest =
                piece.map(|[position, slot]| [slot, position % columns as i64, 0]).sorted_by(SLOT);
            slabs.push(Slab { tensor, tile, nest });
        });
    }
    slabs.sort_by_key(|slab| (slab.tile, slab.tensor, slab.nest.base[SLOT]));
    slabs
}

/// Each tile's elements as jobs, in order of tile and column: one for each range of columns that
/// lie alike in its memory.
pub(super) fn local_jobs(graph: &Graph, input: &Tensor, columns: u64) -> Result<Vec<Job>> {
    let slabs = slabs(graph, input, columns);
    if slabs.iter().map(|slab| across(&slab.nest).1.count()).sum::<i64>() > MAX_JOBS {
        return Err(diagnostic!(
            Limit,
            "the tiles hold more than {MAX_JOBS} separate runs of results of this reduction"
        )
        .with_help(
            "copy the input to a layout in which the dimensions that are kept lie together",
        ));
    }
    let is_distinct = input.repeated_element().is_none();
    let mut jobs = Vec::new();
    for on_tile in slabs.chunk_by(|a, b| a.tile == b.tile) {
        let is_solid = is_distinct && leave_no_gaps(on_tile);
        let mut runs = Vec::new();
        for slab in on_tile {
            let (run, starts) = across(&slab.nest);
            starts.for_each(&mut |base| runs.push(slab.with(Nest { base, ..run.clone() })));
        }
        for (range, holders) in overlay(runs.iter().map(Slab::columns)) {
            let mut matrix = stack(holders.into_iter().map(|holder| &runs[holder]), &range);
            matrix.is_solid = is_solid || is_distinct && leave_no_gaps(&matrix.slabs);
            jobs.push(Job { tile: on_tile[0].tile, first_column: range.start, matrix });
        }
    }
    Ok(jobs)
}

/// Whether distinct slabs of one tile, in order of tensor, fill a range of slots of each.
fn leave_no_gaps(slabs: &[Slab]) -> bool {
    slabs.chunk_by(|a, b| a.tensor == b.tensor).all(|block| {
        let bounds = block.iter().map(|slab| slab.nest.bounds(SLOT));
        let all = bounds.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0);
        block.iter().map(|slab| slab.nest.count()).sum::<i64>() == all.end - all.start
    })
}

/// Cuts a nest into one that covers a single range of columns, and the starts of its repeats.
fn across(nest: &Nest<3>) -> (Nest<3>, Nest<3>) {
    let (run, starts) = nest.dims.iter().copied().partition(|dim| dim.step[COLUMN].abs() <= 1);
    (Nest { base: nest.base, dims: run }, Nest { base: nest.base, dims: starts })
}

/// The columns `range` of slabs that all have them, with the rows numbered in memory order.
fn stack<'a>(slabs: impl Iterator<Item = &'a Slab>, range: &Range<u64>) -> Matrix {
    let columns = range.end - range.start;
    let (mut stacked, mut rows, mut inner) = (Vec::new(), 0, None);
    let mut is_in_runs = columns > 1;
    for slab in slabs {
        slab.clip(COLUMN, range, &mut |mut slab| {
            slab.nest = slab.nest.clone().sorted_by(SLOT);
            slab.nest.base[ROW] = rows;
            let mut own_rows = 1;
            for dim in slab.nest.dims.iter_mut().rev().filter(|dim| dim.step[COLUMN] == 0) {
                (dim.step[ROW], own_rows) = (own_rows, own_rows * dim.len);
            }
            let run = match slab.nest.dims[..] {
                [.., last] if columns == 1 && last.step[SLOT] == 1 => last.len,
                [.., across, last] if last.step == [1, 0, 1] && across.step == [last.len, 1, 0] => {
                    last.len
                }
                _ => 1,
            };
            let last = slab.nest.dims.last().filter(|last| last.step == [1, 0, 1]);
            is_in_runs &= last.is_some_and(|last| last.len >= LEAST_GATHERED_RUN);
            inner = Some(if inner.is_none_or(|inner| inner == run) { run } else { 1 });
            rows += own_rows;
            stacked.push(slab);
        });
    }
    // Uneven runs are gathered one column after another: by rows they would go an element at a time.
    let inner = inner.filter(|&inner| inner > 1).unwrap_or(if is_in_runs { rows } else { 1 });
    Matrix { rows: rows as u64, columns, inner: inner as u64, is_solid: false, slabs: stacked }
}

/// Cuts columns wherever one of `ranges` starts or ends. Gives each part that any of them covers,
/// with the places of those that do.
pub(super) fn overlay(ranges: impl Iterator<Item = Range<u64>>) -> Vec<(Range<u64>, Vec<usize>)> {
    let mut ends: Vec<(u64, usize)> = ranges
        .enumerate()
        .flat_map(|(place, range)| [(range.start, place), (range.end, place)])
        .collect();
    ends.sort_unstable();
    let (mut parts, mut open, mut start) = (Vec::new(), BTreeSet::new(), 0);
    for (column, place) in ends {
        if column > start && !open.is_empty() {
            parts.push((start..column, open.iter().copied().collect()));
        }
        start = column;
        if !open.remove(&place) {
            open.insert(place);
        }
    }
    parts
}
