//! Machines by name or from a file.

use std::path::Path;

use ipusim_diagnostic::{Code, Diagnostics, Source, diagnostic};
use ipusim_machine::{Machine, Setting};

use crate::disk::{has_extension, read_text};
use crate::errors::{Read, all, join};
use crate::parse::parse;
use crate::tree::{Data, Entry, Node};

const HEADER_KEYS: [&str; 4] = ["version", "name", "description", "base"];

/// The built-in machine of this name, else the machine file at this path from `folder`.
pub fn find_machine(name: &str, folder: &Path) -> Result<Machine, Diagnostics> {
    let path = folder.join(name);
    let is_path = name.contains(['/', '\\']) || has_extension(&path, "toml") || path.is_file();
    match Machine::named(name) {
        Err(_) if is_path => read_machine(&parse(&read_text(&path)?)?, &path),
        named => Ok(named?),
    }
}

/// Where the value of each of [`Machine::KEYS`] comes from, for a machine that [`find_machine`]
/// finds from here: the comment beside the key, in its own file or in that of its base.
pub fn key_sources(name: &str) -> Result<Vec<String>, Diagnostics> {
    let source = match Machine::builtin_text(name) {
        Ok(text) => Source::new(name, text),
        Err(_) => read_text(name.as_ref())?,
    };
    let root = parse(&source)?;
    let comment = |value: &Node| {
        let rest = source.text[value.span.as_ref()?.range.end..].lines().next()?;
        Some(rest.trim_start().strip_prefix('#')?.trim().to_owned())
    };
    let own = Vec::from_iter(Machine::KEYS.iter().map(|key| {
        root.get(key.name)
            .map(|value| comment(value).unwrap_or_else(|| "no source is given".to_owned()))
    }));
    if own.iter().all(Option::is_some) {
        return Ok(own.into_iter().flatten().collect());
    }
    let default = Machine::default();
    let base = root.get("base").and_then(Node::as_text).unwrap_or(default.name());
    let both = own.into_iter().zip(key_sources(base)?);
    Ok(both
        .map(|(own, inherited)| own.unwrap_or_else(|| format!("as on {base}; {inherited}")))
        .collect())
}

/// The machine that a `machine` key names.
pub(crate) fn machine_at(node: &Node, folder: &Path) -> Read<Machine> {
    let found = find_machine(node.text("the name or the path of a machine")?, folder);
    found.map_err(|errors| errors.into_iter().flat_map(|error| node.blame(error)).collect())
}

fn read_machine(root: &Node, path: &Path) -> Read<Machine> {
    let entries = root.entries("a machine")?;
    if entries.is_empty() {
        return Err(root.blame(diagnostic!(BadValue, "the machine file is empty")));
    }
    root.get("version").map_or(Ok(()), Node::check_version)?;
    let machine_keys = Machine::KEYS.iter().map(|key| key.name);
    let keys: Vec<&str> = HEADER_KEYS.into_iter().chain(machine_keys).collect();
    root.table("a machine", &keys, |table| {
        let name = table.maybe("name", |node| node.text("a name"));
        let description = table.maybe("description", |node| node.text("a description"));
        let base = table.maybe("base", |node| node.check(Machine::named(node.text("a name")?)));
        let start = base.clone().ok().flatten().unwrap_or_default();
        let settings = entries.iter().filter(|entry| start.get(&entry.key).is_some());
        let machine = with_keys(start.clone(), settings);
        let (name, description, _, mut machine) = join!(name, description, base, machine)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        machine.rename(name.unwrap_or(&stem), description.unwrap_or_default());
        Ok(machine)
    })
}

/// `machine` with the keys of a table changed.
pub(crate) fn with_keys<'a>(
    mut machine: Machine,
    entries: impl IntoIterator<Item = &'a Entry>,
) -> Read<Machine> {
    all(entries.into_iter().map(|entry| {
        let setting = match &entry.value.data {
            Data::Bool(value) => Setting::Bool(*value),
            Data::Int(value) => Setting::Int(*value),
            Data::Float(value) => Setting::Float(*value),
            Data::Text(text) => Setting::parse(text),
            _ => return Err(entry.value.expected("a number, a boolean or a word")),
        };
        machine.set(&entry.key, setting).map_err(|error| match error.code {
            Code::UnknownName => entry.blame_key(error),
            _ => entry.value.blame(error),
        })
    }))?;
    Ok(machine)
}
