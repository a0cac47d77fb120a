//! Reads picked rows. Each part of the table gives a candidate for each pick. If the rows are cut,
//! a second stage shares the picks among the tiles that made their candidates, and keeps the real ones.

use ipusim_codelets::index::{Choose, Gather, INDICES, PICKED, TABLE};
use ipusim_diagnostic::Result;
use ipusim_graph::{CodeletRef, Graph, Tensor};
use ipusim_region::TileId;

use super::Lookup;
use super::grid::{Block, Cut, Grid, layout};
use crate::Out;
use crate::operands::apart_from;

/// A tile is given no less than a vector to choose.
const LEAST_CHOSEN_BYTES: u64 = 8;

pub(super) fn build(graph: &mut Graph, mut lookup: Lookup, out: &Out) -> Result<Tensor> {
    let (dtype, width, count) = (lookup.spec.dtype, lookup.width, lookup.count);
    let result =
        match out.checked(dtype, &lookup.picked_shape).map_err(|error| error.in_key("out"))? {
            Some(existing) => existing,
            None => graph.tensor(out.name(graph), dtype, &lookup.picked_shape)?,
        };
    if !lookup.has_work()? {
        return Ok(result);
    }
    let (grid, picked) = (Grid::choose(graph, &lookup, true), lookup.picked(&result)?);
    let (parts, kept) = (grid.rows.count(), kept_blocks(grid, dtype.size()));
    graph.offer_layout(&lookup.table, &layout(grid.table_blocks(0), width));
    graph.offer_layout(&picked, &layout(kept.iter().cloned(), width));
    lookup.indices = apart_from(graph, &lookup.indices, &picked)?;

    // Each tile's part of the table, its picks, and its place among the candidates.
    let mut work = Vec::new();
    for (number, picks) in (0..).zip(grid.picks.parts()) {
        work.extend(grid.table_blocks(number).map(|part| {
            let above = part.rows.start / grid.rows.size * count;
            let made = Block { rows: above + picks.start..above + picks.end, ..part.clone() };
            (Block { rows: picks.clone(), ..part.clone() }, part, made)
        }));
    }
    let candidates = if parts == 1 {
        lookup.table = apart_from(graph, &lookup.table, &picked)?;
        picked.clone()
    } else {
        let made = layout(work.iter().map(|(.., made)| made.clone()), width);
        graph.tensor_with_layout(graph.label("candidates"), dtype, &[parts * count, width], made)?
    };

    let codelet = CodeletRef::new(Gather(lookup.spec));
    let mut set = graph.new_compute_set(if parts == 1 { "" } else { "candidates" });
    for (picks, part, made) in &work {
        let (table, out) =
            (part.edge(&mut set, &lookup.table, 1), made.edge(&mut set, &candidates, 1));
        let indices = lookup.index_edge(&mut set, &picks.rows)?;
        let vertex = set.vertex(&codelet, part.tile).edge(TABLE, table).edge(PICKED, out);
        lookup.with_state(vertex.edge(INDICES, indices), picks, part.rows.start).add()?;
    }
    graph.execute(set)?;

    if parts > 1 {
        let (codelet, mut set) =
            (CodeletRef::new(Choose(lookup.spec)), graph.new_compute_set("choose"));
        for block in &kept {
            let (all, out) =
                (block.edge(&mut set, &candidates, parts), block.edge(&mut set, &picked, 1));
            let indices = lookup.index_edge(&mut set, &block.rows)?;
            let vertex = set.vertex(&codelet, block.tile).edge(TABLE, all).edge(PICKED, out);
            lookup.with_state(vertex.edge(INDICES, indices), block, grid.rows.size).add()?;
        }
        graph.execute(set)?;
    }
    Ok(result)
}

/// The blocks of the result, each on the tile that finishes it.
fn kept_blocks(grid: Grid, element_size: u64) -> Vec<Block> {
    let (row_parts, column_parts) = (grid.rows.count(), grid.columns.count());
    let mut blocks = Vec::new();
    for (number, picks) in (0..).zip(grid.picks.parts()) {
        for (column_part, columns) in (0..).zip(grid.columns.parts()) {
            let grain = LEAST_CHOSEN_BYTES.div_ceil((columns.end - columns.start) * element_size);
            let shares = Cut::new(picks.end - picks.start, row_parts, grain).parts();
            blocks.extend((0..).zip(shares).map(|(row_part, share)| Block {
                tile: TileId(((number * row_parts + row_part) * column_parts + column_part) as u32),
                rows: picks.start + share.start..picks.start + share.end,
                columns: columns.clone(),
            }));
        }
    }
    blocks
}
