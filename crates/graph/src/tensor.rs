//! The handle by which a program names elements.

use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::{KEY, Pattern, Renaming, Slice, TensorId, VALUE, View, first_overlap};
use ipusim_vertex::DType;

use crate::owner::Owner;

/// A tensor, or a view of one or more: a shape and an element type, but no values.
/// Its methods follow NumPy, copy nothing, and cost the same whatever the size.
/// Only the graph that made it takes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    view: View,
    dtype: DType,
    pub(crate) scale: i8,
    pub(crate) graph: Owner,
}

impl Tensor {
    pub(crate) fn whole(graph: Owner, id: TensorId, dtype: DType, shape: &[u64]) -> Self {
        Self { view: View::of_tensor(id, shape), dtype, scale: 0, graph }
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// 8-bit floats stand for 2 to this power times their own values. It is 0 for other types.
    pub fn scale(&self) -> i8 {
        self.scale
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[u64] {
        self.view.shape()
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn len(&self) -> u64 {
        self.view.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.view.is_empty()
    }

    /// Some of one dimension. Unlike in NumPy, a bound past either end is an error.
    pub fn slice(&self, dim: usize, slice: impl Into<Slice>) -> Result<Self> {
        self.with(self.view.slice(dim, slice))
    }

    /// One entry of a dimension, which goes. A negative index counts from the end.
    pub fn index(&self, dim: usize, index: i64) -> Result<Self> {
        self.with(self.view.index(dim, index))
    }

    /// The entries of a dimension at `indices`, in their order, as NumPy's `take` gives them. A
    /// negative index counts from the end. It costs in proportion to the indices.
    pub fn take(&self, dim: usize, indices: &[i64]) -> Result<Self> {
        self.with(self.view.take(dim, indices.iter().copied().collect()))
    }

    /// The same elements in another shape.
    pub fn reshape(&self, shape: &[u64]) -> Result<Self> {
        self.with(self.view.reshape(shape))
    }

    /// The elements in row-major order, in one dimension.
    pub fn flatten(&self) -> Result<Self> {
        self.reshape(&[self.len()])
    }

    /// Dimension `order[i]` becomes dimension `i`.
    pub fn transpose(&self, order: &[usize]) -> Result<Self> {
        self.with(self.view.transpose(order))
    }

    /// Repeats it along new leading dimensions and dimensions of 1.
    pub fn broadcast_to(&self, shape: &[u64]) -> Result<Self> {
        self.with(self.view.broadcast_to(shape))
    }

    /// The same bits as elements of another type, which is of the same size and is not `bool`.
    pub fn reinterpret(&self, dtype: DType) -> Result<Self> {
        if !can_read_as(self.dtype, dtype) {
            let error = diagnostic!(BadType, "cannot reinterpret {} as {dtype}", self.dtype);
            return Err(error.with_help("the types must have one size, and neither may be bool"));
        }
        Ok(Self { dtype, scale: if dtype.is_f8() { self.scale } else { 0 }, ..self.clone() })
    }

    /// Joins tensors of one type along a dimension.
    pub fn concat(tensors: &[Self], dim: usize) -> Result<Self> {
        if let Some([one, other]) = tensors.array_windows().find(|[a, b]| a.dtype != b.dtype) {
            return Err(diagnostic!(BadType, "cannot join {} and {}", one.dtype, other.dtype));
        }
        if let Some([one, other]) = tensors.array_windows().find(|[a, b]| a.scale != b.scale) {
            return Err(diagnostic!(BadType, "cannot join {one} and {other}: the scales differ"));
        }
        if tensors.array_windows().any(|[a, b]| a.graph != b.graph) {
            return Err(diagnostic!(BadValue, "cannot join tensors of different graphs"));
        }
        let views: Vec<View> = tensors.iter().map(|tensor| tensor.view.clone()).collect();
        let view = View::concat(&views, dim)?;
        Ok(tensors[0].with_view(view))
    }

    /// Whether the two share an element.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.graph != other.graph || self.is_plainly_apart_from(other) {
            return false;
        }
        let (mut ours, mut theirs) = (self.view.pieces(), other.view.pieces());
        ours.sort_by_key(|&(tensor, _)| tensor);
        theirs.sort_by_key(|&(tensor, _)| tensor);
        ours.chunk_by(|a, b| a.0 == b.0).any(|ours| {
            let first = theirs.partition_point(|&(tensor, _)| tensor < ours[0].0);
            let theirs = theirs[first..].iter().take_while(|&&(tensor, _)| tensor == ours[0].0);
            let indices: Vec<Pattern> =
                ours.iter().chain(theirs).map(|(_, piece)| piece.track(VALUE)).collect();
            indices.len() > ours.len()
                && first_overlap(&indices, ours.len(), |_, other, _| other >= ours.len()).is_some()
        })
    }

    fn is_plainly_apart_from(&self, other: &Self) -> bool {
        let sources = self.view.sources().zip(other.view.sources());
        sources.is_some_and(|(ours, theirs)| ours.iter().all(|tensor| !theirs.contains(tensor)))
    }
}

#[doc(hidden)]
#[easy_ext::ext(TensorExt)]
pub impl Tensor {
    /// A tensor of no graph, to try views on.
    fn placeholder(dtype: DType, shape: &[u64]) -> Self {
        Self::whole(Owner::NONE, TensorId(0), dtype, shape)
    }

    /// The same view of other tensors.
    fn renamed(&self, renaming: &Arc<Renaming>) -> Self {
        self.with_view(self.view.renamed(renaming))
    }

    /// Another view, of tensors of the same graph and type.
    fn with_view(&self, view: View) -> Self {
        Self { view, ..*self }
    }

    /// The bytes of 8-bit floats, for code that only moves them. Other types stay as they are.
    fn unformatted(&self) -> Self {
        let dtype = if self.dtype.is_f8() { DType::U8 } else { self.dtype };
        Self { dtype, scale: 0, ..self.clone() }
    }

    /// The dimension that `dim` names. A negative one counts from the end.
    fn dimension(&self, dim: i64) -> Result<usize> {
        let rank = self.rank() as i64;
        if !(-rank..rank).contains(&dim) {
            return Err(diagnostic!(BadValue, "{self} has no dimension {dim}"));
        }
        Ok(dim.rem_euclid(rank) as usize)
    }

    /// Which elements it names.
    fn view(&self) -> &View {
        &self.view
    }

    /// The stored tensor and the index of an element that it names more than once, if any.
    fn repeated_element(&self) -> Option<(TensorId, u64)> {
        let mut pieces = self.view.pieces();
        pieces.sort_by_key(|&(tensor, _)| tensor);
        pieces.chunk_by(|a, b| a.0 == b.0).find_map(|pieces| {
            let indices =
                pieces.iter().map(|(_, piece)| piece.map(|[_, index]| [index]).sorted_by(KEY));
            let found = first_overlap(&indices.collect::<Vec<_>>(), pieces.len(), |_, _, _| true);
            found.map(|(.., index)| (pieces[0].0, index as u64))
        })
    }

    /// Whether the two plainly name the same elements in the same order. Views that get there by
    /// different cuts may not be recognised.
    fn same_elements(&self, other: &Self) -> bool {
        if !self.is_empty() && self.is_plainly_apart_from(other) {
            return false;
        }
        let [ours, theirs] = [self, other].map(|tensor| {
            let pieces = tensor.view.pieces().into_iter();
            pieces.map(|(tensor, piece)| (tensor, piece.sorted_by(KEY))).collect::<Vec<_>>()
        });
        ours == theirs
    }

    /// Another view of its elements.
    fn with(&self, view: Result<View>) -> Result<Tensor> {
        Ok(self.with_view(view?))
    }
}

/// Whether all the bits of one type are a value of another.
pub(crate) fn can_read_as(stored: DType, read: DType) -> bool {
    stored == read || stored.size() == read.size() && ![stored, read].contains(&DType::Bool)
}

impl std::fmt::Display for Tensor {
    /// As in `f16 [4, 64]`.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape())?;
        if self.scale == 0 { Ok(()) } else { write!(f, " of scale {}", self.scale) }
    }
}

impl From<&Tensor> for Tensor {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone()
    }
}
