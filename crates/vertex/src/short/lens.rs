//! The lengths of a field's runs, whatever its form.

use crate::{Extent, Len};

/// The [`Sizes`](crate::Sizes) of a vector or of a list of vectors.
pub trait Lens {
    /// The number of elements in each run. A vector is one run.
    fn lens(&self) -> impl ExactSizeIterator<Item = u64>;
}

impl Lens for Len {
    fn lens(&self) -> impl ExactSizeIterator<Item = u64> {
        std::iter::once(self.len())
    }
}

impl Lens for [Len] {
    fn lens(&self) -> impl ExactSizeIterator<Item = u64> {
        self.iter().map(Len::len)
    }
}

impl Lens for [Extent] {
    fn lens(&self) -> impl ExactSizeIterator<Item = u64> {
        self.iter().map(|extent| extent.len)
    }
}

impl<T> Lens for Vec<T>
where
    [T]: Lens,
{
    fn lens(&self) -> impl ExactSizeIterator<Item = u64> {
        self[..].lens()
    }
}

/// For a codelet's `check`: demands that the runs of two fields, each given with its name, pair
/// off in length.
pub fn same_lens(
    (name_a, a): (&str, &(impl Lens + ?Sized)),
    (name_b, b): (&str, &(impl Lens + ?Sized)),
) -> Result<(), String> {
    let (count_a, count_b) = (a.lens().len(), b.lens().len());
    if count_a != count_b {
        return Err(format!("`{name_a}` has {count_a} entries but `{name_b}` has {count_b}"));
    }
    match a.lens().zip(b.lens()).enumerate().find(|(_, (a, b))| a != b) {
        None => Ok(()),
        Some((index, (len_a, len_b))) => {
            let place = if count_a > 1 { format!(" in entry {index}") } else { String::new() };
            Err(format!("`{name_a}` has {len_a} elements but `{name_b}` has {len_b}{place}"))
        }
    }
}
