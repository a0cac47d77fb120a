//! Building once what a graph asks for again and again, as the layers of a network do.
//!
//! What an op adds depends only on its parameters and on the types, shapes and layouts of its
//! operands. When all of those come round again, its earlier steps are repeated over the new
//! tensors, and marked as twins so that the schedule need not lower them again.

use std::ops::Range;
use std::sync::Arc;

use ipusim_diagnostic::Result;
use ipusim_region::{Layout, Renaming, TensorId};
use ipusim_vertex::DType;
use rustc_hash::FxHashMap;

use crate::mapping::Mapping;
use crate::{Action, Graph, Step, Tensor, TensorDef, Twin};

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
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Stored {
    dtype: DType,
    shape: Vec<u64>,
    constant: bool,
    layout: Option<Arc<Layout>>,
}

/// What an op did.
#[derive(Debug)]
struct Record {
    scope: String,
    names: Vec<String>,
    /// The tensors under its operands, each with the layout that it was left with.
    stored: Vec<(TensorId, Option<Arc<Layout>>)>,
    created: Vec<(TensorId, TensorDef)>,
    steps: Vec<Step>,
    results: Vec<Tensor>,
}

#[derive(Debug, Default)]
pub(crate) struct Records {
    known: FxHashMap<Key, Arc<Record>>,
    is_off: bool,
}

impl Graph {
    /// Calls `build`, or repeats what it did for an equal request.
    #[doc(hidden)]
    pub fn build_once(
        &mut self,
        request: Request,
        build: impl FnOnce(&mut Self) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let Some((key, stored)) = self.key(request.parameters, &request.operands) else {
            return build(self);
        };
        if let Some(record) = self.records.known.get(&key).cloned() {
            return self.repeat_record(&record, &stored, &request.names);
        }
        let (tensors, steps) = (self.tensors.len(), self.open_block().steps.len());
        let warnings = self.warnings().len();
        let results = build(self)?;
        // A warning names the op's own tensors and keys.
        if self.warnings().len() == warnings {
            let record =
                self.record(request.names, stored, tensors..self.tensors.len(), steps, &results);
            self.records.known.extend(record.map(|record| (key, Arc::new(record))));
        }
        Ok(results)
    }

    /// Builds every op afresh from here on. No result changes, which is what tests use it to show.
    #[doc(hidden)]
    pub fn never_reuse(&mut self) {
        self.records.is_off = true;
    }

    fn key(&self, parameters: Vec<u8>, operands: &[Tensor]) -> Option<(Key, Vec<TensorId>)> {
        // Labels are found again by the names in force, so there must be some.
        if self.records.is_off || self.label("").is_empty() {
            return None;
        }
        let (mut ids, mut numbers) = (Vec::new(), FxHashMap::default());
        for operand in operands {
            for id in operand.view().sources().filter(|_| operand.view().is_small())? {
                numbers.entry(id).or_insert_with(|| (TensorId(ids.len() as u32), ids.push(id)).0);
            }
        }
        let stored = ids.iter().map(|&id| {
            let def @ TensorDef { dtype, constant, .. } = self.def(id);
            let is_free = matches!(def.mapping, Mapping::Open) && def.followers.is_empty();
            let (shape, layout) = (def.shape.clone(), def.layout().cloned());
            (is_free || layout.is_some()).then_some(Stored {
                dtype: *dtype,
                shape,
                constant: *constant,
                layout,
            })
        });
        let stored = stored.collect::<Option<_>>()?;
        let numbers = Arc::new(Renaming::from_iter(numbers));
        let operands = operands.iter().map(|operand| operand.renamed(&numbers)).collect();
        Some((Key { parameters, operands, stored }, ids))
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
        let is_plain = |step: &Step| {
            use Action::{Copy, Execute, ReplicaCopy, WriteUndef};
            matches!(step.action, Execute(_) | Copy { .. } | ReplicaCopy { .. } | WriteUndef(_))
        };
        let created = created.map(|index| (TensorId(index as u32), self.tensors[index].clone()));
        let created = Vec::from_iter(created);
        let waits = |def: &TensorDef| matches!(def.mapping, Mapping::Following(..));
        (steps.iter().all(is_plain) && !created.iter().any(|(_, def)| waits(def))).then(|| Record {
            scope: self.label(""),
            names,
            stored: stored.into_iter().map(|id| (id, self.def(id).layout().cloned())).collect(),
            created,
            steps,
            results: results.to_vec(),
        })
    }

    fn repeat_record(
        &mut self,
        record: &Record,
        stored: &[TensorId],
        names: &[String],
    ) -> Result<Vec<Tensor>> {
        let scope = self.label("");
        let relabelled = |label: &String| match record.names.iter().position(|name| name == label) {
            Some(index) => names[index].clone(),
            None => relabel(label, &record.scope, &scope),
        };
        let mut pairs = Vec::new();
        for ((original, layout), &own) in record.stored.iter().zip(stored) {
            pairs.push((*original, own));
            if let Some(layout) = layout {
                self.tensors[own.index()].mapping = Mapping::Settled(layout.clone());
            }
        }
        for (original, def) in &record.created {
            pairs.push((*original, TensorId(self.tensors.len() as u32)));
            let (name, origin) = (relabelled(&def.name), self.origin.clone());
            self.tensors.push(TensorDef { name, origin, ..def.clone() });
        }
        let renaming = Arc::new(Renaming::from_iter(pairs));
        let mut sets = FxHashMap::default();
        for step in &record.steps {
            let action = match &step.action {
                Action::Execute(set) if sets.contains_key(set) => Action::Execute(sets[set]),
                Action::Execute(set) => {
                    let twin = self.add_twin(*set, renaming.clone())?;
                    Action::Execute(*sets.entry(*set).or_insert(twin))
                }
                Action::Copy { from, to } => {
                    Action::Copy { from: from.renamed(&renaming), to: to.renamed(&renaming) }
                }
                Action::ReplicaCopy { from, to, sources } => Action::ReplicaCopy {
                    from: from.renamed(&renaming),
                    to: to.renamed(&renaming),
                    sources: sources.clone(),
                },
                Action::WriteUndef(tensor) => Action::WriteUndef(tensor.renamed(&renaming)),
                _ => unreachable!("only plain steps are recorded"),
            };
            let own = self.push_labelled(relabel(&step.label, &record.scope, &scope), action);
            own.plan.clone_from(&step.plan);
            own.twin = Some(Twin { of: step.id, renaming: renaming.clone() });
        }
        Ok(record.results.iter().map(|result| result.renamed(&renaming)).collect())
    }
}

/// `label` under the names `to` in place of `from`.
fn relabel(label: &str, from: &str, to: &str) -> String {
    match label.strip_prefix(from).filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => format!("{to}{rest}"),
        None => label.to_owned(),
    }
}
