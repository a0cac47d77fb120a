//! `sweep`: estimates the points that are not done yet, several at once.

mod fingerprint;
mod points;
mod table;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use indicatif::{ProgressBar, ProgressStyle};
use ipusim::{Machine, StepKind};
use ipusim_diagnostic::{Diagnostic, diagnostic};
use ipusim_file::write_whole;
use ipusim_report::text::{counted, printable};
use ipusim_report::{json, page};
use serde_json::{Value, json};

pub use points::{Axis, Shard};

use super::args::SweepArgs;
use super::console::{Console, Finished};
use super::session::{Findings, Session};
use super::source::Source;
use super::views::check_apart;
use table::{Row, Table, cell, lines};

const FIGURES: [&str; 8] =
    ["cycles", "seconds", "compute", "exchange", "sync", "host", "max_tile_bytes", "fits"];

pub fn main(args: &SweepArgs, console: Console) -> Finished {
    let session = Session::start(&args.settings, false)?.allowing_oom();
    let source = Source::open(&args.graph)?;
    check_apart(args.report.as_deref(), args.csv.as_deref(), &args.graph, &args.settings)?;
    let points = points::points(&args.vary, args.shard, &source.parameters())?;
    let (keys, graph) =
        (args.vary.len(), fingerprint::fingerprint(args, &source, session.options())?);
    let header = args.vary.iter().map(|axis| &*axis.key).chain(FIGURES).chain(["error", "graph"]);
    let header = Vec::from_iter(header.map(cell));
    let table = args.csv.as_deref().map(|path| Table { path, header: &header, graph: &graph });

    let cells = |point: &[&str]| Vec::from_iter(point.iter().copied().map(cell));
    let places: HashMap<Row, usize> = points.iter().map(|point| cells(point)).zip(0..).collect();
    let place_of = |row: &Row| places.get(&row[..keys]).copied();
    let mut rows: Vec<Option<Row>> = vec![None; points.len()];
    for row in table.map(Table::resume).transpose()?.into_iter().flatten() {
        place_of(&row).into_iter().for_each(|place| rows[place] = Some(row.clone()));
    }
    let missing = Vec::from_iter((0..points.len()).filter(|&place| rows[place].is_none()));
    let estimate = |place: usize| {
        let found = varied(&session, &args.vary, &points[place]).figures(&source, None);
        [cells(&points[place]), figures(&found), vec![graph.clone()]].concat()
    };
    in_parallel(&missing, points.len(), &estimate, |place, row| {
        let row = rows[place].insert(row);
        table.map_or(Ok(()), |table| table.append(row))
    })?;
    table.map(|table| table.sort(place_of)).transpose()?;

    let rows = Vec::from_iter(rows.into_iter().flatten());
    if let Some(path) = &args.report {
        write_whole(
            path,
            page::sweep(&args.graph.display().to_string(), &header, keys, &rows).as_bytes(),
        )?;
    }
    let as_json = Vec::from_iter(
        rows.iter().filter(|_| console.json).map(|row| point_json(&header, row, keys)),
    );
    let result = json!({"version": json::VERSION, "points": as_json, "estimated": missing.len(), "diagnostics": []});
    console.result(&result, || match &args.csv {
        None => lines([&header].into_iter().chain(&rows).map(Vec::as_slice)),
        Some(path) => {
            let errors = rows.iter().map(|row| &row[keys + FIGURES.len()]).filter(|x| !x.is_empty());
            let first = errors.clone().next().map(|error| format!("; the first: {}", printable(error)));
            let (failed, first) = (errors.count(), first.unwrap_or_default());
            let (all, path) =
                (counted(rows.len() as u64, "point"), printable(&path.display().to_string()));
            let (now, before) = (missing.len(), rows.len() - missing.len());
            format!("{all} in {path}: {now} estimated now, {before} done before; {failed} failed{first}\n")
        }
    })?;
    Ok(0)
}

fn varied(session: &Session, axes: &[Axis], point: &[&str]) -> Session {
    session.quietly_with(|options| {
        for (Axis { key, .. }, &value) in axes.iter().zip(point) {
            match &**key {
                points::MACHINE => options.machine = Some(value.to_owned()),
                _ if Machine::KEYS.iter().any(|known| known.name == key) => {
                    options.set.push((key.clone(), value.to_owned()))
                }
                _ => options.params.push((key.clone(), value.to_owned())),
            }
        }
    })
}

/// The cells of [`FIGURES`], and the first error.
fn figures(found: &Findings) -> Row {
    let mut row = Row::new();
    if let (Some(machine), Some(timing), Some(memory)) =
        (&found.machine, &found.timing, &found.memory)
    {
        row.extend([timing.total.to_string(), format!("{:e}", machine.seconds(timing.total))]);
        row.extend(StepKind::ALL.map(|kind| timing.cycles[kind].to_string()));
        row.extend([memory.max_tile_bytes.to_string(), memory.fits.to_string()]);
    }
    row.resize(FIGURES.len(), String::new());
    let error = found.diagnostics.iter().find(|diagnostic| diagnostic.is_error());
    row.push(
        error
            .map(|error| cell(&format!("{}: {}", error.code.name(), error.message)))
            .unwrap_or_default(),
    );
    row
}

fn point_json(header: &[String], row: &[String], keys: usize) -> Value {
    let typed = |cell: &String| {
        serde_json::from_str(cell).unwrap_or(if cell.is_empty() {
            Value::Null
        } else {
            json!(cell)
        })
    };
    let mut entries = header.iter().cloned().zip(row.iter().map(typed));
    let varied = Value::from_iter(entries.by_ref().take(keys));
    entries.take(FIGURES.len() + 1).chain([("varied".to_owned(), varied)]).collect()
}

/// Each point has threads of its own. In one pool, a point that waited for a part of itself would
/// start on another, and end only after that one.
fn in_parallel(
    places: &[usize],
    total: usize,
    estimate: &(dyn Fn(usize) -> Row + Sync),
    mut keep: impl FnMut(usize, Row) -> Result<(), Diagnostic>,
) -> Result<(), Diagnostic> {
    let threads = rayon::current_num_threads();
    let at_once = threads.min(places.len());
    let pools = (0..at_once)
        .map(|_| rayon::ThreadPoolBuilder::new().num_threads(threads / at_once).build());
    let pools = pools.collect::<Result<Vec<_>, _>>();
    let pools =
        pools.map_err(|error| diagnostic!(Limit, "cannot start the host's threads: {error}"))?;

    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} points, {eta} to go")
        .expect("the template is valid");
    let bar = ProgressBar::new(total as u64)
        .with_style(style)
        .with_position((total - places.len()) as u64);
    bar.reset_eta();
    bar.tick();
    let (next, (sender, finished)) = (&AtomicUsize::new(0), crossbeam::channel::bounded(0));
    let kept = std::thread::scope(|scope| {
        for (pool, sender) in pools.iter().zip(std::iter::repeat_n(sender, at_once)) {
            scope.spawn(move || {
                while let Some(&place) = places.get(next.fetch_add(1, Ordering::Relaxed))
                    && sender.send((place, pool.install(|| estimate(place)))).is_ok()
                {
                }
            });
        }
        finished.into_iter().try_for_each(|(place, row)| keep(place, row).map(|()| bar.inc(1)))
    });
    bar.finish_and_clear();
    kept
}
