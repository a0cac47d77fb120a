//! The compiler's messages, as diagnostics.

use std::path::PathBuf;

use ipusim_diagnostic::{Diagnostic, diagnostic};
use serde::Deserialize;

use crate::cache::Cache;
use crate::errors::place;

#[derive(Deserialize)]
pub(super) struct Message {
    message: String,
    pub level: String,
    spans: Vec<Place>,
    children: Vec<Message>,
}

#[derive(Deserialize)]
struct Place {
    file_name: PathBuf,
    line_start: usize,
    line_end: usize,
    column_start: usize,
    column_end: usize,
    is_primary: bool,
    label: Option<String>,
    suggested_replacement: Option<String>,
    expansion: Option<Box<Expansion>>,
}

#[derive(Deserialize)]
struct Expansion {
    span: Place,
}

pub(super) fn translate(cache: &Cache, message: &Message) -> Diagnostic {
    let mut places: Vec<&Place> = message.spans.iter().collect();
    places.sort_by_key(|place| !place.is_primary);
    // An error inside a macro is shown where the user called it.
    let callers = places.iter().flat_map(|&place| {
        std::iter::successors(Some(place), |place| Some(&place.expansion.as_ref()?.span))
    });
    let span = callers.filter(|own| !cache.holds(&own.file_name)).find_map(|own| {
        let end = if own.line_end == own.line_start { own.column_end } else { usize::MAX };
        place(&own.file_name, own.line_start, Some([own.column_start, end]))
    });

    let mut error = diagnostic!(Syntax, "{}", message.message).at(span);
    error.notes.extend(places.first().and_then(|place| place.label.clone()));
    for child in &message.children {
        let fixes = child.spans.iter().filter_map(|place| place.suggested_replacement.as_deref());
        let text = child.message.split_whitespace().collect::<Vec<_>>().join(" ");
        let text = match fixes.collect::<Vec<_>>()[..] {
            [fix] if !fix.trim().is_empty() => format!("{text}: `{}`", fix.trim()),
            _ => text,
        };
        match &*child.level {
            "help" if error.help.is_none() => error.help = Some(text),
            _ => error.notes.push(text),
        }
    }
    error
}
