//! The handle by which a program names elements.

use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::{Pattern, Renaming, Slice, TensorId, View, first_overlap};
use ipusim_vertex::DType;

/// A tensor, or a view of one or more: a shape and an element type, but no values.
/// Its methods follow NumPy, copy nothing, and cost the same whatever the size.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    view: View,
    dtype: DType,
}

impl Tensor {
    pub(crate) fn whole(id: TensorId, dtype: DType, shape: &[u64]) -> Self {
        Self { view: View::of_tensor(id, shape), dtype }
    }

    /// A view of tensors whose elements are `dtype`.
    #[doc(hidden)]
    pub fn from_view(view: View, dtype: DType) -> Self {
        Self { view, dtype }
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[u64] {
        self.view.shape()
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The dimension that `dim` names. A negative one counts from the end.
    #[doc(hidden)]
    pub fn dimension(&self, dim: i64) -> Result<usize> {
        let rank = self.rank() as i64;
        if !(-rank..rank).contains(&dim) {
            return Err(diagnostic!(BadValue, "{self} has no dimension {dim}"));
        }
        Ok(dim.rem_euclid(rank) as usize)
    }

    /// The number of elements.
    pub fn len(&self) -> u64 {
        self.view.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.view.is_empty()
    }

    /// Which elements it names.
    #[doc(hidden)]
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Some of one dimension. Unlike in NumPy, a bound past either end is an error.
    pub fn slice(&self, dim: usize, slice: impl Into<Slice>) -> Result<Self> {
        self.with(self.view.slice(dim, slice))
    }

    /// One entry of a dimension, which goes. A negative index counts from the end.
    pub fn index(&self, dim: usize, index: i64) -> Result<Self> {
        self.with(self.view.index(dim, index))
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

    /// Joins tensors of one type along a dimension.
    pub fn concat(tensors: &[Self], dim: usize) -> Result<Self> {
        if let Some([one, other]) = tensors.array_windows().find(|[a, b]| a.dtype != b.dtype) {
            return Err(diagnostic!(BadType, "cannot join {} and {}", one.dtype, other.dtype));
        }
        let views: Vec<View> = tensors.iter().map(|tensor| tensor.view.clone()).collect();
        let view = View::concat(&views, dim)?;
        Ok(Self { view, dtype: tensors[0].dtype })
    }

    /// Whether the two share an element.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.is_plainly_apart_from(other) {
            return false;
        }
        let (mut ours, mut theirs) = (self.view.pieces(), other.view.pieces());
        ours.sort_by_key(|&(tensor, _)| tensor);
        theirs.sort_by_key(|&(tensor, _)| tensor);
        ours.chunk_by(|a, b| a.0 == b.0).any(|ours| {
            let first = theirs.partition_point(|&(tensor, _)| tensor < ours[0].0);
            let theirs = theirs[first..].iter().take_while(|&&(tensor, _)| tensor == ours[0].0);
            let indices: Vec<Pattern> =
                ours.iter().chain(theirs).map(|(_, piece)| piece.track(1)).collect();
            indices.len() > ours.len()
                && first_overlap(&indices, ours.len(), |_, other, _| other >= ours.len()).is_some()
        })
    }

    /// The stored tensor and the index of an element that it names more than once, if any.
    #[doc(hidden)]
    pub fn repeated_element(&self) -> Option<(TensorId, u64)> {
        let mut pieces = self.view.pieces();
        pieces.sort_by_key(|&(tensor, _)| tensor);
        pieces.chunk_by(|a, b| a.0 == b.0).find_map(|pieces| {
            let indices =
                pieces.iter().map(|(_, piece)| piece.map(|[_, index]| [index]).sorted_by(0));
            let found = first_overlap(&indices.collect::<Vec<_>>(), pieces.len(), |_, _, _| true);
            found.map(|(.., index)| (pieces[0].0, index as u64))
        })
    }

    /// Whether the two plainly name the same elements in the same order. Views that get there by
    /// different cuts may not be recognised.
    #[doc(hidden)]
    pub fn same_elements(&self, other: &Self) -> bool {
        if !self.is_empty() && self.is_plainly_apart_from(other) {
            return false;
        }
        let [ours, theirs] = [self, other].map(|tensor| {
            let pieces = tensor.view.pieces().into_iter();
            pieces.map(|(tensor, piece)| (tensor, piece.sorted_by(0))).collect::<Vec<_>>()
        });
        ours == theirs
    }

    /// The same view of other tensors.
    pub(crate) fn renamed(&self, renaming: &Arc<Renaming>) -> Self {
        Self { view: self.view.renamed(renaming), dtype: self.dtype }
    }

    fn is_plainly_apart_from(&self, other: &Self) -> bool {
        let sources = self.view.sources().zip(other.view.sources());
        sources.is_some_and(|(ours, theirs)| ours.iter().all(|tensor| !theirs.contains(tensor)))
    }

    fn with(&self, view: Result<View>) -> Result<Self> {
        Ok(Self { view: view?, dtype: self.dtype })
    }
}

impl std::fmt::Display for Tensor {
    /// As in `f16 [4, 64]`.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape())
    }
}

impl From<&Tensor> for Tensor {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone()
    }
}
