//! Finds a thread's counters by the page of the stack that it is on.
//!
//! In a loaded library a thread-local costs a call, which would double the time of a counted loop.
//! A page of a stack belongs to one thread, so it serves as a key. Code that is deeper in the stack,
//! or whose slot another thread has, finds nothing here and uses the thread-local.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

const PAGE_BYTES: usize = 4096;
const SLOT_BITS: u32 = 10;
const NO_PAGE: usize = 0;

/// It has a cache line to itself.
#[repr(align(64))]
struct Slot {
    page: AtomicUsize,
    counters: AtomicPtr<u64>,
}

static SLOTS: [Slot; 1 << SLOT_BITS] = [const {
    Slot { page: AtomicUsize::new(NO_PAGE), counters: AtomicPtr::new(std::ptr::null_mut()) }
}; _];

#[inline(always)]
fn own_page() -> usize {
    let local = MaybeUninit::<u8>::uninit();
    (&raw const local).addr() / PAGE_BYTES
}

/// Stacks lie at even distances, which Fibonacci hashing spreads well.
#[inline(always)]
fn slot(page: usize) -> &'static Slot {
    &SLOTS[((page as u32).wrapping_mul(0x9e37_79b9) >> (u32::BITS - SLOT_BITS)) as usize]
}

/// The slots that a thread holds, until this is dropped.
pub struct Posted([Option<&'static Slot>; 2]);

impl Posted {
    /// For the caller's page and the next one down, which is its own too, or its stack's guard.
    #[inline(always)]
    pub fn new(counters: *mut u64) -> Self {
        let page = own_page();
        Self([page, page - 1].map(|page| {
            let slot = slot(page);
            slot.page.compare_exchange(NO_PAGE, page, Acquire, Relaxed).ok()?;
            slot.counters.store(counters, Relaxed);
            Some(slot)
        }))
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        self.0.iter().flatten().for_each(|slot| slot.page.store(NO_PAGE, Release));
    }
}

/// What this thread has posted, if it can be found from here.
#[cfg(any(ipusim_counting, test))]
#[inline(always)]
pub fn counters() -> Option<*mut u64> {
    let page = own_page();
    (slot(page).page.load(Relaxed) == page).then(|| slot(page).counters.load(Relaxed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_finds_its_own_counters_or_none() {
        #[inline(never)]
        fn from_deeper() -> Option<*mut u64> {
            counters()
        }
        let finds = || {
            let mut own = 0;
            let rounds = (0..10_000).filter(|_| {
                let posted = Posted::new(&raw mut own);
                let found = from_deeper();
                drop(posted);
                assert!(found.is_none_or(|found| found == &raw mut own));
                assert_eq!(from_deeper(), None);
                found.is_some()
            });
            rounds.count()
        };
        let found: usize = std::thread::scope(|scope| {
            [(); 16].map(|()| scope.spawn(finds)).map(|thread| thread.join().unwrap()).iter().sum()
        });
        assert!(found > 80_000, "{found}");
    }
}
