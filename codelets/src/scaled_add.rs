//! `ScaledAdd1D<operation, a type, b type, scale, apart>` and `ScaledAdd2D`: a ← a + scale × b.
//!
//! Floats are worked on in f32, with no fused multiply-add, and rounded once. For i32 the product
//! is cut towards zero and the sum wraps round.
//!
//! PopLibs' model charges less than the real work in two places, and both are put right: its 1D
//! form rounds a worker's share of the vectors down, and its 2D form grants the faster loop to any
//! constant scale, where the device grants it to operands that are `apart`.
//!
//! Not modelled: the extra cycles of a region that does not start on a whole vector.

use std::fmt;
use std::sync::Arc;

use ipusim_vertex::DType::{self, F16, F32, I32};
use ipusim_vertex::prelude::*;
use ipusim_vertex::{
    Basis, Binder, Codelet, Family, Field, FieldType, Rounding, Sizer, Vector, VectorMut, choice,
    field_ids,
};

use crate::block::{BLOCK, blocks};
use crate::simd::vectorised;

field_ids!(pub A, B, SCALE);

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
pub enum ScaledOperation {
    /// a + scale × b.
    Add,
    /// a − scale × b.
    Sub,
    /// scale_a × a + scale × b.
    Axpby,
}

const OPERATIONS: [(&str, ScaledOperation); 3] = [
    ("add", ScaledOperation::Add),
    ("sub", ScaledOperation::Sub),
    ("axpby", ScaledOperation::Axpby),
];

ipusim_vertex::__argument!(ScaledOperation, "add", |text| choice(
    "an operation",
    text,
    &OPERATIONS
));

impl fmt::Display for ScaledOperation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(OPERATIONS[*self as usize].0)
    }
}

/// Where a scale is kept. As the type of a field, it is the scale that an argument says so of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// In the vertex's state.
    Const,
    /// In a tensor's element.
    Tensor,
}

const SCALES: [(&str, Scale); 2] = [("const", Scale::Const), ("tensor", Scale::Tensor)];

ipusim_vertex::__argument!(Scale, "const", |text| choice("a kind of scale", text, &SCALES));

impl fmt::Display for Scale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(SCALES[*self as usize].0)
    }
}

impl FieldType for Scale {
    /// With `None` there is no such field.
    type With<'a> = Option<Self>;
    type Value<'a> = f32;
    type Size = ();

    fn declare(name: &'static str, kind: Self::With<'_>) -> impl Iterator<Item = Field> {
        kind.into_iter().map(move |kind| match kind {
            Self::Const => Field::state(name, F32).or(1.0),
            Self::Tensor => Field::input(name, F32).scalar().optional(),
        })
    }

    fn size(sizer: &mut Sizer, kind: Self::With<'_>) {
        if kind.is_some() {
            sizer.skip();
        }
    }

    #[inline]
    fn bind<'a>(
        binder: &mut Binder<'a>,
        name: &'static str,
        kind: Self::With<'_>,
    ) -> Self::Value<'a> {
        let scale = kind.and_then(|kind| match kind {
            Self::Const => Some(f32::bind(binder, name, ())),
            Self::Tensor => Option::<Input<f32>>::bind(binder, name, ()),
        });
        scale.unwrap_or(1.0)
    }
}

/// A scaled sum, in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScaledAdd {
    /// What is done.
    pub operation: ScaledOperation,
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
    /// Its codelet.
    pub fn codelet(self) -> Arc<dyn Codelet> {
        let Self { operation, a, b, apart, .. } = self;
        let kind = if self.tensor_scale { Scale::Tensor } else { Scale::Const };
        match self.list {
            true => Arc::new(ScaledAdd2D::new(operation, a, b, kind, apart)),
            false => Arc::new(ScaledAdd1D::new(operation, a, b, kind, apart)),
        }
    }

    /// Whether the device has this vertex.
    pub fn exists(self) -> bool {
        match (self.a, self.b) {
            (F32, F32) | (F16, F16) => self.tensor_scale || self.operation != ScaledOperation::Sub,
            (F32, F16) | (I32, I32) => self.operation == ScaledOperation::Add,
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
            ScaledOperation::Add if self.a == I32 => 9 - apart,
            ScaledOperation::Add => 10 - apart,
            ScaledOperation::Sub => 12,
            ScaledOperation::Axpby => 16 - 3 * apart,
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
            ScaledOperation::Add => 0,
            ScaledOperation::Sub => NEGATING_THE_SCALE,
            ScaledOperation::Axpby => FETCHING_SCALE_A * u64::from(self.tensor_scale),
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
        let least = if self.tensor_scale && self.operation != ScaledOperation::Sub { 3 } else { 2 };
        let body = STARTING_THE_LOOP * vectors.min(1) + self.per_vector().max(least) * vectors;
        PER_REGION + body + if self.a == F32 { 7 * left } else { [0, 11, 10, 17][left as usize] }
    }

    fn of(
        operation: ScaledOperation,
        [a, b]: [DType; 2],
        kind: Scale,
        apart: bool,
        list: bool,
    ) -> Self {
        Self { operation, a, b, tensor_scale: kind == Scale::Tensor, apart, list }
    }

    fn check(self) -> Result<(), String> {
        let reason = "a and b must both be f32 or f16, or for `add` f32 and f16 or both i32; and \
                      the scale of `sub` must be `tensor`";
        if self.exists() { Ok(()) } else { Err(reason.into()) }
    }
}

/// The kernel: its two scales, and room to convert its operands.
pub(crate) struct Sums {
    scales: (f32, f32),
    a: [f32; BLOCK],
    b: [f32; BLOCK],
}

impl Sums {
    pub fn new(operation: ScaledOperation, scale_a: f32, scale_b: f32) -> Self {
        let scale_b = if operation == ScaledOperation::Sub { -scale_b } else { scale_b };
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

const PARAMETERS: [(&str, &str); 4] =
    [("operation", "add"), ("a type", "f16"), ("b type", "f16"), ("scale", "const")];
const CODE_BYTES: u32 = 260;
const TERMS: &str = "A region has v whole vectors. c is 3, or 2 if apart, or 4 for mixed types. \
                     From PopLibs, without its rounding down of shares.";

codelet! {
    /// In place: a + scale × b (`add`), a − scale × b (`sub`) or scale_a × a + scale × b (`axpby`).
    /// The scales are `const` or `tensor`; `apart` says that a and b are in different memory
    /// elements. One region, shared among all the workers.
    #[codelet(
        parameters = PARAMETERS,
        cost = format!(
            "51 + 6(22 + c⌈v/6⌉) tile cycles or a few more, and up to 114 for a last part of a \
             vector; for i32 67 + 26(⌊n/3⌋ + n mod 3). {TERMS}"
        ),
        code_bytes = CODE_BYTES,
        apart = apart.then_some(["a", "b"]),
        built_in = Basis::Model,
    )]
    pub struct ScaledAdd1D(operation: ScaledOperation, a_type: DType, b_type: DType, kind: Scale, apart: bool) {
        /// The elements to add to.
        a: InOut<[AnyType]> as a_type,
        /// As many elements to scale.
        b: Input<[AnyType]> as b_type,
        /// Multiplies `b`; 1 if absent.
        scale: Scale as kind,
        /// Multiplies `a`; 1 if absent.
        scale_a: Scale as ((operation == ScaledOperation::Axpby).then_some(kind)),
    }

    /// In place: a + scale × b (`add`), a − scale × b (`sub`) or scale_a × a + scale × b (`axpby`).
    /// The scales are `const` or `tensor`; `apart` says that a and b are in different memory
    /// elements. A list of regions, on one worker.
    #[codelet(
        parameters = PARAMETERS,
        cost = format!(
            "About 10 + Σ (20 + cv) worker cycles, and up to 17 for a last part of a vector; for \
             i32 9 + Σ (7 + 5n). {TERMS}"
        ),
        code_bytes = CODE_BYTES,
        apart = apart.then_some(["a", "b"]),
        built_in = Basis::Model,
    )]
    pub struct ScaledAdd2D(operation: ScaledOperation, a_type: DType, b_type: DType, kind: Scale, apart: bool) {
        /// The elements to add to.
        a: Vec<InOut<[AnyType]>> as a_type,
        /// As many elements to scale.
        b: Vec<Input<[AnyType]>> as b_type,
        /// Multiplies `b`; 1 if absent.
        scale: Scale as kind,
        /// Multiplies `a`; 1 if absent.
        scale_a: Scale as ((operation == ScaledOperation::Axpby).then_some(kind)),
    }
}

impl Compute for ScaledAdd1D {
    const KIND: Kind = Kind::Supervisor;

    fn check_arguments(&self) -> Result<(), String> {
        ScaledAdd::of(self.operation, [self.a_type, self.b_type], self.kind, self.apart, false)
            .check()
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        same_lens(("a", &v.a), ("b", &v.b))
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        ScaledAdd::of(v.operation, [v.a_type, v.b_type], v.kind, v.apart, false)
            .cost(v.a.lens(), workers)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        Sums::new(v.operation, v.scale_a, v.scale).add(v.a.borrowed(), v.b, worker.rounding());
        Ok(())
    }
}

impl Compute for ScaledAdd2D {
    fn check_arguments(&self) -> Result<(), String> {
        ScaledAdd::of(self.operation, [self.a_type, self.b_type], self.kind, self.apart, true)
            .check()
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        same_lens(("a", &v.a), ("b", &v.b))
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        ScaledAdd::of(v.operation, [v.a_type, v.b_type], v.kind, v.apart, true)
            .cost(v.a.lens(), workers)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        let mut sums = Sums::new(v.operation, v.scale_a, v.scale);
        v.a.iter_mut().zip(v.b.iter()).for_each(|(a, b)| sums.add(a, b, worker.rounding()));
        Ok(())
    }
}

/// The registry's entries.
pub fn families() -> [Family; 2] {
    [ScaledAdd1D::family(), ScaledAdd2D::family()]
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::{Elements, Harness};

    use super::*;
    use crate::testing::{Random, assert_near};

    const PLAIN: ScaledAdd = ScaledAdd {
        operation: ScaledOperation::Add,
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
            let (codelet, len) = (codelet.codelet(), random.size());
            let operands = [a, b].map(|dtype| random.elements(dtype, len, -9.0, 9.0));
            let [xs, ys] = operands.each_ref().map(|operand| operand.as_vector().to_f64());
            let [a_elements, b_elements] = operands;
            let mut harness =
                Harness::new(&*codelet).elements("a", a_elements).elements("b", b_elements);
            let scales = [("scale", 1.3f32), ("scale_a", 0.7)];
            for &(field, scale) in &scales[..1 + usize::from(operation == ScaledOperation::Axpby)] {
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
