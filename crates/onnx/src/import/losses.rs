//! The losses of classification.

use ipusim_codelets::expression::Operator::{Eq, Neg};
use ipusim_diagnostic::Result;
use ipusim_ops::Operation;

use super::call::{Call, axis};
use super::indexing::take_along;
use super::shapes::without;
use crate::net::Value;
use crate::types::Type;

#[derive(Clone, Copy)]
enum Reduction {
    Mean,
    Sum,
    None,
}

pub fn cross_entropy<'n>(c: &Call<'_, 'n>) -> Result<Vec<Value<'n>>> {
    let logs = c.input(0)?.softmax(axis(1, c.input(0)?.rank())?, true)?;
    Ok(vec![negative_likelihood(c, logs)?, logs])
}

/// Of the logarithms of probabilities, as [batch, classes, …]. Sums are in f32.
pub fn negative_likelihood<'n>(c: &Call<'_, 'n>, logs: Value<'n>) -> Result<Value<'n>> {
    let classes = logs.shape[axis(1, logs.rank())?];
    let given = c.input(1)?.shaped(&[&logs.shape[..1], &logs.shape[2..]].concat())?;
    given.must_be_indices()?;
    // The device's labels cannot equal one that does not fit i32.
    let ignored = c.int("ignore_index")?.and_then(|label| i32::try_from(label).ok());
    let is_ignored =
        ignored.map(|label| given.cast(Type::I64)?.binary(Eq, f64::from(label))).transpose()?;
    let or_zero = |x: Value<'n>| is_ignored.map_or(Ok(x), |is_ignored| x.unless(is_ignored, 0.0));
    let labels = or_zero(given)?;
    let picked =
        without(take_along(logs, labels.unsqueeze(1)?, 1)?, &[1])?.widened()?.unary(Neg)?;
    let weights = c
        .optional(2)
        .map(|all| all.shaped(&[classes])?.gather(labels, 0)?.widened())
        .transpose()?;
    let (losses, dims) = (
        or_zero(weights.map_or(Ok(picked), |x| picked.times(x))?)?,
        Vec::from_iter(0..given.rank()),
    );
    let reductions =
        [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let sum = |x: Value<'n>| match c.is_split {
        true => x.sum(&dims)?.total(Operation::Add),
        false => x.sum(&dims),
    };
    let loss = match c.choice("reduction", &reductions)? {
        Reduction::None => return losses.cast(logs.ty),
        Reduction::Sum => sum(losses)?,
        Reduction::Mean => {
            let weights = weights
                .map_or_else(|| c.net.number(losses.ty, 1.0)?.broadcast(&given.shape), Ok)?;
            sum(losses)?.over(sum(or_zero(weights)?)?)?
        }
    };
    loss.cast(logs.ty)?.reshape(&[])
}
