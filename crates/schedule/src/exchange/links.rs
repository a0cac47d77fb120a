//! What the links between chips carry in one exchange, and how long that takes.
//!
//! The bytes between two chips all take one route. A chip is done when it has sent and received
//! everything, and the busiest link on any of its routes has carried all that passes over it, from
//! whichever chips and replicas. Each message costs its two chips some time besides.

use std::collections::BTreeMap;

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
