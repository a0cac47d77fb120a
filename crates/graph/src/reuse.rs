//! Building once what a graph asks for again and again, as the layers of a network do.
//!
//! What an op adds depends only on its parameters, its scope, and the types, shapes and layouts of
//! its operands. When all of those come round again, its earlier steps are repeated over the new
//! tensors, and marked as twins so that the schedule need not lower them again.
//!
//! An op that has one chip to itself is also repeated on any other, since all are alike.
//!
//! The key numbers the tensors in order of appearance, so two requests are equal only if their
//! operands also share tensors in the same way. Whatever else could tell two calls apart makes an
//! op unfit to record: a warning, a mapping that waits for another, or a step that branches.

use std::ops::Range;
use std::sync::Arc;

use ipusim_diagnostic::Result;
use ipusim_region::{Layout, Renaming, TensorId};
use ipusim_vertex::DType;
use rustc_hash::FxHashMap;

use crate::internal::*;
use crate::mapping::Mapping;
use crate::outline::Occurrences;
use crate::scope::InForce;
use crate::{Action, ComputeSetId, Graph, Step, Tensor, TensorDef, Tiles, Twin};

/// All that an op is given.
#[derive(Debug, Default)]
pub struct Request {
    /// Its name, and whatever is not a tensor, such that equal bytes mean equal parameters.
    pub parameters: Vec<u8>,
    /// The views that it reads or writes.
    pub operands: Vec<Tensor>,
    /// The names that it is to give new tensors, which change nothing else.
    pub names: Vec<String>,
}

/// A request, with its tensors numbered in order of appearance.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Key {
    parameters: Vec<u8>,
    operands: Vec<Tensor>,
    stored: Vec<Stored>,
    scope: InForce,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Stored {
    dtype: DType,
    shape: Vec<u64>,
    constant: bool,
    layout: Option<Arc<Layout>>,
    /// Where it is to go, if it has no layout.
    scope: Option<Tiles>,
}

impl Key {
    /// The same request on the first chip, if it is all on the one `chip`.
    fn on_first_chip(&self, chip: Tiles) -> Option<Self> {
        let back = |tiles: Option<Tiles>| match tiles {
            Some(tiles) => chip.hold(tiles).then(|| Some(tiles.shifted(-i64::from(chip.first)))),
            None => Some(None),
        };
        let stored = self.stored.iter().map(|own| {
            back(own.layout.as_deref().and_then(Tiles::of))?;
            let layout = own.layout.as_ref().map(|layout| shifted(layout, -i64::from(chip.first)));
            Some(Stored { layout, scope: back(own.scope)?, shape: own.shape.clone(), ..*own })
        });
        Some(Self {
            parameters: self.parameters.clone(),
            operands: self.operands.clone(),
            stored: stored.collect::<Option<_>>()?,
            scope: InForce { asked: back(self.scope.asked)?, op: back(self.scope.op)? },
        })
    }
}

fn shifted(layout: &Arc<Layout>, tiles: i64) -> Arc<Layout> {
    if tiles == 0 { layout.clone() } else { Arc::new(layout.shifted(tiles)) }
}

/// What an op did.
#[derive(Debug)]
struct Record {
    label: String,
    names: Vec<String>,
    /// The tensors under its operands, each with the layout that it was left with.
    stored: Vec<(TensorId, Option<Arc<Layout>>)>,
    created: Vec<(TensorId, TensorDef)>,
    steps: Vec<Step>,
    results: Vec<Tensor>,
    /// Its place among the graph's occurrences, unless it is part of another op.
    group: Option<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Records {
    known: FxHashMap<Key, Arc<Record>>,
    /// By what their keys would be on the first chip, each with the first tile of its own.
    movable: FxHashMap<Key, (u32, Arc<Record>)>,
    is_off: bool,
    pub groups: Vec<Occurrences>,
}

impl Graph {
    fn key(&self, parameters: Vec<u8>, operands: &[Tensor]) -> Option<(Key, Vec<TensorId>)> {
        // Labels are found again by the names in force, so there must be some.
        if self.records.is_off || self.label("").is_empty() {
            return None;
        }
        let (mut ids, mut numbers) = (Vec::new(), FxHashMap::default());
        for operand in operands {
            for id in operand.view().sources().filter(|_| operand.view().is_small())? {
                numbers.entry(id).or_insert_with(|| {
                    ids.push(id);
                    TensorId(ids.len() as u32 - 1)
                });
            }
        }
        let stored = ids.iter().map(|&id| {
            let def @ TensorDef { dtype, constant, .. } = self.def(id);
            let is_free = matches!(def.mapping, Mapping::Open) && def.followers.is_empty();
            // Views go by indices, so the shape matters only to the choice of a layout.
            let layout = def.layout().cloned();
            let shape = if layout.is_some() { Vec::new() } else { def.shape.clone() };
            (is_free || layout.is_some()).then_some(Stored {
                dtype: *dtype,
                shape,
                constant: *constant,
                scope: def.scope.filter(|_| layout.is_none()),
                layout,
            })
        });
        let stored = stored.collect::<Option<_>>()?;
        let numbers = Arc::new(Renaming::from_iter(numbers));
        let operands = operands.iter().map(|operand| operand.renamed(&numbers)).collect();
        Some((Key { parameters, operands, stored, scope: self.in_force }, ids))
    }

    /// The user's scope, if it is one of several chips whose tiles pair up alike.
    fn own_chip(&self) -> Option<Tiles> {
        let (each, bus) = (self.machine().tiles_per_ipu(), self.machine().tiles_per_bus());
        let chip = self.in_force.asked.filter(|x| x.count == each && x.first.is_multiple_of(each));
        chip.filter(|_| self.ipus() > 1 && each.is_multiple_of(bus))
    }

    /// `None` if the op did anything that cannot be repeated.
    fn record(
        &mut self,
        names: Vec<String>,
        stored: Vec<TensorId>,
        created: Range<usize>,
        first_step: usize,
        results: &[Tensor],
    ) -> Option<Record> {
        let steps = self.open_block().steps[first_step..].to_vec();
        let created = created.map(|index| (TensorId(index as u32), self.tensors[index].clone()));
        let created = Vec::from_iter(created);
        let waits = |def: &TensorDef| matches!(def.mapping, Mapping::Following(..));
        if !steps.iter().all(is_plain) || created.iter().any(|(_, def)| waits(def)) {
            return None;
        }
        let group = (!self.is_in_op() && !steps.is_empty()).then(|| {
            let made = Vec::from_iter(created.iter().map(|&(id, _)| id));
            let group = Occurrences::new(self, (&stored, &made), results, &steps);
            self.records.groups.push(group);
            self.records.groups.len() - 1
        });
        Some(Record {
            label: self.label(""),
            names,
            stored: stored.into_iter().map(|id| (id, self.def(id).layout().cloned())).collect(),
            created,
            steps,
            results: results.to_vec(),
            group,
        })
    }

    fn repeat_record(
        &mut self,
        (record, shift): (&Record, i64),
        stored: &[TensorId],
        names: &[String],
    ) -> Result<Vec<Tensor>> {
        let own_label = self.label("");
        let relabelled = |label: &String| match record.names.iter().position(|name| name == label) {
            Some(index) => names[index].clone(),
            None => relabel(label, &record.label, &own_label),
        };
        let mut pairs = Vec::new();
        for ((original, layout), &own) in record.stored.iter().zip(stored) {
            pairs.push((*original, own));
            if let Some(layout) = layout {
                self.tensors[own.index()].mapping = Mapping::Settled(shifted(layout, shift));
            }
        }
        for (original, def) in &record.created {
            pairs.push((*original, TensorId(self.tensors.len() as u32)));
            let (name, origin) = (relabelled(&def.name), self.origin.clone());
            let mapping =
                def.layout().map_or(Mapping::Open, |x| Mapping::Settled(shifted(x, shift)));
            let scope = def.scope.map(|tiles| tiles.shifted(shift));
            self.tensors.push(TensorDef {
                name,
                origin,
                is_exposed: false,
                mapping,
                scope,
                ..def.clone()
            });
        }
        let renaming = Arc::new(Renaming::from_iter(pairs).shifted(shift));
        let (labels, first_step) = ([&*record.label, &own_label], self.open_block().steps.len());
        self.repeat_steps(&record.steps, labels, &renaming, &mut FxHashMap::default())?;
        if let Some(group) = record.group.filter(|_| shift == 0) {
            let steps = &self.open_blocks[self.open_blocks.len() - 1].steps[first_step..];
            self.records.groups[group].add(renaming.clone(), steps);
        }
        Ok(record.results.iter().map(|result| result.renamed(&renaming)).collect())
    }

    /// Adds twins of `steps`, from under the first of `labels` to under the second. `sets` has the twin of each
    /// compute set so far.
    fn repeat_steps(
        &mut self,
        steps: &[Step],
        labels: [&str; 2],
        renaming: &Arc<Renaming>,
        sets: &mut FxHashMap<ComputeSetId, ComputeSetId>,
    ) -> Result<()> {
        for step in steps {
            let action = match &step.action {
                Action::Execute(set) if sets.contains_key(set) => Action::Execute(sets[set]),
                Action::Execute(set) => {
                    let twin = self.add_twin(*set, renaming.clone())?;
                    Action::Execute(*sets.entry(*set).or_insert(twin))
                }
                Action::Copy { from, to } => {
                    Action::Copy { from: from.renamed(renaming), to: to.renamed(renaming) }
                }
                Action::ReplicaCopy { from, to, sources } => Action::ReplicaCopy {
                    from: from.renamed(renaming),
                    to: to.renamed(renaming),
                    sources: sources.clone(),
                },
                Action::WriteUndef(tensor) => Action::WriteUndef(tensor.renamed(renaming)),
                Action::Reserve(tensor) => Action::Reserve(tensor.renamed(renaming)),
                &Action::Repeat { times, ref body } => {
                    let body = self
                        .block(|graph| graph.repeat_steps(&body.steps, labels, renaming, sets))?;
                    self.nest(&body)?;
                    Action::Repeat { times, body }
                }
                _ => unreachable!("only plain steps are recorded"),
            };
            let own = self.push_labelled(relabel(&step.label, labels[0], labels[1]), action);
            own.plan.clone_from(&step.plan);
            own.twin = Some(Twin { of: step.id, renaming: renaming.clone() });
        }
        Ok(())
    }
}

#[doc(hidden)]
#[easy_ext::ext(GraphReuseExt)]
pub impl Graph {
    /// Calls `build`, or repeats what it did for an equal request.
    fn build_once(
        &mut self,
        request: Request,
        build: impl FnOnce(&mut Self) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        request.operands.iter().for_each(|operand| self.bind_to_scope(operand));
        let Some((key, stored)) = self.key(request.parameters, &request.operands) else {
            return build(self);
        };
        if let Some(record) = self.records.known.get(&key).cloned() {
            return self.repeat_record((&record, 0), &stored, &request.names);
        }
        let (tensors, steps) = (self.tensors.len(), self.open_block().steps.len());
        let (warnings, chip) = (self.warnings().len(), self.own_chip());
        let movable = chip.and_then(|chip| Some((key.on_first_chip(chip)?, chip.first)));
        let elsewhere = movable.as_ref().and_then(|(key, own)| {
            let (first, record) = self.records.movable.get(key)?;
            Some((record.clone(), i64::from(*own) - i64::from(*first)))
        });
        let results = match elsewhere {
            Some((record, shift)) => {
                self.repeat_record((&record, shift), &stored, &request.names)?
            }
            None => build(self)?,
        };
        // A warning names the op's own tensors and keys.
        if self.warnings().len() == warnings
            && let Some(record) =
                self.record(request.names, stored, tensors..self.tensors.len(), steps, &results)
        {
            let record = Arc::new(record);
            if let Some((key, first)) = movable.filter(|_| !record.steps.iter().any(uses_links)) {
                self.records.movable.entry(key).or_insert((first, record.clone()));
            }
            self.records.known.insert(key, record);
        }
        Ok(results)
    }

    /// Builds every op afresh from here on. No result changes, which is what tests use it to show.
    fn never_reuse(&mut self) {
        self.records.is_off = true;
    }
}

/// Whether it does the same whatever the values.
fn is_plain(step: &Step) -> bool {
    use Action::{Copy, Execute, Repeat, ReplicaCopy, Reserve, WriteUndef};
    match &step.action {
        Execute(_) | Copy { .. } | ReplicaCopy { .. } | WriteUndef(_) | Reserve(_) => true,
        Repeat { body, .. } => body.steps.iter().all(is_plain),
        _ => false,
    }
}

/// Whether it goes to other replicas, by routes that differ from chip to chip.
fn uses_links(step: &Step) -> bool {
    match &step.action {
        Action::Repeat { body, .. } => body.steps.iter().any(uses_links),
        action => matches!(action, Action::ReplicaCopy { .. }),
    }
}

/// `label` under the names `to` in place of `from`.
fn relabel(label: &str, from: &str, to: &str) -> String {
    match label.strip_prefix(from).filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => format!("{to}{rest}"),
        None => label.to_owned(),
    }
}
