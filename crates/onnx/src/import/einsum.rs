//! `Einsum`, as products of two operands at a time, from left to right.

use std::collections::BTreeMap;

use ipusim_diagnostic::{Result, diagnostic};

use super::call::{Call, missing};
use crate::net::Value;

/// A letter, or a dimension of the ellipsis. Those count back from 0, so they sort first and in order.
type Label = i32;

/// A value, with a label for each dimension.
struct Operand<'n> {
    value: Value<'n>,
    labels: Vec<Label>,
}

pub fn einsum<'n>(c: &Call<'_, 'n>) -> Result<Value<'n>> {
    let (inputs, equation) = (c.inputs()?, c.text("equation")?.ok_or_else(|| missing("equation"))?);
    let misfit = || diagnostic!(BadValue, "the equation `{equation}` does not fit its inputs");
    let text = equation.replace(' ', "");
    let (left, right) =
        text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
    let terms = Vec::from_iter(left.split(','));
    let labelled = terms.iter().zip(&inputs).map(|(term, x)| {
        labels(term, x.rank().saturating_sub(term.len().saturating_sub(3)))
            .filter(|own| own.len() == x.rank())
    });
    let labelled = labelled
        .collect::<Option<Vec<_>>>()
        .filter(|_| terms.len() == inputs.len())
        .ok_or_else(misfit)?;

    // Each label's size, and how often it occurs.
    let mut sizes = BTreeMap::<Label, (u64, u32)>::new();
    for (&label, &own) in
        labelled.iter().zip(&inputs).flat_map(|(labels, x)| labels.iter().zip(&x.shape))
    {
        let (size, count) = sizes.entry(label).or_insert((own, 0));
        if ![1, own].contains(size) && own != 1 {
            return Err(misfit().with_note(format!("one index has the sizes {size} and {own}")));
        }
        (*size, *count) = (if own == 1 { *size } else { own }, *count + 1);
    }
    let result = match right {
        Some(term) => labels(term, sizes.range(..0).count()).ok_or_else(misfit)?,
        None => {
            sizes.iter().filter(|&(&label, own)| label < 0 || own.1 == 1).map(|x| *x.0).collect()
        }
    };
    if (0..result.len())
        .any(|at| !sizes.contains_key(&result[at]) || result[..at].contains(&result[at]))
    {
        return Err(misfit());
    }

    let mut last_read = BTreeMap::new();
    for (index, labels) in labelled.iter().chain([&result]).enumerate() {
        last_read.extend(labels.iter().map(|&label| (label, index)));
    }
    let mut so_far: Option<Operand> = None;
    for (index, (labels, value)) in labelled.into_iter().zip(inputs).enumerate() {
        let (next, is_needed) =
            (Operand { value, labels }.simplified()?, |label: &Label| last_read[label] > index);
        so_far = Some(match so_far {
            None => next.summed(is_needed)?,
            Some(first) => first.times(next, is_needed)?,
        });
    }
    let shape = Vec::from_iter(result.iter().map(|label| sizes[label].0));
    so_far.expect("there is an input").arranged(&result)?.reshape(&shape)
}

/// Those of a term, whose ellipsis stands for so many dimensions.
fn labels(term: &str, ellipsis: usize) -> Option<Vec<Label>> {
    let letters = |text: &str| -> Option<Vec<Label>> {
        text.bytes().map(|letter| letter.is_ascii_alphabetic().then_some(letter.into())).collect()
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    Some([letters(before)?, (-(ellipsis as Label)..0).collect(), letters(after)?].concat())
}

impl<'n> Operand<'n> {
    fn dim(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// Without dimensions of 1, which broadcast, and with the diagonal of any repeated label.
    fn simplified(self) -> Result<Self> {
        let kept = self.labels.iter().zip(&self.value.shape).filter(|x| *x.1 != 1);
        let (mut labels, shape): (Vec<Label>, Vec<u64>) = kept.unzip();
        let mut value = self.value.reshape(&shape)?;
        while let Some((first, second)) = (0..labels.len())
            .find_map(|at| Some((labels[..at].iter().position(|&x| x == labels[at])?, at)))
        {
            let (len, beside) = (value.shape[first], value.moved(second, first + 1)?);
            let joined =
                [&beside.shape[..first], &[len * len], &beside.shape[first + 2..]].concat();
            value = beside.reshape(&joined)?.strided(first, 0, len, len as i64 + 1)?;
            labels.remove(second);
        }
        Ok(Self { value, labels })
    }

    /// Summed over the labels that it need not keep.
    fn summed(mut self, keeps: impl Fn(&Label) -> bool) -> Result<Self> {
        let dims = Vec::from_iter((0..self.labels.len()).filter(|&dim| !keeps(&self.labels[dim])));
        self.labels.retain(keeps);
        Ok(Self { value: super::shapes::without(self.value.sum(&dims)?, &dims)?, ..self })
    }

    /// With a dimension for each of `labels`, of 1 for those that it lacks.
    fn arranged(&self, labels: &[Label]) -> Result<Value<'n>> {
        let dims = labels.iter().map(|&label| self.dim(label));
        let shape =
            Vec::from_iter(dims.clone().map(|dim| dim.map_or(1, |dim| self.value.shape[dim])));
        self.value.transpose(&Vec::from_iter(dims.flatten()))?.reshape(&shape)
    }

    fn times(self, other: Self, is_needed: impl Fn(&Label) -> bool) -> Result<Self> {
        let a = self.summed(|label| is_needed(label) || other.labels.contains(label))?;
        let b = other.summed(|label| is_needed(label) || a.labels.contains(label))?;
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            a.labels.iter().partition(|x| b.labels.contains(x));
        let (groups, terms): (Vec<Label>, Vec<Label>) = shared.iter().partition(|x| is_needed(x));
        let columns = Vec::from_iter(b.labels.iter().copied().filter(|x| !shared.contains(x)));
        let labels = [&groups[..], &rows, &columns].concat();
        if terms.is_empty() {
            return Ok(Self { value: a.arranged(&labels)?.times(b.arranged(&labels)?)?, labels });
        }
        let size = |&label: &Label| {
            [&a, &b].iter().find_map(|x| Some(x.value.shape[x.dim(label)?])).unwrap_or(1)
        };
        let matrices = |x: &Self, parts: [&[Label]; 3]| {
            let shape = parts.map(|part| part.iter().map(size).product());
            x.arranged(&parts.concat())?.reshape(&shape[usize::from(groups.is_empty())..])
        };
        let product = matrices(&a, [&groups, &rows, &terms])?
            .matmul(matrices(&b, [&groups, &terms, &columns])?)?;
        Ok(Self { value: product.reshape(&Vec::from_iter(labels.iter().map(size)))?, labels })
    }
}
