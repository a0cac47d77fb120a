//! `InverseStdDeviation<mean, power, out, stable>`: the last step of a norm's statistics.
//!
//! Each element of `inv_std` is 1 / √((variance + eps) × scale_var), worked out in f32 and rounded
//! once. If `stable`, `power` is the variance already and `mean` is not read; otherwise the
//! variance is power − mean², raised to 0 if it is negative. The three lists pair off in length.
//!
//! Not modelled: the device's reciprocal square root may differ from this one in the last bit.

use std::sync::Arc;

use ipusim_vertex::DType::{self, F16, F32};
use ipusim_vertex::{Codelet, Family, Fault, Field, Kind, Shape, Signature, Vertex, field_ids};

use crate::block::{blocks, vectorised};
use crate::{arguments, check};

field_ids!(pub MEAN, POWER, INV_STD, EPS, SCALE_VAR);

/// The types of mean, power and output that the device has code for.
pub const TYPES: [(DType, DType, DType); 4] =
    [(F32, F32, F32), (F32, F32, F16), (F16, F32, F16), (F16, F16, F16)];

// Worker cycles, from PopLibs.
const ENTRY: u64 = 6;
const PER_REGION: u64 = 4;
const PER_PAIR: u64 = 5;

/// A tile seldom holds more statistics than this.
const BLOCK: usize = 64;

/// A worker vertex over lists of regions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InverseStdDeviation {
    /// The type of `mean`.
    pub mean: DType,
    /// The type of `power`.
    pub power: DType,
    /// The type of `inv_std`.
    pub out: DType,
    /// Whether `power` was taken about the mean.
    pub stable: bool,
}

/// The worker cycles for regions of these lengths.
pub fn cycles(lens: impl IntoIterator<Item = u64>) -> u64 {
    ENTRY + lens.into_iter().map(|len| PER_REGION + PER_PAIR * len.div_ceil(2)).sum::<u64>()
}

impl InverseStdDeviation {
    #[inline(always)]
    fn of(self, mean: f32, power: f32, eps: f32, scale_var: f32) -> f32 {
        let spread = power - mean * mean;
        // Unlike `max`, the comparison lets a NaN through.
        let variance = if self.stable {
            power
        } else if spread < 0.0 {
            0.0
        } else {
            spread
        };
        1.0 / ((variance + eps) * scale_var).sqrt()
    }
}

impl Codelet for InverseStdDeviation {
    fn signature(&self) -> Signature {
        let Self { mean, power, out, stable } = *self;
        let pairs =
            |name, dtype: DType| Field::input(name, dtype).list().aligned(2 * dtype.size() as u32);
        let fields = [
            pairs("mean", mean).doc("The mean of x; not read if stable."),
            pairs("power", power).doc("The mean of x², or if stable of (x − mean)²."),
            Field::output("inv_std", out).list().aligned(4).doc("The results."),
            Field::state("eps", F32).doc("Added to the variance."),
            Field::state("scale_var", F32).or(1.0).doc("Multiplies the sum of variance and eps."),
        ];
        let name = format!("InverseStdDeviation<{mean}, {power}, {out}, {stable}>");
        Signature::new(name, Kind::Worker, fields).code_bytes(200)
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        check::same_lens(shape, (MEAN, "mean"), (POWER, "power"))?;
        check::same_lens(shape, (POWER, "power"), (INV_STD, "inv_std"))
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        Some(cycles(shape.lens(INV_STD)))
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let (eps, scale_var) = (vertex.state(EPS), vertex.state(SCALE_VAR));
        let (mut means, mut values) = ([0.0; BLOCK], [0.0; BLOCK]);
        for region in 0..vertex.count(INV_STD) {
            let (mean, power) = (vertex.input(MEAN, region), vertex.input(POWER, region));
            let ([mut out], rounding) = vertex.outputs([(INV_STD, region)]);
            for range in blocks(out.len(), BLOCK) {
                let means = mean.part(range.clone()).as_f32(&mut means);
                let values = &mut values[..range.len()];
                power.part(range.clone()).read_f32(values);
                vectorised(
                    #[inline(always)]
                    || {
                        for (value, &mean) in values.iter_mut().zip(means) {
                            *value = self.of(mean, *value, eps, scale_var);
                        }
                    },
                );
                out.part(range).write_f32(values, rounding);
            }
        }
        Ok(())
    }
}

/// The registry's entry.
pub fn family() -> Family {
    let summary = "inv_std = 1 / √((variance + eps) × scale_var), in f32. The variance is `power` \
                   if stable, else max(0, power − mean²).";
    Family::new("InverseStdDeviation", summary, |given| {
        let dtype = |index: usize| arguments::dtype(given[index]);
        let (mean, power, out) = (dtype(0)?, dtype(1)?, dtype(2)?);
        if !TYPES.contains(&(mean, power, out)) {
            let known = TYPES.map(|(mean, power, out)| format!("({mean}, {power}, {out})"));
            return Err(format!("its types must be one of {}", known.join(", ")));
        }
        Ok(Arc::new(InverseStdDeviation { mean, power, out, stable: arguments::flag(given[3])? }))
    })
    .parameter("mean type", "f32")
    .parameter("power type", "f32")
    .parameter("out type", "f16")
    .parameter("stable", "false")
    .cost("6 + Σ (4 + 5⌈n/2⌉) worker cycles, over regions of n elements (PopLibs).")
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::{Elements, Harness};

    use super::*;
    use crate::testing::{Random, assert_near, refusal, with_runs};

    const PLAIN: InverseStdDeviation =
        InverseStdDeviation { mean: F32, power: F32, out: F32, stable: false };

    #[test]
    fn values_match_a_plain_loop_and_f64() {
        let mut random = Random::new(1);
        for _ in 0..60 {
            let ((mean, power, out), stable) = (random.pick(&TYPES), random.pick(&[false, true]));
            let codelet = InverseStdDeviation { mean, power, out, stable };
            let len = random.size();
            let mut harness = Harness::new(&codelet)
                .elements("mean", random.elements(mean, len, -1.0, 1.0))
                .elements("power", random.elements(power, len, 2.0, 9.0))
                .zeros("inv_std", len)
                .state("eps", &[0.25f32])
                .state("scale_var", &[1.5f32]);
            harness.run().unwrap();
            let [means, powers] = ["mean", "power"].map(|field| harness.get(field, 0).to_f64());
            let pairs = || means.iter().zip(&powers);
            let twin = pairs().map(|(&m, &p)| codelet.of(m as f32, p as f32, 0.25, 1.5).into());
            let got = harness.get("inv_std", 0).to_f64();
            assert_eq!(got, Elements::from_f64(out, twin).as_vector().to_f64());
            let variances = pairs().map(|(m, p)| if stable { *p } else { p - m * m });
            let wanted: Vec<f64> = variances.map(|v| ((v + 0.25) * 1.5).powf(-0.5)).collect();
            assert_near(&got, &wanted, out, 1e-7);
        }
    }

    #[test]
    fn only_negative_variances_are_clamped() {
        let mut harness = Harness::new(&PLAIN)
            .vector("mean", &[2.0f32, 0.0])
            .vector("power", &[1.0, f32::NAN])
            .zeros("inv_std", 2)
            .state("eps", &[0.25f32]);
        harness.run().unwrap();
        assert_near(&harness.get("inv_std", 0).to_f64(), &[2.0, f64::NAN], F32, 0.0);
    }

    #[test]
    fn cycles_are_those_of_poplibs() {
        assert_eq!([cycles([1]), cycles([255]), cycles([2, 31, 100])], [15, 650, 353]);
    }

    #[test]
    fn unequal_lists_and_other_types_are_refused() {
        let harness = with_runs(Harness::new(&PLAIN), &["mean", "power"], &[2]).zeros("inv_std", 3);
        assert_eq!(refusal(harness), "`power` has 2 elements but `inv_std` has 3");
        assert!(family().member(&["f32", "f16", "f32", "false"]).is_err());
    }
}
