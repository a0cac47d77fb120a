//! Turns crashes and endless loops in users' code into errors.
//!
//! Each call of such code is wrapped in [`watch`]. A thread that crashes there stops in its signal
//! handler, and one that loops is left to loop. The sentry's own thread finds either, asks the call
//! who is to blame, and ends the process: nothing can safely go on from there.
//!
//! Invariant: knows nothing of the code that it watches, and does nothing until it is [`post`]ed.

#[cfg_attr(not(unix), path = "elsewhere.rs")]
mod os;
mod watch;
mod window;

pub use os::{divert_stdout, flush_and_exit};
pub use watch::{Mishap, post, watch};
pub use window::Window;
