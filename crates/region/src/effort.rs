//! A bound on the pieces that one step is cut into.
//!
//! A few words can name a view that falls into 2⁴⁰ pieces, and only cutting it can tell. The cutting
//! is done in callbacks many levels deep, so the bound unwinds through them, which costs nothing
//! until it is passed.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use ipusim_diagnostic::{Result, diagnostic};

const MAX_PIECES: u64 = 64_000_000;
/// Fewer jobs than this are not worth sampling.
const FEWEST_FORESEEN: usize = 256;
const SAMPLES: u64 = 32;

thread_local! {
    /// What this thread may still spend. Outside [`bounded`] there is no limit.
    static ALLOWANCE: Cell<Option<u64>> = const { Cell::new(None) };
    static SPENT: Cell<u64> = const { Cell::new(0) };
}

struct Spent;

/// Does `work`, unless it takes too many pieces on this thread. Whatever it was changing is then
/// left half done, and must not be built on. A call inside it has an allowance of its own.
pub fn bounded<T>(work: impl FnOnce() -> T) -> Result<T> {
    let outer = ALLOWANCE.replace(Some(MAX_PIECES));
    let outcome = catch_unwind(AssertUnwindSafe(work));
    let left = ALLOWANCE.replace(outer).unwrap_or(MAX_PIECES);
    SPENT.set(SPENT.get() + (MAX_PIECES - left));
    outcome.map_err(|cause| {
        if !cause.is::<Spent>() {
            resume_unwind(cause);
        }
        diagnostic!(Limit, "the data would be cut into more than {MAX_PIECES} pieces in one step")
            .with_help("use smaller tensors, or layouts that agree with how they are viewed")
    })
}

/// Whether this thread is inside [`bounded`].
pub fn is_bounded() -> bool {
    ALLOWANCE.get().is_some()
}

/// The pieces of all the [`bounded`] calls that have ended on this thread: a measure of effort
/// that, unlike time, a test can rely on.
pub fn pieces_spent() -> u64 {
    SPENT.get()
}

/// Counts pieces that are about to be made against the [`bounded`] call round it, if any.
#[inline]
pub fn spend(pieces: u64) {
    if let Some(allowance) = ALLOWANCE.get() {
        match allowance.checked_sub(pieces) {
            None => give_up(),
            left => ALLOWANCE.set(left),
        }
    }
}

/// Gives up at once if `jobs` that are all as costly as the cheapest of a scattered sample would
/// pass the bound. `cut` makes the pieces of one job, by its number, and drops them.
pub fn foresee(jobs: usize, mut cut: impl FnMut(usize)) {
    let Some(allowance) = ALLOWANCE.get().filter(|_| jobs >= FEWEST_FORESEEN) else { return };
    let is_too_costly = |sample: u64| {
        // Even steps could fall in with a period of the layout, so the bits are stirred.
        let stirred = (0..3).fold(sample, |x, _| (x ^ x >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        cut(((u128::from(stirred) * jobs as u128) >> 64) as usize);
        let left = ALLOWANCE.replace(Some(allowance)).unwrap_or(allowance);
        allowance - left > allowance / jobs as u64
    };
    if (1..=SAMPLES).all(is_too_costly) {
        give_up();
    }
}

#[cold]
fn give_up() -> ! {
    resume_unwind(Box::new(Spent))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pattern;

    #[test]
    fn each_call_has_its_own_allowance() {
        let cut = || Pattern::run([0], 10).clip(0, 2..5, &mut drop);
        let nearly_all = |then: &dyn Fn()| bounded(|| (spend(MAX_PIECES - 1), then())).is_ok();
        assert!(nearly_all(&cut));
        assert!(!nearly_all(&|| (0..2).for_each(|_| cut())));
        assert!(nearly_all(&|| assert!(nearly_all(&cut))));
        assert!(!nearly_all(&|| (bounded(cut).unwrap(), spend(2)).1));
        spend(u64::MAX);
    }

    #[test]
    fn only_jobs_that_are_costly_throughout_are_foreseen() {
        let passes = |cost: &dyn Fn(usize) -> u64| {
            bounded(|| (foresee(1000, |job| spend(cost(job))), spend(MAX_PIECES))).is_ok()
        };
        let share = MAX_PIECES / 1000;
        assert!(passes(&|_| share));
        assert!(!passes(&|_| share + 1));
        for period in 2..100 {
            assert!(passes(&|job| if job % period == 0 { share * period as u64 } else { 0 }));
        }
    }

    #[test]
    #[should_panic = "a fault"]
    fn a_panic_is_not_taken_for_the_limit() {
        let _ = bounded(|| panic!("a fault"));
    }
}
