//! `sweep`: estimates the points that are not done yet, several at once.

mod fingerprint;
mod points;
mod table;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use indicatif::{ProgressBar, ProgressStyle};
use ipusim::{Machine, Report, StepKind, Workload};
use ipusim_diagnostic::{Diagnostic, Diagnostics, diagnostic};
use ipusim_file::write_whole;
use ipusim_report::text::{counted, printable};
use ipusim_report::{json, page};
use serde_json::{Value, json};

pub use points::{Axis, Shard};

use super::args::SweepArgs;
use super::cases::{self, Helper};
use super::console::{Console, Finished};
use super::session::{Findings, Mode, Session, model_options};
use super::views::check_apart;
use fingerprint::Fingerprint;
use table::{Row, Table, cell, lines};

const FIGURES: [&str; 8] =
    ["cycles", "seconds", "compute", "exchange", "sync", "host", "max_tile_bytes", "fits"];

pub fn main(args: &SweepArgs, console: Console) -> Finished {
    let session = Session::start(&args.settings)?.with(|x| x.allow_oom(true)).quiet();
    let source = session.open(&args.graph)?;
    check_apart(args.report.as_deref(), args.csv.as_deref(), &args.graph, &args.settings)?;
    let mut keys = source.parameters();
    keys.extend(points::SPREADS.map(str::to_owned).into_iter().filter(|_| source.file().is_none()));
    let points = points::points(&args.vary, args.shard, &keys)?;
    let measure = |place: usize| {
        figures(&match varied(&source, args, &points[place]) {
            Ok(workload) => session.simulate(&workload, Mode::Measure),
            Err(error) => Diagnostics::from(error).into(),
        })
    };
    if cases::helper_threads().is_some() {
        return cases::serve(measure);
    }
    let (keys, graph) = (args.vary.len(), Fingerprint::new(args, &source)?);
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
    let has_codelets = !args.settings.own.codelets.is_empty();
    in_parallel(&missing, points.len(), (&measure, has_codelets), |place, figures| {
        let row =
            rows[place].insert([cells(&points[place]), figures, vec![graph.cell.clone()]].concat());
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
    let foreign = rows.iter().filter(|row| row.last() != Some(&graph.cell)).count();
    let as_json = Vec::from_iter(
        rows.iter().filter(|_| console.json).map(|row| point_json(&header, row, keys)),
    );
    let result = json!({"version": json::VERSION, "points": as_json, "estimated": missing.len(), "from_other_releases": foreign, "diagnostics": []});
    console.result(&result, || match &args.csv {
        None => lines([&header].into_iter().chain(&rows).map(Vec::as_slice)),
        Some(path) => {
            let errors = rows.iter().map(|row| &row[keys + FIGURES.len()]).filter(|x| !x.is_empty());
            let first = errors.clone().next().map(|error| format!("; the first: {}", printable(error)));
            let (failed, first) = (errors.count(), first.unwrap_or_default());
            let (all, path) =
                (counted(rows.len() as u64, "point"), printable(&path.display().to_string()));
            let (now, before) = (missing.len(), rows.len() - missing.len());
            let mut text = format!("{all} in {path}: {now} estimated now, {before} done before; {failed} failed{first}\n");
            text.extend((foreign > 0).then(|| format!("Another release made {foreign} of them, and this one's figures may differ: delete those rows to redo them.\n")));
            text
        }
    })?;
    Ok(0)
}

fn varied(source: &Workload, args: &SweepArgs, point: &[&str]) -> Result<Workload, Diagnostic> {
    let (mut workload, mut options) = (source.clone(), model_options(&args.settings.onnx));
    let parameters = source.parameters();
    for (Axis { key, .. }, &value) in args.vary.iter().zip(point) {
        workload = match &**key {
            points::MACHINE => workload.machine(value),
            _ if Machine::KEYS.iter().any(|known| known.name == key) => workload.set(key, value),
            _ if parameters.contains(key) => workload.param(key, value),
            spread => {
                let count: u32 = value.parse().map_err(|_| {
                    diagnostic!(BadValue, "`{key}` is a whole number, not `{value}`")
                })?;
                options = match spread {
                    "stages" => options.stages(count),
                    "replicas" => options.replicas(count),
                    _ => options.micro_batches(u64::from(count)),
                };
                workload.onnx(options.clone())
            }
        };
    }
    Ok(workload)
}

/// The cells of [`FIGURES`], and the first error.
fn figures(found: &Findings) -> Row {
    let mut row = Row::new();
    if let Some(Report { machine, timing, memory, .. }) = found.figures().as_deref() {
        row.extend([timing.total.to_string(), format!("{:e}", machine.seconds(timing.total))]);
        row.extend(StepKind::ALL.map(|kind| timing.cycles[kind].to_string()));
        row.extend([memory.max_tile_bytes.to_string(), memory.fits.to_string()]);
    }
    row.resize(FIGURES.len(), String::new());
    let error = found.diagnostics().iter().find(|diagnostic| diagnostic.is_error());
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
/// start on another, and end only after that one. Points that `may_crash` go to helpers.
fn in_parallel(
    places: &[usize],
    total: usize,
    (measure, may_crash): (&(dyn Fn(usize) -> Row + Sync), bool),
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
                let mut helper = may_crash.then(|| Helper::new(pool.current_num_threads()));
                let mut estimate = |place| match &mut helper {
                    Some(helper) => {
                        helper.ask(&place).unwrap_or_else(|errors| figures(&errors.into()))
                    }
                    None => pool.install(|| measure(place)),
                };
                while let Some(&place) = places.get(next.fetch_add(1, Ordering::Relaxed))
                    && sender.send((place, estimate(place))).is_ok()
                {}
            });
        }
        finished.into_iter().try_for_each(|(place, row)| keep(place, row).map(|()| bar.inc(1)))
    });
    bar.finish_and_clear();
    kept
}
