//! Machines by name or from a file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ipusim_diagnostic::{Code, Diagnostics, Source, Span, diagnostic};
use ipusim_machine::{Machine, Setting};

use crate::disk::{has_extension, read_text};
use crate::errors::{Read, all, join};
use crate::parse::parse;
use crate::tree::{Data, Entry, Node};

const HEADER_KEYS: [&str; 4] = ["version", "name", "description", "base"];

/// The built-in machine of this name, else the machine file at this path from `folder`.
pub fn find_machine(name: &str, folder: &Path) -> Result<Machine, Diagnostics> {
    match file_of(name, folder) {
        Some(path) => read_machine(&parse(&read_text(&path)?)?, Some(&path)),
        None => Ok(Machine::named(name)?),
    }
}

fn file_of(name: &str, folder: &Path) -> Option<PathBuf> {
    let path = folder.join(name);
    let is_path = name.contains(['/', '\\']) || has_extension(&path, "toml") || path.is_file();
    (is_path && Machine::builtin_text(name).is_err()).then_some(path)
}

/// What a user says of a machine, which no release changes.
#[derive(Clone, Debug)]
pub struct StatedMachine {
    /// The built-in machine that it starts from.
    pub base: String,
    /// The keys that are given values.
    pub keys: BTreeSet<String>,
}

impl StatedMachine {
    /// That of the machine that [`find_machine`] finds.
    pub(crate) fn find(name: &str, folder: &Path) -> Result<Self, Diagnostics> {
        match file_of(name, folder) {
            Some(path) => Self::of_table(&parse(&read_text(&path)?)?),
            None => Ok(Self { base: Machine::named(name)?.name().to_owned(), keys: [].into() }),
        }
    }

    pub(crate) fn of_table(table: &Node) -> Result<Self, Diagnostics> {
        let base = table.get("base").and_then(Node::as_text).map(Machine::named);
        let names = Machine::KEYS.iter().map(|key| key.name);
        let keys = names.filter(|name| table.get(name).is_some()).map(str::to_owned).collect();
        Ok(Self { base: base.transpose()?.unwrap_or_default().name().to_owned(), keys })
    }
}

/// What a graph file's `machine` must be to give `machine`, with no other file.
pub(crate) fn machine_node(machine: &Machine, stated: &StatedMachine, at: &Span) -> Read<Node> {
    let node = |data| Node { data, span: Some(at.clone()) };
    let text = |text: &str| Data::Text(text.into());
    let base = Machine::named(&stated.base)?;
    if stated.keys.is_empty() && base.name() == machine.name() {
        return Ok(node(text(base.name())));
    }
    let mut entries = vec![("base", text(base.name()))];
    if (base.name(), base.description()) != (machine.name(), machine.description()) {
        entries
            .extend([("name", text(machine.name())), ("description", text(machine.description()))]);
    }
    entries.extend(stated.keys.iter().filter_map(|key| {
        Some((
            &**key,
            match machine.get(key)? {
                Setting::Bool(value) => Data::Bool(value),
                Setting::Int(value) => Data::Int(value),
                Setting::Float(value) => Data::Float(value),
                word => text(&word.to_string()),
            },
        ))
    }));
    let entry =
        |(key, data): (&str, _)| Entry { key: key.into(), key_span: at.clone(), value: node(data) };
    Ok(node(Data::Table(entries.into_iter().map(entry).collect())))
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

/// The machine that a `machine` key names, or describes as a machine file does.
pub(crate) fn machine_at(node: &Node, folder: &Path) -> Read<Machine> {
    if matches!(&node.data, Data::Table(entries) if !entries.is_empty()) {
        return read_machine(node, None);
    }
    let found = find_machine(node.text("the name or the path of a machine")?, folder);
    found.map_err(|errors| errors.into_iter().flat_map(|error| node.blame(error)).collect())
}

/// Its name is by default that of its file, or with no file that of its base.
fn read_machine(root: &Node, path: Option<&Path>) -> Read<Machine> {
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
        let stem = path.map(|path| path.file_stem().unwrap_or_default().to_string_lossy());
        match name.or(stem.as_deref()) {
            Some(name) => machine.rename(name, description.unwrap_or_default()),
            None => machine.rename(start.name(), description.unwrap_or(start.description())),
        }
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
