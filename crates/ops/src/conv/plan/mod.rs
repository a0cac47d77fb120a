//! Chooses how a convolution is transformed, which vertex does it, and how it is cut over the tiles.
//!
//! The search space and the estimate are those of PopLibs 2.0 (Graphcore, MIT licence), oddities
//! included: near-ties are common, and the plans in a tie can differ much in the copies that they
//! need. The estimate only chooses. The cycles that a run reports are those of what is built.

mod estimate;
mod joint;
mod method;
mod note;
mod search;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use ipusim_machine::{Bytes, Machine};
use ipusim_vertex::DType;
use rustc_hash::FxHashMap;

pub(crate) use estimate::{is_single_block, next_depth};
pub use method::ConvMethod;
pub(crate) use method::Method;
pub(crate) use note::{Choice, note};
pub(crate) use search::useful_splits;

use super::geometry::{Geometry, MAX_AXES, crossed};
use super::transform::Transform;

/// Which pass of a layer a convolution or a matrix product is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pass {
    /// Forward, with no training to follow.
    InferenceFwd,
    /// Forward, in training.
    TrainingFwd,
    /// The gradient of the input.
    TrainingBwd,
    /// The gradient of the weights.
    TrainingWu,
}

/// What the caller asks of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Options {
    pub partials: DType,
    /// The bytes of a tile that temporaries should stay within.
    pub memory: u64,
    /// Whether that is less than was asked for, so that the graph fits.
    pub is_lowered: bool,
    pub pass: Option<Pass>,
    pub method: Option<ConvMethod>,
}

const MEBIBYTE: u64 = 1 << 20;

/// What a plan depends on of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Target {
    pub tiles: u64,
    pub workers: u64,
    bytes_per_tile: u64,
    exchange_rate: u64,
    tiles_per_bus: u64,
    /// For f16 with f16 partials, f16 with f32 partials, f32, and 8-bit floats.
    units: [u64; 4],
    tiles_per_ipu: u64,
    /// The cycles that a mebibyte takes to leave or enter a chip.
    link_cycles: u64,
}

impl Target {
    pub fn new(machine: &Machine, tiles: u32) -> Self {
        let units = [
            machine.amp_units_f16_f16(),
            machine.amp_units_f16_f32(),
            machine.amp_units_f32_f32(),
            machine.amp_units_f8_f16(),
        ];
        Self {
            tiles: tiles.into(),
            workers: machine.workers().into(),
            bytes_per_tile: machine.bytes_per_tile().0,
            exchange_rate: machine.exchange_bytes_per_cycle().0,
            tiles_per_bus: machine.tiles_per_bus().into(),
            units: units.map(u64::from),
            tiles_per_ipu: machine.tiles_per_ipu().into(),
            link_cycles: machine.link_time(Bytes(MEBIBYTE), None).0,
        }
    }

    /// Whether its tiles are more than one chip has.
    pub fn spans_ipus(&self) -> bool {
        self.tiles > self.tiles_per_ipu
    }

    fn units(&self, input: DType, partials: DType) -> u64 {
        let wide = usize::from(input == DType::F32) + usize::from(partials == DType::F32);
        self.units[if input.is_f8() { 3 } else { wide }]
    }
}

/// A number for each axis that work can be cut along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Splits {
    pub groups: u64,
    pub inputs: u64,
    pub kernel: [u64; MAX_AXES],
    pub batch: u64,
    pub field: [u64; MAX_AXES],
    pub outputs: u64,
}

impl Splits {
    pub const fn all(each: u64) -> Self {
        let axes = [each; MAX_AXES];
        Self { groups: each, inputs: each, kernel: axes, batch: each, field: axes, outputs: each }
    }

    /// The tiles that hold partials of each output.
    pub fn depth(&self) -> u64 {
        self.inputs * self.kernel.iter().product::<u64>()
    }

    /// The tiles that use each weight.
    pub fn positions(&self) -> u64 {
        self.batch * self.field.iter().product::<u64>()
    }

    pub fn tiles(&self) -> u64 {
        self.groups * self.depth() * self.positions() * self.outputs
    }
}

/// The rounds in which the tiles are used again for further channels. One of the two is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Serial {
    pub inputs: u64,
    pub outputs: u64,
}

impl Serial {
    const NONE: Self = Self { inputs: 1, outputs: 1 };

    pub fn rounds(self) -> u64 {
        self.inputs * self.outputs
    }
}

/// How a convolution is done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub transform: Transform,
    pub method: Method,
    /// The parts that each axis of the transformed convolution is cut into.
    pub splits: Splits,
    pub serial: Serial,
    /// The last axis is cut at multiples of this.
    pub field_grain: u64,
    /// Its pass, if the three passes of a fully connected layer keep each weight on one tile.
    pub joint: Option<Pass>,
    /// The planner's guess at its cycles.
    pub estimate: u64,
    /// The planner's guess at the temporaries of a tile.
    pub bytes: u64,
    /// Whether a quicker plan needs too much memory.
    pub is_bound: bool,
}

type Key = (Geometry, Options, Target);

/// More plans than any network has layers; past this a long sweep starts afresh.
const MOST_CACHED: usize = 1 << 14;

/// The best plan for a convolution that is not zero; `None` if the method asked for cannot do it.
pub(crate) fn plan(geometry: &Geometry, options: Options, target: Target) -> Option<Arc<Plan>> {
    static CACHE: LazyLock<Mutex<FxHashMap<Key, Option<Arc<Plan>>>>> =
        LazyLock::new(Mutex::default);
    let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (geometry.canonical(), options, target);
    if let Some(known) = cache().get(&key) {
        return known.clone();
    }
    let plans = match options.pass {
        Some(pass) if geometry.axes.is_empty() && pass != Pass::InferenceFwd => {
            joint::plan_layer(&key.0, pass, options, target)
        }
        _ => vec![(key.clone(), search::best(&key.0, options, target))],
    };
    let mut cache = cache();
    if cache.len() > MOST_CACHED {
        cache.clear();
    }
    cache.extend(plans.into_iter().map(|(key, plan)| (key, plan.map(Arc::new))));
    cache[&key].clone()
}

impl Plan {
    /// How often `memory` must double to hold its temporaries.
    pub fn doublings(&self, memory: u64) -> u32 {
        search::doublings(self.bytes, memory)
    }

    /// The plan in words, for a convolution of `axes` field axes.
    pub fn describe(&self, axes: usize) -> impl fmt::Display {
        let Splits { groups, inputs, kernel, batch, field, outputs } = self.splits;
        let along = |splits: [u64; MAX_AXES]| crossed(&splits[..axes.max(2)]);
        let splits = [
            ("field", along(field)),
            ("batch", batch.to_string()),
            ("out", outputs.to_string()),
            ("in", inputs.to_string()),
            ("kernel", along(kernel)),
            ("groups", groups.to_string()),
            ("serial out", self.serial.outputs.to_string()),
            ("serial in", self.serial.inputs.to_string()),
        ];
        let real = splits.iter().filter(|(_, parts)| parts.split('x').any(|part| part != "1"));
        let real = Vec::from_iter(real.map(|(name, parts)| format!("{name} {parts}")));
        let splits = if real.is_empty() { "no split".to_owned() } else { real.join(", ") };
        let joint = if self.joint.is_some() { "joint, " } else { "" };
        format!("{}; {joint}{}; {splits}", self.method, self.transform)
    }
}
