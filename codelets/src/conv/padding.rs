//! Finds the NaNs that are due to padding alone.
//!
//! A plan fills out groups, channels and kernels with zeros, and the device multiplies by those as
//! by any number. So an infinity that meets one makes a NaN of a result that it is no part of.

use ipusim_vertex::Vector;

use super::kernel::Operands;

/// The zero to pad the terms of a result with. It adds to a sum what any zero does, and its sign
/// tells it from data, and from the zeros behind results that are dropped.
pub const PADDING: f32 = -0.0;

type Test = fn(f32) -> bool;

fn is_padding(value: f32) -> bool {
    value.to_bits() == PADDING.to_bits()
}

/// Whether padding made a NaN of one of `out`, which `kernel` worked out from the two operands.
pub(super) fn spreads_nan(
    operands: [&[f32]; 2],
    out: &[f32],
    kernel: &mut dyn FnMut(Operands),
) -> bool {
    if Vector::new(out).is_finite() || !operands.into_iter().flatten().copied().any(is_padding) {
        return false;
    }
    // On operands of 0 and 1, the kernel counts the products whose two factors pass two tests.
    let mut count = |tests: [Test; 2]| {
        let [input, weights] = [0, 1]
            .map(|which| Vec::from_iter(operands[which].iter().map(|&x| tests[which](x).into())));
        let mut counts = vec![0.0; out.len()];
        kernel(Operands { input: &input, weights: &weights, out: &mut counts, rounding: None });
        counts
    };
    let (is_data, is_non_finite): (Test, Test) = (|x| !is_padding(x), |x| !x.is_finite());
    let mut suspects = Vec::from_iter((0..out.len()).filter(|&at| out[at].is_nan()));
    for (one, other, must_meet) in [
        // A NaN among its own terms is reason enough.
        (f32::is_nan as Test, is_data, false),
        (is_non_finite, is_padding as Test, true),
    ] {
        if !suspects.is_empty() {
            let [first, second] = [[one, other], [other, one]].map(&mut count);
            suspects.retain(|&at| (first[at] + second[at] > 0.0) == must_meet);
        }
    }
    !suspects.is_empty()
}
