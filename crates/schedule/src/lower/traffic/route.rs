//! What one piece needs: of the exchange if it crosses tiles, and of a copy vertex.

use std::ops::{Add, Range, Sub};

use ipusim_machine::{Bytes, Cycles, Machine};
use ipusim_region::{KEY, VALUE};

use super::SourcePiece;
use crate::exchange::{DeliveryId, Message, Received};
use crate::lower::workers;
use crate::{CopyCodelet, Place};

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

fn per_piece(codelet: CopyCodelet) -> u64 {
    (codelet.worker_cycles)(0, 0, VECTOR_BYTES)
}

pub(super) struct Route {
    /// The bytes that the exchange would carry.
    pub wire: Bytes,
    /// The runs that those are in, each of which is a message over the links.
    pub runs: u64,
    /// The words of its source block that those come from.
    pub span: Range<Bytes>,
    /// Whether it is whole vectors at both ends, as the full width of a shared bus needs.
    pub is_wide: bool,
    /// The copy after the exchange, if the exchange cannot put it in place.
    pub landed: Option<Copies>,
    /// The copy that moves it within a tile.
    pub as_copy: Copies,
    /// The worker cycles of that copy which go to starting its runs.
    pub starting: u64,
}

impl Route {
    pub fn message(&self, from: Place, delivery: DeliveryId, key: u64) -> Message {
        Message { buffer: from.buffer, span: self.span.clone(), bytes: self.wire, delivery, key }
    }

    pub fn of(
        source_piece: &SourcePiece,
        size: u64,
        machine: &Machine,
        codelet: CopyCodelet,
    ) -> Self {
        let (piece, word) = (&source_piece.piece, machine.exchange_word_bytes());
        let (count, run) = (piece.count() as u64, piece.run_len() as u64);
        let between_runs =
            piece.dims.iter().filter(|dim| dim.step != [1, 1]).flat_map(|dim| dim.step);
        let offsets =
            between_runs.chain(piece.base).fold(run, |bits, offset| bits | offset.unsigned_abs());
        let align = 1 << ((offsets * size) | VECTOR_BYTES).trailing_zeros();
        let cycles = |runs, bytes, align| {
            (codelet.worker_cycles)(runs, bytes, align).saturating_sub(per_piece(codelet))
        };
        let mut moving = cycles(count / run, run * size, align);
        if count == run {
            // If its two ends are in step, only the first and last bytes of a run go singly.
            let apart = piece.base[KEY].abs_diff(piece.base[VALUE]) * size;
            let in_step = 1 << (apart | VECTOR_BYTES).trailing_zeros();
            let ends = cycles(1, 2 * (in_step - align.min(in_step)), align);
            moving = moving.min(cycles(1, run * size, in_step) + ends);
        }
        let as_copy = Copies { pieces: 1, moving };
        let starting = (codelet.worker_cycles)(count / run, 0, align);

        let source = piece.bounds(VALUE);
        let span = Bytes(source.start as u64 * size / word.0 * word.0)
            ..Bytes(source.end as u64 * size).round_up(word);
        // A broadcast is received once, and repeated on the tile.
        if align >= word.0 && piece.dims.iter().all(|dim| dim.step[VALUE] != 0) {
            return Self {
                wire: Bytes(count * size),
                runs: count / run,
                span,
                is_wide: align == VECTOR_BYTES,
                landed: None,
                as_copy,
                starting,
            };
        }
        let unit = word.0.max(size);
        let mut units = 0;
        piece
            .track(VALUE)
            .blocks((unit / size) as i64, &mut |touched| units += touched.count() as u64);
        let wire = Bytes(units * unit).min(span.end - span.start);
        // What lands is sent as it lies.
        let runs = if wire == span.end - span.start { 1 } else { units.min(count / run) };
        Self { wire, runs, span, is_wide: false, landed: Some(as_copy), as_copy, starting }
    }
}

/// What reaches one tile.
#[derive(Clone, Copy, Default)]
pub(super) struct Inbound {
    pub words: Received,
    /// The copies of what the exchange cannot put in place, and the room where that lands.
    pub landed: Copies,
    pub landing: Bytes,
}

impl Inbound {
    pub fn of(route: &Route) -> Self {
        let wide = route.wire * u64::from(route.is_wide);
        Self {
            words: Received { messages: 1, bytes: route.wire, wide },
            landed: route.landed.unwrap_or_default(),
            landing: route.wire * u64::from(route.landed.is_some()),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.words.messages += other.words.messages;
        self.words.bytes += other.words.bytes;
        self.words.wide += other.words.wide;
        self.landed = self.landed + other.landed;
        self.landing += other.landing;
    }

    pub fn remove(&mut self, other: Self) {
        self.words.messages -= other.words.messages;
        self.words.bytes -= other.words.bytes;
        self.words.wide -= other.words.wide;
        self.landed = self.landed - other.landed;
        self.landing -= other.landing;
    }
}
