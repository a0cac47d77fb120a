//! The shapes that users give operands, and their views as internal shapes. No data moves.

use ipusim_diagnostic::Result;
use ipusim_graph::Tensor;

use super::indexing::{FIELD, GROUPS, INNER, OUTER};

/// How the first three axes of an internal shape, `[groups, outer, inner]`, look from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum External {
    /// `[outer, groups × inner, …]`: activations.
    Activations,
    /// `[groups × outer, inner, …]`: weights.
    Weights,
    /// `[groups × inner, outer, …]`: weights, seen from a gradient's convolution.
    TurnedWeights,
    /// `[groups, outer, inner]`.
    Matrices,
}

impl External {
    /// The internal axes in their external order.
    fn order(self) -> [usize; FIELD] {
        match self {
            Self::Activations => [OUTER, GROUPS, INNER],
            Self::Weights | Self::Matrices => [GROUPS, OUTER, INNER],
            Self::TurnedWeights => [GROUPS, INNER, OUTER],
        }
    }

    /// The external dimension that holds the groups as well as another axis.
    fn merged(self) -> Option<usize> {
        match self {
            Self::Activations => Some(1),
            Self::Weights | Self::TurnedWeights => Some(0),
            Self::Matrices => None,
        }
    }

    /// Each order is its own inverse.
    fn reordered(self, tensor: &Tensor) -> Result<Tensor> {
        tensor.transpose(&Vec::from_iter(self.order().into_iter().chain(FIELD..tensor.rank())))
    }

    pub fn shape(self, internal: &[u64]) -> Vec<u64> {
        let mut shape = internal.to_vec();
        shape[..FIELD].copy_from_slice(&self.order().map(|axis| internal[axis]));
        if let Some(dim) = self.merged() {
            shape[dim] *= shape.remove(dim + 1);
        }
        shape
    }

    /// `tensor`, whose merged dimension `groups` divides, in its internal shape.
    pub fn internal(self, tensor: &Tensor, groups: u64) -> Result<Tensor> {
        let mut shape = tensor.shape().to_vec();
        if let Some(dim) = self.merged() {
            shape[dim] /= groups;
            shape.insert(dim, groups);
        }
        self.reordered(&tensor.reshape(&shape)?)
    }

    pub fn external(self, tensor: &Tensor) -> Result<Tensor> {
        self.reordered(tensor)?.reshape(&self.shape(tensor.shape()))
    }
}

#[cfg(test)]
mod tests {
    use ipusim_graph::Graph;
    use ipusim_graph::internal::*;
    use ipusim_machine::Machine;
    use ipusim_vertex::DType::F16;

    use super::*;

    #[test]
    fn a_channel_is_its_group_times_the_width_plus_its_place() -> Result<()> {
        let tensor = Graph::new(Machine::named("gc2")?).tensor("t", F16, &[6, 12, 5])?;
        let at = |tensor: &Tensor, index: &[i64]| {
            index.iter().try_fold(tensor.clone(), |t, &at| t.index(0, at))
        };
        for (form, shape, inside, outside) in [
            (External::Activations, [3, 6, 4, 5], [2, 5, 1], [5, 9]),
            (External::Weights, [3, 2, 12, 5], [2, 1, 7], [5, 7]),
            (External::TurnedWeights, [3, 12, 2, 5], [2, 7, 1], [5, 7]),
        ] {
            let internal = form.internal(&tensor, 3)?;
            assert_eq!(internal.shape(), shape);
            assert!(at(&internal, &inside)?.same_elements(&at(&tensor, &outside)?));
            assert_eq!(form.external(&internal)?, tensor);
        }
        Ok(())
    }
}
