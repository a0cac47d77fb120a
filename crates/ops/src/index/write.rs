//! Writes picked rows. Each part of the table is sent its columns of every update, in as many
//! rounds as it takes for them to fit its tile.

use ipusim_codelets::index::{INDICES, PICKED, Scatter, TABLE, scatter};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{CodeletRef, Graph, Tensor};

use super::Lookup;
use super::grid::{Block, Cut, Grid, layout};
use crate::Scale;
use crate::operands::apart_from;

/// A round's updates and indices take up to one part in this many of a tile.
const MEMORY_SHARE: u64 = 4;
/// A step that needs more rounds than this is left to run out of memory.
const MOST_ROUNDS: u64 = 256;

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
    let grid = Grid::choose(graph, &lookup, false);
    graph.offer_layout(&lookup.table, &layout(grid.table_blocks(0), lookup.width));
    lookup.indices = apart_from(graph, &lookup.indices, &lookup.table)?;
    let updates = lookup.picked(&apart_from(graph, updates, &lookup.table)?)?;
    let scale = scale.map(|scale| scale.apart_from(graph, &lookup.table)).transpose()?;

    let bytes = lookup.count * (grid.columns.size * spec.dtype.size() + spec.index.size());
    let rounds =
        (bytes * MEMORY_SHARE).div_ceil(graph.machine().bytes_per_tile().0).min(MOST_ROUNDS);
    let codelet = CodeletRef::new(Scatter(spec));
    for (round, picks) in Cut::new(lookup.count, rounds, 1).parts().enumerate() {
        let mut set = graph.new_compute_set(if rounds == 1 {
            String::new()
        } else {
            format!("round_{round}")
        });
        let indices = lookup.index_edge(&mut set, &picks)?;
        let scale = scale.as_ref().map(|scale| scale.edge(&mut set)).transpose()?;
        for part in grid.table_blocks(0) {
            let block = Block { rows: picks.clone(), ..part.clone() };
            let (table, updates) =
                (part.edge(&mut set, &lookup.table, 1), block.edge(&mut set, &updates, 1));
            let vertex = set.vertex(&codelet, part.tile).edge(TABLE, table).edge(PICKED, updates);
            let vertex = lookup.with_state(vertex.edge(INDICES, indices), &block, part.rows.start);
            scale
                .into_iter()
                .fold(vertex, |vertex, scale| vertex.edge(scatter::SCALE, scale))
                .add()?;
        }
        graph.execute(set)?;
    }
    Ok(())
}
