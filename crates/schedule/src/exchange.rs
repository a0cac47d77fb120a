//! The model of one exchange: from senders, receivers and the machine's topology to cycles.
//!
//! A tile sends and receives at once, each at a fixed rate, and one send can reach any number of
//! tiles. It is done when it has sent everything, and when everything for it has been sent, has
//! come its way and has been received. Knows nothing of tensors, steps or copies.

mod arrivals;
mod duties;
mod links;
mod outboxes;
mod sender;

use ipusim_machine::{Bytes, Cycles, Machine};
use ipusim_region::{TileId, TileMap, in_parts};
use ipusim_vertex::Basis;

use crate::counting_sort::sort_by_number;
use crate::work::ipus_of;
use crate::{Barrier, LinkUse, PerTile};
use arrivals::{Arrivals, Progress, Wait};
use duties::Flow;
pub(crate) use duties::{Duties, latency_costs};
use links::{Crossings, Volume};
use outboxes::Outboxes;
pub(crate) use outboxes::{Audience, Form, Message};
use sender::Sender;

/// Fewer messages than this are priced before another thread could wake.
const LEAST_MESSAGES_A_THREAD: usize = 1 << 16;

// Estimates of exchange code, whose instructions have 4 bytes.
/// One instruction sends a message.
const CODE_PER_SEND: Bytes = Bytes(4);
/// One instruction picks the sender, and one sets the write pointer.
const CODE_PER_RECEIVE: Bytes = Bytes(8);

/// A multicast: messages that all its receivers wait for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeliveryId(u32);

impl DeliveryId {
    fn index(self) -> usize {
        self.0 as usize
    }
}

/// What reaches one tile.
#[derive(Clone, Copy, Default)]
pub(crate) struct Received {
    pub messages: u64,
    pub bytes: Bytes,
    /// The bytes that a shared bus could carry at its full width.
    pub wide: Bytes,
}

impl Received {
    pub fn add(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.wide += other.wide;
    }
}

/// A tile's part in a multicast.
#[derive(Clone, Copy)]
struct Listening {
    tile: TileId,
    delivery: DeliveryId,
    wide: Bytes,
}

/// The messages of an exchange, as they are collected.
pub(crate) struct Exchange<'a> {
    machine: &'a Machine,
    /// The first chip of each replica that sends and of its receiver, if every message is from
    /// another replica.
    replicas: Option<Vec<[u32; 2]>>,
    outboxes: Outboxes,
    received: TileMap<Received>,
    /// For each multicast, a key that settles ties.
    multicasts: Vec<u64>,
    /// In order of multicast.
    listening: Vec<Listening>,
    /// Those of multicasts.
    crossings: Crossings,
}

/// What an exchange costs.
pub(crate) struct Price {
    /// The sync before it.
    pub sync: Sync,
    /// The chips that take part.
    pub ipus: Vec<u32>,
    /// What the links do of each chip that uses them.
    pub links: Vec<(u32, LinkUse)>,
    /// What each tile that takes part does, and the size of its code for that.
    pub tiles: PerTile<(Duties, Bytes)>,
    /// What tiles receive from other tiles.
    pub bytes: Bytes,
}

/// Which tiles a sync waits for.
#[derive(Clone, Copy)]
pub(crate) enum Sync {
    /// Those of each chip by itself, up to this distance from its first column.
    Within(Cycles),
    /// Those of several chips.
    Across,
}

impl Sync {
    pub fn time(self, machine: &Machine) -> Cycles {
        match self {
            Self::Within(reach) => machine.sync_time(reach),
            Self::Across => machine.global_sync_cycles(),
        }
    }

    pub fn of(self, ipus: Vec<u32>) -> Barrier {
        Barrier { ipus, is_joint: matches!(self, Self::Across) }
    }

    /// That of the exchange after it too. Of the links, little more than a word's latency is known.
    pub fn basis(self) -> Basis {
        match self {
            Self::Within(_) => Basis::Silicon,
            Self::Across => Basis::Derived,
        }
    }

    /// In words, with the machine keys behind it.
    pub fn describe(self, machine: &Machine) -> &'static str {
        match self {
            Self::Within(reach) if reach < machine.widest_distance() => {
                "a sync of part of a chip (sync_cycles, down to near_sync_share of it by distance)"
            }
            Self::Within(_) => "a sync of one chip (sync_cycles)",
            Self::Across => "a sync across chips (global_sync_cycles)",
        }
    }
}

impl<'a> Exchange<'a> {
    /// An exchange of a replica that has so many chips. `sources` names the replica that each
    /// replica receives from, if that is not itself.
    pub fn new(machine: &'a Machine, ipus: u32, sources: Option<&[Option<u32>]>) -> Self {
        let replicas = sources.map(|sources| {
            let each = (0..).zip(sources);
            each.filter_map(|(own, source)| Some([(*source)? * ipus, own * ipus])).collect()
        });
        Self {
            machine,
            replicas,
            outboxes: Outboxes::default(),
            received: TileMap::default(),
            multicasts: Vec::new(),
            listening: Vec::new(),
            crossings: Crossings::new(ipus > 1, sources.is_some()),
        }
    }

    pub fn new_multicast(&mut self, key: u64) -> DeliveryId {
        self.multicasts.push(key);
        DeliveryId(self.multicasts.len() as u32 - 1)
    }

    #[inline]
    pub fn send(&mut self, from: TileId, message: Message) {
        self.outboxes.push(from, message);
    }

    /// Notes what a tile receives: of the latest multicast, or of messages to it alone.
    #[inline]
    pub fn receive(&mut self, tile: TileId, multicast: Option<DeliveryId>, received: Received) {
        if received.messages > 0 {
            self.received.at(tile).add(received);
            let wide = received.wide;
            self.listening.extend(multicast.map(|delivery| Listening { tile, delivery, wide }));
        }
    }

    /// Adds the messages of `later`, which has no multicasts.
    pub fn append(&mut self, later: Self) {
        assert!(later.multicasts.is_empty());
        self.outboxes.append(later.outboxes);
        later.received.into_vec().into_iter().for_each(|(tile, x)| self.received.at(tile).add(x));
    }

    /// The chips that have any of the `tiles` of a multicast, if it may cross links. Each is given
    /// with whether it has several.
    pub fn chips_of(&self, tiles: impl Iterator<Item = TileId>) -> Vec<(u32, bool)> {
        let tiles = tiles.take_while(|_| self.crossings.are_possible());
        let mut ipus = Vec::from_iter(tiles.map(|tile| self.ipu(tile)));
        ipus.sort_unstable();
        ipus.chunk_by(|a, b| a == b).map(|alike| (alike[0], alike.len() > 1)).collect()
    }

    /// Notes a message of a multicast, which crosses once to each of its `chips`.
    #[inline]
    pub fn cross_links(&mut self, sender: TileId, chips: &[(u32, bool)], form: Form) {
        for &(to, is_spread) in chips {
            let volume = Volume { bytes: form.bytes, messages: form.runs };
            self.crossings.add([self.ipu(sender), to], volume, is_spread);
        }
    }

    /// `None` if nothing crosses tiles.
    pub fn price(mut self) -> Option<Price> {
        let machine = self.machine;
        self.outboxes.close();
        self.outboxes.senders().for_each(|tile| _ = self.received.at(tile));
        let ports = std::mem::take(&mut self.received).into_vec();
        let reach =
            ports.iter().map(|port| machine.distance(0, machine.position(port.0.0))).max()?;

        let (sent, Arrivals { mut waits, multicasts, crossings, .. }) = self.send_all(&ports);
        self.crossings.append(crossings);
        self.listen(&multicasts, &mut waits);
        let replicas = self.replicas.as_deref().unwrap_or(&[[0; 2]]);
        let links = links::price(machine, &self.crossings.flows, replicas);

        let width = machine.tiles_per_bus();
        let tiles = ports.iter().zip(sent).map(|(&(tile, received), (bytes, sends))| {
            let first_of_bus = waits.get(TileId(tile.0 - tile.0 % width));
            let shared = first_of_bus.map_or(Bytes::ZERO, |wait| wait.shared);
            let saved = shared - Bytes(shared.0.div_ceil(width.into()));
            let (wait, ipu) = (waits.get(tile).copied().unwrap_or_default(), self.ipu(tile));
            let distance = wait.nearest.unwrap_or_default();
            let duties = Duties {
                received: Flow { bytes: received.bytes - saved, distance },
                saved,
                sent: bytes,
                awaited: wait.awaited,
                links: links.get(&ipu).copied(),
                follows_links: self.crossings.passing_on.contains(&ipu),
            };
            (tile, (duties, CODE_PER_SEND * sends + CODE_PER_RECEIVE * received.messages))
        });
        Some(Price {
            sync: if links.is_empty() { Sync::Within(reach) } else { Sync::Across },
            ipus: ipus_of(machine, ports.iter().map(|&(tile, _)| tile)).into_vec(),
            links: links.iter().map(|(&ipu, time)| (ipu, time.usage(machine))).collect(),
            tiles: tiles.collect(),
            bytes: ports.iter().map(|(_, received)| received.bytes).sum(),
        })
    }

    /// The bytes and the sends of each of `ports`, and what arrives of them.
    fn send_all(&self, ports: &[(TileId, Received)]) -> (Vec<(Bytes, u64)>, Arrivals<'a>) {
        // Each part would need its own list of all the multicasts.
        let most_parts = self.outboxes.len() / LEAST_MESSAGES_A_THREAD;
        let most_parts = if self.multicasts.is_empty() { most_parts.max(1) } else { 1 };
        let parts = in_parts(ports.len(), ports.len().div_ceil(most_parts), |part| {
            let crossings = self.crossings.without_traffic();
            let mut arrivals = Arrivals::new(self.machine, self.multicasts.len(), crossings);
            let (mut read, mut sender) =
                (self.outboxes.reader(ports[part.start].0), Sender::default());
            let sent = Vec::from_iter(ports[part].iter().map(|&(tile, _)| {
                read(tile, &mut sender.outbox);
                let from = (tile, self.machine.position(tile.0).column);
                sender.send_all(|alike, sent| arrivals.note(from, alike, sent))
            }));
            (sent, arrivals)
        });
        let joined = parts.into_iter().reduce(|(mut sent, mut all), (later, arrivals)| {
            sent.extend(later);
            arrivals.waits.into_vec().into_iter().for_each(|(tile, x)| all.waits.at(tile).add(x));
            all.crossings.append(arrivals.crossings);
            (sent, all)
        });
        joined.expect("there is a part")
    }

    /// Adds what tiles wait for of multicasts.
    fn listen(&mut self, multicasts: &[Progress], waits: &mut TileMap<Wait>) {
        let (machine, width) = (self.machine, self.machine.tiles_per_bus());
        sort_by_number(&mut self.listening, |own| own.tile.0);
        let inboxes = Vec::from_iter(self.listening.chunk_by(|a, b| a.tile == b.tile));
        for bus in inboxes.chunk_by(|a, b| a[0].tile.0 / width == b[0].tile.0 / width) {
            for inbox in bus {
                let (wait, at) = (waits.at(inbox[0].tile), machine.position(inbox[0].tile.0));
                for delivery in inbox.iter().map(|own| own.delivery.index()) {
                    let Progress { columns, sent } = multicasts[delivery];
                    wait.add(Wait::of(machine, at, columns, sent, self.multicasts[delivery]));
                }
            }
            if bus.len() == width as usize {
                waits.at(bus[0][0].tile).shared += heard_by_all(bus);
            }
        }
    }

    fn ipu(&self, tile: TileId) -> u32 {
        tile.0 / self.machine.tiles_per_ipu()
    }
}

/// The whole vectors that every tile of a bus receives. Their inboxes are in order of multicast.
fn heard_by_all(bus: &[&[Listening]]) -> Bytes {
    let shared = bus[0].iter().map(|first| {
        let wide = |inbox: &&[Listening]| {
            let found = inbox.binary_search_by_key(&first.delivery, |own| own.delivery);
            found.map_or(Bytes::ZERO, |found| inbox[found].wide)
        };
        bus[1..].iter().map(wide).fold(first.wide, Bytes::min)
    });
    shared.sum()
}
