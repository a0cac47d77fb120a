//! The model of one exchange: from senders, receivers and the machine's topology to cycles.
//!
//! A tile sends and receives at once, each at a fixed rate, and one send can reach any number of
//! tiles. It is done when it has sent everything, and when everything for it has been sent, has
//! come its way and has been received. Knows nothing of tensors, steps or copies.

mod duties;
mod links;
mod sender;

use std::collections::{BTreeMap, BTreeSet};

use ipusim_machine::{Bytes, Cycles, Machine, Position};
use ipusim_region::TileId;
use ipusim_vertex::Basis;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::work::ipus_of;
use crate::{Barrier, LinkUse, PerTile};
use duties::Flow;
pub(crate) use duties::{Duties, latency_costs};
use links::Volume;
pub(crate) use sender::Message;

// Estimates of exchange code, whose instructions have 4 bytes.
/// One instruction sends a message.
const CODE_PER_SEND: Bytes = Bytes(4);
/// One instruction picks the sender, and one sets the write pointer.
const CODE_PER_RECEIVE: Bytes = Bytes(8);

/// A set of messages that its receivers wait for.
#[derive(Clone, Copy)]
pub(crate) struct DeliveryId(u32);

impl DeliveryId {
    fn index(self) -> usize {
        self.0 as usize
    }
}

struct Delivery {
    /// Equal for deliveries of the same data.
    key: u64,
    /// The first and the last column that any of it comes from.
    columns: [u32; 2],
}

impl Delivery {
    /// The distances from its nearest sender and from its farthest.
    fn distances(&self, machine: &Machine, to: Position) -> [Cycles; 2] {
        let [first, last] = self.columns;
        let farthest = machine.distance(first, to).max(machine.distance(last, to));
        [machine.distance(to.column.max(first).min(last), to), farthest]
    }
}

/// What reaches one tile of one delivery.
#[derive(Clone, Copy, Default)]
pub(crate) struct Received {
    pub messages: u64,
    pub bytes: Bytes,
    /// The bytes that a shared bus could carry at its full width.
    pub wide: Bytes,
}

#[derive(Default)]
struct Port {
    outbox: Vec<Message>,
    /// Each delivery that it gets, with its wide bytes.
    inbox: Vec<(DeliveryId, Bytes)>,
    received: Bytes,
    messages_received: u64,
}

/// The messages of an exchange, as they are collected.
pub(crate) struct Exchange<'a> {
    machine: &'a Machine,
    spans_ipus: bool,
    /// The first chip of each replica that sends and of its receiver, if every message is from
    /// another replica.
    replicas: Option<Vec<[u32; 2]>>,
    ports: FxHashMap<TileId, Port>,
    deliveries: Vec<Delivery>,
    /// By the chips that they are from and to.
    flows: BTreeMap<[u32; 2], Volume>,
    /// The chips on which words also go from tile to tile.
    passing_on: BTreeSet<u32>,
    /// The key of each message that has crossed to a chip, with that chip.
    crossed: FxHashSet<(u64, u32)>,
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
            spans_ipus: ipus > 1,
            replicas,
            ports: FxHashMap::default(),
            deliveries: Vec::new(),
            flows: BTreeMap::new(),
            passing_on: BTreeSet::new(),
            crossed: FxHashSet::default(),
        }
    }

    /// `key` is equal for deliveries of the same data.
    pub fn new_delivery(&mut self, key: u64) -> DeliveryId {
        self.deliveries.push(Delivery { key, columns: [u32::MAX, 0] });
        DeliveryId(self.deliveries.len() as u32 - 1)
    }

    pub fn send(&mut self, from: TileId, message: Message) {
        self.ports.entry(from).or_default().outbox.push(message);
    }

    pub fn receive(&mut self, tile: TileId, delivery: DeliveryId, received: Received) {
        if received.messages > 0 {
            let port = self.ports.entry(tile).or_default();
            port.inbox.push((delivery, received.wide));
            port.received += received.bytes;
            port.messages_received += received.messages;
        }
    }

    /// The chips that have any of the `tiles` of a multicast, which crosses to each once.
    pub fn audience(&self, tiles: impl Iterator<Item = TileId>) -> Vec<(u32, bool)> {
        let mut ipus = Vec::from_iter(tiles.take_while(|_| self.spans_ipus).map(|x| self.ipu(x)));
        ipus.sort_unstable();
        ipus.chunk_by(|a, b| a == b).map(|alike| (alike[0], alike.len() > 1)).collect()
    }

    /// Notes `bytes` in so many `runs` that go to each of some chips, and there to one tile or to several.
    pub fn cross_links(
        &mut self,
        sender: TileId,
        audience: &[(u32, bool)],
        (bytes, runs): (Bytes, u64),
    ) {
        if !self.spans_ipus && self.replicas.is_none() {
            return;
        }
        let from = self.ipu(sender);
        for &(to, is_spread) in audience {
            let leaves = from != to || self.replicas.is_some();
            if leaves {
                self.flows.entry([from, to]).or_default().add(Volume { bytes, messages: runs });
            }
            self.passing_on.extend((is_spread || !leaves).then_some(to));
        }
    }

    /// As [`Exchange::cross_links`], to one tile. Equal `key`s are one multicast.
    pub fn cross_links_once(&mut self, [sender, to]: [TileId; 2], key: u64, volume: (Bytes, u64)) {
        let to = self.ipu(to);
        let leaves = to != self.ipu(sender) || self.replicas.is_some();
        match leaves && !self.crossed.insert((key, to)) {
            true => self.passing_on.extend([to]),
            false => self.cross_links(sender, &[(to, false)], volume),
        }
    }

    /// `None` if nothing crosses tiles.
    pub fn price(mut self) -> Option<Price> {
        let machine = self.machine;
        let mut ports = crate::by_tile(std::mem::take(&mut self.ports));
        let position = |tile: &TileId| machine.position(tile.0);
        let reach = ports.iter().map(|(tile, _)| machine.distance(0, position(tile))).max()?;

        let mut sent_by = vec![Bytes::ZERO; self.deliveries.len()];
        let mut sent = Vec::with_capacity(ports.len());
        for (tile, port) in &mut ports {
            let (mut outbox, column) = (std::mem::take(&mut port.outbox), position(tile).column);
            for message in &outbox {
                let [first, last] = &mut self.deliveries[message.delivery.index()].columns;
                (*first, *last) = (column.min(*first), column.max(*last));
            }
            sent.push(sender::send_all(&mut outbox, &mut sent_by));
            port.inbox.sort_unstable_by_key(|&(id, _)| self.deliveries[id.index()].key);
        }

        let links =
            links::price(machine, &self.flows, self.replicas.as_deref().unwrap_or(&[[0; 2]]));
        let mut tiles = Vec::with_capacity(ports.len());
        let width = machine.tiles_per_bus();
        for bus in ports.chunk_by(|a, b| a.0.0 / width == b.0.0 / width) {
            let shared =
                if bus.len() == width as usize { self.heard_by_all(bus) } else { Bytes::ZERO };
            let saved = shared - Bytes(shared.0.div_ceil(width.into()));
            for (tile, port) in bus {
                let (bytes, sends) = sent[tiles.len()];
                let (nearest, awaited) = self.senders_of(port, position(tile), &sent_by);
                let ipu = self.ipu(*tile);
                let duties = Duties {
                    received: Flow { bytes: port.received - saved, distance: nearest },
                    saved,
                    sent: bytes,
                    awaited,
                    links: links.get(&ipu).copied(),
                    follows_links: self.passing_on.contains(&ipu),
                };
                let code = CODE_PER_SEND * sends + CODE_PER_RECEIVE * port.messages_received;
                tiles.push((*tile, (duties, code)));
            }
        }
        Some(Price {
            sync: if links.is_empty() { Sync::Within(reach) } else { Sync::Across },
            ipus: ipus_of(machine, ports.iter().map(|&(tile, _)| tile)).into_vec(),
            links: links.iter().map(|(&ipu, time)| (ipu, time.usage(machine))).collect(),
            tiles,
            bytes: ports.iter().map(|(_, port)| port.received).sum(),
        })
    }

    /// The distance from a tile's nearest sender, and the sender whose words arrive last.
    fn senders_of(&self, port: &Port, at: Position, sent_by: &[Bytes]) -> (Cycles, Flow) {
        let (mut nearest, mut last) = (None, (Cycles::ZERO, Flow::default()));
        for &(id, _) in &port.inbox {
            let [near, distance] = self.deliveries[id.index()].distances(self.machine, at);
            nearest = Some(near.min(nearest.unwrap_or(near)));
            let flow = Flow { bytes: sent_by[id.index()], distance };
            last = std::cmp::max_by_key(last, (flow.time(self.machine), flow), |&(time, _)| time);
        }
        (nearest.unwrap_or_default(), last.1)
    }

    /// The whole vectors that every tile of a bus receives. Their inboxes are in order of key.
    fn heard_by_all(&self, bus: &[(TileId, Port)]) -> Bytes {
        let key = |&(id, _): &(DeliveryId, Bytes)| self.deliveries[id.index()].key;
        let shared = bus[0].1.inbox.iter().map(|entry| {
            let wide = |(_, port): &(TileId, Port)| {
                port.inbox
                    .binary_search_by_key(&key(entry), key)
                    .map_or(Bytes::ZERO, |found| port.inbox[found].1)
            };
            bus[1..].iter().map(wide).fold(entry.1, Bytes::min)
        });
        shared.sum()
    }

    pub fn ipu(&self, tile: TileId) -> u32 {
        tile.0 / self.machine.tiles_per_ipu()
    }
}
