//! Reading what a C++ compiler says.

use std::path::Path;

use ipusim_diagnostic::{Diagnostic, diagnostic};

use crate::cache::Cache;
use crate::errors::{MOST_ERRORS, place};

/// An error inside a header of ours or the system's is shown at the user's line that led to it.
pub(super) fn errors_in(cache: &Cache, printed: &str) -> Vec<Diagnostic> {
    let messages: Vec<_> = printed.lines().filter_map(located).collect();
    let is_users = |file: &Path| {
        let file = std::path::absolute(file).unwrap_or_default();
        !cache.holds(&file)
            && !file.components().any(|part| part.as_os_str() == "c++")
            && !file.starts_with("/usr/include")
    };
    let is_context = |text: &str| text.starts_with("required") || text.starts_with("in ");
    let errors = messages.iter().enumerate().filter_map(|(index, own @ &(.., text))| {
        let message = text.strip_prefix("error: ").or(text.strip_prefix("fatal error: "))?;
        // g++ says before an error how it got there, and clang after.
        let before = messages[..index].iter().rev().take_while(|x| is_context(x.2));
        let after = messages[index + 1..].iter().take_while(|x| x.2.starts_with("note: in "));
        let mut places = [own].into_iter().chain(before).chain(after).filter(|x| is_users(x.0));
        let span = places.find_map(|&(file, line, _)| place(file, line, None));
        Some(diagnostic!(Syntax, "{message}").at(span))
    });
    // Among its notes on an error, g++ quotes others from inside headers.
    let errors = errors.enumerate().filter(|(index, error)| *index == 0 || error.span.is_some());
    errors.map(|(_, error)| error).take(MOST_ERRORS).collect()
}

/// The parts of a line such as `a.cpp:3:14: error: text`.
fn located(line: &str) -> Option<(&Path, usize, &str)> {
    line.match_indices(": ").find_map(|(at, _)| {
        let mut parts = line[..at].rsplitn(3, ':');
        let (_column, number) = (parts.next()?.parse::<usize>().ok()?, parts.next()?.parse().ok()?);
        Some((Path::new(parts.next()?), number, line[at + 1..].trim()))
    })
}
