//! `pool` and `pool_grad`: their keys, and the checks of those.

use ipusim_codelets::conv::pool::PoolOperation;
use ipusim_diagnostic::{Code, Diagnostic, Result, diagnostic};
use ipusim_graph::{Graph, Tensor};
use ipusim_vertex::DType;

use super::axis::Axis;
use super::geometry::Geometry;
use super::pooling::Pooling;
use super::request::described;
use super::shapes::External;
use super::window::{Fault, Sliding, check_len, field_rank};
use crate::params::{choice_param, params};
use crate::{Cast, Op, Out, Reduce, Scale};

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

/// Which of the equal maxima of a window get its gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ties {
    /// Each gets all of it, as in PopLibs.
    All,
    /// The first in row-major order does, as in PyTorch. Finding it takes another pooling.
    First,
}

choice_param!(Ties { "all" => All, "first" => First });

macro_rules! pool_params {
    ($(#[doc = $doc:literal])+ pub struct $name:ident { $($needed:tt)* } $(optional { $($optional:tt)* })?) => {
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
                $($($optional)*)?
            }
        }
    };
}

pool_params! {
    /// The maximum, average or sum of each window of each channel. A window that is the whole
    /// field is a `reduce`.
    pub struct Pool {
        /// x, as [batch, channels, field…].
        input as "in": Tensor,
    }
}

pool_params! {
    /// The gradient of `pool`, whose keys it has.
    pub struct PoolGrad {
        /// dy, and the x and y of the forward pass.
        inputs as "in": [Tensor; 3],
    }
    optional {
        /// Which of the equal maxima of a window get its gradient; `all` by default.
        ties: Ties = Ties::All,
    }
}

impl Op for Pool {
    const NAME: &str = "pool";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let forward = self.geometry().map_err(|fault| self.error(graph, fault))?;
        let is_whole = |axis: &Axis| axis.output == 1 && axis.taps_of(0).count == axis.input;
        if !self.input.is_empty() && forward.axes.iter().all(is_whole) {
            return self.reduce(graph, &forward);
        }
        let operation = match self.kind {
            PoolKind::Max => PoolOperation::Max,
            PoolKind::Average => PoolOperation::Average,
            PoolKind::Sum => PoolOperation::Sum,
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

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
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
            ties,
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
            PoolKind::Max if ties == Ties::First => return self.to_first(graph, &forward),
            PoolKind::Max => (PoolOperation::MaxGrad, &[&dy, &y, &pool.input][..]),
            PoolKind::Average => (PoolOperation::AverageGrad, &[&dy][..]),
            PoolKind::Sum => (PoolOperation::Sum, &[&dy][..]),
        };
        Pooling::new(&forward, operation, true, count_padding).build(graph, operands, &self.out)
    }
}

impl PoolGrad {
    /// Marks where each window's maximum is, and sends the gradient there.
    fn to_first(&self, graph: &mut Graph, forward: &Geometry) -> Result<Tensor> {
        let ([dy, x, _], dtype) = (&self.inputs, forward.dtype);
        let taps: f64 = self.kernel.iter().map(|&len| len as f64).product();
        // Marks are whole numbers in the activations' own type.
        match dtype {
            DType::F16 if taps > 2048.0 => {
                let widen = |input| Cast::new(input).dtype(DType::F32).add_to(graph);
                let [dy, x, y] = self.inputs.each_ref().map(widen);
                let wide = Self { inputs: [dy?, x?, y?], out: Out::NEW, ..self.clone() };
                let dx = graph.named("wide", |graph| wide.build(graph))?;
                return Cast::new(dx).dtype(dtype).out(self.out.clone()).add_to(graph);
            }
            _ if taps > LONGEST_AXIS as f64 => {
                let error = diagnostic!(Limit, "`first` takes windows of at most 2^24 elements");
                return Err(error.in_key("ties"));
            }
            _ => {}
        }
        let finding = Pooling::new(forward, PoolOperation::ArgMax, false, false);
        let marks = graph.named("arg_max", |graph| finding.build(graph, &[x], &Out::NEW))?;
        Pooling::new(forward, PoolOperation::ArgMaxGrad, true, false).build(
            graph,
            &[dy, &marks],
            &self.out,
        )
    }
}

impl Pool {
    /// A reduction shares one window among tiles and workers, which the pooling vertices cannot.
    fn reduce(&self, graph: &mut Graph, forward: &Geometry) -> Result<Tensor> {
        let shape = External::Activations.shape(&forward.shapes()[2]);
        self.out.checked(forward.dtype, &shape).map_err(|error| error.in_key("out"))?;
        let counted = |axis: &Axis| if self.count_padding { axis.kernel } else { axis.input };
        let divisor: f64 = forward.axes.iter().map(|axis| counted(axis) as f64).product();
        let reduce = Reduce::new(&self.input, Vec::from_iter(2..shape.len() as i64));
        let reduce = match self.kind {
            PoolKind::Max => reduce.operation(crate::Operation::Max),
            PoolKind::Average => reduce.scale(Scale::Number(divisor.recip() as f32)),
            PoolKind::Sum => reduce,
        };
        reduce.out(self.out.clone()).build(graph)?.reshape(&shape)
    }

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
