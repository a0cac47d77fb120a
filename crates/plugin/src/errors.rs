//! Errors about files, and places in them.

use std::fmt::Display;
use std::path::Path;

use ipusim_diagnostic::{Diagnostic, Source, Span};

/// A compiler's later errors mostly follow from its first.
pub(crate) const MOST_ERRORS: usize = 10;

/// A path as the user would write it from here.
pub(crate) fn shown(path: &Path) -> String {
    let relative = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
    match relative {
        Some(relative) if relative.as_os_str().is_empty() => ".".to_owned(),
        _ => relative.unwrap_or(path).display().to_string(),
    }
}

pub(crate) fn cannot(action: &str, path: &Path, error: impl Display) -> Diagnostic {
    ipusim_diagnostic::cannot(action, shown(path).as_ref(), error)
}

/// Part of a line of a file: between two columns, or else all its text. All are counted from 1.
pub(crate) fn place(path: &Path, line: usize, columns: Option<[usize; 2]>) -> Option<Span> {
    let bytes = std::fs::read(path).ok()?;
    let source =
        Source::new(shown(path), String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'));
    let mut lines = source.text.split_inclusive('\n');
    let start: usize = lines.by_ref().take(line.checked_sub(1)?).map(str::len).sum();
    let text = lines.next()?.trim_end();
    let offset = |column: usize| {
        text.char_indices().nth(column.saturating_sub(1)).map_or(text.len(), |(offset, _)| offset)
    };
    let whole = [text.len() - text.trim_start().len(), text.len()];
    let [from, to] = columns.map_or(whole, |columns| columns.map(offset));
    Some(Span::new(&source, start + from..start + to))
}

/// Adds the end of what a tool printed, when none of it could be understood.
pub(crate) fn with_output(error: Diagnostic, output: &str) -> Diagnostic {
    let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = &lines[lines.len().saturating_sub(MOST_ERRORS)..];
    last.iter().fold(error, |error, line| error.with_note(line.trim()))
}
