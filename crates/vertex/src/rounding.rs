//! How a tile rounds results to f16.

use half::f16;

use crate::{DType, convert, f8};

/// What a finite result past f16's range becomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
#[non_exhaustive]
pub enum F16Overflow {
    /// The greatest finite value, with the result's sign.
    #[default]
    Saturate,
    /// Not a number.
    Nan,
}

/// A worker's floating-point settings and its overflow flag.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Rounding {
    overflow: F16Overflow,
    stochastic: bool,
    overflowed: bool,
    random_state: u64,
}

impl Rounding {
    /// Rounds to nearest even, or stochastically from `stochastic_seed` if there is one.
    pub fn new(overflow: F16Overflow, stochastic_seed: Option<u64>) -> Self {
        Self {
            overflow,
            stochastic: stochastic_seed.is_some(),
            overflowed: false,
            random_state: stochastic_seed.unwrap_or(0),
        }
    }

    /// Restarts the generator that stochastic rounding and random values share.
    #[doc(hidden)]
    pub fn seed(&mut self, seed: u64) {
        self.random_state = seed;
    }

    /// Whether a finite value has been past the range of f16, or of an 8-bit float.
    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    /// Rounds one value.
    pub fn to_f16(&mut self, value: f32) -> f16 {
        let rounded = if self.stochastic { self.at_random(value) } else { f16::from_f32(value) };
        self.within_range(value, rounded)
    }

    /// Rounds each element of `from`, with the results of [`Rounding::to_f16`] in turn.
    ///
    /// # Panics
    /// If the lengths differ.
    pub fn narrow(&mut self, from: &[f32], to: &mut [f16]) {
        assert_eq!(from.len(), to.len());
        if self.stochastic || convert::narrow(from, to) {
            to.iter_mut().zip(from).for_each(|(to, &from)| *to = self.to_f16(from));
        }
    }

    /// Rounds each element to f16 and keeps it as f32: for a kernel that works in wide registers
    /// on the host where the device has narrow ones.
    pub fn round_in_place(&mut self, values: &mut [f32]) {
        let mut halves = [f16::ZERO; 256];
        for values in values.chunks_mut(halves.len()) {
            let halves = &mut halves[..values.len()];
            self.narrow(values, halves);
            convert::widen(halves, values);
        }
    }

    /// The bits of the nearest 8-bit float to `value` in a tensor of this type and scale. One past
    /// its range becomes what one past f16's does.
    #[doc(hidden)]
    #[cfg_attr(ipusim_counting, inline(never))]
    #[cfg_attr(not(ipusim_counting), inline)]
    pub fn to_f8(&mut self, value: f32, dtype: DType, scale: i8) -> u8 {
        let own = f64::from(value) * f8::power_of_two(-i32::from(scale));
        f8::nearest(dtype, own).unwrap_or_else(|greatest| {
            self.overflowed = true;
            if self.overflow == F16Overflow::Nan { f8::NAN } else { greatest }
        })
    }

    fn within_range(&mut self, value: f32, rounded: f16) -> f16 {
        if !(rounded.is_infinite() && value.is_finite()) {
            return rounded;
        }
        self.overflowed = true;
        match self.overflow {
            F16Overflow::Saturate => f16::MAX.copysign(rounded),
            F16Overflow::Nan => f16::NAN,
        }
    }

    /// Picks one of the two neighbours, each the likelier the nearer it is.
    fn at_random(&mut self, value: f32) -> f16 {
        let size = value.abs();
        let nearest = f16::from_f32(value);
        if size.is_nan() || size >= f16::MAX.to_f32() {
            return nearest;
        }
        let below = (nearest.to_bits() & 0x7fff) - u16::from(nearest.to_f32().abs() > size);
        let [low, high] = [below, below + 1].map(f16::from_bits);
        let share = (size - low.to_f32()) / (high.to_f32() - low.to_f32());
        if self.next_uniform() < share { high } else { low }.copysign(nearest)
    }

    fn next_uniform(&mut self) -> f32 {
        (self.next_bits() >> 40) as f32 / (1 << 24) as f32
    }

    /// SplitMix64 (Steele, Lea and Flood, 2014). How the device feeds its own generator into
    /// rounding is not public, so only the distribution can match.
    #[inline]
    pub(crate) fn next_bits(&mut self) -> u64 {
        self.random_state = self.random_state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = self.random_state;
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_finite_values_overflow() {
        let mut rounding = Rounding::default();
        assert_eq!(rounding.to_f16(f32::INFINITY), f16::INFINITY);
        assert!(!rounding.overflowed());
        let mut halves = [f16::ZERO; 3];
        rounding.narrow(&[-1e6, 1.0, f32::NEG_INFINITY], &mut halves);
        assert_eq!(halves, [f16::MIN, f16::ONE, f16::NEG_INFINITY]);
        assert!(rounding.overflowed());
        assert!(Rounding::new(F16Overflow::Nan, None).to_f16(1e6).is_nan());
    }

    #[test]
    fn stochastic_rounding_is_unbiased() {
        let mut rounding = Rounding::new(F16Overflow::Saturate, Some(7));
        let draws: Vec<f64> = (0..20_000).map(|_| rounding.to_f16(-2048.5).to_f64()).collect();
        assert!(draws.iter().all(|&draw| draw == -2048.0 || draw == -2050.0));
        assert!((draws.iter().sum::<f64>() / 20_000.0 + 2048.5).abs() < 0.03);
        assert_eq!(rounding.to_f16(3.0).to_f64(), 3.0);
    }
}
