//! The regions of a tile's memory, and their elements.
//!
//! The plain region comes first, and each of its banks is an element. In the interleaved region
//! successive 64-bit words alternate between two banks, which together are an element. One
//! instruction can reach two addresses only if they are in different elements, or are such words.

use std::ops::Range;

use crate::{Bytes, Machine};

/// A bank holds whole 128-bit words.
const WIDEST_LOAD: Bytes = Bytes(16);

/// Where a tile's elements lie. They go on past the end of its memory, for a graph that is over it.
#[derive(Clone, Copy, Debug)]
pub struct MemoryMap {
    bank: Bytes,
    /// The start of the interleaved region.
    pub interleaved: Bytes,
}

impl Machine {
    /// The banks scale with `bytes_per_tile`.
    #[doc(hidden)]
    pub fn memory_map(&self) -> MemoryMap {
        let bank = Bytes(self.bytes_per_tile().0.div_ceil(self.memory_banks().into()));
        let bank = bank.round_up(WIDEST_LOAD);
        let plain = self.plain_memory_banks().min(self.memory_banks());
        MemoryMap { bank, interleaved: bank * plain.into() }
    }
}

impl MemoryMap {
    /// The first start of an element from `address` on.
    pub fn next_element(&self, address: Bytes) -> Bytes {
        match address > self.interleaved {
            true => self.interleaved + (address - self.interleaved).round_up(self.bank * 2),
            false => address.round_up(self.bank),
        }
    }

    /// The whole elements that some addresses lie in.
    pub fn elements(&self, addresses: Range<Bytes>) -> Range<Bytes> {
        let size = self.bank * if addresses.start < self.interleaved { 1 } else { 2 };
        self.next_element(addresses.start + Bytes(1)) - size..self.next_element(addresses.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_are_as_on_the_chips_and_scale_with_the_memory() {
        let kib = |n: u64| Bytes(n << 10);
        let gc200 = Machine::default().memory_map();
        assert_eq!(gc200.interleaved, kib(208));
        assert_eq!(gc200.elements(kib(17)..kib(32)), kib(16)..kib(32));
        assert_eq!(gc200.elements(kib(207)..kib(209)), kib(192)..kib(240));
        assert_eq!(gc200.elements(kib(208)..kib(241)), kib(208)..kib(272));
        let gc2 = Machine::named("gc2").unwrap();
        assert_eq!(gc2.memory_map().interleaved, kib(128));
        let half = gc2.with("bytes_per_tile", kib(128)).unwrap().memory_map();
        assert_eq!((half.interleaved, half.next_element(kib(1))), (kib(64), kib(8)));
    }
}
