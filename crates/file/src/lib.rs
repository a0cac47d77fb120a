//! Graph files, machine files and tensor files.
//!
//! TOML and JSON become one tree whose nodes know their place in the text. A [`GraphFile`] is that
//! tree; [`GraphFile::build`] walks it with the builder, and reports all its mistakes in one go.
//! A [`Draft`] is such a tree that a program gives piece by piece.
//!
//! Invariant: knows no op and no codelet by name, and nothing of scheduling or of results.

mod arrays;
mod build;
mod disk;
mod draft;
mod errors;
mod expected;
mod graph_file;
mod language;
mod machine_file;
mod parse;
mod schema;
mod tree;

pub use arrays::{Attached, Destination, Overflow, RawArray, Saved, StoredArray, TensorFile};
pub use build::{Form, StepKey, StepType, find_codelet, find_family, step_types};
pub use disk::{
    abandon_files, abandon_files_at_once, final_target, read_text, write_whole, write_whole_with,
};
pub use draft::{Draft, Operand, Piece, Results};
pub use expected::Expected;
pub use graph_file::{GraphFile, Input, LoadOptions, Loaded, TestCase};
pub use language::view_among;
pub use machine_file::{StatedMachine, find_machine, key_sources};
pub use schema::schema;
