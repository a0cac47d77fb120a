//! The builder, the schedule and replay, through the Rust API.

#[path = "../support/mod.rs"]
mod support;

mod basis;
mod checker;
mod cycles;
mod engine;
mod handles;
mod large_steps;
mod memory;
mod outlining;
mod placement;
mod pods;
mod random_ops;
mod random_programs;
mod remote;
mod reuse;
