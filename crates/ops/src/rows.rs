//! What the ops that work along the rows of one dimension share.

use ipusim_codelets::reduce::Operation;
use ipusim_diagnostic::Result;
use ipusim_graph::{Graph, Tensor};

use crate::operands::dimension;
use crate::{Map, Op, Out, Reduce};

/// One named `map` of a longer op.
pub(crate) fn step<const N: usize>(
    graph: &mut Graph,
    name: &str,
    inputs: [&Tensor; N],
    expr: &str,
    out: Out,
) -> Result<Tensor> {
    graph.named(name, |graph| Map::new(inputs.map(Tensor::clone), expr).out(out).build(graph))
}

/// The rows of a tensor along one dimension.
pub(crate) struct Rows {
    pub dim: usize,
    /// The tensor's shape with 1 for that dimension.
    pub kept: Vec<u64>,
}

impl Rows {
    pub fn new(input: &Tensor, dim: i64) -> Result<Self> {
        let (dim, mut kept) = (dimension(input, dim)?, input.shape().to_vec());
        kept[dim] = 1;
        Ok(Self { dim, kept })
    }

    /// A reduction of each row of `terms`.
    pub fn reduction(&self, terms: &Tensor, operation: Operation) -> Reduce {
        Reduce::new(terms, [self.dim as i64]).operation(operation)
    }

    /// The extreme of each row, in a shape that broadcasts over it.
    pub fn extremes(&self, graph: &mut Graph, terms: &Tensor, which: Operation) -> Result<Tensor> {
        let reduce = self.reduction(terms, which);
        graph.named(which.name(), |graph| reduce.build(graph))?.reshape(&self.kept)
    }
}
