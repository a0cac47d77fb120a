//! Diagnostics as rustc shows them.

use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use ipusim_diagnostic::{Diagnostic, Span};

use crate::text::{counted, is_unsafe, printable};

const MOST_SHOWN: usize = 100;
const MOST_LINES_QUOTED: usize = 8;
/// A generated file may be one line of megabytes. This much is quoted of the span and each side.
const MOST_BYTES_QUOTED: usize = 600;
const LONGEST_MESSAGE: usize = 1000;

/// Each diagnostic with the text that it blames, and a blank line after it. Errors come last,
/// where a reader of a terminal looks first.
pub fn render_diagnostics(diagnostics: &[Diagnostic]) -> String {
    let mut placed: Vec<_> = diagnostics.iter().zip(lines_of(diagnostics)).collect();
    placed.sort_by_key(|(diagnostic, _)| diagnostic.is_error());
    let mut text = String::new();
    for alike in placed.chunk_by(|a, b| a.0.severity == b.0.severity) {
        text.extend(alike.iter().take(MOST_SHOWN).map(|&(x, line)| render(x, line) + "\n\n"));
        if let Some(rest @ 1..) = alike.len().checked_sub(MOST_SHOWN) {
            let rest = counted(rest as u64, &format!("more {}", alike[0].0.severity));
            text += &format!("and {rest}; --json lists all\n\n");
        }
    }
    text
}

/// The line of each diagnostic that has a place, in one pass over each file.
pub(crate) fn lines_of(diagnostics: &[Diagnostic]) -> Vec<Option<usize>> {
    let spans = diagnostics.iter().enumerate();
    let mut spans: Vec<_> =
        spans.filter_map(|(index, x)| Some((index, x.span.as_ref()?))).collect();
    spans.sort_by_key(|(_, span)| (Arc::as_ptr(&span.source), span.range.start));
    let mut lines = vec![None; diagnostics.len()];
    for of_one_file in spans.chunk_by(|a, b| Arc::ptr_eq(&a.1.source, &b.1.source)) {
        let (mut line, mut reached) = (1, 0);
        for &(index, span) in of_one_file {
            line += span.source.text[reached..span.range.start].matches('\n').count();
            (lines[index], reached) = (Some(line), span.range.start);
        }
    }
    lines
}

fn render(diagnostic: &Diagnostic, line: Option<usize>) -> String {
    let level = if diagnostic.is_error() { Level::ERROR } else { Level::WARNING };
    let title = level.primary_title(shortened(&diagnostic.message)).id(diagnostic.code.name());
    let mut group = Group::with_title(title);
    if let Some((span, line)) = diagnostic.span.as_ref().zip(line) {
        group = quote(group, span, line);
    }
    let notes = diagnostic.notes.iter().map(|note| Level::NOTE.message(shortened(note)));
    let help = diagnostic.help.iter().map(|help| Level::HELP.message(shortened(help)));
    Renderer::styled().render(&[group.elements(notes).elements(help)])
}

fn shortened(message: &str) -> String {
    let end = message.floor_char_boundary(LONGEST_MESSAGE);
    printable(&message[..end]) + if end < message.len() { "…" } else { "" }
}

fn quote<'a>(group: Group<'a>, span: &Span, line: usize) -> Group<'a> {
    let (text, path) = (&span.source.text, printable(&span.source.name));
    let before = text[..span.range.start].rsplit('\n').next().unwrap_or_default();
    let inside = &text[span.range.clone()];
    let inside = &inside[..inside.floor_char_boundary(MOST_BYTES_QUOTED)];
    let lines = inside.split_inclusive('\n').take(MOST_LINES_QUOTED).map(str::len).sum();
    let inside = inside[..lines].trim_end();
    let after = &text[span.range.start + inside.len()..];
    let after = after[..after.floor_char_boundary(MOST_BYTES_QUOTED)].lines().next().unwrap_or("");
    let kept = &before[before.ceil_char_boundary(before.len().saturating_sub(MOST_BYTES_QUOTED))..];

    let [head, inside, tail] = [kept, inside, after].map(|part| {
        let is_hidden = |symbol| is_unsafe(symbol) && !"\n\t".contains(symbol);
        part.replace('\r', "").replace(is_hidden, "\u{fffd}")
    });
    let marked = AnnotationKind::Primary.span(head.len()..head.len() + inside.len());
    let snippet =
        Snippet::source(head + &inside + &tail + "\n").line_start(line).annotation(marked);
    if kept.len() == before.len() {
        return group.element(snippet.path(path));
    }
    let origin = Origin::path(path).line(line).char_column(before.chars().count() + 1);
    group.element(origin).element(snippet)
}
