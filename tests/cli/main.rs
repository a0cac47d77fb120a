//! The `ipusim` command, as a user meets it.

mod commands;
mod compatibility;
mod diagnostics;
mod directives;
mod docs;
mod every_op;
mod examples;
mod expected_values;
mod f8;
mod fitting;
mod fuzz;
mod graph_files;
mod growth;
mod index_lists;
mod library;
mod limits;
mod overlaps;
mod pipes_and_links;
mod sandbox;
mod serve;
mod snapshots;
mod sweeps;
mod tensor_files;
mod why;
