//! What each thread is running, and the thread that looks on.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};
use std::{fmt, io, ptr, thread};

use ipusim_diagnostic::Diagnostic;

use crate::os;

const POLL: Duration = Duration::from_millis(20);
/// A longer gap between polls means that the process was suspended, which is no call's fault.
const LONGEST_GAP: Duration = Duration::from_millis(250);
/// How long the other threads may go on after a mishap, in case one meets an earlier one.
const GRACE: Duration = Duration::from_secs(1);

/// Why a call will never return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// It used this address, where there is no memory.
    BadAddress(usize),
    /// It crashed in another way, which the words describe.
    Crash(&'static str),
    /// It has run for this long.
    Timeout(Duration),
}

impl fmt::Display for Mishap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadAddress(..4096) => f.write_str("it used a null pointer"),
            Self::BadAddress(_) => f.write_str("it used a bad pointer, or overflowed its stack"),
            Self::Crash(words) => f.write_str(words),
            Self::Timeout(time) => {
                write!(f, "it did not return in {} s (see `--codelet-timeout`)", time.as_secs_f64())
            }
        }
    }
}

type Blame<'a> = &'a (dyn Fn(Mishap) -> Diagnostic + Sync);

/// One thread's call. It has a cache line to itself.
#[derive(Default)]
#[repr(align(64))]
struct Slot {
    /// Points to a [`Blame`] during a call. The sentry takes it, to keep the call from ending.
    blame: AtomicPtr<()>,
    calls: AtomicU64,
    rank: AtomicU64,
    /// What stopped the thread, as [`os::mishap`] reads it, or 0.
    event: AtomicI32,
    address: AtomicUsize,
}

static IS_POSTED: AtomicBool = AtomicBool::new(false);
static SLOTS: Mutex<Vec<&Slot>> = Mutex::new(Vec::new());

thread_local! {
    static OWN_SLOT: Cell<Option<&'static Slot>> = const { Cell::new(None) };
}

/// Runs `work`. If that never returns, the sentry reports what `blame` says; of several such calls,
/// the one of the lowest `rank`. Calls must not nest.
#[inline]
pub fn watch<R>(rank: u64, blame: Blame, work: impl FnOnce() -> R) -> R {
    struct Call(&'static Slot);
    impl Drop for Call {
        fn drop(&mut self) {
            if self.0.blame.swap(ptr::null_mut(), AcqRel).is_null() {
                sleep_for_ever();
            }
        }
    }

    if !IS_POSTED.load(Relaxed) {
        return work();
    }
    let slot = OWN_SLOT.get().unwrap_or_else(|| {
        let slot = &*Box::leak(Box::default());
        SLOTS.lock().expect("nothing panics with the lock").push(slot);
        OWN_SLOT.set(Some(slot));
        slot
    });
    slot.calls.store(slot.calls.load(Relaxed) + 1, Relaxed);
    slot.rank.store(rank, Relaxed);
    slot.blame.store((&raw const blame).cast_mut().cast(), Release);
    let _call = Call(slot);
    work()
}

/// If this thread is in a watched call, leaves `event` for the sentry and never returns.
/// It is safe in a signal handler.
#[cfg(unix)]
pub(crate) fn stop_if_watched(event: i32, address: usize) {
    if let Some(slot) = OWN_SLOT.get().filter(|slot| !slot.blame.load(Relaxed).is_null()) {
        slot.address.store(address, Relaxed);
        slot.event.store(event, Release);
        sleep_for_ever();
    }
}

fn sleep_for_ever() -> ! {
    loop {
        thread::sleep(GRACE);
    }
}

/// Starts the sentry, once in a process. The process ends with the status that `report` gives, or
/// when its parent ends.
pub fn post(
    timeout: Duration,
    report: impl FnOnce(Diagnostic) -> u8 + Send + 'static,
) -> io::Result<()> {
    os::catch_crashes();
    let sentry = Sentry { timeout, parent: os::parent(), seen: Vec::new() };
    thread::Builder::new().spawn(move || os::exit_now(report(sentry.wait())))?;
    IS_POSTED.store(true, Relaxed);
    Ok(())
}

struct Sentry {
    timeout: Duration,
    parent: u32,
    /// For each slot: its last call, and how long that has been seen to run.
    seen: Vec<(u64, Duration)>,
}

impl Sentry {
    fn wait(mut self) -> Diagnostic {
        let mut first_trouble = None;
        loop {
            let (mut troubled, others_are_busy) = self.poll();
            if troubled.is_empty() {
                first_trouble = None;
                continue;
            }
            if others_are_busy && first_trouble.get_or_insert_with(Instant::now).elapsed() < GRACE {
                continue;
            }
            troubled.sort_by_key(|(slot, _)| slot.rank.load(Relaxed));
            let (slot, mishap) = troubled[0];
            let blame = slot.blame.swap(ptr::null_mut(), AcqRel);
            if !blame.is_null() {
                // SAFETY: it points into the frame of `watch`, which cannot return once the pointer
                // has been taken, and the function is `Sync`.
                return unsafe { *blame.cast::<Blame>() }(mishap);
            }
        }
    }

    /// Waits a moment, and gives the calls that are in trouble and whether any others are running.
    fn poll(&mut self) -> (Vec<(&'static Slot, Mishap)>, bool) {
        let start = Instant::now();
        thread::sleep(POLL);
        if os::parent() != self.parent {
            // Asked first, the process can tidy its files away.
            os::ask_to_stop();
            thread::sleep(LONGEST_GAP);
            os::exit_now(1);
        }
        let gap = start.elapsed().min(LONGEST_GAP);
        let slots = SLOTS.lock().expect("nothing panics with the lock");
        self.seen.resize(slots.len(), Default::default());
        let (mut troubled, mut others_are_busy) = (Vec::new(), false);
        for (&slot, (call, time)) in slots.iter().zip(&mut self.seen) {
            let is_running = !slot.blame.load(Acquire).is_null();
            let latest = slot.calls.load(Relaxed);
            let is_new = std::mem::replace(call, latest) != latest;
            *time = if is_running && !is_new { *time + gap } else { Duration::ZERO };
            match slot.event.load(Acquire) {
                0 if *time > self.timeout => troubled.push((slot, Mishap::Timeout(self.timeout))),
                0 => others_are_busy |= is_running || is_new,
                event => troubled.push((slot, os::mishap(event, slot.address.load(Relaxed)))),
            }
        }
        (troubled, others_are_busy)
    }
}
