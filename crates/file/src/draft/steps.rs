//! A draft's steps, and the names of their results.

use std::sync::Arc;

use ipusim_diagnostic::Diagnostics;
use ipusim_graph::Tensor;
use ipusim_graph::internal::*;
use ipusim_ops::Kind;

use super::piece::{Placed, set_key};
use super::tensors::Declared;
use super::{Draft, Named, Piece};
use crate::Form;
use crate::build::Callees;
use crate::errors::Read;
use crate::tree::{Data, Node};

pub(super) struct Step {
    pub node: Node,
    /// The tensors that it creates.
    pub creates: Vec<String>,
}

/// A view, as a client needs to know it.
#[derive(Debug)]
pub struct Operand {
    /// How later pieces name it.
    pub text: String,
    /// The view on the scratch graph, for its type and shape.
    pub tensor: Tensor,
    /// The tensor that it is part of, unless it joins several.
    pub stored: Option<String>,
    /// Whether any of it must not be written.
    pub is_constant: bool,
}

/// What a step gives: each `out` that may be a new tensor.
#[derive(Debug)]
pub enum Results {
    /// That of a step that always has one.
    One(Operand),
    /// Those of any other, in the order of its keys.
    List(Vec<Operand>),
}

/// The N of `{ "block": N }`.
pub(super) fn is_block(node: &Node) -> Option<u64> {
    let Data::Table(entries) = &node.data else { return None };
    match &entries[..] {
        [entry]
            if &*entry.key == "block"
                && let Data::Int(block) = entry.value.data =>
        {
            block.try_into().ok()
        }
        _ => None,
    }
}

/// The `out`s of one step.
struct Outs {
    /// What new tensors are named after, and the last number that followed it.
    stem: String,
    serial: u64,
    texts: Vec<String>,
}

impl Draft {
    /// Takes `{ "block": N, "step": STEP }`, and adds the step to that block; 0 is the main program.
    /// Without a `block` the step is only tried. A missing `out` is given new names. A block may
    /// stand for any list of steps, or for a step, and may grow after it is named.
    pub fn add_step(&mut self, piece: Piece) -> Result<Results, Diagnostics> {
        let (block, mut node) = piece.node.table("a step", &["block", "step"], |table| {
            let block = table.maybe("block", |node| match node.data {
                Data::Int(block @ 0..) => Ok(block as u64),
                _ => Err(node.expected("the number of a block")),
            });
            Ok((block?, table.need("step")?.clone()))
        })?;
        let (outs, is_single) = self.name_outs(&mut node);
        let scope = self.scratch.names().scope();
        let new = outs.texts.iter().filter(|text| scope.is_new_name(text));
        let creates = Vec::from_iter(new.cloned());
        if is_block(&node).is_none() {
            let callees = Callees {
                compute_sets: candidates(&self.compute_sets, node.get("compute_set")),
                programs: candidates(&self.programs, node.get("program")),
            };
            self.scratch.step(&without_blocks(&node), callees, &creates)?;
        }

        let at = Placed::of(&node);
        let results = outs.texts.iter().map(|text| self.operand(&at.text(text)));
        let results: Read<Vec<_>> = results.collect();
        match block.filter(|_| results.is_ok()) {
            None => self.scratch.forget(&creates),
            Some(block) => {
                for name in &creates {
                    self.tensors.push(name, Declared::result(&self.whole(name), at));
                }
                self.serials.insert(outs.stem, outs.serial);
                self.blocks.entry(block).or_default().push(Step { node, creates });
            }
        }
        let mut results = results?;
        Ok(match results.pop_if(|_| is_single) {
            Some(result) => Results::One(result),
            None => Results::List(results),
        })
    }

    /// The view that a piece of text stands for.
    pub fn view(&self, piece: &Piece) -> Result<Operand, Diagnostics> {
        self.operand(&piece.node)
    }

    pub(super) fn operand(&self, node: &Node) -> Read<Operand> {
        let scope = self.scratch.names().scope();
        let formula = scope.view_formula(node)?;
        let tensor = scope.evaluate_view(&formula)?;
        let stored = formula.tensor_name().map(str::to_owned);
        let whole = stored.as_ref().map(|name| self.whole(name));
        let is_constant =
            whole.is_some_and(|whole| self.graph().check_all_writable(&whole).is_err());
        Ok(Operand { text: node.text("a view")?.trim().to_owned(), tensor, stored, is_constant })
    }

    /// Fills in the `out`s that a step lacks, and says whether it is of the kind that has just one.
    /// Its mistakes are left for the builder.
    fn name_outs(&self, step: &mut Node) -> (Outs, bool) {
        let text = |key| step.get(key).and_then(Node::as_text).map(str::trim);
        let op = text("op").unwrap_or_default();
        let is_plain = |name: &&str| crate::language::is_identifier(name);
        let stem = text("name").filter(is_plain).unwrap_or(op).to_owned();
        let serial = self.serials.get(&stem).copied().unwrap_or(0);
        let mut outs = Outs { stem, serial, texts: Vec::new() };
        let types = self.scratch.step_types().iter();
        let keys = types.filter(|known| known.name.eq_ignore_ascii_case(op)).flat_map(|x| &x.keys);
        let keys = Vec::from_iter(keys.filter_map(|key| match key.form {
            Form::Param(kind) => Some((key.name, kind)),
            _ => None,
        }));
        keys.iter().for_each(|&(key, kind)| self.name_outs_under(step, key, kind, &mut outs));
        let is_single = outs.texts.len() == 1 && keys.iter().any(|key| matches!(key.1, Kind::Out));
        (outs, is_single)
    }

    fn name_outs_under(&self, table: &mut Node, key: &str, kind: Kind, outs: &mut Outs) {
        let count = match kind {
            Kind::Out => 1,
            Kind::List(Kind::Out, count) => count.unwrap_or(1),
            Kind::Table(keys) | Kind::List(&Kind::Table(keys), _) => {
                let Data::Table(entries) = &mut table.data else { return };
                for entry in Arc::make_mut(entries).iter_mut().filter(|entry| *entry.key == *key) {
                    let items = match &mut entry.value {
                        Node { data: Data::List(items), .. } => &mut items[..],
                        lone => std::slice::from_mut(lone),
                    };
                    for item in items {
                        keys.iter().for_each(|x| self.name_outs_under(item, x.name, x.kind, outs));
                    }
                }
                return;
            }
            _ => return,
        };
        if table.get(key).is_none() {
            let at = Placed::of(table);
            let names = at.list((0..count).map(|_| at.text(&self.new_name(outs))));
            set_key(table, key, Some(names.lone().clone()));
        }
        let given = table.get(key).map_or(&[][..], Node::items).iter();
        outs.texts.extend(given.filter_map(|x| Some(x.lone().as_text()?.trim().to_owned())));
    }

    /// As in `reduce.1`. The dot keeps it apart from the names that people choose.
    fn new_name(&self, outs: &mut Outs) -> String {
        loop {
            outs.serial += 1;
            let name = format!("{}.{}", outs.stem, outs.serial);
            if self.tensors.get(&name).is_none() {
                return name;
            }
        }
    }
}

/// The name that `wanted` gives, or if there is no such name all, so that one can be suggested.
fn candidates<'a, T>(known: &'a Named<T>, wanted: Option<&'a Node>) -> Vec<&'a str> {
    match wanted.and_then(Node::as_text) {
        None => Vec::new(),
        Some(name) if known.get(name).is_some() => vec![name],
        Some(_) => known.names().collect(),
    }
}

/// A step with empty bodies. The steps of each are tried as they come.
fn without_blocks(node: &Node) -> Node {
    let data = match &node.data {
        _ if is_block(node).is_some() => Data::List([].into()),
        Data::List(items) => Data::List(items.iter().map(without_blocks).collect()),
        Data::Table(entries) => {
            let at = Placed::of(node);
            Data::Table(
                entries.iter().map(|x| at.entry(&x.key, without_blocks(&x.value))).collect(),
            )
        }
        plain => plain.clone(),
    };
    Node { data, span: node.span.clone() }
}
