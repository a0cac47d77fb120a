//! Running cargo, and reading what it says.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ipusim_diagnostic::{Diagnostic, Diagnostics, Result, diagnostic};
use serde::Deserialize;

use super::project::{Project, USER_CRATE};
use crate::cache::{Cache, unwritable, write};
use crate::errors::{MOST_ERRORS, cannot, place, with_output};

/// A line of `--message-format json`.
#[derive(Deserialize)]
struct Event {
    message: Option<Message>,
    #[serde(default)]
    filenames: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Message {
    message: String,
    level: String,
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

/// Builds the library into `scratch`, and gives it with the files that it was built from.
pub(super) fn build(
    cache: &Cache,
    project: &Project,
    name: &str,
    scratch: &Path,
) -> Result<(PathBuf, Vec<PathBuf>), Diagnostics> {
    let prepare = || {
        fs::create_dir_all(&project.folder)?;
        let lock = File::create(project.folder.join("lock"))?;
        lock.lock()?;
        project
            .files
            .iter()
            .try_for_each(|(path, text)| write(&project.folder.join(path), text))?;
        Ok(lock)
    };
    let _lock = prepare().map_err(|error| unwritable(&project.folder, error))?;
    // Cargo goes by the times of files, which can lie. The root is always new, but not the crate.
    if project.has_user_crate {
        cargo(project, &["clean", "--offline", "--package", USER_CRATE])?;
    }

    // Installing ipusim fetched all that a lone file needs, so the network is a last resort.
    let mut output = cargo(project, &["build", "--message-format=json", "--offline"])?;
    if !output.status.success() && output.stdout.is_empty() {
        output = cargo(project, &["build", "--message-format=json"])?;
    }
    let lines = output.stdout.split(|&byte| byte == b'\n');
    let events: Vec<Event> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
    let library = events.iter().rev().find_map(|event| event.filenames.first());
    let Some(library) = library.filter(|_| output.status.success()) else {
        let messages = events.iter().filter_map(|event| event.message.as_ref());
        let errors = messages.filter(|message| message.level == "error");
        let mut errors: Vec<_> = errors.map(|error| translate(cache, error)).collect();
        errors.dedup();
        if errors.is_empty() {
            let error = diagnostic!(Syntax, "cargo cannot build `{name}`");
            errors.push(with_output(error, &String::from_utf8_lossy(&output.stderr)));
        }
        return Err(errors.into_iter().take(MOST_ERRORS).collect());
    };

    let (copy, rules) = (scratch.join("library"), library.with_extension("d"));
    fs::copy(library, &copy).map_err(|error| unwritable(&copy, error))?;
    let rules = fs::read_to_string(&rules).map_err(|error| cannot("read", &rules, error))?;
    Ok((copy, prerequisites(&rules)))
}

fn cargo(project: &Project, arguments: &[&str]) -> Result<Output> {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(arguments).args(["--release", "--quiet", "--target-dir", "target"]);
    // With a base, cargo would write its list of inputs relative to that.
    command.current_dir(&project.folder).env_remove("CARGO_BUILD_DEP_INFO_BASEDIR");
    command.output().map_err(|error| {
        cannot("run", Path::new(command.get_program()), error)
            .with_help("a Rust codelet needs cargo: see https://rustup.rs")
    })
}

/// The files after the colon of a makefile's rule, in which a space may be escaped.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let rule = rule.lines().next().unwrap_or_default().replace("\\ ", "\0");
    rule.split(' ').skip(1).map(|path| path.replace('\0', " ").into()).collect()
}

fn translate(cache: &Cache, message: &Message) -> Diagnostic {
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

#[cfg(test)]
mod tests {
    #[test]
    fn paths_may_have_spaces() {
        let paths = super::prerequisites("/a\\ b/lib.so: /a\\ b/c.rs /d.rs\n");
        assert_eq!(paths, ["/a b/c.rs", "/d.rs"].map(std::path::PathBuf::from));
    }
}
