//! Lists of steps: their labels, their ops, and the tensors that they create.

use ipusim_diagnostic::{Result, diagnostic, nearest, unknown_name};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Scope, Tiles};
use ipusim_ops::OpEntry;
use rustc_hash::FxHashSet;

use super::keys::KeyReader;
use super::step_types::Action;
use super::{Builder, StepType};
use crate::errors::{Read, follow_on, join};
use crate::language::Number;
use crate::tree::{Data, Entry, Node, Table};

/// The keys that label a step with no `name` and no `out`.
const SUBJECT_KEYS: [&str; 5] = ["compute_set", "program", "cond", "on", "in"];

pub(super) struct Step<'a, 'k> {
    pub table: Table<'a, 'k>,
    label: String,
}

impl<'a> Builder<'a> {
    pub(super) fn add_steps(&mut self, list: &'a Node) {
        self.each(list.items(), |this, node| {
            this.bounded(node, |this| this.add_step(node)).inspect_err(|_| this.abandon(node))
        });
    }

    /// Tells the graph which declared tensors the steps under `node` start their `in` and `out`
    /// with. Mistakes are left for when each step is added.
    pub(super) fn foretell(&mut self, node: &Node) {
        match &node.data {
            Data::List(items) => items.iter().for_each(|item| self.foretell(item)),
            Data::Table(entries) => entries.iter().for_each(|entry| self.foretell(&entry.value)),
            _ => return,
        }
        let op = node.get("op").and_then(Node::as_text).map(str::trim);
        let is_it = |known: &&StepType| op.is_some_and(|op| known.name.eq_ignore_ascii_case(op));
        let Some(step_type) = self.step_types.iter().find(is_it) else { return };
        for key in ["in", "out"] {
            let name = node.get(key).and_then(|value| value.items().first()?.as_text());
            let tensor = name.and_then(|name| self.names.tensors.get(name.trim())?.as_ref());
            if let Some(id) = tensor.and_then(|tensor| tensor.view().whole_tensor()) {
                self.graph.foretell(id, step_type.name, key);
            }
        }
    }

    pub(super) fn add_step(&mut self, node: &'a Node) -> Read<()> {
        let step_type = self.step_type(node)?;
        let keys: Vec<&str> = ["op", "name", "scope"]
            .into_iter()
            .chain(step_type.keys.iter().map(|key| key.name))
            .collect();
        node.table(&format!("`{}`", step_type.name), &keys, |table| {
            let name = table.maybe("name", |node| node.text("a name"));
            let label = match name {
                Ok(Some(name)) if !name.is_empty() => name.to_owned(),
                _ => default_label(step_type.name, node),
            };
            let step = Step { table, label };
            let own = table.maybe("scope", |node| self.read_scope(node));
            let outer = self.graph.asked_tiles();
            self.graph.ask_for(own.clone().ok().flatten().or(outer));
            let added = match step_type.action {
                Action::Op(op) => self.add_op(&step, op),
                control => self.add_control(&step, control),
            };
            self.graph.ask_for(outer);
            join!(name, own, added).map(drop)
        })
    }

    fn read_scope(&self, node: &Node) -> Read<Tiles> {
        node.table("a scope", &["ipu", "ipus", "tiles"], |_| Ok(()))?;
        let [Entry { key, value, .. }] = node.entries("a scope")? else {
            let error = diagnostic!(BadValue, "a scope takes one of `ipu`, `ipus` and `tiles`");
            return Err(node.blame(error.with_help("as in `{ ipu = 1 }` or `{ ipus = [0, 4] }`")));
        };
        let number = |number: Number| Ok(u32::try_from(number.count()?).unwrap_or(u32::MAX));
        let range = || match self.names.scope().read_list(value, number)?[..] {
            [start, end] => Ok(start..end),
            _ => Err(value.blame(diagnostic!(
                BadValue,
                "`{key}` takes two numbers: the first, and the one after the last"
            ))),
        };
        let scope = match &**key {
            "ipu" => Scope::Ipu(self.names.scope().read(value, number)?),
            "ipus" => Scope::Ipus(range()?),
            _ => Scope::Tiles(range()?),
        };
        value.check(self.graph.tiles_of(scope))
    }

    fn step_type(&self, node: &Node) -> Read<&'a StepType> {
        node.entries("a step")?;
        let missing =
            || diagnostic!(BadValue, "a step needs `op`").with_help("`ipusim ops` lists them");
        let op = node.get("op").ok_or_else(|| node.blame(missing()))?;
        let name = op.text("the name of an op")?;
        let types = self.step_types;
        types.iter().find(|known| known.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let error = unknown_name("op", name, types.iter().map(|known| known.name));
            op.blame(error.with_help("`ipusim ops` lists them; element-wise arithmetic is `map`"))
        })
    }

    fn add_op(&mut self, step: &Step<'a, '_>, op: OpEntry) -> Read<()> {
        let mut reader = KeyReader::new(self.names.scope());
        let value = reader.table(step.table, op.keys)?;
        let mut seen = FxHashSet::default();
        if let Some((name, node)) = reader.outs.iter().flatten().find(|out| !seen.insert(out.0)) {
            return Err(node.blame(diagnostic!(BadValue, "the step creates `{name}` twice")));
        }
        let outs = reader.outs.iter().map(|out| out.map(|(name, _)| name.to_owned()));
        let new_names: Vec<Option<String>> = outs.collect();
        let results = self.build(step, |graph| (op.build)(value, graph))?;
        let named = new_names.into_iter().zip(results);
        self.names.tensors.extend(named.filter_map(|(name, result)| Some((name?, Some(result)))));
        Ok(())
    }

    /// Builds under the step's label, and places what goes wrong at the key that is blamed.
    pub(super) fn build<T>(
        &mut self,
        step: &Step,
        build: impl FnOnce(&mut Graph) -> Result<T>,
    ) -> Read<T> {
        if step.table.has_strangers() {
            // It would be built with a default in place of the misspelt key.
            return follow_on();
        }
        let (node, known_warnings) = (step.table.node, self.graph.warnings().len());
        self.graph.set_origin(node.span.clone());
        let built = self.graph.named(&step.label, build);
        self.graph.warnings_mut()[known_warnings..].iter_mut().for_each(|x| node.place(x));
        node.check(built)
    }

    /// Marks the tensors that a failed step might have created, so that their uses are no errors.
    pub(super) fn abandon(&mut self, node: &Node) {
        match &node.data {
            Data::List(items) => items.iter().for_each(|item| self.abandon(item)),
            Data::Table(entries) => {
                for entry in entries.iter() {
                    if nearest(&entry.key, ["out"]).is_some() {
                        for name in entry.value.items().iter().filter_map(Node::as_text) {
                            if self.names.scope().is_new_name(name) {
                                self.names.tensors.insert(name.trim().to_owned(), None);
                            }
                        }
                    }
                    self.abandon(&entry.value);
                }
            }
            _ => {}
        }
    }
}

/// As in `reduce(y)`: never the step's position, so that adding a step renames no other.
fn default_label(op: &str, node: &Node) -> String {
    let is_control = |key: &&str| ["body", "then", "else", "cases", "default"].contains(key);
    let first_text = |node: &'_ Node| Some(node.items().first()?.as_text()?.trim().to_owned());
    let nested_out = || {
        let entries = node.entries("").ok()?.iter().filter(|entry| !is_control(&&*entry.key));
        entries.filter_map(|entry| entry.value.items().first()?.get("out")).next()
    };
    let subject = (node.get("out").or_else(nested_out))
        .or_else(|| SUBJECT_KEYS.iter().find_map(|key| node.get(key)));
    subject.and_then(first_text).map_or_else(|| op.to_owned(), |subject| format!("{op}({subject})"))
}
