//! Signals, descriptors and page protection on Unix.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::AsFd;
pub(crate) use std::os::unix::process::parent_id as parent;
use std::{io, ptr};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};

use crate::Mishap;
use crate::watch::stop_if_watched;

/// The event of a call of `exit`. Every other is a signal's number.
const EXIT: c_int = -1;

pub(crate) fn mishap(event: c_int, address: usize) -> Mishap {
    Mishap::Crash(match event {
        SIGSEGV | SIGBUS => return Mishap::BadAddress(address),
        SIGFPE => "it divided an integer by zero, or the division overflowed",
        SIGABRT => "it aborted",
        EXIT => "it called `exit`",
        _ => "it reached a trap, such as the end of a function that returns no value",
    })
}

pub(crate) fn catch_crashes() {
    extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel passes a valid record, and both calls are safe in a handler.
        unsafe {
            stop_if_watched(signal, (*info).si_addr().addr());
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    extern "C" fn on_exit() {
        stop_if_watched(EXIT, 0);
    }
    // SAFETY: zeros are an empty action, and the handlers have the types that their flags say.
    // Rust gives each thread the spare stack that a handler needs after an overflow.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT] {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
        libc::atexit(on_exit);
    }
}

pub(crate) fn ask_to_stop() {
    // SAFETY: it has no conditions.
    unsafe { libc::raise(libc::SIGTERM) };
}

/// Ends the process without running any more of its code, or of a library's.
pub(crate) fn exit_now(status: u8) -> ! {
    // SAFETY: it has no conditions.
    unsafe { libc::_exit(status.into()) }
}

/// Writes out what C's streams hold, and ends the process with no library's destructors.
pub fn flush_and_exit(status: u8) -> ! {
    // SAFETY: null stands for every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
    exit_now(status)
}

/// Sends all that is written to standard output to standard error, and gives the real one.
pub fn divert_stdout() -> io::Result<File> {
    let real = io::stdout().as_fd().try_clone_to_owned()?;
    // SAFETY: standard output stays an open descriptor.
    match unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(real.into()),
    }
}

/// # Safety
/// The bytes must be whole pages of a mapping of the caller's, to which there is no reference.
pub(crate) unsafe fn forbid(start: *mut u8, len: usize) -> io::Result<()> {
    // SAFETY: the caller's promise.
    match unsafe { libc::mprotect(start.cast(), len, libc::PROT_NONE) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
