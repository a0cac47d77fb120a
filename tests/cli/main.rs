//! The `ipusim` command, as a user meets it.

mod commands;
mod compatibility;
mod diagnostics;
mod docs;
mod every_op;
mod examples;
mod fuzz;
mod graph_files;
mod limits;
mod sandbox;
mod snapshots;
mod sweeps;
mod tensor_files;
mod why;
