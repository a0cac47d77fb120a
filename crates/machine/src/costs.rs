//! The time that moving data and counted operations take.

use ipusim_vertex::{DType, Operation, Weights};

use crate::{Bytes, Cycles, Machine};

/// Which way a stream runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the chip.
    FromHost,
    /// From the chip.
    ToHost,
}

impl Machine {
    /// The time for one tile to send or to receive `payload`, once data flows.
    #[doc(hidden)]
    pub fn exchange_time(&self, payload: Bytes) -> Cycles {
        Cycles(payload.0.div_ceil(self.exchange_bytes_per_cycle().0))
    }

    /// What one more superstep of the whole chip costs before any data has moved, to a tile at an
    /// average distance from its sender.
    #[doc(hidden)]
    pub fn superstep_overhead(&self) -> Cycles {
        self.sync_cycles() + self.exchange_latency_cycles() + Cycles(self.widest_distance().0 / 2)
    }

    /// The elements of `dtype` that share one atomic store unit: at least 1.
    #[doc(hidden)]
    pub fn store_unit_len(&self, dtype: DType) -> u64 {
        (self.atomic_store_bytes().0 / dtype.size()).max(1)
    }

    /// The time for a stream copy between one chip and the host.
    #[doc(hidden)]
    pub fn host_time(&self, payload: Bytes, direction: Direction) -> Cycles {
        let factor = if direction == Direction::ToHost { self.host_out_factor() } else { 1.0 };
        let seconds = payload.0 as f64 / (self.host_bytes_per_second() * factor);
        self.host_latency_cycles() + self.cycles_in(seconds)
    }

    /// The `weight_` keys.
    #[doc(hidden)]
    pub fn weights(&self) -> Weights {
        Operation::ALL.map(|operation| match operation {
            Operation::Memory => self.weight_memory(),
            Operation::NarrowStore => self.weight_narrow_store(),
            Operation::Integer => self.weight_integer(),
            Operation::Branch => self.weight_branch(),
            Operation::Float => self.weight_float(),
            Operation::Divide => self.weight_divide(),
            Operation::Convert => self.weight_convert(),
            Operation::Elementary => self.weight_elementary(),
            Operation::IntegerDivide => self.weight_integer_divide(),
            Operation::Double => self.weight_double(),
            Operation::Library => self.weight_library(),
            Operation::Trigonometric => self.weight_trigonometric(),
        })
    }

    /// How long `cycles` last.
    pub fn seconds(&self, cycles: Cycles) -> f64 {
        cycles.0 as f64 / self.clock_hz()
    }

    pub(crate) fn cycles_in(&self, seconds: f64) -> Cycles {
        Cycles((seconds * self.clock_hz()).ceil() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// lbm-graphcore copied 39.5 MB each way on a GC2.
    #[test]
    fn host_streams_take_the_measured_time() {
        let (gc2, image) = (Machine::named("gc2").unwrap(), Bytes(1122 * 2200 * 16));
        for (direction, measured) in [(Direction::FromHost, 59.3e6), (Direction::ToHost, 23.6e6)] {
            let ours = gc2.host_time(image, direction);
            assert!((ours.0 as f64 / measured - 1.0).abs() < 0.05, "{direction:?}: {ours}");
        }
    }
}
