//! A machine's keys: one table gives the struct, `--set`, the checks and the descriptions.

use std::fmt;

use ipusim_diagnostic::{Result, diagnostic, unknown_name};
use ipusim_vertex::F16Overflow;
use serde::{Deserialize, Serialize};

use crate::{Bytes, Cycles};

/// The value of a machine key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Setting {
    /// A switch.
    Bool(bool),
    /// A count.
    Int(i64),
    /// A rate or a time.
    Float(f64),
    /// One of a few words.
    Word(String),
}

impl Setting {
    /// The value that `text` on a command line stands for.
    #[doc(hidden)]
    pub fn parse(text: &str) -> Self {
        let text = text.trim().to_ascii_lowercase();
        let digits = text.replace('_', "");
        (text.parse().map(Self::Bool).ok())
            .or_else(|| digits.parse().map(Self::Int).ok())
            .or_else(|| digits.parse().ok().filter(|x: &f64| x.is_finite()).map(Self::Float))
            .unwrap_or(Self::Word(text))
    }

    fn number(&self) -> Option<f64> {
        match *self {
            Self::Int(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            _ => None,
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Word(value) => value.fmt(f),
        }
    }
}

macro_rules! setting_from {
    ($($type:ty => $convert:expr),+) => {$(
        impl From<$type> for Setting {
            fn from(value: $type) -> Self {
                $convert(value)
            }
        }
    )+};
}

setting_from!(
    bool => Self::Bool,
    i64 => Self::Int,
    i32 => |x: i32| Self::Int(x.into()),
    u32 => |x: u32| Self::Int(x.into()),
    f64 => Self::Float,
    &str => Self::parse,
    Bytes => |x: Bytes| Self::Int(x.0 as i64),
    Cycles => |x: Cycles| Self::Int(x.0 as i64),
    F16Overflow => |x| Self::parse(if x == F16Overflow::Nan { "nan" } else { "saturate" })
);

/// The name and meaning of a machine key.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MachineKey {
    /// As in a machine file and `--set`.
    pub name: &'static str,
    /// What it means.
    pub doc: &'static str,
}

macro_rules! machine {
    ($(#[doc = $doc:literal] $key:ident: $type:ty = $read:expr,)+) => {
        /// A description of one or more IPUs. Every value has passed its key's check.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Machine {
            name: String,
            description: String,
            $($key: $type,)+
        }

        impl Machine {
            /// Every key.
            pub const KEYS: &[MachineKey] =
                &[$(MachineKey { name: stringify!($key), doc: $doc.trim_ascii() }),+];

            $(#[doc = $doc]
            pub fn $key(&self) -> $type {
                self.$key
            })+

            /// The value of a key.
            pub fn get(&self, key: &str) -> Option<Setting> {
                match key {
                    $(stringify!($key) => Some(self.$key.into()),)+
                    _ => None,
                }
            }

            /// Changes one key.
            pub fn set(&mut self, key: &str, value: impl Into<Setting>) -> Result<()> {
                let given = Given { key, value: value.into() };
                match key {
                    $(stringify!($key) => {
                        let read: fn(&Given) -> Result<$type> = $read;
                        self.$key = read(&given)?;
                    })+
                    _ => {
                        let known = Self::KEYS.iter().map(|key| key.name);
                        return Err(unknown_name("machine key", key, known));
                    }
                }
                Ok(())
            }

            /// All zeros: only the start from which the first built-in machine is read.
            pub(crate) fn blank() -> Self {
                Self { name: String::new(), description: String::new(), $($key: Default::default(),)+ }
            }
        }
    };
}

const MOST_CYCLES: u32 = 1_000_000_000;

machine! {
    /// The number of chips.
    ipus: u32 = |given| given.count(1, 1024),
    /// The tiles on each chip.
    tiles_per_ipu: u32 = |given| given.count(1, 65_536),
    /// The memory of each tile.
    bytes_per_tile: Bytes = |given| given.whole(1, 1 << 40).map(Bytes),
    /// The equal banks that it is made of. One of plain memory is a memory element.
    memory_banks: u32 = |given| given.count(1, 1024),
    /// How many of those are plain. The rest are interleaved in pairs, each of which is an element.
    plain_memory_banks: u32 = |given| given.count(0, 1024),
    /// The worker threads that share a tile's pipeline in turn.
    workers: u32 = |given| given.count(1, 256),
    /// The tile clock.
    clock_hz: f64 = |given| given.rate(),
    /// The narrowest store: anything smaller is a read, a change and a write.
    atomic_store_bytes: Bytes = |given| given.power_of_two(256),
    /// What stacks and control code take on a tile that is in use.
    runtime_bytes: Bytes = |given| given.whole(0, 1 << 30).map(Bytes),
    /// What a tile can send, and receive at the same time, in a cycle.
    exchange_bytes_per_cycle: Bytes = |given| given.whole(1, 1 << 20).map(Bytes),
    /// The exchange moves whole aligned words of this size.
    exchange_word_bytes: Bytes = |given| given.power_of_two(8),
    /// Neighbouring tiles that share a bus. What all of them receive arrives at its full width.
    tiles_per_bus: u32 = |given| given.count(1, 64),
    /// The tiles in each column of the chip, which are numbered outwards from the exchange.
    tiles_per_column: u32 = |given| given.count(1, 65_536),
    /// Neighbouring tiles of a column that are equally far from the exchange.
    tiles_per_island: u32 = |given| given.count(1, 65_536),
    /// From the end of a sync until the first word arrives, between the nearest tiles.
    exchange_latency_cycles: Cycles = |given| given.cycles(),
    /// What a word takes more for each column that it crosses.
    exchange_column_cycles: Cycles = |given| given.cycles(),
    /// What a word takes more for each island between the exchange and its receiver.
    exchange_island_cycles: Cycles = |given| given.cycles(),
    /// From the last tile's reaching a sync until the tiles of one whole chip leave it.
    sync_cycles: Cycles = |given| given.cycles(),
    /// The share of that which a sync takes if only tile 0 and its island take part.
    near_sync_share: f64 = |given| given.up_to_one(),
    /// The cost of starting a run: the host picks the program and tells every tile.
    run_start_cycles: Cycles = |given| given.cycles(),
    /// A sync across chips.
    global_sync_cycles: Cycles = |given| given.cycles(),
    /// What one chip can send to others, and receive at the same time. It is also what the links between two neighbours carry each way.
    link_bytes_per_second: f64 = |given| given.rate(),
    /// The time for a word to reach a neighbouring chip, its sync included.
    link_latency_seconds: f64 = |given| given.up_to_one(),
    /// The delay for each further chip on the way.
    link_hop_seconds: f64 = |given| given.up_to_one(),
    /// The further delay between chips 2k and 2k + 1, which share a card.
    link_rung_seconds: f64 = |given| given.up_to_one(),
    /// What a chip's links take for each message that it sends, or that it receives, besides the bytes.
    link_message_seconds: f64 = |given| given.up_to_one(),
    /// The chips in a rack. The ladder of a full one closes into a ring, and gateways join racks.
    ipus_per_rack: u32 = |given| given.count(1, 1024),
    /// What the gateway of four chips carries to the next rack.
    gateway_bytes_per_second: f64 = |given| given.rate(),
    /// The rate of streams from the host to one chip.
    host_bytes_per_second: f64 = |given| given.rate(),
    /// How many times that rate a stream to the host has.
    host_out_factor: f64 = |given| given.factor(),
    /// The fixed cost of a stream copy.
    host_latency_cycles: Cycles = |given| given.cycles(),
    /// A tile's matrix units, for f16 inputs and f16 partials.
    amp_units_f16_f16: u32 = |given| given.matrix_units(),
    /// A tile's matrix units, for f16 inputs and f32 partials.
    amp_units_f16_f32: u32 = |given| given.matrix_units(),
    /// A tile's matrix units, for f32 inputs and f32 partials.
    amp_units_f32_f32: u32 = |given| given.matrix_units(),
    /// A tile's matrix units, for 8-bit floats and f16 partials; or 0 if it cannot multiply them.
    amp_units_f8_f16: u32 = |given| given.f8_units(),
    /// The width of the signed stride field of a load.
    stride_bits: u32 = |given| given.count(4, 32),
    /// What a finite result past f16's range becomes: `saturate` or `nan`.
    f16_overflow: F16Overflow = |given| given.overflow(),
    /// Whether results round to f16 at random, rather than to nearest even.
    stochastic_rounding: bool = |given| given.switch(),
    /// Worker cycles for a counted load or store of up to 64 bits.
    weight_memory: u32 = |given| given.weight(),
    /// Worker cycles for the merging in a counted store of less than 32 bits, besides its call.
    weight_narrow_store: u32 = |given| given.weight(),
    /// Worker cycles for a counted integer operation.
    weight_integer: u32 = |given| given.weight(),
    /// Worker cycles for a counted branch, call or return.
    weight_branch: u32 = |given| given.weight(),
    /// Worker cycles for a counted f32 or f16 operation on up to 64 bits.
    weight_float: u32 = |given| given.weight(),
    /// Worker cycles for a counted floating-point division.
    weight_divide: u32 = |given| given.weight(),
    /// Worker cycles for a counted conversion between an integer and a float.
    weight_convert: u32 = |given| given.weight(),
    /// Worker cycles for a counted logarithm. A square root or tanh takes 5/6 of it, and an exponential half.
    weight_elementary: u32 = |given| given.weight(),
    /// Worker cycles for a counted integer division or remainder by a variable.
    weight_integer_divide: u32 = |given| given.weight(),
    /// Worker cycles for a counted operation on doubles, which is done in software.
    weight_double: u32 = |given| given.weight(),
    /// Worker cycles for a counted call of `pow` or another library function.
    weight_library: u32 = |given| given.weight(),
    /// Worker cycles for a counted sine, cosine or tangent.
    weight_trigonometric: u32 = |given| given.weight(),
}

impl Machine {
    /// The name that results show.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// One line about it.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Changes the name and the description.
    pub fn rename(&mut self, name: impl Into<String>, description: impl Into<String>) {
        (self.name, self.description) = (name.into(), description.into());
    }

    /// The same machine with one key changed.
    pub fn with(mut self, key: &str, value: impl Into<Setting>) -> Result<Self> {
        self.set(key, value).map(|()| self)
    }
}

/// A value on its way into a key.
struct Given<'a> {
    key: &'a str,
    value: Setting,
}

impl Given<'_> {
    fn expected<T>(&self, what: impl fmt::Display) -> Result<T> {
        Err(diagnostic!(
            BadValue,
            "machine key `{}` must be {what}, not `{}`",
            self.key,
            self.value
        ))
    }

    fn whole(&self, least: u64, most: u64) -> Result<u64> {
        match self.value.number().filter(|x| x.fract() == 0.0 && *x >= least as f64) {
            Some(value) if value > most as f64 => Err(diagnostic!(
                Limit,
                "machine key `{}` is {value}; the limit is {most}",
                self.key
            )),
            Some(value) => Ok(value as u64),
            None => self.expected(format_args!("a whole number of at least {least}")),
        }
    }

    fn count(&self, least: u32, most: u32) -> Result<u32> {
        self.whole(least.into(), most.into()).map(|value| value as u32)
    }

    fn cycles(&self) -> Result<Cycles> {
        self.whole(0, MOST_CYCLES.into()).map(Cycles)
    }

    fn weight(&self) -> Result<u32> {
        self.count(0, MOST_CYCLES)
    }

    fn power_of_two(&self, most: u64) -> Result<Bytes> {
        match self.value.number() {
            Some(value) if (value as u64).is_power_of_two() => self.whole(1, most).map(Bytes),
            _ => self.expected("a power of two"),
        }
    }

    fn matrix_units(&self) -> Result<u32> {
        match self.value.number() {
            Some(units @ (8.0 | 16.0)) => Ok(units as u32),
            _ => self.expected("8 or 16"),
        }
    }

    fn f8_units(&self) -> Result<u32> {
        match self.value.number() {
            Some(units @ (0.0 | 16.0)) => Ok(units as u32),
            _ => self.expected("0 or 16"),
        }
    }

    fn rate(&self) -> Result<f64> {
        let rate = self.value.number().filter(|rate| (1.0..=1e18).contains(rate));
        rate.map_or_else(|| self.expected("a number from 1 to 1e18"), Ok)
    }

    fn factor(&self) -> Result<f64> {
        let factor = self.value.number().filter(|factor| (1e-3..=1e3).contains(factor));
        factor.map_or_else(|| self.expected("a number from 0.001 to 1000"), Ok)
    }

    fn up_to_one(&self) -> Result<f64> {
        let number = self.value.number().filter(|number| (0.0..=1.0).contains(number));
        number.map_or_else(|| self.expected("a number from 0 to 1"), Ok)
    }

    fn switch(&self) -> Result<bool> {
        match self.value {
            Setting::Bool(value) => Ok(value),
            _ => self.expected("`true` or `false`"),
        }
    }

    fn overflow(&self) -> Result<F16Overflow> {
        match self.value.to_string().to_ascii_lowercase().as_str() {
            "saturate" => Ok(F16Overflow::Saturate),
            "nan" => Ok(F16Overflow::Nan),
            _ => self.expected("`saturate` or `nan`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use ipusim_diagnostic::Code;

    use super::*;

    #[test]
    fn refuses_values_that_make_no_machine() {
        let code = |key, text| Machine::default().with(key, text).unwrap_err().code;
        assert_eq!(code("tiles_per_ipu", "0"), Code::BadValue);
        assert_eq!(code("workers", "2.5"), Code::BadValue);
        assert_eq!(code("atomic_store_bytes", "3"), Code::BadValue);
        assert_eq!(code("clock_hz", "nan"), Code::BadValue);
        assert_eq!(code("f16_overflow", "wrap"), Code::BadValue);
        assert_eq!(code("ipus", "1e12"), Code::Limit);
        assert_eq!(code("tiles", "4"), Code::UnknownName);
    }

    #[test]
    fn every_key_reads_back_what_it_shows() {
        let machine = Machine::default().with("f16_overflow", "NaN").unwrap();
        let mut copy = Machine::named("gc2").unwrap();
        copy.rename(machine.name(), machine.description());
        for key in Machine::KEYS {
            copy.set(key.name, machine.get(key.name).unwrap().to_string().as_str()).unwrap();
        }
        assert_eq!(copy, machine);
    }
}
