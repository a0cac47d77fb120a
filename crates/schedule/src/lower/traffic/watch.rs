//! What the explanation of a move says of the tiles that it is about.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ipusim_machine::{Bytes, Cycles};
use ipusim_region::{TileId, VALUE};

use super::SourcePiece;
use super::route::{Copies, Route};
use crate::lower::Lowering;
use crate::{Arrival, Cost, Place, TileCopy};

const LOCAL: &str = "it is on this tile, in another place or order";
const NOT_WORDS: &str = "it is not whole aligned words, so it arrives with its neighbours";
const REPEATED: &str = "it arrives once, and is repeated here";

/// The pieces that reach a few tiles.
#[derive(Default)]
pub(super) struct Watch {
    tiles: Vec<TileId>,
    seen: Vec<Seen>,
}

struct Seen {
    to: Place,
    from: Place,
    is_remote: bool,
    wire: Bytes,
    bytes: Bytes,
    runs: u64,
    starting: u64,
    /// Why the exchange cannot put it in place, if it cannot.
    obstacle: Option<&'static str>,
}

impl Watch {
    pub fn new(lowering: &Lowering) -> Self {
        let tiles = lowering.notes.iter().filter_map(|note| note.tile).map(TileId).collect();
        Self { tiles, ..Self::default() }
    }

    pub fn is_idle(&self) -> bool {
        self.tiles.is_empty()
    }

    pub fn covers(&self, tile: TileId) -> bool {
        self.tiles.contains(&tile)
    }

    pub fn see(
        &mut self,
        to: Place,
        source_piece: &SourcePiece,
        (size, route): (u64, &Route),
        is_foreign: bool,
    ) {
        let (piece, from) = (&source_piece.piece, source_piece.from);
        let is_repeated = piece.dims.iter().any(|dim| dim.step[VALUE] == 0);
        self.seen.push(Seen {
            to,
            from,
            is_remote: is_foreign || from.tile != to.tile,
            wire: route.form.bytes,
            bytes: Bytes(piece.count() as u64 * size),
            runs: (piece.count() / piece.run_len()) as u64,
            starting: route.starting,
            obstacle: route.landed.map(|_| if is_repeated { REPEATED } else { NOT_WORDS }),
        });
    }

    /// Notes what arrives in the exchange, whose sync is the next phase.
    pub fn note_arrivals(&self, lowering: &mut Lowering) {
        for &tile in &self.tiles {
            let mut arrivals = BTreeMap::<&str, Arrival>::new();
            for seen in self.seen.iter().filter(|seen| seen.to.tile == tile && seen.is_remote) {
                let arrival = arrivals.entry(seen.tensor(lowering)).or_default();
                (arrival.bytes, arrival.messages) =
                    (arrival.bytes + seen.wire, arrival.messages + 1);
                arrival.from.push(seen.from.tile.0);
            }
            let mut arrivals = Vec::from_iter(arrivals.into_iter().map(|(name, mut arrival)| {
                arrival.from.sort_unstable();
                arrival.from.dedup();
                Arrival { tensor: name.to_owned(), ..arrival }
            }));
            arrivals.sort_by_key(|arrival| Reverse(arrival.bytes));
            if let Some(note) = lowering.note_ahead(1, tile) {
                note.receives = arrivals;
            }
        }
    }

    /// Notes the copies of a tile, which are the next phase.
    pub fn note_copies(&self, lowering: &mut Lowering, tile: TileId, all: Copies) {
        let (mut sums, mut starts) = (BTreeMap::<_, (Bytes, u64)>::new(), Cycles::ZERO);
        for seen in self.seen.iter().filter(|seen| seen.to.tile == tile) {
            let reason = match seen.obstacle {
                Some(obstacle) if seen.is_remote => obstacle,
                None if seen.is_remote => continue,
                _ => LOCAL,
            };
            let (bytes, runs) = sums.entry((seen.tensor(lowering), reason)).or_default();
            (*bytes, *runs) = (*bytes + seen.bytes, *runs + seen.runs);
            starts += Cycles(seen.starting);
        }
        let mut copies = Vec::from_iter(sums.into_iter().map(|((name, reason), (bytes, runs))| {
            TileCopy { tensor: name.to_owned(), bytes, runs, reason }
        }));
        copies.sort_by_key(|copy| Reverse(copy.runs));

        let (codelet, workers) = (lowering.options.copy, lowering.graph.machine().workers());
        let (time, busy) = (all.time(codelet, workers), all.vertices(codelet, workers));
        let runs: u64 = copies.iter().map(|copy| copy.runs).sum();
        let starts = Cycles((starts * workers.into()).0 / u64::from(busy)).min(time);
        if let Some(note) = lowering.note_ahead(0, tile) {
            note.costs = vec![
                Cost::new(
                    starts,
                    format!("starting each run ({runs} in all), on {busy} of {workers} workers"),
                ),
                Cost::new(time - starts, "moving their bytes"),
            ];
            note.copies = copies;
        }
    }
}

impl Seen {
    /// One end is a tensor, and the other may be the step's buffer.
    fn tensor<'a>(&self, lowering: &'a Lowering) -> &'a str {
        let mut names =
            [self.from, self.to].into_iter().filter_map(|end| lowering.tensor_name(end.buffer));
        names.next().unwrap_or_default()
    }
}
