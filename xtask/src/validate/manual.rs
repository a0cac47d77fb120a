//! The table of errors in docs/accuracy.md, which is also the bar that CI holds accuracy to.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use super::Summary;
use crate::{Result, project};

const HEADER: &str = "\
| Family | Rows | Median error | 90th percentile | Worst | Median, fitting half | Median, other half |
| --- | ---: | ---: | ---: | ---: | ---: | ---: |
";

pub(super) fn table(summaries: &[(String, Summary)]) -> String {
    let rows = summaries.iter().map(|(family, summary)| {
        let Summary { rows, median, ninetieth, worst, halves: [fitting, other] } = summary;
        let errors = [median, ninetieth, worst, fitting, other].map(|x| format!("{x:.1} %"));
        format!("| {family} | {rows} | {} |\n", errors.join(" | "))
    });
    std::iter::once(HEADER.to_owned()).chain(rows).collect()
}

/// Replaces the page's table that has the same first line.
pub(super) fn write(table: &str) -> Result<()> {
    let (mut page, old) = read(table)?;
    page.replace_range(old, table);
    fs::write(path(), page).map_err(|error| format!("{}: {error}", path().display()))
}

pub(super) fn compare_exactly(table: &str) -> Result<()> {
    let (page, stated) = read(table)?;
    let stale = || "docs/accuracy.md has other figures than those above: pass --write".to_owned();
    (page[stated] == *table).then_some(()).ok_or_else(stale)
}

/// If `is_complete`, every family that the manual lists must have been estimated.
pub(super) fn compare(summaries: &[(String, Summary)], is_complete: bool) -> Result<()> {
    let (page, stated) = read(HEADER)?;
    let faults = faults(&page[stated], summaries, is_complete);
    if faults.is_empty() {
        Ok(())
    } else {
        Err(format!("accuracy is worse than docs/accuracy.md says:\n{}", faults.join("\n")))
    }
}

fn faults(table: &str, summaries: &[(String, Summary)], is_complete: bool) -> Vec<String> {
    let mut faults = Vec::new();
    for line in table.lines().skip(HEADER.lines().count()) {
        let cells: Vec<&str> =
            line.trim_matches('|').split('|').map(|cell| cell.trim_matches([' ', '%'])).collect();
        let Some((family, found)) = summaries.iter().find(|(family, _)| family == cells[0]) else {
            faults.extend(is_complete.then(|| format!("  {}: no row was estimated", cells[0])));
            continue;
        };
        let figures = [
            ("median", found.median),
            ("90th percentile", found.ninetieth),
            ("worst", found.worst),
        ];
        for ((name, found), stated) in figures.into_iter().zip(cells.iter().skip(2)) {
            if !stated.parse().is_ok_and(|stated: f64| found <= stated) {
                faults.push(format!("  {family}: the {name} is {found} %, not {stated} %"));
            }
        }
    }
    faults
}

fn path() -> PathBuf {
    project::root().join("docs/accuracy.md")
}

/// The page, and where its table with the first line of `table` is.
fn read(table: &str) -> Result<(String, Range<usize>)> {
    let page =
        fs::read_to_string(path()).map_err(|error| format!("{}: {error}", path().display()))?;
    let header = table.lines().next().unwrap_or_default();
    let start = page.find(header).ok_or(format!("docs/accuracy.md has no table `{header}`"))?;
    let len: usize = page[start..]
        .split_inclusive('\n')
        .take_while(|line| line.starts_with('|'))
        .map(str::len)
        .sum();
    Ok((page, start..start + len))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_worse_or_missing_figure_is_a_fault() {
        let found = |median| {
            let halves = [median; 2];
            [("reduce".to_owned(), Summary { rows: 3, median, ninetieth: 5.0, worst: 6.0, halves })]
        };
        let stated = table(&found(2.5));
        assert_eq!(
            [2.4, 2.5, 2.6].map(|median| faults(&stated, &found(median), true).len()),
            [0, 0, 1]
        );
        assert_eq!(
            [true, false].map(|is_complete| faults(&stated, &[], is_complete).len()),
            [1, 0]
        );
    }
}
