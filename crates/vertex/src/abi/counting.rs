//! The counters of a library that is built for counting, in which the compiler puts a call of
//! `__sanitizer_cov_trace_pc_guard` in some blocks of the user's code. This crate gets none.

mod shortcut;

use std::cell::Cell;

use super::Slice;
use crate::{Fault, Worker};

/// What the host lends a worker to count in.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Counters {
    /// One for each guard, or null if nothing is counted.
    pub guards: *mut u64,
    /// The 64-bit words that `memcpy` and its kin have loaded and stored.
    pub moved_words: *mut u64,
}

impl Counters {
    /// They count nothing.
    pub const NONE: Self = Self { guards: std::ptr::null_mut(), moved_words: std::ptr::null_mut() };
}

/// What the compiler records of each guard, in the order of their counters.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Guard {
    /// The address of its block.
    pub address: usize,
    /// 1 for the first of a function.
    pub flags: usize,
}

impl Slice<Guard> {
    /// The guards of a library, which is never unloaded.
    pub fn guards(self) -> &'static [Guard] {
        // SAFETY: only `guards` below makes such a slice.
        unsafe { self.get() }
    }
}

thread_local! {
    /// Those of the call from the host that is under way.
    static LENT: Cell<Counters> = const { Cell::new(Counters::NONE) };
    /// The same, while the user's `compute` is running.
    static LIVE: Cell<Counters> = const { Cell::new(Counters::NONE) };
}

fn with<R>(
    key: &'static std::thread::LocalKey<Cell<Counters>>,
    counters: Counters,
    work: impl FnOnce() -> R,
) -> R {
    struct Reset(&'static std::thread::LocalKey<Cell<Counters>>);
    impl Drop for Reset {
        fn drop(&mut self) {
            self.0.set(Counters::NONE);
        }
    }
    key.set(counters);
    let _reset = Reset(key);
    work()
}

/// Counts what `work` runs.
fn live<R>(counters: Counters, work: impl FnOnce() -> R) -> R {
    let _posted = shortcut::Posted::new(counters.guards);
    with(&LIVE, counters, work)
}

/// Counts all of `work` if it `is_whole`, and else only its call of [`compute`].
pub(super) fn lend<R>(counters: Counters, is_whole: bool, work: impl FnOnce() -> R) -> R {
    match cfg!(ipusim_counting) {
        true if is_whole => live(counters, work),
        true => with(&LENT, counters, work),
        false => work(),
    }
}

/// A codelet's `compute`.
type Entry<F> = fn(&mut F, &mut Worker) -> Result<(), Fault>;

/// Where `entry` is, in a library that is built for counting. Elsewhere it is best inlined.
#[inline(always)]
pub fn address_of<F>(entry: Entry<F>) -> usize {
    if cfg!(ipusim_counting) { entry as usize } else { 0 }
}

/// Calls `entry`, and counts it apart from the code that binds its fields.
#[inline(always)]
pub fn compute<F>(entry: Entry<F>, fields: &mut F, worker: &mut Worker) -> Result<(), Fault> {
    type Erased = unsafe fn(*mut (), &mut Worker) -> Result<(), Fault>;

    // It is not generic, so that it is compiled with this crate.
    #[inline(never)]
    unsafe fn counted(entry: Erased, fields: *mut (), worker: &mut Worker) -> Result<(), Fault> {
        // SAFETY: the fields are those that the entry takes.
        live(LENT.get(), || unsafe { entry(fields, worker) })
    }

    if !cfg!(ipusim_counting) {
        return entry(fields, worker);
    }
    // SAFETY: a reference to a sized type is passed as a raw pointer is.
    unsafe {
        let entry = std::mem::transmute::<Entry<F>, Erased>(entry);
        counted(entry, std::ptr::from_mut(fields).cast(), worker)
    }
}

#[cfg(not(ipusim_counting))]
pub(super) extern "C" fn guards() -> Slice<Guard> {
    Slice::new(&[])
}

#[cfg(ipusim_counting)]
pub(super) use hooks::guards;

#[cfg(ipusim_counting)]
mod hooks {
    use std::ffi::{c_int, c_void};

    use super::{Guard, LIVE, Slice};

    // The linker marks the ends of these sections.
    unsafe extern "C" {
        static __start___sancov_guards: u32;
        static __start___sancov_pcs: Guard;
        static __stop___sancov_pcs: Guard;
    }

    pub extern "C" fn guards() -> Slice<Guard> {
        let (start, stop) = (&raw const __start___sancov_pcs, &raw const __stop___sancov_pcs);
        Slice(start, (stop.addr() - start.addr()) / size_of::<Guard>())
    }

    #[unsafe(no_mangle)]
    extern "C" fn __sanitizer_cov_trace_pc_guard_init(_: *mut u32, _: *mut u32) {}

    #[unsafe(no_mangle)]
    extern "C" fn __sanitizer_cov_pcs_init(_: *const Guard, _: *const Guard) {}

    #[unsafe(no_mangle)]
    extern "C" fn __sanitizer_cov_trace_pc_guard(guard: *const u32) {
        #[cold]
        #[inline(never)]
        extern "C" fn the_long_way(guard: *const u32) {
            count(LIVE.get().guards, guard);
        }

        match super::shortcut::counters() {
            Some(counters) => count(counters, guard),
            None => the_long_way(guard),
        }
    }

    #[inline(always)]
    fn count(counters: *mut u64, guard: *const u32) {
        if !counters.is_null() {
            let first = &raw const __start___sancov_guards;
            // SAFETY: the host has lent a counter for each guard.
            unsafe { *counters.add((guard.addr() - first.addr()) / size_of::<u32>()) += 1 };
        }
    }

    /// The linker sends the library's calls of each function to the first name.
    macro_rules! wrap {
        ($($wrapper:ident, $real:ident, $source:ty, $accesses:literal;)+) => {$(
            unsafe extern "C" {
                fn $real(to: *mut c_void, from: $source, len: usize) -> *mut c_void;
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $wrapper(to: *mut c_void, from: $source, len: usize) -> *mut c_void {
                // SAFETY: the host has lent the counter, and the rest is the caller's promise.
                unsafe {
                    if let Some(words) = LIVE.get().moved_words.as_mut() {
                        *words += $accesses * len.div_ceil(8) as u64;
                    }
                    $real(to, from, len)
                }
            }
        )+};
    }

    wrap! {
        __wrap_memcpy, __real_memcpy, *const c_void, 2;
        __wrap_memmove, __real_memmove, *const c_void, 2;
        __wrap_memset, __real_memset, c_int, 1;
    }
}
