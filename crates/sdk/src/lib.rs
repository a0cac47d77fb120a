//! An independent implementation of Poplar's C++ interface, so that existing programs compile and
//! run unchanged: the headers in `include`, the library in `library`, and `popc`.
//!
//! Invariant: the C++ is a client of `ipusim serve`. It keeps what a program says until the server
//! needs it, and neither computes a value nor charges a cycle.

mod headers;
mod install;
mod library;
mod package;
mod popc;

pub use install::{Installed, install};
pub use package::{Codelets, load_codelets};
pub use popc::popc;
