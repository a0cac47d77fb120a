//! One pass, as a loop in whose rounds every stage works on another micro-batch.
//!
//! A value for another chip crosses the links at the end of its round, with all the others. One
//! that is wanted later than that, or in a later round on its own chip, waits in a stash. On each
//! chip the latest slot goes first, so a stash is emptied before it is filled.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Index, Program, Tensor};
use ipusim_ops::{self as ops, Op as _, Stash};
use ipusim_vertex::DType;
use rustc_hash::FxHashMap;

use super::passes::Segment;
use super::{Builder, count, like_on};
use crate::emit::copy_all;
use crate::net::Value;

/// A stage and one of its slots.
type Turn = (usize, u64);

#[derive(Default)]
struct Rounds {
    micro_batches: u64,
    is_loop: bool,
    /// For each value and each stage that is given it, the last slot that is.
    wanted: BTreeMap<(usize, usize), u64>,
    /// Each value on each stage that has it, and the slot in which it lies there.
    present: FxHashMap<(usize, usize), (Tensor, u64)>,
    stashes: BTreeMap<(usize, usize), Stash>,
    /// The stashes of what has just crossed the links.
    arrivals: BTreeMap<Turn, Vec<Stash>>,
    transfers: Vec<[Tensor; 2]>,
    /// The slots that send any.
    sending: Vec<u64>,
    /// The micro-batch that each turn is at.
    counters: BTreeMap<Turn, Tensor>,
    parts: Vec<(Turn, Program)>,
}

impl<'n> Builder<'_, 'n> {
    /// Gives the rounds in which it fills or drains. A round's cycles go to the steps that raise the
    /// latest clock, so the `slowest_first` of the stages shows what holds the others up.
    pub(super) fn pass(
        &mut self,
        segments: &[Segment<'n>],
        slowest_first: &[usize],
    ) -> Result<u64> {
        let (first, last) = (segments[0].slot, segments[segments.len() - 1].slot);
        let micro_batches = self.options.spread.micro_batches();
        let is_loop = micro_batches > 1 || first < last;
        let mut rounds = Rounds { micro_batches, is_loop, ..Rounds::default() };
        for own in segments {
            rounds
                .wanted
                .extend(own.reads.given.iter().map(|value| ((value.id, own.stage), own.slot)));
        }
        self.emitter.totals.is_in_loop = is_loop;
        for own in segments {
            let totals = self.totals_on(own.stage, &own.reads.totals)?;
            self.emitter.graph.begin_block();
            self.on(own.stage, |builder| builder.segment(own, totals, &mut rounds))?;
            rounds.parts.push(((own.stage, own.slot), self.emitter.graph.end_block()));
        }
        self.end_turns(&mut rounds)?;

        let Rounds { mut parts, transfers, sending, .. } = rounds;
        let graph = &mut *self.emitter.graph;
        self.emitter.totals.clear(graph)?;
        if is_loop {
            let rank = |stage| slowest_first.iter().position(|&own| own == stage);
            parts.sort_by_key(|&((stage, slot), _)| (rank(stage), Reverse(slot)));
            let rounds_of =
                |slots: Range<u64>| slots.start - first..slots.end - first + micro_batches;
            let mut parts =
                Vec::from_iter(parts.into_iter().map(|((_, slot), x)| (rounds_of(slot..slot), x)));
            if let Some((&start, &end)) = sending.first().zip(sending.last()) {
                graph.begin_block();
                graph.named("between_stages", |graph| copy_all(graph, &transfers))?;
                parts.push((rounds_of(start..end), graph.end_block()));
            }
            graph.named("micro_batches", |graph| {
                graph.staggered(micro_batches + last - first, parts)
            })?;
        } else {
            parts.into_iter().for_each(|(_, part)| graph.append(part));
        }
        self.emitter.totals.join_replicas(graph)?;
        Ok(last - first)
    }

    fn segment(
        &mut self,
        own: &Segment<'n>,
        mut given: FxHashMap<usize, Tensor>,
        rounds: &mut Rounds,
    ) -> Result<()> {
        let turn @ (stage, slot) = (own.stage, own.slot);
        let (mut waiting, mut stashes) = (Vec::new(), Vec::new());
        for value in &own.reads.given {
            match &rounds.present[&(value.id, stage)] {
                (tensor, since) if *since == slot => drop(given.insert(value.id, tensor.clone())),
                _ => {
                    waiting.push(value.id);
                    stashes.push(rounds.stashes[&(value.id, stage)].clone());
                }
            }
        }
        if !stashes.is_empty() {
            let graph = &mut *self.emitter.graph;
            let counter = rounds.counter(graph, turn)?;
            let taken = graph.named("stash", |graph| Stash::take(graph, &stashes, &counter))?;
            given.extend(waiting.into_iter().zip(taken));
        }
        for &input in &own.reads.inputs {
            let row =
                if input.varies { rounds.row(self.emitter.graph, turn)? } else { Index::Fixed(0) };
            given.insert(input.id, self.host.load(&mut self.emitter, input, row)?);
        }

        let outputs = own.outputs.iter().map(|output| output.value);
        let wanted = Vec::from_iter(own.totals.iter().chain(&own.gives).copied().chain(outputs));
        let mut tensors =
            self.emitter.segment(stage, &wanted, given, own.repeats_below)?.into_iter();
        let totals = own.totals.iter().zip(&mut tensors);
        self.totals.extend(totals.map(|(total, tensor)| (total.id, vec![(stage, tensor)])));
        let gives = Vec::from_iter(own.gives.iter().copied().zip(&mut tensors));
        for (output, tensor) in own.outputs.iter().zip(tensors) {
            let row = rounds.row(self.emitter.graph, turn)?;
            self.host.store(self.emitter.graph, &output.name, &tensor, row)?;
        }
        rounds.pass_on(self.emitter.graph, turn, gives)
    }

    /// Adds to each turn its last steps, and makes ready before the loop what its rounds hand on.
    fn end_turns(&mut self, rounds: &mut Rounds) -> Result<()> {
        for (turn, stashes) in std::mem::take(&mut rounds.arrivals) {
            let part = self.block(turn.0, |graph| {
                let counter = rounds.counter(graph, turn)?;
                graph.named("stash", |graph| Stash::put(graph, &stashes, &counter))
            })?;
            rounds.parts.push((turn, part));
        }
        for (&turn, counter) in &rounds.counters {
            let start = self.block(turn.0, |graph| {
                graph
                    .named("count", |graph| ops::Fill::new(0.0).out(counter).build_once(graph))
                    .map(drop)
            })?;
            self.emitter.graph.append(start);
            rounds.parts.push((turn, self.block(turn.0, |graph| count(graph, counter))?));
        }
        let inboxes = rounds.transfers.iter().map(|[_, inbox]| inbox);
        inboxes
            .chain(rounds.stashes.values().map(Stash::room))
            .for_each(|x| self.emitter.graph.reserve(x));
        Ok(())
    }

    fn block(
        &mut self,
        stage: usize,
        build: impl FnOnce(&mut Graph) -> Result<()>,
    ) -> Result<Program> {
        self.emitter.graph.begin_block();
        self.on(stage, |own| build(own.emitter.graph))?;
        Ok(self.emitter.graph.end_block())
    }
}

impl Rounds {
    fn counter(&mut self, graph: &mut Graph, turn: Turn) -> Result<Tensor> {
        if let Some(counter) = self.counters.get(&turn) {
            return Ok(counter.clone());
        }
        let counter = graph.tensor("micro-batch", DType::U32, &[])?;
        graph.settle(&counter);
        Ok(self.counters.entry(turn).or_insert(counter).clone())
    }

    /// That of the turn's micro-batch, in the host's buffers.
    fn row(&mut self, graph: &mut Graph, turn: Turn) -> Result<Index> {
        Ok(if self.micro_batches > 1 {
            Index::Tensor(self.counter(graph, turn)?)
        } else {
            Index::Fixed(0)
        })
    }

    /// Gets the values that a segment has just made to those that want them.
    fn pass_on(
        &mut self,
        graph: &mut Graph,
        turn: Turn,
        values: Vec<(Value, Tensor)>,
    ) -> Result<()> {
        let ((stage, slot), mut kept) = (turn, Vec::new());
        for (value, mut tensor) in values {
            let wanted = self.wanted.range((value.id, 0)..(value.id + 1, 0));
            if self.is_loop && wanted.clone().any(|(_, &until)| until > slot) {
                tensor = whole(graph, value.title(), &tensor)?;
            }
            for (&key @ (_, to), &until) in wanted {
                let (mut own, mut since) = (tensor.clone(), slot);
                if to != stage {
                    (own, since) = (like_on(graph, value.title(), &tensor, [stage, to])?, slot + 1);
                    self.transfers.push([tensor.clone(), own.clone()]);
                    self.sending.push(slot);
                }
                if until > since {
                    let stash = Stash::new(graph, &own, (until - since).min(self.micro_batches))?;
                    let filled = if to == stage {
                        &mut kept
                    } else {
                        self.arrivals.entry((to, since)).or_default()
                    };
                    filled.push(stash.clone());
                    self.stashes.insert(key, stash);
                }
                self.present.insert(key, (own, since));
            }
        }
        if kept.is_empty() {
            return Ok(());
        }
        let counter = self.counter(graph, turn)?;
        graph.named("stash", |graph| Stash::put(graph, &kept, &counter))
    }
}

/// `tensor`, or a copy if it is only a view.
fn whole(graph: &mut Graph, name: &str, tensor: &Tensor) -> Result<Tensor> {
    if tensor.view().whole_tensor().is_some() {
        return Ok(tensor.clone());
    }
    let copy = like_on(graph, name, tensor, [0, 0])?;
    graph.named("stash", |graph| graph.copy(tensor, &copy)).map(|()| copy)
}
