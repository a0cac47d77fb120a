//! The algebra of regions: which elements a view names, and where a layout keeps them.
//!
//! Everything is a [`Nest`]: a few nested loops that step through one or more index spaces in
//! lock step. A [`View`] and a [`Layout`] both turn nests into nests, cutting them only where the
//! map stops being affine, so the work follows the number of pieces and not of elements.
//!
//! Invariant: knows nothing of element types, bytes or cycles.

mod boxes;
mod cover;
mod digits;
mod effort;
mod layout;
mod nest;
mod renaming;
mod split;
mod tile_map;
mod tree;
mod view;

use std::fmt;

pub use cover::{first_overlap, first_uncovered};
pub use effort::{
    bounded, bounded_with_others, foresee, in_parts, is_bounded, pieces_spent, spend,
};
pub use layout::{Layout, LayoutError};
pub use nest::{Dim, KEY, Nest, Pattern, Piece, VALUE};
pub use renaming::Renaming;
pub use split::Split;
pub use tile_map::TileMap;
pub use view::{Indices, Listed, MAX_ELEMENTS, MAX_RANK, Slice, View, checked_len};

/// A tile, numbered across the IPUs of one replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TileId(pub u32);

impl TileId {
    /// Its place in a table of tiles.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Its place in a list that is in order of tile. Quickest if the list leaves no tile out.
    #[inline]
    #[doc(hidden)]
    pub fn find_in<T>(self, list: &[(Self, T)]) -> Option<usize> {
        let guess = self.index().checked_sub(list.first()?.0.index())?;
        match list.get(guess) {
            Some(&(tile, _)) if tile == self => Some(guess),
            _ => list.binary_search_by_key(&self, |&(tile, _)| tile).ok(),
        }
    }
}

impl fmt::Display for TileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A tensor: elements that are stored, as against a view of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TensorId(pub u32);

impl TensorId {
    /// Its place in a table of tensors.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
