//! Reads any op's parameters by the keys that it declares.

use ipusim_diagnostic::{Result, diagnostic, unknown_name};
use ipusim_ops::{Index, Key, Kind, Out, Scale, Value};
use ipusim_vertex::DType;

use crate::errors::{Read, all};
use crate::language::{Number, Scope};
use crate::tree::{Node, Table};

pub(super) fn read_type(node: &Node) -> Read<DType> {
    let name = node.text("a type such as \"f32\"")?;
    DType::from_name(name).ok_or_else(|| {
        let known: Vec<&str> = DType::every().map(DType::name).collect();
        let error = diagnostic!(UnknownName, "unknown type `{name}`");
        node.blame(error.with_help(format!("expected one of: {}", known.join(", "))))
    })
}

pub(super) struct KeyReader<'a> {
    scope: Scope<'a>,
    /// Each `out` in depth-first order, with its name if it is new.
    pub outs: Vec<Option<(&'a str, &'a Node)>>,
}

impl<'a> KeyReader<'a> {
    pub fn new(scope: Scope<'a>) -> Self {
        Self { scope, outs: Vec::new() }
    }

    pub fn table(&mut self, table: Table<'a, '_>, keys: &[Key]) -> Read<Value> {
        let values = keys.iter().map(|key| match table.get(key.name) {
            None if !key.required => Ok(None),
            _ => self.value(table.need(key.name)?, key.kind, key.name).map(Some),
        });
        all(values).map(Value::Table)
    }

    fn value(&mut self, node: &'a Node, kind: Kind, key: &str) -> Read<Value> {
        let scope = &self.scope;
        match kind {
            Kind::Bool | Kind::Int | Kind::Count | Kind::Number => {
                node.check(number(kind, scope.read(node, Ok)?))
            }
            Kind::Text => node.text("text").map(|text| Value::Text(text.to_owned())),
            Kind::Choice(words) => {
                let word = node.text(&format!("one of {}", words.join(", ")))?;
                let place = words.iter().position(|known| known.eq_ignore_ascii_case(word.trim()));
                let unknown = || node.blame(unknown_name(key, word, words.iter().copied()));
                place.map(Value::Choice).ok_or_else(unknown)
            }
            Kind::Type => read_type(node).map(Value::Type),
            Kind::Tensor => scope.read_view(node.lone()).map(Value::Tensor),
            Kind::Out => self.out(node.lone()).map(Value::Out),
            Kind::Scale => Ok(Value::Scale(if scope.is_view(node) {
                Scale::Tensor(scope.read_view(node)?)
            } else {
                Scale::Number(scope.read(node, Ok)?.float() as f32)
            })),
            Kind::Index if scope.is_view(node) => {
                scope.read_view(node).map(|x| Value::Index((&x).into()))
            }
            Kind::Index => scope.read(node, Number::int).map(|x| Value::Index(Index::Fixed(x))),
            Kind::List(&item, len) => {
                let mut items = match item {
                    Kind::Bool | Kind::Int | Kind::Count | Kind::Number => {
                        scope.read_list(node, |value| number(item, value))?
                    }
                    _ => all(node.items().iter().map(|node| self.value(node, item, key)))?,
                };
                // Results that are left out at the end are made, but have no names.
                while matches!(item, Kind::Out) && (1..len.unwrap_or(0)).contains(&items.len()) {
                    self.outs.push(None);
                    items.push(Value::Out(Out::NEW));
                }
                match len {
                    Some(len) if len != items.len() => Err(node.blame(diagnostic!(
                        BadValue,
                        "`{key}` takes a list of {len}, not of {}",
                        items.len()
                    ))),
                    _ => Ok(Value::List(items)),
                }
            }
            Kind::Table(keys) => {
                let names: Vec<&str> = keys.iter().map(|key| key.name).collect();
                node.table(&format!("an entry of `{key}`"), &names, |table| self.table(table, keys))
            }
        }
    }

    fn out(&mut self, node: &'a Node) -> Read<Out> {
        let new_name = node.as_text().filter(|text| self.scope.is_new_name(text)).map(str::trim);
        self.outs.push(new_name.map(|name| (name, node)));
        new_name.map_or_else(|| self.scope.read_view(node).map(Out::from), |name| Ok(name.into()))
    }
}

fn number(kind: Kind, number: Number) -> Result<Value> {
    match kind {
        Kind::Bool => number.switch().map(Value::Bool),
        Kind::Int => number.int().map(Value::Int),
        Kind::Count => number.count().map(Value::Count),
        _ => Ok(Value::Number(number.float())),
    }
}
