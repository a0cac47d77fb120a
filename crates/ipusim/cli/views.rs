//! `--report` and `--trace`.

use std::path::{Path, absolute};

use ipusim::{Inspection, TileId};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_file::{write_whole, write_whole_with};
use ipusim_report::{page, trace};

use super::args::{Settings, ViewArgs};
use super::session::{Findings, Session};

/// Refuses to write one of `views` over another, over the command's `result`, or over a file that
/// the command line names to be read.
pub fn check_apart<'a>(
    views: impl IntoIterator<Item = &'a Path>,
    result: Option<&'a Path>,
    graph: &Path,
    settings: &Settings,
) -> Result<()> {
    let is_same = |a: &Path, b: &Path| same_file::is_same_file(a, b).unwrap_or(false);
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
        let place = absolute(view).ok();
        if written.iter().any(|other| is_same(other, view) || absolute(other).ok() == place) {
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

    pub fn inspection(&self) -> Inspection {
        match (&self.report, &self.trace) {
            (Some(_), _) => Inspection::Everything,
            (None, Some(_)) => Inspection::Course,
            (None, None) => Inspection::Nothing,
        }
    }

    /// Writes nothing if the cycles are not known, which an error has said already.
    pub fn write(&self, title: &str, found: &Findings, session: &Session) -> Result<()> {
        let Some((machine, timing)) = found.machine.as_ref().zip(found.timing.as_ref()) else {
            return Ok(());
        };
        if let Some(path) = &self.trace {
            let tiles =
                self.tiles(machine.ipus() / found.replicas.unwrap_or(1) * machine.tiles_per_ipu())?;
            write_whole_with(path, |file| trace(file, machine, timing, tiles.as_deref()))?;
        }
        if let Some((path, profile)) = self.report.as_ref().zip(found.profile.as_ref())
            && let Some(page) =
                page::profile(title, &found.outcome(false, false), profile, session.codelets())
        {
            write_whole(path, page.as_bytes())?;
        }
        Ok(())
    }

    /// The tiles that `--trace-tiles` names, in order, of `count`.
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
        tiles.sort_unstable();
        tiles.dedup();
        Ok((!tiles.is_empty()).then_some(tiles))
    }
}
