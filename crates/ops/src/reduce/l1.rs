//! `reduce_l1` and its gradient.

use ipusim_codelets::reduce::Operation;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::{Graph, Tensor};

use super::{Reduce, reduced_dims};
use crate::layouts::settle_for;
use crate::params::params;
use crate::{Map, Op, Out};

params! {
    /// The sum of the absolute values along some dimensions.
    pub struct ReduceL1 {
        /// The elements to sum.
        input as "in": Tensor,
    }
    optional {
        /// The result.
        out: Out = Out::NEW,
        /// The dimensions to sum along; all by default.
        dims: Option<Vec<i64>> = None,
        /// Whether those stay in the result, with a size of 1; false by default.
        keepdims: bool = false,
    }
}

params! {
    /// The gradient of `reduce_l1`: dy, broadcast over `dims`, times the sign of x, which is 0 at 0.
    pub struct ReduceL1Grad {
        /// dy, with or without the kept dimensions, and x.
        inputs as "in": [Tensor; 2],
    }
    optional {
        /// dx.
        out: Out = Out::NEW,
        /// The dimensions that were summed along; all by default.
        dims: Option<Vec<i64>> = None,
        /// May be given as it was to `reduce_l1`. The shape of dy says as much.
        keepdims: bool = false,
    }
}

/// The dimensions to reduce, and the shape of `input` with 1 for each of them.
fn kept_shape(input: &Tensor, dims: &Option<Vec<i64>>) -> Result<(Vec<i64>, Vec<u64>)> {
    let dims = dims.clone().unwrap_or_else(|| (0..input.rank() as i64).collect());
    let sizes = reduced_dims(input, &dims)?.into_iter().zip(input.shape());
    Ok((dims, sizes.map(|(reduced, &len)| if reduced { 1 } else { len }).collect()))
}

fn check_type(input: &Tensor) -> Result<()> {
    if !Operation::Add.types().contains(&input.dtype()) {
        return Err(diagnostic!(
            BadType,
            "an L1 norm is of f32, f16 or i32, not of {}",
            input.dtype()
        )
        .in_key("in"));
    }
    Ok(())
}

impl Op for ReduceL1 {
    const NAME: &str = "reduce_l1";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let (dims, kept) = kept_shape(&self.input, &self.dims)?;
        check_type(&self.input)?;
        settle_for(graph, &self.input, &[Reduce::new(&self.input, &*dims).pass()?]);
        let sizes =
            graph.named("abs", |graph| Map::new([self.input.clone()], "abs(_1)").build(graph))?;
        let sum = Reduce::new(sizes, dims).out(self.out.clone()).add_to(graph)?;
        if self.keepdims { sum.reshape(&kept) } else { Ok(sum) }
    }
}

impl Op for ReduceL1Grad {
    const NAME: &str = "reduce_l1_grad";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let [dy, x] = &self.inputs;
        let (_, kept) = kept_shape(x, &self.dims)?;
        check_type(x)?;
        let dy = crate::operands::reshaped(dy, "dy", x.dtype(), &kept)
            .map_err(|error| error.in_key(0).in_key("in"))?;
        Map::new([dy, x.clone()], "_1 * sign(_2)").out(self.out.clone()).build(graph)
    }
}
