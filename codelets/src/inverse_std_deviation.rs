//! `InverseStdDeviation<mean, power, out, stable>`: the last step of a norm's statistics.
//!
//! Not modelled: the device's reciprocal square root may differ from this one in the last bit.

use ipusim_vertex::Basis;
use ipusim_vertex::DType::{F16, F32};
use ipusim_vertex::prelude::*;

/// The types of mean, power and output that the device has code for.
pub const TYPES: [[DType; 3]; 4] = [[F32; 3], [F32, F32, F16], [F16, F32, F16], [F16; 3]];

codelet! {
    /// inv_std = 1 / √((variance + eps) × scale_var), in f32. The variance is `power` if stable,
    /// else max(0, power − mean²).
    #[codelet(
        types = TYPES,
        parameters = [("mean type", "f32"), ("power type", "f32"), ("out type", "f16")],
        cost = "6 + Σ (4 + 5⌈n/2⌉) worker cycles, over regions of n elements (PopLibs).",
        code_bytes = 200,
        built_in = Basis::Model,
    )]
    pub struct InverseStdDeviation<M: Float, P: Float, O: Float>(stable: bool) {
        /// The mean of x; not read if stable.
        #[align(2 * size_of::<M>())]
        mean: Vec<Input<[M]>>,
        /// The mean of x², or if stable of (x − mean)².
        #[align(2 * size_of::<P>())]
        power: Vec<Input<[P]>>,
        /// The results.
        inv_std: Vec<Output<[O], 4>>,
        /// Added to the variance.
        eps: f32,
        /// Multiplies the sum of variance and eps.
        scale_var: f32 = 1.0,
    }
}

impl<M: Float, P: Float, O: Float> Compute for InverseStdDeviation<M, P, O> {
    fn check(v: &Sizes<Self>) -> Result<(), String> {
        same_lens(("mean", &v.mean), ("power", &v.power))?;
        same_lens(("power", &v.power), ("inv_std", &v.inv_std))
    }

    fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
        let (entry, per_region, per_pair) = (6, 4, 5);
        entry + v.inv_std.lens().map(|len| per_region + per_pair * len.div_ceil(2)).sum::<u64>()
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        for ((means, powers), results) in v.mean.iter().zip(&v.power).zip(&mut v.inv_std) {
            for ((mean, power), result) in means.iter().zip(powers).zip(results) {
                let (mean, power) = (mean.to_f32(), power.to_f32());
                // Unlike `max`, `clamp` lets a NaN through.
                let spread = (power - mean * mean).clamp(0.0, f32::INFINITY);
                let variance = if v.stable { power } else { spread };
                *result = worker.round(1.0 / ((variance + v.eps) * v.scale_var).sqrt());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::{Elements, Family, Harness};

    use super::*;
    use crate::testing::{Random, assert_near, refusal, with_runs};

    const PLAIN: InverseStdDeviation<f32, f32, f32> = InverseStdDeviation::new(false);

    fn family() -> Family {
        InverseStdDeviation::<f32, f32, f32>::family()
    }

    #[test]
    fn values_match_a_plain_loop_and_f64() {
        let mut random = Random::new(1);
        for _ in 0..60 {
            let ([mean, power, out], stable) = (random.pick(&TYPES), random.pick(&[false, true]));
            let arguments = [mean.name(), power.name(), out.name(), &stable.to_string()];
            let codelet = family().member(&arguments).unwrap();
            let len = random.size();
            let mut harness = Harness::new(&*codelet)
                .elements("mean", random.elements(mean, len, -1.0, 1.0))
                .elements("power", random.elements(power, len, 2.0, 9.0))
                .zeros("inv_std", len)
                .state("eps", &[0.25f32])
                .state("scale_var", &[1.5f32]);
            harness.run().unwrap();
            let [means, powers] = ["mean", "power"].map(|field| harness.get(field, 0).to_f64());
            let pairs = || means.iter().zip(&powers);
            let variance = |m: f32, p: f32| if stable { p } else { p - m * m };
            let twin = pairs().map(|(&m, &p)| variance(m as f32, p as f32));
            let twin = twin.map(|variance| (1.0 / ((variance + 0.25) * 1.5).sqrt()).into());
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
        let cycles = |lens: &[usize]| {
            let harness = Harness::new(&PLAIN).state("eps", &[0f32]);
            with_runs(harness, &["mean", "power", "inv_std"], lens).cycles().unwrap()
        };
        assert_eq!([cycles(&[1]), cycles(&[255]), cycles(&[2, 31, 100])], [15, 650, 353]);
    }

    #[test]
    fn unequal_lists_and_other_types_are_refused() {
        let harness = with_runs(Harness::new(&PLAIN), &["mean", "power"], &[2]).zeros("inv_std", 3);
        let harness = harness.state("eps", &[0f32]);
        assert_eq!(refusal(harness), "`power` has 2 elements but `inv_std` has 3");
        assert!(family().member(&["f32", "f16", "f32", "false"]).is_err());
    }
}
