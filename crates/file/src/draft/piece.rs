//! One piece of a graph file, as JSON that is blamed on a line of some program.

use std::fmt;

use ipusim_diagnostic::{Diagnostics, Span, diagnostic};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::RawArray;
use crate::errors::Read;
use crate::tree::{Data, Entry, Node};

/// A part of a graph file, with the arrays that it names as `{ "file": 0 }`, `{ "file": 1 }`, ….
#[derive(Debug)]
pub struct Piece {
    pub(super) node: Node,
    pub(super) arrays: Vec<RawArray>,
}

impl Piece {
    /// Parses `json`. Every mistake in it is blamed on `place`.
    pub fn parse(json: &str, place: &Span, arrays: Vec<RawArray>) -> Result<Self, Diagnostics> {
        let mut reader = serde_json::Deserializer::from_str(json);
        let node = Placed(place).deserialize(&mut reader).and_then(|x| reader.end().map(|()| x));
        let invalid = |error| diagnostic!(Syntax, "invalid JSON: {error}").at(place.clone());
        let null = || diagnostic!(BadValue, "`null` is no value").at(place.clone());
        Ok(Self { node: node.map_err(invalid)?.ok_or_else(null)?, arrays })
    }
}

/// The one entry of a table such as `{ "x": ... }`.
pub(super) fn only_entry(node: Node) -> Read<Entry> {
    match &node.data {
        Data::Table(entries) if let [entry] = &entries[..] => Ok(entry.clone()),
        _ => Err(node.expected("a table of one name and its definition")),
    }
}

/// Makes nodes at one place.
#[derive(Clone, Copy)]
pub(super) struct Placed<'a>(pub &'a Span);

impl<'a> Placed<'a> {
    pub fn of(node: &'a Node) -> Self {
        Self(node.span.as_ref().expect("every part of a piece has its place"))
    }

    pub fn node(self, data: Data) -> Node {
        Node { data, span: Some(self.0.clone()) }
    }

    pub fn text(self, text: &str) -> Node {
        self.node(Data::Text(text.into()))
    }

    pub fn int(self, number: u64) -> Node {
        self.node(Data::Int(number as i64))
    }

    pub fn list(self, items: impl IntoIterator<Item = Node>) -> Node {
        self.node(Data::List(items.into_iter().collect()))
    }

    pub fn entry(self, key: &str, value: Node) -> Entry {
        Entry { key: key.into(), key_span: self.0.clone(), value }
    }

    pub fn table<'k>(self, entries: impl IntoIterator<Item = (&'k str, Node)>) -> Node {
        self.node(Data::Table(entries.into_iter().map(|(key, x)| self.entry(key, x)).collect()))
    }
}

/// Gives `key` of a table a value, or none.
pub(super) fn set_key(table: &mut Node, key: &str, value: Option<Node>) {
    let Data::Table(entries) = &mut table.data else { return };
    let mut kept = entries.to_vec();
    kept.retain(|entry| *entry.key != *key);
    let key_span = table.span.clone().expect("every part of a piece has its place");
    kept.extend(value.map(|value| Entry { key: key.into(), key_span, value }));
    *entries = kept.into();
}

/// A `null` gives no node.
impl<'de> DeserializeSeed<'de> for Placed<'_> {
    type Value = Option<Node>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Placed<'_> {
    type Value = Option<Node>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a part of a graph file")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Some(self.node(Data::Bool(value))))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Some(self.node(Data::Int(value))))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Self::Value, E> {
        self.visit_i64(value.try_into().map_err(|_| E::custom("a number is past 64 bits"))?)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Some(self.node(Data::Float(value))))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Some(self.text(text)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item.ok_or_else(|| A::Error::custom("a list cannot hold `null`"))?);
        }
        Ok(Some(self.node(Data::List(items.into()))))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::<Entry>::new();
        while let Some(key) = table.next_key::<Box<str>>()? {
            if entries.iter().any(|entry| entry.key == key) {
                return Err(A::Error::custom(format_args!("duplicate key `{key}`")));
            }
            let value = table.next_value_seed(self)?;
            entries.extend(value.map(|value| Entry { key, key_span: self.0.clone(), value }));
        }
        Ok(Some(self.node(Data::Table(entries.into()))))
    }
}
