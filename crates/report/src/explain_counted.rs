//! The sections that say where the cycles of counted vertices go.

use ipusim_schedule::Explanation;

use crate::explain::Section;
use crate::text::{grouped, percent};

/// `tile` is the words for the tile that is explained.
pub(crate) fn sections(explanation: &Explanation, tile: &str) -> impl Iterator<Item = Section> {
    let Explanation { lines, operations, loops, by_worker, .. } = explanation;
    let all = lines.iter().map(|line| line.cycles.0).sum();
    let lines = lines.iter().map(|one| {
        [grouped(one.cycles.0), percent(one.cycles.0, all), format!("{}:{}", one.file, one.line)]
    });
    let operations = operations
        .iter()
        .map(|one| [grouped(one.cycles.0), percent(one.cycles.0, all), one.operation.to_owned()]);
    let loops = loops.iter().map(|one| {
        let why = one.not_rpt.map_or(String::new(), |why| format!(". No rpt: {why}"));
        [
            grouped(one.cycles.0),
            grouped(one.rounds),
            one.slots.to_string(),
            one.form.to_owned(),
            format!("{}:{}", one.file, one.line),
            format!("{}{why}", one.limit),
        ]
    });
    let slowest = by_worker.iter().map(|one| one.cycles.0).max().unwrap_or(0);
    let workers = by_worker
        .iter()
        .map(|one| [one.worker.to_string(), grouped(one.cycles.0), percent(one.cycles.0, slowest)]);
    let tables = [
        Section::table(
            format!("Counted on the slowest worker of {tile}, by line"),
            ">><",
            ["cycles", "share", "line"],
            lines,
        ),
        Section::table(
            "By kind of operation".to_owned(),
            ">><",
            ["cycles", "share", "operation"],
            operations,
        ),
        Section::table(
            "By loop, without the loops inside".to_owned(),
            ">>><<<",
            ["cycles", "rounds", "slots a round", "form", "loop", "limited by"],
            loops,
        ),
        Section::table(
            "By worker, in the vertices that use them all".to_owned(),
            ">>>",
            ["worker", "cycles", "of the slowest"],
            workers,
        ),
    ];
    tables.into_iter().flatten()
}
