//! What the backward pass differentiates, and the gradients that come of it.

use ipusim_codelets::expression::Operator::{Add, Div, Mul, Neg, Sub};
use ipusim_diagnostic::{Result, diagnostic, unknown_name};
use ipusim_ops::Operation;

use crate::Options;
use crate::import::Named;
use crate::net::{Backward, Net, Op, Seed, Value};

/// In f16 the gradients of a loss's terms should add up to about this, which leaves the weights'
/// gradients room to be some hundreds of times larger.
const SCALED_MASS: f64 = 128.0;
/// But each should be at least this, so that those which follow from it are not lost.
const LEAST_SCALED_TERM: f64 = 1.0 / 256.0;
const GREATEST_SCALE: f64 = 32_768.0;
/// A loss is looked into this deep for its terms.
const MOST_DEPTH: u32 = 12;

/// The sum of all the elements of some outputs.
pub struct Loss<'n>(Vec<Named<'n>>);

impl<'n> Loss<'n> {
    pub fn new(outputs: &[Named<'n>], options: &Options) -> Result<Self> {
        let (mut terms, named) = (outputs.to_vec(), options.loss.as_deref());
        terms.retain(|output| named.is_none_or(|named| named == output.name));
        if let Some(name) = named.filter(|_| terms.is_empty()) {
            return Err(unknown_name("output", name, outputs.iter().map(|output| &*output.name)));
        }
        terms.retain(|output| output.value.ty.is_float());
        match (named, terms.is_empty()) {
            (Some(name), true) => Err(diagnostic!(BadType, "the loss `{name}` is not of floats")),
            (None, true) => {
                Err(diagnostic!(BadType, "no output is of floats, so none has a gradient"))
            }
            _ => Ok(Self(terms)),
        }
    }

    /// Its value over the whole batch, in f32.
    pub fn value(&self, net: &'n Net<'n>) -> Result<Value<'n>> {
        net.set_label("loss");
        let mut sums = self.0.iter().map(|&Named { value, batch, .. }| {
            let sum = value.widened()?.sum(&Vec::from_iter(0..value.rank()))?.reshape(&[])?;
            if batch.is_some() { sum.total(Operation::Add) } else { Ok(sum) }
        });
        let first = sums.next().expect("a loss has a term")?;
        sums.try_fold(first, |sum, term| sum.plus(term?))
    }

    /// A power of two to multiply it by, so that gradients in f16 neither overflow nor vanish.
    pub fn scale(&self, ways: u64) -> f64 {
        let each = self.0.iter().map(|term| {
            Terms::of(term.value, 1.0, MOST_DEPTH).repeated(term.batch.map_or(1, |_| ways))
        });
        let Terms { mass, least } = each.reduce(Terms::and).expect("a loss has a term");
        let scale = (SCALED_MASS / mass).max(LEAST_SCALED_TERM / least);
        scale.clamp(1.0 / GREATEST_SCALE, GREATEST_SCALE).log2().round().exp2()
    }

    /// Appends the backward pass of so many times itself.
    pub fn backward(
        &self,
        net: &'n Net<'n>,
        scale: f64,
        stage_of: impl Fn(Value) -> usize,
    ) -> Result<Backward<'n>> {
        let seeds = self.0.iter().map(|Named { name, value, batch }| {
            // The micro-batches share the gradient of what they all have.
            let shares = if batch.is_some() { 1 } else { net.ways.unwrap_or(1) };
            Seed { name, loss: value, gradient: scale / shares as f64 }
        });
        net.backward(&Vec::from_iter(seeds), stage_of)
    }
}

/// The sum and the least of the weights with which a loss adds up its terms.
#[derive(Clone, Copy)]
struct Terms {
    mass: f64,
    least: f64,
}

impl Terms {
    fn of(value: Value, weight: f64, depth: u32) -> Self {
        let inner = |x: Value, factor: f64| Self::of(x, weight * factor, depth - 1);
        let number =
            |x: Value| Some(x.ty.number(x.literal().ok()??).abs()).filter(|x| x.is_normal());
        let own = Self { mass: weight * value.len().max(1) as f64, least: weight };
        match (&value.op, &value.args[..]) {
            _ if depth == 0 => own,
            (Op::Reshape | Op::Cast | Op::Map(Neg), &[x]) => inner(x, 1.0),
            (Op::Total(Operation::Add), &[x]) => inner(x, 1.0).repeated(x.net.ways.unwrap_or(1)),
            (&Op::Reduce { operation: Operation::Add | Operation::SquareAdd, scale, .. }, &[x]) => {
                inner(x, scale)
            }
            (Op::Map(Add | Sub), &[a, b]) if value.len() == 1 => inner(a, 1.0).and(inner(b, 1.0)),
            (Op::Map(Mul), &[a, b]) => match (number(a), number(b)) {
                (_, Some(factor)) => inner(a, factor),
                (Some(factor), _) => inner(b, factor),
                _ => own,
            },
            (Op::Map(Div), &[a, b]) => number(b).map_or(own, |divisor| inner(a, 1.0 / divisor)),
            _ => own,
        }
    }

    fn repeated(self, times: u64) -> Self {
        Self { mass: self.mass * times as f64, ..self }
    }

    fn and(self, other: Self) -> Self {
        Self { mass: self.mass + other.mass, least: self.least.min(other.least) }
    }
}

/// The gradient of an input or a weight for the whole batch, if it has one.
pub fn gradient<'n>(variable: &Named<'n>, backward: &Backward<'n>) -> Result<Option<Value<'n>>> {
    let (id, mut sum) = (variable.value.id, None::<Value>);
    variable.value.net.set_label(format!("grad_{}", variable.name));
    for (_, &share) in backward.gradients.range((id, 0)..(id + 1, 0)) {
        let whole = if variable.batch.is_some() { share } else { share.total(Operation::Add)? };
        sum = Some(sum.map_or(Ok(whole), |sum| sum.plus(whole))?);
    }
    Ok(sum)
}

/// An output `grad_NAME` for each variable that asks for one.
pub fn gradient_outputs<'n>(
    variables: &[Named<'n>],
    backward: &Backward<'n>,
) -> Result<Vec<Named<'n>>> {
    // An empty one needs no gradient worked out, but has its output like any other.
    let asks = |x: &&Named| x.value.needs_grad || x.value.len() == 0 && x.value.ty.has_gradient();
    let outputs = variables.iter().filter(asks).map(|variable| {
        let (name, own) = (format!("grad_{}", variable.name), variable.value);
        let found = gradient(variable, backward)?;
        own.net.set_label(format!("zero({name})"));
        let zeros = || own.net.add(Op::Filled(own.ty.word(0.0)), &[], own.ty, &own.shape);
        Ok(Named { name, value: found.map_or_else(zeros, Ok)?, batch: variable.batch })
    });
    outputs.collect()
}
