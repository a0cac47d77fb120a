//! Convolutions, matrix products and pooling, against plain loops in f64.

#[path = "../support/mod.rs"]
mod support;

mod bench;
mod convolutions;
mod errors;
mod infinities;
mod layer;
mod matmuls;
mod planning;
mod pooling;
mod recurrent;
