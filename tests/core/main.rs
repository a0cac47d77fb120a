//! The builder, the schedule and replay, through the Rust API.

#[path = "../support/mod.rs"]
mod support;

mod checker;
mod cycles;
mod memory;
mod random_programs;
mod reuse;
