//! `Reduce` and `ReduceScalarRegions`: any list of jobs, with any operation.
//!
//! Each entry of `out` is a job. It takes the next entry of `partials`, or as many as its number
//! in `pieces` says, and each of those holds whole rows as long as the output. The device makes a
//! pass over the rows for each block of columns, which is why these vertices are the costliest.
//! `ReduceScalarRegions` has outputs of one element, which it lets lie on any word.

use ipusim_vertex::{
    Basis, Codelet, DType, Family, Fault, Field, FieldId, Shape, Signature, Vertex,
};

use super::kernel::{Accumulator, Reducer, Rows};
use super::{OUT, Operation, PARTIALS, SCALE, Spec, VertexKind, spec};
use crate::check;

/// The table of how many entries of `partials` each job takes.
pub const PIECES: FieldId = FieldId(SCALE.0 + 1);

// Worker cycles of the assembly vertices, from PopLibs.
const ENTRY: u64 = 33;
const PER_JOB: u64 = 24;
/// Testing whether a job has a narrow block of one width.
const PER_NARROW_WIDTH: u64 = 2;
/// Fetching a piece's pointer and size, for each block.
const PER_PIECE: u64 = 10;
const PER_STORE: u64 = 2;

// Those of the compiled vertices, which do `log_add` and the logical operations.
const COMPILED_ENTRY: u64 = 23;
const COMPILED_PER_JOB: u64 = 10;
const COMPILED_PER_VECTOR: u64 = 6;
const LOG_ADD: u64 = 20;

/// The general vertex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduce(pub Spec);

/// The general vertex for jobs of one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReduceScalarRegions(pub Spec);

/// The worker cycles of either vertex. Each job is its columns, and the elements in each of its
/// pieces.
pub fn cycles<P>(spec: Spec, jobs: impl IntoIterator<Item = (u64, P)>) -> u64
where
    P: IntoIterator<Item = u64>,
{
    let jobs = jobs.into_iter();
    let combining = match spec.operation {
        Operation::LogAdd => LOG_ADD,
        Operation::LogicalAnd | Operation::LogicalOr => 1,
        _ => {
            return ENTRY
                + jobs.map(|(columns, pieces)| job_cycles(spec, columns, pieces)).sum::<u64>();
        }
    };
    let converting = u64::from(spec.input != spec.output);
    let per_vector = COMPILED_PER_VECTOR + combining + u64::from(spec.update) + converting;
    let vectors = |pieces: P| pieces.into_iter().map(|len| len.div_ceil(spec.input.vector_width()));
    let job = |(_, pieces)| COMPILED_PER_JOB + per_vector * vectors(pieces).sum::<u64>();
    COMPILED_ENTRY + jobs.map(job).sum::<u64>()
}

fn job_cycles(spec: Spec, columns: u64, pieces: impl IntoIterator<Item = u64>) -> u64 {
    let (pieces, elements) = pieces.into_iter().fold((0, 0), |(n, all), len| (n + 1, all + len));
    let rows = check::rows(elements, columns);
    // The fixed cost of a block and its cost for each row, if it is full and if it is narrow.
    let (full, narrow) = match (spec.operation.is_sum(), spec.input.is_float()) {
        (true, true) => ((7, 9), (5, 6)),
        (true, false) => ((7, 8), (5, 6)),
        (false, _) => ((4, 6), (2, 6)),
    };
    let block = |width: u64, (fixed, per_row): (u64, u64)| {
        let stores = width.min(spec.output.vector_width());
        fixed + (PER_STORE + u64::from(spec.update)) * stores + PER_PIECE * pieces + per_row * rows
    };
    let width = spec.block_width();
    let narrow_blocks = (0..width.ilog2()).map(|bit| {
        PER_NARROW_WIDTH + if columns & (1 << bit) == 0 { 0 } else { block(1 << bit, narrow) }
    });
    PER_JOB + columns / width * block(width, full) + narrow_blocks.sum::<u64>()
}

/// Each job's columns, and its entries of `partials`.
fn jobs<'a>(shape: &Shape<'a>) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> + use<'a> {
    let table = shape.table(PIECES);
    shape.lens(OUT).enumerate().scan(0, move |next, (job, columns)| {
        let first = *next;
        *next += table.get(job).map_or(1, |&pieces| pieces as usize);
        Some((columns, first..*next))
    })
}

fn signature(spec: Spec, kind: VertexKind, out_doc: &'static str) -> Signature {
    let pieces = Field::state("pieces", DType::U32).list().optional();
    let pieces = pieces.doc("How many entries of `partials` each job takes; one each if absent.");
    spec.signature(kind, ["Whole rows as long as their job's output.", out_doc], [pieces])
}

fn reduce<T: Accumulator>(spec: Spec, vertex: &mut Vertex) {
    let mut reducer = Reducer::<T>::new(spec, vertex);
    for (job, (columns, pieces)) in jobs(vertex).enumerate() {
        reducer.columns(vertex, job, pieces, |vertex, piece| {
            Rows::dense(vertex.input(PARTIALS, piece), columns as usize)
        });
    }
}

impl Codelet for Reduce {
    fn signature(&self) -> Signature {
        signature(self.0, VertexKind::General, "An entry for each job.")
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        self.0.check_scale(shape)?;
        if shape.count(PIECES) == 0 {
            check::same_count(shape, (PARTIALS, "partials"), (OUT, "out"))?;
        } else {
            check::same_count(shape, (PIECES, "pieces"), (OUT, "out"))?;
            let taken: u64 = shape.table(PIECES).iter().map(|&pieces| u64::from(pieces)).sum();
            let given = shape.count(PARTIALS) as u64;
            if taken != given {
                return Err(format!(
                    "`pieces` adds up to {taken} but `partials` has {given} entries"
                ));
            }
        }
        for (job, (columns, pieces)) in jobs(shape).enumerate() {
            for piece in &shape.extents(PARTIALS)[pieces] {
                check::whole_rows("partials", piece.len, columns)
                    .map_err(|reason| format!("{reason}, in job {job}"))?;
            }
        }
        Ok(())
    }

    fn basis(&self) -> Basis {
        Basis::Model
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let lens = |pieces: std::ops::Range<usize>| {
            shape.extents(PARTIALS)[pieces].iter().map(|piece| piece.len)
        };
        Some(cycles(self.0, jobs(shape).map(|(columns, pieces)| (columns, lens(pieces)))))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let reduce = if self.0.input.is_float() { reduce::<f32> } else { reduce::<i64> };
        reduce(self.0, vertex);
        Ok(())
    }
}

impl Codelet for ReduceScalarRegions {
    fn signature(&self) -> Signature {
        signature(self.0, VertexKind::ScalarRegions, "An entry of one element for each job.")
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        match shape.lens(OUT).find(|&len| len != 1) {
            Some(len) => Err(format!("each entry of `out` must have 1 element, not {len}")),
            None => Reduce(self.0).check(shape),
        }
    }

    fn basis(&self) -> Basis {
        Basis::Model
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        Reduce(self.0).cycles(shape)
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        Reduce(self.0).compute(vertex)
    }
}

/// The registry's entries.
pub fn families() -> [Family; 2] {
    let cost = "33 + Σ over jobs (24 + 2 log₂W + Σ over blocks (f + (2 + update) × min(width, a \
                vector of the output) + 10 × pieces + r × rows)) worker cycles. Columns go in full \
                blocks of W (sums: 8 f16, 4 f32, 1 i32; otherwise a vector), then one narrow block \
                for each set bit of the rest. (f, r) is (7, 9) for a sum's full block (i32: 7, 8) \
                and (5, 6) for its narrow ones; otherwise (4, 6) and (2, 6). `log_add` (k = 20) and \
                the logical operations (k = 1) cost 23 + Σ over jobs (10 + input vectors × (6 + k + \
                update + 1 if the type changes)). From PopLibs.";
    let general = "Combines rows of columns into one output a column, for any list of jobs.";
    let scalar = "Combines values into one output, for any list of such jobs.";
    [
        spec::family(VertexKind::General, general, Reduce).cost(cost),
        spec::family(VertexKind::ScalarRegions, scalar, ReduceScalarRegions).cost(cost),
    ]
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::DType::{F16, F32, I32};
    use ipusim_vertex::Harness;

    use super::*;
    use crate::testing::{refusal, with_runs};

    #[test]
    fn cycles_are_those_of_poplibs() {
        let cost = |operation, input, output, update| {
            cycles(Spec { operation, input, output, update }, [(7, [28; 3])])
        };
        assert_eq!(cost(Operation::Add, F32, F32, false), 430);
        assert_eq!(cost(Operation::Add, F32, F16, true), 441);
        assert_eq!(cost(Operation::Add, I32, I32, false), 1002);
        assert_eq!(cost(Operation::Max, F16, F16, false), 389);
        assert_eq!(cost(Operation::LogAdd, F32, F32, false), 1125);
    }

    #[test]
    fn jobs_that_do_not_add_up_are_refused() {
        let spec = Spec { operation: Operation::Max, input: F32, output: F32, update: false };
        let (general, scalar) = (Reduce(spec), ReduceScalarRegions(spec));
        let harness = |partials, out| {
            with_runs(with_runs(Harness::new(&general), &["partials"], partials), &["out"], out)
        };
        assert_eq!(refusal(harness(&[4, 4], &[2])), "`partials` has 2 entries but `out` has 1");
        assert!(refusal(harness(&[4], &[3])).contains("rows of 3, in job 0"));
        assert!(refusal(harness(&[4], &[0])).contains("rows of 0"));
        assert!(refusal(harness(&[4], &[2]).state("pieces", &[2u32])).contains("adds up to 2"));
        assert_eq!(refusal(harness(&[4], &[2]).zeros("scale", 1)), "`max` takes no `scale`");
        assert!(refusal(Harness::new(&scalar).zeros("out", 2)).contains("1 element, not 2"));
    }
}
