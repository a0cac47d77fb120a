//! `--report` and `--trace`.

use std::path::{Path, absolute};

use ipusim::{Report, TileId};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_file::{final_target, write_whole};
use same_file::is_same_file;

use super::args::{Settings, ViewArgs};

/// Refuses to write one of `views` over another, over the command's `result`, or over a file that
/// the command line names to be read.
pub fn check_apart<'a>(
    views: impl IntoIterator<Item = &'a Path>,
    result: Option<&'a Path>,
    graph: &Path,
    settings: &Settings,
) -> Result<()> {
    // This opens both, and opening a pipe would wait for its other end.
    let is_same =
        |a: &Path, b: &Path| a.is_file() && b.is_file() && is_same_file(a, b).unwrap_or(false);
    let mut read = vec![(graph, "the graph")];
    read.extend(settings.machine.iter().map(|name| (Path::new(name), "the machine")));
    read.extend(settings.input.iter().map(|input| (&*input.path, "an input")));
    read.extend(settings.own.codelets.iter().map(|path| (&**path, "a codelet's source")));
    let mut written = Vec::from_iter(result);
    for view in views {
        let name = view.display();
        if let Some((_, what)) = read.iter().find(|(path, _)| is_same(path, view)) {
            return Err(diagnostic!(BadValue, "`{name}` is {what}, which would be lost"));
        }
        // These need not exist yet.
        let place = |path| absolute(final_target(path)).ok();
        if written.iter().any(|other| is_same(other, view) || place(other) == place(view)) {
            return Err(diagnostic!(BadValue, "two flags would both write `{name}`"));
        }
        written.push(view);
    }
    Ok(())
}

impl ViewArgs {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.report, &self.trace].into_iter().flatten().map(|path| &**path)
    }

    pub fn write(&self, title: &str, report: &Report) -> Result<()> {
        if let Some(path) = &self.trace {
            // Every tile of a replica starts the run.
            report.save_trace(path, self.tiles(report.timing.steps[0].tiles)?.as_deref())?;
        }
        if let Some(path) = &self.report {
            write_whole(path, report.page(title)?.as_bytes())?;
        }
        Ok(())
    }

    /// The tiles that `--trace-tiles` names, of `count`.
    fn tiles(&self, count: u32) -> Result<Option<Vec<TileId>>> {
        let mut tiles = Vec::new();
        for range in &self.trace_tiles {
            let range = range.clone().unwrap_or(0..=count - 1);
            if *range.end() >= count {
                let (past, last) = (range.end(), count - 1);
                return Err(diagnostic!(
                    BadValue,
                    "`--trace-tiles`: there is no tile {past}; the last is {last}"
                ));
            }
            tiles.extend(range.map(TileId));
        }
        Ok((!tiles.is_empty()).then_some(tiles))
    }
}
