//! The four element-wise codelets, and the fields of their operands.

use ipusim_vertex::prelude::*;
use ipusim_vertex::{Argument, Binder, Extent, Field, FieldType, Sizer, VectorMut, Vectors};
use smallvec::SmallVec;

use super::{Arguments, Broadcast, Map};
use crate::expression::{Operand, Repeat};

const LOOPS: &str = "A single operator's loop(n) is PopLibs' figure for it, such as 3⌈n/4⌉ for an \
                     f16 sum (release 3.4's for `erf` and `gelu_erf`), and PopLibs' formulas for \
                     `gelu`, the gradients, a cast and the broadcast of a sum, difference or \
                     product are followed too. The rest is derived: `softplus`; other broadcasts, \
                     at 7 cycles a row, or 25 if it is not whole vectors; and longer expressions, \
                     at a cycle for each vector loaded or stored plus each operator's loop less \
                     its loads and stores.";

codelet! {
    /// Evaluates an expression of the `map` op for each element. An operand's type may follow
    /// `scalar` (one element), `inner` (one for each column) or `outer` (one for each row).
    /// One region, shared among all the workers.
    #[codelet(
        parameters = parameters(),
        cost = format!(
            "With l = loop(⌈n/6⌉), in tile cycles: unary 20 + 6(28 + l), in place 20 + 6(55 + l); \
             binary 11 + 6(h + l), where h is 58 in place, else 41 for f32, else 32; with a \
             scalar 11 + 6(20 + l); otherwise 11 + 6(32 + l). {LOOPS}"
        ),
        code_bytes = code_bytes(map),
        built_in = map.cost_basis(),
    )]
    pub struct Map1D(map: Arguments<false, false>) {
        /// The results.
        out: Output<[AnyType]> as (map.expression.dtype()),
        operands: Operands as map,
    }

    /// Evaluates an expression of the `map` op for each element. An operand's type may follow
    /// `scalar` (one element), `inner` (one for each column) or `outer` (one for each row).
    /// A list of regions, on one worker.
    #[codelet(
        parameters = parameters(),
        cost = format!(
            "In worker cycles: unary 20 + Σ loop(n); binary 5 + Σ loop(n), in place 20 + Σ \
             loop(n); with a scalar 20 + Σ (28 + loop(n)); otherwise 5 + Σ (6 + loop(n)). {LOOPS}"
        ),
        code_bytes = code_bytes(map),
        built_in = map.cost_basis(),
    )]
    pub struct Map2D(map: Arguments<true, false>) {
        /// The results.
        out: Vec<Output<[AnyType]>> as (map.expression.dtype()),
        operands: Operands as map,
    }

    /// Evaluates an expression of the `map` op for each element. An operand's type may follow
    /// `scalar` (one element), `inner` (one for each column) or `outer` (one for each row).
    /// It goes along one row after another. One region, shared among all the workers.
    #[codelet(
        parameters = parameters(),
        cost = format!(
            "As `Map1D`, but R rows of C elements take 11 + 6(15 + w) tile cycles, or 11 + \
             6(32 + w) for a longer expression. w is the less of ⌈R/6⌉(h + loop(C)) and R(h + \
             loop(⌈C/6⌉)), and h is the start of a row. {LOOPS}"
        ),
        code_bytes = code_bytes(map),
        built_in = map.cost_basis(),
    )]
    pub struct MapRows1D(map: Arguments<false, true>) {
        /// The results.
        out: Output<[AnyType]> as (map.expression.dtype()),
        operands: Operands as map,
    }

    /// Evaluates an expression of the `map` op for each element. An operand's type may follow
    /// `scalar` (one element), `inner` (one for each column) or `outer` (one for each row).
    /// It goes along one row after another. A list of regions, on one worker.
    #[codelet(
        parameters = parameters(),
        cost = format!(
            "As `Map2D`, but a region of R rows of C elements takes 28 + (R − 1)h + R loop(C) \
             worker cycles, or 22 fewer for a longer expression. h is the start of a row. {LOOPS}"
        ),
        code_bytes = code_bytes(map),
        built_in = map.cost_basis(),
    )]
    pub struct MapRows2D(map: Arguments<true, true>) {
        /// The results.
        out: Vec<Output<[AnyType]>> as (map.expression.dtype()),
        operands: Operands as map,
    }
}

impl Compute for Map1D {
    const KIND: Kind = Kind::Supervisor;

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        check(v.map.value(), &v.out, &v.operands)
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        cycles(v.map.value(), &v.out, &v.operands, workers)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        evaluate(v.map, [v.out.borrowed()], &v.operands, worker)
    }
}

impl Compute for Map2D {
    fn check(v: &Sizes<Self>) -> Result<(), String> {
        check(v.map.value(), &v.out, &v.operands)
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        cycles(v.map.value(), &v.out, &v.operands, workers)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        evaluate(v.map, v.out.iter_mut(), &v.operands, worker)
    }
}

impl Compute for MapRows1D {
    const KIND: Kind = Kind::Supervisor;

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        check(v.map.value(), &v.out, &v.operands)
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        cycles(v.map.value(), &v.out, &v.operands, workers)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        evaluate(v.map, [v.out.borrowed()], &v.operands, worker)
    }
}

impl Compute for MapRows2D {
    fn check(v: &Sizes<Self>) -> Result<(), String> {
        check(v.map.value(), &v.out, &v.operands)
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        cycles(v.map.value(), &v.out, &v.operands, workers)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        evaluate(v.map, v.out.iter_mut(), &v.operands, worker)
    }
}

fn parameters() -> Vec<(&'static str, &'static str)> {
    let examples = Arguments::<false, false>::EXAMPLES.iter().copied();
    ["expression", "operands", "out type", "in place"].into_iter().zip(examples).collect()
}

fn code_bytes(map: &Map) -> u32 {
    const BYTES_PER_STEP: u32 = 24;
    ipusim_vertex::Signature::SHORT_LOOP_BYTES
        + BYTES_PER_STEP * map.expression.steps().len() as u32
}

/// The fields `_1`, `_2`, …, one for each operand of the expression.
pub struct Operands;

/// The runs of one operand. Most vertices have few operands and runs, and then need no heap.
type Runs = SmallVec<[Extent; 2]>;

impl FieldType for Operands {
    type With<'a> = &'a Map;
    type Value<'a> = SmallVec<[Vectors<'a>; 4]>;
    type Size = SmallVec<[Runs; 4]>;

    fn declare(_: &'static str, map: Self::With<'_>) -> impl Iterator<Item = Field> {
        let operands = map.expression.operands().iter().zip(&map.broadcasts).enumerate();
        operands.map(|(index, (&dtype, broadcast))| {
            let field = Field::input(format!("_{}", index + 1), dtype);
            let field = if map.list { field.list() } else { field };
            let field = match broadcast {
                Broadcast::Full => field.doc("An element for each result."),
                Broadcast::Scalar => field.scalar().doc("One element for all the results."),
                Broadcast::Inner => field.doc("An element for each column."),
                Broadcast::Outer => field.doc("An element for each row."),
            };
            if map.expression.uses(index) { field } else { field.optional() }
        })
    }

    fn size(sizer: &mut Sizer, map: Self::With<'_>) -> Self::Size {
        map.broadcasts.iter().map(|_| Runs::from_slice(sizer.extents())).collect()
    }

    #[inline]
    fn bind<'a>(binder: &mut Binder<'a>, _: &'static str, map: Self::With<'_>) -> Self::Value<'a> {
        map.broadcasts.iter().map(|_| binder.vectors()).collect()
    }
}

fn check(map: &Map, out: &impl Lens, operands: &[Runs]) -> Result<(), String> {
    for (index, broadcast) in map.used().filter(|used| used.1 != Broadcast::Scalar) {
        let runs = &operands[index][..];
        let fits = |(len, out): (u64, u64)| match broadcast {
            Broadcast::Full => len == out,
            _ => out.is_multiple_of(len),
        };
        let misfit = runs.lens().zip(out.lens()).find(|&lens| !fits(lens));
        if misfit.is_none() && runs.len() == out.lens().len() {
            continue;
        }
        let name = format!("_{}", index + 1);
        return match misfit {
            Some((len, out)) if broadcast != Broadcast::Full => {
                Err(format!("`{name}` has {len} elements, which do not divide the {out} of `out`"))
            }
            _ => same_lens((&name, runs), ("out", out)),
        };
    }
    Ok(())
}

fn cycles(map: &Map, out: &impl Lens, operands: &[Runs], workers: u64) -> u64 {
    let operand_len = |region: usize| move |index: usize| operands[index][region].len;
    map.cost(out.lens().enumerate().map(|(region, len)| (len, operand_len(region))), workers)
}

fn evaluate<'a>(
    map: &Map,
    regions: impl IntoIterator<Item = VectorMut<'a>>,
    operands: &[Vectors],
    worker: &mut Worker,
) -> Result<(), Fault> {
    if map.expression.has_non_finite_constant() {
        worker.expect_non_finite();
    }
    regions.into_iter().enumerate().try_for_each(|(region, out)| {
        let operand = |index: usize| {
            let (run, repeat) = match map.broadcasts[index] {
                Broadcast::Scalar => (0, Repeat::EachElement),
                Broadcast::Inner => (region, Repeat::Whole),
                _ => (region, Repeat::EachElement),
            };
            Operand { elements: operands[index].at(run), repeat }
        };
        map.expression.evaluate(&operand, out, worker.rounding())
    })
}
