//! Estimates each row of a table of published figures, with the binary that users run.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use crate::{Result, project};

#[derive(Deserialize)]
pub struct Row {
    pub family: String,
    pub graph: String,
    pub machine: String,
    pub tiles_per_ipu: u32,
    pub cycles: u64,
    /// Whether its graph is in the half that no constant is fitted to: every second one, by name.
    #[serde(skip)]
    pub is_held_out: bool,
}

pub struct Estimated {
    pub row: Row,
    pub cycles: u64,
}

impl Estimated {
    /// In per cent of the published figure.
    pub fn error(&self) -> f64 {
        100.0 * self.cycles.abs_diff(self.row.cycles) as f64 / self.row.cycles as f64
    }
}

/// Leaves out, and says so, each family that uses an op which does not exist.
pub fn estimate(dir: &Path, family: Option<&str>) -> Result<Vec<Estimated>> {
    let table = dir.join("cycles.csv");
    let read = csv::Reader::from_path(&table)
        .and_then(|mut reader| reader.deserialize().collect::<csv::Result<Vec<Row>>>());
    let mut rows = read.map_err(|error| format!("{}: {error}", table.display()))?;
    let graphs = BTreeSet::from_iter(rows.iter().map(|row| row.graph.clone()));
    let held_out = BTreeSet::from_iter(graphs.iter().skip(1).step_by(2));
    rows.iter_mut().for_each(|row| row.is_held_out = held_out.contains(&row.graph));
    rows.retain(|row| family.is_none_or(|family| family == row.family));

    let binary = project::ipusim()?;
    let cycles = rows
        .par_iter()
        .with_max_len(1)
        .map(|row| cycles(&binary, dir, row))
        .collect::<Result<Vec<_>>>()?;
    let skipped: BTreeSet<String> = rows
        .iter()
        .zip(&cycles)
        .filter(|(_, cycles)| cycles.is_none())
        .map(|(row, _)| row.family.clone())
        .collect();
    skipped.iter().for_each(|family| {
        println!("The family `{family}` is skipped: it uses an op that does not exist.")
    });
    let kept = rows.into_iter().zip(cycles).filter(|(row, _)| !skipped.contains(&row.family));
    let estimated: Vec<Estimated> =
        kept.filter_map(|(row, cycles)| Some(Estimated { row, cycles: cycles? })).collect();
    if estimated.is_empty() {
        Err(format!("{} has no row to estimate", table.display()))
    } else {
        Ok(estimated)
    }
}

/// `None` if the graph uses an unknown op.
fn cycles(binary: &Path, dir: &Path, row: &Row) -> Result<Option<u64>> {
    let graph = dir.join("graphs").join(format!("{}.toml", row.graph));
    let tiles = format!("tiles_per_ipu={}", row.tiles_per_ipu);
    let flags =
        ["--machine", &row.machine, "--set", &tiles, "--allow-oom", "--json", "--threads", "1"];
    let output = Command::new(binary).arg("estimate").arg(&graph).args(flags).output();
    let output = output.map_err(|error| format!("cannot run {}: {error}", binary.display()))?;
    let result: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let mut messages = result["diagnostics"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|found| found["message"].as_str());
    match result["cycles"]["total"].as_u64().filter(|_| output.status.success()) {
        Some(cycles) => Ok(Some(cycles)),
        None if messages.any(|message| message.starts_with("unknown op")) => Ok(None),
        None => Err(format!(
            "{} on {}: {}{}",
            graph.display(),
            row.machine,
            result["diagnostics"],
            String::from_utf8_lossy(&output.stderr)
        )),
    }
}
