//! The tiles of a plan, and the blocks of each operand that they work on.

use std::ops::Range;
use std::sync::Arc;

use ipusim_codelets::reduce::accumulator_width;
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, Edge, Graph, PlanNote, RegionPiece, Tensor, Tiles};
use ipusim_region::{KEY, Layout, Listed, Piece, Split, TileId, VALUE, View};
use ipusim_vertex::DType::F32;
use num_integer::Integer;
use rustc_hash::FxHashMap;

use super::Lookup;
use super::estimate::{LEAST_INDICES, Problem};
use super::plan::{self, Cut, Plan, Table};

/// Some columns, in the order in which a tile keeps them.
pub(super) struct Strip {
    /// The tile of their first rows and picks.
    tile: TileId,
    /// Pieces of (order, column).
    pieces: Vec<Piece>,
    pub len: u64,
}

/// Some rows of a strip of a matrix, and the tile that works on them.
#[derive(Clone)]
pub(super) struct Rectangle<'a> {
    pub tile: TileId,
    pub rows: Range<u64>,
    pub strip: &'a Strip,
}

impl Rectangle<'_> {
    pub fn len(&self) -> u64 {
        (self.rows.end - self.rows.start) * self.strip.len
    }

    /// The same, so many rows further down.
    pub fn lowered(&self, rows: u64) -> Self {
        Self { rows: self.rows.start + rows..self.rows.end + rows, ..self.clone() }
    }

    /// Its pieces of (place, position) in a matrix of `width` columns.
    fn pieces(&self, width: u64) -> impl Iterator<Item = Piece> {
        let (rows, step) = (self.rows.end - self.rows.start, [self.strip.len as i64, width as i64]);
        let first = (self.rows.start * width) as i64;
        let pieces = self.strip.pieces.iter();
        pieces.map(move |piece| piece.clone().shifted(VALUE, first).with_dim(rows as i64, step))
    }

    /// Its elements in each of `layers` equal matrices that lie one above another in `matrix`.
    pub fn edge(&self, set: &mut ComputeSet, matrix: &Tensor, layers: u64) -> Edge {
        let (step, mut pieces) = ([self.len() as i64, (matrix.len() / layers) as i64], Vec::new());
        for piece in self.pieces(matrix.shape()[1]) {
            matrix.view().map(piece.with_dim(layers as i64, step), &mut |tensor, piece| {
                pieces.push(RegionPiece { tensor, tile: None, piece });
            });
        }
        set.region(matrix.dtype(), pieces)
    }
}

/// The layout that keeps each block of a matrix on its tile.
pub(super) fn layout<'a>(blocks: impl Iterator<Item = Rectangle<'a>>, width: u64) -> Arc<Layout> {
    let (mut used, mut placed) = (FxHashMap::<TileId, i64>::default(), Vec::new());
    for block in blocks {
        let used = used.entry(block.tile).or_default();
        placed.extend(block.pieces(width).map(|piece| (block.tile, piece.shifted(KEY, *used))));
        *used += block.len() as i64;
    }
    Arc::new(Layout::from_pieces(placed))
}

/// One tile of a grid.
pub(super) struct Cell<'a> {
    pub picks_part: u64,
    pub rows_part: u64,
    /// What it needs of the table.
    pub table: Rectangle<'a>,
}

/// A plan on its tiles: by picks, then by rows, then by columns.
pub(super) struct Grid {
    pub plan: Plan,
    strips: Vec<Strip>,
    tiles: Tiles,
    /// The elements in a word.
    word: u64,
}

impl Grid {
    /// Plans `lookup`, which `reads` into `picked` or else writes from it.
    pub fn choose(
        graph: &Graph,
        lookup: &Lookup,
        picked: &Tensor,
        reads: bool,
    ) -> Result<(Self, PlanNote)> {
        let problem = Problem::new(graph, lookup, picked, reads)?;
        let word = problem.word_bytes().div_ceil(lookup.spec.dtype.size());
        let tiles = Tiles { first: problem.first_tile.0, count: problem.tiles as u32 };
        let mut in_place = Vec::from_iter(cuts_of_blocks(graph, lookup, (tiles, word)));
        let held = strips_of(graph, &lookup.table)?;
        if let Some(widest) = held.iter().map(|strip| strip.len).max() {
            let (rows, parts) = (Cut::of(lookup.rows, lookup.rows), held.len() as u64);
            in_place.push((rows, Cut::of(parts * widest, widest), Table::InStrips));
        }
        let (plan, note) = plan::best(&problem, &in_place);
        let strips = if plan.table == Table::InStrips { held } else { strips(plan.columns, tiles) };
        Ok((Self { plan, strips, tiles, word }, note))
    }

    /// Lays out whichever operands are unmapped.
    pub fn lay_out(&self, graph: &mut Graph, lookup: &Lookup, picked: &Tensor) {
        if !graph.is_mapped(&lookup.table) {
            graph.offer_layout(&lookup.table, &self.table_layout(lookup.width));
        }
        if !graph.is_mapped(picked) {
            let blocks = (0..self.plan.rounds()).flat_map(|round| self.picked_blocks(round));
            graph.offer_layout(picked, &layout(blocks, lookup.width));
        }
        let grain = lookup.spec.index.vector_width();
        let runs = Split::new(lookup.indices.len(), grain, self.tiles.count.into(), LEAST_INDICES);
        let runs = self.tiles.iter().zip(runs.parts().map(|run| run.end - run.start));
        graph.offer_layout(&lookup.indices, &Arc::new(Layout::from_runs(runs)));
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        let (copies, rows) = (self.plan.picks.count(), self.plan.rows);
        (0..copies * rows.count()).flat_map(move |number| {
            let (picks_part, rows_part) = number.div_rem(&rows.count());
            self.strips.iter().map(move |strip| {
                let tile = TileId(strip.tile.0 + (number * self.strips.len() as u64) as u32);
                Cell {
                    picks_part,
                    rows_part,
                    table: Rectangle { tile, rows: rows.part(rows_part), strip },
                }
            })
        })
    }

    /// The cells that have picks in a round, each with those.
    pub fn cells_in(&self, round: u64) -> impl Iterator<Item = (Cell<'_>, Range<u64>)> {
        self.cells().filter_map(move |cell| {
            let picks = self.plan.picks_of(cell.picks_part, round);
            (!picks.is_empty()).then_some((cell, picks))
        })
    }

    /// The blocks of what a round picks. The tiles that have the same picks share them.
    pub fn picked_blocks(&self, round: u64) -> impl Iterator<Item = Rectangle<'_>> {
        self.cells_in(round).filter_map(|(cell, picks)| {
            let grain = self.word / self.word.gcd(&cell.table.strip.len);
            let shares = Cut::new(picks.end - picks.start, self.plan.rows.count(), grain);
            let share = Rectangle { rows: shares.part(cell.rows_part), ..cell.table };
            (!share.rows.is_empty()).then(|| share.lowered(picks.start))
        })
    }

    /// Where some picks of a round are among all of that round's.
    pub fn among_candidates<'a>(&self, block: &Rectangle<'a>, round: u64) -> Rectangle<'a> {
        let (part, in_first) =
            (block.rows.start / self.plan.picks.size, self.plan.picks_of(0, round));
        let within = block.rows.start - self.plan.picks_of(part, round).start;
        let start = part * (in_first.end - in_first.start) + within;
        Rectangle { rows: start..start + block.rows.end - block.rows.start, ..block.clone() }
    }

    /// The name of one of a round's compute sets.
    pub fn step_name(&self, round: u64, stage: &str) -> String {
        match (self.plan.rounds(), stage) {
            (1, _) => stage.to_owned(),
            (_, "") => format!("round_{round}"),
            _ => format!("round_{round}/{stage}"),
        }
    }

    /// The blocks of `table` end to end, and the layout that this plan would give them.
    pub fn end_to_end(&self, table: &Tensor) -> (Tensor, Arc<Layout>) {
        let (mut listed, mut runs, map) = (Listed::default(), Vec::new(), table.view().mapper());
        for cell in self.cells().take_while(|cell| cell.picks_part == 0) {
            let mut found = Vec::new();
            for piece in cell.table.pieces(table.shape()[1]) {
                map(piece, &mut |tensor, piece| found.push((tensor, piece)));
            }
            listed.push(found);
            let lens = self.shares(&cell.table).parts().map(|share| share.end - share.start);
            runs.extend(self.tiles_with(&cell).zip(lens));
        }
        (table.with_view(View::listed(listed)), Arc::new(Layout::from_runs(runs)))
    }

    /// The tiles that have the same block of the table as `cell`, one for each part of the picks.
    pub fn tiles_with(&self, cell: &Cell) -> impl Iterator<Item = TileId> + use<> {
        let blocks = self.plan.rows.count() as u32 * self.strips.len() as u32;
        let first = cell.table.tile.0 - cell.picks_part as u32 * blocks;
        (0..self.plan.picks.count() as u32).map(move |part| TileId(first + part * blocks))
    }

    /// A block of the table is shared over those tiles, in lengths that are quick to sum.
    pub fn shares(&self, block: &Rectangle) -> Cut {
        Cut::new(block.len(), self.plan.picks.count(), self.word.max(accumulator_width(F32)))
    }

    fn table_layout(&self, width: u64) -> Arc<Layout> {
        let mut placed = Vec::new();
        for Cell { picks_part, table, .. } in self.cells() {
            let share = self.shares(&table).part(picks_part);
            let (start, end) = (share.start as i64, share.end as i64);
            for piece in table.pieces(width).filter(|_| start < end) {
                piece.clip(KEY, start..end, &mut |part| {
                    placed.push((table.tile, part.shifted(KEY, -start)))
                });
            }
        }
        Arc::new(Layout::from_pieces(placed))
    }
}

/// A strip for each part of `columns`, on the first of `tiles`.
fn strips(columns: Cut, tiles: Tiles) -> Vec<Strip> {
    let strip = |(tile, part): (u32, Range<u64>)| {
        let len = part.end - part.start;
        Strip {
            tile: TileId(tile),
            pieces: vec![Piece::run([0, part.start as i64], len as i64)],
            len,
        }
    };
    (tiles.first..).zip(columns.parts()).map(strip).collect()
}

/// The strips of a table whose tiles each keep the same columns of every row, row after row.
fn strips_of(graph: &Graph, table: &Tensor) -> Result<Vec<Strip>> {
    if !graph.is_mapped(table) {
        return Ok(Vec::new());
    }
    let (rows, held) = (table.shape()[0], graph.layout_of(table));
    let mut first_row = Vec::from_iter(graph.layout_of(&table.index(0, 0)?).pieces());
    first_row.sort_by_key(|(tile, piece)| (*tile, piece.base[VALUE]));
    let strips = Vec::from_iter(first_row.chunk_by(|a, b| a.0 == b.0).map(|on_tile| {
        let pieces = Vec::from_iter(on_tile.iter().map(|(_, piece)| piece.swapped()));
        Strip {
            tile: on_tile[0].0,
            len: pieces.iter().map(Piece::count).sum::<i64>() as u64,
            pieces,
        }
    }));
    let Strip { tile, pieces, len } = &strips[0];
    let address = |row: u64| -> Result<_> {
        let element = table.index(0, row as i64)?.index(0, pieces[0].base[VALUE])?;
        Ok(graph.placement(&element).pop().map(|(tile, _, piece)| (tile, piece.base[VALUE])))
    };
    let expected = address(0)?.map(|(_, slot)| (*tile, slot + ((rows - 1) * len) as i64));
    let is_so = address(rows - 1)? == expected
        && strips.iter().all(|strip| held.slots_on(strip.tile) == rows * strip.len);
    Ok(if is_so { strips } else { Vec::new() })
}

/// The cuts of rows and columns that a mapped table has already, as an earlier lookup leaves it.
fn cuts_of_blocks(
    graph: &Graph,
    lookup: &Lookup,
    (tiles, word): (Tiles, u64),
) -> Option<(Cut, Cut, Table)> {
    let held = graph.is_mapped(&lookup.table).then(|| graph.layout_of(&lookup.table))?;
    let mut in_first_row = 0;
    held.locate(Piece::run([0, 0], lookup.width as i64), &mut |tile, piece| {
        in_first_row += if tile == tiles.at(0) { piece.count() as u64 } else { 0 };
    });
    let rows = Cut::of(lookup.rows, held.slots_on(tiles.at(0)).checked_div(in_first_row)?);
    let cuts =
        [0, lookup.width % word].map(|tail| Cut { tail, ..Cut::of(lookup.width, in_first_row) });
    let fits = |&columns: &Cut| {
        let plan = Plan { picks: Cut::of(1, 1), rows, columns, at_once: 1, table: Table::InBlocks };
        rows.count() * columns.count() == held.blocks().len() as u64
            && Grid { plan, strips: strips(columns, tiles), tiles, word }
                .table_layout(lookup.width)
                .blocks()
                == held.blocks()
    };
    cuts.into_iter().find(fits).map(|columns| (rows, columns, Table::InBlocks))
}
