//! The one rule by which work is shared among tiles or workers. It is PopLibs' rule.

use std::ops::Range;

/// `0..len` cut into near-equal parts of whole grains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    len: u64,
    grain: u64,
    parts: u64,
}

impl Split {
    /// At most `most_parts` parts of about `least` or more elements, and no more parts than it
    /// takes to keep the largest that small.
    pub fn new(len: u64, grain: u64, most_parts: u64, least: u64) -> Self {
        let grain = grain.max(1);
        let grains = len.div_ceil(grain);
        let affordable = (grains / least.div_ceil(grain).max(1)).max(1);
        let largest = grains.div_ceil(most_parts.max(1)).max(grains.div_ceil(affordable));
        Self { len, grain, parts: grains.div_ceil(largest.max(1)) }
    }

    /// The number of parts: none if there are no elements.
    pub fn count(&self) -> u64 {
        self.parts
    }

    /// The parts, in order.
    pub fn parts(self) -> impl ExactSizeIterator<Item = Range<u64>> + Clone {
        (0..self.parts as usize).map(move |part| self.start(part)..self.start(part + 1))
    }

    fn start(&self, part: usize) -> u64 {
        let grains = self.len.div_ceil(self.grain);
        let before = match grains.checked_mul(part as u64) {
            Some(product) => product / self.parts,
            None => (part as u128 * u128::from(grains) / u128::from(self.parts)) as u64,
        };
        before.saturating_mul(self.grain).min(self.len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uses_only_the_parts_that_help() {
        assert_eq!(Split::new(25088 * 8, 4, 1216, 64).count(), 1195);
        assert_eq!(Vec::from_iter(Split::new(10, 4, 6, 1).parts()), [0..4, 4..8, 8..10]);
        assert_eq!(Split::new(10, 4, 6, 8).count(), 1);
        assert_eq!(Split::new(0, 4, 6, 8).count(), 0);
    }
}
