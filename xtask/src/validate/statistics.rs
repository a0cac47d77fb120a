//! Errors, in per cent of the published figure.

/// Positive if ours is the larger.
pub fn error(ours: u64, theirs: u64) -> f64 {
    100.0 * (ours as f64 / theirs as f64 - 1.0)
}

/// The errors of some rows, with their signs. Any figure of none is NaN, which meets no target.
pub struct Errors(Vec<f64>);

impl FromIterator<f64> for Errors {
    fn from_iter<I: IntoIterator<Item = f64>>(errors: I) -> Self {
        Self(errors.into_iter().collect())
    }
}

impl Errors {
    pub fn median(&self) -> f64 {
        self.percentile(0.5)
    }

    pub fn ninetieth(&self) -> f64 {
        self.percentile(0.9)
    }

    pub fn worst(&self) -> f64 {
        self.percentile(1.0)
    }

    pub fn lowest(&self) -> f64 {
        self.0.iter().copied().fold(f64::NAN, f64::min)
    }

    pub fn highest(&self) -> f64 {
        self.0.iter().copied().fold(f64::NAN, f64::max)
    }

    /// Of their sizes. Between two values it is linear, as NumPy's `percentile` is.
    fn percentile(&self, share: f64) -> f64 {
        let Some(last) = self.0.len().checked_sub(1) else { return f64::NAN };
        let mut sizes = Vec::from_iter(self.0.iter().map(|error| error.abs()));
        sizes.sort_by(f64::total_cmp);
        let place = share * last as f64;
        let (below, above) = (sizes[place.floor() as usize], sizes[place.ceil() as usize]);
        below + (above - below) * place.fract()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_of_sizes_and_lie_between_rows() {
        let errors = Errors::from_iter([-10.0, 1.0, 3.0, -2.0]);
        assert_eq!([errors.median(), errors.worst()], [2.5, 10.0]);
        assert!((errors.ninetieth() - 7.9).abs() < 1e-9);
        assert_eq!([errors.lowest(), errors.highest()], [-10.0, 3.0]);
    }
}
