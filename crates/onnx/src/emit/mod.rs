//! From a net to a graph. Tensors are made with no mapping, so that each weight is laid out by the
//! op that reads it.

mod constants;
mod control;
mod expression;
mod f8;
mod plan;
mod recurrent;
mod steps;
mod totals;
mod variables;
mod weights;

use ipusim_diagnostic::{Knob, Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Map, Program, Tensor};
use ipusim_ops::{self as ops, Op as _, Out};
use ipusim_region::{TensorId, bounded};
use ipusim_vertex::DType;
use rustc_hash::FxHashMap;

use crate::import::Named;
use crate::model::about;
use crate::net::{Net, Op, Value};
use crate::{Fusions, Options, Survey, listed};
use expression::is_idle;
pub use plan::is_folded;
use plan::{Usage, is_element_wise};

/// A view that is made of more joins and cutting reshapes than this is copied into a tensor.
const MOST_VIEW_PARTS: usize = 100;

#[derive(Default)]
pub struct Emitted {
    /// The host time that went to values.
    pub read_seconds: f64,
    pub fusions: Fusions,
    pub survey: Survey,
}

/// Adds whatever `outputs` depend on to `graph`.
pub fn emit<'n>(
    net: &'n Net<'n>,
    outputs: &[Named<'n>],
    options: &Options,
    graph: &mut Graph,
) -> Result<Emitted> {
    let wanted = Vec::from_iter(outputs.iter().map(|output| output.value));
    let mut emitter = Emitter::new(net, &wanted, options, graph)?;
    let tensors = emitter.segment(0, &wanted, FxHashMap::default(), 0)?;
    for (Named { name, value, .. }, tensor) in outputs.iter().zip(&tensors) {
        match options.host_io {
            true => emitter.graph.named(&format!("stream_out({name})"), |graph| {
                graph.streamed_output(name, tensor, value.ty.on_device(false)?)
            })?,
            false => emitter.graph.output(name, tensor)?,
        }
    }
    Ok(emitter.finish())
}

/// Copies the first of each pair to the second, in one step for each type. A step reads all before
/// it writes.
pub fn copy_all(graph: &mut Graph, pairs: &[[Tensor; 2]]) -> Result<()> {
    for dtype in DType::every() {
        let alike = pairs.iter().filter(|[from, _]| from.dtype() == dtype);
        let flat = alike.map(|[from, to]| Ok((from.flatten()?, to.flatten()?)));
        let (from, to): (Vec<_>, Vec<_>) = flat.collect::<Result<_>>()?;
        if !from.is_empty() {
            graph.copy(&Tensor::concat(&from, 0)?, &Tensor::concat(&to, 0)?)?;
        }
    }
    Ok(())
}

fn check_given(live: &[Value]) -> Result<()> {
    let lacking = live.iter().filter(|node| matches!(node.op, Op::Input(None)));
    let lacking = Vec::from_iter(lacking.map(|node| node.title()));
    let Some(first) = lacking.first() else { return Ok(()) };
    let plural = if lacking.len() == 1 { "" } else { "s" };
    let names = listed(lacking.iter().copied());
    Err(diagnostic!(UninitialisedRead, "values are missing for the input{plural} {names}")
        .advising([Knob::input(first)], |[input]| {
            format!("add {input}, or use `estimate`, which needs none")
        }))
}

pub struct Emitter<'a, 'n> {
    pub graph: &'a mut Graph,
    pub totals: totals::Totals,
    net: &'n Net<'n>,
    options: &'a Options,
    planning: steps::Planning,
    f8: Option<f8::Narrowing<'a>>,
    /// For each weight and constant, its tensor on each stage that reads it.
    stored: FxHashMap<usize, Vec<(usize, Tensor)>>,
    /// The rest is of the segment at hand.
    stage: usize,
    usages: Vec<Usage<'n>>,
    /// Each node's tensor, and the parts of that view.
    tensors: FxHashMap<usize, (Tensor, usize)>,
    /// Each node's results after its first.
    further: FxHashMap<usize, Vec<Tensor>>,
    /// The steps of each block that has ended, until its control step takes them.
    blocks: FxHashMap<usize, Program>,
    /// The last step that reads a stored tensor, through any of the views so far.
    busy_until: FxHashMap<TensorId, usize>,
    emitted: Emitted,
}

impl<'a, 'n> Emitter<'a, 'n> {
    /// `wanted` is all that its segments will be asked for.
    pub fn new(
        net: &'n Net<'n>,
        wanted: &[Value<'n>],
        options: &'a Options,
        graph: &'a mut Graph,
    ) -> Result<Self> {
        let (usages, live) = plan::plan(&net.nodes(), wanted, !options.unfused, |_| false)?;
        if !options.skip_values && !options.exposes_inputs {
            check_given(&live)?;
        }
        let narrowing =
            |dtype| f8::Narrowing::new(graph, dtype, &options.calibration, &live, &usages);
        Ok(Self {
            f8: options.f8()?.map(narrowing),
            graph,
            totals: totals::Totals::default(),
            net,
            options,
            planning: steps::Planning::new(options)?,
            stored: FxHashMap::default(),
            stage: 0,
            usages,
            tensors: FxHashMap::default(),
            further: FxHashMap::default(),
            blocks: FxHashMap::default(),
            busy_until: FxHashMap::default(),
            emitted: Emitted::default(),
        })
    }

    /// Works out what is `wanted` on a stage, from the tensors that are `given` for some nodes, which
    /// it leaves as they are. The nodes that vary and are below `repeats_below` are labelled as repeated.
    pub fn segment(
        &mut self,
        stage: usize,
        wanted: &[Value<'n>],
        given: FxHashMap<usize, Tensor>,
        repeats_below: usize,
    ) -> Result<Vec<Tensor>> {
        let is_given = |node: Value| given.contains_key(&node.id);
        let (usages, live) =
            plan::plan(&self.net.nodes(), wanted, !self.options.unfused, is_given)?;
        (self.stage, self.usages) = (stage, usages);
        self.tensors.clear();
        self.f8.iter_mut().for_each(f8::Narrowing::forget_casts);
        for node in live {
            match given.get(&node.id) {
                Some(tensor) => self.keep(node, (tensor.clone(), 0), usize::MAX)?,
                None if node.varies && node.id < repeats_below => {
                    let outer = self.graph.enter("again");
                    self.node(node)?;
                    self.graph.leave(outer);
                }
                None => self.node(node)?,
            }
        }
        Ok(wanted.iter().map(|value| self.tensors[&value.id].0.clone()).collect())
    }

    pub fn finish(self) -> Emitted {
        Emitted { survey: self.f8.map(|f8| f8.survey).unwrap_or_default(), ..self.emitted }
    }

    fn node(&mut self, node: Value<'n>) -> Result<()> {
        let blame = |error| about(format_args!("node `{}`", node.label), error);
        let made = if is_folded(node) || matches!(node.op, Op::Input(_) | Op::Weight(_)) {
            let blame = |error| about(format_args!("`{}`", node.title()), error);
            (self.variable(node).map_err(blame)?, 0)
        } else if let Op::Control(control) = node.op {
            self.f8.iter_mut().for_each(f8::Narrowing::forget_casts);
            let made = bounded(|| self.control(node, control)).flatten().map_err(blame)?;
            let Some(tensor) = made else { return Ok(()) };
            (tensor, 0)
        } else {
            bounded(|| self.computed(node)).flatten().map_err(blame)?
        };
        let is_kept = matches!(node.op, Op::Weight(_)) && self.options.is_pipeline();
        self.keep(node, made, if is_kept { usize::MAX } else { self.usages[node.id].last_read })
    }

    /// Gives `node` its tensor, which no step before `until` may overwrite.
    fn keep(&mut self, node: Value<'n>, made: (Tensor, usize), until: usize) -> Result<()> {
        let blame = |error| about(format_args!("node `{}`", node.label), error);
        for stored in bounded(|| self.graph.stored_under(&made.0)).map_err(blame)? {
            let busy = self.busy_until.entry(stored).or_default();
            *busy = until.max(*busy);
        }
        self.tensors.insert(node.id, made);
        Ok(())
    }

    fn computed(&mut self, node: Value<'n>) -> Result<(Tensor, usize)> {
        node.dtype()?;
        if is_element_wise(node) {
            return self.element_wise(node);
        }
        if let Op::Further(index) = node.op {
            return Ok((self.further[&node.args[0].id][index].clone(), 0));
        }
        if let Op::Total(operation) = node.op {
            let term = &self.tensors[&node.args[0].id].0;
            let is_free = self.graph.check_all_writable(term).is_ok()
                && self.graph.stored_under(term).iter().all(|id| self.busy_until[id] < usize::MAX);
            return Ok((self.totals.add(self.graph, (node, operation), (term, is_free))?, 0));
        }
        let (mut args, parts): (Vec<_>, Vec<_>) =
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
        let reusable = match node.op {
            Op::Softmax { .. } => &node.args[..],
            // The op itself sets apart any updates that are a view of the table.
            Op::Scatter { .. } => &node.args[2..],
            _ => &[],
        };
        let out = self.place(node, reusable)?;
        self.f8.iter_mut().try_for_each(|f8| f8.narrow(self.graph, node, &mut args))?;
        let build = |graph: &mut Graph| steps::build(graph, node, &args, out, self.planning);
        let mut results = self.graph.named(&node.label, build)?;
        self.further.insert(node.id, results.split_off(1));
        Ok((results.remove(0), 0))
    }

    /// One step for `node` and all that is fused into it, labelled with each of their ONNX nodes.
    fn element_wise(&mut self, node: Value<'n>) -> Result<(Tensor, usize)> {
        let members =
            Vec::from_iter(self.usages[node.id].fused.iter().rev().copied().chain([node]));
        let fused = expression::fuse(&members, &self.usages)?;
        if fused.is_idle {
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
        // An input that is only cast is still laid out by the op that reads it.
        let is_cast_input = matches!((&node.op, &node.args[0].op), (Op::Cast, Op::Input(_)))
            && self.usages[node.args[0].id].reads == 1
            && !self.options.is_pipeline()
            && out.existing().is_none();
        let map = ops::Map::new(inputs, fused.text).out(out);
        let build = if is_cast_input { ops::Map::build_unmapped } else { ops::Map::build_once };
        let step = self.emitted.fusions.name(&labels);
        Ok((self.graph.named(&step, |graph| build(&map, graph))?, parts))
    }

    /// Where `node`'s result goes: over one of `operands` if that is dead, else in a new tensor.
    fn place(&self, node: Value, operands: &[Value]) -> Result<Out> {
        let (graph, dtype) = (&*self.graph, node.dtype()?);
        let tensors = Vec::from_iter(operands.iter().map(|operand| &self.tensors[&operand.id].0));
        let is_free = |tensor: &&Tensor| {
            let stored = graph.stored_under(tensor);
            let is_kept = |id| graph.def(id).constant || graph.def(id).is_exposed;
            let is_dead = |id| !is_kept(id) && self.busy_until[&id] <= node.id;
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
