//! Imports the nodes of one body in turn: the model's, a function's, a loop's or a branch's.

use ipusim_diagnostic::{Code, Result, diagnostic};
use rustc_hash::{FxHashMap, FxHashSet};

use super::call::Call;
use super::projections::Projections;
use super::refusals::{Refusals, is_refused};
use crate::model::{Attribute, Body, Model, about};
use crate::net::{Net, Op, Role, Value};
use crate::source::HostValues;

/// The most calls of functions, loops and branches inside each other.
const MOST_NESTED: u32 = 48;

/// A fault in a weight matters only if it is read.
pub type Values<'m, 'n> = FxHashMap<&'m str, Result<Value<'n>>>;

/// Gives the results of each of a body's nodes in turn.
pub type Lower<'a, 'm, 'n> = &'a mut dyn FnMut(&mut Call<'m, 'n>) -> Result<Vec<Value<'n>>>;

/// What a node is inside.
#[derive(Clone, Copy)]
pub struct Context<'m, 'n> {
    pub net: &'n Net<'n>,
    pub model: &'m Model,
    pub opset: i64,
    pub joins_projections: bool,
    /// The label of the node that the body belongs to, if it is not the model's.
    pub outer: Option<&'m str>,
    pub depth: u32,
    /// Those of the function that it is in, if any.
    pub attributes: Option<&'m [(&'m str, &'m Attribute)]>,
}

impl<'m, 'n> Context<'m, 'n> {
    /// The outputs of a body that belongs to the node `label`.
    pub fn call(
        self,
        (label, body): (&'m str, &'m Body),
        inputs: &[Value<'n>],
        captured: &[(&'m str, Value<'n>)],
    ) -> Result<Vec<Value<'n>>> {
        if self.depth == MOST_NESTED {
            return Err(diagnostic!(
                Limit,
                "functions, loops and branches are nested more than {MOST_NESTED} deep"
            ));
        }
        if inputs.len() != body.inputs.len() {
            let (given, wanted) = (inputs.len(), body.inputs.len());
            return Err(diagnostic!(BadValue, "its body takes {wanted} inputs, not {given}"));
        }
        let mut values = Values::from_iter(captured.iter().map(|&(name, x)| (name, Ok(x))));
        if let Some(name) = body.captures.iter().find(|&name| !values.contains_key(&**name)) {
            return Err(diagnostic!(
                UnknownName,
                "`{name}` is not in reach of the body that reads it"
            ));
        }
        for (name, stored) in &body.weights {
            let weight = stored.clone().and_then(|stored| {
                let (ty, shape) = (stored.ty, stored.shape.clone());
                let op = Op::Weight(HostValues::stored(stored));
                self.net.variable((name, op), ty, &shape, Role::default())
            });
            values.insert(
                name,
                weight.map_err(|x| about(format_args!("the initializer `{name}`"), x)),
            );
        }
        values.extend(body.inputs.iter().zip(inputs).map(|(input, &x)| (&*input.name, Ok(x))));
        let inner = Self { outer: Some(label), depth: self.depth + 1, ..self };
        let imported = inner.import(body, values, &mut |call| call.lower());
        self.net.set_label(label);
        imported
    }

    /// The outputs of `body`, given the `values` that its nodes do not make.
    pub fn import(
        self,
        body: &'m Body,
        mut values: Values<'m, 'n>,
        lower: Lower<'_, 'm, 'n>,
    ) -> Result<Vec<Value<'n>>> {
        let read_once = convolutions_read_once(body);
        let mut projections = self.joins_projections.then(|| Projections::new(self, body));
        let mut refusals = Refusals::default();
        for node in &body.nodes {
            self.net.spend()?;
            if refusals.block(node) || is_refused(self.model, node, self.opset) {
                refusals.pass_over(node, None);
                continue;
            }
            let find =
                |name: &String| (!name.is_empty()).then(|| values[&**name].clone()).transpose();
            let mut call =
                Call::new(self, node, node.inputs.iter().map(find).collect::<Result<_>>()?);
            let captured = node.captures().map(|name| Ok((&**name, values[&**name].clone()?)));
            call.captured = captured.collect::<Result<_>>()?;
            call.follows_conv = node.inputs.first().is_some_and(|name| read_once.contains(&**name));
            self.net.set_label(&*call.label);
            let results = match lower(&mut call).map_err(|error| node.blame(error)) {
                Ok(results) => results,
                Err(error) if error.code == Code::Unsupported => {
                    refusals.pass_over(node, Some(error));
                    continue;
                }
                Err(error) => return refusals.verdict().and(Err(error)),
            };
            for (name, value) in node.outputs.iter().zip(results).filter(|x| !x.0.is_empty()) {
                let joined = projections.as_mut().and_then(|x| x.result(node, name, &values));
                let value = joined.unwrap_or(value);
                value.name.get_or_init(|| name.as_str().into());
                values.insert(name, Ok(value));
            }
        }
        refusals.verdict()?;
        body.outputs.iter().map(|output| values[&*output.name].clone()).collect()
    }
}

/// The results of `Conv` nodes that have one reader and are not outputs.
fn convolutions_read_once(body: &Body) -> FxHashSet<&str> {
    let results = body.nodes.iter().filter(|node| node.op == "Conv").flat_map(|x| &x.outputs);
    let mut reads = FxHashMap::from_iter(results.map(|name| (&**name, 0_usize)));
    for name in body.reads() {
        reads.entry(name).and_modify(|reads| *reads += 1);
    }
    reads.into_iter().filter(|&(_, reads)| reads == 1).map(|(name, _)| name).collect()
}
