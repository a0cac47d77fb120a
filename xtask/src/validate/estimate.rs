//! Estimates the rows of a table, with the binary that users run.

use std::path::Path;
use std::process::Command;

use rayon::prelude::*;
use serde_json::Value;

use super::Table;
use super::rows::Row;
use super::statistics::error;
use crate::{Result, project};

/// A table with our figures beside it.
pub struct Compared {
    pub table: Table,
    pub rows: Vec<Estimated>,
    /// Each of these says what it `needs`.
    pub not_run: Vec<Row>,
}

#[derive(Clone, Debug, Default)]
pub struct Estimated {
    pub row: Row,
    pub cycles: u64,
    pub live_bytes: u64,
    pub max_tile_bytes: u64,
    pub bytes_per_tile: u64,
}

impl Estimated {
    pub fn error(&self) -> f64 {
        error(self.cycles, self.row.cycles)
    }

    pub fn live_error(&self) -> Option<f64> {
        Some(error(self.live_bytes, self.row.live_bytes?))
    }

    pub fn fullest_error(&self) -> Option<f64> {
        Some(error(self.max_tile_bytes, self.row.max_tile_bytes?))
    }

    pub fn fits(&self) -> bool {
        self.max_tile_bytes <= self.bytes_per_tile
    }

    /// Whether it does not fit, though the published figure leaves a tenth of the tile free.
    pub fn should_have_fitted(&self) -> bool {
        let has_room = |theirs| 10 * theirs <= 9 * self.bytes_per_tile;
        !self.fits() && self.row.max_tile_bytes.is_some_and(has_room)
    }
}

impl Compared {
    /// The graphs of a foreign table may use ops and keys that do not exist. Ours may not.
    pub fn new(table: Table, rows: Vec<Row>, is_foreign: bool) -> Result<Self> {
        let binary = project::ipusim()?;
        let results = rows.par_iter().with_max_len(1).map(|row| match row.needs {
            Some(_) => Ok(Value::Null),
            None => estimate(&binary, row),
        });
        let results = results.collect::<Result<Vec<_>>>()?;
        let mut compared = Self { table, rows: Vec::new(), not_run: Vec::new() };
        for (mut row, result) in rows.into_iter().zip(results) {
            row.needs = row.needs.or(unknown_feature(&result).filter(|_| is_foreign));
            if row.needs.is_some() {
                compared.not_run.push(row);
                continue;
            }
            let failed = || format!("{}: {}", command(&row), result["diagnostics"]);
            compared.rows.push(figures(table, &row, &result).ok_or_else(failed)?);
        }
        Ok(compared)
    }

    /// A line for each row: its cycles, ours and the errors.
    pub fn listing(&self, with_commands: bool) -> String {
        let title = |row: &Row| {
            format!("{:16}{:43}{:6}{:>10}", row.family, row.name, row.machine, row.cycles)
        };
        let mut text = String::new();
        for one in &self.rows {
            text += &format!("{}{:>10}{:>+8.1} %", title(&one.row), one.cycles, one.error());
            text.extend(one.live_error().map(|error| format!("  live{error:>+7.1} %")));
            text.extend(one.fullest_error().map(|error| format!("  fullest{error:>+7.1} %")));
            text.extend(one.row.is_guide.then_some("  a guide only"));
            text.extend((!one.fits()).then_some("  does not fit"));
            text.extend(with_commands.then(|| format!("\n    {}", command(&one.row))));
            text += "\n";
        }
        for row in &self.not_run {
            text += &format!("{}  not run: {}\n", title(row), row.needs.as_deref().unwrap_or(""));
        }
        text
    }
}

/// As a shell takes it, where a list needs quotes.
fn command(row: &Row) -> String {
    let quoted = |x: &String| if x.contains('[') { format!("'{x}'") } else { x.clone() };
    let flags = Vec::from_iter(row.flags.iter().map(quoted)).join(" ");
    let graph = row.graph.strip_prefix(project::root()).unwrap_or(&row.graph);
    format!("ipusim estimate {} --machine={} {flags} --allow-oom", graph.display(), row.machine)
}

/// The JSON result.
fn estimate(binary: &Path, row: &Row) -> Result<Value> {
    let output = (Command::new(binary).arg("estimate").arg(&row.graph))
        .args(["--machine", &row.machine, "--allow-oom", "--json", "--threads=1"])
        .args(&row.flags)
        .output()
        .map_err(|error| format!("cannot run {}: {error}", binary.display()))?;
    serde_json::from_slice(&output.stdout)
        .map_err(|_| format!("{}: {}", command(row), String::from_utf8_lossy(&output.stderr)))
}

fn unknown_feature(result: &Value) -> Option<String> {
    let messages = result["diagnostics"].as_array()?.iter().filter_map(|x| x["message"].as_str());
    let mut unknown = messages.filter_map(|message| message.strip_prefix("unknown "));
    let feature = unknown.find(|rest| rest.starts_with("op ") || rest.starts_with("key "))?;
    Some(format!("the {feature}"))
}

fn figures(table: Table, row: &Row, result: &Value) -> Option<Estimated> {
    let number = |pointer| result.pointer(pointer)?.as_u64();
    // A cycle counter is read inside a run, so it does not see the run's start.
    let start = if table == Table::Silicon { number("/steps/0/cycles")? } else { 0 };
    Some(Estimated {
        row: row.clone(),
        cycles: number("/cycles/total")? - start,
        live_bytes: number("/memory/total_bytes")?,
        max_tile_bytes: number("/memory/max_tile_bytes")?,
        bytes_per_tile: number("/machine/bytes_per_tile")?,
    })
}
