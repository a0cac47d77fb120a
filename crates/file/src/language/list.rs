//! Lists of numbers, of any number of dimensions.

use std::fmt;
use std::hash::Hasher;
use std::sync::OnceLock;

use fnv::FnvHasher;
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::{Indices, TensorId, View, checked_len};

use super::number::{Number, Quantity};

/// The most numbers in one list.
pub(super) const MAX_LEN: u64 = 64_000_000;

#[derive(Debug)]
pub(crate) struct List {
    shape: Vec<u64>,
    /// In row-major order.
    items: Vec<Number>,
    /// Kept because a family of vertices may index by one long list again and again.
    indices: OnceLock<Result<Indices>>,
}

impl List {
    /// `items`, which fill `shape`. Without dimensions that is a number.
    pub fn quantity(shape: &[u64], items: Vec<Number>) -> Quantity {
        if shape.is_empty() {
            return Quantity::Number(items[0]);
        }
        Quantity::List(Self { shape: shape.to_vec(), items, indices: OnceLock::new() }.into())
    }

    /// The list whose entries are `rows`.
    pub(super) fn of_rows(rows: &[Quantity]) -> Result<Quantity> {
        let first = rows.first().map_or(&[][..], Quantity::shape);
        if let Some(other) = rows.iter().map(Quantity::shape).find(|&shape| shape != first) {
            return Err(diagnostic!(
                BadValue,
                "the items of a list must have one shape, not {first:?} and {other:?}"
            ));
        }
        let shape = [&[rows.len() as u64], first].concat();
        check_size(&shape)?;
        Ok(Self::quantity(&shape, rows.iter().flat_map(Quantity::items).copied().collect()))
    }

    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    pub fn items(&self) -> &[Number] {
        &self.items
    }

    /// A view of all of it, to be cut as a tensor's is and given to [`List::pick`].
    pub(super) fn view(&self) -> View {
        View::of_tensor(TensorId(0), &self.shape)
    }

    pub(super) fn pick(&self, view: &View) -> Quantity {
        let mut items = vec![Number::Int(0); view.len() as usize];
        view.pieces_in(0..view.len(), &mut |_, piece| {
            piece.for_each(&mut |[to, from]| items[to as usize] = self.items[from as usize]);
        });
        Self::quantity(view.shape(), items)
    }

    /// Whether, as an index, it says which entries to keep rather than naming them.
    pub(super) fn is_mask(&self) -> bool {
        matches!(self.items.first(), Some(Number::Bool(_)))
    }

    /// The entries that it picks as an index, in row-major order.
    pub(super) fn indices(&self) -> Result<&Indices> {
        let indices = self.indices.get_or_init(|| {
            let is_mask = self.is_mask();
            if self.items.iter().any(|item| matches!(item, Number::Bool(_)) != is_mask) {
                return Err(diagnostic!(BadValue, "an index mixes booleans and numbers"));
            }
            match is_mask {
                true => Ok((0..).zip(&self.items).filter(|x| x.1.is_true()).map(|x| x.0).collect()),
                false => self.items.iter().map(|item| item.int()).collect(),
            }
        });
        indices.as_ref().map_err(Clone::clone)
    }

    /// One line that tells it from other lists. Snapshots store it, so it must not change.
    pub(super) fn summary(&self) -> String {
        let mut hasher = FnvHasher::default();
        self.items.iter().for_each(|item| hasher.write(&item.float().to_le_bytes()));
        format!("a list of shape {:?} with the hash {:016x}", self.shape, hasher.finish())
    }
}

/// The length of a list of this shape, if that is within the limit.
pub(super) fn check_size(shape: &[u64]) -> Result<u64> {
    match checked_len(shape)? {
        len @ ..=MAX_LEN => Ok(len),
        len => Err(diagnostic!(Limit, "a list of {len} numbers is past the limit of {MAX_LEN}")),
    }
}

impl PartialEq for List {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape && self.items == other.items
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn shown(shape: &[u64], items: &[Number]) -> String {
            let Some((&rows, inner)) = shape.split_first() else { return items[0].to_string() };
            let len = inner.iter().product::<u64>() as usize;
            let rows = (0..rows as usize).map(|row| shown(inner, &items[row * len..][..len]));
            format!("[{}]", rows.collect::<Vec<_>>().join(", "))
        }
        f.write_str(&shown(&self.shape, &self.items))
    }
}
