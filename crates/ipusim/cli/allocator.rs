//! The allocator, which makes running out of host memory a `limit` and not an abort.
#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use mimalloc::MiMalloc;

use super::console::Console;

/// Scheduling makes and drops many large vectors, which the system's allocator would give back to
/// the kernel and fault in again each time.
struct Allocator(MiMalloc);

#[global_allocator]
static ALLOCATOR: Allocator = Allocator(MiMalloc);

static ENDING: OnceLock<(Console, u8)> = OnceLock::new();

/// From here on, a refused allocation is reported on `console`, and ends the process with `status`.
/// Only the first call counts.
pub fn end_when_exhausted(console: Console, status: u8) {
    // Its buffer is allocated on first use.
    let _ = std::io::stdout();
    ENDING.get_or_init(|| (console, status));
}

#[inline]
fn granted(memory: *mut u8, bytes: usize) -> *mut u8 {
    if memory.is_null() {
        exhausted(bytes);
    }
    memory
}

/// Must not allocate.
#[cold]
fn exhausted(bytes: usize) {
    static IS_ENDING: AtomicBool = AtomicBool::new(false);
    let Some(&(console, status)) = ENDING.get() else { return };
    while IS_ENDING.swap(true, Ordering::Relaxed) {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    console.report_exhaustion(bytes);
    ipusim_file::abandon_files_at_once();
    std::process::exit(status.into());
}

// SAFETY: every call is passed on unchanged, and so is its result.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        granted(unsafe { self.0.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        granted(unsafe { self.0.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        granted(unsafe { self.0.realloc(memory, layout, bytes) }, bytes)
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.0.dealloc(memory, layout) }
    }
}
