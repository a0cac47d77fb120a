//! Brackets and methods as NumPy has them, which cut tensors and lists alike.

use std::fmt::Display;
use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic, unknown_name};
use ipusim_region::{Indices, Slice, View};

use super::list::{List, check_size};
use super::syntax::{Ast, Subscript, Suffix};
use super::{Quantity, Scope};

pub(super) const METHODS: [&str; 4] = ["broadcast_to", "flatten", "reshape", "transpose"];

/// A view that is being cut, and what its elements are called in a message.
struct Subject<'a> {
    view: View,
    kind: &'a dyn Display,
}

impl Display for Subject<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.kind, self.view.shape())
    }
}

/// A list in brackets, and the dimension that it picks from.
struct Picks {
    dim: usize,
    list: Arc<List>,
}

impl Picks {
    /// A mask covers as many dimensions as it has.
    fn dims(list: &List) -> usize {
        if list.is_mask() { list.shape().len() } else { 1 }
    }

    fn shape(&self) -> Result<Vec<u64>> {
        Ok(match self.list.is_mask() {
            true => vec![self.list.indices()?.items().len() as u64],
            false => self.list.shape().to_vec(),
        })
    }
}

impl Scope<'_> {
    /// `view` with each of `suffixes` applied. `kind` says what it holds, as in `f32`.
    pub(super) fn suffixed(
        &self,
        view: View,
        kind: &dyn Display,
        suffixes: &[Suffix],
    ) -> Result<View> {
        suffixes.iter().try_fold(view, |view, suffix| match suffix {
            Suffix::Index(subscripts) => self.subscripted(Subject { view, kind }, subscripts),
            Suffix::Method(name, given) => method(&Subject { view, kind }, name, self.ints(given)?),
        })
    }

    pub(super) fn int(&self, ast: &Ast) -> Result<i64> {
        self.number(ast)?.counted().int()
    }

    /// The arguments of a method, which may be given as a list.
    fn ints(&self, arguments: &[Ast]) -> Result<Vec<i64>> {
        let mut ints = Vec::new();
        for argument in arguments {
            for number in self.quantity(argument)?.items() {
                ints.push(number.int()?);
            }
        }
        Ok(ints)
    }

    fn subscripted(&self, subject: Subject, subscripts: &[Subscript]) -> Result<View> {
        let indices = subscripts.iter().map(|subscript| match subscript {
            Subscript::At(index) => self.quantity(index).map(Some),
            _ => Ok(None),
        });
        let indices = indices.collect::<Result<Vec<_>>>()?;
        let dims_taken = subscripts.iter().zip(&indices).map(|given| match given {
            (_, Some(Quantity::List(list))) => Picks::dims(list),
            (Subscript::At(_) | Subscript::Slice(_), _) => 1,
            _ => 0,
        });
        let given: usize = dims_taken.sum();
        let Some(spare) = subject.view.shape().len().checked_sub(given) else {
            return Err(diagnostic!(BadShape, "{given} indices are too many for {subject}"));
        };

        let (mut view, mut dim, mut spare, mut picks) = (subject.view, 0, Some(spare), Vec::new());
        for (subscript, index) in subscripts.iter().zip(&indices) {
            match (subscript, index) {
                (_, Some(Quantity::Number(index))) => {
                    view = view.index(dim, index.counted().int()?)?
                }
                (_, Some(Quantity::List(list))) => {
                    view = if list.is_mask() { under_mask(&view, dim, list)? } else { view };
                    picks.push(Picks { dim, list: list.clone() });
                    dim += 1;
                }
                (Subscript::Slice(parts), _) => {
                    let [start, stop, step] =
                        parts.each_ref().map(|part| part.as_ref().map(|x| self.int(x)).transpose());
                    view = view.slice(dim, Slice::new(start?, stop?, step?.unwrap_or(1)))?;
                    dim += 1;
                }
                (Subscript::Ellipsis, _) => {
                    let again = || diagnostic!(BadValue, "an index has more than one `...`");
                    dim += spare.take().ok_or_else(again)?;
                }
                _ => {
                    let mut shape = view.shape().to_vec();
                    shape.insert(dim, 1);
                    view = view.reshape(&shape)?;
                    dim += 1;
                }
            }
        }
        let Some(first) = picks.first() else { return Ok(view) };
        // NumPy puts the lists' dimensions first if anything parts the lists and numbers.
        let groups = indices.chunk_by(|a, b| a.is_some() == b.is_some());
        let are_parted = groups.filter(|group| group[0].is_some()).count() > 1;
        self.picked(&view, &picks, if are_parted { 0 } else { first.dim })
    }

    /// The entries that the lists name together, in dimensions that start at `place`.
    fn picked(&self, view: &View, picks: &[Picks], place: usize) -> Result<View> {
        let dims = Vec::from_iter(picks.iter().map(|picks| picks.dim));
        let mut order = Vec::from_iter((0..view.shape().len()).filter(|dim| !dims.contains(dim)));
        order.splice(place..place, dims.iter().copied());
        let (shape, indices) = match picks {
            [only] => (only.shape()?, only.list.indices()?.clone()),
            _ => self.combined(view, picks)?,
        };
        let taken = match picks {
            [only] => view.take(only.dim, indices)?.transpose(&order)?,
            _ => merged(&view.transpose(&order)?, place, dims.len())?.take(place, indices)?,
        };
        let around = taken.shape();
        taken.reshape(&[&around[..place], &shape, &around[place + 1..]].concat())
    }

    /// The shape that several lists broadcast to, and their indices into their merged dimensions.
    fn combined(&self, view: &View, picks: &[Picks]) -> Result<(Vec<u64>, Indices)> {
        let shapes = picks.iter().map(Picks::shape).collect::<Result<Vec<_>>>()?;
        let rank = shapes.iter().map(Vec::len).max().unwrap_or(0);
        let size = |from_end: usize| {
            let mut sizes = shapes.iter().filter_map(|shape| shape.iter().nth_back(from_end));
            sizes.find(|&&size| size != 1).copied().unwrap_or(1)
        };
        let shape = Vec::from_iter((0..rank).rev().map(size));
        let mut combined = vec![0; self.names.make_list(check_size(&shape)?)?];
        for (picks, own) in picks.iter().zip(&shapes) {
            let (indices, len) = (picks.list.indices()?, view.shape()[picks.dim] as i64);
            // This checks them against their own dimension.
            view.take(picks.dim, indices.clone())?;
            let spread = View::of_tensor(ipusim_region::TensorId(0), own).broadcast_to(&shape)?;
            for (_, piece) in spread.pieces() {
                piece.for_each(&mut |[to, from]| {
                    let index = &mut combined[to as usize];
                    *index = *index * len + indices.items()[from as usize].rem_euclid(len);
                });
            }
        }
        Ok((shape, combined.into_iter().collect()))
    }
}

/// `view` with `count` dimensions from `dim` as one.
fn merged(view: &View, dim: usize, count: usize) -> Result<View> {
    let (before, rest) = view.shape().split_at(dim);
    view.reshape(&[before, &[rest[..count].iter().product()], &rest[count..]].concat())
}

/// `view` with the dimensions that `mask` covers, from `dim`, as one.
fn under_mask(view: &View, dim: usize, mask: &List) -> Result<View> {
    let (own, covered) = (mask.shape(), &view.shape()[dim..][..mask.shape().len()]);
    if own != covered {
        return Err(diagnostic!(BadShape, "a mask of shape {own:?} does not fit {covered:?}"));
    }
    merged(view, dim, own.len())
}

fn method(subject: &Subject, name: &str, mut arguments: Vec<i64>) -> Result<View> {
    let (view, rank) = (&subject.view, subject.view.shape().len() as i64);
    let sizes = |arguments: &[i64]| -> Result<Vec<u64>> {
        let negative = |size| diagnostic!(BadValue, "`{name}` cannot make a dimension of {size}");
        arguments.iter().map(|&size| size.try_into().map_err(|_| negative(size))).collect()
    };
    match name {
        "flatten" if arguments.is_empty() => view.reshape(&[view.len()]),
        "flatten" => Err(diagnostic!(BadValue, "`flatten` takes no arguments")),
        "broadcast_to" => view.broadcast_to(&sizes(&arguments)?),
        "transpose" if arguments.is_empty() => {
            view.transpose(&Vec::from_iter((0..rank as usize).rev()))
        }
        "transpose" => {
            let order = arguments.iter().map(|&dim| match (-rank..rank).contains(&dim) {
                true => Ok(dim.rem_euclid(rank) as usize),
                false => Err(diagnostic!(BadValue, "{subject} has no dimension {dim}")),
            });
            view.transpose(&order.collect::<Result<Vec<_>>>()?)
        }
        "reshape" => {
            if let Some(open) = arguments.iter().position(|&size| size == -1) {
                let others = sizes(&[&arguments[..open], &arguments[open + 1..]].concat())?;
                let others = others.into_iter().fold(1, u64::saturating_mul);
                if others == 0 || !view.len().is_multiple_of(others) {
                    let shape = view.shape();
                    return Err(diagnostic!(BadShape, "cannot reshape {shape:?} to {arguments:?}"));
                }
                arguments[open] = (view.len() / others) as i64;
            }
            view.reshape(&sizes(&arguments)?)
        }
        _ => Err(unknown_name("method", name, METHODS)),
    }
}
