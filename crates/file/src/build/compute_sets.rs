//! `[compute_sets]`: vertices, and families of them.

use ipusim_diagnostic::{Result, diagnostic, unknown_name};
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, ComputeSet, ComputeSetId, Graph, MAX_VERTICES};
use ipusim_vertex::FieldId;

use super::codelets::Codelets;
use super::fields::{Connection, FieldValue};
use super::{Builder, Lazy, look_up};
use crate::errors::{Read, all, follow_on, join};
use crate::language::{Each, Formula, Number, Scope};
use crate::tree::{Node, Table};

const VERTEX_KEYS: [&str; 6] = ["codelet", "tile", "fields", "cycles", "each", "where"];

impl<'a> Builder<'a> {
    /// The compute set that `user` names, built if it was not yet.
    pub(super) fn compute_set(&mut self, name: &'a str, user: &Node) -> Read<ComputeSetId> {
        let list = match look_up(&self.compute_sets, "compute set", name, user)? {
            Lazy::Unused(list) => list,
            Lazy::Built(set) => return Ok(set),
            Lazy::Building | Lazy::Failed => return follow_on(),
        };
        self.compute_sets.insert(name, Lazy::Failed);
        let set = self.vertices(name, list)?;
        let set = list.check(self.graph.add_compute_set(set))?;
        self.compute_sets.insert(name, Lazy::Built(set));
        Ok(set)
    }

    pub(super) fn vertices(&mut self, name: &str, list: &'a Node) -> Read<ComputeSet> {
        let mut set = self.graph.new_compute_set(name);
        let (graph, codelets, mut scope) = (&*self.graph, &mut *self.codelets, self.names.scope());
        check_count(list, &mut scope)?;
        all(list
            .items()
            .iter()
            .map(|entry| add_entry(entry, graph, codelets, &mut scope, &mut set)))?;
        Ok(set)
    }
}

/// Refuses families that are too many together, before any is made. Other mistakes wait their turn.
fn check_count<'a: 's, 's>(list: &'a Node, scope: &mut Scope<'s>) -> Read<()> {
    let mut total = 0;
    for node in list.items() {
        let count = node.table("a vertex", &VERTEX_KEYS, |table| {
            Ok(Each::read(table, scope, |_| Ok(()))?.0.known_combinations(scope))
        });
        total += count.ok().flatten().filter(|&count| count <= MAX_VERTICES as u64).unwrap_or(0);
        if total > MAX_VERTICES as u64 {
            let error = diagnostic!(Limit, "the compute set has more than {MAX_VERTICES} vertices");
            return Err(node.blame(error));
        }
    }
    Ok(())
}

/// An entry, parsed once for all its vertices.
struct Template<'a> {
    node: &'a Node,
    codelet: CodeletRef,
    tile: Formula<'a>,
    fields: Vec<(FieldId, FieldValue<'a>)>,
    cycles: Option<Formula<'a>>,
}

fn add_entry<'a: 's, 's>(
    node: &'a Node,
    graph: &Graph,
    codelets: &mut Codelets,
    scope: &mut Scope<'s>,
    set: &mut ComputeSet,
) -> Read<()> {
    let (each, template) = node.table("a vertex", &VERTEX_KEYS, |table| {
        let codelet = table.need("codelet").and_then(|node| codelets.named_by(node));
        Each::read(table, scope, |scope| Template::read(table, codelet, scope))
    })?;
    if let Some(span) = &node.span {
        set.set_origin(span.clone());
    }
    each.repeat(scope, &mut |scope| template.add_vertex(graph, scope, set))
}

impl<'a> Template<'a> {
    fn read(table: Table<'a, '_>, codelet: Read<CodeletRef>, scope: &mut Scope<'a>) -> Read<Self> {
        let tile = table.need("tile").and_then(|node| scope.formula(node));
        let rest = codelet.and_then(|codelet| {
            let signature = codelet.signature();
            let entries = table.maybe("fields", |node| node.entries("the fields"))?;
            let fields = all(entries.unwrap_or_default().iter().map(|entry| {
                let known = signature.fields.iter().map(|field| &*field.name);
                let unknown = || entry.blame_key(unknown_name("field", &entry.key, known));
                let id = signature.field(&entry.key).ok_or_else(unknown)?;
                Ok((
                    id,
                    FieldValue::read(&entry.value, &signature.fields[usize::from(id.0)], scope)?,
                ))
            }));
            let cycles = table
                .maybe("cycles", |node| scope.with_fields(&signature.fields, &[]).formula(node));
            join!(fields, cycles).map(|(fields, cycles)| (codelet, fields, cycles))
        });
        let (tile, (codelet, fields, cycles)) = join!(tile, rest)?;
        Ok(Self { node: table.node, codelet, tile, fields, cycles })
    }

    fn add_vertex(&self, graph: &Graph, scope: &mut Scope<'a>, set: &mut ComputeSet) -> Read<()> {
        let declared = &self.codelet.signature().fields;
        let tile = scope.evaluate_as(&self.tile, Number::int);
        let tile = tile.and_then(|number| self.tile.node.check(graph.tile(number)));
        let mut lens = vec![0; declared.len()];
        let connections = all(self.fields.iter().map(|(id, operand)| {
            let mut connection = Connection::default();
            operand.connect(&declared[usize::from(id.0)], scope, set, &mut connection)?;
            lens[usize::from(id.0)] = connection.len();
            Ok((*id, connection))
        }));
        let (tile, connections) = join!(tile, connections)?;
        let mut vertex = set.vertex(&self.codelet, tile);
        for (id, Connection { edges, state }) in connections {
            vertex = match state {
                Some((dtype, words)) => vertex.words(id, dtype, &words),
                None => vertex.edges(id, edges),
            };
        }
        if let Some(cycles) = &self.cycles {
            let cycles = scope.with_fields(declared, &lens).evaluate_as(cycles, whole_cycles);
            vertex = vertex.cycles(cycles?);
        }
        self.node.check(vertex.add()).map(drop)
    }
}

/// A part of a cycle costs a whole one.
fn whole_cycles(number: Number) -> Result<u64> {
    match number {
        Number::Float(cycles) if cycles >= 0.0 => Number::Float(cycles.ceil()).count(),
        _ if number.float() < 0.0 => {
            Err(diagnostic!(BadValue, "a vertex cannot take {number} cycles"))
        }
        _ => number.count(),
    }
}
