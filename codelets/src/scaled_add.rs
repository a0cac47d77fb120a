//! `ScaledAdd1D<operation, a type, b type, scale, apart>` and `ScaledAdd2D`: a ← a + scale × b.
//!
//! Floats are worked on in f32, with no fused multiply-add, and rounded once. For i32 the product
//! is cut towards zero and the sum wraps round.
//!
//! PopLibs' model charges less than the real work in two places, and both are put right: its 1D
//! form rounds a worker's share of the vectors down, and its 2D form grants the faster loop to any
//! constant scale, where the device grants it to operands that are `apart`.
//!
//! Not modelled: whether `a` and `b` really lie in different memory elements when `apart` says so,
//! and the extra cycles of a region that does not start on a whole vector.

use std::sync::Arc;

use ipusim_vertex::DType::{self, F16, F32, I32};
use ipusim_vertex::{
    Codelet, Family, Fault, Field, FieldId, Rounding, Shape, Signature, Vector, VectorMut, Vertex,
    field_ids,
};

use crate::block::{BLOCK, blocks, vectorised};
use crate::{Variant, arguments, check};

field_ids!(pub A, B, SCALE, SCALE_A);

// From PopLibs. Tile cycles of the 1D form's supervisor:
const SUPERVISOR: u64 = 51;
const SUPERVISOR_I32: u64 = 67;
const SHARING_A_TAIL: u64 = 6;
const FETCHING_A_SCALE: u64 = 6;
const NEGATING_THE_SCALE: u64 = 7;
const FETCHING_SCALE_A: u64 = 12;
/// For three integers, or for each that is left over.
const PER_I32_ROUND: u64 = 26;
// Worker cycles:
const FINDING_A_SHARE: u64 = 19;
const FIRST_VECTOR: u64 = 6;
const PER_REGION: u64 = 15;
const STARTING_THE_LOOP: u64 = 5;
const PER_I32_REGION: u64 = 7;
const PER_I32: u64 = 5;

/// What is done with the scaled operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// a + scale × b.
    Add,
    /// a − scale × b.
    Sub,
    /// scale_a × a + scale × b.
    Axpby,
}

const OPERATIONS: [(&str, Operation); 3] =
    [("add", Operation::Add), ("sub", Operation::Sub), ("axpby", Operation::Axpby)];

/// A scaled sum, in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScaledAdd {
    /// What is done.
    pub operation: Operation,
    /// The type of `a`.
    pub a: DType,
    /// The type of `b`.
    pub b: DType,
    /// Whether the scales are elements of tensors, and not state.
    pub tensor_scale: bool,
    /// Whether `a` and `b` are in different memory elements, so that both load in one cycle.
    pub apart: bool,
    /// Whether it takes lists of regions on one worker, and not one region on them all.
    pub list: bool,
}

impl ScaledAdd {
    /// Whether the device has this vertex.
    pub fn exists(self) -> bool {
        match (self.a, self.b) {
            (F32, F32) | (F16, F16) => self.tensor_scale || self.operation != Operation::Sub,
            (F32, F16) | (I32, I32) => self.operation == Operation::Add,
            _ => false,
        }
    }

    /// The cost for regions of these lengths, in the unit of the vertex.
    pub fn cost(self, lens: impl IntoIterator<Item = u64>, workers: u64) -> u64 {
        let (lens, apart) = (lens.into_iter(), u64::from(self.apart));
        if !self.list {
            return self.shared(lens.sum(), workers);
        }
        let entry = match self.operation {
            Operation::Add if self.a == I32 => 9 - apart,
            Operation::Add => 10 - apart,
            Operation::Sub => 12,
            Operation::Axpby => 16 - 3 * apart,
        };
        entry + lens.map(|len| self.listed(len)).sum::<u64>()
    }

    fn per_vector(self) -> u64 {
        if self.a != self.b { 4 } else { 3 - u64::from(self.apart) }
    }

    fn shared(self, len: u64, workers: u64) -> u64 {
        let fetching = FETCHING_A_SCALE * u64::from(self.tensor_scale);
        if self.a == I32 {
            return SUPERVISOR_I32 + fetching + PER_I32_ROUND * (len / 3 + len % 3);
        }
        let (vectors, left) = (len / self.a.vector_width(), len % self.a.vector_width());
        let preparing = match self.operation {
            Operation::Add => 0,
            Operation::Sub => NEGATING_THE_SCALE,
            Operation::Axpby => FETCHING_SCALE_A * u64::from(self.tensor_scale),
        };
        let further = vectors.div_ceil(workers).checked_sub(1);
        let body = further.map_or(0, |further| FIRST_VECTOR + self.per_vector() * further);
        let tail = if self.a == F32 { 8 * left } else { [0, 5, 12, 18][left as usize] };
        let supervisor = SUPERVISOR + SHARING_A_TAIL * left.min(1) + fetching + preparing;
        supervisor + workers * (FINDING_A_SHARE + body + tail)
    }

    fn listed(self, len: u64) -> u64 {
        if self.a == I32 {
            return PER_I32_REGION + PER_I32 * len;
        }
        let (vectors, left) = (len / self.a.vector_width(), len % self.a.vector_width());
        // But for subtraction, PopLibs never grants the faster loop to a scale that is a tensor.
        let least = if self.tensor_scale && self.operation != Operation::Sub { 3 } else { 2 };
        let body = STARTING_THE_LOOP * vectors.min(1) + self.per_vector().max(least) * vectors;
        PER_REGION + body + if self.a == F32 { 7 * left } else { [0, 11, 10, 17][left as usize] }
    }

    fn scale(self, vertex: &Vertex, field: FieldId) -> f32 {
        if self.tensor_scale { scale_or_one(vertex, field) } else { vertex.state(field) }
    }

    fn variant(self) -> Variant {
        if self.list { Variant::TwoD } else { Variant::OneD }
    }
}

/// The value of an optional scalar input.
pub(crate) fn scale_or_one(vertex: &Vertex, field: FieldId) -> f32 {
    vertex.inputs(field).next().map_or(1.0, |scale| scale.as_slice()[0])
}

/// The kernel: its two scales, and room to convert its operands.
pub(crate) struct Sums {
    scales: (f32, f32),
    a: [f32; BLOCK],
    b: [f32; BLOCK],
}

impl Sums {
    pub fn new(scale_a: f32, scale_b: f32) -> Self {
        Self { scales: (scale_a, scale_b), a: [0.0; BLOCK], b: [0.0; BLOCK] }
    }

    pub fn add(&mut self, mut a: VectorMut, b: Vector, rounding: &mut Rounding) {
        let (scale_a, scale_b) = self.scales;
        if b.dtype() == I32 {
            for (a, &b) in a.into_slice::<i32>().iter_mut().zip(b.as_slice::<i32>()) {
                *a = a.wrapping_add((f64::from(scale_b) * f64::from(b)) as i64 as i32);
            }
            return;
        }
        for range in blocks(a.len(), BLOCK) {
            let (sums, a) = (&mut self.a[..range.len()], a.part(range.clone()));
            a.as_vector().read_f32(sums);
            let b = b.part(range).as_f32(&mut self.b);
            vectorised(
                #[inline(always)]
                || sums.iter_mut().zip(b).for_each(|(a, b)| *a = scale_a * *a + scale_b * b),
            );
            a.write_f32(sums, rounding);
        }
    }
}

impl Codelet for ScaledAdd {
    fn signature(&self) -> Signature {
        let (Self { a, b, apart, .. }, variant) = (*self, self.variant());
        let scale = |name| match self.tensor_scale {
            true => Field::input(name, F32).scalar().optional(),
            false => Field::state(name, F32).or(1.0),
        };
        let mut fields = vec![
            variant.regions(Field::in_out("a", a)).doc("The elements to add to."),
            variant.regions(Field::input("b", b)).doc("As many elements to scale."),
            scale("scale").doc("Multiplies `b`; 1 if absent."),
        ];
        if self.operation == Operation::Axpby {
            fields.push(scale("scale_a").doc("Multiplies `a`; 1 if absent."));
        }
        let operation = OPERATIONS[self.operation as usize].0;
        let scale = if self.tensor_scale { "tensor" } else { "const" };
        let name =
            format!("{}<{operation}, {a}, {b}, {scale}, {apart}>", variant.name("ScaledAdd"));
        Signature::new(name, variant.kind(), fields).code_bytes(260)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        check::same_lens(shape, (A, "a"), (B, "b"))
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        Some(self.cost(shape.lens(A), shape.workers()))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let (scale_a, scale) = match (self.operation, self.scale(vertex, SCALE)) {
            (Operation::Add, scale) => (1.0, scale),
            (Operation::Sub, scale) => (1.0, -scale),
            (Operation::Axpby, scale) => (self.scale(vertex, SCALE_A), scale),
        };
        let mut sums = Sums::new(scale_a, scale);
        for region in 0..vertex.count(A) {
            let b = vertex.input(B, region);
            let ([a], rounding) = vertex.outputs([(A, region)]);
            sums.add(a, b, rounding);
        }
        Ok(())
    }
}

/// The registry's entries.
pub fn families() -> [Family; 2] {
    let summary = "In place: a + scale × b (`add`), a − scale × b (`sub`) or scale_a × a + scale × b \
                   (`axpby`). The scales are `const` or `tensor`; `apart` says that a and b are in \
                   different memory elements.";
    let terms = "A region has v whole vectors. c is 3, or 2 if apart, or 4 for mixed types. From \
                 PopLibs, without its rounding down of shares.";
    [
        (
            Variant::OneD,
            "51 + 6(22 + c⌈v/6⌉) tile cycles or a few more, and up to 114 for a last part of a \
             vector; for i32 67 + 26(⌊n/3⌋ + n mod 3).",
        ),
        (
            Variant::TwoD,
            "About 10 + Σ (20 + cv) worker cycles, and up to 17 for a last part of a vector; for i32 \
             9 + Σ (7 + 5n).",
        ),
    ]
    .map(|(variant, cost)| {
        Family::new(variant.name("ScaledAdd"), variant.summary(summary), move |given| {
            let codelet = ScaledAdd {
                operation: arguments::choice("an operation", given[0], &OPERATIONS)?,
                a: arguments::dtype(given[1])?,
                b: arguments::dtype(given[2])?,
                tensor_scale: arguments::choice("a kind of scale", given[3], &[("const", false), ("tensor", true)])?,
                apart: arguments::flag(given[4])?,
                list: variant == Variant::TwoD,
            };
            if !codelet.exists() {
                return Err("a and b must both be f32 or f16, or for `add` f32 and f16 or both i32; \
                            and the scale of `sub` must be `tensor`".into());
            }
            Ok(Arc::new(codelet))
        })
        .parameter("operation", "add")
        .parameter("a type", "f16")
        .parameter("b type", "f16")
        .parameter("scale", "const")
        .parameter("apart", "false")
        .cost(format!("{cost} {terms}"))
    })
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::{Elements, Harness};

    use super::*;
    use crate::testing::{Random, assert_near};

    const PLAIN: ScaledAdd = ScaledAdd {
        operation: Operation::Add,
        a: F16,
        b: F16,
        tensor_scale: false,
        apart: false,
        list: false,
    };

    #[test]
    fn values_match_a_plain_loop_and_f64() {
        let mut random = Random::new(9);
        for _ in 0..200 {
            let (a, b) = random.pick(&[(F32, F32), (F16, F16), (F32, F16), (I32, I32)]);
            let (operation, tensor_scale) =
                (random.pick(&OPERATIONS).1, random.pick(&[false, true]));
            let codelet = ScaledAdd { operation, a, b, tensor_scale, ..PLAIN };
            if !codelet.exists() {
                continue;
            }
            let len = random.size();
            let operands = [a, b].map(|dtype| random.elements(dtype, len, -9.0, 9.0));
            let [xs, ys] = operands.each_ref().map(|operand| operand.as_vector().to_f64());
            let [a_elements, b_elements] = operands;
            let mut harness =
                Harness::new(&codelet).elements("a", a_elements).elements("b", b_elements);
            let scales = [("scale", 1.3f32), ("scale_a", 0.7)];
            for &(field, scale) in &scales[..1 + usize::from(operation == Operation::Axpby)] {
                harness = if tensor_scale {
                    harness.vector(field, &[scale])
                } else {
                    harness.state(field, &[scale])
                };
            }
            harness.run().unwrap();
            let (s, t) = [(1.0f32, 1.3f32), (1.0, -1.3), (0.7, 1.3)][operation as usize];
            let (got, pairs) = (harness.get("a", 0).to_f64(), || xs.iter().zip(&ys));
            let product =
                |y: f64| if a == I32 { (f64::from(t) * y).trunc() } else { f64::from(t) * y };
            let wanted: Vec<_> = pairs().map(|(x, &y)| f64::from(s) * x + product(y)).collect();
            assert_near(&got, &wanted, a, 2e-6);
            if a != I32 {
                let twin = pairs().map(|(&x, &y)| (s * x as f32 + t * y as f32).into());
                assert_eq!(got, Elements::from_f64(a, twin).as_vector().to_f64());
            }
        }
    }

    #[test]
    fn cycles_are_those_of_poplibs() {
        assert_eq!([3, 48].map(|len| PLAIN.cost([len], 6)), [279, 219]);
        assert_eq!(ScaledAdd { tensor_scale: true, list: true, ..PLAIN }.cost([10, 7, 32], 6), 130);
        assert_eq!(ScaledAdd { a: I32, b: I32, ..PLAIN }.cost([100], 6), 951);
    }

    #[test]
    fn no_vector_goes_uncharged() {
        assert_eq!(PLAIN.cost([52], 6), PLAIN.cost([72], 6));
        let listed = |len| ScaledAdd { list: true, ..PLAIN }.cost([len], 6);
        assert_eq!(listed(68) - listed(64), 3);
    }
}
