//! What one parcel needs: of the exchange if it crosses tiles, and of a copy vertex.

use std::ops::{Add, Range, Sub};

use ipusim_machine::{Bytes, Cycles, Machine};

use super::Parcel;
use crate::CopyCodelet;
use crate::lower::workers;

/// The widest load and store.
const VECTOR_BYTES: u64 = 8;
/// Two pointers and a count.
const STATE_PER_PIECE: Bytes = Bytes(12);

/// Work for one tile's copy vertices.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Copies {
    pub pieces: u64,
    /// Worker cycles, without the cost of starting each piece.
    moving: u64,
}

impl Copies {
    /// A piece is cut between workers only if that saves more than starting it again costs.
    pub fn vertices(self, codelet: CopyCodelet, workers: u32) -> u32 {
        self.pieces.max(self.moving / per_piece(codelet).max(1)).min(workers.into()) as u32
    }

    pub fn time(self, codelet: CopyCodelet, workers: u32) -> Cycles {
        let vertices = self.vertices(codelet, workers);
        if self.pieces == 0 {
            return Cycles::ZERO;
        }
        let share = |total: u64| total.div_ceil(vertices.into());
        workers::finish(
            vertices - 1,
            share(self.pieces) * per_piece(codelet) + share(self.moving),
            workers,
        )
    }

    pub fn state_bytes(self) -> Bytes {
        STATE_PER_PIECE * self.pieces
    }
}

impl Add for Copies {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            pieces: self.pieces + other.pieces,
            moving: self.moving.saturating_add(other.moving),
        }
    }
}

impl Sub for Copies {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            pieces: self.pieces - other.pieces,
            moving: self.moving.saturating_sub(other.moving),
        }
    }
}

pub(super) fn per_piece(codelet: CopyCodelet) -> u64 {
    (codelet.worker_cycles)(0, 0, VECTOR_BYTES)
}

pub(super) struct Route {
    /// The bytes that the exchange would carry.
    pub wire: Bytes,
    /// The words of its source block that those come from.
    pub span: Range<Bytes>,
    /// Whether it is whole vectors at both ends, as the full width of a shared bus needs.
    pub is_wide: bool,
    /// The copy after the exchange, if the exchange cannot put it in place.
    pub landed: Option<Copies>,
    /// The copy that moves it within a tile.
    pub as_copy: Copies,
}

impl Route {
    pub fn of(parcel: &Parcel, size: u64, machine: &Machine, codelet: CopyCodelet) -> Self {
        let (piece, word) = (&parcel.piece, machine.exchange_word_bytes());
        let (count, run) = (piece.count() as u64, piece.run_len() as u64);
        let between_runs =
            piece.dims.iter().filter(|dim| dim.step != [1, 1]).flat_map(|dim| dim.step);
        let offsets =
            between_runs.chain(piece.base).fold(run, |bits, offset| bits | offset.unsigned_abs());
        let align = 1 << ((offsets * size) | VECTOR_BYTES).trailing_zeros();
        let moving = (codelet.worker_cycles)(count / run, run * size, align)
            .saturating_sub(per_piece(codelet));
        let as_copy = Copies { pieces: 1, moving };

        let source = piece.bounds(1);
        let span = Bytes(source.start as u64 * size / word.0 * word.0)
            ..Bytes(source.end as u64 * size).round_up(word);
        // A broadcast is received once, and repeated on the tile.
        if align >= word.0 && piece.dims.iter().all(|dim| dim.step[1] != 0) {
            return Self {
                wire: Bytes(count * size),
                span,
                is_wide: align == VECTOR_BYTES,
                landed: None,
                as_copy,
            };
        }
        let unit = word.0.max(size);
        let mut units = 0;
        piece.track(1).blocks((unit / size) as i64, &mut |touched| units += touched.count() as u64);
        let wire = Bytes(units * unit).min(span.end - span.start);
        Self { wire, span, is_wide: false, landed: Some(as_copy), as_copy }
    }
}
