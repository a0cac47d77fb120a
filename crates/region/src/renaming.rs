//! Other tensors in the place of some.

use crate::{TensorId, TileId};

/// A map from tensors to the tensors that stand in for them. Any other stands for itself.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Renaming {
    pairs: Vec<(TensorId, TensorId)>,
    shift: i64,
}

impl Renaming {
    /// The tensor in the place of `tensor`.
    pub fn of(&self, tensor: TensorId) -> TensorId {
        self.pairs
            .binary_search_by_key(&tensor, |&(from, _)| from)
            .map_or(tensor, |at| self.pairs[at].1)
    }

    /// The same, for stand-ins that lie so many tiles further on.
    #[must_use]
    pub fn shifted(self, shift: i64) -> Self {
        Self { shift, ..self }
    }

    /// How many tiles further on they lie.
    pub fn shift(&self) -> i64 {
        self.shift
    }

    /// The tile in the place of `tile`.
    pub fn tile(&self, tile: TileId) -> TileId {
        TileId((i64::from(tile.0) + self.shift) as u32)
    }

    /// Each tensor that is replaced, with its replacement.
    pub fn pairs(&self) -> &[(TensorId, TensorId)] {
        &self.pairs
    }
}

impl FromIterator<(TensorId, TensorId)> for Renaming {
    fn from_iter<I: IntoIterator<Item = (TensorId, TensorId)>>(pairs: I) -> Self {
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_unstable();
        Self { pairs, shift: 0 }
    }
}
