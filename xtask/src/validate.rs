//! Compares ipusim's cycles and memory with published figures.

mod estimate;
mod manual;
pub mod networks;
mod plot;
mod rows;
mod statistics;
mod tables;
mod targets;
mod vertices;

use std::path::{Path, PathBuf};

use clap::ValueEnum;

use crate::{Result, project};
use estimate::Compared;
use manual::Manual;

#[derive(clap::Args)]
pub struct Options {
    /// A folder of other tables, to use in place of those in xtask/validation.
    dir: Option<PathBuf>,
    /// Compares only these tables.
    #[arg(long, value_delimiter = ',')]
    table: Vec<Table>,
    /// Compares only the rows of this family or network, and holds them to nothing.
    #[arg(long)]
    family: Option<String>,
    /// A folder of other tables of single vertices.
    #[arg(long)]
    vertices: Option<PathBuf>,
    /// Shows the command behind each row.
    #[arg(long)]
    commands: bool,
    /// Writes the tables and the plot of docs/accuracy.md, in place of comparing with them.
    #[arg(long, conflicts_with_all = ["dir", "table", "family"])]
    write: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Table {
    /// Single vertices, by PopLibs' estimators.
    Vertices,
    /// Small programs on hardware.
    Silicon,
    /// Whole networks on hardware.
    Networks,
    /// The cycles and memory of small programs, by Graphcore's software model.
    #[value(alias = "cycles")]
    Model,
}

impl Table {
    /// Its file, if its rows are programs.
    fn file(self) -> Option<&'static str> {
        match self {
            Self::Vertices => None,
            Self::Silicon => Some("silicon.csv"),
            Self::Networks => Some("networks.csv"),
            Self::Model => Some("cycles.csv"),
        }
    }
}

/// The project's own tables and workloads.
fn own_folder() -> PathBuf {
    project::root().join("xtask/validation")
}

pub fn run(options: &Options) -> Result<()> {
    let is_wanted = |table: &Table| options.table.is_empty() || options.table.contains(table);
    let (mut faults, mut all) = (Vec::new(), Vec::new());
    if is_wanted(&Table::Vertices) && options.family.is_none() {
        faults.extend(check_vertices(options.vertices.as_deref()).err());
    }
    let dir = options.dir.clone().unwrap_or_else(own_folder);
    let mut blocks = Vec::new();
    for table in Table::value_variants().iter().copied().filter(is_wanted) {
        let Some(path) = table.file().map(|file| dir.join(file)) else { continue };
        if options.dir.is_some() && options.table.is_empty() && !path.exists() {
            println!("There is no {}, so that table is not compared.", path.display());
            continue;
        }
        let mut rows = rows::read(table, &path)?;
        rows.retain(|row| options.family.as_ref().is_none_or(|family| *family == row.family));
        if rows.is_empty() {
            continue;
        }
        let compared = Compared::new(table, rows, options.dir.is_some())?;
        println!("\n{}", compared.listing(options.commands));
        for (name, text) in tables::of(&compared) {
            println!("{text}");
            blocks.push((name, text));
        }
        all.push(compared);
    }
    if all.is_empty() && (options.table != [Table::Vertices] || options.family.is_some()) {
        return Err(format!("{} has no such rows", dir.display()));
    }
    if options.family.is_some() {
        println!("The targets and the manual are for whole tables, so neither was checked.");
        return Ok(());
    }

    for target in all.iter().flat_map(targets::of) {
        println!("{} {target}", if target.is_met() { "met   " } else { "MISSED" });
        faults.extend((!target.is_met()).then(|| target.to_string()));
    }
    if options.dir.is_none() {
        let manual = Manual::new(&blocks, options.table.is_empty().then(|| plot::draw(&all)))?;
        faults.extend(if options.write { manual.write() } else { manual.check() }.err());
    }
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\n       ")) }
}

/// Compares the tables of single vertices in `dir`, or else the project's own.
pub fn check_vertices(dir: Option<&Path>) -> Result<()> {
    vertices::check(dir.unwrap_or(&own_folder().join("vertices")))
}
