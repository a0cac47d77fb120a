//! Refuses, in one message, every op and node of a model that cannot be imported.

use std::collections::BTreeMap;

use ipusim_diagnostic::{Code, Diagnostic, Result, diagnostic};
use rustc_hash::FxHashSet;

use super::table;
use crate::model::{Body, Model, Node};

/// That of onnx 1.22. A later one may give an op another meaning.
const NEWEST_OPSET: i64 = 27;
const MOST_NOTES: usize = 20;
/// What a body says if its only fault is an op that [`check_ops`] names.
const HAS_REFUSED_OP: &str = "it has an op that is not supported";

/// The ops whose results' shapes depend on the values of these inputs.
const SHAPED_BY_DATA: [(&str, usize); 4] =
    [("Compress", 1), ("NonMaxSuppression", 0), ("NonZero", 0), ("Unique", 0)];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Unknown,
    /// It had another meaning in this opset.
    Old(i64),
    ShapedByData,
}

pub fn check_ops(model: &Model) -> Result<()> {
    let mut refused = BTreeMap::<(&str, Reason), Vec<&str>>::new();
    let (mut bodies, mut called) = (vec![(&model.graph, model.opset)], FxHashSet::default());
    let (mut newest, data) = (model.opset, depending_on_inputs(&model.graph));
    while let Some((body, opset)) = bodies.pop() {
        newest = newest.max(opset);
        for node in &body.nodes {
            bodies.extend(node.bodies().map(|inner| (inner, opset)));
            if let Some(function) = model.functions.get(&node.op) {
                let function = function.as_ref().map_err(Clone::clone)?;
                let is_new = called.insert(&node.op);
                bodies.extend(is_new.then_some((&function.body, function.opset.unwrap_or(opset))));
            } else if let Some(reason) =
                reason(node, opset, |name| std::ptr::eq(body, &model.graph) && data.contains(name))
            {
                refused.entry((&node.op, reason)).or_default().push(&node.label);
            }
        }
    }
    if refused.is_empty() && newest <= NEWEST_OPSET {
        return Ok(());
    }
    if refused.is_empty() {
        return Err(diagnostic!(
            Unsupported,
            "opset {newest} is newer than {NEWEST_OPSET}, the last supported"
        )
        .with_help(format!("export the model with opset {NEWEST_OPSET} or an earlier one")));
    }
    let names = refused.keys().map(|&(op, reason)| match reason {
        Reason::Unknown => op.to_owned(),
        Reason::Old(opset) => format!("{op} (in opset {opset})"),
        Reason::ShapedByData => {
            format!("{op} (its shape depends on data, but the device needs static shapes)")
        }
    });
    let mut error =
        diagnostic!(Unsupported, "unsupported ops: {}", Vec::from_iter(names).join(", "));
    let notes = refused.iter().take(MOST_NOTES).map(|((op, _), nodes)| match nodes.len() - 1 {
        0 => format!("{op} is the node `{}`", nodes[0]),
        others => format!("{op} is the node `{}` and {others} more", nodes[0]),
    });
    error.notes.extend(notes);
    Err(error.with_help(if refused.keys().all(|key| matches!(key.1, Reason::Old(_))) {
        "convert the model to opset 7 or later, with `onnx.version_converter`"
    } else if refused.keys().all(|key| key.1 == Reason::ShapedByData) {
        "keep the shape fixed, with a mask and `Where` or with `TopK`, or leave that part to the host"
    } else {
        "the manual's page on ONNX models lists the ops that are supported"
    }))
}

/// Adds to the refusal of a model's `ops` what an attempt to import its other nodes has `found`.
pub fn with_nodes(mut ops: Diagnostic, found: Option<Diagnostic>) -> Diagnostic {
    if let Some(found) =
        found.filter(|x| x.code == Code::Unsupported && x.message != HAS_REFUSED_OP)
    {
        ops.notes.push(format!("also, {}", found.message));
        ops.notes.extend_from_slice(&found.notes);
    }
    ops
}

/// Whether [`check_ops`] names the op of `node`, whatever its inputs are.
pub fn is_refused(model: &Model, node: &Node, opset: i64) -> bool {
    !model.functions.contains_key(&node.op) && reason(node, opset, |_| false).is_some()
}

/// The nodes of a body that are unsupported, so that the importer can look for more.
#[derive(Default)]
pub struct Refusals<'m> {
    /// The outputs of the nodes that were passed over.
    missing: Option<FxHashSet<&'m str>>,
    first: Option<Diagnostic>,
}

impl<'m> Refusals<'m> {
    /// Whether `node` reads what a node that was passed over would have made.
    pub fn block(&self, node: &Node) -> bool {
        self.missing
            .as_ref()
            .is_some_and(|missing| node.reads().any(|name| missing.contains(&**name)))
    }

    pub fn pass_over(&mut self, node: &'m Node, error: Option<Diagnostic>) {
        let outputs = node.outputs.iter().map(|name| &**name).filter(|name| !name.is_empty());
        self.missing.get_or_insert_default().extend(outputs);
        match (&mut self.first, error) {
            (Some(first), Some(error)) if first.notes.len() < MOST_NOTES => {
                first.notes.push(format!("also, {}", error.message))
            }
            (first @ None, error) => *first = error,
            _ => {}
        }
    }

    /// Fails if any node was passed over.
    pub fn verdict(self) -> Result<()> {
        match self.missing {
            Some(_) => {
                Err(self.first.unwrap_or_else(|| diagnostic!(Unsupported, "{HAS_REFUSED_OP}")))
            }
            None => Ok(()),
        }
    }
}

fn reason(node: &Node, opset: i64, is_data: impl Fn(&str) -> bool) -> Option<Reason> {
    let decider = SHAPED_BY_DATA.iter().find(|(op, _)| *op == node.op).map(|&(_, input)| input);
    match (table::find(&node.op), decider) {
        (None, Some(_)) => Some(Reason::ShapedByData),
        (None, None) => Some(Reason::Unknown),
        (Some(entry), _) if opset < entry.since => Some(Reason::Old(opset)),
        (_, input) => is_data(node.inputs.get(input?)?).then_some(Reason::ShapedByData),
    }
}

/// Values that surely are not constant. For the others, that is found out as they are imported.
fn depending_on_inputs(graph: &Body) -> FxHashSet<&str> {
    let mut data = FxHashSet::from_iter(graph.inputs.iter().map(|input| &*input.name));
    graph.weights.iter().for_each(|(name, _)| _ = data.remove(&**name));
    for node in &graph.nodes {
        let may_see_only_shapes = matches!(&*node.op, "Shape" | "Size" | "SequenceLength")
            || node.op.ends_with("Like")
            || node.bodies().next().is_some()
            || table::find(&node.op).is_none();
        if !may_see_only_shapes && node.inputs.iter().any(|name| data.contains(&**name)) {
            data.extend(node.outputs.iter().map(|name| &**name).filter(|name| !name.is_empty()));
        }
    }
    data
}
