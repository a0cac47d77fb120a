//! The `ipusim` command, as a user meets it.

mod commands;
mod compatibility;
mod diagnostics;
mod docs;
mod examples;
mod fuzz;
mod graph_files;
mod sandbox;
mod snapshots;
mod sweeps;
mod tensor_files;
mod why;
