//! Grouped layouts: boxes of an operand, each shared out in its own order over a set of tiles.

use std::ops::Range;
use std::sync::Arc;

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Edge, Graph, RegionPiece, Tensor};
use ipusim_region::{
    Dim, KEY, Layout, Piece, Split, TensorId, TileId, TileMap, VALUE, View, in_parts,
};
use ipusim_vertex::DType;

use super::axis::len;
use super::indexing::{Coordinates, FIELD, GROUPS, INNER, Indexing, OUTER, PLACE, Padding, RANK};

/// Fewer shares than this are gone through before another thread could wake.
const LEAST_SHARES_A_THREAD: usize = 96;

/// A box of coordinates. Along a field axis it may reach into the padding.
pub(crate) type Cuboid = [Range<i64>; RANK];

pub(crate) fn signed(range: &Range<u64>) -> Range<i64> {
    range.start as i64..range.end as i64
}

pub(crate) fn unsigned(range: &Range<i64>) -> Range<u64> {
    range.start as u64..range.end as u64
}

pub(crate) fn volume(block: &Cuboid) -> u64 {
    block.iter().fold(1, |volume, side| volume.saturating_mul((side.end - side.start) as u64))
}

/// Every index within `ranges`, with the last fastest.
pub(crate) fn indices<const N: usize>(ranges: [Range<u64>; N]) -> impl Iterator<Item = [u64; N]> {
    let first =
        ranges.iter().all(|range| !range.is_empty()).then(|| ranges.each_ref().map(|r| r.start));
    std::iter::successors(first, move |index: &[u64; N]| {
        let axis = (0..N).rfind(|&axis| index[axis] + 1 < ranges[axis].end)?;
        let next = |own: usize| {
            if own > axis { ranges[own].start } else { index[own] + u64::from(own == axis) }
        };
        Some(std::array::from_fn(next))
    })
}

/// The order of a block's elements in memory: whole grains of its first three axes, then the
/// field, then the elements of a grain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Order {
    pub grain: [u64; FIELD],
    /// The first three axes, slowest first.
    nesting: [usize; FIELD],
}

impl Order {
    /// `[G/g][C/c][batch][field…][g][c]`.
    pub fn activations(groups: u64, channels: u64) -> Self {
        Self { grain: [groups, 1, channels], nesting: [GROUPS, INNER, OUTER] }
    }

    /// `[G/g][Co/o][Ci/i][kernel…][g][o][i]`.
    pub fn weights(groups: u64, inputs: u64, outputs: u64) -> Self {
        Self { grain: [groups, outputs, inputs], nesting: [GROUPS, OUTER, INNER] }
    }

    /// The same nesting, with each grain cut down to divide `shape`, unless that would leave less
    /// than a `vector` of the innermost.
    fn fitted(self, shape: &[u64], vector: u64) -> Self {
        let mut grain = std::array::from_fn(|axis| num_integer::gcd(self.grain[axis], shape[axis]));
        if grain[INNER] < vector.min(shape[INNER]) {
            grain[INNER] = self.grain[INNER];
        }
        Self { grain, ..self }
    }

    /// The elements in a grain.
    pub fn area(&self) -> u64 {
        self.grain.iter().product()
    }

    fn grain_of(&self, axis: usize) -> i64 {
        self.grain.get(axis).map_or(1, |&grain| grain as i64)
    }

    /// For each axis, the places from one grain to the next and from one element of a grain to the next.
    fn strides(&self, block: &Cuboid) -> [[i64; 2]; RANK] {
        let (mut strides, mut stride) = ([[0; 2]; RANK], 1);
        for axis in (0..FIELD).rev() {
            strides[axis][1] = stride;
            stride *= self.grain_of(axis);
        }
        for axis in self.nesting.into_iter().chain(FIELD..RANK).rev() {
            strides[axis][0] = stride;
            stride *= (block[axis].end - block[axis].start) / self.grain_of(axis);
        }
        strides
    }

    /// The coordinates and places of `block`, which is whole grains and not empty.
    pub fn nest(&self, block: &Cuboid) -> Coordinates {
        let mut nest =
            Coordinates::point(std::array::from_fn(|t| block.get(t).map_or(0, |side| side.start)));
        for (axis, [between, within]) in self.strides(block).into_iter().enumerate() {
            let step = |along: i64, place: i64| {
                let mut step = [0; PLACE + 1];
                (step[axis], step[PLACE]) = (along, place);
                step
            };
            let grain = self.grain_of(axis);
            let grains = (block[axis].end - block[axis].start) / grain;
            for (len, along, place) in [(grains, grain, between), (grain, 1, within)] {
                if len > 1 {
                    nest.dims.push(Dim { len, step: step(along, place) });
                }
            }
        }
        nest
    }

    /// The part `nest` of `block` as (its own place, its place in `block`).
    pub fn within(&self, block: &Cuboid, nest: &Coordinates) -> Piece {
        let (strides, mut first) = (self.strides(block), nest.base);
        first.iter_mut().zip(block).for_each(|(at, side)| *at -= side.start);
        let places = |at: [i64; PLACE + 1]| {
            let along = |axis: usize| match self.grain_of(axis) {
                1 => at[axis] * strides[axis][0],
                grain => at[axis] / grain * strides[axis][0] + at[axis] % grain * strides[axis][1],
            };
            [at[PLACE], (0..RANK).map(along).sum()]
        };
        let mut piece = nest.map(places);
        piece.base = places(first);
        piece
    }
}

/// The places of a block that one tile keeps, in consecutive slots.
#[derive(Clone, Debug)]
pub(crate) struct Share {
    pub tile: TileId,
    pub places: Range<u64>,
    /// The tensor and the first slot, once it is stored.
    home: (TensorId, u64),
}

/// A block's shares, in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shares(pub Vec<Share>);

impl Share {
    /// Its places in whole grains over `tiles`, before it is stored.
    pub fn cut(&self, grain: u64, tiles: &[TileId]) -> Vec<Self> {
        let Shares(mut parts) = Shares::new(len(&self.places), grain, 1, tiles);
        for Self { places, .. } in &mut parts {
            *places = self.places.start + places.start..self.places.start + places.end;
        }
        parts
    }

    pub fn edge(&self, dtype: DType) -> Edge {
        Edge::slots(self.home.0, dtype, self.tile, self.home.1, len(&self.places))
    }
}

impl Shares {
    /// `len` elements over the first of `tiles`, in grains, with about `least` or more on each.
    pub fn new(len: u64, grain: u64, least: u64, tiles: &[TileId]) -> Self {
        let parts = Split::new(len, grain, tiles.len() as u64, least).parts().zip(tiles);
        Self(parts.map(|(places, &tile)| Share { tile, places, home: (TensorId(0), 0) }).collect())
    }

    /// As [`Shares::locate`], for consecutive `places` that are numbered from `first`.
    #[inline]
    pub fn locate_run(&self, first: u64, places: &Range<u64>, found: &mut Vec<RegionPiece>) {
        let shares = &self.0[self.0.partition_point(|share| share.places.end <= places.start)..];
        for share in shares.iter().take_while(|share| share.places.start < places.end) {
            let own = share.places.start.max(places.start)..share.places.end.min(places.end);
            let base =
                [first + own.start - places.start, share.home.1 + own.start - share.places.start];
            let piece = Piece::run(base.map(|at| at as i64), len(&own) as i64);
            found.push(RegionPiece { tensor: share.home.0, tile: Some(share.tile), piece });
        }
    }

    /// Adds where the elements of a piece of (anything, place) are.
    pub fn locate(&self, piece: Piece, found: &mut Vec<RegionPiece>) {
        let (piece, shares) = (piece.sorted_by(VALUE), &self.0);
        let bounds = piece.bounds(VALUE);
        let first = shares.partition_point(|share| share.places.end as i64 <= bounds.start);
        for share in
            shares[first..].iter().take_while(|share| (share.places.start as i64) < bounds.end)
        {
            piece.clip(VALUE, signed(&share.places), &mut |part| {
                let piece = part.shifted(VALUE, share.home.1 as i64 - share.places.start as i64);
                found.push(RegionPiece { tensor: share.home.0, tile: Some(share.tile), piece });
            });
        }
    }
}

/// Says that `blocks` are in `tensor`, each share after those that its tile has already.
pub(crate) fn settle(blocks: &mut [Shares], tensor: TensorId) {
    let mut used = TileMap::<u64>::default();
    for share in blocks.iter_mut().flat_map(|block| &mut block.0) {
        let used = used.at(share.tile);
        share.home = (tensor, *used);
        *used += len(&share.places);
    }
}

/// A new vector that holds `blocks` end to end.
pub(crate) fn store(
    graph: &mut Graph,
    name: &str,
    dtype: DType,
    blocks: &mut [Shares],
) -> Result<Tensor> {
    let shares = blocks.iter().flat_map(|block| &block.0);
    let layout = Layout::from_runs(shares.map(|share| (share.tile, len(&share.places))));
    let tensor =
        graph.tensor_with_layout(graph.label(name), dtype, &[layout.len()], Arc::new(layout))?;
    settle(blocks, id_of(&tensor));
    Ok(tensor)
}

/// The id of a tensor that was just made.
pub(crate) fn id_of(tensor: &Tensor) -> TensorId {
    tensor.view().whole_tensor().expect("a new tensor is whole")
}

/// What a cell or a share holds.
#[derive(Default)]
pub(crate) struct Contents {
    pub pieces: Vec<(TensorId, Piece)>,
    pub zeros: Vec<Padding>,
}

impl Contents {
    fn cleared(&mut self) -> &mut Self {
        self.pieces.clear();
        self.zeros.clear();
        self
    }

    pub fn set_to_share(&mut self, cell: &Self, share: &Share) {
        let (Self { pieces, zeros }, places) = (self.cleared(), signed(&share.places));
        for (tensor, piece) in &cell.pieces {
            piece.clip(KEY, places.clone(), &mut |part| {
                pieces.push((*tensor, part.shifted(KEY, -places.start)));
            });
        }
        for padding in &cell.zeros {
            padding.places.clip(KEY, places.clone(), &mut |part| {
                let places = part.shifted(KEY, -places.start).sorted_by(KEY);
                zeros.push(Padding { places, ..*padding });
            });
        }
    }
}

/// An operand that is cut into a grid of cells, each shared over the tiles that use it.
#[derive(Clone, Debug)]
pub(crate) struct Homes {
    pub order: Order,
    /// The edges of the cells along each axis, in rising order.
    cuts: [Vec<u64>; RANK],
    /// In row-major order.
    pub cells: Vec<Shares>,
}

impl Homes {
    /// `deal` is given each cell's index and its number of elements.
    pub fn new(
        order: Order,
        cuts: [Vec<u64>; RANK],
        mut deal: impl FnMut([u64; RANK], u64) -> Shares,
    ) -> Self {
        let mut homes = Self { order, cuts, cells: Vec::new() };
        homes.cells = homes.indices().map(|cell| deal(cell, volume(&homes.block(cell)))).collect();
        homes
    }

    /// A tensor of this internal shape, in one cell over all of `tiles`, in grains that are whole
    /// vectors where they can be and with about `least` elements or more on each.
    pub fn spread(
        order: Order,
        shape: &[u64],
        (vector, least): (u64, u64),
        tiles: &[TileId],
    ) -> Self {
        let order = order.fitted(shape, vector);
        let len = |axis: usize| shape.get(axis).copied().unwrap_or(1);
        let cuts =
            std::array::from_fn(|x| vec![0, len(x).next_multiple_of(order.grain_of(x) as u64)]);
        Self::new(order, cuts, |_, len| Shares::new(len, order.area(), least, tiles))
    }

    /// The size of each axis.
    pub fn shape(&self) -> [u64; RANK] {
        self.cuts.each_ref().map(|cuts| cuts[cuts.len() - 1])
    }

    /// The index of each cell, in order.
    pub fn indices(&self) -> impl Iterator<Item = [u64; RANK]> + use<> {
        indices(self.cuts.each_ref().map(|cuts| 0..cuts.len() as u64 - 1))
    }

    fn index_of(&self, mut number: usize) -> [u64; RANK] {
        let mut index = [0; RANK];
        for (own, cuts) in index.iter_mut().zip(&self.cuts).rev().filter(|(_, x)| x.len() > 2) {
            (*own, number) = ((number % (cuts.len() - 1)) as u64, number / (cuts.len() - 1));
        }
        index
    }

    pub fn block(&self, cell: [u64; RANK]) -> Cuboid {
        std::array::from_fn(|axis| {
            let cuts = &self.cuts[axis][cell[axis] as usize..];
            cuts[0] as i64..cuts[1] as i64
        })
    }

    /// Adds where the elements of `nest`, which is whole grains, are.
    pub fn locate(&self, nest: Coordinates, found: &mut Vec<RegionPiece>) {
        let touched = std::array::from_fn(|axis| {
            let (bounds, cuts) = (nest.bounds(axis), &self.cuts[axis]);
            let first = cuts.partition_point(|&cut| cut as i64 <= bounds.start) - 1;
            first as u64..cuts.partition_point(|&cut| (cut as i64) < bounds.end) as u64
        });
        for cell in indices(touched) {
            let number = (cell.iter().zip(&self.cuts))
                .fold(0, |number, (&index, cuts)| number * (cuts.len() - 1) + index as usize);
            let block = self.block(cell);
            clip_to(&nest, &block, 0, &mut |part| {
                self.cells[number].locate(self.order.within(&block, part), found);
            });
        }
    }

    /// Shares its cells among the threads.
    pub fn in_parts<T: Send>(&self, part: impl Fn(Range<usize>) -> T + Sync) -> Vec<T> {
        let shares: usize = self.cells.iter().map(|cell| cell.0.len()).sum();
        let most_parts = (shares / LEAST_SHARES_A_THREAD).max(1);
        in_parts(self.cells.len(), self.cells.len().div_ceil(most_parts), part)
    }

    /// Visits each of `cells` that has shares, with its elements, as pieces of (place in the cell,
    /// index) of what `view` shows the operand to be, and the places of its zeros. Stops, with
    /// `None`, when `visit` does.
    pub fn each_cell(
        &self,
        cells: Range<usize>,
        indexing: &Indexing,
        view: &View,
        visit: &mut dyn FnMut(&Shares, &mut Contents) -> Option<()>,
    ) -> Option<()> {
        let (indexing, map, mut contents) = (indexing.fused(), view.mapper(), Contents::default());
        for number in cells.filter(|&number| !self.cells[number].0.is_empty()) {
            let Contents { pieces, zeros } = contents.cleared();
            indexing.map(
                self.order.nest(&self.block(self.index_of(number))),
                zeros,
                &mut |piece| {
                    map(piece, &mut |tensor, piece| pieces.push((tensor, piece.sorted_by(KEY))));
                },
            );
            visit(&self.cells[number], &mut contents)?;
        }
        Some(())
    }

    /// The same for each of their shares, whose places count from its own start.
    pub fn each_share(
        &self,
        cells: Range<usize>,
        indexing: &Indexing,
        view: &View,
        mut visit: impl FnMut(&Share, &mut Vec<(TensorId, Piece)>, &mut Vec<Padding>) -> Option<()>,
    ) -> Option<()> {
        let mut own = Contents::default();
        self.each_cell(cells, indexing, view, &mut |shares, cell| {
            shares.0.iter().try_for_each(|share| {
                own.set_to_share(cell, share);
                visit(share, &mut own.pieces, &mut own.zeros)
            })
        })
    }

    /// The layout of an operand of this internal shape that is kept here without its zeros.
    /// `indexing` names each of its elements once.
    pub fn layout(&self, indexing: &Indexing, shape: &[u64]) -> Layout {
        self.layout_under(indexing, &View::of_tensor(TensorId(0), shape))
    }

    /// The same, for the tensor of which the operand is a view.
    pub fn layout_under(&self, indexing: &Indexing, view: &View) -> Layout {
        // Each piece, with the slots of its share, and the length of that if it is its last.
        let parts = self.in_parts(|cells| {
            let mut found = Vec::new();
            self.each_share(cells, indexing, view, |share, pieces, zeros| {
                let (mut used, count) = (0, pieces.len());
                for (number, (_, piece)) in pieces.drain(..).enumerate() {
                    let slots = if zeros.is_empty() { piece } else { piece.packed_from(KEY, used) };
                    used += slots.count();
                    found.push((share.tile, slots, if number + 1 == count { used } else { 0 }));
                }
                Some(())
            });
            found
        });
        let mut placed = Vec::with_capacity(parts.iter().map(Vec::len).sum());
        let mut used = TileMap::<i64>::default();
        for (tile, piece, len) in parts.into_iter().flatten() {
            let used = used.at(tile);
            placed.push((tile, piece.shifted(KEY, *used)));
            *used += len;
        }
        Layout::from_pieces(placed)
    }

    /// Whether `tensor`, which is mapped, has each share in consecutive slots of the right tile.
    /// If so, the shares now name those slots.
    pub fn find_in(&mut self, graph: &Graph, tensor: &Tensor, indexing: &Indexing) -> bool {
        let mut homes = Vec::new();
        let found = self.each_share(
            0..self.cells.len(),
            indexing,
            tensor.view(),
            |share, pieces, zeros| {
                let (mut home, mut fits) = (None, zeros.is_empty());
                for (id, piece) in pieces.drain(..) {
                    graph.layout(id).locate(piece, &mut |tile, piece| {
                        let own = (id, (piece.base[VALUE] - piece.base[KEY]) as u64);
                        fits &= tile == share.tile
                            && *home.get_or_insert(own) == own
                            && piece.dims.iter().all(|dim| dim.step[KEY] == dim.step[VALUE]);
                    });
                }
                home.filter(|_| fits).map(|home| homes.push(home))
            },
        );
        let shares = self.cells.iter_mut().flat_map(|cell| &mut cell.0);
        shares.zip(homes).for_each(|(share, home)| share.home = home);
        found.is_some()
    }
}

fn clip_to(nest: &Coordinates, block: &Cuboid, from: usize, emit: &mut dyn FnMut(&Coordinates)) {
    let sticks_out = |&axis: &usize| {
        let bounds = nest.bounds(axis);
        bounds.start < block[axis].start || block[axis].end < bounds.end
    };
    match (from..RANK).find(sticks_out) {
        None => emit(nest),
        Some(axis) => {
            nest.clip(axis, block[axis].clone(), &mut |part| clip_to(&part, block, axis + 1, emit))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grouped_orders_nest_as_they_say() {
        let block = [0..4, 0..6, 0..8, 0..5, 0..1, 0..1];
        let place = |order: Order, [group, outer, inner, x]: [i64; 4]| {
            order.within(&block, &Coordinates::point([group, outer, inner, x, 0, 0, 0, 0])).base[1]
        };
        // [2][2][6][5][2][4] at [1][1][5][3][0][3].
        assert_eq!(place(Order::activations(2, 4), [2, 5, 7, 3]), 480 + 240 + 200 + 24 + 3);
        // [2][2][2][5][2][3][4] at [1][1][1][3][0][2][3].
        assert_eq!(place(Order::weights(2, 4, 3), [2, 5, 7, 3]), 480 + 240 + 120 + 72 + 8 + 3);
        let order = Order::weights(2, 4, 3);
        assert!(order.within(&block, &order.nest(&block)).sorted_by(0).is_run());
    }
}
