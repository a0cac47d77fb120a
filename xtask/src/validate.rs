//! Compares ipusim's cycles with published figures.

mod manual;
mod rows;
pub mod vertices;

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::Result;
use rows::Estimated;

#[derive(clap::Args)]
pub struct Options {
    /// A folder with `cycles.csv` and `graphs/`.
    dir: PathBuf,
    /// The folder of tables of single vertices [default: DIR/../reference/vertex-cycles, if it is there].
    #[arg(long)]
    vertices: Option<PathBuf>,
    /// Estimates only the rows of this family.
    #[arg(long)]
    family: Option<String>,
    /// Writes the figures into docs/accuracy.md, in place of comparing with it.
    #[arg(long, conflicts_with = "family")]
    write: bool,
}

/// The errors of some rows, in per cent, to one decimal place.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Summary {
    rows: usize,
    median: f64,
    ninetieth: f64,
    worst: f64,
}

impl Summary {
    fn of(mut errors: Vec<f64>) -> Self {
        errors.sort_by(f64::total_cmp);
        // Between two rows it is linear, as NumPy's `percentile` is.
        let percentile = |share: f64| {
            let place = share * (errors.len() - 1) as f64;
            let (below, above) = (errors[place.floor() as usize], errors[place.ceil() as usize]);
            ((below + (above - below) * place.fract()) * 10.0).round() / 10.0
        };
        Self {
            rows: errors.len(),
            median: percentile(0.5),
            ninetieth: percentile(0.9),
            worst: percentile(1.0),
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let beside = Some(options.dir.join("../reference/vertex-cycles")).filter(|dir| dir.is_dir());
    match options.vertices.clone().or(beside) {
        Some(dir) => vertices::check(&dir)?,
        None => println!(
            "No tables of single vertices were checked: name their folder with --vertices."
        ),
    }

    let estimated = rows::estimate(&options.dir, options.family.as_deref())?;
    for Estimated { row, cycles } in &estimated {
        let error = 100.0 * (*cycles as f64 / row.cycles as f64 - 1.0);
        println!(
            "{:16}{:44}{:6}{:>6}{:>11}{cycles:>11}{error:>+8.1} %",
            row.family, row.graph, row.machine, row.tiles_per_ipu, row.cycles
        );
    }
    let summaries = summarise(&estimated, options.family.is_none());
    println!("\n{}", manual::table(&summaries));
    if options.write {
        manual::write(&summaries)
    } else {
        manual::compare(&summaries, options.family.is_none())
    }
}

/// For each family, and then for all the rows if `in_all`.
fn summarise(estimated: &[Estimated], in_all: bool) -> Vec<(String, Summary)> {
    let mut families = BTreeMap::<String, Vec<f64>>::new();
    estimated
        .iter()
        .for_each(|one| families.entry(one.row.family.clone()).or_default().push(one.error()));
    let all = (in_all && families.len() > 1)
        .then(|| ("all".to_owned(), estimated.iter().map(Estimated::error).collect()));
    families.into_iter().chain(all).map(|(family, errors)| (family, Summary::of(errors))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_lie_between_rows() {
        let expected = Summary { rows: 4, median: 2.5, ninetieth: 7.9, worst: 10.0 };
        assert_eq!(Summary::of(vec![10.0, 1.0, 3.0, 2.0]), expected);
    }
}
