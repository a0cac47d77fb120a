//! On systems other than Unix, where users' codelets cannot be loaded.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use crate::Mishap;

pub(crate) fn parent() -> u32 {
    0
}

pub(crate) fn mishap(_: i32, _: usize) -> Mishap {
    Mishap::Crash("it crashed")
}

pub(crate) fn catch_crashes() {}

pub(crate) fn ask_to_stop() {}

pub(crate) use flush_and_exit as exit_now;

/// Ends the process.
pub fn flush_and_exit(status: u8) -> ! {
    std::process::exit(status.into())
}

/// Fails.
pub fn divert_stdout() -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) unsafe fn forbid(_: *mut u8, _: usize) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
