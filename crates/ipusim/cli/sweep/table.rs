//! A sweep's CSV file, which is also its record of what is done.
//!
//! A row is one line, and is appended under a lock as soon as it is known. Its last cell names
//! the graph, so a row that was cut off, or that is of another graph, shows as such.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use ipusim_diagnostic::{Result, cannot, diagnostic};
use ipusim_file::write_whole;
use ipusim_report::text::printable;
use same_file::Handle;

use super::fingerprint::Fingerprint;

const MOST_BYTES: u64 = 1 << 30;

pub type Row = Vec<String>;

#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub path: &'a Path,
    pub header: &'a [String],
    pub graph: &'a Fingerprint,
}

/// Text on one line, which a spreadsheet will not take for a formula.
pub fn cell(text: &str) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    format!("{}{}", if is_formula { "'" } else { "" }, printable(text))
}

pub fn lines<'a>(rows: impl IntoIterator<Item = &'a [String]>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.into_iter().for_each(|row| writer.write_record(row).expect("the rows are equally long"));
    String::from_utf8(writer.into_inner().expect("a vector takes any bytes"))
        .expect("the cells are text")
}

impl Table<'_> {
    /// The rows that are done. The file is made if need be, and loses a row that was cut off.
    pub fn resume(self) -> Result<Vec<Row>> {
        self.rewrite(|_| ())
    }

    /// Puts the rows in order of `rank`.
    pub fn sort(self, rank: impl Fn(&Row) -> Option<usize>) -> Result<()> {
        self.rewrite(|rows| rows.sort_by_cached_key(rank)).map(drop)
    }

    pub fn append(self, row: &[String]) -> Result<()> {
        let failed = |error| cannot("write", self.path, error);
        let (mut file, mut last) = (self.locked().map_err(failed)?, [0]);
        if file.seek(SeekFrom::End(-1)).and_then(|_| file.read_exact(&mut last)).is_err()
            || last != *b"\n"
        {
            // Another shard was killed as it wrote.
            drop(file);
            self.resume()?;
            file = self.locked().map_err(failed)?;
        }
        file.write_all(lines([row]).as_bytes()).map_err(failed)
    }

    fn rewrite(self, change: impl FnOnce(&mut Vec<Row>)) -> Result<Vec<Row>> {
        let (file, mut bytes) =
            (self.locked().map_err(|error| cannot("write", self.path, error))?, Vec::new());
        (&file)
            .take(MOST_BYTES + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| cannot("read", self.path, error))?;
        if bytes.len() as u64 > MOST_BYTES {
            return Err(diagnostic!(
                Limit,
                "`{}` is past the limit of 1 GiB for a sweep's file",
                self.path.display()
            ));
        }
        let mut rows = self.parse(&String::from_utf8_lossy(&bytes))?;
        change(&mut rows);
        let text = lines([self.header].into_iter().chain(rows.iter().map(Vec::as_slice)));
        if text.as_bytes() != bytes {
            write_whole(self.path, text.as_bytes())?;
        }
        Ok(rows)
    }

    fn parse(self, text: &str) -> Result<Vec<Row>> {
        let refusal = |fault: String| {
            diagnostic!(BadValue, "cannot resume `{}`: {fault}", self.path.display())
                .with_help("give `--csv` another file, or delete this one")
        };
        let (text, header) = (text.trim_start_matches('\u{feff}'), lines([self.header]));
        if header.starts_with(text) {
            return Ok(Vec::new());
        }
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .from_reader(text.as_bytes());
        let records = reader
            .records()
            .map_while(|record| Some(record.ok()?.iter().map(str::to_owned).collect()));
        let mut rows: Vec<Row> = records.collect();
        if rows.first().map(Vec::as_slice) != Some(self.header) {
            return Err(refusal(format!(
                "it is not of this sweep, whose columns are {}",
                header.trim_end()
            )));
        }
        // Shards' files may have been joined with `cat`.
        rows.retain(|row| row != self.header);
        let graph_of = |row: &'_ Row| {
            row.last()
                .filter(|x| row.len() == self.header.len() && x.len() == self.graph.cell.len())
                .cloned()
        };
        rows.pop_if(|row| graph_of(row).is_none());
        for (number, row) in (1..).zip(&rows) {
            match graph_of(row) {
                Some(graph) if self.graph.matches(&graph) => {}
                Some(_) => {
                    return Err(refusal(
                        "it was made from another graph, or with other flags".to_owned(),
                    ));
                }
                None => return Err(refusal(format!("row {number} is damaged"))),
            }
        }
        Ok(rows)
    }

    /// Another sweep may replace the file while this one waits for its lock.
    fn locked(self) -> io::Result<File> {
        if self.path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other("it is not a plain file"));
        }
        loop {
            let file = File::options().read(true).append(true).create(true).open(self.path)?;
            // Some cluster file systems have no locks. Each shard then needs a file of its own.
            let _ = file.lock();
            if Handle::from_file(file.try_clone()?)? == Handle::from_path(self.path)? {
                return Ok(file);
            }
        }
    }
}
