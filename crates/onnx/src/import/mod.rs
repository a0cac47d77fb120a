//! Spells each ONNX node in the primitives of `net`.

mod call;
mod constants;
mod elementwise;
mod norms;
mod products;
mod reductions;
mod selections;
mod shapes;
mod table;
mod windows;

use std::collections::BTreeMap;

use ipusim_diagnostic::{Result, diagnostic};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::inputs::{Inputs, tensor_type};
use crate::model::{Model, about};
use crate::net::{Net, Op, Value};
use crate::proto::ValueInfoProto;
use crate::source::Source;
use crate::types::Type;
use call::Call;

/// That of onnx 1.22. A later one may give an op another meaning.
const NEWEST_OPSET: i64 = 27;

type Named<'n> = Vec<(String, Value<'n>)>;

/// Refuses, in one message, every op that cannot be imported.
pub fn check_ops(model: &Model) -> Result<()> {
    let (opset, mut refused) = (model.opset, BTreeMap::<&str, Vec<&str>>::new());
    for node in &model.nodes {
        if table::find(&node.op).is_none_or(|entry| opset < entry.since) {
            refused.entry(&node.op).or_default().push(&node.label);
        }
    }
    if refused.is_empty() && opset <= NEWEST_OPSET {
        return Ok(());
    }
    if refused.is_empty() {
        return Err(diagnostic!(
            Unsupported,
            "opset {opset} is newer than {NEWEST_OPSET}, the last supported"
        )
        .with_help(format!("export the model with opset {NEWEST_OPSET} or an earlier one")));
    }
    let is_old = |op: &str| table::find(op).is_some();
    let names = refused.keys().map(|op| match is_old(op) {
        true => format!("{op} (in opset {opset})"),
        false => (*op).to_owned(),
    });
    let mut error =
        diagnostic!(Unsupported, "unsupported ops: {}", Vec::from_iter(names).join(", "));
    const MOST_NOTES: usize = 20;
    error.notes.extend(refused.iter().take(MOST_NOTES).map(|(op, nodes)| match nodes.len() - 1 {
        0 => format!("{op} is the node `{}`", nodes[0]),
        others => format!("{op} is the node `{}` and {others} more", nodes[0]),
    }));
    Err(error.with_help(match refused.keys().all(|op| is_old(op)) {
        true => "convert the model to opset 7 or later, with `onnx.version_converter`",
        false if refused.keys().any(|&op| model.functions.contains(op)) => {
            "expand the model's own functions, with `onnx.inliner.inline_local_functions`"
        }
        false => "the manual's page on ONNX models lists the ops that are supported",
    }))
}

/// The model's outputs, and if it `is_trained` its float inputs and weights.
pub fn import<'n>(
    model: &Model,
    inputs: &Inputs,
    net: &'n Net<'n>,
    is_trained: bool,
) -> Result<(Named<'n>, Named<'n>)> {
    let (mut values, mut trained) = (FxHashMap::<&str, Result<Value>>::default(), Vec::new());
    let mut variable = |name: &str, op, ty: Type, shape: &[u64]| {
        let is_trained = is_trained && ty.is_float() && ty != Type::F64;
        let value = net.variable((name, op), ty, shape, is_trained)?;
        trained.extend(is_trained.then(|| (name.to_owned(), value)));
        Ok(value)
    };
    for (name, ty, shape) in &inputs.variables {
        net.set_label(format!("cast({name})"));
        let outside = if *ty == Type::F32 && net.half { Type::Single } else { *ty };
        let input = variable(name, Op::Input(inputs.given.get(name).cloned()), outside, shape);
        let input = input.map_err(|error| about(format_args!("the input `{name}`"), error))?;
        values.insert(name, Ok(input.cast(*ty)?));
    }
    for (name, stored) in &model.weights {
        if values.contains_key(&**name) {
            // It is only the default of an input that was given another shape.
            continue;
        }
        let blame = |error| about(format_args!("the initializer `{name}`"), error);
        let weight = stored.clone().and_then(|stored| {
            let given = inputs.given.get(name).cloned();
            let source = given.unwrap_or_else(|| Source::stored(stored.clone()));
            match source.shape()? {
                shape if shape == stored.shape => {
                    variable(name, Op::Weight(source), stored.ty, &shape)
                }
                given => Err(diagnostic!(
                    BadShape,
                    "it has the shape {:?}, but the values given for it have {given:?}",
                    stored.shape
                )),
            }
        });
        values.insert(name, weight.map_err(blame));
    }

    for node in &model.nodes {
        net.set_label(&*node.label);
        let args =
            node.inputs.iter().map(|name| (!name.is_empty()).then(|| values[&**name].clone()));
        let args = args.map(Option::transpose).collect::<Result<_>>()?;
        let results = Call::new(net, node, model.opset, args).lower().map_err(|x| node.blame(x))?;
        for (name, value) in node.outputs.iter().zip(results).filter(|(name, _)| !name.is_empty()) {
            value.name.get_or_init(|| name.as_str().into());
            values.insert(name, Ok(value));
        }
    }

    let mut seen = FxHashSet::default();
    let outputs = model.outputs.iter().filter(|output| seen.insert(&output.name)).map(|output| {
        let (name, value) = (&output.name, values[&*output.name].clone()?);
        check_output(output, value).map_err(|x| about(format_args!("the output `{name}`"), x))?;
        Ok((name.clone(), value))
    });
    Ok((outputs.collect::<Result<_>>()?, trained))
}

/// Declared shapes are often stale, so only the type is held to.
fn check_output(declared: &ValueInfoProto, value: Value) -> Result<()> {
    value.dtype()?;
    let code = tensor_type(declared)?.map(|tensor| tensor.elem_type).filter(|&code| code != 0);
    match code.map(|code| Type::from_code(code.into())).transpose()? {
        Some(ty) if ty != value.ty => {
            Err(diagnostic!(BadType, "it is declared to be {ty}, but it is {}", value.ty))
        }
        _ => Ok(()),
    }
}
