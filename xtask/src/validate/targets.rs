//! The accuracy that ipusim is held to.

use std::fmt;

use super::Table;
use super::estimate::{Compared, Estimated};
use super::networks::RESNET;
use super::statistics::Errors;
use super::tables::{by_family, is_firm};

/// The families of Graphcore's model whose memory is held to a target.
pub const PRODUCTS: [&str; 4] = ["conv", "depthwise", "fully_connected", "gemm"];
/// The families of silicon whose figures are upper bounds.
const BOUNDS: [&str; 2] = ["gather", "scatter"];

pub struct Target {
    what: String,
    found: f64,
    limit: f64,
    unit: &'static str,
}

impl Target {
    pub fn is_met(&self) -> bool {
        self.found <= self.limit
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, found, limit, unit } = self;
        let found = (found * 100.0).round() / 100.0;
        write!(f, "{what}: {found}{unit}, against at most {limit}{unit}")
    }
}

fn percent(what: impl Into<String>, found: f64, limit: f64) -> Target {
    Target { what: what.into(), found, limit, unit: " %" }
}

fn no_rows(what: &str, found: usize) -> Target {
    Target { what: what.to_owned(), found: found as f64, limit: 0.0, unit: "" }
}

pub fn of(compared: &Compared) -> Vec<Target> {
    match compared.table {
        Table::Vertices => Vec::new(),
        Table::Silicon => silicon(&compared.rows),
        Table::Networks => networks(&compared.rows),
        Table::Model => model(&compared.rows),
    }
}

fn silicon(rows: &[Estimated]) -> Vec<Target> {
    let firm = Errors::from_iter(rows.iter().filter(|one| is_firm(one)).map(Estimated::error));
    let bounded = rows.iter().filter(|one| BOUNDS.contains(&&*one.row.family));
    let bounded = Errors::from_iter(bounded.map(Estimated::error));
    let spread = rows.iter().filter(|one| !one.row.is_one_chip).map(Estimated::error);
    vec![
        percent("silicon, several chips, median", Errors::from_iter(spread).median(), 25.0),
        percent("silicon, one chip, grades A and B, median", firm.median(), 5.0),
        percent("silicon, one chip, grades A and B, worst", firm.worst(), 25.0),
        percent("silicon, the gather or scatter that is most over", bounded.highest(), 25.0),
    ]
}

fn networks(rows: &[Estimated]) -> Vec<Target> {
    let mut targets = Vec::new();
    for (network, rows) in by_family(rows.iter().filter(|one| is_firm(one))) {
        let errors = Errors::from_iter(rows.iter().map(|one| one.error()));
        if network == RESNET {
            let misfits = rows.iter().filter(|one| !one.fits()).count();
            targets.push(percent(format!("{network}, median"), errors.median(), 8.0));
            targets.push(no_rows(&format!("{network}, rows that do not fit"), misfits));
        } else {
            let limit = if network.ends_with("_f8") { 20.0 } else { 25.0 };
            targets.push(percent(format!("{network}, worst"), errors.worst(), limit));
        }
    }
    targets
}

fn model(rows: &[Estimated]) -> Vec<Target> {
    let cycles = Errors::from_iter(rows.iter().map(Estimated::error));
    let mut targets = vec![
        percent("model, median", cycles.median(), 4.0),
        percent("model, 90th percentile", cycles.ninetieth(), 12.0),
    ];
    targets.extend(by_family(rows).into_iter().map(|(family, rows)| {
        let errors = Errors::from_iter(rows.into_iter().map(Estimated::error));
        percent(format!("model, {family}, median"), errors.median(), 15.0)
    }));
    if rows.iter().any(|one| one.row.max_tile_bytes.is_some()) {
        let products = || rows.iter().filter(|one| PRODUCTS.contains(&&*one.row.family));
        let fullest = Errors::from_iter(products().filter_map(Estimated::fullest_error));
        let live = Errors::from_iter(products().filter_map(Estimated::live_error));
        let misfits = rows.iter().filter(|one| one.should_have_fitted()).count();
        targets.extend([
            percent("model, products, fullest tile, median", fullest.median(), 5.0),
            percent("model, products, fullest tile, 90th percentile", fullest.ninetieth(), 15.0),
            percent("model, products, live bytes, median", live.median(), 8.0),
            no_rows("model, rows that fit there with room and not here", misfits),
        ]);
    }
    targets
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::validate::rows::Row;

    /// The published figures are all 100, and a tile has 200 bytes.
    fn row(family: &str, cycles: u64, bytes: u64) -> Estimated {
        let row = Row {
            family: family.to_owned(),
            is_one_chip: family != "link",
            is_guide: BOUNDS.contains(&family),
            cycles: 100,
            live_bytes: Some(100),
            max_tile_bytes: Some(100),
            ..Row::default()
        };
        Estimated { row, cycles, live_bytes: bytes, max_tile_bytes: bytes, bytes_per_tile: 200 }
    }

    fn missed(targets: Vec<Target>) -> Vec<String> {
        targets.into_iter().filter(|target| !target.is_met()).map(|target| target.what).collect()
    }

    #[test]
    fn a_gather_may_be_under_but_not_over() {
        let with = |cycles| {
            let rows = [row("gemm", 96, 1), row("gather", cycles, 1), row("link", 120, 1)];
            missed(silicon(&rows))
        };
        assert!(with(10).is_empty());
        assert_eq!(with(126), ["silicon, the gather or scatter that is most over"]);
    }

    #[test]
    fn a_target_with_no_rows_is_missed() {
        assert_eq!(missed(silicon(&[])).len(), 4);
    }

    #[test]
    fn one_bad_family_or_misfit_is_not_lost_among_the_rest() {
        let with = |last| missed(model(&[vec![row("conv", 103, 96); 20], vec![last]].concat()));
        assert!(with(row("pool", 86, 150)).is_empty());
        assert_eq!(with(row("pool", 84, 150)), ["model, pool, median"]);
        assert_eq!(
            with(row("pool", 100, 201)),
            ["model, rows that fit there with room and not here"]
        );
        assert_eq!(missed(model(&[row("gemm", 100, 120)])).len(), 3);
    }

    #[test]
    fn a_resnet_must_fit() {
        assert!(missed(networks(&[row(RESNET, 107, 200), row("vit_base", 124, 1)])).is_empty());
        assert_eq!(missed(networks(&[row(RESNET, 109, 201), row("vit_base", 74, 1)])).len(), 3);
    }
}
