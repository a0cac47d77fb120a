//! `Map1D<expression, operands, out type, in place>` and `Map2D`: every element-wise vertex.
//!
//! The [`expression`](crate::expression) is evaluated for each element of `out`. The operands are
//! the fields `_1`, `_2`, …, and each may be shorter than `out` in the way that its [`Broadcast`]
//! says. A single operator costs what PopLibs' vertex for it does, and anything longer what one
//! fused loop would. `in place` changes the cost only.
//!
//! Not modelled: the extra cycles of a region that does not start on a whole vector, and how the
//! time of slow functions such as `sin` varies with the data.

mod cost;
mod inner;
mod rates;

use std::sync::Arc;

use ipusim_vertex::{Codelet, Family, Fault, Field, FieldId, Shape, Signature, Vertex, field_ids};

use crate::expression::{Expression, Operand, Repeat};
use crate::{Variant, arguments, check};

field_ids!(pub OUT);

/// The field of an operand, counted from 0.
pub const fn operand(index: usize) -> FieldId {
    FieldId(OUT.0 + 1 + index as u16)
}

/// How an operand's elements are matched with those of a region of `out`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Broadcast {
    /// One for each.
    Full,
    /// One element, for every region.
    Scalar,
    /// The region is whole rows as long as the operand, which is applied to each row.
    Inner,
    /// The region is as many equal rows as the operand has elements, and each row has its own.
    Outer,
}

/// What comes before an operand's type in the codelet's arguments.
const PREFIXES: [(&str, Broadcast); 3] =
    [("scalar", Broadcast::Scalar), ("inner", Broadcast::Inner), ("outer", Broadcast::Outer)];

/// An element-wise vertex.
#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    /// What it computes.
    pub expression: Arc<Expression>,
    /// One for each operand of the expression.
    pub broadcasts: Vec<Broadcast>,
    /// Whether `out` is one of the operands.
    pub in_place: bool,
    /// Whether it takes lists of regions on one worker, and not one region on them all.
    pub list: bool,
}

impl Map {
    fn variant(&self) -> Variant {
        if self.list { Variant::TwoD } else { Variant::OneD }
    }

    /// The operands that the expression reads.
    fn used(&self) -> impl Iterator<Item = (usize, Broadcast)> {
        self.broadcasts
            .iter()
            .copied()
            .enumerate()
            .filter(|&(index, _)| self.expression.uses(index))
    }
}

impl Codelet for Map {
    fn signature(&self) -> Signature {
        const BYTES_PER_STEP: u32 = 24;
        let (expression, variant) = (&self.expression, self.variant());
        let out = expression.dtype();
        let mut fields = vec![variant.regions(Field::output("out", out)).doc("The results.")];
        let mut operands = Vec::new();
        for (index, (&dtype, &broadcast)) in
            expression.operands().iter().zip(&self.broadcasts).enumerate()
        {
            let field = Field::input(format!("_{}", index + 1), dtype);
            let field = match broadcast {
                Broadcast::Full => variant.regions(field).doc("An element for each result."),
                Broadcast::Scalar => field.scalar().doc("One element for all the results."),
                Broadcast::Inner => variant.regions(field).doc("An element for each column."),
                Broadcast::Outer => variant.regions(field).doc("An element for each row."),
            };
            fields.push(if expression.uses(index) { field } else { field.optional() });
            let prefix = PREFIXES.iter().find(|prefix| prefix.1 == broadcast);
            operands.push(prefix.map_or(dtype.to_string(), |(word, _)| format!("{word} {dtype}")));
        }
        let (text, operands, in_place) = (expression.text(), operands.join(", "), self.in_place);
        let name = format!("{}<{text}, [{operands}], {out}, {in_place}>", variant.name("Map"));
        let signature = Signature::new(name, variant.kind(), fields);
        let code_bytes = signature.code_bytes + BYTES_PER_STEP * expression.steps().len() as u32;
        signature.code_bytes(code_bytes)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        for (index, broadcast) in self.used().filter(|used| used.1 != Broadcast::Scalar) {
            let field = operand(index);
            let fits = |(len, out): (u64, u64)| match broadcast {
                Broadcast::Full => len == out,
                _ => out.is_multiple_of(len),
            };
            let misfit = shape.lens(field).zip(shape.lens(OUT)).find(|&lens| !fits(lens));
            if misfit.is_none() && shape.count(field) == shape.count(OUT) {
                continue;
            }
            let name = format!("_{}", index + 1);
            return match misfit {
                Some((len, out)) if broadcast != Broadcast::Full => Err(format!(
                    "`{name}` has {len} elements, which do not divide the {out} of `out`"
                )),
                _ => check::same_lens(shape, (field, &name), (OUT, "out")),
            };
        }
        Ok(())
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        let regions = shape.lens(OUT).enumerate();
        let operand_len = |region: usize| move |index| shape.extents(operand(index))[region].len;
        Some(self.cost(regions.map(|(region, len)| (len, operand_len(region))), shape.workers()))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        if self.expression.has_non_finite_constant() {
            vertex.expect_non_finite();
        }
        let mut operands = smallvec::SmallVec::<[Option<Operand>; 8]>::new();
        operands.resize(self.broadcasts.len(), None);
        for region in 0..vertex.count(OUT) {
            for (index, broadcast) in self.used() {
                let run = if broadcast == Broadcast::Scalar { 0 } else { region };
                let repeat =
                    if broadcast == Broadcast::Inner { Repeat::Whole } else { Repeat::EachElement };
                operands[index] =
                    Some(Operand { elements: vertex.input(operand(index), run), repeat });
            }
            let ([out], rounding) = vertex.outputs([(OUT, region)]);
            let used = |index: usize| operands[index].expect("it is used");
            self.expression.evaluate(&used, out, rounding)?;
        }
        Ok(())
    }
}

fn member(given: &[&str], list: bool) -> Result<Map, String> {
    let operands = given[1].trim();
    let operands =
        operands.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(operands);
    let (mut types, mut broadcasts) = (Vec::new(), Vec::new());
    for operand in operands.trim().split_terminator(',') {
        let (broadcast, dtype) = match operand.trim().split_once(char::is_whitespace) {
            Some((prefix, dtype)) => (arguments::choice("a broadcast", prefix, &PREFIXES)?, dtype),
            None => (Broadcast::Full, operand),
        };
        types.push(arguments::dtype(dtype)?);
        broadcasts.push(broadcast);
    }
    let out = arguments::dtype(given[2])?;
    let expression = Expression::compile(given[0].trim(), &types, Some(out))
        .map_err(|error| error.message.clone())?;
    if expression.dtype() != out {
        return Err(format!("the expression gives {}, not {out}", expression.dtype()));
    }
    Ok(Map {
        expression: Arc::new(expression),
        broadcasts,
        in_place: arguments::flag(given[3])?,
        list,
    })
}

/// The registry's entries.
pub fn families() -> [Family; 2] {
    let summary = "Evaluates an expression of the `map` op for each element. An operand's type may \
                   follow `scalar` (one element), `inner` (one for each column) or `outer` (one for \
                   each row).";
    let loops = "A single operator's loop(n) is PopLibs' figure for it, such as 3⌈n/4⌉ for an f16 \
                 sum, and PopLibs' formulas for `gelu`, a cast and the broadcast of a sum, \
                 difference or product are followed too. The rest is derived: `erf`, `gelu_erf` and `softplus`; other \
                 broadcasts, at 7 cycles a row, or 25 if it is not whole vectors; and longer \
                 expressions, at a cycle for each vector loaded or stored plus each operator's loop \
                 less its loads and stores.";
    [
        (
            Variant::OneD,
            "With l = loop(⌈n/6⌉), in tile cycles: unary 20 + 6(28 + l), in place 20 + 6(55 + l); \
             binary 11 + 6(h + l), where h is 58 in place, else 41 for f32, else 32; with a scalar \
             11 + 6(20 + l); otherwise 11 + 6(32 + l).",
        ),
        (
            Variant::TwoD,
            "In worker cycles: unary 20 + Σ loop(n); binary 5 + Σ loop(n), in place 20 + Σ loop(n); \
             with a scalar 20 + Σ (28 + loop(n)); otherwise 5 + Σ (6 + loop(n)).",
        ),
    ]
    .map(|(variant, cost)| {
        Family::new(variant.name("Map"), variant.summary(summary), move |given| {
            Ok(Arc::new(member(given, variant == Variant::TwoD)?))
        })
        .parameter("expression", "relu(_1 + _2)")
        .parameter("operands", "[f16, inner f16]")
        .parameter("out type", "f16")
        .parameter("in place", "false")
        .cost(format!("{cost} {loops}"))
    })
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::{DType, Harness};

    use super::*;
    use crate::testing::{Random, elements, refusal};

    #[test]
    fn every_broadcast_matches_the_right_elements() {
        let mut random = Random::new(8);
        for _ in 0..80 {
            let dtype = random.pick(&[DType::F32, DType::F16, DType::I32]);
            let operands = format!("[{dtype}, Inner {dtype}, outer {dtype}, u8, scalar {dtype}]");
            let codelet =
                member(&["_1 + _2 * _3 - _5", &operands, dtype.name(), "false"], true).unwrap();
            let mut whole = |len| (0..len).map(|_| random.below(30) as f64).collect::<Vec<_>>();
            let scalar = whole(1);
            let mut sizes = Random::new(scalar[0] as u64);
            let mut harness = Harness::new(&codelet).elements("_5", elements(dtype, &scalar));
            let mut wanted = Vec::new();
            for (rows, columns) in [(sizes.size(), sizes.below(9)), (sizes.below(9), sizes.size())]
            {
                let [full, inner, outer] = [rows * columns, columns, rows].map(&mut whole);
                let result =
                    |i: usize| full[i] + inner[i % columns] * outer[i / columns] - scalar[0];
                wanted.push((0..full.len()).map(result).collect::<Vec<_>>());
                harness = harness.zeros("out", full.len());
                for (field, values) in [("_1", full), ("_2", inner), ("_3", outer)] {
                    harness = harness.elements(field, elements(dtype, &values));
                }
            }
            harness.run().unwrap();
            assert!(harness.cycles() > Some(0));
            assert_eq!([0, 1].map(|region| harness.get("out", region).to_f64()), *wanted);
        }
    }

    #[test]
    fn operands_that_do_not_fit_are_refused() {
        let codelet = member(&["_1 + _2", "[f32, inner f32]", "f32", "false"], false).unwrap();
        let harness = |a, b| Harness::new(&codelet).zeros("out", 6).zeros("_1", a).zeros("_2", b);
        assert_eq!(refusal(harness(3, 3)), "`_1` has 3 elements but `out` has 6");
        assert!(refusal(harness(6, 4)).contains("do not divide the 6"));
        assert!(refusal(harness(6, 0)).contains("do not divide the 6"));
        let error = member(&["_1 > 0", "f32", "f32", "false"], false).unwrap_err();
        assert_eq!(error, "the expression gives bool, not f32");
    }

    #[test]
    fn an_infinite_number_is_meant() {
        for (text, meant) in [("log(_1)", false), ("_1 - inf", true)] {
            let codelet = member(&[text, "f32", "f32", "false"], false).unwrap();
            let outcome = Harness::new(&codelet).zeros("out", 1).zeros("_1", 1).run().unwrap();
            assert_eq!(outcome.expects_non_finite, meant);
        }
    }
}
