//! From a net to a graph. Tensors are made with no mapping, so that each weight is laid out by the
//! op that reads it.

mod constants;
mod expression;
mod plan;
mod steps;

use std::time::Instant;

use ipusim_diagnostic::{Code, Result, diagnostic};
use ipusim_graph::{Graph, Map, Tensor};
use ipusim_ops::{self as ops, Op as _, Out};
use ipusim_region::{TensorId, bounded};
use rustc_hash::FxHashMap;

use crate::model::about;
use crate::net::{Net, Op, Value};
use crate::{Fusions, Options, listed};
use plan::{Fate, is_element_wise, is_folded};

/// A view that is made of more joins and cutting reshapes than this is copied into a tensor.
const MOST_VIEW_PARTS: usize = 100;

#[derive(Default)]
pub struct Emitted {
    /// The host time that went to values.
    pub read_seconds: f64,
    pub fusions: Fusions,
}

/// Adds whatever `outputs` depend on to `graph`.
pub fn emit<'n>(
    net: &'n Net<'n>,
    outputs: &[(String, Value<'n>)],
    options: &Options,
    graph: &mut Graph,
) -> Result<Emitted> {
    let nodes = net.nodes();
    let fates = plan::plan(&nodes, outputs, !options.unfused)?;
    let live = Vec::from_iter(nodes.iter().copied().filter(|node| fates[node.id].has_tensor()));
    if !options.skip_values {
        check_given(&live)?;
    }
    let mut emitter = Emitter {
        graph,
        fates: &fates,
        skip_values: options.skip_values,
        available_memory: options.available_memory,
        tensors: FxHashMap::default(),
        busy_until: FxHashMap::default(),
        emitted: Emitted::default(),
    };
    live.into_iter().try_for_each(|node| emitter.node(node))?;
    for (name, value) in outputs {
        emitter.graph.output(name, &emitter.tensors[&value.id].0)?;
    }
    Ok(emitter.emitted)
}

fn check_given(live: &[Value]) -> Result<()> {
    let lacking = live.iter().filter(|node| matches!(node.op, Op::Input(None)));
    let lacking = Vec::from_iter(lacking.map(|node| node.title()));
    let Some(first) = lacking.first() else { return Ok(()) };
    let plural = if lacking.len() == 1 { "" } else { "s" };
    let names = listed(lacking.iter().copied());
    Err(diagnostic!(UninitialisedRead, "values are missing for the input{plural} {names}")
        .with_help(format!("add `--input {first}=FILE.npy`, or use `estimate`, which needs none")))
}

struct Emitter<'a, 'n> {
    graph: &'a mut Graph,
    fates: &'a [Fate<'n>],
    skip_values: bool,
    available_memory: Option<f64>,
    /// Each node's tensor, and the parts of that view.
    tensors: FxHashMap<usize, (Tensor, usize)>,
    /// The last step that reads a stored tensor, through any of the views so far.
    busy_until: FxHashMap<TensorId, usize>,
    emitted: Emitted,
}

impl<'n> Emitter<'_, 'n> {
    fn node(&mut self, node: Value<'n>) -> Result<()> {
        let blame = |error| about(format_args!("node `{}`", node.label), error);
        let made = if is_folded(node) || matches!(node.op, Op::Input(_) | Op::Weight(_)) {
            let blame = |error| about(format_args!("`{}`", node.title()), error);
            (self.variable(node).map_err(blame)?, 0)
        } else {
            bounded(|| self.computed(node)).flatten().map_err(blame)?
        };
        for stored in bounded(|| self.graph.stored_under(&made.0)).map_err(blame)? {
            let until = self.busy_until.entry(stored).or_default();
            *until = self.fates[node.id].last_read.max(*until);
        }
        self.tensors.insert(node.id, made);
        Ok(())
    }

    fn variable(&mut self, node: Value<'n>) -> Result<Tensor> {
        let tensor = self.graph.tensor(node.title(), node.dtype()?, &node.shape)?;
        if !matches!(node.op, Op::Input(_)) {
            self.graph.make_constant(&tensor)?;
        }
        if self.skip_values {
            return Ok(tensor);
        }
        let (start, reader) = (Instant::now(), self.fates[node.id].first_reader.unwrap_or(node));
        let (init, too_large) =
            constants::initial(node, reader, self.graph.machine().f16_overflow())?;
        self.emitted.read_seconds += start.elapsed().as_secs_f64();
        let is_first = |_: &f32| self.graph.warnings().iter().all(|x| x.code != Code::Overflow);
        if let Some(value) = too_large.filter(is_first) {
            let name = node.title();
            let warning = diagnostic!(
                Overflow,
                "in `{}`, the constant `{name}` holds {value:e}, which is past f16's range",
                reader.label
            );
            self.graph.warn(warning.with_help("scale the weights, or work in a wider type"));
        }
        self.graph.init(&tensor, init).map(|()| tensor)
    }

    fn computed(&mut self, node: Value<'n>) -> Result<(Tensor, usize)> {
        node.dtype()?;
        if is_element_wise(node) {
            return self.element_wise(node);
        }
        let (args, parts): (Vec<_>, Vec<_>) =
            node.args.iter().map(|x| self.tensors[&x.id].clone()).unzip();
        if let Some(view) = steps::view(node, &args) {
            let own = usize::from(matches!(node.op, Op::Concat(_) | Op::Reshape));
            let (view, parts) = (view?, own + parts.iter().sum::<usize>());
            if parts <= MOST_VIEW_PARTS || view.view().whole_tensor().is_some() {
                let parts = if view.view().whole_tensor().is_some() { 0 } else { parts };
                return Ok((view, parts));
            }
            let copy = self.graph.tensor(node.title(), view.dtype(), view.shape())?;
            self.graph.map(&copy, Map::LINEAR)?;
            self.graph.named(&node.label, |graph| graph.copy(&view, &copy))?;
            return Ok((copy, 0));
        }
        let reusable = if matches!(node.op, Op::Softmax { .. }) { &node.args[..] } else { &[] };
        let out = self.place(node, reusable)?;
        Ok((
            self.graph.named(&node.label, |graph| {
                steps::build(graph, node, &args, out, self.available_memory)
            })?,
            0,
        ))
    }

    /// One step for `node` and all that is fused into it, labelled with each of their ONNX nodes.
    fn element_wise(&mut self, node: Value<'n>) -> Result<(Tensor, usize)> {
        let members = Vec::from_iter(self.fates[node.id].fused.iter().rev().copied().chain([node]));
        let fused = expression::fuse(&members, self.fates)?;
        // A cast between two types that are one on the device is no work.
        if fused.text == "_1" {
            return Ok(self.tensors[&fused.operands[0].id].clone());
        }
        let mut labels = Vec::<&str>::new();
        for member in members.iter().filter(|member| !is_idle(member)) {
            if !labels.contains(&&*member.label) {
                labels.push(&member.label);
            }
        }
        let inputs = fused.operands.iter().map(|x| self.tensors[&x.id].0.broadcast_to(&node.shape));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let out = match inputs.is_empty() {
            true => self.graph.tensor(node.title(), node.dtype()?, &node.shape)?.into(),
            false => self.place(node, &fused.operands)?,
        };
        let parts = fused.operands.iter().map(|x| &self.tensors[&x.id]);
        let parts = parts.filter(|(tensor, _)| Some(tensor) == out.existing()).map(|x| x.1).sum();
        let map = ops::Map::new(inputs, fused.text).out(out);
        let step = self.emitted.fusions.name(&labels);
        Ok((self.graph.named(&step, |graph| map.build_once(graph))?, parts))
    }

    /// Where `node`'s result goes: over one of `operands` if that is dead, else in a new tensor.
    fn place(&self, node: Value, operands: &[Value]) -> Result<Out> {
        let (graph, dtype) = (&*self.graph, node.dtype()?);
        let tensors = Vec::from_iter(operands.iter().map(|operand| &self.tensors[&operand.id].0));
        let is_free = |tensor: &&Tensor| {
            let stored = graph.stored_under(tensor);
            let is_dead = |id| !graph.def(id).constant && self.busy_until[&id] <= node.id;
            let is_shared = |other: &&Tensor| {
                other != tensor && graph.stored_under(other).iter().any(|id| stored.contains(id))
            };
            // All of them, each element once: a part would keep the rest alive.
            stored.iter().all(|&id| is_dead(id))
                && stored.iter().map(|&id| graph.whole(id).len()).sum::<u64>() == tensor.len()
                && tensor.repeated_element().is_none()
                && !tensors.iter().any(is_shared)
        };
        let alike =
            tensors.iter().copied().filter(|x| x.dtype() == dtype && x.shape() == node.shape);
        let free = alike.filter(is_free).min_by_key(|tensor| !graph.is_mapped(tensor));
        Ok(free.map_or_else(|| Out::from(node.title()), Out::from))
    }
}

fn is_idle(node: Value) -> bool {
    matches!(node.op, Op::Cast) && node.dtype() == node.args[0].dtype()
}
