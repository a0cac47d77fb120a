//! Writes picked rows. Each part of the table is sent its columns of the updates. If the picks are
//! cut, each part of them is added to zeros of its own, and those partials are summed into the table.

use std::sync::Arc;

use ipusim_codelets::index::{INDICES, PICKED, Picks, Spec, TABLE, WORST_CASE, scatter};
use ipusim_codelets::reduce::add::{self, ArraySource};
use ipusim_codelets::reduce::{ReduceAdd, accumulator_width};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, Edge, Graph, RegionPiece, Tensor};
use ipusim_region::{Layout, Piece};
use ipusim_vertex::DType::F32;

use super::Lookup;
use super::estimate::partial_type;
use super::grid::{Grid, Rectangle};
use crate::operands::apart_from;
use crate::{Cast, Fill, Map, Op, Reduce, Scale};

pub(super) fn build(
    graph: &mut Graph,
    mut lookup: Lookup,
    updates: &Tensor,
    scale: Option<&Scale>,
) -> Result<()> {
    let (spec, shape) = (lookup.spec, &lookup.picked_shape);
    if updates.dtype() != spec.dtype {
        let (given, dtype) = (updates.dtype(), spec.dtype);
        return Err(diagnostic!(BadType, "the updates are {given}, but `out` is {dtype}")
            .in_key(0)
            .in_key("in"));
    }
    if updates.shape() != shape {
        let given = updates.shape();
        return Err(diagnostic!(
            BadShape,
            "the updates must have the shape {shape:?}, not {given:?}"
        )
        .in_key(0)
        .in_key("in"));
    }
    if !lookup.has_work()? {
        return Ok(());
    }
    let updates = lookup.picked(updates)?;
    let (grid, note) = Grid::choose(graph, &lookup, &updates, false)?;
    graph.note_temporaries(note.ranking()[0].bytes);
    grid.lay_out(graph, &lookup, &updates);
    lookup.indices = apart_from(graph, &lookup.indices, &lookup.table)?;
    let updates = apart_from(graph, &updates, &lookup.table)?;
    let scale = scale.map(|scale| scale.apart_from(graph, &lookup.table)).transpose()?;

    let (len, copies) = (lookup.table.len(), grid.plan.picks.count());
    let (updates, target) = if copies == 1 {
        (updates, lookup.table.clone())
    } else {
        let dtype = partial_type(spec.dtype);
        let blocks =
            Layout::from_runs(grid.cells().map(|cell| (cell.table.tile, cell.table.len())));
        let partials = graph.tensor_with_layout(
            graph.label("partials"),
            dtype,
            &[copies, len],
            Arc::new(blocks),
        )?;
        let is_cast = dtype != spec.dtype;
        let cast = is_cast.then(|| Cast::new(&updates).dtype(dtype).add_to(graph)).transpose()?;
        (cast.unwrap_or(updates), Fill::new(0.0).out(partials).add_to(graph)?)
    };

    let codelet = CodeletRef::shared(scatter::codelet(
        Spec { dtype: target.dtype(), ..spec },
        lookup.combine,
    ));
    let mut note = Some(note);
    for round in 0..grid.plan.rounds() {
        let mut set = graph.new_compute_set(grid.step_name(round, ""));
        graph.stored_under(&target).into_iter().for_each(|tensor| set.expect_shared_units(tensor));
        let scale = scale.as_ref().map(|scale| scale.edge(&mut set)).transpose()?;
        for (cell, picks) in grid.cells_in(round) {
            let block = Rectangle { rows: picks, ..cell.table.clone() };
            let table = match target.view().whole_tensor().filter(|_| copies > 1) {
                Some(partials) => {
                    Edge::slots(partials, target.dtype(), block.tile, 0, cell.table.len())
                }
                None => cell.table.edge(&mut set, &target, 1),
            };
            let updates = block.edge(&mut set, &updates, 1);
            let indices = lookup.index_edge(&mut set, &block.rows)?;
            let vertex = set.vertex(&codelet, block.tile).edge(TABLE, table).edge(PICKED, updates);
            let vertex =
                lookup.with_state(vertex.edge(INDICES, indices), &block, cell.table.rows.start);
            let vertex = match spec.picks {
                Picks::Listed => vertex.state(WORST_CASE, lookup.steering.worst_case),
                Picks::Slice => vertex,
            };
            scale
                .into_iter()
                .fold(vertex, |vertex, edge| vertex.edge(scatter::SCALE, edge))
                .add()?;
        }
        graph.execute(set)?;
        note.take().into_iter().for_each(|note| graph.note_plan(note));
    }
    if copies > 1 { add_partials(graph, &grid, &target, &lookup.table) } else { Ok(()) }
}

/// Adds the rows of `partials`, each of which is the table's blocks end to end, to `table`.
fn add_partials(graph: &mut Graph, grid: &Grid, partials: &Tensor, table: &Tensor) -> Result<()> {
    let (table, shares) = grid.end_to_end(table);
    let sums =
        graph.tensor_with_layout(graph.label("sums"), partials.dtype(), table.shape(), shares)?;
    if sums.dtype().is_float() {
        sum_floats(graph, grid, [partials, &sums])?;
    } else {
        Reduce::new(partials, [0]).out(&sums).add_to(graph)?;
    }
    let expr = if sums.dtype() == table.dtype() { "_1 + _2" } else { "f16(f32(_1) + _2)" };
    let update = Map::new([table.clone(), sums], expr).out(table);
    graph.named("update", |graph| update.build(graph)).map(drop)
}

/// Each tile sums its share of a block, with the vertices that sum a convolution's partials.
fn sum_floats(graph: &mut Graph, grid: &Grid, tensors: [&Tensor; 2]) -> Result<()> {
    let [partials, sums] = tensors.map(|tensor| tensor.view().whole_tensor().expect("it is new"));
    let [list, single] = [ArraySource::List, ArraySource::Single]
        .map(|source| CodeletRef::new(ReduceAdd { input: F32, output: F32, source }));
    let mut set = graph.new_compute_set("reduce");
    for cell in grid.cells() {
        let (own, share) = (cell.table.tile, grid.shares(&cell.table).part(cell.picks_part));
        let len = share.end - share.start;
        if len == 0 {
            continue;
        }
        let on = |tile| Edge::slots(partials, F32, tile, share.start, len);
        let vertex = if len.is_multiple_of(accumulator_width(F32)) {
            let places = (0..).step_by(len as usize);
            let others = grid.tiles_with(&cell).filter(|&tile| tile != own).zip(places);
            let others = others.map(|(tile, place)| {
                let piece = Piece::run([place, share.start as i64], len as i64);
                RegionPiece { tensor: partials, tile: Some(tile), piece }
            });
            let others = set.region(F32, others);
            set.vertex(&single, own).edge(add::FIRST, on(own)).edge(add::PARTIALS, others)
        } else {
            set.vertex(&list, own).edges(add::PARTIALS, grid.tiles_with(&cell).map(on))
        };
        vertex.edge(add::OUT, Edge::slots(sums, F32, own, 0, len)).add()?;
    }
    graph.execute(set).map(drop)
}
