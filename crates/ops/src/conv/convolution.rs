//! `conv`, `conv_input_grad` and `conv_weight_grad`.

use ipusim_diagnostic::{Code, Result};
use ipusim_graph::{Graph, Tensor};
use ipusim_region::Slice;

use super::geometry::Geometry;
use super::indexing::{FIELD, INNER, OUTER};
use super::plan::Pass;
use super::request::{Request, Steering, about, operand_type, planned_params, update_scale};
use super::shapes::External;
use super::window::{Fault, Sliding, check_len, field_rank};
use crate::params::choice_param;
use crate::{Op, Out, Scale};

/// Declares a parameter struct with the keys of a forward convolution.
macro_rules! conv_params {
    ($(#[doc = $doc:literal])+ pub struct $name:ident { $($needed:tt)* } optional { $($optional:tt)* }) => {
        planned_params! {
            $(#[doc = $doc])+
            pub struct $name { $($needed)* }
            optional {
                /// The result. A new one stays where it is computed.
                out: Out = Out::NEW,
                $($optional)*
                /// The step of the kernel along each field dimension; 1 by default.
                stride: Vec<u64> = Vec::new(),
                /// The distance between the kernel's elements; 1 by default.
                dilation: Vec<u64> = Vec::new(),
                /// The distance between the elements of x, with zeros between them; 1 by default.
                input_dilation: Vec<u64> = Vec::new(),
                /// The zeros at both ends of each field dimension; none by default.
                padding: Vec<u64> = Vec::new(),
                /// The zeros before each field dimension, in place of `padding`.
                padding_lower: Vec<u64> = Vec::new(),
                /// The zeros after each field dimension, in place of `padding`.
                padding_upper: Vec<u64> = Vec::new(),
                /// The number of separate convolutions, each of adjacent channels; 1 by default.
                groups: u64 = 1,
            }
        }
    };
}

/// Makes an op of a parameter struct, by way of a [`ConvStep`] that has these keys set as well.
macro_rules! conv_op {
    ($name:ident, $word:literal, $kind:ident $(, $key:ident)*) => {
        impl From<$name> for ConvStep {
            fn from(op: $name) -> Self {
                Self {
                    op: ConvKind::$kind,
                    out: op.out,
                    $($key: op.$key,)*
                    stride: op.stride,
                    dilation: op.dilation,
                    input_dilation: op.input_dilation,
                    padding: op.padding,
                    padding_lower: op.padding_lower,
                    padding_upper: op.padding_upper,
                    groups: op.groups,
                    partials: op.partials,
                    available_memory: op.available_memory,
                    pass: op.pass,
                    method: op.method,
                    ..Self::new(op.inputs)
                }
            }
        }

        impl Op for $name {
            const NAME: &str = $word;
            const TAKES_F8: bool = true;
            type Output = Tensor;

            fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
                ConvStep::from(self.clone()).request(graph)?.build(graph)
            }
        }
    };
}

conv_params! {
    /// Cross-correlates activations with weights, over one to three field dimensions.
    pub struct Conv {
        /// x, as [batch, channels, field…], and w, as [output channels, channels / groups, kernel…].
        inputs as "in": [Tensor; 2],
    }
    optional {}
}

conv_params! {
    /// The gradient of a convolution's activations. Its keys are those of the forward convolution.
    pub struct ConvInputGrad {
        /// dy, the gradient of the forward result, and w.
        inputs as "in": [Tensor; 2],
        /// The field of x.
        field: Vec<u64>,
    }
    optional {}
}

conv_params! {
    /// The gradient of a convolution's weights. Its keys are those of the forward convolution.
    pub struct ConvWeightGrad {
        /// dy, the gradient of the forward result, and x.
        inputs as "in": [Tensor; 2],
        /// The size of the kernel.
        kernel: Vec<u64>,
    }
    optional {
        /// Whether to add `scale` × the gradient to an existing `out`; false by default.
        update: bool = false,
        /// The factor of an update; 1 by default.
        scale: Option<Scale> = None,
    }
}

conv_params! {
    /// One convolution of a `multi_conv`.
    pub struct ConvStep {
        /// The two operands of the op.
        inputs as "in": [Tensor; 2],
    }
    optional {
        /// Which op it is; `conv` by default.
        op: ConvKind = ConvKind::Forward,
        /// For `conv_input_grad`, the field of x.
        field: Vec<u64> = Vec::new(),
        /// For `conv_weight_grad`, the size of the kernel.
        kernel: Vec<u64> = Vec::new(),
        /// Whether to add `scale` × the result to an existing `out`; false by default.
        update: bool = false,
        /// The factor of an update; 1 by default.
        scale: Option<Scale> = None,
    }
}

conv_op!(Conv, "conv", Forward);
conv_op!(ConvInputGrad, "conv_input_grad", InputGrad, field);
conv_op!(ConvWeightGrad, "conv_weight_grad", WeightGrad, kernel, update, scale);

/// Which of a layer's three convolutions a [`ConvStep`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConvKind {
    /// As [`Conv`].
    Forward,
    /// As [`ConvInputGrad`].
    InputGrad,
    /// As [`ConvWeightGrad`].
    WeightGrad,
}

choice_param!(ConvKind { "conv" => Forward, "conv_input_grad" => InputGrad, "conv_weight_grad" => WeightGrad });

impl ConvStep {
    pub(super) fn request(&self, graph: &mut Graph) -> Result<Request> {
        let ([a, b], groups) = (&self.inputs, self.groups);
        let dtype = operand_type(graph, &self.inputs)?;
        let forward = (self.forward_geometry(dtype)).map_err(|fault| {
            about(graph, fault.code, &self.inputs, fault.message).in_key(fault.key)
        })?;
        let activations = |tensor| External::Activations.internal(tensor, groups);
        let by_channel = |tensor| {
            let mut order = Vec::from_iter(0..a.rank() + 1);
            order.swap(OUTER, INNER);
            activations(tensor)?.transpose(&order)
        };
        let (geometry, operands, external, pass) = match self.op {
            ConvKind::Forward => (
                forward,
                [activations(a)?, External::Weights.internal(b, groups)?],
                External::Activations,
                None,
            ),
            ConvKind::InputGrad => {
                let turned = External::TurnedWeights.internal(b, groups)?;
                let reversed = (FIELD..turned.rank())
                    .try_fold(turned, |w, axis| w.slice(axis, Slice::new(None, None, -1)))?;
                (
                    forward.input_gradient(),
                    [activations(a)?, reversed],
                    External::Activations,
                    Some(Pass::TrainingBwd),
                )
            }
            ConvKind::WeightGrad => (
                forward.weight_gradient(),
                [by_channel(b)?, by_channel(a)?],
                External::TurnedWeights,
                Some(Pass::TrainingWu),
            ),
        };
        let Self { partials, available_memory, method, .. } = *self;
        let steering = Steering { partials, available_memory, pass: self.pass.or(pass), method };
        let update = update_scale(self.update, &self.scale, &self.out)?;
        Request::new(graph, (geometry, operands), steering, (&self.out, external, a.rank()), update)
    }

    fn forward_geometry(&self, dtype: ipusim_vertex::DType) -> Result<Geometry, Fault> {
        let ([a, b], groups) = (self.inputs.each_ref().map(Tensor::shape), self.groups);
        let axes = field_rank(a.len())?;
        if a.len() != b.len() {
            return Err(Fault::shapes("their ranks differ"));
        }
        if groups == 0 {
            return Err(Fault::new(Code::BadValue, "groups", "there must be at least one group"));
        }
        for (key, list, owner) in [
            ("field", &self.field, ConvKind::InputGrad),
            ("kernel", &self.kernel, ConvKind::WeightGrad),
        ] {
            if self.op == owner {
                check_len(key, list, axes)?;
            } else if !list.is_empty() {
                return Err(Fault::new(
                    Code::BadValue,
                    key,
                    format!("`{key}` is not a key of this op"),
                ));
            }
        }
        let each = |channels: u64, side: &str| match channels % groups {
            0 => Ok(channels / groups),
            _ => Err(Fault::shapes(format!(
                "{channels} {side} channels do not make {groups} equal groups"
            ))),
        };
        let agree = |what: &str, first: u64, second: u64| match first == second {
            true => Ok(()),
            false => Err(Fault::shapes(format!(
                "{what} do not match: the first has {first} and the second {second}"
            ))),
        };
        let (inputs, outputs, field, kernel) = match self.op {
            ConvKind::Forward => {
                let what = if groups == 1 {
                    "the input channels"
                } else {
                    "the input channels of a group"
                };
                agree(what, each(a[1], "input")?, b[1])?;
                (b[1], each(b[0], "output")?, &a[2..], &b[2..])
            }
            ConvKind::InputGrad => {
                agree("the output channels", a[1], b[0])?;
                (b[1], each(b[0], "output")?, &self.field[..], &b[2..])
            }
            ConvKind::WeightGrad => {
                agree("the batches", a[0], b[0])?;
                (each(b[1], "input")?, each(a[1], "output")?, &b[2..], &self.kernel[..])
            }
        };
        let Self {
            stride, dilation, input_dilation, padding, padding_lower, padding_upper, ..
        } = self;
        let axes =
            Sliding { stride, dilation, input_dilation, padding, padding_lower, padding_upper }
                .axes(field, kernel)?;
        let made = Vec::from_iter(axes.iter().map(|axis| axis.output));
        if self.op != ConvKind::Forward && made != a[2..] {
            let dy = &a[2..];
            return Err(Fault::shapes(format!(
                "a kernel of {kernel:?} over a field of {field:?} makes a field of {made:?}, but dy has {dy:?}"
            )));
        }
        Ok(Geometry { dtype, groups, batch: a[0], inputs, outputs, axes })
    }
}
