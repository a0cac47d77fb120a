//! Steps added up: by kind of op, and with those that are alike.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use ipusim_machine::Cycles;
use ipusim_schedule::{ByKind, StepTiming, Timing};
use serde::Serialize;

/// What all the layers of one op take.
#[derive(Debug, Default, Serialize)]
pub(crate) struct OpTotal {
    pub op: &'static str,
    pub layers: usize,
    pub cycles: Cycles,
    #[serde(flatten)]
    pub by_kind: ByKind<Cycles>,
    /// The part of its compute that only moves data within tiles.
    pub copies: Cycles,
}

/// The costliest first.
pub(crate) fn by_op(timing: &Timing) -> Vec<OpTotal> {
    let (mut totals, mut seen) = (BTreeMap::<_, OpTotal>::new(), HashSet::new());
    for step in &timing.steps {
        let total = totals.entry(step.layer.op).or_default();
        total.op = step.layer.op;
        total.layers += usize::from(seen.insert(Arc::as_ptr(&step.layer)));
        total.cycles += step.cycles;
        total.by_kind[step.kind] += step.cycles;
        total.copies += step.cycles * step.only_moves.into();
    }
    let mut totals = Vec::from_iter(totals.into_values());
    totals.sort_by_key(|total| Reverse(total.cycles));
    totals
}

/// The same step of layers that are alike, as in the blocks of a network.
#[derive(Debug, Serialize)]
pub(crate) struct Alike {
    /// The place of the costliest of them.
    pub step: usize,
    pub count: usize,
    pub cycles: Cycles,
}

/// The costliest first.
pub(crate) fn alike(timing: &Timing) -> Vec<Alike> {
    let (mut groups, mut places) = (Vec::<Alike>::new(), HashMap::new());
    for (index, step) in timing.steps.iter().enumerate() {
        let place = *places.entry(likeness(step)).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Alike { step: index, count: 0, cycles: Cycles::ZERO });
        }
        let group = &mut groups[place];
        (group.count, group.cycles) = (group.count + 1, group.cycles + step.cycles);
        if step.cycles > timing.steps[group.step].cycles {
            group.step = index;
        }
    }
    groups.sort_by_key(|group| Reverse(group.cycles));
    groups
}

fn likeness(step: &StepTiming) -> impl Hash + Eq {
    let layer = &step.layer;
    let operands = layer.inputs().iter().chain(layer.results());
    let forms = Vec::from_iter(operands.map(|operand| (operand.dtype, &operand.shape)));
    // With no operands to go by, only the name says that two are the same.
    let part = step.name.strip_prefix(&layer.name).filter(|_| !forms.is_empty());
    (layer.op, forms, part.unwrap_or(&step.name), step.kind, step.runs, &step.codelets, &step.plan)
}
