//! What one piece needs: of the exchange if it crosses tiles, and of a copy vertex.

use std::ops::{Add, Sub};

use ipusim_machine::{Bytes, Cycles, Machine};
use ipusim_region::{KEY, Piece, VALUE};

use super::SourcePiece;
use crate::CopyCodelet;
use crate::exchange::{Audience, Form, Message, Received};
use crate::lower::workers;

/// The widest load and store.
const VECTOR_BYTES: u64 = 8;
/// Two pointers and a count.
const STATE_PER_PIECE: Bytes = Bytes(12);
const RECENT_ROUTES: usize = 32;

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

#[derive(Clone, Copy)]
pub(super) struct Route {
    /// The first word of its source block that the exchange would carry, and the rest about those.
    start: Bytes,
    pub form: Form,
    /// The copy after the exchange, if the exchange cannot put it in place.
    pub landed: Option<Copies>,
    /// The copy that moves it within a tile.
    pub as_copy: Copies,
    /// The worker cycles of that copy which go to starting its runs.
    pub starting: u64,
}

/// Finds routes. Neighbouring pieces mostly differ only in where they start.
pub(super) struct Router<'a> {
    machine: &'a Machine,
    codelet: CopyCodelet,
    /// Some recent routes, each with the piece that it is for.
    recent: [Option<(Outline, Route)>; RECENT_ROUTES],
}

/// All that a route depends on, but for its start.
struct Outline {
    size: u64,
    /// Of each end, within a vector.
    offsets: [u64; 2],
    loops: Piece,
}

impl<'a> Router<'a> {
    pub fn new(machine: &'a Machine, codelet: CopyCodelet) -> Self {
        Self { machine, codelet, recent: Default::default() }
    }

    #[inline]
    pub fn route(&mut self, source_piece: &SourcePiece, size: u64) -> Route {
        let piece = &source_piece.piece;
        let [to, from] = piece.base.map(|first| first as u64 * size);
        let offsets = [to, from].map(|first| first % VECTOR_BYTES);
        let place = (offsets[0] + 4 * offsets[1] + 5 * piece.count() as u64) / 2;
        let (outline, route) = match &mut self.recent[place as usize % RECENT_ROUTES] {
            Some((known, route))
                if (known.size, known.offsets) == (size, offsets)
                    && known.loops.dims == piece.dims =>
            {
                (known, route)
            }
            other => {
                let route = Route::of(source_piece, size, self.machine, self.codelet);
                let known = other.insert((Outline { size, offsets, loops: piece.clone() }, route));
                (&mut known.0, &mut known.1)
            }
        };
        // A word divides a vector, so the two pieces are whole words apart.
        let start = route.start + Bytes(from) - Bytes(outline.loops.base[VALUE] as u64 * size);
        Route { start, form: Form { buffer: source_piece.from.buffer, ..route.form }, ..*route }
    }
}

impl Route {
    pub fn message(&self, to: Audience, key: u64) -> Message {
        Message { start: self.start, form: self.form, to, key }
    }

    fn of(source_piece: &SourcePiece, size: u64, machine: &Machine, codelet: CopyCodelet) -> Self {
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
        let start = Bytes(source.start as u64 * size / word.0 * word.0);
        let span = Bytes(source.end as u64 * size).round_up(word) - start;
        let (buffer, bytes, runs) = (source_piece.from.buffer, Bytes(count * size), count / run);
        let form = Form { buffer, span, bytes, runs, is_wide: align == VECTOR_BYTES };
        // A broadcast is received once, and repeated on the tile.
        if align >= word.0 && piece.dims.iter().all(|dim| dim.step[VALUE] != 0) {
            return Self { start, form, landed: None, as_copy, starting };
        }
        let unit = word.0.max(size);
        let mut units = 0;
        piece
            .track(VALUE)
            .blocks((unit / size) as i64, &mut |touched| units += touched.count() as u64);
        let bytes = Bytes(units * unit).min(span);
        // What lands is sent as it lies.
        let runs = if bytes == span { 1 } else { units.min(runs) };
        let form = Form { bytes, runs, is_wide: false, ..form };
        Self { start, form, landed: Some(as_copy), as_copy, starting }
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
        let Form { bytes, is_wide, .. } = route.form;
        Self {
            words: Received { messages: 1, bytes, wide: bytes * u64::from(is_wide) },
            landed: route.landed.unwrap_or_default(),
            landing: bytes * u64::from(route.landed.is_some()),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.words.add(other.words);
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
