//! NumPy's slices.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use ipusim_diagnostic::{Result, diagnostic};

/// `start:stop:step`. Negative bounds count from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    start: Option<i64>,
    stop: Option<i64>,
    step: i64,
}

impl Slice {
    /// A slice whose missing bounds are the ends of the dimension.
    pub fn new(start: Option<i64>, stop: Option<i64>, step: i64) -> Self {
        Self { start, stop, step }
    }

    /// The first index, the number of indices and the step, in dimension `dim` of size `len`.
    pub(super) fn resolve(self, len: u64, dim: usize) -> Result<(i64, u64, i64)> {
        let len = len as i64;
        if self.step == 0 {
            return Err(diagnostic!(BadValue, "a slice has a step of 0"));
        }
        let bound = |bound: Option<i64>, missing: i64| match bound {
            None => Ok(missing),
            Some(bound) if (-len..0).contains(&bound) => Ok(bound + len),
            Some(bound) if (0..=len).contains(&bound) => Ok(bound),
            Some(bound) => Err(diagnostic!(
                BadValue,
                "the slice bound {bound} is past the end of dimension {dim}, of size {len}"
            )),
        };
        let (start, distance) = if self.step > 0 {
            let start = bound(self.start, 0)?;
            (start, bound(self.stop, len)? - start)
        } else {
            let start = bound(self.start, len)?.min(len - 1);
            (start, start - bound(self.stop, -1)?)
        };
        Ok(match (distance.max(0) as u64).div_ceil(self.step.unsigned_abs()) {
            0 => (0, 0, 1),
            // An unused step could be large enough to overflow a stride.
            1 => (start, 1, 1),
            count => (start, count, self.step),
        })
    }
}

fn bound(index: u64) -> Option<i64> {
    Some(i64::try_from(index).unwrap_or(i64::MAX))
}

impl From<Range<u64>> for Slice {
    fn from(range: Range<u64>) -> Self {
        Self::new(bound(range.start), bound(range.end), 1)
    }
}

impl From<RangeFrom<u64>> for Slice {
    fn from(range: RangeFrom<u64>) -> Self {
        Self::new(bound(range.start), None, 1)
    }
}

impl From<RangeTo<u64>> for Slice {
    fn from(range: RangeTo<u64>) -> Self {
        Self::new(None, bound(range.end), 1)
    }
}

impl From<RangeFull> for Slice {
    fn from(_: RangeFull) -> Self {
        Self::new(None, None, 1)
    }
}
