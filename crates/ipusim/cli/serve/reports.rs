//! Reports, which are kept so that a page or an explanation costs nothing until it is asked for.

use std::path::PathBuf;

use ipusim::{Failure, Report, TileId};
use ipusim_diagnostic::diagnostic;
use ipusim_file::write_whole;
use serde::Deserialize;
use serde_json::json;

use super::wire::{Message, Reply};
use super::{Answer, Server};
use crate::cli::session::deny_warnings;

pub const VERBS: &[&str] = &["explain", "page", "trace", "snapshot", "json"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    report: u64,
    #[serde(default)]
    step: String,
    path: Option<PathBuf>,
    tiles: Option<Vec<u32>>,
}

impl Server {
    /// A failure has a report too, if its figures are known.
    pub(super) fn keep_report(&mut self, result: Result<Report, Failure>, deny: bool) -> Reply {
        let mut report = match result.or_else(|failure| failure.report().ok_or(failure.diagnostics))
        {
            Ok(report) => report,
            Err(errors) => return errors.into(),
        };
        if deny {
            deny_warnings(&mut report.warnings);
        }
        let number = self.next_number();
        let mut reply =
            Reply::from(report.warnings.clone()).with_result(&report.json()).and(json!({
                "report": number,
                "summary": report.summary(&self.title).to_string(),
            }));
        for output in &mut report.outputs {
            if let Some(values) = output.values.take() {
                reply = reply.with_array(&output.name, &values, output.is_int64);
            }
        }
        self.reports.insert(number, report);
        reply
    }

    pub(super) fn show_report(&self, message: &Message) -> Answer {
        let Request { report, step, path, tiles } = message.body()?;
        let unknown = || diagnostic!(UnknownName, "there is no report {report}");
        let report = self.reports.get(&report).ok_or_else(unknown)?;
        let text = match message.verb {
            "explain" => {
                let explanation = report.explain(&step)?;
                let reply = Reply::of(json!({"explanation": explanation.to_string()}));
                return Ok(reply.with_result(&explanation.json()));
            }
            "page" => report.page(&self.title)?,
            "json" => report.json(),
            "snapshot" => report.snapshot(),
            _ => {
                let path = path.ok_or_else(|| diagnostic!(BadValue, "a trace needs a `path`"))?;
                let tiles = tiles.map(|tiles| Vec::from_iter(tiles.into_iter().map(TileId)));
                report.save_trace(path, tiles.as_deref())?;
                return Ok(Reply::default());
            }
        };
        match path {
            Some(path) => Ok(write_whole(&path, text.as_bytes()).map(|()| Reply::default())?),
            None => Ok(Reply::of(json!({message.verb: text}))),
        }
    }
}
