//! A `--json` result, read back as a snapshot.

use std::sync::Arc;

use ipusim_diagnostic::{Result, Source, diagnostic};
use ipusim_machine::{Machine, Setting};
use ipusim_schedule::StepKind;
use serde::Deserialize;
use serde_json::Value;

use super::{Row, Snapshot, settings};
use crate::json::VERSION;

#[derive(Deserialize)]
struct Stored {
    machine: serde_json::Map<String, Value>,
    cycles: Total,
    memory: Memory,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Total {
    total: u64,
}

#[derive(Deserialize)]
struct Memory {
    max_tile_bytes: u64,
    total_bytes: u64,
}

#[derive(Deserialize)]
struct Step {
    kind: StepKind,
    name: String,
    runs: u64,
    cycles: u64,
}

impl Snapshot {
    /// Reads a snapshot, or the JSON result of `run` or `estimate`.
    pub fn parse_either(source: &Arc<Source>) -> Result<Self> {
        let foreign = |fault: &dyn std::fmt::Display| {
            diagnostic!(
                Syntax,
                "`{}` is not a result or a snapshot of ipusim: {fault}",
                source.name
            )
            .with_help(
                "save one with `ipusim estimate GRAPH --json`, or `ipusim test GRAPH --update`",
            )
        };
        if source.text.contains(super::HEADER) && !source.text.trim_start().starts_with('{') {
            return Self::parse(source);
        }
        let json: Value = serde_json::from_str(&source.text).map_err(|error| foreign(&error))?;
        match json["version"].as_u64() {
            _ if !json["diagnostics"].is_array() => {
                return Err(foreign(&"it has no `diagnostics`"));
            }
            Some(version) if version > VERSION.into() => {
                let error = diagnostic!(
                    Unsupported,
                    "`{}` has version {version}, but this ipusim reads only version {VERSION}",
                    source.name
                );
                return Err(error.with_help("upgrade ipusim"));
            }
            _ if json.get("cycles").is_none() => {
                return Err(diagnostic!(
                    BadValue,
                    "`{}` has no cycles: it is of `check`, or of a run that failed",
                    source.name
                ));
            }
            _ => {}
        }
        let stored = Stored::deserialize(&json).map_err(|error| foreign(&error))?;
        let name = stored.machine.get("name").and_then(Value::as_str).unwrap_or_default();
        let mut machine = Machine::named(name).unwrap_or_default();
        machine.rename(name, "");
        for (key, value) in &stored.machine {
            // What is no key of this version's machines explains nothing here.
            let _ = Setting::deserialize(value).map(|setting| machine.set(key, setting));
        }
        let steps =
            stored.steps.iter().map(|step| Row::new(step.kind, step.cycles, step.runs, &step.name));
        Ok(Self {
            settings: settings(&machine, &[]),
            has_params: false,
            totals: [stored.cycles.total, stored.memory.max_tile_bytes, stored.memory.total_bytes],
            steps: steps.collect(),
        })
    }
}
