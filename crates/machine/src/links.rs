//! The links between chips.
//!
//! The chips of a rack form a ladder: 2k and 2k + 1 are a rung, and each is linked to the chip on
//! its own side of the next rung. A full rack's ladder closes into a ring. Each four chips share a
//! gateway, which is linked to the one in the same place of the next rack.

use crate::{Bytes, Cycles, Machine};

const IPUS_PER_GATEWAY: u32 = 4;

/// One way between neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    /// From this chip to the other of its rung.
    Rung(u32),
    /// From the first chip to the second, along a side of the ladder.
    Side(u32, u32),
    /// From the first gateway to the second.
    Gateway(u32, u32),
}

impl Machine {
    /// The links from one chip to another: to its rack, along the ladder, and then across.
    #[doc(hidden)]
    pub fn route(&self, mut from: u32, to: u32) -> Vec<Link> {
        let (rack, mut links) = (self.ipus_per_rack(), Vec::new());
        while from / rack != to / rack {
            let next = if from < to { from + rack } else { from - rack };
            links.push(Link::Gateway(from / IPUS_PER_GATEWAY, next / IPUS_PER_GATEWAY));
            from = next;
        }
        let (first, rungs) = (from - from % rack, rack.div_ceil(2));
        let rung = |ipu: u32| (ipu - first) / 2;
        let is_ring = first + rack <= self.ipus();
        let goes_round = is_ring && 2 * rung(from).abs_diff(rung(to)) > rungs;
        let step = if (from < to) != goes_round { 1 } else { rungs - 1 };
        while rung(from) != rung(to) {
            let next = first + (rung(from) + step) % rungs * 2 + (from - first) % 2;
            links.push(Link::Side(from, next));
            from = next;
        }
        links.extend((from != to).then_some(Link::Rung(from)));
        links
    }

    /// What a word takes over a route, beyond the sync and the latency of an exchange. The measured
    /// times include those two.
    #[doc(hidden)]
    pub fn link_latency(&self, route: &[Link]) -> Cycles {
        let hops = route.iter().map(|link| match link {
            Link::Rung(_) => self.link_hop_seconds() + self.link_rung_seconds(),
            Link::Side(..) => self.link_hop_seconds(),
            // Nothing is published of a gateway's delay.
            Link::Gateway(..) => self.link_latency_seconds(),
        });
        let whole = self.link_latency_seconds() - self.link_hop_seconds() + hops.sum::<f64>();
        self.cycles_in(whole) - self.global_sync_cycles() - self.exchange_latency_cycles()
    }

    /// The time for bytes to pass one link, or with none to leave or enter a chip.
    #[doc(hidden)]
    pub fn link_time(&self, payload: Bytes, link: Option<Link>) -> Cycles {
        let rate = match link {
            Some(Link::Gateway(..)) => self.gateway_bytes_per_second(),
            _ => self.link_bytes_per_second(),
        };
        self.cycles_in(payload.0 as f64 / rate)
    }

    /// What so many messages take of a chip's links, besides their bytes.
    #[doc(hidden)]
    pub fn link_message_time(&self, messages: u64) -> Cycles {
        self.cycles_in(messages as f64 * self.link_message_seconds())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Jia et al. measured 838 cycles to a neighbour, 1,013 within a card and 1,246 to the diagonal.
    #[test]
    fn latencies_between_gc2s_are_as_measured() {
        let gc2 = Machine::named("gc2").unwrap().with("ipus", 16).unwrap();
        let before = gc2.global_sync_cycles() + gc2.exchange_latency_cycles();
        for (ipu, measured) in [(2, 838), (1, 1013), (3, 1246)] {
            let ours = before + gc2.link_latency(&gc2.route(0, ipu));
            assert!(ours.0.abs_diff(measured) < 30, "{ipu}: {ours}");
        }
    }

    #[test]
    fn only_a_full_rack_is_a_ring() {
        let hops =
            |ipus, from, to| Machine::default().with("ipus", ipus).unwrap().route(from, to).len();
        assert_eq!([hops(16, 0, 15), hops(16, 15, 0), hops(16, 5, 5)], [8, 8, 0]);
        assert_eq!([hops(64, 0, 62), hops(64, 63, 0), hops(64, 0, 32)], [1, 2, 16]);
        assert_eq!([hops(256, 3, 195), hops(256, 64, 62)], [3, 2]);
        assert_eq!(hops(80, 64, 78), 7);
    }
}
