//! A tile-accurate simulator of Graphcore's IPU.
