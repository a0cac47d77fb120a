//! How a lookup is cut up over the tiles, and the search for the quickest way.

use std::ops::Range;
use std::sync::Arc;

use ipusim_codelets::index::{Choose, Gather, Picks, Scatter};
use ipusim_graph::{ComputeSet, Edge, Graph, RegionPiece, Tensor};
use ipusim_machine::Bytes;
use ipusim_region::{Layout, Piece, TileId};

use super::Lookup;

/// Some rows and columns of a matrix, and the tile that works on them.
#[derive(Clone, Debug)]
pub(super) struct Block {
    pub tile: TileId,
    pub rows: Range<u64>,
    pub columns: Range<u64>,
}

impl Block {
    /// Its (place, position) in a matrix of `width` columns.
    fn piece(&self, width: u64) -> Piece {
        let columns = (self.columns.end - self.columns.start) as i64;
        Piece::run([0, (self.rows.start * width + self.columns.start) as i64], columns)
            .with_dim((self.rows.end - self.rows.start) as i64, [columns, width as i64])
    }

    /// Its elements in each of `layers` equal matrices that lie one above another in `matrix`.
    pub fn edge(&self, set: &mut ComputeSet, matrix: &Tensor, layers: u64) -> Edge {
        let (piece, mut pieces) = (self.piece(matrix.shape()[1]), Vec::new());
        let step = [piece.count(), (matrix.len() / layers) as i64];
        matrix.view().map(piece.with_dim(layers as i64, step), &mut |tensor, piece| {
            pieces.push(RegionPiece { tensor, tile: None, piece });
        });
        set.region(matrix.dtype(), pieces)
    }
}

/// The layout that keeps each block of a matrix on its tile.
pub(super) fn layout(blocks: impl Iterator<Item = Block>, width: u64) -> Arc<Layout> {
    Arc::new(Layout::packed(blocks.map(|block| (block.tile, block.piece(width))).collect()))
}

/// `0..len` in parts of `size`, the last of which may be shorter.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    len: u64,
    pub size: u64,
}

impl Cut {
    /// At most `parts` parts, of whole grains.
    pub fn new(len: u64, parts: u64, grain: u64) -> Self {
        Self { len, size: len.div_ceil(parts).next_multiple_of(grain).min(len) }
    }

    pub fn count(self) -> u64 {
        self.len.div_ceil(self.size)
    }

    pub fn parts(self) -> impl Iterator<Item = Range<u64>> + Clone {
        (0..self.count()).map(move |part| part * self.size..self.len.min((part + 1) * self.size))
    }
}

/// The cuts of the table's rows and columns, and of the picks. Each combination has a tile; the
/// table itself lives on those of the first picks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    pub rows: Cut,
    pub columns: Cut,
    pub picks: Cut,
}

impl Grid {
    /// The grid with the least estimate. Only reading can cut the picks, by copying the table.
    pub fn choose(graph: &Graph, lookup: &Lookup, reads: bool) -> Self {
        let tiles = u64::from(graph.num_tiles());
        let word =
            graph.machine().exchange_word_bytes().0.max(graph.machine().atomic_store_bytes().0);
        let grain = word.div_ceil(lookup.spec.dtype.size());
        let is_open = !graph.is_mapped(&lookup.table);
        let mut tables =
            Vec::from_iter(as_it_lies(graph, lookup).map(|(rows, columns)| (rows, columns, true)));
        for column_parts in up_to(tiles.min(lookup.width.div_ceil(grain))) {
            let columns = Cut::new(lookup.width, column_parts, grain);
            let row_cuts = up_to((tiles / columns.count()).min(lookup.rows));
            tables
                .extend(row_cuts.map(|parts| (Cut::new(lookup.rows, parts, 1), columns, is_open)));
        }
        let grids = tables.into_iter().flat_map(|(rows, columns, in_place)| {
            let most = if reads {
                (tiles / (rows.count() * columns.count())).min(lookup.count)
            } else {
                1
            };
            let grain = grain.div_ceil(columns.size);
            up_to(most).map(move |parts| {
                (Self { rows, columns, picks: Cut::new(lookup.count, parts, grain) }, in_place)
            })
        });
        let estimate =
            |&(grid, in_place): &(Self, bool)| grid.estimate(graph, lookup, reads, in_place);
        grids.min_by_key(estimate).expect("one tile is always a choice").0
    }

    /// The parts of the table, on the tiles of one part of the picks.
    pub fn table_blocks(self, picks: u64) -> impl Iterator<Item = Block> {
        let blocks = self
            .rows
            .parts()
            .flat_map(move |rows| self.columns.parts().map(move |columns| (rows.clone(), columns)));
        let tiles =
            (picks * self.rows.count() * self.columns.count()..).map(|tile| TileId(tile as u32));
        blocks.zip(tiles).map(|((rows, columns), tile)| Block { tile, rows, columns })
    }

    /// Roughly the cycles of the whole step. `in_place` says that the table is laid out by this grid.
    fn estimate(self, graph: &Graph, lookup: &Lookup, reads: bool, in_place: bool) -> u64 {
        let (machine, spec) = (graph.machine(), lookup.spec);
        let (workers, size) = (u64::from(machine.workers()), spec.dtype.size());
        let superstep = machine.superstep_overhead().0;
        let moving = |bytes: u64| machine.exchange_time(Bytes(bytes)).0;
        let (picks, width) = (self.picks.size, self.columns.size);
        let indices =
            if spec.picks == Picks::Listed { moving(picks * spec.index.size()) } else { 0 };
        let (table, picked) = (moving(self.rows.size * width * size), moving(picks * width * size));
        // What comes from or goes to another layout passes through the tiles that hold it there.
        let tiles = u64::from(graph.num_tiles());
        let mut cycles = indices + picked.max(moving(lookup.count * lookup.width * size / tiles));
        // A table that need not move still pays a little, so that it is not heaped on a few tiles.
        let staying = table / 2;
        if !reads {
            let there_and_back = if in_place { staying } else { 2 * table + superstep };
            return cycles
                + there_and_back
                + Scatter(spec).cost(picks, self.rows.size, width, workers);
        }
        cycles += Gather(spec).cost(picks, width, workers);
        cycles += if in_place && self.picks.count() == 1 { staying } else { table };
        if self.rows.count() > 1 {
            let share = picks.div_ceil(self.rows.count());
            let candidates = moving(self.rows.count() * share * width * size);
            cycles += superstep + candidates + Choose(spec).cost(share, width, workers);
        }
        cycles
    }
}

/// Numbers from 1 to `most`, each about a quarter more than the last.
fn up_to(most: u64) -> impl Iterator<Item = u64> {
    std::iter::successors(Some(1), move |&n| (n < most).then(|| (n + n.div_ceil(4)).min(most)))
}

/// The cuts of rows and columns that a mapped table has already, as an earlier lookup leaves it.
fn as_it_lies(graph: &Graph, lookup: &Lookup) -> Option<(Cut, Cut)> {
    let held = graph.is_mapped(&lookup.table).then(|| graph.layout_of(&lookup.table))?;
    let mut in_first_row = 0;
    held.locate(Piece::run([0, 0], lookup.width as i64), &mut |tile, piece| {
        in_first_row += if tile == TileId(0) { piece.count() as u64 } else { 0 };
    });
    let size = held.slots_on(TileId(0)).checked_div(in_first_row)?;
    let (rows, columns) =
        (Cut { len: lookup.rows, size }, Cut { len: lookup.width, size: in_first_row });
    let blocks = Grid { rows, columns, picks: rows }.table_blocks(0);
    let sizes = blocks.map(|block| (block.tile, block.piece(lookup.width).count() as u64));
    sizes.eq(held.blocks().iter().copied()).then_some((rows, columns))
}
