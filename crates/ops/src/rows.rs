//! What the ops that work along the rows of one dimension share.

use ipusim_codelets::reduce::Operation;
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::DType;

use crate::layouts::Dims;
use crate::operands::dimension;
use crate::reduce::reduce_to_own;
use crate::{Map, Op, Out, Reduce};

/// A tile that combines rows from other tiles gets this many, as for any reduction.
const LEAST_RESULTS: u64 = 8;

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

    /// The dimensions along which the tensor moves, and those along which a row's result does.
    pub fn dims(&self) -> [Dims; 2] {
        let dims = 0..self.kept.len();
        [dims.clone().map(|_| true).collect(), dims.map(|dim| dim != self.dim).collect()]
    }

    /// A reduction of each row of `terms`.
    pub fn reduction(&self, terms: &Tensor, operation: Operation) -> Reduce {
        Reduce::new(terms, [self.dim as i64]).operation(operation)
    }

    /// The same, of mapped `terms`, in a shape and a layout that broadcast over them.
    pub fn reduce(
        &self,
        graph: &mut Graph,
        name: &str,
        terms: &Tensor,
        (operation, dtype): (Operation, DType),
    ) -> Result<Tensor> {
        graph.named(name, |graph| {
            let layout = graph.layout_across(terms, &self.kept, terms.dtype(), LEAST_RESULTS);
            let out = graph.tensor_with_layout(graph.label("out"), dtype, &self.kept, layout)?;
            reduce_to_own(graph, self.reduction(terms, operation).out(&out)).map(|()| out)
        })
    }
}
