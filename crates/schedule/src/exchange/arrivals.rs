//! What receivers and links see of the messages, which is known once their senders' order is.

use ipusim_machine::{Bytes, Cycles, Machine, Position};
use ipusim_region::{TileId, TileMap};

use super::duties::Flow;
use super::links::{Crossings, Volume};
use super::outboxes::{Audience, Message};

/// What one tile waits for.
#[derive(Clone, Copy, Default)]
pub(super) struct Wait {
    /// The distance from its nearest sender.
    pub nearest: Option<Cycles>,
    /// The words that arrive last, and their time and their key, which settles a tie.
    pub awaited: Flow,
    last: (Cycles, u64),
    /// For the first tile of a bus: the whole vectors that all of the bus receives.
    pub shared: Bytes,
}

impl Wait {
    /// Words from senders between `columns`, which have sent so many bytes once they have gone.
    pub fn of(machine: &Machine, to: Position, columns: [u32; 2], sent: Bytes, key: u64) -> Self {
        let [first, last] = columns;
        let distance = machine.distance(first, to).max(machine.distance(last, to));
        let nearest = Some(machine.distance(to.column.max(first).min(last), to));
        let awaited = Flow { bytes: sent, distance };
        Self { nearest, awaited, last: (awaited.time(machine), key), shared: Bytes::ZERO }
    }

    pub fn add(&mut self, other: Self) {
        self.nearest = self.nearest.into_iter().chain(other.nearest).min();
        self.shared += other.shared;
        if other.last > self.last {
            (self.last, self.awaited) = (other.last, other.awaited);
        }
    }
}

/// How far the senders of one multicast have got with it.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// The first and the last column that any of it comes from.
    pub columns: [u32; 2],
    /// The most bytes that any has sent once its part has gone.
    pub sent: Bytes,
}

/// What the messages of some senders come to.
pub(super) struct Arrivals<'a> {
    machine: &'a Machine,
    pub waits: TileMap<Wait>,
    pub multicasts: Vec<Progress>,
    pub crossings: Crossings,
}

impl<'a> Arrivals<'a> {
    pub fn new(machine: &'a Machine, multicasts: usize, crossings: Crossings) -> Self {
        let multicasts = vec![Progress { columns: [u32::MAX, 0], sent: Bytes::ZERO }; multicasts];
        Self { machine, waits: TileMap::default(), multicasts, crossings }
    }

    /// Notes messages of the same words, from a tile in `column` that has then `sent` so much.
    #[inline]
    pub fn note(&mut self, (from, column): (TileId, u32), alike: &mut [Message], sent: Bytes) {
        let machine = self.machine;
        for message in &*alike {
            match message.to {
                Audience::Multicast(delivery) => {
                    let Progress { columns: [first, last], sent: most } =
                        &mut self.multicasts[delivery.index()];
                    (*first, *last, *most) =
                        (column.min(*first), column.max(*last), sent.max(*most));
                    // No other has its key, and its links were noted for all its receivers at once.
                    return;
                }
                Audience::Tile(to) => {
                    let at = machine.position(to.0);
                    self.waits.at(to).add(Wait::of(machine, at, [column; 2], sent, message.key));
                }
            }
        }
        if self.crossings.are_possible() {
            // The words cross to a chip once, as the first of its tiles asked for them.
            let ipu = |tile: TileId| tile.0 / machine.tiles_per_ipu();
            alike.sort_by_key(|message| ipu(receiver(message)));
            for on_chip in alike.chunk_by(|a, b| ipu(receiver(a)) == ipu(receiver(b))) {
                let volume =
                    Volume { bytes: on_chip[0].form.bytes, messages: on_chip[0].form.runs };
                let ends = [from, receiver(&on_chip[0])].map(ipu);
                self.crossings.add(ends, volume, on_chip.len() > 1);
            }
        }
        if alike.len() > 1 {
            self.share_buses(alike);
        }
    }

    /// Finds the buses of which every tile listens.
    fn share_buses(&mut self, alike: &mut [Message]) {
        let width = self.machine.tiles_per_bus();
        alike.sort_by_key(receiver);
        for bus in alike.chunk_by(|a, b| receiver(a).0 / width == receiver(b).0 / width) {
            let mut tiles = bus.chunk_by(|a, b| receiver(a) == receiver(b));
            let is_wide = |message: &&Message| message.form.is_wide;
            if let Some(first) = tiles.next()
                && tiles.filter(|own| own.iter().any(|x| is_wide(&x))).count() as u32 == width - 1
            {
                let bytes = first.iter().filter(is_wide).map(|message| message.form.bytes);
                self.waits.at(receiver(&first[0])).shared += bytes.sum();
            }
        }
    }
}

fn receiver(message: &Message) -> TileId {
    match message.to {
        Audience::Tile(tile) => tile,
        Audience::Multicast(_) => unreachable!("a multicast's messages have keys of their own"),
    }
}
