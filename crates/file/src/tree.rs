//! What a TOML or JSON file holds, with the place of every part.

use std::slice;
use std::sync::Arc;

use ipusim_diagnostic::{Diagnostic, Diagnostics, Span, diagnostic, nearest, unknown_name};

use crate::errors::{MAX_ERRORS, Read, all, excerpt, follow_on, join};

/// The newest version of graph and machine files.
const VERSION: i64 = 1;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub data: Data,
    /// Absent for a value from the command line.
    pub span: Option<Span>,
}

#[derive(Clone, Debug)]
pub(crate) enum Data {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Box<str>),
    List(Box<[Node]>),
    /// In the order of the file. A draft shares its tables with each file that is made of it.
    Table(Arc<[Entry]>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: Box<str>,
    pub key_span: Span,
    pub value: Node,
}

impl Entry {
    /// Places `error` at the key.
    pub fn blame_key(&self, error: Diagnostic) -> Diagnostics {
        error.at(self.key_span.clone()).into()
    }
}

impl Node {
    /// Places `error` here, or at the deepest part of its key that exists below here.
    pub fn blame(&self, mut error: Diagnostic) -> Diagnostics {
        self.place(&mut error);
        error.into()
    }

    /// As [`Node::blame`], in place.
    pub fn place(&self, diagnostic: &mut Diagnostic) {
        if let Some(key) = diagnostic.key.take() {
            let mut node = self;
            key.split('.')
                .map_while(|part| node.child(part).inspect(|&child| node = child))
                .count();
            diagnostic.span.clone_from(&node.span);
        } else if diagnostic.span.is_none() {
            diagnostic.span.clone_from(&self.span);
        }
    }

    /// Blames the error of `result`, if any, on this node.
    pub fn check<T>(&self, result: Result<T, Diagnostic>) -> Read<T> {
        result.map_err(|error| self.blame(error))
    }

    fn child(&self, part: &str) -> Option<&Self> {
        self.get(part).or_else(|| self.items().get(part.parse::<usize>().ok()?))
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Data::Table(entries) = &self.data else { return None };
        entries.iter().find(|entry| *entry.key == *key).map(|entry| &entry.value)
    }

    /// The items of a list. A lone item stands for a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.data {
            Data::List(items) => items,
            _ => slice::from_ref(self),
        }
    }

    /// The reverse: a list of one stands for its item.
    pub fn lone(&self) -> &Self {
        if let [item] = self.items() { item } else { self }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Data::Text(text) = &self.data { Some(text) } else { None }
    }

    /// The text, where it must be `what`.
    pub fn text(&self, what: &str) -> Read<&str> {
        self.as_text().ok_or_else(|| self.expected(what))
    }

    /// The entries, where it must be a table of `what`.
    pub fn entries(&self, what: &str) -> Read<&[Entry]> {
        match &self.data {
            Data::Table(entries) => Ok(entries),
            _ => Err(self.expected(&format!("{what} as a table"))),
        }
    }

    pub fn expected(&self, what: &str) -> Diagnostics {
        let found = match &self.data {
            Data::Bool(value) => format!("`{value}`"),
            Data::Int(value) => format!("the number {value}"),
            Data::Float(value) => format!("the number {value:?}"),
            Data::Text(text) => format!("the text \"{}\"", excerpt(text)),
            Data::List(_) => "a list".to_owned(),
            Data::Table(_) => "a table".to_owned(),
        };
        self.blame(diagnostic!(BadValue, "expected {what}, not {found}"))
    }

    /// Reads `what`, a table that may have only `keys`. An unknown key does not stop `read`.
    pub fn table<'a, T>(
        &'a self,
        what: &str,
        keys: &[&str],
        read: impl FnOnce(Table<'a, '_>) -> Read<T>,
    ) -> Read<T> {
        let table = Table { node: self, entries: self.entries(what)?, what, keys };
        let known = all(table.strangers().map(|entry| -> Read<()> {
            Err(entry.blame_key(unknown_name("key", &entry.key, keys.iter().copied())))
        }));
        let value = read(table);
        join!(known, value).map(|(_, value)| value)
    }

    /// Refuses a `version` that this program cannot read.
    pub fn check_version(&self) -> Read<()> {
        let version = match &self.data {
            Data::Int(version) => Some(*version),
            Data::Float(version) if version.fract() == 0.0 => Some(*version as i64),
            Data::Text(version) => version.trim().parse().ok(),
            _ => None,
        };
        match version {
            Some(VERSION) => Ok(()),
            Some(version) if version > VERSION => Err(self.blame(
                diagnostic!(
                    Unsupported,
                    "the file has version {version}, but this ipusim reads only version {VERSION}"
                )
                .with_help("upgrade ipusim"),
            )),
            _ => Err(self.expected(&format!("the version {VERSION}"))),
        }
    }
}

/// A table whose keys are being checked.
#[derive(Clone, Copy)]
pub(crate) struct Table<'a, 'k> {
    pub node: &'a Node,
    entries: &'a [Entry],
    what: &'k str,
    keys: &'k [&'k str],
}

impl<'a> Table<'a, '_> {
    pub fn get(self, key: &str) -> Option<&'a Node> {
        self.node.get(key)
    }

    pub fn need(self, key: &str) -> Read<&'a Node> {
        match self.get(key) {
            Some(node) => Ok(node),
            None if self.is_misspelt(key) => follow_on(),
            None => Err(self.node.blame(diagnostic!(BadValue, "{} needs `{key}`", self.what))),
        }
    }

    /// Reads a key if it is there.
    pub fn maybe<T>(self, key: &str, read: impl FnOnce(&'a Node) -> Read<T>) -> Read<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Whether an unknown key was probably meant to be `key`.
    pub fn is_misspelt(self, key: &str) -> bool {
        let meant = |entry: &Entry| nearest(&entry.key, self.keys.iter().copied());
        self.strangers().any(|entry| meant(entry) == Some(key))
    }

    pub fn has_strangers(self) -> bool {
        self.strangers().next().is_some()
    }

    fn strangers(self) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(move |entry| !self.keys.contains(&&*entry.key)).take(MAX_ERRORS)
    }
}
