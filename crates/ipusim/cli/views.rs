//! `--report` and `--trace`.

use std::path::Path;

use ipusim::{Inspection, TileId};
use ipusim_diagnostic::{Result, diagnostic};
use ipusim_file::{write_whole, write_whole_with};
use ipusim_report::{page, trace};

use super::args::ViewArgs;
use super::session::{Findings, Session};

/// Refuses to write over a file that is being read.
pub fn check_apart<'a>(graph: &Path, written: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    match written.into_iter().find(|path| same_file::is_same_file(graph, path).unwrap_or(false)) {
        Some(path) => {
            Err(diagnostic!(BadValue, "`{}` is the graph, which would be lost", path.display()))
        }
        None => Ok(()),
    }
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
