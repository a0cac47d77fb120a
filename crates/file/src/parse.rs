//! TOML and JSON, each to the same tree.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use ipusim_diagnostic::{Diagnostic, Result, Source, Span, diagnostic};
use rustc_hash::FxHashSet;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::disk::has_extension;
use crate::errors::excerpt;
use crate::tree::{Data, Entry, Node};

/// Room for the builder's 64 nested control steps, at four levels each.
const MAX_DEPTH: usize = 300;
/// The TOML parser holds up to a hundred bytes for each byte of text.
const MAX_TOML_BYTES: usize = 64 << 20;
/// Commas bound the size of the tree before anything is allocated for it.
const MAX_COMMAS: usize = 16_000_000;

/// The tree of a file: JSON if its name says so, else TOML.
pub(crate) fn parse(source: &Arc<Source>) -> Result<Node> {
    let Source { name, text, .. } = &**source;
    let is_json = has_extension(name.as_ref(), "json");
    if !is_json && text.len() > MAX_TOML_BYTES {
        let most = MAX_TOML_BYTES >> 20;
        return Err(diagnostic!(Limit, "`{name}` is past the limit of {most} MiB for TOML")
            .with_help("write it as JSON, or use `each` and tensor files to make it shorter"));
    }
    if text.bytes().filter(|&byte| byte == b',').count() > MAX_COMMAS {
        return Err(diagnostic!(Limit, "`{name}` has more than {MAX_COMMAS} items in its lists")
            .with_help("put long lists of values in a tensor file"));
    }
    let parser = Parser(source);
    if is_json {
        return parser.json(parser.json_part(text)?, 0);
    }
    let table = DeTable::parse(text).map_err(|error| parser.toml_error(&error))?;
    let root = parser.toml(Spanned::new(0..0, DeValue::Table(table.into_inner())), 0)?;
    Ok(Node { span: Some(parser.span(0..0)), ..root })
}

struct Parser<'a>(&'a Arc<Source>);

impl<'a> Parser<'a> {
    fn span(&self, range: Range<usize>) -> Span {
        Span::new(self.0, range)
    }

    fn check_depth(&self, depth: usize, range: &Range<usize>) -> Result<()> {
        if depth > MAX_DEPTH {
            let error =
                diagnostic!(Limit, "lists and tables are nested more than {MAX_DEPTH} deep");
            return Err(error.at(self.span(range.clone())));
        }
        Ok(())
    }

    fn too_large(&self, range: &Range<usize>) -> Diagnostic {
        diagnostic!(BadValue, "this number does not fit in 64 bits").at(self.span(range.clone()))
    }

    fn float(&self, text: &str, range: &Range<usize>) -> Result<Data> {
        let value = text.parse().ok().filter(|x: &f64| !x.is_infinite() || text.contains("inf"));
        value.map(Data::Float).ok_or_else(|| self.too_large(range))
    }

    fn toml_error(&self, error: &toml::de::Error) -> Diagnostic {
        let span = self.span(error.span().unwrap_or_default());
        let (before, found) = (&self.0.text[..span.range.start], &self.0.text[span.range.clone()]);
        // The parser takes a bare `f32` for a misspelt `false`.
        let is_bare_word = before.trim_end_matches(' ').ends_with('=')
            && found.starts_with(char::is_alphabetic)
            && !["true", "false"].iter().any(|word| found.eq_ignore_ascii_case(word));
        let error = if error.message().contains("recurs") {
            diagnostic!(Limit, "the TOML is nested more than 80 deep")
        } else if is_bare_word {
            diagnostic!(Syntax, "invalid TOML: text needs quotes, as in \"{}\"", excerpt(found))
        } else {
            diagnostic!(Syntax, "invalid TOML: {}", error.message())
        };
        error.at(span)
    }

    fn toml(&self, value: Spanned<DeValue>, depth: usize) -> Result<Node> {
        let mut range = value.span();
        self.check_depth(depth, &range)?;
        let data = match value.into_inner() {
            DeValue::Boolean(value) => Data::Bool(value),
            DeValue::Integer(value) => Data::Int(
                i64::from_str_radix(value.as_str(), value.radix())
                    .map_err(|_| self.too_large(&range))?,
            ),
            DeValue::Float(value) => self.float(value.as_str(), &range)?,
            DeValue::String(text) => Data::Text(text.into()),
            DeValue::Datetime(_) => {
                return Err(diagnostic!(BadValue, "no key takes a date or a time")
                    .with_help("put it in quotes if it is a name")
                    .at(self.span(range)));
            }
            DeValue::Array(items) => Data::List(
                items.into_iter().map(|item| self.toml(item, depth + 1)).collect::<Result<_>>()?,
            ),
            DeValue::Table(table) => {
                let mut entries = Vec::with_capacity(table.len());
                for (key, value) in table {
                    // The library gives a `[header]` alone; the lines under it belong to it too.
                    if key.span().start < value.span().start {
                        range.end = range.end.max(value.span().end);
                    }
                    let (key_span, value) = (self.span(key.span()), self.toml(value, depth + 1)?);
                    entries.push(Entry { key: key.into_inner().into(), key_span, value });
                }
                entries.sort_by_key(|entry| entry.key_span.range.start);
                Data::Table(entries.into())
            }
        };
        Ok(Node { data, span: Some(self.span(range)) })
    }

    /// Where `part`, which is borrowed from the text, lies in it.
    fn range_of(&self, part: &str) -> Range<usize> {
        let start = part.as_ptr().addr() - self.0.text.as_ptr().addr();
        start..start + part.len()
    }

    fn json_part<T: Deserialize<'a>>(&self, part: &'a str) -> Result<T> {
        serde_json::from_str(part).map_err(|error| {
            let lines = part.split_inclusive('\n').take(error.line().saturating_sub(1));
            let line_start = self.range_of(part).start + lines.map(str::len).sum::<usize>();
            let at = line_start + error.column().saturating_sub(1);
            let message = error.to_string();
            let message = message.split(" at line ").next().unwrap_or_default();
            diagnostic!(Syntax, "invalid JSON: {message}").at(self.span(at..at))
        })
    }

    /// Only a raw value knows its place, so each level is parsed into the raw values of the next.
    fn json(&self, raw: &'a RawValue, depth: usize) -> Result<Node> {
        let (text, range) = (raw.get(), self.range_of(raw.get()));
        self.check_depth(depth, &range)?;
        let data = match text.as_bytes()[0] {
            b'{' => Data::Table(self.json_object(self.json_part(text)?, depth)?.into()),
            b'[' => {
                let items = self.json_part::<Vec<&RawValue>>(text)?.into_iter();
                Data::List(items.map(|item| self.json(item, depth + 1)).collect::<Result<_>>()?)
            }
            b'"' => Data::Text(self.json_part(text)?),
            b't' | b'f' => Data::Bool(text == "true"),
            b'n' => return Err(diagnostic!(BadValue, "`null` is no value").at(self.span(range))),
            _ if text.contains(['.', 'e', 'E']) => self.float(text, &range)?,
            _ => Data::Int(text.parse().map_err(|_| self.too_large(&range))?),
        };
        Ok(Node { data, span: Some(self.span(range)) })
    }

    /// A key whose value is `null` counts as absent.
    fn json_object(&self, Members(members): Members<'a>, depth: usize) -> Result<Vec<Entry>> {
        let mut entries = Vec::with_capacity(members.len());
        for (key, value) in members.into_iter().filter(|(_, value)| value.get() != "null") {
            entries.push(Entry {
                key: self.json_part(key.get())?,
                key_span: self.span(self.range_of(key.get())),
                value: self.json(value, depth + 1)?,
            });
        }
        let mut seen = FxHashSet::with_capacity_and_hasher(entries.len(), Default::default());
        if let Some(again) = entries.iter().find(|entry| !seen.insert(&entry.key)) {
            let error = diagnostic!(Syntax, "invalid JSON: duplicate key `{}`", again.key);
            return Err(error.at(again.key_span.clone()));
        }
        Ok(entries)
    }
}

/// The keys and values of a JSON object, in order and with any repeats.
struct Members<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
