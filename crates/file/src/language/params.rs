//! `[params]`: values that may depend on each other in any order.

use std::path::Path;

use ipusim_diagnostic::{Diagnostics, Knob, diagnostic, unknown_name};
use ipusim_machine::{Machine, Setting};
use rustc_hash::{FxHashMap, FxHashSet};

use super::expression::syntax_of;
use super::syntax::{Ast, is_identifier};
use super::{Names, Number, Quantity, list_file, read_list_file};
use crate::TensorFile;
use crate::errors::{MAX_ERRORS, Read};
use crate::tree::{Data, Entry, Node};

pub(super) const NUM_TILES: &str = "num_tiles";
/// A longer list is recorded by its hash, unless the file spells it out.
const MOST_SHOWN: usize = 32;

/// The definitions of a file's parameters.
pub(crate) struct Params<'a> {
    /// In the order of the file.
    declared: Vec<&'a str>,
    definitions: FxHashMap<&'a str, &'a Node>,
    /// What the paths of data files are relative to.
    folder: &'a Path,
}

impl<'a> Params<'a> {
    /// Takes note of `entries`, and defines the keys of `machine`.
    pub fn declare(
        entries: &'a [Entry],
        folder: &'a Path,
        machine: &Machine,
        names: &mut Names,
        errors: &mut Diagnostics,
    ) -> Self {
        for key in Machine::KEYS {
            let number = match machine.get(key.name) {
                Some(Setting::Bool(value)) => Number::Bool(value),
                Some(Setting::Int(value)) => Number::Int(value),
                Some(Setting::Float(value)) => Number::Float(value),
                _ => continue,
            };
            names.params.insert(key.name.to_owned(), Some(Quantity::Number(number)));
        }
        let mut params = Self { declared: Vec::new(), definitions: FxHashMap::default(), folder };
        for entry in entries {
            let name = &*entry.key;
            if name == NUM_TILES || machine.get(name).is_some() {
                let error = diagnostic!(
                    BadValue,
                    "`{name}` is predefined, so no parameter may take its name"
                );
                errors.extend(entry.blame_key(
                    error.advising([Knob::Settings], |[set]| {
                        format!("change the machine with {set}")
                    }),
                ));
            } else if !is_identifier(name) {
                let error = diagnostic!(BadValue, "`{name}` cannot name a parameter");
                let help = "use letters, digits and `_`, and start with no digit";
                errors.extend(entry.blame_key(error.with_help(help)));
            } else {
                params.declared.push(name);
                params.definitions.insert(name, &entry.value);
            }
        }
        params
    }

    /// Gives a declared parameter another definition.
    pub fn replace(&mut self, name: &str, value: &'a Node) -> Read<()> {
        let Some(definition) = self.definitions.get_mut(name) else {
            let mut error = unknown_name("parameter", name, self.declared.iter().copied());
            if Machine::KEYS.iter().any(|key| key.name == name) {
                let setting = Knob::Setting(name.to_owned(), "...".to_owned());
                error =
                    error.advising([setting], |[set]| format!("it is a machine key: use {set}"));
            }
            return Err(value.blame(error));
        };
        *definition = value;
        Ok(())
    }

    /// Defines the parameters that `node` needs.
    pub fn define_for(&self, node: &'a Node, names: &mut Names, errors: &mut Diagnostics) {
        self.define(self.used_by(node), names, errors);
    }

    /// Defines `num_tiles` and every parameter, and gives their values as text.
    pub fn define_all(
        &self,
        num_tiles: u32,
        names: &mut Names,
        errors: &mut Diagnostics,
    ) -> Vec<(String, String)> {
        let num_tiles = Quantity::Number(Number::Int(num_tiles.into()));
        names.params.insert(NUM_TILES.to_owned(), Some(num_tiles));
        self.define(self.declared.iter().rev().copied().collect(), names, errors);
        let shown = |&name: &&str| {
            let is_spelt_out = matches!(self.definitions[name].data, Data::List(_));
            let text = match names.params[name].as_ref()? {
                Quantity::List(list) if list.shape().len() > 1 => list.summary(),
                Quantity::List(list) if list.items().len() > MOST_SHOWN && !is_spelt_out => {
                    list.summary()
                }
                value => value.to_string(),
            };
            Some((name.to_owned(), text))
        };
        self.declared.iter().filter_map(shown).collect()
    }

    fn used_by(&self, node: &'a Node) -> Vec<&'a str> {
        let mut used = Vec::new();
        if list_file(node, self.folder).is_none()
            && let Ok(ast) = syntax_of(node)
        {
            ast.any(&mut |ast| {
                if let Ast::Name(name) = *ast
                    && self.definitions.contains_key(name)
                {
                    used.push(name);
                }
                false
            });
        }
        used
    }

    /// Depth first with a stack of its own, since a chain of parameters may be of any length.
    fn define(&self, mut stack: Vec<&'a str>, names: &mut Names, errors: &mut Diagnostics) {
        let mut started = FxHashSet::default();
        while let Some(name) = stack.pop() {
            if names.params.contains_key(name) {
                continue;
            }
            let node = self.definitions[name];
            let mut needed = self.used_by(node);
            needed.retain(|&other| !names.params.contains_key(other));
            started.insert(name);
            let value = if errors.len() >= MAX_ERRORS {
                Err(Diagnostics::default())
            } else if let Some(other) = needed.iter().find(|&other| started.contains(other)) {
                let through =
                    if *other == name { String::new() } else { format!(", through `{other}`") };
                Err(node.blame(diagnostic!(
                    BadValue,
                    "the parameter `{name}` depends on itself{through}"
                )))
            } else if let Some(path) = list_file(node, self.folder) {
                path.and_then(|path| {
                    node.check(TensorFile::open(&path).and_then(|x| read_list_file(x, name)))
                })
            } else if needed.is_empty() {
                let scope = names.scope();
                scope.formula(node).and_then(|formula| scope.evaluate(&formula))
            } else {
                stack.push(name);
                stack.extend(needed);
                continue;
            };
            let value = value.map_err(|mut found| {
                for error in found.iter_mut().filter(|error| error.span.is_none()) {
                    *error = error.clone().about(Knob::Param(name.to_owned(), None));
                }
                errors.extend(found);
            });
            names.params.insert(name.to_owned(), value.ok());
        }
    }
}
