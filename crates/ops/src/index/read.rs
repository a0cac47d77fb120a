//! Reads picked rows. Each part of the table gives a candidate for each pick. If the rows are cut,
//! a second stage shares the picks among the tiles that made their candidates, and keeps the real ones.

use ipusim_codelets::index::{INDICES, PICKED, Picks, TABLE, WORST_CASE, choose, gather};
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, Graph, Tensor};

use super::Lookup;
use super::grid::{Grid, Rectangle, layout};
use crate::Out;
use crate::operands::apart_from;

pub(super) fn build(graph: &mut Graph, mut lookup: Lookup, out: &Out) -> Result<Tensor> {
    let dtype = lookup.spec.dtype;
    let result =
        match out.checked(dtype, &lookup.picked_shape).map_err(|error| error.in_key("out"))? {
            Some(existing) => existing,
            None => graph.tensor(out.name(graph), dtype, &lookup.picked_shape)?,
        };
    if !lookup.has_work()? {
        return Ok(result);
    }
    let picked = lookup.picked(&result)?;
    let (grid, note) = Grid::choose(graph, &lookup, &picked, true)?;
    graph.note_temporaries(note.ranking()[0].bytes);
    grid.lay_out(graph, &lookup, &picked);
    lookup.indices = apart_from(graph, &lookup.indices, &picked)?;
    // The table is read to the end only if its candidates are made all at once.
    let is_cut = grid.plan.rows.count() > 1;
    if !is_cut || grid.plan.rounds() > 1 {
        lookup.table = apart_from(graph, &lookup.table, &picked)?;
    }
    let mut note = Some(note);
    for round in 0..grid.plan.rounds() {
        let candidates = read_parts(graph, &lookup, (&grid, round), &picked)?;
        note.take().into_iter().for_each(|note| graph.note_plan(note));
        if is_cut {
            choose(graph, &lookup, (&grid, round), &candidates, &picked)?;
        }
    }
    Ok(result)
}

/// The first stage. It gives each part's candidates in turn, which are `picked` if there is one.
fn read_parts(
    graph: &mut Graph,
    lookup: &Lookup,
    (grid, round): (&Grid, u64),
    picked: &Tensor,
) -> Result<Tensor> {
    let (plan, parts) = (grid.plan, grid.plan.rows.count());
    let work = Vec::from_iter(grid.cells_in(round).map(|(cell, picks)| {
        let picks = Rectangle { rows: picks, ..cell.table.clone() };
        let made = if parts == 1 { picks.clone() } else { grid.among_candidates(&picks, round) };
        let above = if parts == 1 { 0 } else { cell.rows_part * plan.picks_in(round) };
        (cell.table, picks, made.lowered(above))
    }));
    let candidates = if parts == 1 {
        picked.clone()
    } else {
        let made = layout(work.iter().map(|(.., made)| made.clone()), lookup.width);
        let shape = [parts * plan.picks_in(round), lookup.width];
        graph.tensor_with_layout(graph.label("candidates"), picked.dtype(), &shape, made)?
    };

    let codelet = CodeletRef::shared(gather::codelet(lookup.spec));
    let name = grid.step_name(round, if parts == 1 { "" } else { "candidates" });
    let mut set = graph.new_compute_set(name);
    for (part, picks, made) in &work {
        let (table, out) =
            (part.edge(&mut set, &lookup.table, 1), made.edge(&mut set, &candidates, 1));
        let indices = lookup.index_edge(&mut set, &picks.rows)?;
        let vertex = set.vertex(&codelet, part.tile).edge(TABLE, table).edge(PICKED, out);
        let vertex = lookup.with_state(vertex.edge(INDICES, indices), picks, part.rows.start);
        match lookup.spec.picks {
            Picks::Listed => vertex.state(WORST_CASE, lookup.steering.worst_case).add()?,
            Picks::Slice => vertex.add()?,
        };
    }
    graph.execute(set).map(|_| candidates)
}

/// The second stage.
fn choose(
    graph: &mut Graph,
    lookup: &Lookup,
    (grid, round): (&Grid, u64),
    candidates: &Tensor,
    picked: &Tensor,
) -> Result<()> {
    let (codelet, rows) = (CodeletRef::shared(choose::codelet(lookup.spec)), grid.plan.rows);
    let mut set = graph.new_compute_set(grid.step_name(round, "choose"));
    for block in grid.picked_blocks(round) {
        let all = grid.among_candidates(&block, round).edge(&mut set, candidates, rows.count());
        let out = block.edge(&mut set, picked, 1);
        let indices = lookup.index_edge(&mut set, &block.rows)?;
        let vertex = set.vertex(&codelet, block.tile).edge(TABLE, all).edge(PICKED, out);
        lookup.with_state(vertex.edge(INDICES, indices), &block, rows.size).add()?;
    }
    graph.execute(set).map(drop)
}
