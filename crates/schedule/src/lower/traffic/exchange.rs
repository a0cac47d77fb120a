//! How long one exchange keeps each tile.
//!
//! A tile sends and receives at once, each at a fixed rate, and one send can reach any number of
//! tiles. It is done when it has sent everything, and when everything for it has been sent and
//! received.

use std::collections::BTreeMap;
use std::ops::Range;

use ipusim_graph::Graph;
use ipusim_machine::{Bytes, Cycles, Machine};
use ipusim_region::TileId;
use rustc_hash::FxHashMap;

use super::route::{Copies, Route};
use crate::lower::{Lowering, by_tile};
use crate::work::{Load, Phase};
use crate::{BufferId, Cost, Place, StepKind};

// Estimates of exchange code, whose instructions have 4 bytes.
/// One instruction sends a message.
const CODE_PER_SEND: Bytes = Bytes(4);
/// One instruction picks the sender, and one sets the write pointer.
const CODE_PER_RECEIVE: Bytes = Bytes(8);

/// What reaches one tile.
#[derive(Clone, Copy, Default)]
pub(super) struct Inbound {
    messages: u64,
    bytes: Bytes,
    wide: Bytes,
    pub landed: Copies,
    pub landing: Bytes,
}

impl Inbound {
    pub fn of(route: &Route) -> Self {
        Self {
            messages: 1,
            bytes: route.wire,
            wide: route.wire * u64::from(route.is_wide),
            landed: route.landed.unwrap_or_default(),
            landing: route.wire * u64::from(route.landed.is_some()),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.wide += other.wide;
        self.landed = self.landed + other.landed;
        self.landing += other.landing;
    }

    pub fn remove(&mut self, other: Self) {
        self.messages -= other.messages;
        self.bytes -= other.bytes;
        self.wide -= other.wide;
        self.landed = self.landed - other.landed;
        self.landing -= other.landing;
    }
}

/// Words that leave a tile.
struct Message {
    buffer: BufferId,
    delivery: u32,
    span: Range<Bytes>,
    bytes: Bytes,
    /// Equal for messages that are one multicast.
    key: u64,
}

#[derive(Default)]
struct Port {
    outbox: Vec<Message>,
    /// Each delivery that it gets, with the bytes of it that a shared bus could carry at full width.
    inbox: Vec<(u32, Bytes)>,
    received: Bytes,
    messages_received: u64,
    looped_back: Bytes,
}

/// What one chip's links carry.
#[derive(Default)]
struct Links {
    sent: Bytes,
    received: Bytes,
    hops: u32,
}

/// What one tile does at once, after the latency.
struct Duties {
    received: Bytes,
    /// What a shared bus takes off that.
    saved: Bytes,
    sent: Bytes,
    /// What its slowest sender has sent by the end of the last message for it.
    awaited: Bytes,
    on_links: Cycles,
}

impl Duties {
    fn time(&self, machine: &Machine) -> Cycles {
        let busiest = (self.received - self.saved).max(self.sent).max(self.awaited);
        machine.exchange_latency_cycles() + machine.exchange_time(busiest).max(self.on_links)
    }

    fn costs(&self, machine: &Machine) -> Vec<Cost> {
        let Self { received, saved, sent, awaited, on_links } = *self;
        let rate =
            format!("at {} a cycle (exchange_bytes_per_cycle)", machine.exchange_bytes_per_cycle());
        let bus =
            if saved > Bytes::ZERO { ", some at its bus's full width (tiles_per_bus)" } else { "" };
        let mut costs = vec![
            Cost::new(
                machine.exchange_time(received - saved),
                format!("receiving {received} bytes {rate}{bus}"),
            ),
            Cost::new(machine.exchange_time(sent), format!("sending {sent} bytes {rate}")),
            Cost::new(
                machine.exchange_time(awaited),
                format!(
                    "waiting for a sender, which sends {awaited} bytes until it is done with this tile"
                ),
            ),
            Cost::new(on_links, "its chip's links (link_latency_seconds, link_bytes_per_second)"),
        ];
        costs.retain(|cost| cost.cycles > Cycles::ZERO);
        costs.sort_by_key(|cost| std::cmp::Reverse(cost.cycles));
        costs.iter_mut().skip(1).for_each(|cost| cost.counts = false);
        costs.insert(
            0,
            Cost::new(machine.exchange_latency_cycles(), "the latency (exchange_latency_cycles)"),
        );
        costs
    }
}

pub(super) struct Exchange<'a> {
    machine: &'a Machine,
    spans_ipus: bool,
    /// The most links between a replica and its source, if every message is from another replica.
    replica_hops: Option<u32>,
    ports: FxHashMap<TileId, Port>,
    /// For each delivery, a key that is equal for deliveries of the same data.
    deliveries: Vec<u64>,
    links: BTreeMap<u32, Links>,
}

impl<'a> Exchange<'a> {
    pub fn new(graph: &'a Graph, sources: Option<&[Option<u32>]>) -> Self {
        let machine = graph.machine();
        let ipus = machine.ipus() / graph.replicas();
        let replica_hops = sources.map(|sources| {
            let hops = (0..)
                .zip(sources)
                .filter_map(|(own, source)| Some(machine.hops(own * ipus, (*source)? * ipus)));
            hops.max().unwrap_or(0)
        });
        Self {
            machine,
            spans_ipus: ipus > 1,
            replica_hops,
            ports: FxHashMap::default(),
            deliveries: Vec::new(),
            links: BTreeMap::new(),
        }
    }

    /// Whether anything crosses tiles.
    pub fn is_needed(&self) -> bool {
        !self.ports.is_empty()
    }

    /// A set of messages that its receivers wait for.
    pub fn new_delivery(&mut self, key: u64) -> usize {
        self.deliveries.push(key);
        self.deliveries.len() - 1
    }

    pub fn send(&mut self, from: Place, route: &Route, key: u64, delivery: usize) {
        let message = Message {
            buffer: from.buffer,
            delivery: delivery as u32,
            span: route.span.clone(),
            bytes: route.wire,
            key,
        };
        self.ports.entry(from.tile).or_default().outbox.push(message);
    }

    pub fn receive(&mut self, tile: TileId, delivery: usize, inbound: Inbound) {
        if inbound.messages > 0 {
            let port = self.ports.entry(tile).or_default();
            port.inbox.push((delivery as u32, inbound.wide));
            port.received += inbound.bytes;
            port.messages_received += inbound.messages;
        }
    }

    /// A tile sends itself `bytes`, in so many messages.
    pub fn loop_back(&mut self, tile: TileId, bytes: Bytes, messages: u64) {
        let port = self.ports.entry(tile).or_default();
        port.looped_back += bytes;
        port.messages_received += messages;
    }

    /// One of `tiles` for each chip that has any: a multicast crosses a link once.
    pub fn one_per_ipu(&self, tiles: impl Iterator<Item = TileId>) -> Vec<TileId> {
        let mut tiles = if self.spans_ipus { tiles.collect() } else { Vec::new() };
        tiles.sort_unstable();
        tiles.dedup_by_key(|tile| self.ipu(*tile));
        tiles
    }

    /// Charges the links for `bytes` that go to each of `receivers` on another chip.
    pub fn cross_links(&mut self, sender: TileId, receivers: &[TileId], bytes: Bytes) {
        if !self.spans_ipus && self.replica_hops.is_none() {
            return;
        }
        for &receiver in receivers {
            let (from, to) = (self.ipu(sender), self.ipu(receiver));
            let hops = self.machine.hops(from, to) + self.replica_hops.unwrap_or(0);
            if hops > 0 {
                self.links.entry(from).or_default().sent += bytes;
                let inward = self.links.entry(to).or_default();
                (inward.received, inward.hops) = (inward.received + bytes, inward.hops.max(hops));
            }
        }
    }

    /// Adds the sync and the exchange, if there is one.
    pub fn finish(mut self, lowering: &mut Lowering, suffix: &'static str) {
        if !self.is_needed() {
            return;
        }
        let machine = self.machine;
        let mut ports = by_tile(std::mem::take(&mut self.ports));
        let mut sent_by = vec![Bytes::ZERO; self.deliveries.len()];
        let mut sent = Vec::with_capacity(ports.len());
        for (tile, port) in &mut ports {
            let (bytes, sends) = send_all(&mut port.outbox, &mut sent_by);
            sent.push(bytes + port.looped_back);
            port.outbox = Vec::new();
            port.inbox.sort_unstable_by_key(|&(delivery, _)| self.deliveries[delivery as usize]);
            lowering.resident.entry(*tile).or_default().exchange_code +=
                CODE_PER_SEND * sends + CODE_PER_RECEIVE * port.messages_received;
        }

        let mut times = Vec::with_capacity(ports.len());
        let width = machine.tiles_per_bus();
        for bus in ports.chunk_by(|a, b| a.0.0 / width == b.0.0 / width) {
            let shared =
                if bus.len() == width as usize { self.heard_by_all(bus) } else { Bytes::ZERO };
            let saved = shared - Bytes(shared.0.div_ceil(width.into()));
            for (tile, port) in bus {
                let awaited =
                    port.inbox.iter().map(|&(delivery, _)| sent_by[delivery as usize]).max();
                let links = self.links.get(&self.ipu(*tile));
                let duties = Duties {
                    received: port.received + port.looped_back,
                    saved,
                    sent: sent[times.len()],
                    awaited: awaited.unwrap_or_default(),
                    on_links: links.map_or(Cycles::ZERO, |links| {
                        machine.link_time(links.sent.max(links.received), links.hops)
                    }),
                };
                times.push((*tile, duties.time(machine)));
                if let Some(note) = lowering.note_ahead(1, *tile) {
                    note.costs = duties.costs(machine);
                }
            }
        }

        lowering.sync(suffix, !self.links.is_empty());
        let bytes = Some(ports.iter().map(|(_, port)| port.received).sum());
        lowering
            .work
            .phases
            .push(Phase { bytes, ..Phase::new(StepKind::Exchange, suffix, Load::Some(times)) });
    }

    /// The whole vectors that every tile of a bus receives. Their inboxes are in order of key.
    fn heard_by_all(&self, bus: &[(TileId, Port)]) -> Bytes {
        let key = |&(delivery, _): &(u32, Bytes)| self.deliveries[delivery as usize];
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

    fn ipu(&self, tile: TileId) -> u32 {
        tile.0 / self.machine.tiles_per_ipu()
    }
}

/// Sends a tile's messages, and gives the bytes and the number of sends that this takes. Raises
/// each delivery's entry in `sent_by` to the bytes that have gone once its messages have.
fn send_all(outbox: &mut [Message], sent_by: &mut [Bytes]) -> (Bytes, u64) {
    outbox.sort_unstable_by_key(|message| (message.buffer, message.span.start, message.key));
    // Receivers that want overlapping words, such as halos, can all listen to one pass over them.
    let (mut bursts, mut sends) = (Vec::new(), 0);
    let mut start = 0;
    while let Some(first) = outbox.get(start) {
        let (mut end, mut span_end, mut apart) = (start, first.span.end, Bytes::ZERO);
        while let Some(next) =
            outbox.get(end).filter(|next| next.buffer == first.buffer && next.span.start < span_end)
        {
            if end == start || next.key != outbox[end - 1].key {
                (apart, sends) = (apart + next.bytes, sends + 1);
            }
            (end, span_end) = (end + 1, span_end.max(next.span.end));
        }
        bursts.push((apart.min(span_end - first.span.start), start..end));
        start = end;
    }
    // Shortest first, which keeps the fewest receivers waiting.
    bursts.sort_by_key(|(bytes, _)| *bytes);
    let mut total = Bytes::ZERO;
    for (bytes, messages) in bursts {
        total += bytes;
        for message in &outbox[messages] {
            let sent = &mut sent_by[message.delivery as usize];
            *sent = total.max(*sent);
        }
    }
    (total, sends)
}
