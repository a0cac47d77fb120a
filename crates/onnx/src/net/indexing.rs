//! The primitives that read and write at indices.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_ops::Combine;
use ipusim_vertex::DType;

use super::arithmetic::same_type;
use super::{Node, Op, Value};
use crate::types::{Type, Word};

/// Up to this many constant indices are looked at, in case they are plain slices.
const MOST_INDICES_EXAMINED: u64 = 1 << 20;
/// [`Node::pick`] joins up to this many slices, rather than look its entries up.
const MOST_SLICES: usize = 16;

/// The entry that an index picks among `len`. A negative one counts from the end.
pub fn place(Word(index): Word, len: u64) -> Result<u64> {
    let len = len as i64;
    if !(-len..len).contains(&index) {
        return Err(diagnostic!(IndexOutOfRange, "index {index} is outside an axis of {len}"));
    }
    Ok(index.rem_euclid(len) as u64)
}

/// `places` as runs of (start, length, step), if there are at most `most`.
fn runs(mut places: &[u64], most: usize) -> Option<Vec<(u64, u64, i64)>> {
    let mut runs = Vec::new();
    while let [start, rest @ ..] = places {
        let step = rest.first().map_or(1, |&second| second as i64 - *start as i64);
        let len =
            1 + places.array_windows().take_while(|&&[a, b]| b as i64 - a as i64 == step).count();
        runs.push((*start, len as u64, step));
        places = places.get(len..).filter(|_| runs.len() <= most)?;
    }
    Some(runs)
}

impl<'n> Node<'n> {
    pub fn must_be_indices(&self) -> Result<()> {
        if self.ty.is_float() || self.ty == Type::BOOL {
            return Err(diagnostic!(BadType, "the indices {self} are not integers"));
        }
        Ok(())
    }

    /// The entries that these indices pick among `len`, if they are constant and not too many.
    pub fn places(&'n self, len: u64) -> Result<Option<Vec<u64>>> {
        self.must_be_indices()?;
        let is_examined = self.is_known && (1..=MOST_INDICES_EXAMINED).contains(&self.len());
        let places = || self.evaluate()?.iter().map(|&index| place(index, len)).collect();
        is_examined.then(places).transpose()
    }

    /// Itself with a size of 1 in each dimension along which it is plainly the same.
    pub fn unstretched(&'n self) -> Result<Value<'n>> {
        let mut least = match self.op {
            Op::Broadcast => self.args[0].with_rank(self.rank())?,
            _ => self,
        };
        if least.is_known && (2..=MOST_INDICES_EXAMINED).contains(&least.len()) {
            let (words, shape) = (least.evaluate()?, &least.shape);
            for dim in 0..shape.len() {
                let inner = shape[dim + 1..].iter().product::<u64>() as usize;
                let mut rows = words.chunks(inner * shape[dim] as usize);
                if rows.all(|row| row[inner..] == row[..row.len() - inner]) {
                    least = least.slice(dim, 0, 1)?;
                }
            }
        }
        Ok(least)
    }

    /// NumPy's `take`.
    pub fn gather(&'n self, indices: Value<'n>, dim: usize) -> Result<Value<'n>> {
        let shape_for = |x: Value| [&self.shape[..dim], &x.shape, &self.shape[dim + 1..]].concat();
        let least = indices.unstretched()?;
        let picked = match least.places(self.shape[dim])?.and_then(|places| runs(&places, 1)) {
            Some(runs) => self.joined(dim, &runs)?.reshape(&shape_for(least))?,
            None => self.derive(Op::Gather(dim), &[least], &shape_for(least))?,
        };
        picked.broadcast(&shape_for(indices))
    }

    /// The entries at `places`, which lie inside `dim`: as a view, if that is a simple one.
    pub fn pick(&'n self, dim: usize, places: &[u64]) -> Result<Value<'n>> {
        let Some(&first) = places.first() else { return self.slice(dim, 0, 0) };
        let times = places.iter().take_while(|&&place| place == first).count();
        let is_repeat =
            |chunk: &[u64]| chunk.len() == times && chunk.iter().all(|&x| x == chunk[0]);
        if times > 1 && places.chunks(times).all(is_repeat) {
            let once = Vec::from_iter(places.iter().copied().step_by(times));
            return self.pick(dim, &once)?.repeat_each(dim, times as u64);
        }
        if let Some(runs) = runs(places, MOST_SLICES) {
            return self.joined(dim, &runs);
        }
        let indices = self.net.ints(&[places.len() as u64], places.iter().map(|&x| x as i64))?;
        self.derive(Op::Gather(dim), &[indices], &self.shape_with(dim, indices.len()))
    }

    fn joined(&'n self, dim: usize, runs: &[(u64, u64, i64)]) -> Result<Value<'n>> {
        let parts = runs.iter().map(|&(start, len, step)| match step {
            0 => self.slice(dim, start, 1)?.broadcast(&self.shape_with(dim, len)),
            _ => self.strided(dim, start, len, step),
        });
        self.net.concat(&parts.collect::<Result<Vec<_>>>()?, dim)
    }

    /// Itself with the rows that a list of `indices` names combined with `updates`, or else added to.
    pub fn scatter(
        &'n self,
        indices: Value<'n>,
        updates: Value<'n>,
        combine: Option<Combine>,
    ) -> Result<Value<'n>> {
        same_type(self, updates)?;
        let (rows, places) = (self.shape[0], indices.places(self.shape[0])?);
        if updates.len() == 0 {
            return Ok(self);
        }
        if let (Some(places), Some(Combine::Replace), ..=MOST_INDICES_EXAMINED) =
            (places, combine, rows)
        {
            // Assigning to a slice is exported like this, and takes no step.
            let mut sources = Vec::from_iter(0..rows);
            (rows..).zip(places).for_each(|(update, place)| sources[place as usize] = update);
            if let Some(runs) = runs(&sources, MOST_SLICES) {
                return self.net.concat(&[self, updates], 0)?.joined(0, &runs);
            }
        }
        let plain = |ty: Type, combine| {
            let op = Op::Scatter { dim: 0, combine };
            updates.cast(ty)?.derive(op, &[indices, self.cast(ty)?], &self.shape)
        };
        match (self.ty, combine) {
            (Type::BOOL, None) => plain(self.ty, Some(Combine::Max)),
            (Type::I64, None | Some(Combine::Mul)) => {
                plain(self.ty, combine)?.checked_by(|| plain(Type::Single, combine))
            }
            (Type::Own(dtype), None) if !dtype.is_float() && dtype != DType::I32 => {
                plain(Type::I32, None)?.cast(self.ty)
            }
            _ => plain(self.ty, combine),
        }
    }
}
