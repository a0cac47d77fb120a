//! The end of a step of training: the loss is recorded, and each stage changes its weights.
//!
//! The arithmetic is in f32. A weight in f16 has a *remainder* in f16, of what it lost in rounding,
//! so that small changes add up as they would in a copy in f32, in half the memory. State is laid
//! out as its weight is, so only the gradient changes tiles.

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Array, Graph, Index, Init, Keeper, RemoteCopy, Tensor};
use ipusim_ops::{self as ops, Op as _};
use ipusim_vertex::{DType, f16};

use super::Builder;
use super::host::give_rows;
use super::loads::state_bytes;
use crate::emit::{Emitter, copy_all};
use crate::import::Named;
use crate::net::{Backward, Op, Value};
use crate::{Optimiser, Options, loss};

/// A remainder is kept so many times larger, since it would be below f16's range.
const REMAINDER_SCALE: f32 = 2048.0;

struct Weight<'n> {
    named: Named<'n>,
    gradient: Option<Value<'n>>,
}

pub struct Update<'n> {
    weights: Vec<Weight<'n>>,
    loss: Value<'n>,
    /// That of the gradients.
    scale: f64,
    is_remote: bool,
}

impl<'n> Update<'n> {
    pub fn new(
        variables: &[Named<'n>],
        backward: &Backward<'n>,
        (loss, scale): (Value<'n>, f64),
        is_remote: bool,
    ) -> Result<Self> {
        let weights = variables
            .iter()
            .filter(|x| matches!(x.value.op, Op::Weight(_)) && x.value.ty.has_gradient());
        let weights = weights.map(|named| {
            Ok(Weight { named: named.clone(), gradient: loss::gradient(named, backward)? })
        });
        Ok(Self { weights: weights.collect::<Result<_>>()?, loss, scale, is_remote })
    }

    /// What a step must work out.
    pub fn wanted(&self) -> impl Iterator<Item = Value<'n>> {
        self.weights.iter().filter_map(|weight| weight.gradient).chain([self.loss])
    }

    pub fn has_state(&self, options: &Options) -> bool {
        let mut trained = self.weights.iter().filter(|weight| weight.gradient.is_some());
        trained.any(|weight| state_bytes(weight.named.value, options) > 0.0)
    }

    pub(super) fn step(&self, builder: &mut Builder<'_, 'n>) -> Result<()> {
        self.record_loss(builder)?;
        let buffers = self.weights.iter().map(|weight| weight.add_output(&mut builder.emitter));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        // Every gradient is taken from the old weights.
        let mut stages = Vec::new();
        let homes = Vec::from_iter(self.weights.iter().map(|weight| {
            weight.gradient.map(|_| builder.emitter.copies_of(weight.named.value)[0].0)
        }));
        for stage in 0..builder.places.stages {
            let own =
                Vec::from_iter((0..homes.len()).filter(|&weight| homes[weight] == Some(stage)));
            let gradients =
                Vec::from_iter(own.iter().filter_map(|&weight| self.weights[weight].gradient));
            stages.push(Vec::from_iter(own.into_iter().zip(builder.once(stage, &gradients)?)));
        }
        let mut shared = Vec::new();
        for (stage, own) in stages.into_iter().enumerate().filter(|(_, own)| !own.is_empty()) {
            builder.on(stage, |builder| {
                let rule =
                    Rule::new(builder.emitter.graph, builder.options, self.scale, self.is_remote)?;
                for (place, gradient) in own {
                    let Named { name, value, .. } = &self.weights[place].named;
                    let copies = builder.emitter.copies_of(value).to_vec();
                    let tensor = &copies[0].1;
                    let is_half = tensor.dtype() == DType::F16;
                    let remainder = is_half
                        .then(|| builder.emitter.in_f32(value).and_then(remainder))
                        .transpose()?;
                    builder.emitter.graph.named(&format!("update({name})"), |graph| {
                        let tensor = rule.apply(graph, name, [tensor, &gradient], remainder)?;
                        let buffer = buffers[place];
                        graph.copy_remote(RemoteCopy {
                            buffer,
                            rows: Index::Fixed(0),
                            tensor,
                            is_load: false,
                        })
                    })?;
                    shared
                        .extend(copies[1..].iter().map(|(_, copy)| [tensor.clone(), copy.clone()]));
                }
                Ok(())
            })?;
        }
        builder.emitter.graph.named("shared_weights", |graph| copy_all(graph, &shared))
    }

    fn record_loss(&self, builder: &mut Builder<'_, 'n>) -> Result<()> {
        let (stage, steps) = (builder.home_of(self.loss), builder.options.training.steps());
        let tensor = builder.once(stage, &[self.loss])?.remove(0);
        builder.on(stage, |builder| {
            let graph = &mut *builder.emitter.graph;
            let buffer =
                graph.buffer(("output losses", Keeper::HostForFree), tensor.dtype(), &[], steps)?;
            let step = graph.tensor("step", DType::U32, &[])?;
            graph.init(&step, Init::Fill(0.0))?;
            give_rows(graph, "losses", buffer, &[steps], DType::F32)?;
            graph.named("loss", |graph| {
                let rows = Index::Tensor(step.clone());
                graph.copy_remote(RemoteCopy { buffer, rows, tensor, is_load: false })?;
                // An engine's next run starts at the first entry again.
                let next = ops::Map::new([step.clone()], format!("(_1 + 1) % {steps}")).out(&step);
                graph.named("count", |graph| next.build_once(graph)).map(drop)
            })
        })
    }
}

impl Weight<'_> {
    /// Adds the output `trained_NAME`, and gives its buffer. With no gradient it stays as it is.
    fn add_output(&self, emitter: &mut Emitter) -> Result<usize> {
        let (Named { name, value, .. }, graph) = (&self.named, &mut *emitter.graph);
        let (output, own) = (format!("trained_{name}"), format!("output trained_{name}"));
        let buffer = graph.buffer((&own, Keeper::HostForFree), DType::F32, &value.shape, 1)?;
        give_rows(graph, &output, buffer, &value.shape, value.ty.on_device(false)?)?;
        if self.gradient.is_none() {
            let values = emitter.in_f32(value)?;
            emitter.graph.init_remote(&own, as_row(values))?;
        }
        Ok(buffer)
    }
}

/// What values in f32 lose as f16.
fn remainder(exact: Init) -> Result<Init> {
    let Init::Values(exact) = exact else { return Ok(exact) };
    let lost = |&x: &f32| f16::from_f32((x - f16::from_f32(x).to_f32()) * REMAINDER_SCALE);
    let lost = Vec::from_iter(exact.values().as_slice::<f32>().iter().map(lost));
    Array::new(exact.shape(), &lost).map(Init::Values)
}

fn as_row(init: Init) -> Init {
    match init {
        Init::Values(values) => Init::Values(values.reshaped(&[&[1], values.shape()].concat())),
        other => other,
    }
}

/// An optimiser on one chip.
struct Rule {
    /// Adam's step size, and the factor of its denominator, for this step.
    adam: Option<[Tensor; 2]>,
    rate: f64,
    scale: f64,
    is_remote: bool,
}

impl Rule {
    fn new(graph: &mut Graph, options: &Options, scale: f64, is_remote: bool) -> Result<Self> {
        let rate = options.training.learning_rate();
        // Each correction is 1 − βᵗ. To subtract the power from 1 would lose half the digits.
        let mut corrected = |beta: f64, formula: String| {
            let correction = graph.tensor("bias correction", DType::F32, &[])?;
            graph.init(&correction, Init::Fill(0.0))?;
            let next = format!("_1 * {} + {}", number(beta), number(1.0 - beta));
            graph.named("adam", |graph| {
                ops::Map::new([correction.clone()], next).out(&correction).build_once(graph)?;
                ops::Map::new([correction], formula).build_once(graph)
            })
        };
        let adam = match options.training.optimiser {
            Some(Optimiser::Adam) => Some([
                corrected(0.9, format!("{} / _1", number(rate)))?,
                corrected(0.999, "rsqrt(_1)".into())?,
            ]),
            _ => None,
        };
        Ok(Self { adam, rate, scale, is_remote })
    }

    /// Changes a weight, and gives its new values in f32. One in f16 starts with a `remainder`.
    fn apply(
        &self,
        graph: &mut Graph,
        name: &str,
        [weight, gradient]: [&Tensor; 2],
        remainder: Option<Init>,
    ) -> Result<Tensor> {
        graph.settle(weight);
        let (layout, mut stores) = (graph.layout_of(weight), Vec::new());
        let beside = |graph: &mut Graph, kind: &str, dtype| {
            graph.tensor_with_layout(
                format!("{kind} of {name}"),
                dtype,
                weight.shape(),
                layout.clone(),
            )
        };
        let mut state = |graph: &mut Graph, kind: &str, dtype, init: Init| {
            let (tensor, name) = (beside(graph, kind, dtype)?, format!("{kind} of {name}"));
            if !self.is_remote {
                return graph.init(&tensor, init).map(|()| tensor);
            }
            let buffer = graph.buffer((&name, Keeper::Remote), dtype, weight.shape(), 1)?;
            graph.init_remote(&name, as_row(init))?;
            let load =
                RemoteCopy { buffer, rows: Index::Fixed(0), tensor: tensor.clone(), is_load: true };
            stores.push(RemoteCopy { is_load: false, ..load.clone() });
            graph.copy_remote(load).map(|()| tensor)
        };
        let map = |graph: &mut Graph, out: &Tensor, inputs: &[&Tensor], formula: &str| {
            let inputs = Vec::from_iter(inputs.iter().map(|&input| input.clone()));
            ops::Map::new(inputs, formula).out(out).build_once(graph).map(drop)
        };
        let moments;
        let (mut operands, change) = match &self.adam {
            None => (vec![gradient], format!("f32(_1) * {}", number(self.rate / self.scale))),
            Some([size, factor]) => {
                let plain = beside(graph, "gradient", DType::F32)?;
                map(
                    graph,
                    &plain,
                    &[gradient],
                    &format!("f32(_1) * {}", number(1.0 / self.scale)),
                )?;
                let mut moment = |kind| state(graph, kind, DType::F32, Init::Fill(0.0));
                moments = [moment("first moment")?, moment("second moment")?];
                let [mean, power] = &moments;
                map(graph, mean, &[mean, &plain], "_1 * 0.9 + _2 * 0.1")?;
                map(graph, power, &[power, &plain], "_1 * 0.999 + square(_2) * 0.001")?;
                (vec![mean, power, size, factor], "_3 * _1 / (sqrt(_2) * _4 + 1e-8)".to_owned())
            }
        };
        operands.push(weight);
        let (own, mut exact) = (operands.len(), weight.clone());
        if let Some(init) = remainder {
            let remainder = state(graph, "remainder", DType::F16, init)?;
            exact = beside(graph, "new values", DType::F32)?;
            let old = format!("f32(_{own}) + f32(_{}) * {:?}", own + 1, REMAINDER_SCALE.recip());
            map(
                graph,
                &exact,
                &[&operands[..], &[&remainder]].concat(),
                &format!("{old} - {change}"),
            )?;
            map(graph, weight, &[&exact], "f16(_1)")?;
            let lost = format!("f16((_1 - f32(_2)) * {REMAINDER_SCALE:?})");
            map(graph, &remainder, &[&exact, weight], &lost)?;
        } else {
            map(graph, weight, &operands, &format!("_{own} - {change}"))?;
        }
        stores.into_iter().try_for_each(|store| graph.copy_remote(store)).map(|()| exact)
    }
}

fn number(value: f64) -> String {
    format!("{:?}", value as f32)
}
