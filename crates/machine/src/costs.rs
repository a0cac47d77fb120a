//! The time that moving data and counted operations take.

use ipusim_vertex::{Counts, DType, Operation};

use crate::{Bytes, Cycles, Machine};

impl Machine {
    /// The time for one tile to send or to receive `payload`, once data flows.
    #[doc(hidden)]
    pub fn exchange_time(&self, payload: Bytes) -> Cycles {
        Cycles(payload.0.div_ceil(self.exchange_bytes_per_cycle().0))
    }

    /// What one more superstep costs before any data has moved.
    #[doc(hidden)]
    pub fn superstep_overhead(&self) -> Cycles {
        self.sync_cycles() + self.exchange_latency_cycles()
    }

    /// The elements of `dtype` that share one atomic store unit: at least 1.
    #[doc(hidden)]
    pub fn store_unit_len(&self, dtype: DType) -> u64 {
        (self.atomic_store_bytes().0 / dtype.size()).max(1)
    }

    /// The time for a stream copy between one chip and the host.
    #[doc(hidden)]
    pub fn host_time(&self, payload: Bytes) -> Cycles {
        self.host_latency_cycles() + self.cycles_in(payload.0 as f64 / self.host_bytes_per_second())
    }

    /// The time for one chip to send or to receive `payload` over links `hops` long.
    #[doc(hidden)]
    pub fn link_time(&self, payload: Bytes, hops: u32) -> Cycles {
        let further_hops = f64::from(hops.saturating_sub(1));
        let latency = self.link_latency_seconds() + further_hops * self.link_hop_seconds();
        self.cycles_in(latency + payload.0 as f64 / self.link_bytes_per_second())
    }

    /// The links between two chips. They form a ladder: chips 2k and 2k + 1 are one rung.
    #[doc(hidden)]
    pub fn hops(&self, from_ipu: u32, to_ipu: u32) -> u32 {
        (from_ipu / 2).abs_diff(to_ipu / 2) + u32::from(from_ipu % 2 != to_ipu % 2)
    }

    /// The worker cycles for these operations, issued one after another.
    #[doc(hidden)]
    pub fn weigh(&self, counts: &Counts) -> u64 {
        let weights: [_; Operation::COUNT] = [
            (Operation::Memory, self.weight_memory()),
            (Operation::NarrowStore, self.weight_narrow_store()),
            (Operation::Integer, self.weight_integer()),
            (Operation::Branch, self.weight_branch()),
            (Operation::Float, self.weight_float()),
            (Operation::Divide, self.weight_divide()),
            (Operation::Convert, self.weight_convert()),
            (Operation::Elementary, self.weight_elementary()),
            (Operation::IntegerDivide, self.weight_integer_divide()),
            (Operation::Double, self.weight_double()),
            (Operation::Library, self.weight_library()),
            (Operation::Trigonometric, self.weight_trigonometric()),
        ];
        weights.into_iter().fold(0, |sum: u64, (operation, weight)| {
            sum.saturating_add(counts[operation as usize].saturating_mul(weight.into()))
        })
    }

    /// How long `cycles` last.
    pub fn seconds(&self, cycles: Cycles) -> f64 {
        cycles.0 as f64 / self.clock_hz()
    }

    fn cycles_in(&self, seconds: f64) -> Cycles {
        Cycles((seconds * self.clock_hz()).ceil() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Graphcore's tutorials stream 40,044,000 bytes on both generations of their model.
    #[test]
    fn host_streams_take_the_published_time() {
        for (name, published) in [("gc2", 8_184_787.0), ("gc200", 6_663_550.8)] {
            let ours = Machine::named(name).unwrap().host_time(Bytes(40_044_000));
            assert!((ours.0 as f64 / published - 1.0).abs() < 0.002, "{name}: {ours}");
        }
    }
}
