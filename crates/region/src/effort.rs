//! A bound on the pieces that one step is cut into.
//!
//! A few words can name a view that falls into 2⁴⁰ pieces, and only cutting it can tell. The cutting
//! is done in callbacks many levels deep, so the bound unwinds through them, which costs nothing
//! until it is passed.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ipusim_diagnostic::{Result, diagnostic};
use rayon::prelude::*;

const MAX_PIECES: u64 = 64_000_000;
/// Fewer jobs than this are not worth sampling.
const FEWEST_FORESEEN: usize = 256;
const SAMPLES: u64 = 32;
/// Enough that no thread waits long for another at the end.
const PARTS_A_THREAD: usize = 4;

thread_local! {
    /// What this thread may still spend. Outside [`bounded`] there is no limit.
    static ALLOWANCE: Cell<Option<u64>> = const { Cell::new(None) };
    static SPENT: Cell<u64> = const { Cell::new(0) };
}

struct Spent;

/// Does `work`, unless it takes too many pieces on this thread. Whatever it was changing is then
/// left half done, and must not be built on. A call inside it has an allowance of its own.
pub fn bounded<T>(work: impl FnOnce() -> T) -> Result<T> {
    bounded_with_others(1, work).ok_or_else(|| {
        diagnostic!(Limit, "the data would be cut into more than {MAX_PIECES} pieces in one step")
            .with_help("use smaller tensors, or layouts that agree with how they are viewed")
    })
}

/// As [`bounded`], for one of so many `steps` that share an allowance since they are made at once.
pub fn bounded_with_others<T>(steps: usize, work: impl FnOnce() -> T) -> Option<T> {
    let (outcome, spent) = within(Some(MAX_PIECES / steps.max(1) as u64), work);
    SPENT.set(SPENT.get() + spent);
    outcome
}

/// The result of `work` unless it passed `allowance`, and what it spent of that.
fn within<T>(allowance: Option<u64>, work: impl FnOnce() -> T) -> (Option<T>, u64) {
    let outer = ALLOWANCE.replace(allowance);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    let spent = allowance.zip(ALLOWANCE.replace(outer)).map_or(0, |(all, left)| all - left);
    match outcome {
        Err(cause) if !cause.is::<Spent>() => resume_unwind(cause),
        outcome => (outcome.ok(), spent),
    }
}

/// Cuts `0..jobs` into parts of `least` or more, and does those on all the threads. Their pieces
/// count as this thread's. How they are cut depends on the number of threads.
pub fn in_parts<T: Send>(
    jobs: usize,
    least: usize,
    part: impl Fn(Range<usize>) -> T + Sync,
) -> Vec<T> {
    let count = part_count(jobs / least.max(1));
    if count == 1 {
        return vec![part(0..jobs)];
    }
    let (allowance, spent) = (ALLOWANCE.get(), AtomicU64::new(0));
    let results = Vec::from_iter((0..count).map(|_| std::sync::Mutex::new(None)));
    on_all_threads(count, &|number| {
        let left = allowance.map(|all| all.saturating_sub(spent.load(Relaxed)));
        let (result, own) =
            within(left, || part(number * jobs / count..(number + 1) * jobs / count));
        spent.fetch_add(if result.is_some() { own } else { MAX_PIECES + 1 }, Relaxed);
        *results[number].lock().expect("only this part has it") = result;
    });
    spend(spent.into_inner());
    let results = results.into_iter().map(|result| result.into_inner().ok().flatten());
    results.map(|result| result.expect("the allowance was enough")).collect()
}

fn part_count(most: usize) -> usize {
    // Asking for the threads would start them.
    match most > 1 && rayon::current_num_threads() > 1 {
        true => most.min(PARTS_A_THREAD * rayon::current_num_threads()),
        false => 1,
    }
}

/// Not generic, so that rayon's machinery is compiled once.
fn on_all_threads(count: usize, part: &(dyn Fn(usize) + Sync)) {
    (0..count).into_par_iter().with_max_len(1).for_each(part);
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
    fn parts_share_the_allowance_of_their_caller() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        let jobs = |each: u64| {
            let part = |jobs: Range<usize>| Vec::from_iter(jobs.inspect(|_| spend(each)));
            pool.install(|| bounded(|| in_parts(100, 7, part)).ok())
        };
        let parts = jobs(MAX_PIECES / 100).unwrap();
        assert!(parts.len() > 1 && parts.iter().all(|part| part.len() >= 7));
        assert_eq!(parts.concat(), Vec::from_iter(0..100));
        assert_eq!(jobs(MAX_PIECES / 100 + 1), None);
        assert_eq!(jobs(MAX_PIECES + 1), None);
        assert_eq!(bounded_with_others(4, || spend(MAX_PIECES / 4 + 1)), None);
    }

    #[test]
    #[should_panic = "a fault"]
    fn a_panic_is_not_taken_for_the_limit() {
        let _ = bounded(|| panic!("a fault"));
    }
}
