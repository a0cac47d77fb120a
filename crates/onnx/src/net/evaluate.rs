//! Works out values on the host: constants that are folded, and whatever decides a shape.

use std::collections::BTreeMap;
use std::rc::Rc;

use ipusim_diagnostic::{Diagnostic, Knob, Result, diagnostic};

use super::{MOST_FOLDED, Node, Op, Value, indexing, scalar};
use crate::model::about;
use crate::types::Word;

/// A value of up to this many elements is kept once it has been worked out.
const MOST_KEPT: u64 = 1024;

/// Whether the host does an op on an input's values, if that decides a shape. The others are the
/// device's real work, and are at most folded.
pub(super) fn is_light(op: &Op) -> bool {
    use Op::*;
    matches!(op, Input(_) | Weight(_) | Words(_) | Uniform(_) | Iota | Filled(_))
        || matches!(op, Reshape | Transpose(_) | Slice { .. } | Broadcast | Concat(_))
        || matches!(op, Map(_) | Cast | Reduce { .. } | Gather(_) | Scatter { .. } | CumSum { .. })
}

impl<'n> Node<'n> {
    /// Its elements. If it is not known, it decides a shape, and the inputs that it needs are read.
    pub fn evaluate(&'n self) -> Result<Rc<[Word]>> {
        // Each node that is needed, and its readers. A loop, since chains can be very long.
        let (mut needed, mut stack) = (BTreeMap::from([(self.id, (self, 1))]), vec![self]);
        while let Some(node) = stack.pop() {
            for &arg in node.args.iter().filter(|_| node.words.get().is_none()) {
                let (_, readers) = needed.entry(arg.id).or_insert((arg, 0));
                *readers += 1;
                stack.extend((*readers == 1).then_some(arg));
            }
            node.check_evaluable()?;
        }
        let mut done = BTreeMap::<usize, (Rc<[Word]>, usize)>::new();
        for (node, readers) in needed.into_values() {
            let mut take = |arg: &Value| match done.remove(&arg.id).expect("it came earlier") {
                (words, 1) => words,
                (words, left) => done.entry(arg.id).or_insert((words, left - 1)).0.clone(),
            };
            let words = match node.words.get() {
                Some(words) => words.clone(),
                None => (node.compute(&Vec::from_iter(node.args.iter().map(&mut take))))
                    .map_err(|error| about(format_args!("`{}`", node.title()), error))?,
            };
            if node.len() <= MOST_KEPT {
                node.words.get_or_init(|| words.clone());
            }
            done.insert(node.id, (words, readers));
        }
        let words = done.remove(&self.id).expect("it came last").0;
        if words.contains(&Word::SPOILT) { Err(self.spoilt()) } else { Ok(words) }
    }

    fn spoilt(&self) -> Diagnostic {
        diagnostic!(
            Unsupported,
            "`{}` uses a constant that does not fit its integer type: it is NaN, or past the range of int64",
            self.title()
        )
    }

    fn check_evaluable(&self) -> Result<()> {
        let title = self.title();
        match self.op {
            Op::Input(None) => Err(diagnostic!(
                NeedsValues,
                "the input `{title}` decides a shape or axes, so its values are needed to build the graph"
            )
            .advising([Knob::input(title)], |[input]| format!("give them with {input}"))),
            Op::Input(Some(ref values)) if values.shape()? != self.shape => Err(diagnostic!(
                Unsupported,
                "the input `{title}` decides a shape or axes, which every micro-batch must share"
            )),
            _ if self.len() > MOST_FOLDED => Err(diagnostic!(
                Limit,
                "{self} is past the limit of {MOST_FOLDED} elements for a value that the host works out"
            )),
            _ if self.is_known || is_light(&self.op) => Ok(()),
            _ => Err(diagnostic!(
                Unsupported,
                "a shape depends on what `{}` computes, but the device needs static shapes",
                self.label
            )),
        }
    }

    fn compute(&self, args: &[Rc<[Word]>]) -> Result<Rc<[Word]>> {
        let len = self.len() as usize;
        // The words of an argument, in this node's shape.
        let stretched = |index: usize| match self.args[index] {
            arg if arg.len() == self.len() => args[index].clone(),
            arg => {
                let mut steps = vec![0; self.rank() - arg.rank()];
                let own = strides(&arg.shape).into_iter().zip(&arg.shape);
                steps.extend(own.map(|(stride, &size)| if size == 1 { 0 } else { stride }));
                strided(&args[index], &self.shape, 0, &steps)
            }
        };
        Ok(match self.op {
            Op::Input(Some(ref source)) | Op::Weight(ref source) => source.words(self.ty)?.into(),
            Op::Words(ref words) => words.clone(),
            Op::Uniform(word) | Op::Filled(word) => vec![word; len].into(),
            Op::Iota => (0..len).map(|index| self.ty.word(index as f64)).collect(),
            Op::Reshape | Op::Broadcast => stretched(0),
            Op::Transpose(ref order) => transposed(&args[0], &self.args[0].shape, order),
            Op::Slice { dim, start, step } => {
                let mut steps = strides(&self.args[0].shape);
                let first = start as i64 * steps[dim];
                steps[dim] *= step;
                strided(&args[0], &self.shape, first, &steps)
            }
            Op::Concat(dim) => {
                let rows = self.shape[..dim].iter().product::<u64>() as usize;
                let row = |row: usize| {
                    args.iter()
                        .flat_map(move |arg| &arg[row * (arg.len() / rows)..][..arg.len() / rows])
                };
                (0..rows).flat_map(row).copied().collect()
            }
            Op::Map(operator) => {
                let operands = Vec::from_iter((0..args.len()).map(stretched));
                let (last, from) = (args.len() - 1, self.args[args.len() - 1].ty);
                let at = |index: usize| [0, 1, 2].map(|arg: usize| operands[arg.min(last)][index]);
                (0..len).map(|index| scalar::apply(operator, from, self.ty, at(index))).collect()
            }
            Op::Cast => {
                args[0].iter().map(|&word| scalar::cast(word, self.args[0].ty, self.ty)).collect()
            }
            Op::Reduce { operation, ref dims, scale } => {
                let (x, count) = (self.args[0], args[0].len() / len);
                let rows = transposed(&args[0], &x.shape, &x.order_ending_in(dims));
                let row = |row: usize| &rows[row * count..][..count];
                (0..len)
                    .map(|at| scalar::reduce((operation, scale), row(at), x.ty, self.ty))
                    .collect()
            }
            Op::Gather(dim) if !args[1].contains(&Word::SPOILT) => {
                let shape = &self.args[0].shape;
                let places = args[1].iter().map(|&index| indexing::place(index, shape[dim]));
                let (places, width) =
                    (places.collect::<Result<Vec<_>>>()?, strides(shape)[dim] as usize);
                let tables = args[0].chunks(width * shape[dim] as usize);
                let picked = tables.flat_map(|table| {
                    places.iter().flat_map(move |&place| &table[place as usize * width..][..width])
                });
                picked.copied().collect()
            }
            _ if args.iter().any(|words| words.contains(&Word::SPOILT)) => {
                return Err(self.spoilt());
            }
            _ => self.fold(args)?,
        })
    }
}

/// Those of row-major order.
fn strides(shape: &[u64]) -> Vec<i64> {
    (0..shape.len()).map(|dim| shape[dim + 1..].iter().product::<u64>() as i64).collect()
}

pub(super) fn transposed(words: &[Word], shape: &[u64], order: &[usize]) -> Rc<[Word]> {
    let strides = strides(shape);
    let (shape, steps): (Vec<_>, Vec<_>) =
        order.iter().map(|&dim| (shape[dim], strides[dim])).unzip();
    strided(words, &shape, 0, &steps)
}

/// The words that loops of these sizes and steps visit, from `first`.
fn strided(words: &[Word], shape: &[u64], first: i64, steps: &[i64]) -> Rc<[Word]> {
    let (mut counters, mut at) = (vec![0; shape.len()], first);
    let next = |_| {
        let word = words[at as usize];
        for dim in (0..shape.len()).rev() {
            (counters[dim], at) = (counters[dim] + 1, at + steps[dim]);
            if counters[dim] < shape[dim] {
                break;
            }
            (counters[dim], at) = (0, at - steps[dim] * shape[dim] as i64);
        }
        word
    };
    (0..shape.iter().product::<u64>()).map(next).collect()
}
