//! Imports a model for one micro-batch, so that all of them together give what the whole batch would.
//!
//! ONNX does not say which dimension of a value is the batch. So the model is imported for the whole
//! batch first, and each node's results are compared: the dimension that shrinks is the batch. A
//! node that sums over it gets a `Total`. One that mixes samples in any other way is refused.

mod constants;

use ipusim_codelets::expression::Operator::{Sqrt, Square};
use ipusim_diagnostic::{Diagnostic, Knob, Result, diagnostic};
use ipusim_ops::Operation;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Named;
use super::call::{Call, axis};
use crate::net::{Net, Op, Value};

/// Where the batch lies in a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    pub dim: usize,
    /// In the whole, that dimension is so many runs, each of which the micro-batches share out.
    pub outer: u64,
}

impl Batch {
    pub fn along(dim: usize) -> Self {
        Self { dim, outer: 1 }
    }

    /// The runs of elements that a micro-batch has in the whole.
    pub fn parts(self, shape: &[u64]) -> u64 {
        shape[..self.dim].iter().product::<u64>() * self.outer
    }

    /// Where so many `parts` of so many `ways` lie in a whole of this shape, if in one dimension.
    fn within(shape: &[u64], parts: u64, ways: u64) -> Option<Self> {
        (0..shape.len()).find_map(|dim| {
            let before = shape[..dim].iter().product::<u64>();
            let outer = parts.checked_div(before).filter(|outer| outer * before == parts)?;
            shape[dim].is_multiple_of(outer * ways).then_some(Self { dim, outer })
        })
    }
}

/// What a node came to for the whole batch.
pub struct Whole<'n> {
    args: Vec<Option<Value<'n>>>,
    results: Vec<Value<'n>>,
    reach: u64,
}

impl<'n> Whole<'n> {
    pub fn lower(call: &Call<'_, 'n>, all: &mut Vec<Self>) -> Result<Vec<Value<'n>>> {
        let first = call.net.nodes().len();
        let results = call.lower()?;
        all.push(Self {
            args: call.args.clone(),
            results: results.clone(),
            reach: reach(call.net, first),
        });
        Ok(results)
    }
}

/// How far the primitives from `first` on reach along axes. It depends on the size of the batch
/// only if they work across that.
fn reach(net: &Net, first: usize) -> u64 {
    let nodes = net.nodes();
    let each = nodes[first..].iter().filter(|node| !node.is_known).map(|node| {
        match (&node.op, node.args.first()) {
            (Op::Reduce { dims, .. }, Some(x)) => x.count(dims),
            (
                &(Op::Softmax { dim, .. }
                | Op::CumSum { dim, .. }
                | Op::TopK { dim, .. }
                | Op::ArgReduce { dim, .. }
                | Op::Slice { dim, step: ..0, .. }),
                Some(x),
            ) => x.shape[dim],
            (Op::Statistics { .. }, Some(x)) => x.len() / x.shape[1],
            (Op::Matmul(_), Some(x)) => x.shape[x.rank() - 1],
            (Op::Conv(..) | Op::Pool(..), Some(x)) => x.len() / x.shape[0],
            (Op::Recurrent(_), Some(x)) => x.shape[0],
            _ => 1,
        }
    });
    each.map(|reach| reach - 1).fold(0, u64::wrapping_add)
}

pub struct Split<'m, 'n> {
    ways: u64,
    wholes: std::vec::IntoIter<Whole<'n>>,
    /// By the names of the values that have one.
    pub batches: FxHashMap<&'m str, Batch>,
    /// The constants that are known to be the same for every micro-batch.
    repeating: FxHashSet<&'m str>,
    /// The values that count from the start of their micro-batch, and so may only index it.
    counted_within: FxHashSet<&'m str>,
    /// The inputs that stand for constants.
    pub fed: Vec<Named<'n>>,
    /// The nodes that take statistics of their micro-batch alone.
    pub normalised_apart: Vec<&'m str>,
}

impl<'m, 'n> Split<'m, 'n> {
    pub fn new(ways: u64, wholes: Vec<Whole<'n>>, batches: FxHashMap<&'m str, Batch>) -> Self {
        let (repeating, counted_within, fed, normalised_apart) = Default::default();
        Self {
            ways,
            wholes: wholes.into_iter(),
            batches,
            repeating,
            counted_within,
            fed,
            normalised_apart,
        }
    }

    /// The results of the next node.
    pub fn lower(&mut self, call: &mut Call<'m, 'n>) -> Result<Vec<Value<'n>>> {
        let whole = self.wholes.next().expect("the whole has the same nodes");
        let batches =
            Vec::from_iter(call.node.inputs.iter().map(|x| self.batches.get(&**x).copied()));
        call.is_split = batches.first().is_some_and(Option::is_some);
        self.take_from_whole(call, &whole, &batches)?;
        let results = self.attempt(call, &whole, &batches).or_else(|error| {
            match self.narrow(call, &whole, &batches)? {
                true => self.attempt(call, &whole, &batches),
                false => Err(error),
            }
        })?;
        for (name, &(_, batch)) in call.node.outputs.iter().zip(&results) {
            self.batches.extend(batch.map(|batch| (&**name, batch)));
        }
        Ok(results.into_iter().map(|(value, _)| value).collect())
    }

    fn attempt(
        &mut self,
        call: &Call<'m, 'n>,
        whole: &Whole<'n>,
        batches: &[Option<Batch>],
    ) -> Result<Vec<(Value<'n>, Option<Batch>)>> {
        let (op, first) = (&*call.node.op, call.net.nodes().len());
        if let ("Reshape" | "Flatten" | "Squeeze" | "Unsqueeze", Some(batch)) =
            (op, batches.first().copied().flatten())
        {
            let (x, all) = (call.input(0)?, whole.results[0]);
            let batch = Batch::within(&all.shape, batch.parts(&x.shape).max(1), self.ways);
            let batch = batch.ok_or_else(|| refusal("it spreads the batch over several axes"))?;
            let shape = all.shape_with(batch.dim, all.shape[batch.dim] / self.ways);
            return Ok(vec![(x.reshape(&shape)?, Some(batch))]);
        }
        let results = call.lower().map_err(|error| refusal(&error.message))?;
        // These two count along an axis in primitives that do not show it.
        let counts_along = match (op, batches.first().copied().flatten()) {
            ("Trilu", Some(batch)) => batch.dim + 2 >= call.input(0)?.rank(),
            ("CumProd", Some(batch)) => {
                axis(call.number(1)?.unwrap_or(0.0) as i64, call.input(0)?.rank())? == batch.dim
            }
            _ => false,
        };
        let is_across =
            counts_along && !results[0].is_known || reach(call.net, first) != whole.reach;
        if is_across && !matches!(op, "SoftmaxCrossEntropyLoss" | "NegativeLogLikelihoodLoss") {
            if op == "BatchNormalization" {
                self.normalised_apart.push(&call.node.label);
                let running = results[1..].iter().map(|x| Ok((self.mean(x)?, None)));
                return [Ok((results[0], batches[0]))].into_iter().chain(running).collect();
            }
            let total =
                (results[0].shape == whole.results[0].shape).then(|| self.total(call, results[0]));
            return Ok(vec![(total.flatten().ok_or_else(mixes)??, None)]);
        }
        let sources = whole.args.iter().zip(batches).filter_map(|(arg, batch)| arg.zip(*batch));
        let sources =
            Vec::from_iter(sources.map(|(arg, batch)| (arg.shape[batch.dim], batch.outer)));
        let each = results.into_iter().zip(&whole.results);
        each.map(|(own, all)| Ok((own, self.batch_of(own, all, &sources)?))).collect()
    }

    /// `sources` are the size and the runs of the batch in each argument that has one.
    fn batch_of(&self, own: Value, all: Value, sources: &[(u64, u64)]) -> Result<Option<Batch>> {
        let must_follow = own.varies && !sources.is_empty() && own.tensor().is_ok();
        let dim = (0..own.rank().min(all.rank())).find(|&dim| own.shape[dim] != all.shape[dim]);
        let dim = dim.filter(|&dim| own.shape_with(dim, own.shape[dim] * self.ways) == all.shape);
        let batch =
            dim.and_then(|dim| match sources.iter().find(|&&(size, _)| size == all.shape[dim]) {
                Some(&(_, outer)) => Some(Batch { dim, outer }),
                None => (!must_follow).then_some(Batch::along(dim)),
            });
        if must_follow && batch.is_none() { Err(mixes()) } else { Ok(batch) }
    }

    /// What a node that reduces the batch gives for all of it, from `part`, if that can be told.
    fn total(&self, call: &Call<'m, 'n>, part: Value<'n>) -> Option<Result<Value<'n>>> {
        let sum =
            |x: Value<'n>| if x.ty.is_float() { x.widened()? } else { x }.total(Operation::Add);
        let total = match &*call.node.op {
            "Gemm" if call.optional(2).is_some() => return None,
            "ReduceSum" | "ReduceL1" | "ReduceSumSquare" | "MatMul" | "Gemm" | "Einsum" => {
                sum(part)
            }
            "ReduceMean" if part.ty.is_float() => self.mean(part),
            "ReduceL2" if part.ty.is_float() => {
                (|| sum(part.widened()?.unary(Square)?)?.unary(Sqrt))()
            }
            "ReduceMax" => part.total(Operation::Max),
            "ReduceMin" => part.total(Operation::Min),
            _ => return None,
        };
        Some(total.and_then(|total| total.cast(part.ty)))
    }

    /// The mean of `part` over the micro-batches.
    pub fn mean(&self, part: Value<'n>) -> Result<Value<'n>> {
        part.widened()?.total(Operation::Add)?.scaled(1.0 / self.ways as f64)?.cast(part.ty)
    }
}

fn mixes() -> Diagnostic {
    refusal("it mixes the samples other than by a sum, a mean or an extreme")
}

fn refusal(reason: impl std::fmt::Display) -> Diagnostic {
    let knobs = ["micro_batches", "replicas", "stages"].map(|name| Knob::Model(name, None));
    diagnostic!(BadShape, "the batch cannot be split here: {reason}").advising(knobs, |[micro, replicas, stages]| {
        format!("leave out {micro} and {replicas} ({stages} alone still works), or export the model with a symbolic batch, and without this node")
    })
}
