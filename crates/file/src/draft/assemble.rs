//! From a draft's pieces to the tree of a file.

use std::path::PathBuf;

use ipusim_diagnostic::{Diagnostics, diagnostic};
use ipusim_graph::internal::*;
use rustc_hash::FxHashSet;

use super::piece::Placed;
use super::steps::is_block;
use super::{Draft, MAIN_BLOCK};
use crate::errors::Read;
use crate::language::each_name;
use crate::tree::{Data, Node};
use crate::{Attached, GraphFile};

/// Well above the builder's limit on control steps, since a block that stands for a step counts too.
const MAX_NESTED_BLOCKS: u32 = 256;
/// A block that is named in several places is written out in each.
const MAX_STEPS: u64 = 4_000_000;

impl Draft {
    /// The file so far, and the arrays that it names.
    pub fn file(&self) -> Result<(GraphFile, Attached), Diagnostics> {
        Ok((GraphFile::from_tree(PathBuf::new(), self.tree()?), self.arrays.clone()))
    }

    pub(super) fn tree(&self) -> Read<Node> {
        let at = Placed(&self.place);
        let mut walk = Walk::new(self);
        let tensors = self.tensors.items.iter().map(|(name, x)| (&**name, x.is_result, x.node()));
        let tensors = Vec::from_iter(tensors);

        // In the order of the builder.
        tensors.iter().filter_map(|(.., node)| node.get("map")).for_each(|x| walk.note_uses(x));
        let mut main = Vec::new();
        walk.block(MAIN_BLOCK, &at.list([]), &mut main)?;
        self.outputs.iter().for_each(|output| walk.note_uses(output));
        self.programs.names().try_for_each(|name| walk.program(name))?;
        self.compute_sets.names().for_each(|name| walk.compute_set(name));

        let tensors = tensors.into_iter().filter(|&(name, is_result, _)| {
            !is_result || walk.used_early.contains(name) || !walk.created.contains(name)
        });
        let tensors = at.table(tensors.map(|(name, _, node)| (name, node)));
        let sets = self.compute_sets.items.iter();
        let sets = sets.map(|(name, vertices)| (&**name, at.list(vertices.iter().cloned())));
        walk.programs.sort_by_key(|(name, _)| self.programs.places[*name]);
        let replicas = self.graph().replica_dim().map(|count| ("replicas", at.int(count.into())));
        let head = [("version", at.int(1)), ("machine", self.machine.clone())];
        Ok(at.table(head.into_iter().chain(replicas).chain([
            ("outputs", at.list(self.outputs.iter().cloned())),
            ("program", at.list(main)),
            ("tensors", tensors),
            (
                "remote_buffers",
                at.table(self.remote_buffers.iter().map(|x| (&*x.key, x.value.clone()))),
            ),
            ("programs", at.table(walk.programs)),
            ("compute_sets", at.table(sets)),
        ])))
    }
}

/// Writes blocks out, and finds the results that must be declared after all: those that the builder
/// would meet before the step that creates them, such as one program's result in another.
struct Walk<'a> {
    draft: &'a Draft,
    has_results: bool,
    created: FxHashSet<&'a str>,
    used_early: FxHashSet<&'a str>,
    seen_sets: FxHashSet<&'a str>,
    seen_programs: FxHashSet<&'a str>,
    programs: Vec<(&'a str, Node)>,
    depth: u32,
    steps: u64,
}

impl<'a> Walk<'a> {
    fn new(draft: &'a Draft) -> Self {
        Self {
            draft,
            has_results: draft.tensors.items.iter().any(|(_, tensor)| tensor.is_result),
            created: FxHashSet::default(),
            used_early: FxHashSet::default(),
            seen_sets: FxHashSet::default(),
            seen_programs: FxHashSet::default(),
            programs: Vec::new(),
            depth: 0,
            steps: 0,
        }
    }

    /// Appends the steps of a block, which `user` names.
    fn block(&mut self, block: u64, user: &Node, steps: &mut Vec<Node>) -> Read<()> {
        if self.depth >= MAX_NESTED_BLOCKS {
            let error = diagnostic!(Limit, "steps are nested more than {MAX_NESTED_BLOCKS} deep");
            return Err(user.blame(error));
        }
        self.depth += 1;
        for step in self.draft.blocks.get(&block).into_iter().flatten() {
            self.steps += 1;
            if self.steps > MAX_STEPS {
                return Err(user.blame(diagnostic!(Limit, "there are more than {MAX_STEPS} steps")));
            }
            self.created.extend(step.creates.iter().map(|name| &**name));
            match is_block(&step.node) {
                Some(inner) => self.block(inner, &step.node, steps)?,
                None => steps.push(self.written_out(&step.node)?),
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn written_out(&mut self, node: &'a Node) -> Read<Node> {
        let at = Placed::of(node);
        if let Some(block) = is_block(node) {
            let mut steps = Vec::new();
            return self.block(block, node, &mut steps).map(|()| at.list(steps));
        }
        match &node.data {
            Data::List(items) => {
                Ok(at.list(items.iter().map(|x| self.written_out(x)).collect::<Read<Vec<_>>>()?))
            }
            Data::Table(entries) => {
                let entries = entries.iter().map(|entry| {
                    match (&*entry.key, entry.value.as_text()) {
                        ("compute_set", Some(name)) => self.compute_set(name),
                        ("program", Some(name)) => self.program(name)?,
                        ("op" | "name", _) => {}
                        _ => return Ok((&*entry.key, self.written_out(&entry.value)?)),
                    }
                    Ok((&*entry.key, entry.value.clone()))
                });
                Ok(at.table(entries.collect::<Read<Vec<_>>>()?))
            }
            _ => {
                self.note_uses(node);
                Ok(node.clone())
            }
        }
    }

    fn program(&mut self, name: &'a str) -> Read<()> {
        if let Some(body) =
            self.draft.programs.get(name).filter(|_| self.seen_programs.insert(name))
        {
            let steps = self.written_out(body)?;
            self.programs.push((name, steps));
        }
        Ok(())
    }

    fn compute_set(&mut self, name: &'a str) {
        let vertices = self.draft.compute_sets.get(name).filter(|_| self.seen_sets.insert(name));
        let fields = vertices.into_iter().flatten().filter_map(|vertex| vertex.get("fields"));
        fields.for_each(|fields| self.note_uses(fields));
    }

    fn note_uses(&mut self, node: &Node) {
        let tensors = &self.draft.tensors;
        match &node.data {
            _ if !self.has_results => {}
            Data::List(items) => items.iter().for_each(|item| self.note_uses(item)),
            Data::Table(entries) => {
                let values = entries.iter().filter(|entry| &*entry.key != "name");
                values.for_each(|entry| self.note_uses(&entry.value));
            }
            Data::Text(text) => each_name(text, &mut |name| {
                if let Some((name, _)) = tensors.places.get_key_value(name)
                    && !self.created.contains(&**name)
                {
                    self.used_early.insert(name);
                }
            }),
            _ => {}
        }
    }
}
