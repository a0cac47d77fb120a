//! Compares ipusim's cycles with published figures.

pub mod vertices;
