//! The tables of errors that are printed, and that the manual has.

use std::collections::BTreeMap;

use super::Table;
use super::estimate::{Compared, Estimated};
use super::statistics::Errors;
use super::targets::PRODUCTS;

/// Whether a row is of one chip, and more than a guide.
pub fn is_firm(one: &Estimated) -> bool {
    one.row.is_one_chip && !one.row.is_guide
}

pub fn by_family<'a>(
    rows: impl IntoIterator<Item = &'a Estimated>,
) -> BTreeMap<&'a str, Vec<&'a Estimated>> {
    let mut families = BTreeMap::<_, Vec<_>>::new();
    rows.into_iter().for_each(|one| families.entry(&*one.row.family).or_default().push(one));
    families
}

/// Blocks of Markdown, by the names that the manual marks their places with.
pub fn of(compared: &Compared) -> Vec<(&'static str, String)> {
    let (rows, not_run) = (&compared.rows[..], not_run(compared));
    match compared.table {
        Table::Vertices => Vec::new(),
        Table::Silicon => vec![("silicon", silicon(rows) + &not_run)],
        Table::Networks => vec![("networks", networks(rows) + &not_run)],
        Table::Model => vec![("model", model(rows) + &not_run), ("memory", memory(rows))],
    }
}

/// The first `words` columns are text, and the rest are figures.
fn markdown<const N: usize>(
    header: [&str; N],
    words: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rule = std::array::from_fn(|at| if at < words { "---" } else { "---:" });
    let head = [header, rule].map(|cells| cells.map(str::to_owned));
    head.into_iter().chain(rows).map(|cells| format!("| {} |\n", cells.join(" | "))).collect()
}

fn size(error: f64) -> String {
    format!("{error:.1} %")
}

fn signed(error: f64) -> String {
    format!("{error:+.1} %")
}

fn errors(rows: &[&Estimated]) -> Errors {
    rows.iter().map(|one| one.error()).collect()
}

fn silicon(rows: &[Estimated]) -> String {
    let those = |keep: fn(&Estimated) -> bool| rows.iter().filter(move |one| keep(one));
    let families = |keep, grade| by_family(those(keep)).into_iter().map(move |x| (x, grade));
    let groups = [(("**One chip, all**", those(is_firm).collect()), "A, B")]
        .into_iter()
        .chain(families(is_firm, "A, B"))
        .chain([(("**Several chips, all**", those(|one| !one.row.is_one_chip).collect()), "B, C")])
        .chain(families(|one| !one.row.is_one_chip && !one.row.is_guide, "A, B; several chips"))
        .chain(families(|one| one.row.is_guide, "C"));
    let lines = groups.filter(|((_, rows), _)| !rows.is_empty()).map(|((family, rows), grade)| {
        let (count, errors) = (rows.len().to_string(), errors(&rows));
        let [lowest, highest] = [errors.lowest(), errors.highest()].map(signed);
        [family.to_owned(), grade.to_owned(), count, size(errors.median()), lowest, highest]
    });
    markdown(["Family", "Grade", "Rows", "Median error", "From", "To"], 2, lines)
}

fn networks(rows: &[Estimated]) -> String {
    let lines = rows.iter().map(|one| {
        [
            one.row.family.clone(),
            one.row.name.clone(),
            if one.row.is_guide { "C" } else { "B" }.to_owned(),
            one.row.cycles.to_string(),
            one.cycles.to_string(),
            signed(one.error()),
            format!("{} %", (100 * one.max_tile_bytes).div_ceil(one.bytes_per_tile)),
        ]
    });
    markdown(
        ["Network", "Run", "Grade", "Their cycles", "Ours", "Error", "Our fullest tile"],
        3,
        lines,
    )
}

fn model(rows: &[Estimated]) -> String {
    let groups = [("**All**", rows.iter().collect())].into_iter().chain(by_family(rows));
    let lines = groups.map(|(family, rows)| {
        let errors = errors(&rows);
        let [median, ninetieth, worst] =
            [errors.median(), errors.ninetieth(), errors.worst()].map(size);
        [family.to_owned(), rows.len().to_string(), median, ninetieth, worst]
    });
    markdown(["Family", "Rows", "Median error", "90th percentile", "Worst"], 1, lines)
}

fn memory(rows: &[Estimated]) -> String {
    let rows = || rows.iter().filter(|one| one.row.max_tile_bytes.is_some());
    let products = rows().filter(|one| PRODUCTS.contains(&&*one.row.family)).collect();
    let groups = [("**Convolutions and matmuls**", products)].into_iter().chain(by_family(rows()));
    let lines = groups.filter(|(_, rows)| !rows.is_empty()).map(|(family, rows)| {
        let [fullest, live] = [Estimated::fullest_error, Estimated::live_error]
            .map(|error| Errors::from_iter(rows.iter().copied().filter_map(error)));
        [
            family.to_owned(),
            size(fullest.median()),
            size(fullest.ninetieth()),
            size(live.median()),
            size(live.ninetieth()),
            rows.iter().filter(|one| one.should_have_fitted()).count().to_string(),
        ]
    });
    let header = [
        "Family",
        "Fullest tile, median",
        "90th percentile",
        "Live bytes, median",
        "90th percentile",
        "Fit only there",
    ];
    markdown(header, 1, lines)
}

fn not_run(compared: &Compared) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for row in &compared.not_run {
        *counts.entry((&row.family, row.needs.as_deref().unwrap_or(""))).or_default() += 1;
    }
    let line = |((family, needs), count)| {
        format!("\nNot run: {count} of the rows of `{family}`, for lack of {needs}.\n")
    };
    counts.into_iter().map(line).collect()
}
