//! The messages that build a graph.

use std::path::PathBuf;

use ipusim::{CodeletRef, DType, Span};
use ipusim_file::{Draft, Operand, Piece, RawArray, Results};
use ipusim_vertex::{Fallback, Form, Role, Shape};
use serde_json::{Value, json};

use super::Answer;
use super::wire::{Message, Reply};

pub const VERBS: &[&str] = &[
    "vertex",
    "map",
    "step",
    "tensor",
    "view",
    "init",
    "compute_set",
    "remote_buffer",
    "program",
    "output",
    "save",
    "redefine",
    "layout",
    "codelet",
];

pub fn perform(
    draft: &mut Draft,
    message: &Message,
    place: &Span,
    arrays: Vec<RawArray>,
) -> Answer {
    let piece = Piece::parse(message.json, place, arrays)?;
    match message.verb {
        "tensor" => return Ok(Reply::of(operand(&draft.add_tensor(piece)?))),
        "view" => return Ok(Reply::of(operand(&draft.view(&piece)?))),
        "step" => {
            return Ok(Reply::of(match draft.add_step(piece)? {
                Results::One(result) => json!({"result": operand(&result)}),
                Results::List(all) => json!({"results": Vec::from_iter(all.iter().map(operand))}),
            }));
        }
        "layout" => {
            let runs = draft.layout(&piece)?.into_iter();
            let runs = runs.flat_map(|(tile, run)| [tile.0.into(), run.start, run.end]);
            return Ok(Reply::of(json!({"runs": Vec::<i64>::from_iter(runs)})));
        }
        "codelet" => return Ok(Reply::of(described(&draft.codelet(&piece)?))),
        "redefine" => draft.redefine(piece)?,
        "vertex" => draft.add_vertices(piece)?,
        "map" => draft.set_map(piece)?,
        "init" => draft.set_init(piece)?,
        "compute_set" => draft.add_compute_set(piece)?,
        "remote_buffer" => draft.add_remote_buffer(piece)?,
        "program" => draft.add_program(piece)?,
        "output" => draft.add_output(piece)?,
        _ => draft.save(&message.body::<PathBuf>()?)?,
    }
    Ok(Reply::default())
}

fn described(codelet: &CodeletRef) -> Value {
    let signature = codelet.signature();
    let fields = signature.fields.iter().map(|field| {
        json!({
            "name": field.name,
            "type": field.dtype.map(DType::name),
            "is_state": field.role == Role::State,
            "is_scalar": field.form == Form::Scalar,
            "is_list": field.form == Form::List,
            "is_paired": field.is_paired,
            "has_default": field.optional || field.default.is_some(),
        })
    });
    // Only a C++ codelet needs advice, and that does not depend on its fields.
    let advice = match codelet.codelet().fallback(&Shape::new(&[], &[], &[], 1)) {
        Fallback::Advice(advice) => Some(advice),
        _ => None,
    };
    json!({"fields": Vec::from_iter(fields), "uncounted": advice})
}

fn operand(Operand { text, tensor, stored, is_constant }: &Operand) -> Value {
    let (dtype, shape) = (tensor.dtype().name(), tensor.shape());
    json!({"view": text, "type": dtype, "shape": shape, "tensor": stored, "constant": is_constant})
}
