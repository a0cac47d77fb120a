//! `Cast<from, to>`, `Cast1D` and `Cast2D`: converts elements to another type.
//!
//! To f16 and to 8-bit floats it rounds as the tile does. A float is cut towards zero and clamped to make an integer,
//! and NaN gives 0. Between integers the value is kept if it fits, and otherwise loses its high
//! bits. Anything but 0 is true.
//!
//! Not modelled: the extra cycles of a region that does not start on a whole vector.

use std::sync::Arc;

use ipusim_vertex::DType::{self, F8_143, F8_152, F16, F32};
use ipusim_vertex::prelude::*;
use ipusim_vertex::{Basis, Codelet, Family, Rounding, Vector, VectorMut, field_ids};

use crate::Variant;
use crate::block::{BLOCK, Wide, blocks};

field_ids!(pub IN, OUT);

// Cycles around the kernel, from PopLibs.
const WORKER_ENTRY: u64 = 5;
const PER_REGION: u64 = 11;
const SUPERVISOR_ENTRY: u64 = 19;
const FINDING_A_SHARE: u64 = 23;

/// The supervisor deals elements to the workers in groups of this many, or twice as many 8-bit floats.
const DEALT_TOGETHER: u64 = 4;

/// A conversion between any two types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spec {
    /// The type of `in`.
    pub from: DType,
    /// The type of `out`.
    pub to: DType,
    /// Any of the three.
    pub variant: Variant,
}

/// The worker cycles of converting `len` elements, without the kernel's set-up (PopLibs).
fn loop_cycles(from: DType, to: DType, len: u64) -> u64 {
    match (from, to) {
        // Two cycles for each four elements, then for a last two and a last one.
        (F32, F16) => 2 * (len / 4 + u64::from((len % 4).count_ones())),
        // A pair a cycle; an odd one takes two.
        (F16, F32) => len / 2 + 2 * (len % 2),
        // As above, for twice as many.
        (F16, F8_143 | F8_152) => 2 * (len / 8 + u64::from((len % 8).count_ones())),
        (F8_143 | F8_152, F16) => len / 4 + 2 * u64::from((len % 4).count_ones()),
        // One element at a time.
        _ => 2 * len,
    }
}

impl Spec {
    /// Its codelet.
    pub fn codelet(self) -> Arc<dyn Codelet> {
        match self.variant {
            Variant::Worker => Arc::new(Cast::new(self.from, self.to)),
            Variant::OneD => Arc::new(Cast1D::new(self.from, self.to)),
            Variant::TwoD => Arc::new(Cast2D::new(self.from, self.to)),
        }
    }

    /// The cost for regions of these lengths, in the unit of the variant.
    pub fn cost(self, lens: impl IntoIterator<Item = u64>, workers: u64) -> u64 {
        let lens = lens.into_iter();
        match self.variant {
            Variant::Worker => WORKER_ENTRY + self.kernel(lens.sum()),
            Variant::TwoD => WORKER_ENTRY + lens.map(|n| PER_REGION + self.kernel(n)).sum::<u64>(),
            Variant::OneD => {
                let slowest = self.slowest_share(lens.sum(), workers);
                SUPERVISOR_ENTRY + workers * (FINDING_A_SHARE + slowest)
            }
        }
    }

    fn kernel(self, len: u64) -> u64 {
        let set_up = match (self.from, self.to) {
            (F16, F8_143 | F8_152) => 22,
            (F32, F16) | (F8_143 | F8_152, F16) => 21,
            (F16, F32) => 20,
            _ => 19,
        };
        set_up + loop_cycles(self.from, self.to, len)
    }

    /// The first worker has the longest share, but the last one's ragged end can cost more.
    fn slowest_share(self, len: u64, workers: u64) -> u64 {
        let together = DEALT_TOGETHER << u32::from(self.from.is_f8() || self.to.is_f8());
        let groups = len.div_ceil(together);
        let missing = groups * together - len;
        let first = (groups.div_ceil(workers) * together).min(len);
        let last = (groups / workers).max(1) * together - missing;
        self.kernel(first).max(self.kernel(last.min(len)))
    }
}

/// Converts `from` into `to`, which has its length.
fn convert(from: Vector, to: VectorMut, rounding: &mut Rounding) {
    match (from.dtype(), to.as_vector().dtype()) {
        (from_type, to_type) if from_type == to_type && from.scale() == to.as_vector().scale() => {
            to.into_bytes().copy_from_slice(from.as_bytes())
        }
        (F32, _) => to.write_f32(from.as_slice(), rounding),
        (_, F32) => from.read_f32(to.into_slice()),
        (from_type, _) if from_type.on_host().is_float() => {
            convert_through::<f32>(from, to, rounding)
        }
        _ => convert_through::<i64>(from, to, rounding),
    }
}

fn convert_through<T: Wide>(from: Vector, mut to: VectorMut, rounding: &mut Rounding) {
    let mut buffer = [T::default(); BLOCK];
    for range in blocks(from.len(), BLOCK) {
        T::store(T::load(from.part(range.clone()), &mut buffer), to.part(range), rounding);
    }
}

const PARAMETERS: [(&str, &str); 2] = [("from type", "f32"), ("to type", "f16")];
const CODE_BYTES: u32 = 240;
const CORE: &str = "core(n) is 21 + 2⌊n/4⌋ + 2 for each set bit of n mod 4 from f32 to f16; 20 + \
                    ⌊n/2⌋ + 2(n mod 2) back; much the same for twice as many between f16 and f8; else 19 + 2n (PopLibs, whose figure for 32-bit \
                    integers is used for all other pairs).";

codelet! {
    /// Converts elements: rounded to a float type, cut towards zero and clamped from a float to an
    /// integer. One region, on one worker.
    #[codelet(
        parameters = PARAMETERS,
        cost = format!("5 + core(n) worker cycles. {CORE}"),
        code_bytes = CODE_BYTES,
        apart = [["in", "out"]],
        built_in = Basis::Model,
    )]
    pub struct Cast(from: DType, to: DType) {
        /// The elements to convert.
        r#in: Input<[AnyType]> as from,
        /// As many results.
        out: Output<[AnyType]> as to,
    }

    /// Converts elements: rounded to a float type, cut towards zero and clamped from a float to an
    /// integer. One region, shared among all the workers.
    #[codelet(
        parameters = PARAMETERS,
        cost = format!("19 + 6(23 + core(the costliest worker's share)) tile cycles. {CORE}"),
        code_bytes = CODE_BYTES,
        apart = [["in", "out"]],
        built_in = Basis::Model,
    )]
    pub struct Cast1D(from: DType, to: DType) {
        /// The elements to convert.
        r#in: Input<[AnyType]> as from,
        /// As many results.
        out: Output<[AnyType]> as to,
    }

    /// Converts elements: rounded to a float type, cut towards zero and clamped from a float to an
    /// integer. A list of regions, on one worker.
    #[codelet(
        parameters = PARAMETERS,
        cost = format!("5 + Σ (11 + core(n)) worker cycles. {CORE}"),
        code_bytes = CODE_BYTES,
        apart = [["in", "out"]],
        built_in = Basis::Model,
    )]
    pub struct Cast2D(from: DType, to: DType) {
        /// The elements to convert.
        r#in: Vec<Input<[AnyType]>> as from,
        /// As many results.
        out: Vec<Output<[AnyType]>> as to,
    }
}

impl Compute for Cast {
    fn check(v: &Sizes<Self>) -> Result<(), String> {
        same_lens(("in", &v.r#in), ("out", &v.out))
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        Spec { from: v.from, to: v.to, variant: Variant::Worker }.cost(v.out.lens(), workers)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        convert(v.r#in, v.out.borrowed(), worker.rounding());
        Ok(())
    }
}

impl Compute for Cast1D {
    const KIND: Kind = Kind::Supervisor;

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        same_lens(("in", &v.r#in), ("out", &v.out))
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        Spec { from: v.from, to: v.to, variant: Variant::OneD }.cost(v.out.lens(), workers)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        convert(v.r#in, v.out.borrowed(), worker.rounding());
        Ok(())
    }
}

impl Compute for Cast2D {
    fn check(v: &Sizes<Self>) -> Result<(), String> {
        same_lens(("in", &v.r#in), ("out", &v.out))
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        Spec { from: v.from, to: v.to, variant: Variant::TwoD }.cost(v.out.lens(), workers)
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        for (from, to) in v.r#in.iter().zip(v.out.iter_mut()) {
            convert(from, to, worker.rounding());
        }
        Ok(())
    }
}

/// The registry's entries.
pub fn families() -> [Family; 3] {
    [Cast::family(), Cast1D::family(), Cast2D::family()]
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::DType::{Bool, I8, I32, U32};
    use ipusim_vertex::{Elements, Harness};

    use super::*;
    use crate::testing::{Random, elements};

    fn cast(from: Elements, to: DType) -> (Vec<f64>, bool) {
        let (len, dtype) = (from.as_vector().len(), from.as_vector().dtype());
        let codelet = Cast2D::new(dtype, to);
        let mut harness = Harness::new(&codelet).elements("in", from).zeros("out", len);
        let overflowed = harness.run().unwrap().overflowed;
        (harness.get("out", 0).to_f64(), overflowed)
    }

    #[test]
    fn every_pair_of_types_converts_as_through_f64() {
        let mut random = Random::new(2);
        for (&from, &to) in DType::ALL.iter().flat_map(|a| DType::ALL.iter().map(move |b| (a, b))) {
            let (low, high) = if to == Bool { (-2.0, 2.0) } else { to.limits() };
            let (low, high) = (low.max(from.limits().0), high.min(from.limits().1));
            let input = random.elements(from, 700, low, high);
            let wanted = elements(to, &input.as_vector().to_f64()).as_vector().to_f64();
            assert_eq!(cast(input, to).0, wanted, "{from} to {to}");
        }
    }

    #[test]
    fn values_that_do_not_fit() {
        let floats = elements(F32, &[-1.9, 1e9, f64::NAN, f64::NEG_INFINITY]);
        assert_eq!(cast(floats, I8).0, [-1.0, 127.0, 0.0, -128.0]);
        assert_eq!(cast(elements(I32, &[-1.0]), U32).0, [f64::from(u32::MAX)]);
        assert_eq!(cast(elements(I32, &[256.0, 0.0]), Bool).0, [1.0, 0.0]);
        assert_eq!(cast(elements(I32, &[-70000.0]), F16), (vec![-65504.0], true));
        assert_eq!(cast(elements(F32, &[f64::INFINITY]), F16), (vec![f64::INFINITY], false));
    }

    #[test]
    fn cycles_are_those_of_poplibs() {
        let cost =
            |from, to, variant, lens: &[u64]| Spec { from, to, variant }.cost(lens.to_vec(), 6);
        assert_eq!(cost(F32, F16, Variant::Worker, &[101]), 78);
        assert_eq!(cost(F16, F32, Variant::TwoD, &[7, 16, 33]), 129);
        assert_eq!([23, 24, 25].map(|n| cost(F32, F16, Variant::OneD, &[n])), [307, 295, 307]);
        assert_eq!([1, 25].map(|n| cost(I32, F32, Variant::OneD, &[n])), [283, 367]);
    }
}
