//! What the codelets' tests share.

use ipusim_vertex::{DType, Elements, Fault, Harness};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Seeded random choices.
pub(crate) struct Random(ChaCha8Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A length that is mostly short, sometimes 0, and sometimes several blocks.
    pub fn size(&mut self) -> usize {
        let limit = self.pick(&[3, 20, 100, 1400]);
        self.below(limit)
    }

    /// Uniform values from `low` to `high`, converted to `dtype`.
    pub fn elements(&mut self, dtype: DType, len: usize, low: f64, high: f64) -> Elements {
        let values = (0..len).map(|_| match dtype {
            DType::Bool => self.below(2) as f64,
            _ => self.0.random_range(low..high),
        });
        Elements::from_f64(dtype, values)
    }
}

/// `values` as elements of `dtype`.
pub(crate) fn elements(dtype: DType, values: &[f64]) -> Elements {
    Elements::from_f64(dtype, values.iter().copied())
}

/// `harness` with a run of zeros of each of `lens` added to each of `fields`.
pub(crate) fn with_runs<'a>(harness: Harness<'a>, fields: &[&str], lens: &[usize]) -> Harness<'a> {
    let runs = fields.iter().flat_map(|field| lens.iter().map(move |&len| (field, len)));
    runs.fold(harness, |harness, (field, len)| harness.zeros(field, len))
}

/// Why the codelet refuses the vertex.
#[track_caller]
pub(crate) fn refusal(mut harness: Harness) -> String {
    match harness.run() {
        Err(Fault::Failed(reason)) => reason,
        other => panic!("the vertex was not refused: {other:?}"),
    }
}

/// The distance from 1 to the next value of the type.
pub(crate) fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F32 => 2f64.powi(-23),
        DType::F16 => 2f64.powi(-10),
        _ => 0.0,
    }
}

/// Demands that `got` is `wanted` but for rounding to `dtype` and a further `slack`.
#[track_caller]
pub(crate) fn assert_near(got: &[f64], wanted: &[f64], dtype: DType, slack: f64) {
    assert_eq!(got.len(), wanted.len());
    let least_normal = if dtype == DType::F16 { 2f64.powi(-14) } else { f32::MIN_POSITIVE.into() };
    for (index, (&got, &wanted)) in got.iter().zip(wanted).enumerate() {
        let allowed = epsilon(dtype) * wanted.abs().max(least_normal) + slack;
        let near = wanted.is_finite() && (got - wanted).abs() <= allowed;
        let same = got == wanted || (got.is_nan() && wanted.is_nan());
        assert!(near || same, "{dtype} element {index} is {got}, not {wanted}");
    }
}
