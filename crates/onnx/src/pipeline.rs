//! A model as stages on chips of their own, which work through micro-batches, on each replica.
//!
//! The net is that of one micro-batch. `cut` gives each node that varies a *part* of a stage. What
//! does not vary, such as a weight, is worked out wherever it is wanted. `passes` finds what each
//! part takes from the others, and `rounds` emits them as one loop in which the stages overlap.
//! Totals are then combined across the replicas, and `optimiser` changes the weights.

mod cut;
mod host;
mod loads;
mod optimiser;
mod passes;
mod rounds;

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Fit, Graph, Index, Pipeline, Scope, Tensor};
use ipusim_ops::{self as ops, Op as _};
use ipusim_vertex::DType;
use rustc_hash::FxHashMap;

use crate::emit::{Emitted, Emitter};
use crate::import::{Named, Spelt};
use crate::loss::{self, Loss};
use crate::net::{Net, Value};
use crate::{Model, OptimiserState, Options};
use cut::Cut;
use host::Host;
use loads::Loads;
use optimiser::Update;
use passes::{Places, Reads};

pub fn build<'n>(
    model: &Model,
    net: &'n Net<'n>,
    spelt: Spelt<'n>,
    options: &Options,
    graph: &mut Graph,
) -> Result<Emitted> {
    let (spread, training) = (&options.spread, &options.training);
    graph.keep_to(spread.replicas(), spread.stages());
    let loss =
        options.has_backward_pass().then(|| Loss::new(&spelt.outputs, options)).transpose()?;
    let trained_on = loss.as_ref().filter(|_| training.optimiser.is_some());
    let loss_value = trained_on.map(|loss| loss.value(net)).transpose()?;
    let roots = Vec::from_iter(spelt.outputs.iter().map(|output| output.value).chain(loss_value));
    let loads = Loads::guess(net, &roots, &spelt.starts, options);
    let cut = Cut::new(model, &loads, options)?;
    if options.available_memory.is_none() && options.fit.temporaries.is_none() {
        graph.set_fit(Fit { temporaries: cut.temporaries, ..options.fit.clone() });
    }

    let (mut outputs, mut origins, mut update) = (spelt.outputs, Vec::new(), None);
    if let Some(loss) = &loss {
        let is_half = |x: &Named| x.value.needs_grad && x.value.dtype() == Ok(DType::F16);
        let needs_scale = trained_on.is_some() && spelt.variables.iter().any(is_half);
        let fitting = || if needs_scale { loss.scale(spread.ways()) } else { 1.0 };
        let scale = training.loss_scale.unwrap_or_else(fitting);
        let backward =
            loss.backward(net, scale, |x| cut.stage_of(cut.part_of(loads.owners[x.id])))?;
        match loss_value {
            Some(value) => {
                update = Some(Update::new(
                    &spelt.variables,
                    &backward,
                    (value, scale),
                    loads.has_remote_state,
                )?)
            }
            None => outputs.extend(loss::gradient_outputs(&spelt.variables, &backward)?),
        }
        origins = backward.origins;
    }
    let places = Places::new(net, &cut, &loads.owners, &origins, training.recomputes);
    let mut host = Host::new(&spelt.variables, options);
    outputs.iter().try_for_each(|output| host.declare(graph, output))?;
    let wanted =
        outputs.iter().map(|output| output.value).chain(update.iter().flat_map(Update::wanted));
    let emitter = Emitter::new(net, &Vec::from_iter(wanted), options, graph)?;
    let mut builder =
        Builder { emitter, host, places: &places, options, totals: FxHashMap::default() };
    let idle_rounds = builder.steps(&outputs, update.as_ref(), &cut)?;
    let emitted = builder.emitter.finish();

    let has_state = update.as_ref().is_some_and(|update| update.has_state(options));
    let pipeline = Pipeline {
        stages: cut.names(model),
        micro_batches: spread.micro_batches(),
        most_stages: loads.each.iter().filter(|load| load.cycles > 0.0).count(),
        idle_rounds,
        steps: training.steps(),
        may_be_cut_again: spread.cuts.is_empty() && spread.stages() > 1,
        may_move_state: has_state
            && training.state == OptimiserState::Auto
            && !loads.has_remote_state,
        has_remote_state: has_state && loads.has_remote_state,
    };
    graph.note_pipeline(pipeline);
    Ok(emitted)
}

struct Builder<'a, 'n> {
    emitter: Emitter<'a, 'n>,
    host: Host<'a>,
    places: &'a Places<'a>,
    options: &'a Options,
    /// Each total that is complete, by its id and by each stage that has it. The first worked it out.
    totals: FxHashMap<usize, Vec<(usize, Tensor)>>,
}

impl<'n> Builder<'_, 'n> {
    /// The whole program. Gives the rounds of a step in which the pipeline fills or drains.
    fn steps(
        &mut self,
        outputs: &[Named<'n>],
        update: Option<&Update<'n>>,
        cut: &Cut,
    ) -> Result<u64> {
        let (each, once): (Vec<_>, Vec<_>) =
            outputs.iter().partition(|output| output.batch.is_some());
        let late =
            once.iter().map(|output| output.value).chain(update.iter().flat_map(|x| x.wanted()));
        let passes = passes::plan(self.places, &each, &Vec::from_iter(late))?;
        if update.is_some() {
            self.emitter.graph.begin_block();
        }
        let mut idle_rounds = 0;
        for pass in &passes {
            idle_rounds += self.pass(pass, &cut.slowest_first)?;
        }
        for output in once {
            let stage = self.home_of(output.value);
            let tensors = self.once(stage, &[output.value])?;
            self.on(stage, |own| {
                own.host.store(own.emitter.graph, &output.name, &tensors[0], Index::Fixed(0))
            })?;
        }
        if let Some(update) = update {
            update.step(self)?;
            let (graph, steps) = (&mut *self.emitter.graph, self.options.training.steps());
            // Even one step is a loop, so that it keeps alive all that a second would need.
            let step = graph.end_block();
            graph.named("steps", |graph| graph.staggered(steps, vec![(0..steps, step)]))?;
        }
        Ok(idle_rounds)
    }

    /// Builds on the chip of a stage.
    fn on<T>(&mut self, stage: usize, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let tiles = self.emitter.graph.tiles_of(Scope::Ipu(stage as u32))?;
        let outer = self.emitter.graph.ask_for(Some(tiles));
        let built = build(self);
        self.emitter.graph.ask_for(outer);
        built
    }

    /// The stage that has the first total that `value` needs, or else the last.
    fn home_of(&self, value: Value<'n>) -> usize {
        let totals = Reads::after_passes(&[value]).totals;
        totals.first().map_or(self.places.stages - 1, |total| self.totals[&total.id][0].0)
    }

    /// Works out values that do not vary, once the totals that they need are complete.
    fn once(&mut self, stage: usize, wanted: &[Value<'n>]) -> Result<Vec<Tensor>> {
        let reads = Reads::after_passes(wanted);
        let mut given = self.totals_on(stage, &reads.totals)?;
        self.on(stage, |own| {
            for &input in &reads.inputs {
                given.insert(input.id, own.host.load(&mut own.emitter, input, Index::Fixed(0))?);
            }
            own.emitter.segment(stage, wanted, given, 0)
        })
    }

    /// Sends a stage those of some complete totals that it lacks.
    fn totals_on(
        &mut self,
        stage: usize,
        totals: &[Value<'n>],
    ) -> Result<FxHashMap<usize, Tensor>> {
        let (graph, mut pairs) = (&mut *self.emitter.graph, Vec::new());
        let each = totals.iter().map(|total| {
            let copies = self.totals.get_mut(&total.id).expect("an earlier pass took it");
            if let Some((_, tensor)) = copies.iter().find(|(own, _)| *own == stage) {
                return Ok((total.id, tensor.clone()));
            }
            let (home, tensor) = copies[0].clone();
            let copy = like_on(graph, total.title(), &tensor, [home, stage])?;
            pairs.push([tensor, copy.clone()]);
            copies.push((stage, copy.clone()));
            Ok((total.id, copy))
        });
        let given = each.collect::<Result<_>>()?;
        graph.named("send_totals", |graph| crate::emit::copy_all(graph, &pairs)).map(|()| given)
    }
}

/// A tensor that lies on one chip as `tensor` does on another.
fn like_on(
    graph: &mut Graph,
    name: &str,
    tensor: &Tensor,
    [from, to]: [usize; 2],
) -> Result<Tensor> {
    graph.settle(tensor);
    let by = (to as i64 - from as i64) * i64::from(graph.machine().tiles_per_ipu());
    let layout = graph.layout_of(tensor);
    graph.tensor_like(name, tensor, if by == 0 { layout } else { layout.shifted(by).into() })
}

/// Adds 1 to a counter.
fn count(graph: &mut Graph, counter: &Tensor) -> Result<()> {
    let next = ops::Map::new([counter.clone()], "_1 + 1").out(counter);
    graph.named("count", |graph| next.build_once(graph)).map(drop)
}
