//! The lines of source that instructions came from.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::text::number_after;

/// The records of a module's debug information that say where code is, by their numbers.
#[derive(Debug, Default)]
pub(crate) struct Locations<'a>(FxHashMap<u32, &'a str>);

impl<'a> Locations<'a> {
    pub(super) fn add(&mut self, name: &str, record: &'a str) {
        let kinds = ["!DILocation(", "!DISubprogram(", "!DILexicalBlock", "!DIFile("];
        let record = record.trim_start_matches("distinct ");
        if kinds.iter().any(|kind| record.starts_with(kind)) {
            self.0.extend(name[1..].parse().ok().map(|number: u32| (number, record)));
        }
    }

    /// The file and the line of a location or a function, and then those of each call that it was
    /// inlined at. A file is the number of its record. Line 0 is none in particular.
    pub fn frames(&self, location: u32) -> impl Iterator<Item = (u32, u32)> {
        let caller = |record: &&str| self.0.get(&number_after(record, "inlinedAt: !")?).copied();
        let records = std::iter::successors(self.0.get(&location).copied(), caller);
        records.filter_map(|record| {
            let scope = || self.0.get(&number_after(record, "scope: !")?);
            let file =
                number_after(record, " file: !").or_else(|| number_after(scope()?, " file: !"));
            Some((file?, number_after(record, "line: ").unwrap_or(0)))
        })
    }

    /// The path in a file's record.
    pub fn path(&self, file: u32) -> PathBuf {
        let field = |key: &str| {
            let rest = self.0.get(&file).and_then(|record| record.split_once(key));
            unescaped(rest.and_then(|(_, rest)| rest.split('"').next()).unwrap_or_default())
        };
        Path::new(&field("directory: \"")).join(field("filename: \""))
    }
}

/// LLVM writes a byte that is not plain as `\` and two hexadecimal digits, or doubles a `\`.
fn unescaped(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text);
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let byte = escape.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(byte.unwrap_or(b'\\'));
        rest = escape.get(if byte.is_some() { 2 } else { 1 }..).unwrap_or_default();
    }
    bytes.extend(rest.bytes());
    String::from_utf8_lossy(&bytes).into_owned()
}
