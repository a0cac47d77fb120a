//! `diff`.

use std::path::Path;

use ipusim_diagnostic::Diagnostics;
use ipusim_file::read_text;
use ipusim_report::{Snapshot, json};

use super::console::{Console, Finished};

pub fn main(paths: [&Path; 2], tolerance: Option<f64>, console: Console) -> Finished {
    let mut errors = Diagnostics::default();
    let read = |path| errors.keep(read_text(path).and_then(|text| Snapshot::parse_either(&text)));
    let [Some(before), Some(after)] = paths.map(read) else { return Err(errors) };
    let comparison = &before.compare(&after);
    console.result(&json::result(comparison, &[]), || match comparison.changes.is_empty() {
        true => "The cycles of every step and the memory are the same.\n".to_owned(),
        false => comparison.to_string(),
    })?;
    Ok(tolerance.is_some_and(|percent| !comparison.is_within(percent)).into())
}
