//! Compares ipusim's cycles with published figures.

mod manual;
mod measurements;
mod plot;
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
    /// Writes the figures and the plot of docs/accuracy.md, in place of comparing with it.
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
    /// The medians of the graphs that constants may be fitted to, and of the others.
    halves: [f64; 2],
}

impl Summary {
    fn of(rows: &[&Estimated]) -> Self {
        let errors = |keep: &dyn Fn(&Estimated) -> bool| {
            Vec::from_iter(rows.iter().filter(|row| keep(row)).map(|row| row.error()))
        };
        let [median, ninetieth, worst] = [0.5, 0.9, 1.0].map(|x| percentile(errors(&|_| true), x));
        let halves =
            [false, true].map(|x| percentile(errors(&|one| one.row.is_held_out == x), 0.5));
        Self { rows: rows.len(), median, ninetieth, worst, halves }
    }
}

/// Between two values it is linear, as NumPy's `percentile` is. Of none it is NaN.
fn percentile(mut values: Vec<f64>, share: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    values.sort_by(f64::total_cmp);
    let place = share * last as f64;
    let (below, above) = (values[place.floor() as usize], values[place.ceil() as usize]);
    ((below + (above - below) * place.fract()) * 10.0).round() / 10.0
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
    let measured = measurements::table()?;
    println!("{measured}");
    if !options.write {
        manual::compare(&summaries, options.family.is_none())?;
        return manual::compare_exactly(&measured);
    }
    manual::write(&manual::table(&summaries))?;
    manual::write(&measured)?;
    plot::write(&estimated)
}

/// For each family, and then for all the rows if `in_all`.
fn summarise(estimated: &[Estimated], in_all: bool) -> Vec<(String, Summary)> {
    let mut families = BTreeMap::<&str, Vec<&Estimated>>::new();
    estimated.iter().for_each(|one| families.entry(&one.row.family).or_default().push(one));
    let all = (in_all && families.len() > 1).then(|| ("all", estimated.iter().collect()));
    let each = families.into_iter().chain(all);
    each.map(|(family, rows)| (family.to_owned(), Summary::of(&rows))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_lie_between_rows() {
        let found = [0.5, 0.9, 1.0].map(|share| percentile(vec![10.0, 1.0, 3.0, 2.0], share));
        assert_eq!(found, [2.5, 7.9, 10.0]);
    }
}
