//! The JSON result. Scripts depend on these names: add to them, and rename none.

use std::collections::BTreeMap;

use ipusim_diagnostic::Diagnostic;
use ipusim_machine::{Bytes, Cycles, Machine};
use ipusim_schedule::{ByKind, CycleSource, Memory, StepKind, StepTiming, Timing};
use ipusim_vertex::Basis;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::chips::Chip;
use crate::{HostSeconds, Outcome, Stage, Throughput};

/// The `version` of every JSON result.
pub const VERSION: u32 = 1;

/// A whole result: the version, the keys of `body`, and the diagnostics.
pub fn result<'a>(body: impl Serialize + 'a, found: &'a [Diagnostic]) -> impl Serialize + 'a {
    #[derive(Serialize)]
    struct Whole<'a, T> {
        version: u32,
        #[serde(flatten)]
        body: T,
        diagnostics: Vec<DiagnosticJson<'a>>,
    }
    Whole { version: VERSION, body, diagnostics: diagnostics(found) }
}

/// A body of one key, for [`result`].
pub fn keyed<T: Serialize>(key: &str, value: T) -> BTreeMap<&str, T> {
    [(key, value)].into()
}

/// A machine as its name and every key.
#[derive(Clone, Copy, Debug)]
pub struct MachineJson<'a>(pub &'a Machine);

impl Serialize for MachineJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", self.0.name())?;
        map.serialize_entry("description", self.0.description())?;
        for key in Machine::KEYS {
            map.serialize_entry(key.name, &self.0.get(key.name))?;
        }
        map.end()
    }
}

#[derive(Serialize)]
struct DiagnosticJson<'a> {
    severity: String,
    code: &'static str,
    message: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    notes: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    help: Option<&'a str>,
}

/// The value of a result's `diagnostics`.
fn diagnostics(diagnostics: &[Diagnostic]) -> Vec<DiagnosticJson<'_>> {
    let lines = crate::diagnostics::lines_of(diagnostics);
    let each = diagnostics.iter().zip(lines).map(|(diagnostic, line)| DiagnosticJson {
        severity: diagnostic.severity.to_string(),
        code: diagnostic.code.name(),
        message: &diagnostic.message,
        file: diagnostic.span.as_ref().map(|span| &*span.source.name),
        line,
        notes: &diagnostic.notes,
        help: diagnostic.help.as_deref(),
    });
    each.collect()
}

#[derive(Serialize)]
struct ResultJson<'a> {
    version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    machine: Option<MachineJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replicas: Option<u32>,
    #[serde(flatten)]
    time: Option<TimeJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    throughput: Option<Throughput>,
    #[serde(skip_serializing_if = "Option::is_none")]
    largest: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<MemoryJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stages: Option<Vec<Stage>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ipus: Option<Vec<Chip>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<Vec<StepJson<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outputs: Option<Vec<OutputJson<'a>>>,
    diagnostics: Vec<DiagnosticJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timings: Option<HostSeconds>,
}

#[derive(Serialize)]
struct TimeJson<'a> {
    cycles: CyclesJson<'a>,
    basis: BasisJson<'a>,
    seconds: f64,
    tile_mean: &'a ByKind<f64>,
}

#[derive(Serialize)]
struct CyclesJson<'a> {
    total: Cycles,
    #[serde(flatten)]
    by_kind: &'a ByKind<Cycles>,
}

struct BasisJson<'a>(&'a Timing);

impl Serialize for BasisJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Basis::ALL.iter().map(|&x| (x.name(), self.0.cycles_on(x))))
    }
}

#[derive(Serialize)]
struct MemoryJson<'a> {
    fits: bool,
    max_tile: u32,
    max_tile_bytes: Bytes,
    max_tile_live_bytes: Bytes,
    total_bytes: Bytes,
    #[serde(skip_serializing_if = "Option::is_none")]
    by_tile: Option<&'a [Bytes]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by_category: Option<&'a BTreeMap<&'static str, Bytes>>,
}

impl<'a> MemoryJson<'a> {
    fn new(memory: &'a Memory, per_tile: bool) -> Self {
        Self {
            fits: memory.fits,
            max_tile: memory.max_tile.0,
            max_tile_bytes: memory.max_tile_bytes,
            max_tile_live_bytes: memory.max_tile_live_bytes,
            total_bytes: memory.total_bytes,
            by_tile: memory.by_tile.as_deref().filter(|_| per_tile),
            by_category: per_tile.then_some(&memory.by_category),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct StepJson<'a> {
    kind: StepKind,
    name: &'a str,
    op: &'static str,
    runs: u64,
    cycles: Cycles,
    basis: &'static str,
    tiles: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    codelets: Option<&'a BTreeMap<String, u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    cycle_sources: &'a [CycleSource],
    #[serde(skip_serializing_if = "Option::is_none")]
    cycles_by_tile: Option<&'a [Cycles]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    live_bytes: Option<Bytes>,
}

impl<'a> StepJson<'a> {
    pub fn new(step: &'a StepTiming, per_tile: bool) -> Self {
        Self {
            kind: step.kind,
            name: &step.name,
            op: step.layer.op,
            runs: step.runs,
            cycles: step.cycles,
            basis: step.basis.name(),
            tiles: step.tiles,
            codelets: (step.kind == StepKind::Compute).then_some(&step.codelets),
            bytes: step.bytes,
            plan: step.plan.as_deref(),
            cycle_sources: &step.cycle_sources,
            cycles_by_tile: step.cycles_by_tile.as_deref().filter(|_| per_tile),
            live_bytes: per_tile.then_some(step.live_bytes),
        }
    }
}

#[derive(Serialize)]
struct OutputJson<'a> {
    name: &'a str,
    #[serde(rename = "type")]
    dtype: &'a str,
    shape: &'a [u64],
}

impl Serialize for Outcome<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let time = self.timing.zip(self.machine).map(|(timing, machine)| TimeJson {
            cycles: CyclesJson { total: timing.total, by_kind: &timing.cycles },
            basis: BasisJson(timing),
            seconds: machine.seconds(timing.total),
            tile_mean: &timing.tile_mean,
        });
        let outputs = self.outputs.as_ref().map(|outputs| {
            let each = outputs.iter();
            each.map(|x| OutputJson { name: x.name, dtype: x.dtype, shape: x.shape }).collect()
        });
        let result = ResultJson {
            version: VERSION,
            machine: self.machine.map(MachineJson),
            replicas: self.replicas,
            time,
            throughput: self.throughput(),
            largest: self.largest.map(|(_, value)| value),
            memory: self.memory.map(|memory| MemoryJson::new(memory, self.per_tile)),
            stages: self.stages(),
            ipus: self.chips(),
            steps: self.timing.map(|timing| {
                timing.steps.iter().map(|step| StepJson::new(step, self.per_tile)).collect()
            }),
            outputs,
            diagnostics: diagnostics(self.diagnostics),
            timings: self.host_seconds,
        };
        result.serialize(serializer)
    }
}
