//! The primitives that only rearrange elements.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::checked_len;

use super::arithmetic::{broadcast_shape, same_type};
use super::{Net, Node, Op, Value};

/// A join of joins becomes one join, up to this many parts.
const MOST_PARTS_SPLICED: usize = 64;

impl<'n> Net<'n> {
    pub fn concat(&'n self, parts: &[Value<'n>], dim: usize) -> Result<Value<'n>> {
        let (first, mut total, mut kept) = (parts[0], 0u64, Vec::new());
        for &part in parts {
            same_type(first, part)?;
            if part.rank() != first.rank() || part.shape_with(dim, 0) != first.shape_with(dim, 0) {
                return Err(diagnostic!(
                    BadShape,
                    "cannot join {first} and {part} along axis {dim}"
                ));
            }
            total = total.saturating_add(part.shape[dim]);
            match part.op {
                Op::Concat(own) if own == dim && part.args.len() < MOST_PARTS_SPLICED => {
                    kept.extend(&part.args)
                }
                _ => kept.extend((part.len() > 0).then_some(part)),
            }
        }
        match kept[..] {
            [only] => Ok(only),
            _ => self.add(Op::Concat(dim), &kept, first.ty, &first.shape_with(dim, total)),
        }
    }
}

impl<'n> Node<'n> {
    pub fn reshape(&'n self, shape: &[u64]) -> Result<Value<'n>> {
        if checked_len(shape)? != self.len() {
            return Err(diagnostic!(BadShape, "cannot reshape {self} to {shape:?}"));
        }
        let source = if matches!(self.op, Op::Reshape) { self.args[0] } else { self };
        match [self, source].into_iter().find(|value| value.shape == shape) {
            Some(same) => Ok(same),
            None => source.derive(Op::Reshape, &[], shape),
        }
    }

    /// With a new dimension of 1 at `dim`.
    pub fn unsqueeze(&'n self, dim: usize) -> Result<Value<'n>> {
        self.reshape(&[&self.shape[..dim], &[1], &self.shape[dim..]].concat())
    }

    /// With dimensions of 1 in front, up to `rank`.
    pub fn with_rank(&'n self, rank: usize) -> Result<Value<'n>> {
        self.reshape(&[&vec![1; rank.saturating_sub(self.rank())], &self.shape[..]].concat())
    }

    /// This vector, along dimension `dim` of `rank`.
    pub fn along(&'n self, dim: usize, rank: usize) -> Result<Value<'n>> {
        self.reshape(&Vec::from_iter((0..rank).map(|own| if own == dim { self.len() } else { 1 })))
    }

    /// NumPy's `moveaxis`.
    pub fn moved(&'n self, from: usize, to: usize) -> Result<Value<'n>> {
        let mut order = Vec::from_iter((0..self.rank()).filter(|&dim| dim != from));
        order.insert(to, from);
        self.transpose(&order)
    }

    /// With each entry of a dimension so many times over.
    pub fn repeat_each(&'n self, dim: usize, times: u64) -> Result<Value<'n>> {
        let copies = self.unsqueeze(dim + 1)?;
        let copies = copies.broadcast(&copies.shape_with(dim + 1, times))?;
        copies.reshape(&self.shape_with(dim, self.shape[dim] * times))
    }

    /// Dimension `order[i]` becomes dimension `i`.
    pub fn transpose(&'n self, order: &[usize]) -> Result<Value<'n>> {
        if order.len() != self.rank() || !(0..self.rank()).all(|dim| order.contains(&dim)) {
            return Err(diagnostic!(BadValue, "{order:?} is not an order of the axes of {self}"));
        }
        if order.is_sorted() {
            return Ok(self);
        }
        let shape = Vec::from_iter(order.iter().map(|&dim| self.shape[dim]));
        self.derive(Op::Transpose(order.to_vec()), &[], &shape)
    }

    /// Undoes [`Node::transpose`].
    pub fn transpose_back(&'n self, order: &[usize]) -> Result<Value<'n>> {
        let mut inverse = Vec::from_iter(0..order.len());
        inverse.sort_by_key(|&place| order[place]);
        self.transpose(&inverse)
    }

    /// With the last two dimensions swapped.
    pub fn transpose_matrices(&'n self) -> Result<Value<'n>> {
        let mut order = Vec::from_iter(0..self.rank());
        order.swap(self.rank() - 2, self.rank() - 1);
        self.transpose(&order)
    }

    /// `len` entries of a dimension, `step` apart, all of which lie inside it.
    pub fn strided(&'n self, dim: usize, start: u64, len: u64, step: i64) -> Result<Value<'n>> {
        let step = if len <= 1 { 1 } else { step };
        if (len, step) == (self.shape[dim], 1) {
            return Ok(self);
        }
        self.derive(Op::Slice { dim, start, step }, &[], &self.shape_with(dim, len))
    }

    pub fn slice(&'n self, dim: usize, start: u64, len: u64) -> Result<Value<'n>> {
        self.strided(dim, start, len, 1)
    }

    pub fn reverse(&'n self, dim: usize) -> Result<Value<'n>> {
        self.strided(dim, self.shape[dim].saturating_sub(1), self.shape[dim], -1)
    }

    pub fn broadcast(&'n self, shape: &[u64]) -> Result<Value<'n>> {
        if broadcast_shape(&self.shape, shape).as_deref() != Some(shape) {
            return Err(diagnostic!(BadShape, "cannot broadcast {self} to {shape:?}"));
        }
        if checked_len(shape)? == self.len() {
            return self.reshape(shape);
        }
        let source = if matches!(self.op, Op::Broadcast) { self.args[0] } else { self };
        source.derive(Op::Broadcast, &[], shape)
    }

    /// With so many entries of the scalar `value` before and after those of a dimension.
    pub fn pad(&'n self, dim: usize, margins: [u64; 2], value: Value<'n>) -> Result<Value<'n>> {
        let [before, after] = margins.map(|len| {
            let shape = self.shape_with(dim, len);
            match value.literal()? {
                // Filling takes a step, but a constant would take memory throughout.
                Some(word) if !self.is_known => {
                    self.net.add(Op::Filled(word), &[], value.ty, &shape)
                }
                _ => value.reshape(&[])?.broadcast(&shape),
            }
        });
        self.net.concat(&[before?, self, after?], dim)
    }

    pub fn pad_with_zeros(&'n self, dim: usize, margins: [u64; 2]) -> Result<Value<'n>> {
        self.pad(dim, margins, self.net.number(self.ty, 0.0)?)
    }

    /// Zeros of its type to combine it with: a constant if it is one, and else filled by the device.
    pub fn zeros(&'n self, shape: &[u64]) -> Result<Value<'n>> {
        let op = if self.is_known { Op::Uniform } else { Op::Filled };
        self.net.add(op(self.ty.word(0.0)), &[], self.ty, shape)
    }

    /// A value of its type, shape and layout that the device fills with `number`.
    pub fn filled_like(&'n self, number: f64) -> Result<Value<'n>> {
        self.derive(Op::Filled(self.ty.word(number)), &[], &self.shape)
    }
}
