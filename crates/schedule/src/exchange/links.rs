//! What the links between chips carry in one exchange, and how long that takes.
//!
//! The bytes between two chips all take one route. A chip is done when it has sent and received
//! everything, and the busiest link on any of its routes has carried all that passes over it, from
//! whichever chips and replicas. Each message costs its two chips some time besides.

use std::collections::{BTreeMap, BTreeSet};

use ipusim_machine::{Bytes, Cycles, Link, Machine};
use rustc_hash::FxHashMap;

use crate::{Cost, LinkUse};

#[derive(Clone, Copy, Default)]
pub(super) struct Volume {
    pub bytes: Bytes,
    pub messages: u64,
}

impl Volume {
    pub fn add(&mut self, other: Self) {
        (self.bytes, self.messages) = (self.bytes + other.bytes, self.messages + other.messages);
    }
}

/// What goes from chip to chip.
pub(super) struct Crossings {
    spans_ipus: bool,
    /// Whether every message is from another replica.
    is_foreign: bool,
    /// By the chips that they are from and to.
    pub flows: BTreeMap<[u32; 2], Volume>,
    /// The chips on which words also go from tile to tile.
    pub passing_on: BTreeSet<u32>,
}

impl Crossings {
    pub fn new(spans_ipus: bool, is_foreign: bool) -> Self {
        Self { spans_ipus, is_foreign, flows: BTreeMap::new(), passing_on: BTreeSet::new() }
    }

    pub fn without_traffic(&self) -> Self {
        Self::new(self.spans_ipus, self.is_foreign)
    }

    pub fn are_possible(&self) -> bool {
        self.spans_ipus || self.is_foreign
    }

    /// Notes words that go from one chip to one tile of another or the same, or are spread there.
    pub fn add(&mut self, [from, to]: [u32; 2], volume: Volume, is_spread: bool) {
        let leaves = from != to || self.is_foreign;
        if leaves {
            self.flows.entry([from, to]).or_default().add(volume);
        }
        if is_spread || !leaves {
            self.passing_on.insert(to);
        }
    }

    pub fn append(&mut self, mut other: Self) {
        other.flows.into_iter().for_each(|(ends, x)| self.flows.entry(ends).or_default().add(x));
        self.passing_on.append(&mut other.passing_on);
    }
}

/// The terms of the time of one chip's links.
#[derive(Clone, Copy, Default)]
pub(crate) struct LinkTime {
    sent: Volume,
    received: Volume,
    latency: Cycles,
    /// That of the busiest link on its routes.
    contended: Cycles,
}

impl LinkTime {
    fn terms(&self, machine: &Machine) -> [Cycles; 3] {
        let own = machine.link_time(self.sent.bytes.max(self.received.bytes), None);
        let messages = machine.link_message_time(self.sent.messages.max(self.received.messages));
        [self.latency, messages, own.max(self.contended)]
    }

    pub fn cycles(&self, machine: &Machine) -> Cycles {
        self.terms(machine).into_iter().sum()
    }

    pub fn usage(&self, machine: &Machine) -> LinkUse {
        LinkUse {
            cycles: self.cycles(machine),
            sent: self.sent.bytes,
            received: self.received.bytes,
        }
    }

    pub fn costs(&self, machine: &Machine) -> Vec<Cost> {
        let [latency, messages, flowing] = self.terms(machine);
        let bytes = self.sent.bytes.max(self.received.bytes);
        let count = self.sent.messages.max(self.received.messages);
        let flow = match flowing > machine.link_time(bytes, None) {
            true => "the busiest link on the way, which other chips use too".to_owned(),
            false => format!("{bytes} bytes over its chip's links"),
        };
        let costs = [
            Cost::new(
                latency,
                "the way over the links, less the sync (link_latency_seconds, link_hop_seconds)",
            ),
            Cost::new(
                messages,
                format!("{count} message(s) over the links (link_message_seconds)"),
            ),
            Cost::new(flowing, format!("{flow} (link_bytes_per_second)")),
        ];
        costs.into_iter().filter(|cost| cost.cycles > Cycles::ZERO).collect()
    }
}

/// The time of each chip of a replica that has any `flows`, which go by the chips of a replica that
/// they are from and to. Each of `pairs` is the first chip of a sending replica and that of its receiver.
pub(super) fn price(
    machine: &Machine,
    flows: &BTreeMap<[u32; 2], Volume>,
    pairs: &[[u32; 2]],
) -> BTreeMap<u32, LinkTime> {
    let routes = Vec::from_iter(flows.iter().flat_map(|(&[from, to], volume)| {
        let each = pairs.iter().map(move |[a, b]| machine.route(a + from, b + to));
        each.map(move |route| ([from, to], volume.bytes, route))
    }));
    let mut carried = FxHashMap::<Link, Bytes>::default();
    for (_, bytes, route) in &routes {
        route.iter().for_each(|&link| *carried.entry(link).or_default() += *bytes);
    }
    let mut times = BTreeMap::<u32, LinkTime>::new();
    for (&[from, to], &volume) in flows {
        times.entry(from).or_default().sent.add(volume);
        times.entry(to).or_default().received.add(volume);
    }
    for (ends, _, route) in &routes {
        let each = route.iter().map(|&link| machine.link_time(carried[&link], Some(link)));
        let (contended, latency) = (each.max().unwrap_or_default(), machine.link_latency(route));
        for ipu in ends {
            let time = times.get_mut(ipu).expect("it has a flow");
            (time.contended, time.latency) =
                (time.contended.max(contended), time.latency.max(latency));
        }
    }
    times
}
