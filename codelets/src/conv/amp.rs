//! What the two vertices that use the accumulating matrix product (AMP) units have in common.

use ipusim_vertex::{DType, Family};

use super::{Grouping, count, types};

/// The 64-bit loads that fill one unit with weights: its pipeline's depth.
const LOADS_PER_UNIT: u64 = 4;

/// How a vertex uses the AMP units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Amp {
    /// The type of inputs and weights. If it is an 8-bit float, each may be either, at any scale.
    pub input: DType,
    /// The type of partials.
    pub partials: DType,
    /// The units in use. Each makes one output channel.
    pub units: u64,
    /// The output channels in a block: a multiple of `units`.
    pub out_channels: u64,
}

impl Amp {
    /// The weights that a unit holds: 32 of f8, 16 of f16 or 8 of f32.
    pub const fn depth(input: DType) -> u64 {
        LOADS_PER_UNIT * input.vector_width()
    }

    pub(super) fn grouping(self, in_channels: u64) -> Grouping {
        Grouping::new(1, in_channels, self.out_channels)
    }

    /// The passes over the inputs that one block of output channels takes.
    pub(super) fn passes(self) -> u64 {
        self.out_channels / self.units
    }

    /// The tile cycles for the supervisor to load every unit.
    pub(super) fn load_cycles(self) -> u64 {
        LOADS_PER_UNIT * self.units
    }

    /// The worker cycles for each position once the pipeline is full.
    pub(super) fn cycles_per_position(self) -> u64 {
        if self.input == DType::F32 { 8 } else { 4 }
    }

    /// The worker cycles of the loop that both vertices have for a row of `n` positions of 8-bit
    /// floats (PopLibs). One or two never fill the pipeline.
    pub(super) fn f8_row_cycles(self, n: u64) -> u64 {
        [4, 18, 23].get(n as usize).copied().unwrap_or(15 + n * self.cycles_per_position())
    }

    /// The tile cycles from starting workers with these loads until the supervisor, which has
    /// `supervisor` cycles of its own to run once the first is done, can go on.
    pub(super) fn wait(loads: impl Iterator<Item = u64>, supervisor: u64) -> u64 {
        let (workers, least, most) =
            loads.fold((0, u64::MAX, 0), |(n, least, most), x| (n + 1, x.min(least), x.max(most)));
        (workers * most).max(workers * least + supervisor)
    }

    pub(super) fn arguments(self) -> String {
        format!("{}, {}, {}, {}", self.input, self.partials, self.units, self.out_channels)
    }

    pub(super) fn parse(given: &[&str]) -> Result<Self, String> {
        let (input, partials) = match [given[0], given[1]].map(DType::from_name) {
            [Some(input), Some(DType::F16)] if input.is_f8() => (input, DType::F16),
            [Some(input), _] if input.is_f8() => {
                return Err("8-bit floats need f16 partials".into());
            }
            _ => types(given[0], given[1])?,
        };
        let (units, out_channels) = (count(given[2])?, count(given[3])?);
        if !out_channels.is_multiple_of(units) {
            return Err(format!("{out_channels} output channels do not fill {units} units evenly"));
        }
        Ok(Self { input, partials, units, out_channels })
    }

    pub(super) fn with_parameters(family: Family) -> Family {
        family
            .parameter("in type", "f16")
            .parameter("partials type", "f32")
            .parameter("units", "8")
            .parameter("out channels", "16")
    }
}
