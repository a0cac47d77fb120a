//! Reading what a C++ compiler says.

use std::path::Path;

use ipusim_diagnostic::{Diagnostic, diagnostic};

use crate::cache::Cache;
use crate::errors::{MOST_ERRORS, place};

/// An error inside a header of ours or the system's is shown at the user's line that led to it.
pub(super) fn errors_in(cache: &Cache, printed: &str) -> Vec<Diagnostic> {
    let messages: Vec<_> = printed.lines().filter_map(located).collect();
    let is_context = |text: &str| text.starts_with("required") || text.starts_with("in ");
    let errors = messages.iter().enumerate().filter_map(|(index, own @ &(.., text))| {
        let message = text.strip_prefix("error: ").or(text.strip_prefix("fatal error: "))?;
        // g++ says before an error how it got there, and clang after.
        let before = messages[..index].iter().rev().take_while(|x| is_context(x.2));
        let after = messages[index + 1..].iter().take_while(|x| x.2.starts_with("note: in "));
        let mut places =
            [own].into_iter().chain(before).chain(after).filter(|x| cache.is_users(x.0));
        let span = places.find_map(|&(file, line, _)| place(file, line, None));
        Some(missing_builtin(message).unwrap_or_else(|| diagnostic!(Syntax, "{message}")).at(span))
    });
    // Among its notes on an error, g++ quotes others from inside headers.
    let errors = errors.enumerate().filter(|(index, error)| *index == 0 || error.span.is_some());
    errors.map(|(_, error)| error).take(MOST_ERRORS).collect()
}

/// The error for a message that a builtin or an intrinsic of the tile is not declared.
fn missing_builtin(message: &str) -> Option<Diagnostic> {
    let name = message.split('\'').nth(1)?;
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let is_builtin = name.starts_with("__builtin_ipu_") || name.starts_with("__builtin_colossus_");
    let name = if says(&["in namespace 'ipu'", "not a member of 'ipu'"]) {
        format!("ipu::{name}")
    } else if is_builtin
        && says(&["undeclared", "not declared", "unknown builtin", "no arguments to"])
    {
        name.to_owned()
    } else {
        return None;
    };
    let error = diagnostic!(
        Unsupported,
        "`{name}` is not among the builtins and intrinsics that ipusim has"
    );
    Some(error.with_help("give it a path in C++ for when `__IPU__` is not defined"))
}

/// The parts of a line such as `a.cpp:3:14: error: text`.
fn located(line: &str) -> Option<(&Path, usize, &str)> {
    line.match_indices(": ").find_map(|(at, _)| {
        let mut parts = line[..at].rsplitn(3, ':');
        let (_column, number) = (parts.next()?.parse::<usize>().ok()?, parts.next()?.parse().ok()?);
        Some((Path::new(parts.next()?), number, line[at + 1..].trim()))
    })
}
