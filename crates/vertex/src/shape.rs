//! What is known of a vertex without any values.

use crate::{DType, Element, FieldId};

/// Where a field's items lie: among a vertex's runs, or for state among its words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct FieldRange {
    /// The first item.
    pub start: u32,
    /// The number of items.
    pub count: u32,
}

impl FieldRange {
    /// The indices of the items.
    pub fn indices(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + self.count as usize
    }
}

/// The size and type of one run of elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
#[non_exhaustive]
pub struct Extent {
    /// The number of elements.
    pub len: u64,
    /// Their type.
    pub dtype: DType,
    /// 8-bit floats stand for 2 to this power times their own values. It is 0 for other types.
    pub scale: i8,
}

impl Extent {
    #[doc(hidden)]
    pub fn new(len: u64, dtype: DType) -> Self {
        Self { len, dtype, scale: 0 }
    }
}

/// The sizes of a vertex's fields, and its state. A codelet's cycles depend on this alone.
#[derive(Clone, Copy, Debug)]
pub struct Shape<'a> {
    pub(crate) fields: &'a [FieldRange],
    pub(crate) extents: &'a [Extent],
    pub(crate) words: &'a [u32],
    pub(crate) workers: u32,
}

impl<'a> Shape<'a> {
    /// A shape with one range for each field, into `extents` or for state into `words`.
    #[doc(hidden)]
    pub fn new(
        fields: &'a [FieldRange],
        extents: &'a [Extent],
        words: &'a [u32],
        workers: u32,
    ) -> Self {
        Self { fields, extents, words, workers }
    }

    /// The number of workers on the tile.
    pub fn workers(&self) -> u64 {
        self.workers.into()
    }

    /// The number of runs in a field, or of numbers in a state field.
    #[inline]
    pub fn count(&self, field: FieldId) -> usize {
        self.range(field).count as usize
    }

    /// The runs of a field.
    #[inline]
    pub fn extents(&self, field: FieldId) -> &'a [Extent] {
        &self.extents[self.range(field).indices()]
    }

    /// The number of elements in each run of a field.
    pub fn lens(&self, field: FieldId) -> impl ExactSizeIterator<Item = u64> + Clone + use<'a> {
        self.extents(field).iter().map(|extent| extent.len)
    }

    /// The number of elements in all the runs of a field.
    pub fn total(&self, field: FieldId) -> u64 {
        self.lens(field).sum()
    }

    /// The value of scalar state.
    pub fn state<T: Element>(&self, field: FieldId) -> T {
        T::from_word(self.table(field)[0])
    }

    /// A table of state, one word a number: see [`Element::from_word`].
    #[inline]
    pub fn table(&self, field: FieldId) -> &'a [u32] {
        &self.words[self.range(field).indices()]
    }

    #[inline]
    pub(crate) fn range(&self, field: FieldId) -> FieldRange {
        self.fields[usize::from(field.0)]
    }
}
