//! `matmul`.

use ipusim_diagnostic::{Code, Result};
use ipusim_graph::{Graph, Tensor};

use super::geometry::Geometry;
use super::request::{Request, Steering, about, operand_type, planned_params, update_scale};
use super::shapes::External;
use crate::{Op, Out, Scale};

planned_params! {
    /// The matrix product ab. With a training `pass`, the three passes of a fully connected layer
    /// (xw, dy wᵀ and xᵀ dy) are planned together.
    pub struct Matmul {
        /// a and b: both of rank 2, or both of rank 3 with a leading dimension of groups.
        inputs as "in": [Tensor; 2],
    }
    optional {
        /// The result. A new one stays where it is computed.
        out: Out = Out::NEW,
        /// Whether to add `scale` × ab to an existing `out`; false by default.
        update: bool = false,
        /// The factor of an update; 1 by default.
        scale: Option<Scale> = None,
    }
}

impl Op for Matmul {
    const NAME: &str = "matmul";
    const TAKES_F8: bool = true;
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let ([a, b], dtype) = (&self.inputs, operand_type(graph, &self.inputs)?);
        let mismatch =
            |fault: &str| Err(about(graph, Code::BadShape, &self.inputs, fault).in_key("in"));
        let ([groups, m, k], [other_groups, rows, n]) = match (a.shape(), b.shape()) {
            (&[m, k], &[rows, n]) => ([1, m, k], [1, rows, n]),
            (&[groups, m, k], &[other, rows, n]) => ([groups, m, k], [other, rows, n]),
            _ => return mismatch("both must have rank 2, or both rank 3"),
        };
        if k != rows {
            return mismatch(&format!("the first has {k} columns but the second has {rows} rows"));
        }
        if groups != other_groups {
            return mismatch(&format!(
                "the first has {groups} groups but the second has {other_groups}"
            ));
        }
        let operands =
            [a.reshape(&[groups, m, k])?, b.reshape(&[groups, k, n])?.transpose(&[0, 2, 1])?];
        let Self { partials, available_memory, pass, method, .. } = *self;
        let steering = Steering { partials, available_memory, pass, method };
        let update = update_scale(self.update, &self.scale, &self.out)?;
        let geometry = Geometry::matmul(dtype, groups, [m, k, n]);
        let result = (&self.out, External::Matrices, a.rank());
        Request::new(graph, (geometry, operands), steering, result, update)?.build(graph)
    }
}
