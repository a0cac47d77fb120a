//! What one tile does at once in an exchange. The longest of those things is its time.

use ipusim_machine::{Bytes, Cycles, Machine};

use super::links::LinkTime;
use crate::Cost;

/// Bytes that flow at the exchange's rate, and the way that they go beyond the least latency.
#[derive(Clone, Copy, Default)]
pub(super) struct Flow {
    pub bytes: Bytes,
    pub distance: Cycles,
}

impl Flow {
    pub fn time(self, machine: &Machine) -> Cycles {
        self.distance + machine.exchange_time(self.bytes)
    }
}

pub(crate) struct Duties {
    /// All that it receives, less what a shared bus saves, from its nearest sender on.
    pub(super) received: Flow,
    /// What the bus saves.
    pub(super) saved: Bytes,
    pub(super) sent: Bytes,
    /// What its slowest sender has sent by the end of the last message for it.
    pub(super) awaited: Flow,
    /// What its chip's links take, if they are used.
    pub(super) links: Option<LinkTime>,
    /// Whether its chip then has an exchange of its own, with a sync, as profiles of Poplar show.
    pub(super) follows_links: bool,
}

impl Duties {
    pub fn time(&self, machine: &Machine) -> Cycles {
        let on_chip = self.on_chip(machine);
        machine.exchange_latency_cycles()
            + match self.links.map(|links| links.cycles(machine)) {
                Some(links) if self.follows_links => links + machine.sync_cycles() + on_chip,
                links => on_chip.max(links.unwrap_or_default()),
            }
    }

    fn on_chip(&self, machine: &Machine) -> Cycles {
        let flows = [self.received, self.awaited].map(|flow| flow.time(machine));
        flows.into_iter().fold(machine.exchange_time(self.sent), Cycles::max)
    }

    /// The terms of [`Duties::time`], and after them the duties that end sooner.
    pub fn costs(&self, machine: &Machine) -> Vec<Cost> {
        let mut own = self.costs_on_chip(machine);
        let Some(links) = self.links else { return own };
        let (mut on_links, mut rest) = (links.costs(machine), own.split_off(1));
        if self.follows_links {
            let sync = "a sync of the chip, for its own exchange after that (sync_cycles)";
            on_links.push(Cost::new(machine.sync_cycles(), sync));
        } else {
            if links.cycles(machine) < self.on_chip(machine) {
                std::mem::swap(&mut on_links, &mut rest);
            }
            rest.iter_mut().for_each(|cost| cost.counts = false);
        }
        [own, on_links, rest].concat()
    }

    /// The first is the latency.
    fn costs_on_chip(&self, machine: &Machine) -> Vec<Cost> {
        let Self { received, saved, sent, awaited, .. } = *self;
        let rate =
            format!("at {} a cycle (exchange_bytes_per_cycle)", machine.exchange_bytes_per_cycle());
        let bus =
            if saved > Bytes::ZERO { ", some at its bus's full width (tiles_per_bus)" } else { "" };
        let flowing = |flow: Flow, what: String| {
            (flow.distance, Cost::new(machine.exchange_time(flow.bytes), what))
        };
        let waiting = format!(
            "waiting for a sender, which sends {} bytes until it is done with this tile",
            awaited.bytes
        );
        let mut duties = vec![
            flowing(received, format!("receiving {} bytes {rate}{bus}", received.bytes + saved)),
            flowing(
                Flow { bytes: sent, ..Flow::default() },
                format!("sending {sent} bytes {rate}"),
            ),
            flowing(awaited, waiting),
        ];
        duties.retain(|(_, cost)| cost.cycles > Cycles::ZERO);
        duties.sort_by_key(|(distance, cost)| std::cmp::Reverse(*distance + cost.cycles));
        duties.iter_mut().skip(1).for_each(|(_, cost)| cost.counts = false);

        let distance = duties.first().map_or(Cycles::ZERO, |&(distance, _)| distance);
        let latency = latency_costs(machine, distance);
        latency.chain(duties.into_iter().map(|(_, cost)| cost)).collect()
    }
}

/// The terms of the time until a word has come so far.
pub(crate) fn latency_costs(machine: &Machine, distance: Cycles) -> impl Iterator<Item = Cost> {
    let way = "the way from its sender (exchange_column_cycles, exchange_island_cycles)";
    let least =
        Cost::new(machine.exchange_latency_cycles(), "the latency (exchange_latency_cycles)");
    std::iter::once(least).chain((distance > Cycles::ZERO).then(|| Cost::new(distance, way)))
}
