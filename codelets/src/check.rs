//! Demands on a vertex's shape that several codelets make.

use ipusim_vertex::{FieldId, Shape};

/// A field and the name to call it by in a message.
pub(crate) type Named<'a> = (FieldId, &'a str);

/// Demands that two fields have as many runs as each other.
pub(crate) fn same_count(shape: &Shape, a: Named, b: Named) -> Result<(), String> {
    let (count_a, count_b) = (shape.count(a.0), shape.count(b.0));
    if count_a == count_b {
        return Ok(());
    }
    Err(format!("`{}` has {count_a} entries but `{}` has {count_b}", a.1, b.1))
}

/// Demands that the runs of two fields pair off in length.
pub(crate) fn same_lens(shape: &Shape, a: Named, b: Named) -> Result<(), String> {
    ipusim_vertex::same_lens((a.1, shape.extents(a.0)), (b.1, shape.extents(b.0)))
}

/// The number of rows of `columns` elements in `len` elements, which must be whole.
pub(crate) fn whole_rows(name: &str, len: u64, columns: u64) -> Result<u64, String> {
    if len.is_multiple_of(columns) {
        return Ok(rows(len, columns));
    }
    Err(format!("`{name}` has {len} elements, which is not a whole number of rows of {columns}"))
}

/// The number of rows of `columns` elements in `len` elements; 0 if the rows are empty.
pub(crate) fn rows(len: u64, columns: u64) -> u64 {
    len.checked_div(columns).unwrap_or(0)
}
