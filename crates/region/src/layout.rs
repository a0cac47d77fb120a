//! Where a tensor's elements are kept.

mod paint;

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxBuildHasher;

use crate::boxes::{Boxes, contains};
use crate::digits::{Digits, PerAxis};
use crate::tree::Tree;
use crate::{KEY, Piece, TileId, TileMap, VALUE, spend};

pub use paint::LayoutError;

/// A run of a layout takes about as much time and memory as so many pieces.
const PIECES_PER_RUN: u64 = 8;
/// A search of more runs than this takes longer than a look at a directory of them.
const MOST_RUNS_SEARCHED: usize = 64;
/// The rounds of a loop are searched for one by one if so many fit in each step.
const BOXES_APART: i64 = 4;

/// A map from each row-major index of a tensor to a tile and a *slot*: its offset, in elements,
/// in the tensor's block of memory on that tile. It is a set of boxes, each affine.
#[derive(Debug)]
pub struct Layout {
    len: u64,
    digits: Digits,
    /// In rising order if their rank is one.
    boxes: Boxes,
    /// For each box, its tile and the slot that the coordinates (0, 0, …) would have.
    homes: Vec<(TileId, i64)>,
    /// For each box, how far each axis moves the slot.
    strides: Vec<i64>,
    blocks: Vec<(TileId, u64)>,
    /// The slots before each block, and then all of them.
    slots_before: Vec<u64>,
    tree: OnceLock<Tree>,
    /// For many runs: the one at the start of each of as many equal stretches of the indices.
    directory: OnceLock<Vec<usize>>,
    fingerprint: OnceLock<u64>,
}

impl Layout {
    /// Consecutive runs of the tensor, of the given lengths, each after what its tile has already.
    pub fn from_runs(runs: impl IntoIterator<Item = (TileId, u64)>) -> Self {
        let runs = runs.into_iter();
        spend(runs.size_hint().0 as u64 * PIECES_PER_RUN);
        let (mut boxes, mut homes, mut strides) = (Boxes::empty(1, 0), Vec::new(), Vec::new());
        let (mut next, mut used) = (0, TileMap::<u64>::default());
        for (tile, len) in runs.filter(|&(_, len)| len > 0) {
            let (used, stride) = (used.at(tile), i64::from(len > 1));
            boxes.push(std::slice::from_ref(&(next..next + len as i64)));
            homes.push((tile, *used as i64 - next * stride));
            strides.push(stride);
            (next, *used) = (next + len as i64, *used + len);
        }
        let digits = Digits::of_shape([next].into_iter());
        Self::new(next as u64, digits, boxes, homes, strides, used.into_vec())
    }

    /// Pieces that map (order, index) and name each index once. A tile keeps its pieces one after
    /// another as they are given, each without gaps, with its loops nested as its order track has them.
    pub fn packed(mut pieces: Vec<(TileId, Piece)>) -> Self {
        pieces.sort_by_key(|&(tile, _)| tile);
        for on_tile in pieces.chunk_by_mut(|a, b| a.0 == b.0) {
            let mut slot = 0;
            for (_, piece) in on_tile {
                *piece = piece.clone().packed_from(KEY, slot);
                slot += piece.count();
            }
        }
        Self::from_pieces(pieces)
    }

    /// Pieces that map (slot, index), and name each index once and each slot of a tile at most once.
    pub fn from_pieces(mut pieces: Vec<(TileId, Piece)>) -> Self {
        pieces.iter_mut().for_each(|(_, piece)| piece.sort_by(VALUE));
        let digits = Digits::fitting(pieces.iter().map(|(_, piece)| piece), VALUE);
        if digits.rank() == 1 {
            pieces.sort_by_cached_key(|(_, piece)| piece.base[VALUE]);
        }
        let mut used = TileMap::<u64>::default();
        for (tile, piece) in &pieces {
            let used = used.at(*tile);
            *used = (piece.bounds(KEY).end as u64).max(*used);
        }
        let len = pieces.iter().map(|(_, piece)| piece.count() as u64).sum();

        let (mut boxes, mut homes, mut strides) =
            (Boxes::empty(digits.rank(), 0), Vec::new(), Vec::new());
        for (tile, piece) in pieces {
            digits.boxes(piece, 1, &mut |part| {
                let sides = digits.bounds(&part, 1);
                let mut steps = PerAxis::from_elem(0, digits.rank());
                part.dims
                    .iter()
                    .for_each(|dim| steps[digits.axis_of(dim.step[VALUE]).0] = dim.step[KEY]);
                let corner: i64 =
                    sides.iter().zip(&steps).map(|(side, step)| side.start * step).sum();
                boxes.push(&sides);
                homes.push((tile, part.base[KEY] - corner));
                strides.extend(steps);
            });
        }
        Self::new(len, digits, boxes, homes, strides, used.into_vec())
    }

    fn new(
        len: u64,
        digits: Digits,
        boxes: Boxes,
        homes: Vec<(TileId, i64)>,
        strides: Vec<i64>,
        blocks: Vec<(TileId, u64)>,
    ) -> Self {
        let ends = blocks.iter().scan(0, |end, &(_, slots)| Some((*end += slots, *end).1));
        let slots_before = std::iter::once(0).chain(ends).collect();
        let (tree, directory, fingerprint) = Default::default();
        Self {
            len,
            digits,
            boxes,
            homes,
            strides,
            blocks,
            slots_before,
            tree,
            directory,
            fingerprint,
        }
    }

    /// With the index that [`Layout::locate`] would otherwise build when it is first needed.
    #[must_use]
    pub fn indexed(self) -> Self {
        if self.digits.rank() > 1 {
            self.tree.get_or_init(|| Tree::new(&self.boxes));
        }
        self
    }

    /// The same, so many tiles further on.
    #[must_use]
    pub fn shifted(&self, tiles: i64) -> Self {
        let moved = |tile: TileId| TileId((i64::from(tile.0) + tiles) as u32);
        let homes = self.homes.iter().map(|&(tile, origin)| (moved(tile), origin)).collect();
        let used = self.blocks.iter().map(|&(tile, slots)| (moved(tile), slots)).collect();
        let (digits, boxes) = (self.digits.clone(), self.boxes.clone());
        Self::new(self.len, digits, boxes, homes, self.strides.clone(), used)
    }

    /// The number of elements.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The tiles that hold elements, in order, each with its number of slots.
    pub fn blocks(&self) -> &[(TileId, u64)] {
        &self.blocks
    }

    /// The number of slots on a tile.
    pub fn slots_on(&self, tile: TileId) -> u64 {
        tile.find_in(&self.blocks).map_or(0, |block| self.blocks[block].1)
    }

    /// The number of slots on the tiles before one that holds elements. Added to a slot, it gives
    /// a *serial*: a number for the slot that is unique across the tiles.
    pub fn slots_before(&self, tile: TileId) -> u64 {
        self.slots_before[tile.find_in(&self.blocks).expect("the tile holds elements")]
    }

    /// The number of slots on all the tiles. It is above `len` if the layout has gaps.
    pub fn slots(&self) -> u64 {
        self.slots_before[self.blocks.len()]
    }

    /// The whole map, as pieces of (index, slot).
    pub fn pieces(&self) -> impl ExactSizeIterator<Item = (TileId, Piece)> {
        (0..self.boxes.len()).map(|index| {
            let (tile, origin) = self.homes[index];
            let mut piece = Piece::point([0, origin]);
            for (axis, side) in self.boxes.get(index).iter().enumerate() {
                let step = [self.digits.place(axis), self.strides_of(index)[axis]];
                piece.base = [0, 1].map(|track| piece.base[track] + side.start * step[track]);
                piece = piece.with_dim(side.end - side.start, step);
            }
            (tile, piece)
        })
    }

    /// Cuts a piece of (anything, index) into pieces of (the same, slot), each on one tile.
    pub fn locate(&self, piece: Piece, emit: &mut dyn FnMut(TileId, Piece)) {
        self.digits.align(piece, 1, &mut |part| {
            if self.digits.rank() == 1 {
                return self.locate_in_runs(part, emit);
            }
            let bounds = self.digits.bounds(&part, 1);
            let tree = self.tree.get_or_init(|| Tree::new(&self.boxes));
            let mut clip = |index| self.clip_to_box(part.clone(), index, &bounds, 0, emit);
            if self.sparse_loop(tree, &part).is_none() {
                return tree.search(&self.boxes, &bounds, &mut clip);
            }
            let mut places = Vec::new();
            self.search_rounds(tree, &part, &mut places);
            places.sort_unstable();
            places.dedup();
            places.into_iter().for_each(|place| clip(tree.box_at(place)));
        });
    }

    /// A loop of an aligned piece whose rounds lie several boxes apart, if it has one. The piece's
    /// bounds then hold many boxes that it does not touch.
    fn sparse_loop(&self, tree: &Tree, piece: &Piece) -> Option<usize> {
        piece.dims.iter().position(|dim| {
            let stride = dim.step[VALUE];
            if stride < BOXES_APART {
                return false;
            }
            let (axis, step) = self.digits.axis_of(stride);
            let (place, modulus) = (self.digits.place(axis), self.digits.modulus(axis));
            let others = piece.dims.iter().filter(|other| !std::ptr::eq(*other, dim));
            let along = others.filter(|other| (place..modulus).contains(&other.step[VALUE]));
            let reach = || along.map(|x| (x.len - 1) * x.step[VALUE]).sum::<i64>() / place;
            step >= BOXES_APART && step / BOXES_APART >= tree.mean_width(axis) + reach()
        })
    }

    /// Adds the places in `tree` of boxes near each round of the sparse loops.
    fn search_rounds(&self, tree: &Tree, piece: &Piece, places: &mut Vec<usize>) {
        let Some(dim) = self.sparse_loop(tree, piece) else {
            let bounds = self.digits.bounds(piece, VALUE);
            return tree.search_places(&self.boxes, &bounds, &mut |place| places.push(place));
        };
        for round in 0..piece.dims[dim].len {
            self.search_rounds(tree, &piece.slice(dim, round..round + 1), places);
        }
    }

    /// The tile of a serial, and the index of its element if it is no gap. Slow: it is for messages.
    pub fn element_at(&self, serial: u64) -> (TileId, Option<u64>) {
        let block = self.slots_before.partition_point(|&before| before <= serial) - 1;
        let (tile, slot) = (self.blocks[block].0, (serial - self.slots_before[block]) as i64);
        let mut found = None;
        for (_, piece) in self.pieces().filter(|&(home, _)| home == tile) {
            piece.clip(VALUE, slot..slot + 1, &mut |point| found = Some(point.base[KEY] as u64));
        }
        (tile, found)
    }

    fn locate_in_runs(&self, piece: Piece, emit: &mut dyn FnMut(TileId, Piece)) {
        let bounds = piece.bounds(VALUE);
        let mut runs = self.boxes.touching_sorted(&bounds, self.runs_near(&bounds));
        // Rows that lie far apart span many runs that they do not touch.
        if let Some(outer) = piece.outermost(VALUE, |_| true) {
            let (rows, stride) = (piece.dims[outer].len, piece.dims[outer].step[VALUE]);
            if rows < runs.len() as i64 && rows * stride >= bounds.end - bounds.start {
                return (0..rows)
                    .for_each(|row| self.locate_in_runs(piece.slice(outer, row..row + 1), emit));
            }
        }
        let (bounds, last) = ([bounds], runs.next_back());
        runs.for_each(|index| self.clip_to_box(piece.clone(), index, &bounds, 0, emit));
        if let Some(index) = last {
            self.clip_to_box(piece, index, &bounds, 0, emit);
        }
    }

    /// Some runs, among which are all that touch `indices`.
    fn runs_near(&self, indices: &Range<i64>) -> Range<usize> {
        let runs = self.boxes.len();
        if runs <= MOST_RUNS_SEARCHED {
            return 0..runs;
        }
        let stretch = (self.len as usize).div_ceil(runs);
        let directory = self.directory.get_or_init(|| {
            let mut directory = Vec::with_capacity(runs);
            for run in 0..runs {
                directory.resize((self.boxes.get(run)[0].end as usize).div_ceil(stretch), run);
            }
            directory
        });
        let after = directory.get((indices.end as usize).div_ceil(stretch));
        directory[indices.start as usize / stretch]..after.map_or(runs, |run| run + 1)
    }

    /// Emits what lies in one box of an aligned `piece`, which is within `bounds` and needs no
    /// more clipping on the axes before `from`.
    fn clip_to_box(
        &self,
        mut piece: Piece,
        index: usize,
        bounds: &[Range<i64>],
        from: usize,
        emit: &mut dyn FnMut(TileId, Piece),
    ) {
        let sides = self.boxes.get(index);
        let Some(axis) = (from..sides.len()).find(|&axis| !contains(&sides[axis], &bounds[axis]))
        else {
            let (tile, origin) = self.homes[index];
            self.digits.restride(&mut piece, 1, origin, self.strides_of(index));
            return emit(tile, piece);
        };
        let (place, modulus) = (self.digits.place(axis), self.digits.modulus(axis));
        let start = if axis == 0 { piece.base[VALUE] } else { piece.base[VALUE] % modulus };
        let range = sides[axis].start * place..sides[axis].end * place;
        piece.clip_low_digits(1, modulus, start, &range, &mut |part| {
            self.clip_to_box(part, index, bounds, axis + 1, emit);
        });
    }

    fn strides_of(&self, index: usize) -> &[i64] {
        &self.strides[index * self.digits.rank()..][..self.digits.rank()]
    }
}

impl PartialEq for Layout {
    /// Whether they are built of the same boxes. Layouts that differ may still be the same map.
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.digits == other.digits
                && self.homes == other.homes
                && self.boxes == other.boxes
                && self.strides == other.strides)
    }
}

impl Eq for Layout {}

impl Hash for Layout {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let parts = (&self.digits, &self.homes, &self.boxes, &self.strides);
        self.fingerprint.get_or_init(|| FxBuildHasher.hash_one(parts)).hash(state);
    }
}
