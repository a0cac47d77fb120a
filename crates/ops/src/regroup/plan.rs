//! Cuts a tensor into small matrices, and says which tile transposes which.

use std::ops::Range;
use std::sync::Arc;

use ipusim_codelets::Variant;
use ipusim_codelets::transpose;
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, ComputeSet, Graph, Recipe, RegionPiece, Tensor};
use ipusim_machine::{Bytes, Machine};
use ipusim_region::{KEY, Layout, Piece, Split, TileId};
use ipusim_vertex::DType;

use super::grouping::{Grouping, LONGEST_GROUP};
use crate::layouts::{copy_cycles, in_memory_order};
use crate::reduce::rows_in_step;

/// The side of a matrix along a run that is too long to be one.
const USUAL_SIDE: u64 = 16;
/// A run that is not whole vectors is a side up to this length, since its parts would be misaligned.
const LONGEST_RAGGED_SIDE: u64 = 32;

/// Where matrices are transposed.
#[derive(Clone, Copy)]
pub(crate) enum TileChoice<'a> {
    /// Each on the tile that has its first element.
    Home,
    /// Evenly over these tiles.
    Spread(&'a [TileId]),
    /// Each on the tile where this tensor, of as many elements, has its first element.
    Beside(&'a Tensor),
}

/// A transposition. Of each pair, the first is along the runs that are wanted and so counts a
/// matrix's rows in the source, and the second is along the source's own runs.
pub(super) struct Plan {
    dtype: DType,
    /// Positions are read in this shape, with the two kinds of run along `axes`.
    shape: [u64; 5],
    axes: [usize; 2],
    parts: Vec<Part>,
}

/// Matrices of one size. An extent that is no multiple of its side leaves smaller ones at its end.
struct Part {
    ranges: [Range<u64>; 2],
    sides: [u64; 2],
    /// Each tile's matrices, as pieces of (order, number) whose orders count up from 0.
    shares: Vec<(TileId, Vec<Piece>)>,
}

impl Plan {
    /// `None` if the two run the same way, or cannot be read as axes of one shape.
    pub fn new(
        graph: &Graph,
        from: &Tensor,
        runs @ [wanted, present]: [Grouping; 2],
        tile_choice: TileChoice,
    ) -> Result<Option<Self>> {
        let ([inner, outer], axes) =
            if wanted.step < present.step { (runs, [3, 1]) } else { ([present, wanted], [1, 3]) };
        if inner.step == outer.step || !outer.step.is_multiple_of(inner.step) {
            return Ok(None);
        }
        let between = outer.step / inner.step;
        let across = Some(inner.extent).filter(|&x| between.is_multiple_of(x)).unwrap_or(between);
        let before = from.len() / (outer.step * outer.extent);
        let shape = [before, outer.extent, between / across, across, inner.step];
        let (dtype, extents) = (from.dtype(), axes.map(|axis| shape[axis]));
        let vector = dtype.vector_width();

        let mut sides = [0, 1].map(|which| side(runs[which].len, extents[which], vector));
        match tile_choice {
            // Rows that follow each other in memory need no gathering.
            TileChoice::Home => {
                let stacked = present.stack.filter(|&(step, _)| step == wanted.step);
                let rows = stacked.map(|(_, runs)| num_integer::gcd(sides[0], runs));
                sides[0] = rows.filter(|rows| rows.is_multiple_of(vector)).unwrap_or(sides[0]);
            }
            // Smaller matrices, while that brings in more tiles.
            TileChoice::Spread(tiles) => {
                while 2 * from.len() / (sides[0] * sides[1]) <= tiles.len() as u64 {
                    let even =
                        sides.iter_mut().rev().filter(|side| side.is_multiple_of(2 * vector));
                    let Some(side) = even.max() else { break };
                    *side /= 2;
                }
            }
            TileChoice::Beside(_) => {}
        }

        // The source's last group is contiguous only as a whole, and is best read so.
        let grains = [vector, if sides[1] == present.len { 1 } else { vector }];
        let [rows, columns] = [0, 1].map(|which| cuts(extents[which], sides[which], grains[which]));
        let pairs = rows.iter().flat_map(|rows| columns.iter().map(move |columns| [rows, columns]));
        let parts = pairs.map(|pair| Part {
            ranges: pair.map(|(range, _)| range.clone()),
            sides: pair.map(|&(_, side)| side),
            shares: Vec::new(),
        });
        let mut plan = Self { dtype, shape, axes, parts: parts.collect() };
        match tile_choice {
            TileChoice::Home => plan.share_as(graph, from)?,
            TileChoice::Beside(tensor) => plan.share_as(graph, tensor)?,
            TileChoice::Spread(tiles) => plan.share_among(graph.machine(), tiles),
        }
        Ok(Some(plan))
    }

    /// Whether both sides of every matrix are whole vectors.
    pub fn is_in_vectors(&self) -> bool {
        let mut sides = self.parts.iter().flat_map(|part| part.sides);
        sides.all(|side| side.is_multiple_of(self.dtype.vector_width()))
    }

    /// The length of most of the runs that it makes.
    pub fn run_len(&self) -> u64 {
        self.parts[0].sides[0]
    }

    /// Roughly the cycles of the busiest tile, to gather its matrices and transpose them.
    pub fn cycles(&self, machine: &Machine) -> u64 {
        let mut busy = rustc_hash::FxHashMap::<TileId, u64>::default();
        for part in &self.parts {
            for (tile, pieces) in &part.shares {
                *busy.entry(*tile).or_default() += self.share_cycles(machine, part, count(pieces));
            }
        }
        busy.into_values().max().unwrap_or(0)
    }

    /// The layout that leaves the transposes where they are made.
    pub fn layout(&self, to: &Tensor) -> Result<Arc<Layout>> {
        let (mut placed, mut used) = (Vec::new(), rustc_hash::FxHashMap::<TileId, i64>::default());
        for part in &self.parts {
            let after = self.matrices(part, to, [1, 0])?;
            let map = after.view().mapper();
            for (tile, pieces) in &part.shares {
                let used = used.entry(*tile).or_default();
                for piece in pieces {
                    map(part.elements(piece).shifted(KEY, *used), &mut |_, x| {
                        placed.push((*tile, x))
                    });
                }
                *used += (count(pieces) * part.area()) as i64;
            }
        }
        Ok(Arc::new(Layout::from_pieces(placed)))
    }

    /// Adds the vertices, between tensors that are mapped.
    pub fn add(self, graph: &Graph, set: &mut Recipe, from: &Tensor, to: &Tensor) -> Result<()> {
        graph.check_all_writable(to)?;
        let (from, to) = (from.clone(), to.clone());
        let shares = self.parts.iter().map(|part| part.shares.len()).sum();
        if shares > 0 {
            set.add(shares, move |graph, set| self.add_vertices(graph, set, &from, &to));
        }
        Ok(())
    }

    fn add_vertices(
        &self,
        graph: &Graph,
        set: &mut ComputeSet,
        from: &Tensor,
        to: &Tensor,
    ) -> Result<()> {
        let codelets = [Variant::Worker, Variant::OneD, Variant::TwoD].map(|variant| {
            (variant, CodeletRef::shared(transpose::Spec { dtype: self.dtype, variant }.codelet()))
        });
        graph.stored_under(to).into_iter().for_each(|tensor| set.expect_shared_units(tensor));
        for part in &self.parts {
            let ends = [self.matrices(part, from, [0, 1])?, self.matrices(part, to, [1, 0])?];
            let maps = ends.each_ref().map(|end| end.view().mapper());
            for (tile, pieces) in &part.shares {
                let (variant, vertices) = self.vertices(graph.machine(), part, count(pieces));
                let codelet = codelets.iter().find(|codelet| codelet.0 == variant);
                let (_, codelet) = codelet.expect("each variant has one");
                let grain = rows_in_step(self.dtype, part.area());
                for own in Split::new(count(pieces), grain, vertices, 1).parts() {
                    let [input, out] = maps.each_ref().map(|map| {
                        let (first, mut found) = (own.start as i64, Vec::new());
                        for piece in pieces {
                            piece.clip(KEY, first..own.end as i64, &mut |piece| {
                                map(
                                    part.elements(&piece.shifted(KEY, -first)),
                                    &mut |tensor, piece| {
                                        found.push(RegionPiece { tensor, tile: None, piece });
                                    },
                                );
                            });
                        }
                        set.region(self.dtype, found)
                    });
                    set.vertex(codelet, *tile)
                        .edge(transpose::IN, input)
                        .edge(transpose::OUT, out)
                        .state(transpose::ROWS, part.sides[0] as u32)
                        .state(transpose::COLUMNS, part.sides[1] as u32)
                        .add()?;
                }
            }
        }
        Ok(())
    }

    /// A part of `tensor` as five dimensions of matrices, and then their two sides in this order.
    fn matrices(&self, part: &Part, tensor: &Tensor, sides: [usize; 2]) -> Result<Tensor> {
        let (mut view, mut split) = (tensor.reshape(&self.shape)?, self.shape.map(|len| [len, 1]));
        for ((axis, range), side) in self.axes.into_iter().zip(&part.ranges).zip(part.sides) {
            view = view.slice(axis, range.clone())?;
            split[axis] = [(range.end - range.start) / side, side];
        }
        let [a, b, c, d, e] = split;
        let [rows, columns] = sides.map(|which| if self.axes[which] == 1 { 2 } else { 5 });
        view.reshape(&[a[0], b[0], b[1], c[0], d[0], d[1], e[0]])?
            .transpose(&[0, 1, 3, 4, 6, rows, columns])
    }

    fn matrices_in(&self, part: &Part) -> u64 {
        let lens = part.ranges.iter().map(|range| range.end - range.start);
        self.shape[0] * self.shape[2] * self.shape[4] * lens.product::<u64>() / part.area()
    }

    /// Each matrix goes where `tensor` has its first element, in that memory's order.
    fn share_as(&mut self, graph: &Graph, tensor: &Tensor) -> Result<()> {
        for index in 0..self.parts.len() {
            let corners =
                self.matrices(&self.parts[index], tensor, [0, 1])?.index(6, 0)?.index(5, 0)?;
            self.parts[index].shares = in_memory_order(graph, &corners);
        }
        Ok(())
    }

    /// Each part gets tiles of its own, in proportion to its work.
    fn share_among(&mut self, machine: &Machine, tiles: &[TileId]) {
        let work = self.parts.iter().map(|x| self.share_cycles(machine, x, self.matrices_in(x)));
        let work = Vec::from_iter(work.map(u128::from));
        let (all, spare) = (work.iter().sum::<u128>(), tiles.len().saturating_sub(work.len()));
        let mut next = tiles.iter().copied().cycle();
        for (index, work) in work.into_iter().enumerate() {
            let own = 1 + (work * spare as u128 / all) as u64;
            let numbers = Split::new(self.matrices_in(&self.parts[index]), 1, own, 1).parts();
            let runs =
                numbers.map(|x| vec![Piece::run([0, x.start as i64], (x.end - x.start) as i64)]);
            self.parts[index].shares = runs.zip(&mut next).map(|(run, tile)| (tile, run)).collect();
        }
    }

    /// The kind and the number of the vertices for a tile's matrices.
    fn vertices(&self, machine: &Machine, part: &Part, matrices: u64) -> (Variant, u64) {
        match transpose::is_fast(self.dtype, part.sides[0], part.sides[1]) {
            true if matrices == 1 => (Variant::Worker, 1),
            true => (Variant::OneD, 1),
            false => (Variant::TwoD, machine.workers().into()),
        }
    }

    fn share_cycles(&self, machine: &Machine, part: &Part, matrices: u64) -> u64 {
        let (workers, [rows, columns], size) =
            (machine.workers().into(), part.sides, self.dtype.size());
        let (variant, vertices) = self.vertices(machine, part, matrices);
        let codelet = transpose::Spec { dtype: self.dtype, variant };
        let each = codelet.cost(matrices.div_ceil(vertices), rows, columns, workers);
        let len = matrices * part.area();
        let aligning = match (columns * size).is_multiple_of(machine.exchange_word_bytes().0) {
            true => 0,
            false => copy_cycles(machine, self.dtype, len, columns, size),
        };
        let transposing = if variant == Variant::OneD { each } else { workers * each };
        machine.exchange_time(Bytes(len * size)).0 + aligning + transposing
    }
}

impl Part {
    fn area(&self) -> u64 {
        self.sides[0] * self.sides[1]
    }

    /// From a piece of (order, number) of matrices to one of (place, position) of their elements.
    fn elements(&self, matrices: &Piece) -> Piece {
        let area = self.area() as i64;
        matrices.map(|at| at.map(|number| number * area)).with_dim(area, [1, 1])
    }
}

/// The side of most matrices along runs of `len`.
fn side(len: u64, extent: u64, vector: u64) -> u64 {
    match len.min(extent) {
        len if len <= LONGEST_GROUP && len.is_multiple_of(vector) => len,
        len if len < vector || len <= LONGEST_RAGGED_SIDE && extent.is_multiple_of(len) => len,
        len => USUAL_SIDE.min(len - len % vector),
    }
}

/// The ranges of an extent with their sides: whole ones, then whole grains, then the rest.
fn cuts(extent: u64, side: u64, grain: u64) -> Vec<(Range<u64>, u64)> {
    let (left, tail) = (extent % side, extent % side % grain);
    let (whole, grains) = (extent - left, extent - tail);
    let all = [(0..whole, side), (whole..grains, left - tail), (grains..extent, tail)];
    all.into_iter().filter(|(range, _)| !range.is_empty()).collect()
}

fn count(pieces: &[Piece]) -> u64 {
    pieces.iter().map(|piece| piece.count() as u64).sum()
}
