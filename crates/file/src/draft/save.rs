//! Writes a draft as a graph file, with a line for each tensor, step and vertex.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ipusim_diagnostic::{Diagnostics, cannot, diagnostic};

use super::piece::Placed;
use super::{Draft, each_file};
use crate::disk::{commit, has_extension, stage};
use crate::tree::{Data, Entry, Node};

impl Draft {
    /// Writes JSON or TOML, as the name says. Arrays go in a folder beside it, `graph.json.arrays`
    /// for `graph.json`. Nothing is replaced until all is written.
    pub fn save(&self, path: &Path) -> Result<(), Diagnostics> {
        let is_json = has_extension(path, "json");
        let name = path.file_name().filter(|_| is_json || has_extension(path, "toml"));
        let unknown =
            || diagnostic!(BadValue, "`{}` ends in neither .json nor .toml", path.display());
        let folder = format!("{}.arrays", name.ok_or_else(unknown)?.display());

        let (mut root, mut arrays) = (self.tree()?, Vec::new());
        each_file(&mut root, &mut |file| {
            // A tensor or a field may be called `file` too.
            let known = file.as_text().and_then(|x| self.arrays.0.get_key_value(&PathBuf::from(x)));
            if let Some((own, array)) = known {
                let relative = format!("{folder}/{}", own.display());
                arrays.push((path.with_file_name(&relative), array));
                *file = Placed::of(file).text(&relative);
            }
            Ok(())
        })?;
        let text = stage(path, |to| Writer { to, is_json }.file(&root))?;
        if !arrays.is_empty() {
            let folder = path.with_file_name(&folder);
            std::fs::create_dir_all(&folder).map_err(|error| cannot("create", &folder, error))?;
        }
        let staged = arrays.iter().map(|(path, array)| stage(path, |to| array.write_npy(to)));
        Ok(commit(staged.chain([Ok(text)]).collect::<Result<Vec<_>, _>>()?)?)
    }
}

/// TOML's inline forms are JSON's, but for the sign after a key.
struct Writer<'a, W> {
    to: &'a mut W,
    is_json: bool,
}

impl<W: Write> Writer<'_, W> {
    fn file(&mut self, root: &Node) -> io::Result<()> {
        let is_empty = |node: &Node| match &node.data {
            Data::List(items) => items.is_empty(),
            Data::Table(entries) => entries.is_empty(),
            _ => false,
        };
        let entries = root.entries("").unwrap_or_default().iter();
        let entries = Vec::from_iter(entries.filter(|entry| !is_empty(&entry.value)));
        if self.is_json {
            self.parts(["{", "}"], entries, Some(0), |this, entry| this.section(entry, 1))?;
            return writeln!(self.to);
        }
        for entry in entries {
            match &entry.value.data {
                Data::Table(inner) if &*entry.key != "machine" => {
                    writeln!(self.to, "\n[{}]", entry.key)?;
                    for entry in inner.iter() {
                        self.entry(entry, Some(0))?;
                        writeln!(self.to)?;
                    }
                }
                _ => self.entry(entry, Some(0)).and_then(|()| writeln!(self.to))?,
            }
        }
        Ok(())
    }

    fn section(&mut self, entry: &Entry, depth: usize) -> io::Result<()> {
        let Data::Table(inner) = &entry.value.data else { return self.entry(entry, Some(depth)) };
        self.key(&entry.key)?;
        self.parts(["{", "}"], inner.iter(), Some(depth), |this, x| this.entry(x, Some(depth + 1)))
    }

    fn entry(&mut self, entry: &Entry, depth: Option<usize>) -> io::Result<()> {
        self.key(&entry.key)?;
        self.value(&entry.value, depth)
    }

    fn key(&mut self, key: &str) -> io::Result<()> {
        let is_bare =
            !key.is_empty() && key.bytes().all(|x| x.is_ascii_alphanumeric() || x == b'_');
        match self.is_json {
            false if is_bare => write!(self.to, "{key} = "),
            false => self.text(key).and_then(|()| write!(self.to, " = ")),
            true => self.text(key).and_then(|()| write!(self.to, ": ")),
        }
    }

    fn text(&mut self, text: &str) -> io::Result<()> {
        // TOML refuses one control character that JSON lets pass.
        write!(self.to, "{}", serde_json::to_string(text)?.replace('\x7f', "\\u007f"))
    }

    /// A list of tables gets a line for each, if it is known at what `depth` it stands.
    fn value(&mut self, node: &Node, depth: Option<usize>) -> io::Result<()> {
        match &node.data {
            Data::Bool(value) => write!(self.to, "{value}"),
            Data::Int(value) => write!(self.to, "{value}"),
            Data::Float(value) => write!(self.to, "{value:?}"),
            Data::Text(text) => self.text(text),
            Data::List(items) => {
                let depth =
                    depth.filter(|_| items.iter().any(|x| matches!(x.data, Data::Table(_))));
                self.parts(["[", "]"], items, depth, |this, x| this.value(x, depth.map(|x| x + 1)))
            }
            Data::Table(entries) => {
                self.parts(["{", "}"], entries.iter(), None, |this, x| this.entry(x, depth))
            }
        }
    }

    fn parts<T>(
        &mut self,
        [open, close]: [&str; 2],
        parts: impl IntoIterator<Item = T>,
        depth: Option<usize>,
        mut write: impl FnMut(&mut Self, T) -> io::Result<()>,
    ) -> io::Result<()> {
        write!(self.to, "{open}")?;
        for (place, part) in parts.into_iter().enumerate() {
            let comma = if place == 0 { "" } else { "," };
            match depth {
                Some(depth) => write!(self.to, "{comma}\n{:1$}", "", 2 * depth + 2)?,
                None => write!(self.to, "{comma}{:1$}", "", comma.len())?,
            }
            write(self, part)?;
        }
        match depth {
            Some(depth) => write!(self.to, "\n{:1$}{close}", "", 2 * depth),
            None => write!(self.to, "{close}"),
        }
    }
}
