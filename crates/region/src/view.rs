//! Views: parts of tensors, rearranged without copying.

mod listed;
mod node;
mod slice;
mod taken;

use std::ops::Range;
use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic};

use crate::{Piece, Renaming, TensorId, VALUE};
pub use listed::Listed;
use node::Node;
pub use slice::Slice;
pub use taken::Indices;
use taken::Taken;

/// The most elements in a tensor or a view.
pub const MAX_ELEMENTS: u64 = 1 << 40;
/// The most dimensions of a tensor or a view.
pub const MAX_RANK: usize = 32;
/// The most joins, and reshapes that cut across a view, on top of each other.
const MAX_DEPTH: u32 = 128;

/// The number of elements of a shape that is within the limits.
pub fn checked_len(shape: &[u64]) -> Result<u64> {
    if shape.len() > MAX_RANK {
        return Err(diagnostic!(
            Limit,
            "a rank of {} is past the limit of {MAX_RANK}",
            shape.len()
        ));
    }
    // Zeros are left out so that strides cannot overflow either.
    match shape.iter().try_fold(1u64, |len, &dim| len.checked_mul(dim.max(1))) {
        Some(..=MAX_ELEMENTS) => Ok(shape.iter().product()),
        _ => Err(diagnostic!(Limit, "the shape {shape:?} is past the limit of 2^40 elements")),
    }
}

/// A shaped map from row-major *positions* to elements of tensors. Making one costs the same
/// whatever its size; it is cut into affine pieces only when asked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    source: Arc<Node>,
    shape: Vec<u64>,
    /// The position in `source` of the first element, and how far each dimension moves it.
    offset: i64,
    strides: Vec<i64>,
}

impl View {
    /// All of a tensor, whose shape has passed [`checked_len`].
    pub fn of_tensor(tensor: TensorId, shape: &[u64]) -> Self {
        Self::row_major(Node::Tensor(tensor, shape.iter().product()), shape)
    }

    /// A vector of listed elements. It is quick to map only along consecutive positions.
    pub fn listed(listed: Listed) -> Self {
        let shape = [listed.end() as u64];
        Self::row_major(Node::Listed(listed), &shape)
    }

    fn row_major(source: Node, shape: &[u64]) -> Self {
        Self {
            source: Arc::new(source),
            shape: shape.to_vec(),
            offset: 0,
            strides: row_major_strides(shape),
        }
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> u64 {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The tensor, if this is all of one in its own order, in any shape.
    pub fn whole_tensor(&self) -> Option<TensorId> {
        match *self.source {
            Node::Tensor(tensor, len) if len == self.len() && (len == 0 || self.is_row_major()) => {
                Some(tensor)
            }
            _ => None,
        }
    }

    /// Every tensor that it is made from, in order and with repeats, whether or not it has kept
    /// any element of it. `None` if finding them would take long.
    pub fn sources(&self) -> Option<Vec<TensorId>> {
        self.source.tensors()
    }

    /// Whether it is quick to compare and to hash.
    pub fn is_small(&self) -> bool {
        self.source.is_small()
    }

    /// The same view of other tensors.
    pub fn renamed(&self, renaming: &Arc<Renaming>) -> Self {
        Self { source: self.source.renamed(renaming), ..self.clone() }
    }

    /// Some of one dimension, as in NumPy, but a bound past either end is an error.
    pub fn slice(&self, dim: usize, slice: impl Into<Slice>) -> Result<Self> {
        self.check_dim(dim)?;
        let (start, len, step) = slice.into().resolve(self.shape[dim], dim)?;
        let mut view = self.clone();
        view.offset += start * self.strides[dim];
        view.strides[dim] *= step;
        view.shape[dim] = len;
        Ok(view)
    }

    /// One entry of a dimension, which goes. A negative index counts from the end.
    pub fn index(&self, dim: usize, index: i64) -> Result<Self> {
        self.check_dim(dim)?;
        let len = self.shape[dim] as i64;
        if !(-len..len).contains(&index) {
            return Err(diagnostic!(
                BadValue,
                "index {index} is outside dimension {dim}, of size {len}"
            ));
        }
        let mut view = self.clone();
        view.shape.remove(dim);
        view.offset += index.rem_euclid(len) * view.strides.remove(dim);
        Ok(view)
    }

    /// The entries of a dimension at `indices`, in their order.
    pub fn take(&self, dim: usize, indices: Indices) -> Result<Self> {
        self.check_dim(dim)?;
        let len = self.shape[dim] as i64;
        if let Some(place) = indices.first_outside(len) {
            let outside = self.index(dim, indices.items()[place]);
            return outside
                .map_err(|error| error.with_note(format!("it is item {place} of its list")));
        }
        let mut shape = self.shape.clone();
        shape[dim] = indices.items().len() as u64;
        if checked_len(&shape)? == 0 {
            return self.slice(dim, 0..0)?.reshape(&shape);
        }
        let inner = shape[dim + 1..].iter().product::<u64>() as i64;
        let taken = Taken { part: self.as_part()?, indices, len, inner };
        Ok(Self::row_major(Node::Taken(taken), &shape))
    }

    /// The same elements in another shape.
    pub fn reshape(&self, shape: &[u64]) -> Result<Self> {
        if checked_len(shape)? != self.len() {
            return Err(diagnostic!(BadShape, "cannot reshape {:?} to {shape:?}", self.shape));
        }
        match self.strides_for(shape) {
            Some(strides) => Ok(Self {
                source: self.source.clone(),
                shape: shape.to_vec(),
                offset: self.offset,
                strides,
            }),
            None => Ok(Self::row_major(Node::Reshaped(self.as_part()?), shape)),
        }
    }

    /// Dimension `order[i]` becomes dimension `i`.
    pub fn transpose(&self, order: &[usize]) -> Result<Self> {
        let rank = self.shape.len();
        if order.len() != rank || !(0..rank).all(|dim| order.contains(&dim)) {
            let shape = &self.shape;
            return Err(diagnostic!(
                BadValue,
                "{order:?} is not an order of the {rank} dimensions of {shape:?}"
            ));
        }
        Ok(Self {
            source: self.source.clone(),
            shape: order.iter().map(|&dim| self.shape[dim]).collect(),
            offset: self.offset,
            strides: order.iter().map(|&dim| self.strides[dim]).collect(),
        })
    }

    /// Repeats the view along new leading dimensions and dimensions of 1, as in NumPy.
    pub fn broadcast_to(&self, shape: &[u64]) -> Result<Self> {
        checked_len(shape)?;
        let mismatch = || diagnostic!(BadShape, "cannot broadcast {:?} to {shape:?}", self.shape);
        let added = shape.len().checked_sub(self.shape.len()).ok_or_else(mismatch)?;
        let mut strides = vec![0; added];
        for ((&from, &to), &stride) in self.shape.iter().zip(&shape[added..]).zip(&self.strides) {
            if from != to && from != 1 {
                return Err(mismatch());
            }
            strides.push(if from == to { stride } else { 0 });
        }
        Ok(Self {
            source: self.source.clone(),
            shape: shape.to_vec(),
            offset: self.offset,
            strides,
        })
    }

    /// Whether every entry of a dimension is the same one, as after [`View::broadcast_to`].
    pub fn repeats_along(&self, dim: usize) -> bool {
        self.shape[dim] > 1 && self.strides[dim] == 0
    }

    /// Joins views along a dimension.
    pub fn concat(views: &[Self], dim: usize) -> Result<Self> {
        let first =
            views.first().ok_or_else(|| diagnostic!(BadValue, "there is nothing to join"))?;
        first.check_dim(dim)?;
        let mut shape = first.shape.clone();
        let mut total = 0u64;
        for view in views {
            shape[dim] = view.shape.get(dim).copied().unwrap_or(0);
            if view.shape != shape {
                let (one, other) = (&first.shape, &view.shape);
                return Err(diagnostic!(
                    BadShape,
                    "cannot join {one:?} and {other:?} along dimension {dim}"
                ));
            }
            total = total.saturating_add(shape[dim]);
        }
        shape[dim] = total;
        checked_len(&shape)?;
        let filled: Vec<&Self> = views.iter().filter(|view| !view.is_empty()).collect();
        match filled[..] {
            [] => first.reshape(&shape),
            [only] => Ok(only.clone()),
            _ => {
                let parts = filled
                    .iter()
                    .map(|view| Ok((view.shape[dim..].iter().product(), view.as_part()?)));
                Ok(Self::row_major(Node::joined(parts.collect::<Result<_>>()?), &shape))
            }
        }
    }

    /// Cuts a piece of (anything, position) into pieces of (the same, index), each in one tensor.
    pub fn map(&self, piece: Piece, emit: &mut dyn FnMut(TensorId, Piece)) {
        self.strided().map(piece, &mut |piece| self.source.map(piece, emit));
    }

    /// As [`View::map`], for many pieces.
    pub fn mapper(&self) -> impl Fn(Piece, &mut dyn FnMut(TensorId, Piece)) + Sync {
        let strided = self.strided();
        let is_row_major = self.is_row_major();
        move |mut piece, emit| {
            if is_row_major {
                piece.run_upwards(VALUE);
                return self.source.map(piece, emit);
            }
            strided.map(piece, &mut |piece| self.source.map(piece, emit))
        }
    }

    /// Emits pieces of (position less `range.start`, index) for the positions in `range`.
    pub fn pieces_in(&self, range: Range<u64>, emit: &mut dyn FnMut(TensorId, Piece)) {
        if !range.is_empty() {
            self.map(Piece::run([0, range.start as i64], (range.end - range.start) as i64), emit);
        }
    }

    /// The whole view as pieces of (position, index).
    pub fn pieces(&self) -> Vec<(TensorId, Piece)> {
        let mut pieces = Vec::new();
        self.pieces_in(0..self.len(), &mut |tensor, piece| pieces.push((tensor, piece)));
        pieces
    }

    fn check_dim(&self, dim: usize) -> Result<()> {
        if dim >= self.shape.len() {
            return Err(diagnostic!(BadValue, "the shape {:?} has no dimension {dim}", self.shape));
        }
        Ok(())
    }

    fn is_row_major(&self) -> bool {
        self.offset == 0 && matches!(self.loops()[..], [] | [(_, 1)])
    }

    /// The size and stride of each dimension above 1, with neighbours joined where they can be.
    fn loops(&self) -> crate::digits::PerAxis<(i64, i64)> {
        let dims = self.shape.iter().zip(&self.strides).filter(|&(&len, _)| len > 1);
        let mut loops: crate::digits::PerAxis<_> =
            dims.map(|(&len, &stride)| (len as i64, stride)).collect();
        loops.dedup_by(|inner, outer| {
            let joins = outer.1 == inner.0 * inner.1;
            if joins {
                *outer = (outer.0 * inner.0, inner.1);
            }
            joins
        });
        loops
    }

    /// The strides that give `shape` without another node, if each of its dimensions lies within
    /// one of today's loops.
    fn strides_for(&self, shape: &[u64]) -> Option<Vec<i64>> {
        let mut strides = vec![0; shape.len()];
        if self.is_empty() {
            return Some(strides);
        }
        let mut loops = self.loops();
        for (stride, &len) in strides.iter_mut().zip(shape).rev().filter(|&(_, &len)| len > 1) {
            let (rounds, step) = loops.pop().filter(|&(rounds, _)| rounds % len as i64 == 0)?;
            *stride = step;
            if rounds > len as i64 {
                loops.push((rounds / len as i64, step * len as i64));
            }
        }
        Some(strides)
    }

    fn strided(&self) -> node::Strided {
        node::Strided::new(self.offset, &self.loops())
    }

    fn as_part(&self) -> Result<node::Part> {
        let part = node::Part::new(self.strided(), self.source.clone());
        if part.depth() > MAX_DEPTH {
            return Err(diagnostic!(Limit, "a view is nested more than {MAX_DEPTH} deep")
                .with_help(
                    "copy part of it into a tensor, or join all the parts in one `concat`",
                ));
        }
        Ok(part)
    }
}

fn row_major_strides(shape: &[u64]) -> Vec<i64> {
    let mut strides = vec![1; shape.len()];
    for dim in (1..shape.len()).rev() {
        strides[dim - 1] = strides[dim] * shape[dim] as i64;
    }
    strides
}
