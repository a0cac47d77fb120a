//! `ScatterAdd<type, index type>`, `Scatter` and `DynamicUpdate`: writes picked rows into a part of a table.
//!
//! `ScatterAdd` adds scale × each row of `updates` in turn, as `ScaledAdd1D` would, so repeated
//! indices all count and each sum is rounded. `Scatter` takes them in turn too, and combines them in
//! another way. `DynamicUpdate` overwrites a slice. Rows that another part holds are passed over.

use std::fmt;
use std::sync::Arc;

use ipusim_vertex::prelude::*;
use ipusim_vertex::{Basis, Codelet, Family, FieldId, Vector, VectorMut};

use super::picks::{self, CODE_BYTES, PARAMETERS, Rows};
use super::{Load, Picks, Spec, WORST_CASE};
use crate::block::{Wide, blocks};
use crate::scaled_add::{ScaledOperation, Sums};

/// The factor of `ScatterAdd`'s updates.
pub const SCALE: FieldId = FieldId(WORST_CASE.0 + 1);

/// The types that can be added to.
pub const SUMMED: [DType; 3] = [DType::F32, DType::F16, DType::I32];

/// What `scatter` does with an element of the table and its update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combine {
    /// Keeps the update. Of several for one element, that is the last.
    Replace,
    /// Their product.
    Mul,
    /// The lesser; NaN if either is.
    Min,
    /// The greater; NaN if either is.
    Max,
}

impl Combine {
    const NAMES: [(&str, Self); 4] =
        [("replace", Self::Replace), ("mul", Self::Mul), ("min", Self::Min), ("max", Self::Max)];

    fn apply<T: Wide>(
        self,
        mut to: VectorMut,
        from: Vector,
        times: fn(T, T) -> T,
        worker: &mut Worker,
    ) {
        const LEN: usize = 16;
        let (mut old, mut new) = ([T::default(); LEN], [T::default(); LEN]);
        for range in blocks(from.len(), LEN) {
            let old = &mut old[..range.len()];
            T::read(to.as_vector().part(range.clone()), old);
            for (old, &new) in old.iter_mut().zip(T::load(from.part(range.clone()), &mut new)) {
                let is_nan = new.partial_cmp(&new).is_none();
                *old = match self {
                    Self::Mul => times(*old, new),
                    Self::Min if new < *old || is_nan => new,
                    Self::Max if new > *old || is_nan => new,
                    _ => *old,
                };
            }
            T::store(old, to.part(range), worker.rounding());
        }
    }
}

impl fmt::Display for Combine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

ipusim_vertex::__argument!(Combine, "replace", |text| {
    ipusim_vertex::choice("an operation", text, &Combine::NAMES)
});

codelet! {
    /// Adds scale × each row of `updates` to the row of a part of a table that its index names.
    #[codelet(
        parameters = PARAMETERS,
        cost = "11 + 6(17 + w) tile cycles, from PopLibs. The workers share the table's rows, and \
                each reads every index. w is 8 (9 for f16) and 3 for each word for a row of its \
                own, and 5 for any other. Rows that are not whole words take 12 and 5 for each \
                element (derived).",
        code_bytes = CODE_BYTES,
        built_in = Basis::Model,
    )]
    pub struct ScatterAdd(dtype: DType, index: DType) {
        /// Consecutive rows of the table.
        table: InOut<[AnyType]> as dtype,
        /// A row for each that is picked.
        updates: Input<[AnyType]> as dtype,
        /// A row of the table each.
        indices: Input<[AnyType]> as index,
        /// The elements in a row.
        width: u32,
        /// The rows of the whole table.
        rows: u32,
        /// The row that this part of the table starts at.
        first_row: u32 = 0,
        /// Whether it is charged as if every index named one of its rows, not an even share.
        worst_case: bool = false,
        /// Multiplies the updates; 1 if absent.
        scale: Option<Input<f32>>,
    }

    /// Combines each row of `updates`, in turn, with the row of a part of a table that its index names.
    #[codelet(
        parameters = [PARAMETERS[0], PARAMETERS[1], ("operation", "replace")],
        cost = "As `ScatterAdd`, whose loop it has with another instruction (derived).",
        code_bytes = CODE_BYTES,
        built_in = Basis::Derived,
    )]
    pub struct Scatter(dtype: DType, index: DType, operation: Combine) {
        /// Consecutive rows of the table.
        table: InOut<[AnyType]> as dtype,
        /// A row for each that is picked.
        updates: Input<[AnyType]> as dtype,
        /// A row of the table each.
        indices: Input<[AnyType]> as index,
        /// The elements in a row.
        width: u32,
        /// The rows of the whole table.
        rows: u32,
        /// The row that this part of the table starts at.
        first_row: u32 = 0,
        /// Whether it is charged as if every index named one of its rows, not an even share.
        worst_case: bool = false,
    }

    /// Overwrites consecutive rows, from `offset`, in a part of a table.
    #[codelet(
        parameters = PARAMETERS,
        cost = "As `DynamicSlice`, for as many of the rows as the part could hold.",
        code_bytes = CODE_BYTES,
        built_in = Basis::Model,
    )]
    pub struct DynamicUpdate(dtype: DType, index: DType) {
        /// Consecutive rows of the table.
        table: InOut<[AnyType]> as dtype,
        /// A row for each that is picked.
        updates: Input<[AnyType]> as dtype,
        /// The slice's first row.
        offset: Input<AnyType> as index,
        /// The elements in a row.
        width: u32,
        /// The rows of the whole table.
        rows: u32,
        /// The row that this part of the table starts at.
        first_row: u32 = 0,
        /// The rows of the slice before this vertex's.
        skipped: u32 = 0,
        /// The rows of the slice after this vertex's.
        following: u32 = 0,
    }
}

impl Compute for ScatterAdd {
    const KIND: Kind = Kind::Supervisor;

    fn check_arguments(&self) -> Result<(), String> {
        picks::check_index_type(self.index)?;
        match SUMMED.contains(&self.dtype) {
            true => Ok(()),
            false => Err(format!("it adds f32, f16 or i32, not {}", self.dtype)),
        }
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        picks::check_rows(("table", v.table), ("updates", v.updates), v.width, Some(v.indices))
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let spec = Spec { dtype: v.dtype, index: v.index, picks: Picks::Listed };
        cost(spec, picks::load(v.table, v.updates, v.width, v.rows, v.worst_case), workers)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        let rows = Rows::listed(v.indices, v.width, v.rows);
        let mut sums = Sums::new(ScaledOperation::Add, 1.0, v.scale.unwrap_or(1.0));
        scatter(&rows, v.first_row, v.table.borrowed(), v.updates, |to, from| {
            sums.add(to, from, worker.rounding())
        })
    }
}

impl Compute for Scatter {
    const KIND: Kind = Kind::Supervisor;

    fn check_arguments(&self) -> Result<(), String> {
        picks::check_index_type(self.index)
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        picks::check_rows(("table", v.table), ("updates", v.updates), v.width, Some(v.indices))
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let spec = Spec { dtype: v.dtype, index: v.index, picks: Picks::Listed };
        cost(spec, picks::load(v.table, v.updates, v.width, v.rows, v.worst_case), workers)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        let (rows, operation) = (Rows::listed(v.indices, v.width, v.rows), v.operation);
        scatter(&rows, v.first_row, v.table.borrowed(), v.updates, |to, from| match operation {
            Combine::Replace => to.into_bytes().copy_from_slice(from.as_bytes()),
            _ if from.dtype().is_float() => operation.apply::<f32>(to, from, |x, y| x * y, worker),
            _ => operation.apply(to, from, i64::wrapping_mul, worker),
        })
    }
}

impl Compute for DynamicUpdate {
    const KIND: Kind = Kind::Supervisor;

    fn check_arguments(&self) -> Result<(), String> {
        picks::check_index_type(self.index)
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        picks::check_rows(("table", v.table), ("updates", v.updates), v.width, None)
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        let spec = Spec { dtype: v.dtype, index: v.index, picks: Picks::Slice };
        cost(spec, picks::load(v.table, v.updates, v.width, v.rows, false), workers)
    }

    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        let rows = Rows::slice(v.offset, v.width, v.rows, [v.skipped, v.following]);
        scatter(&rows, v.first_row, v.table.borrowed(), v.updates, |to, from| {
            to.into_bytes().copy_from_slice(from.as_bytes());
        })
    }
}

/// Has `write` put each update into its row, if that is held.
fn scatter(
    rows: &Rows,
    first_row: u32,
    mut table: VectorMut,
    updates: Vector,
    mut write: impl FnMut(VectorMut, Vector),
) -> Result<(), Fault> {
    let held = rows.held(first_row, table.len());
    let elements = |row: usize| row * rows.width..(row + 1) * rows.width;
    rows.for_each(updates.len(), |pick, row| {
        if held.contains(&row) {
            write(table.part(elements(row - held.start)), updates.part(elements(pick)));
        }
    })
}

/// The tile cycles for `load`.
pub fn cost(spec: Spec, load: Load, workers: u64) -> u64 {
    spec.writing(load, workers)
}

/// The codelet that `spec` names. Listed rows are added, unless they are to `combine` in another way.
pub fn codelet(spec: Spec, combine: Option<Combine>) -> Arc<dyn Codelet> {
    match (spec.picks, combine) {
        (Picks::Listed, None) => Arc::new(ScatterAdd::new(spec.dtype, spec.index)),
        (Picks::Listed, Some(combine)) => Arc::new(Scatter::new(spec.dtype, spec.index, combine)),
        (Picks::Slice, _) => Arc::new(DynamicUpdate::new(spec.dtype, spec.index)),
    }
}

/// The registry's entries.
pub fn families() -> [Family; 3] {
    [ScatterAdd::family(), Scatter::family(), DynamicUpdate::family()]
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;

    const ADD: ScatterAdd = ScatterAdd::new(DType::F32, DType::I16);
    const UPDATE: DynamicUpdate = DynamicUpdate::new(DType::F32, DType::I16);

    /// Rows 1 and 2 of a table of four, and three updates.
    fn part(codelet: &dyn Codelet) -> Harness<'_> {
        let harness = Harness::new(codelet).vector("table", &[10f32, 20.0]);
        let harness = harness.vector("updates", &[1f32, 2.0, 4.0]).state("width", &[1u32]);
        harness.state("rows", &[4u32]).state("first_row", &[1u32])
    }

    #[test]
    fn repeated_indices_all_count() {
        let mut harness = part(&ADD).vector("indices", &[2i16, 3, -2]).vector("scale", &[0.5f32]);
        harness.run().unwrap();
        assert_eq!(harness.read::<f32>("table", 0), [10.0, 22.5]);
        assert_eq!(harness.cycles(), Some(11 + 6 * (17 + 11 + 2 * 5)));
        let worst = part(&ADD).zeros("indices", 3).state("worst_case", &[true]);
        assert_eq!(worst.cycles(), Some(11 + 6 * (17 + 3 * 11)));
    }

    #[test]
    fn a_slice_overwrites_the_rows_that_are_held() {
        let mut harness = part(&UPDATE).vector("offset", &[0i16]);
        harness.run().unwrap();
        assert_eq!(harness.read::<f32>("table", 0), [2.0, 4.0]);
        let outside = Fault::IndexOutOfRange { index: 4, len: 4 };
        assert_eq!(part(&UPDATE).vector("offset", &[2i16]).run(), Err(outside));
    }
}
