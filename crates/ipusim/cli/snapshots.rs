//! `test`: finds graphs, and holds each to its snapshot.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ipusim::Workload;
use ipusim_diagnostic::{Diagnostic, Diagnostics, cannot, diagnostic};
use ipusim_file::{GraphFile, read_text, write_whole};
use ipusim_report::json;
use ipusim_report::text::{bold, printable};
use ipusim_report::{Comparison, Snapshot};
use serde::Serialize;
use walkdir::{DirEntry, WalkDir};

use super::args::TestArgs;
use super::cases::{self, Helper, Told, heard, told};
use super::console::{Console, Finished};
use super::session::{Mode, Session};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Passed,
    Written,
    Differs,
    Missing,
    Failed,
}

impl Status {
    const ALL: [Self; 5] =
        [Self::Passed, Self::Written, Self::Differs, Self::Missing, Self::Failed];

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Debug, Serialize)]
struct TestResult {
    graph: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    snapshot: String,
    status: Status,
    #[serde(flatten)]
    comparison: Comparison,
}

struct Tester<'a> {
    args: &'a TestArgs,
    session: Session<'a>,
    /// Where graphs are measured if users' codelets may crash.
    helper: Option<Helper>,
    console: Console,
    results: Vec<TestResult>,
    diagnostics: Diagnostics,
    exit_status: u8,
}

pub fn main(args: &TestArgs, console: Console) -> Finished {
    let session = Session::start(&args.settings)?;
    if cases::helper_threads().is_some() {
        return cases::serve(|case| measure_for_another(&session, case));
    }
    let has_codelets = !args.settings.own.codelets.is_empty();
    let mut tester = Tester {
        args,
        session,
        helper: has_codelets.then(|| Helper::new(rayon::current_num_threads())),
        console,
        results: Vec::new(),
        diagnostics: Diagnostics::default(),
        exit_status: 0,
    };
    for (path, was_named) in find_files(&args.paths)? {
        let has_snapshot = snapshot_path(&path, None).exists();
        let opened = open_if_graph(&path).or_else(|| {
            // A shell's `*.toml` names machine files too, so only a file that fails is a mistake.
            let opened = (was_named || has_snapshot).then(|| Workload::open(&path))?;
            opened.is_err().then_some(opened)
        });
        if let Some(opened) = opened {
            tester.test_graph(&path, opened)?;
        }
    }

    let Tester { results, diagnostics, exit_status, .. } = tester;
    if results.is_empty() {
        let paths: Vec<_> = args.paths.iter().map(|path| path.display().to_string()).collect();
        let error = diagnostic!(BadValue, "found no graph in `{}`", paths.join("`, `"));
        return Err(error
            .with_help(
                "a graph is an .onnx model, or a .toml or .json file with `tensors` or a `program`",
            )
            .into());
    }

    console.result(&json::result(json::keyed("tests", &results), &diagnostics), || {
        let counts = Status::ALL.into_iter().filter_map(|status| {
            let count = results.iter().filter(|result| result.status == status).count();
            (count > 0).then(|| format!("{count} {}", status.name()))
        });
        format!("\n{}\n", bold(counts.collect::<Vec<_>>().join(", ")))
    })?;
    Ok(exit_status)
}

/// Opens a file that was found in a search, unless it is not meant as a graph.
fn open_if_graph(path: &Path) -> Option<Result<Workload, Diagnostics>> {
    match ipusim_onnx::Model::is_at(path) {
        true => Some(Workload::open(path)),
        false => GraphFile::open_if_graph(path).map(|opened| opened.map(Workload::from_file)),
    }
}

/// Every file under `paths` once, in order of name, and whether it was named itself.
fn find_files(paths: &[PathBuf]) -> Result<Vec<(PathBuf, bool)>, Diagnostic> {
    let is_passed_over = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() > 0 && (name.starts_with('.') || name == "target")
    };
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for path in paths {
        let walk = WalkDir::new(path).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| !is_passed_over(entry)) {
            let entry = entry.map_err(|error| {
                let reason = error.io_error().map(ToString::to_string).unwrap_or_default();
                cannot("read", error.path().unwrap_or(path), reason)
            })?;
            if entry.path().is_file() && seen.insert(entry.path().to_owned()) {
                files.push((entry.path().to_owned(), entry.depth() == 0));
            }
        }
    }
    Ok(files)
}

fn snapshot_path(graph: &Path, test: Option<&str>) -> PathBuf {
    let mut path = graph.as_os_str().to_owned();
    path.push(test.map_or(".snap".to_owned(), |test| format!(".{test}.snap")));
    path.into()
}

/// What came of one case.
struct Measured {
    /// There is none after an error.
    snapshot: Option<Snapshot>,
    diagnostics: Diagnostics,
    exit_status: u8,
}

impl Measured {
    fn new(session: &Session, file: &Workload, test: Option<&str>) -> Self {
        let workload = test.iter().fold(file.clone(), |workload, &name| workload.test(name));
        let found = session.simulate(&session.configure(workload), Mode::Measure);
        let (diagnostics, exit_status) = (found.diagnostics().clone(), found.exit_status());
        let text = found.result.ok().filter(|_| exit_status == 0).map(|report| report.snapshot());
        Self::of(text, diagnostics, exit_status).unwrap_or_else(Self::from)
    }

    fn of(
        text: Option<String>,
        diagnostics: Diagnostics,
        exit_status: u8,
    ) -> Result<Self, Diagnostics> {
        let parse = |text| Snapshot::parse(&ipusim_diagnostic::Source::new("", text));
        Ok(Self { snapshot: text.map(parse).transpose()?, diagnostics, exit_status })
    }

    fn by(helper: &mut Helper, case: &Case) -> Result<Self, Diagnostics> {
        let (text, told, exit_status): Answer = helper.ask(case)?;
        Self::of(text, heard(told), exit_status)
    }
}

impl From<Diagnostics> for Measured {
    fn from(errors: Diagnostics) -> Self {
        Self { snapshot: None, exit_status: errors.exit_status(), diagnostics: errors }
    }
}

/// A graph's path, and the name of one of its tests.
type Case = (OsString, Option<String>);
/// A [`Measured`] on its way between processes.
type Answer = (Option<String>, Vec<Told>, u8);

fn measure_for_another(session: &Session, (path, name): Case) -> Answer {
    let measured = Workload::open(path).map(|file| Measured::new(session, &file, name.as_deref()));
    let Measured { snapshot, diagnostics, exit_status } = measured.unwrap_or_else(Measured::from);
    (snapshot.map(|snapshot| snapshot.to_string()), told(&diagnostics), exit_status)
}

impl Tester<'_> {
    fn test_graph(
        &mut self,
        path: &Path,
        opened: Result<Workload, Diagnostics>,
    ) -> Result<(), Diagnostic> {
        let file = opened.as_ref().map_err(Diagnostics::clone);
        match file.and_then(|file| Ok((file, file.tests()?))) {
            Ok((file, tests)) if tests.is_empty() => self.test_case(path, file, None),
            Ok((file, tests)) => tests.iter().try_for_each(|x| self.test_case(path, file, Some(x))),
            Err(errors) => {
                self.exit_status = self.exit_status.max(errors.exit_status());
                self.record(path, None, (Status::Failed, Comparison::default()), errors)
            }
        }
    }

    fn test_case(
        &mut self,
        path: &Path,
        file: &Workload,
        test: Option<&str>,
    ) -> Result<(), Diagnostic> {
        let case = (path.into(), test.map(str::to_owned));
        let mut found = match &mut self.helper {
            Some(helper) => Measured::by(helper, &case).unwrap_or_else(Measured::from),
            None => Measured::new(&self.session, file, test),
        };
        let mut verdict = None;
        if let Some(snapshot) = found.snapshot {
            let stored = snapshot_path(path, test);
            verdict = found.diagnostics.keep(self.judge(&snapshot, &stored));
            let stored = stored.display();
            found.diagnostics.extend(match verdict {
                Some((Status::Missing, _)) => Some(
                    diagnostic!(SnapshotDiffers, "there is no snapshot `{stored}`")
                        .with_help("the same command with `--update` writes it"),
                ),
                Some((Status::Differs, _)) => Some(
                    diagnostic!(SnapshotDiffers, "the figures differ from those in `{stored}`")
                        .with_help(
                            "if the change is meant, the same command with `--update` records it",
                        ),
                ),
                _ => None,
            });
            found.exit_status = found.diagnostics.exit_status();
        }
        self.exit_status = self.exit_status.max(found.exit_status);
        self.record(
            path,
            test,
            verdict.unwrap_or((Status::Failed, Comparison::default())),
            found.diagnostics,
        )
    }

    fn judge(&self, snapshot: &Snapshot, path: &Path) -> Result<(Status, Comparison), Diagnostic> {
        let read = || read_text(path).and_then(|source| Snapshot::parse(&source));
        if self.args.update {
            let is_current = read().is_ok_and(|stored| stored == *snapshot);
            if !is_current {
                write_whole(path, snapshot.to_string().as_bytes())?;
            }
            return Ok((
                if is_current { Status::Passed } else { Status::Written },
                Comparison::default(),
            ));
        }
        if !path.exists() {
            return Ok((Status::Missing, Comparison::default()));
        }
        let comparison = read()?.compare(snapshot);
        let passes = comparison.is_within(self.args.tolerance);
        Ok((if passes { Status::Passed } else { Status::Differs }, comparison))
    }

    fn record(
        &mut self,
        path: &Path,
        test: Option<&str>,
        (status, comparison): (Status, Comparison),
        diagnostics: Diagnostics,
    ) -> Result<(), Diagnostic> {
        let (graph, name) = (path.display().to_string(), test.map(str::to_owned));
        let case = name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let changes =
            if comparison.changes.is_empty() { String::new() } else { comparison.to_string() };
        self.console.text(&format!(
            "{:<8} {}\n{changes}",
            status.name(),
            printable(&(graph.clone() + &case))
        ))?;
        self.console.diagnostics(&diagnostics);
        self.diagnostics.extend(diagnostics);
        let snapshot = snapshot_path(path, test).display().to_string();
        self.results.push(TestResult { graph, name, snapshot, status, comparison });
        Ok(())
    }
}
