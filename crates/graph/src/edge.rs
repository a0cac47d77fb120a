//! What a vertex's field is connected to.

use ipusim_region::{Piece, TensorId, TileId};
use ipusim_vertex::{DType, Extent};

use crate::owner::Owner;

/// A region of a compute set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RegionId(pub u32);

/// A constant of a compute set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConstantId(pub u32);

/// One run of elements as a vertex sees it. The schedule moves what is not already contiguous,
/// aligned and on the vertex's tile. Only the compute set that made an edge may be given it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    pub(crate) len: u64,
    pub(crate) dtype: DType,
    pub(crate) scale: i8,
    pub(crate) source: EdgeSource,
    /// The compute set whose region or constant it is.
    pub(crate) set: Owner,
}

/// Where an edge's elements come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EdgeSource {
    /// Consecutive slots of a tensor on one tile: the commonest case, which needs no search.
    Slots {
        /// The tensor.
        tensor: TensorId,
        /// The tile, which need not be the vertex's.
        tile: TileId,
        /// The first slot.
        first: u64,
    },
    /// Any elements at all.
    Region(RegionId),
    /// Values that are kept on the vertex's tile.
    Constant(ConstantId),
}

impl Edge {
    /// The number and type of its elements.
    pub fn extent(&self) -> Extent {
        let mut extent = Extent::new(self.len, self.dtype);
        extent.scale = self.scale;
        extent
    }
}

#[doc(hidden)]
#[easy_ext::ext(EdgeExt)]
pub impl Edge {
    /// `len` consecutive slots of a tensor of `dtype` on one tile. Any compute set may use it.
    fn slots(tensor: TensorId, dtype: DType, tile: TileId, first: u64, len: u64) -> Self {
        Self {
            len,
            dtype,
            scale: 0,
            source: EdgeSource::Slots { tensor, tile, first },
            set: Owner::NONE,
        }
    }

    /// The same bytes, as elements of a type of the same size and of this scale.
    fn formatted(self, dtype: DType, scale: i8) -> Self {
        assert_eq!(dtype.size(), self.dtype.size());
        Self { dtype, scale, ..self }
    }

    /// Where its elements come from.
    fn source(&self) -> EdgeSource {
        self.source
    }
}

/// A strided part of a region.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RegionPiece {
    /// The tensor that holds it.
    pub tensor: TensorId,
    /// The tile, if the piece is located already.
    pub tile: Option<TileId>,
    /// Maps (place in the edge, index in the tensor), or (place in the edge, slot) if located.
    pub piece: Piece,
}
