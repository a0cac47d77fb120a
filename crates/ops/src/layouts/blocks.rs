//! Chooses the layout of an unmapped tensor that an op broadcasts over or reduces.
//!
//! The tensor is cut into a grid of blocks, one for each tile, with one dimension innermost in
//! memory. That dimension is cut in whole vectors, and what is left of it, less than a vector,
//! makes blocks of its own that are stored the other way round. Of these layouts the op gets the
//! one whose slowest block is quickest over all the op's passes.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor, Tiles};
use ipusim_machine::Machine;
use ipusim_region::{Layout, Piece, VALUE};
use ipusim_vertex::DType;
use smallvec::SmallVec;

use super::passes::{Dims, Pass, Side, TileShape};

/// A tensor has no more tiles than get this much each, as with a linear mapping.
const LEAST_BYTES: u64 = 128;
/// But it may always have this many, so that a tail can be a block of its own.
const LEAST_TILES: u64 = 4;
/// Later ops may have to move the tensor, and are quickest if its rows are in runs of so many vectors.
const LEAST_VECTORS: u64 = 4;
/// A layout that breaks them up further must save one part in so many.
const GAIN_TO_REORDER: u64 = 8;
/// A block is not looked at if it has this many elements more than an even share, and twice as many.
const MOST_EXTRA: u64 = 4096;
/// With more dimensions than this that cannot be merged, the mapping is linear.
const MOST_DIMS: usize = 6;

/// Lays `tensor` out for `passes`, unless it is mapped.
pub(crate) fn settle_for(graph: &mut Graph, tensor: &Tensor, passes: &[Pass]) {
    if !graph.is_mapped(tensor) {
        graph.offer_layout(tensor, &layout_for(graph, tensor.dtype(), tensor.shape(), passes));
    }
}

/// The best layout for `passes` over a tensor.
pub(crate) fn layout_for(
    graph: &Graph,
    dtype: DType,
    shape: &[u64],
    passes: &[Pass],
) -> Arc<Layout> {
    let len: u64 = shape.iter().product();
    let (shape, passes) = merged(shape, passes);
    if len == 0 || !(2..=MOST_DIMS).contains(&shape.len()) {
        return graph.linear_layout(dtype, len);
    }
    let tiles = (len.saturating_mul(dtype.size()) / LEAST_BYTES)
        .max(LEAST_TILES)
        .min(graph.tiles().count.into());
    let machine = graph.machine();
    let mut search = Search { machine, dtype, shape: &shape, passes: &passes, tiles, best: None };
    let even = len.div_ceil(tiles);
    // Sizes that no grid divides well need larger blocks, and one block always does.
    for most in [even + even.max(MOST_EXTRA), len] {
        for innermost in (0..shape.len()).rev() {
            search.extend(&mut search.grid(innermost), 0, tiles, most);
        }
        if search.best.is_some() {
            break;
        }
    }
    let (_, grid) = search.best.as_ref().expect("one block always does");
    Arc::new(search.layout(grid, graph.tiles()))
}

/// The shape without dimensions of 1, and with neighbours that no pass tells apart as one.
fn merged(shape: &[u64], passes: &[Pass]) -> (Vec<u64>, Vec<Pass>) {
    let kind = |dim: usize| passes.iter().flat_map(Pass::operands).map(move |dims| dims[dim]);
    let real = Vec::from_iter((0..shape.len()).filter(|&dim| shape[dim] != 1));
    let groups = Vec::from_iter(real.chunk_by(|&a, &b| kind(a).eq(kind(b))));
    let merge = |dims: &Dims| groups.iter().map(|group| dims[group[0]]).collect();
    let lens = groups.iter().map(|group| group.iter().map(|&dim| shape[dim]).product());
    (lens.collect(), passes.iter().map(|pass| pass.with_dims(merge)).collect())
}

#[derive(Clone)]
struct Grid {
    /// The dimensions as they lie in memory, innermost first.
    order: Vec<usize>,
    /// How many of those come first and are of one kind. A tail block has them last instead.
    alike: usize,
    /// The size of a whole block along each dimension.
    sides: Vec<u64>,
}

struct Search<'a> {
    machine: &'a Machine,
    dtype: DType,
    shape: &'a [u64],
    passes: &'a [Pass],
    tiles: u64,
    best: Option<(u64, Grid)>,
}

/// So many equal parts of a dimension.
#[derive(Clone, Copy)]
struct Parts {
    count: u64,
    len: u64,
    /// Whether it is what is left of the innermost dimension after its whole vectors.
    is_tail: bool,
}

impl Search<'_> {
    /// One block, with `innermost` first, then the dimensions that carry its runs on, and then the
    /// others of each kind.
    fn grid(&self, innermost: usize) -> Grid {
        let kind = |dim: usize| self.passes.iter().flat_map(Pass::operands).map(move |x| x[dim]);
        let last_alike = |dim| (0..self.shape.len()).rfind(|&other| kind(dim).eq(kind(other)));
        let mut order = Vec::from_iter(0..self.shape.len());
        order.sort_by_key(|&dim| {
            let is_alike = last_alike(dim) == last_alike(innermost);
            Reverse((dim == innermost, is_alike, last_alike(dim), dim))
        });
        let alike = order.iter().filter(|&&dim| last_alike(dim) == last_alike(innermost)).count();
        Grid { order, alike, sides: self.shape.to_vec() }
    }

    /// How `dim` is cut if its blocks have this side.
    fn parts(&self, grid: &Grid, dim: usize, side: u64) -> SmallVec<[Parts; 3]> {
        let len = self.shape[dim];
        let is_in_vectors = dim == grid.order[0] && side.is_multiple_of(self.dtype.vector_width());
        let tail = if is_in_vectors { len % self.dtype.vector_width() } else { 0 };
        let all = [(len / side, side, false), (1, len % side - tail, false), (1, tail, true)];
        let parts = all.into_iter().map(|(count, len, is_tail)| Parts { count, len, is_tail });
        parts.filter(|parts| parts.count * parts.len > 0).collect()
    }

    fn count(&self, grid: &Grid, dim: usize, side: u64) -> u64 {
        self.parts(grid, dim, side).iter().map(|parts| parts.count).sum()
    }

    /// Tries the sides of the dimensions from `order[depth]` on, for at most so many tiles and
    /// elements in a block.
    fn extend(&mut self, grid: &mut Grid, depth: usize, tiles: u64, most: u64) {
        let Some(&dim) = grid.order.get(depth) else { return self.consider(grid) };
        let (len, vector) = (self.shape[dim], self.dtype.vector_width());
        // The more dimensions there are, the fewer sides of each can be tried.
        let growth = |count: u64| count + 1 + count * [0, 0, 1, 2, 6, 12, 18][self.shape.len()] / 6;
        let counts = std::iter::successors(Some(1), |&count| Some(growth(count)));
        let counts = counts.take_while(|&count| count < tiles).chain([(tiles - 1).max(1), tiles]);
        let mut sides = Vec::new();
        for side in counts.map(|count| len.div_ceil(count)) {
            // Even outer sides are better in whole vectors, which workers can share without a copy.
            match depth {
                0 => sides.push(side.next_multiple_of(2 * vector)),
                _ => sides.extend([side.next_multiple_of(vector), side]),
            }
        }
        sides.extend([len, len - len % vector].into_iter().filter(|&side| side > 0));
        sides.retain(|&side| side <= len.min(most));
        sides.sort_unstable_by_key(|&side| Reverse(side));
        sides.dedup();
        for side in sides {
            let count = self.count(grid, dim, side);
            if count <= tiles {
                grid.sides[dim] = side;
                self.extend(grid, depth + 1, tiles / count, most / side);
            }
        }
    }

    fn consider(&mut self, grid: &Grid) {
        let last = self.shape.len() - 1;
        let least = self.shape[last].min(LEAST_VECTORS * self.dtype.vector_width());
        let keeps_rows = grid.order[0] == last && grid.sides[last] >= least;
        let to_beat = self.best.as_ref().map_or(u64::MAX, |best| best.0);
        let parts: SmallVec<[_; MOST_DIMS]> =
            grid.order.iter().map(|&dim| self.parts(grid, dim, grid.sides[dim])).collect();
        let mut slowest = 0;
        // Each kind of block in turn, from the whole ones on.
        for mut kind in 0..parts.iter().map(SmallVec::len).product() {
            let (mut block, mut is_tail) = (TileShape::new(), false);
            for (&dim, parts) in grid.order.iter().zip(&parts) {
                let (own, count) = (parts[kind % parts.len()], parts.iter().map(|x| x.count).sum());
                let is_ragged = !self.shape[dim].is_multiple_of(self.dtype.vector_width());
                block.push(Side { dim, len: own.len, parts: count, is_ragged });
                (kind, is_tail) = (kind / parts.len(), is_tail || own.is_tail);
            }
            block.rotate_left(if is_tail { grid.alike } else { 0 });
            let cycles = self.passes.iter().map(|pass| pass.cycles(self.machine, &block));
            let cycles: u64 = cycles.sum();
            slowest =
                slowest.max(if keeps_rows { cycles } else { cycles + cycles / GAIN_TO_REORDER });
            if slowest >= to_beat {
                return;
            }
        }
        self.best = Some((slowest, grid.clone()));
    }

    /// The blocks go to the tiles in row-major order.
    fn layout(&self, grid: &Grid, tiles: Tiles) -> Layout {
        let cuts = (0..self.shape.len()).map(|dim| {
            let parts = self.parts(grid, dim, grid.sides[dim]).into_iter();
            let each = parts.flat_map(|parts| std::iter::repeat_n(parts, parts.count as usize));
            let ranges = each.scan(0, |start, part| {
                *start += part.len;
                Some((*start - part.len..*start, part.is_tail))
            });
            ranges.collect()
        });
        let cuts: Vec<Vec<(Range<u64>, bool)>> = cuts.collect();
        let blocks: usize = cuts.iter().map(Vec::len).product();
        debug_assert!(blocks as u64 <= self.tiles);
        let piece = |number: usize| {
            let cut = |dim: usize| {
                let inside: usize = cuts[dim + 1..].iter().map(Vec::len).product();
                &cuts[dim][number / inside % cuts[dim].len()]
            };
            let mut order = grid.order.clone();
            order.rotate_left(if cut(grid.order[0]).1 { grid.alike } else { 0 });
            let piece = order.into_iter().fold(Piece::point([0, 0]), |piece, dim| {
                let (range, slots) = (&cut(dim).0, piece.count());
                let stride = self.shape[dim + 1..].iter().product::<u64>() as i64;
                let piece = piece.shifted(VALUE, range.start as i64 * stride);
                piece.with_dim((range.end - range.start) as i64, [slots, stride])
            });
            (tiles.at(number as u64), piece)
        };
        Layout::from_pieces((0..blocks).map(piece).collect())
    }
}
