//! What each piece of a pipeline works out, and what it takes from the others.
//!
//! A *segment* is the forward or the backward pass of one part, and the last part's are one. It works
//! on a micro-batch in a round that is its *slot* after the first segment's. A *pass* takes every
//! micro-batch through the segments. A total is complete only after its pass, so what reads one
//! comes in a later pass: the gradient of a mean, say, after the count that it divides by.

use std::collections::BTreeMap;

use ipusim_diagnostic::{Result, diagnostic};
use rustc_hash::FxHashSet;

use super::cut::Cut;
use crate::import::Named;
use crate::net::{Net, Op, Value};

/// Each pass has code of its own, and may repeat all the work before it.
const MOST_PASSES: usize = 8;

/// What lies under any views.
pub fn viewed(mut node: Value) -> Value {
    while node.op.is_view() {
        node = node.args[0];
    }
    node
}

pub struct Places<'a> {
    cut: &'a Cut,
    pub stages: usize,
    /// That of each node, which matters only if it varies or is a total.
    segments: Vec<usize>,
    /// The nodes below this id are worked out again by the backward pass.
    repeated: usize,
}

impl<'a> Places<'a> {
    /// `owners` has one of the model's nodes for each forward node, and `origins` a forward node for
    /// each backward one.
    pub fn new(
        net: &Net,
        cut: &'a Cut,
        owners: &[usize],
        origins: &[usize],
        recomputes: bool,
    ) -> Self {
        let (last, mut segments) = (cut.parts() - 1, Vec::<usize>::new());
        for node in net.nodes().iter() {
            let origin = node.id.checked_sub(owners.len()).map(|place| origins.get(place));
            let args = node.args.iter().filter(|arg| arg.varies).map(|arg| segments[arg.id]);
            segments.push(match (&node.op, origin) {
                (Op::Total(_), _) => segments[node.args[0].id],
                (_, None) => cut.part_of(owners[node.id]),
                // A sum of gradients waits for its last term.
                (_, Some(origin)) => args
                    .fold(origin.map_or(last, |&x| 2 * last - cut.part_of(owners[x])), usize::max),
            });
        }
        let repeated = if recomputes { owners.len() } else { 0 };
        Self { cut, stages: cut.stage_of(last) + 1, segments, repeated }
    }

    fn segment<'n>(&self, place: usize) -> Segment<'n> {
        let last = self.cut.parts() - 1;
        let stage = self.cut.stage_of(place.min(2 * last - place));
        let (slot, repeats_below) = match place > last {
            true => (2 * (self.stages - 1) - stage, self.repeated),
            false => (stage, 0),
        };
        Segment { stage, slot: slot as u64, repeats_below, ..Segment::default() }
    }

    /// Whether a segment works out a node that varies, and is not given it.
    fn works_out(&self, place: usize, node: Value) -> bool {
        let is_made_once = matches!(
            node.op,
            Op::Input(_)
                | Op::Random { .. }
                | Op::Control(_)
                | Op::TopK { .. }
                | Op::Recurrent(_)
                | Op::Further(_)
        );
        let (own, last) = (self.segments[node.id], self.cut.parts() - 1);
        let is_repeated = node.id < self.repeated && own + place == 2 * last && place > last;
        own == place || node.op.is_view() || is_repeated && !is_made_once
    }
}

/// What some values are worked out from, besides weights and constants.
#[derive(Default)]
pub struct Reads<'n> {
    pub inputs: Vec<Value<'n>>,
    /// Those of earlier passes.
    pub totals: Vec<Value<'n>>,
    /// What earlier segments give.
    pub given: Vec<Value<'n>>,
}

impl<'n> Reads<'n> {
    /// For values that do not vary.
    pub fn after_passes(wanted: &[Value<'n>]) -> Self {
        Self::new(wanted.to_vec(), |_| false)
    }

    fn new(mut open: Vec<Value<'n>>, works_out: impl Fn(Value) -> bool) -> Self {
        let (mut reads, mut seen) = (Self::default(), FxHashSet::default());
        while let Some(node) = open.pop() {
            match node.op {
                _ if node.is_known || !seen.insert(node.id) => {}
                Op::Total(_) => reads.totals.push(node),
                _ if node.varies && !works_out(node) => reads.given.push(node),
                Op::Input(_) => reads.inputs.push(node),
                _ => open.extend(&node.args),
            }
        }
        for list in [&mut reads.inputs, &mut reads.totals, &mut reads.given] {
            list.sort_by_key(|node| node.id);
        }
        reads
    }
}

#[derive(Default)]
pub struct Segment<'n> {
    pub stage: usize,
    pub slot: u64,
    /// The nodes below this id that vary have been worked out before.
    pub repeats_below: usize,
    pub reads: Reads<'n>,
    /// The totals that it adds to.
    pub totals: Vec<Value<'n>>,
    /// What it gives to later segments.
    pub gives: Vec<Value<'n>>,
    /// The outputs that it sends to the host.
    pub outputs: Vec<Named<'n>>,
}

/// The segments of each pass that have any work, in order. `each` are the outputs that every
/// micro-batch has a part of, and `late` what is wanted after the last pass.
pub fn plan<'n>(
    places: &Places,
    each: &[&Named<'n>],
    late: &[Value<'n>],
) -> Result<Vec<Vec<Segment<'n>>>> {
    // Each node that is needed, and the earliest pass that needs it, counted from the end.
    let mut open = BTreeMap::from_iter(late.iter().map(|&value| (value.id, (value, 0))));
    open.extend(each.iter().map(|output| (output.value.id, (output.value, 1))));
    let mut passes = vec![BTreeMap::<usize, Segment>::new()];
    while let Some((_, (node, mut pass))) = open.pop_last() {
        if let Op::Total(_) = node.op {
            if pass == MOST_PASSES {
                let label = &node.label;
                let error = diagnostic!(
                    Limit,
                    "from `{label}` on, the model waits over {MOST_PASSES} times for a result of the whole batch"
                );
                return Err(
                    error.with_help("normalise each sample by itself, or leave the batch whole")
                );
            }
            passes.resize_with(passes.len().max(pass + 1), BTreeMap::new);
            let place = places.segments[node.id];
            passes[pass].entry(place).or_insert_with(|| places.segment(place)).totals.push(node);
            pass += 1;
        }
        for &arg in node.args.iter().filter(|arg| !arg.is_known) {
            let (_, earliest) = open.entry(arg.id).or_insert((arg, pass));
            *earliest = pass.max(*earliest);
        }
    }
    for &output in each {
        let place = if output.value.varies {
            places.segments[output.value.id]
        } else {
            places.cut.parts() - 1
        };
        passes[0]
            .entry(place)
            .or_insert_with(|| places.segment(place))
            .outputs
            .push(output.clone());
    }
    let passes = passes.into_iter().rev().filter(|open| !open.is_empty()).map(|mut open| {
        let mut segments = Vec::new();
        while let Some((place, mut own)) = open.pop_last() {
            own.gives.sort_by_key(|value| value.id);
            own.gives.dedup();
            let terms = own.totals.iter().map(|total| total.args[0]);
            let wanted =
                terms.chain(own.gives.iter().copied()).chain(own.outputs.iter().map(|x| x.value));
            own.reads = Reads::new(wanted.collect(), |node| places.works_out(place, node));
            for &value in &own.reads.given {
                let place = places.segments[value.id];
                open.entry(place).or_insert_with(|| places.segment(place)).gives.push(value);
            }
            segments.push(own);
        }
        segments.reverse();
        segments
    });
    Ok(passes.collect())
}
