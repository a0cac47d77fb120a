//! Leaves no half-written file behind when the command is told to stop.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// If this cannot be set up, files are still replaced whole, but a hidden one may be left.
pub fn watch() {
    // Under `nohup`, or in a script's background, some are ignored and must stay so.
    let stops = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal));
    let Ok(mut signals) = Signals::new(stops.chain([SIGXFSZ])) else { return };
    let _ = std::thread::Builder::new().spawn(move || {
        // Once that one is caught, a file past the size limit is an error like a full disk.
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
            let _ = ipusim_file::abandon_files(|| emulate_default_handler(signal));
        }
    });
}

#[allow(unsafe_code, reason = "only libc can tell")]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
