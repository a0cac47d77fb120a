//! `pool` and `pool_grad`: their keys, and the checks of those.

use ipusim_codelets::conv::pool::Operation;
use ipusim_diagnostic::{Code, Diagnostic, Result};
use ipusim_graph::{Graph, Tensor};

use super::axis::Axis;
use super::geometry::Geometry;
use super::pooling::Pooling;
use super::request::described;
use super::shapes::External;
use super::window::{Fault, Sliding, check_len, field_rank};
use crate::params::{choice_param, params};
use crate::{Op, Out};

/// The longest field dimension: a vertex has a table entry for each position along it.
const LONGEST_AXIS: u64 = 1 << 24;
/// The most elements that all the windows hold.
const MOST_READS: f64 = (1u64 << 46) as f64;

/// What is made of each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolKind {
    /// Its greatest element.
    Max,
    /// The mean of its elements.
    Average,
    /// The sum of its elements.
    Sum,
}

choice_param!(PoolKind { "max" => Max, "average" => Average, "sum" => Sum });

macro_rules! pool_params {
    ($(#[doc = $doc:literal])+ pub struct $name:ident { $($needed:tt)* }) => {
        params! {
            $(#[doc = $doc])+
            pub struct $name {
                $($needed)*
                /// What is made of each window. Padding is never an element of one.
                kind: PoolKind,
                /// The size of a window.
                kernel: Vec<u64>,
            }
            optional {
                /// The result. A new one stays where it is computed.
                out: Out = Out::NEW,
                /// The step of the window along each field dimension; 1 by default.
                stride: Vec<u64> = Vec::new(),
                /// The distance between a window's elements; 1 by default.
                dilation: Vec<u64> = Vec::new(),
                /// How far windows reach past both ends of each field dimension; 0 by default.
                padding: Vec<u64> = Vec::new(),
                /// How far they reach before each field dimension, in place of `padding`.
                padding_lower: Vec<u64> = Vec::new(),
                /// How far they reach after each field dimension, in place of `padding`.
                padding_upper: Vec<u64> = Vec::new(),
                /// Whether an average divides by the whole window, padding too; false by default.
                count_padding: bool = false,
            }
        }
    };
}

pool_params! {
    /// The maximum, average or sum of each window of each channel. Its cycles are derived from the
    /// reduce vertices: Graphcore has published none.
    pub struct Pool {
        /// x, as [batch, channels, field…].
        input as "in": Tensor,
    }
}

pool_params! {
    /// The gradient of `pool`, whose keys it has. Every element that equals its window's maximum
    /// gets that window's gradient. Its cycles are derived as those of `pool` are.
    pub struct PoolGrad {
        /// dy, and the x and y of the forward pass.
        inputs as "in": [Tensor; 3],
    }
}

impl Op for Pool {
    const NAME: &str = "pool";
    type Output = Tensor;

    fn build(&self, graph: &mut Graph) -> Result<Tensor> {
        let forward = self.geometry().map_err(|fault| self.error(graph, fault))?;
        let operation = match self.kind {
            PoolKind::Max => Operation::Max,
            PoolKind::Average => Operation::Average,
            PoolKind::Sum => Operation::Sum,
        };
        Pooling::new(&forward, operation, false, self.count_padding).build(
            graph,
            &[&self.input],
            &self.out,
        )
    }
}

impl Op for PoolGrad {
    const NAME: &str = "pool_grad";
    type Output = Tensor;

    fn build(&self, graph: &mut Graph) -> Result<Tensor> {
        let Self {
            inputs: [dy, input, y],
            kind,
            kernel,
            out,
            stride,
            dilation,
            padding,
            padding_lower,
            padding_upper,
            count_padding,
        } = self.clone();
        let pool = Pool {
            input,
            kind,
            kernel,
            out,
            stride,
            dilation,
            padding,
            padding_lower,
            padding_upper,
            count_padding,
        };
        let forward = pool.geometry().map_err(|fault| pool.error(graph, fault))?;
        let shape = External::Activations.shape(&forward.shapes()[2]);
        if let Some(wrong) =
            [&dy, &y].into_iter().find(|t| (t.dtype(), t.shape()) != (forward.dtype, &shape))
        {
            let code = if wrong.shape() == shape { Code::BadType } else { Code::BadShape };
            let message = format!(
                "it pools to {} {shape:?}, not to {}",
                forward.dtype,
                described(graph, wrong)
            );
            return Err(pool.error(graph, Fault::new(code, "in", message)));
        }
        let (operation, operands) = match kind {
            PoolKind::Max => (Operation::MaxGrad, &[&dy, &y, &pool.input][..]),
            PoolKind::Average => (Operation::AverageGrad, &[&dy][..]),
            PoolKind::Sum => (Operation::Sum, &[&dy][..]),
        };
        Pooling::new(&forward, operation, true, count_padding).build(graph, operands, &self.out)
    }
}

impl Pool {
    fn error(&self, graph: &Graph, fault: Fault) -> Diagnostic {
        Diagnostic::new(fault.code, format!("{}: {}", described(graph, &self.input), fault.message))
            .in_key(fault.key)
    }

    fn geometry(&self) -> Result<Geometry, Fault> {
        let (dtype, shape) = (self.input.dtype(), self.input.shape());
        if !dtype.is_float() {
            return Err(Fault::new(Code::BadType, "in", "pooling takes f32 or f16"));
        }
        check_len("kernel", &self.kernel, field_rank(shape.len())?)?;
        let Self { stride, dilation, padding, padding_lower, padding_upper, .. } = self;
        let sliding = Sliding {
            stride,
            dilation,
            input_dilation: &[],
            padding,
            padding_lower,
            padding_upper,
        };
        let axes = sliding.axes(&shape[2..], &self.kernel)?;
        let geometry =
            Geometry { dtype, groups: 1, batch: shape[0], inputs: 1, outputs: shape[1], axes };
        let is_long = |axis: &Axis| axis.input.max(axis.kernel).max(axis.output) > LONGEST_AXIS;
        if geometry.axes.iter().any(is_long) || geometry.dense_products() > MOST_READS {
            return Err(Fault::new(
                Code::Limit,
                "in",
                "a field dimension is past 2^24, or the windows hold more than 2^46 elements",
            ));
        }
        Ok(Geometry { inputs: shape[1], ..geometry })
    }
}
