//! What the indexing vertices share: their fields, and how they find the rows that are meant.

use std::sync::Arc;

use ipusim_vertex::{Codelet, DType, Family, Fault, Field, Kind, Shape, Signature, Vector, Vertex};

use super::{FOLLOWING, INDICES, PART, PICKED, ROWS, SKIPPED, TABLE, WIDTH};
use crate::block::Wide;
use crate::{arguments, check, copy};

// The entry costs are those of PopLibs' 1D binary vertex.
const SUPERVISOR: u64 = 11;
const FINDING_A_SHARE: u64 = 32;
/// Loading an index, making it local, testing it and forming two addresses (derived).
pub(super) const PER_INDEX: u64 = 7;

/// How rows are named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Picks {
    /// By an index each. A negative one counts from the end, as in NumPy.
    Listed,
    /// As a slice from one offset, which must lie wholly inside the table.
    Slice,
}

/// The arguments of an indexing vertex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    /// The type of the table.
    pub dtype: DType,
    /// The type of the indices: any integer.
    pub index: DType,
    /// How rows are named.
    pub picks: Picks,
}

impl Spec {
    /// `names` are for listed rows and for a slice.
    pub(super) fn signature(
        self,
        names: [&str; 2],
        table: Field,
        picked: Field,
        part: Field,
    ) -> Signature {
        let count = |name| Field::state(name, DType::U32);
        let indices = match self.picks {
            Picks::Listed => Field::input("indices", self.index).doc("A row of the table each."),
            Picks::Slice => {
                Field::input("offset", self.index).scalar().doc("The slice's first row.")
            }
        };
        let mut fields = vec![
            table,
            picked,
            indices,
            count("width").doc("The elements in a row."),
            count("rows").doc("The rows of the whole table."),
            part,
        ];
        if self.picks == Picks::Slice {
            fields
                .push(count("skipped").or(0.0).doc("The rows of the slice before this vertex's."));
            fields
                .push(count("following").or(0.0).doc("The rows of the slice after this vertex's."));
        }
        let name = format!("{}<{}, {}>", names[self.picks as usize], self.dtype, self.index);
        Signature::new(name, Kind::Supervisor, fields).code_bytes(300)
    }

    /// Demands whole rows, and an index for each that is picked. `names` are those of the table
    /// and of the picked rows.
    pub(super) fn check(self, shape: &Shape, names: [&str; 2]) -> Result<(), String> {
        let width = state(shape, WIDTH);
        check::whole_rows(names[0], shape.total(TABLE), width)?;
        let (rows, indices) =
            (check::whole_rows(names[1], shape.total(PICKED), width)?, shape.total(INDICES));
        if self.picks == Picks::Listed && width > 0 && rows != indices {
            return Err(format!("`{}` has {rows} rows but there are {indices} indices", names[1]));
        }
        Ok(())
    }

    /// The tile cycles of copying `count` rows that each cost `per_index` worker cycles to find.
    pub(super) fn copying(self, count: u64, width: u64, per_index: u64, workers: u64) -> u64 {
        let bytes = width * self.dtype.size();
        let align = 1 << (bytes | 8).trailing_zeros();
        let share =
            |bytes: u64| copy::run_cycles(bytes.div_ceil(workers).next_multiple_of(align), align);
        let per_worker = match self.picks {
            Picks::Slice => per_index + share(count * bytes),
            // The workers share the indices, or else each row.
            Picks::Listed => (count * (per_index + share(bytes)))
                .min(count.div_ceil(workers) * (per_index + copy::run_cycles(bytes, align))),
        };
        on_all_workers(per_worker, workers)
    }
}

/// The tile cycles of a vertex whose busiest worker spends `per_worker` cycles in its loop.
pub(super) fn on_all_workers(per_worker: u64, workers: u64) -> u64 {
    SUPERVISOR + workers * (FINDING_A_SHARE + per_worker)
}

pub(super) fn state(shape: &Shape, field: ipusim_vertex::FieldId) -> u64 {
    shape.state::<u32>(field).into()
}

/// The number of rows that are picked, and their width.
pub(super) fn picked(shape: &Shape) -> (u64, u64) {
    let width = state(shape, WIDTH);
    (check::rows(shape.total(PICKED), width), width)
}

/// The state of a part that starts at some row of the table.
pub(super) fn first_row() -> Field {
    Field::state("first_row", DType::U32)
        .or(0.0)
        .doc("The row that this part of the table starts at.")
}

/// The rows that a vertex is to pick.
pub(super) struct Rows<'a> {
    indices: Vector<'a>,
    count: usize,
    rows: i64,
    /// For a slice, how many of its rows come before the vertex's and after them.
    around: Option<[i64; 2]>,
}

impl<'a> Rows<'a> {
    pub fn new(picks: Picks, vertex: &Vertex<'a>) -> Self {
        let around = || [SKIPPED, FOLLOWING].map(|field| state(vertex, field) as i64);
        Self {
            indices: vertex.input(INDICES, 0),
            count: picked(vertex).0 as usize,
            rows: state(vertex, ROWS) as i64,
            around: (picks == Picks::Slice).then(around),
        }
    }

    /// Visits each pick with the row of the table that it names.
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize)) -> Result<(), Fault> {
        let outside = |index| Err(Fault::IndexOutOfRange { index, len: self.rows as u64 });
        let mut buffer = [0; 64];
        if let Some([skipped, following]) = self.around {
            let offset = i64::load(self.indices, &mut buffer)[0];
            let last = offset + skipped + self.count as i64 + following - 1;
            if offset < 0 || last >= self.rows {
                return outside(if (0..self.rows).contains(&offset) { last } else { offset });
            }
            (0..self.count).for_each(|pick| visit(pick, (offset + skipped) as usize + pick));
            return Ok(());
        }
        for picks in crate::block::blocks(self.count, buffer.len()) {
            for (pick, &index) in
                picks.clone().zip(i64::load(self.indices.part(picks), &mut buffer))
            {
                if !(-self.rows..self.rows).contains(&index) {
                    return outside(index);
                }
                visit(pick, (if index < 0 { index + self.rows } else { index }) as usize);
            }
        }
        Ok(())
    }
}

/// The rows of the table that a vertex holds.
pub(super) fn held_rows(shape: &Shape) -> std::ops::Range<usize> {
    let first = state(shape, PART) as usize;
    first..first + check::rows(shape.total(TABLE), state(shape, WIDTH)) as usize
}

/// The two families of one kind of vertex: for listed rows, and for a slice.
pub(super) fn families<C: Codelet + 'static>(
    names: [&str; 2],
    summaries: [&str; 2],
    costs: [&str; 2],
    member: fn(Spec) -> Result<C, String>,
) -> [Family; 2] {
    [Picks::Listed, Picks::Slice].map(|picks| {
        let which = picks as usize;
        Family::new(names[which], summaries[which], move |given| {
            let (dtype, index) = (arguments::dtype(given[0])?, arguments::integer(given[1])?);
            Ok(Arc::new(member(Spec { dtype, index, picks })?))
        })
        .parameter("type", "f16")
        .parameter("index type", "i32")
        .cost(format!(
            "Derived: 11 + 6(32 + w) tile cycles, whatever the indices. {}",
            costs[which]
        ))
    })
}
