//! What the ops share that work through whole sequences along one dimension: `sort`, `top_k` and
//! `cumsum`. Each copies its operand into words that it lays out itself, and works on them in place.

use std::ops::Range;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Edge, Graph, Tensor, Tiles};
use ipusim_region::{Layout, Piece, TensorId, TileId};
use ipusim_vertex::DType;

use crate::operands::dimension;
use crate::{Cast, Op};

/// `tensor` as [before, along, after] `dim`, where a step's `dim` is that of its `in`.
pub(crate) fn around(tensor: &Tensor, dim: i64) -> Result<Tensor> {
    let (dim, shape) = (dimension(tensor, dim)?, tensor.shape());
    if tensor.len() > i32::MAX as u64 {
        return Err(diagnostic!(Limit, "{tensor} has more than 2^31 − 1 elements").in_key("in"));
    }
    let len = |dims: &[u64]| dims.iter().fold(1, |len: u64, &size| len.saturating_mul(size));
    match tensor.is_empty() {
        true => tensor.reshape(&[0, shape[dim], 0]),
        false => tensor.reshape(&[len(&shape[..dim]), shape[dim], len(&shape[dim + 1..])]),
    }
}

/// The type of a word that holds every value of `dtype`.
pub(crate) fn word_for(dtype: DType) -> DType {
    match dtype {
        DType::U32 => DType::U32,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I32,
    }
}

/// Copies `from`, which is mapped, into `words`. Narrower elements are widened where they lie,
/// since the exchange can scatter only whole words.
pub(crate) fn load(graph: &mut Graph, from: &Tensor, words: &Tensor) -> Result<()> {
    let wide = match from.dtype() == words.dtype() {
        true => from.clone(),
        false => graph.named("widen", |graph| Cast::new(from).dtype(words.dtype()).build(graph))?,
    };
    graph.named("rearrange", |graph| graph.copy(&wide, words))
}

/// The reverse.
pub(crate) fn deliver(graph: &mut Graph, words: &Tensor, to: &Tensor) -> Result<()> {
    let words = words.reshape(to.shape())?;
    graph.named("deliver", |graph| Cast::new(words).out(to).build(graph)).map(drop)
}

/// A tensor of three dimensions, cut into a grid of boxes. Each box is one row-major run on its tile.
pub(crate) struct Boxed {
    pub tensor: Tensor,
    id: TensorId,
    /// In row-major order of the grid, and in order of tile.
    pub cells: Vec<Cell>,
}

pub(crate) struct Cell {
    pub ranges: [Range<u64>; 3],
    pub tile: TileId,
    pub first_slot: u64,
}

impl Cell {
    pub fn sides(&self) -> [u64; 3] {
        self.ranges.each_ref().map(|range| range.end - range.start)
    }

    pub fn len(&self) -> u64 {
        self.sides().iter().product()
    }
}

impl Boxed {
    /// Boxes of up to `sides`, shared out evenly over `tiles`. None is empty.
    pub fn new(
        graph: &mut Graph,
        (name, dtype): (&str, DType),
        [shape, sides]: [[u64; 3]; 2],
        tiles: Tiles,
    ) -> Result<Self> {
        let counts = [0, 1, 2].map(|dim| shape[dim].div_ceil(sides[dim]));
        let count: u64 = counts.iter().product();
        let (per_tile, unit) =
            (count.div_ceil(tiles.count.into()), graph.machine().store_unit_len(dtype));
        ipusim_region::spend(count);
        let (mut cells, mut pieces) = (Vec::<Cell>::new(), Vec::new());
        for number in 0..count {
            let place = [
                number / (counts[1] * counts[2]),
                number / counts[2] % counts[1],
                number % counts[2],
            ];
            let ranges = [0, 1, 2]
                .map(|dim| place[dim] * sides[dim]..shape[dim].min((place[dim] + 1) * sides[dim]));
            let tile = tiles.at(number / per_tile);
            // Two workers must not share a store unit.
            let before = cells.last().filter(|last| last.tile == tile);
            let first_slot = before.map_or(0, |x| (x.first_slot + x.len()).next_multiple_of(unit));
            let cell = Cell { ranges, tile, first_slot };
            let (mut piece, mut steps) = (Piece::point([first_slot as i64, 0]), [1, 1]);
            for (dim, side) in cell.sides().into_iter().enumerate().rev() {
                piece.base[1] += cell.ranges[dim].start as i64 * steps[1];
                piece = piece.with_dim(side as i64, steps);
                steps = [steps[0] * side as i64, steps[1] * shape[dim] as i64];
            }
            pieces.push((tile, piece));
            cells.push(cell);
        }
        let layout = Layout::from_pieces(pieces).into();
        let tensor = graph.tensor_with_layout(graph.label(name), dtype, &shape, layout)?;
        Ok(Self { id: tensor.view().whole_tensor().expect("it is new"), tensor, cells })
    }

    pub fn id(&self) -> TensorId {
        self.id
    }

    /// All of one box.
    pub fn edge(&self, cell: &Cell) -> Edge {
        Edge::slots(self.id, self.tensor.dtype(), cell.tile, cell.first_slot, cell.len())
    }
}
