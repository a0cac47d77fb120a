//! Other tensors in the place of some.

use crate::TensorId;

/// A map from tensors to the tensors that stand in for them. Any other stands for itself.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Renaming(Vec<(TensorId, TensorId)>);

impl Renaming {
    /// The tensor in the place of `tensor`.
    pub fn of(&self, tensor: TensorId) -> TensorId {
        self.0.binary_search_by_key(&tensor, |&(from, _)| from).map_or(tensor, |at| self.0[at].1)
    }

    /// Each tensor that is replaced, with its replacement.
    pub fn pairs(&self) -> &[(TensorId, TensorId)] {
        &self.0
    }
}

impl FromIterator<(TensorId, TensorId)> for Renaming {
    fn from_iter<I: IntoIterator<Item = (TensorId, TensorId)>>(pairs: I) -> Self {
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_unstable();
        Self(pairs)
    }
}
