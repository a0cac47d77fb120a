//! `ops`.

use ipusim_diagnostic::unknown_name;
use ipusim_file::{Form, StepType, step_types};
use ipusim_ops::Kind;
use ipusim_report::text::{bold, columns, first_sentence, paragraph};
use serde::Serialize;

use super::console::{Console, Finished};

#[derive(Serialize)]
pub struct Description {
    name: &'static str,
    doc: &'static str,
    keys: Vec<KeyDescription>,
}

#[derive(Serialize)]
struct KeyDescription {
    name: &'static str,
    form: String,
    required: bool,
    doc: &'static str,
    /// Of a table, or of each table in a list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    keys: Vec<Self>,
}

pub fn described() -> Vec<Description> {
    step_types().iter().map(Description::new).collect()
}

pub fn main(name: Option<&str>, console: Console) -> Finished {
    let ops = described();
    let Some(name) = name else {
        let row = |op: &Description| [op.name, first_sentence(op.doc)].map(str::to_owned);
        return console.describe("ops", &ops, || columns(b"<<", ops.iter().map(row)));
    };
    let op = ops.iter().find(|op| op.name.eq_ignore_ascii_case(name));
    let op = op.ok_or_else(|| unknown_name("op", name, ops.iter().map(|op| op.name)))?;
    console.describe("op", op, || {
        let keys: String = op.keys.iter().map(|key| key.text(2)).collect();
        format!("{}\n{}\n{keys}", bold(op.name), paragraph(op.doc, 2))
    })
}

impl Description {
    fn new(step: &StepType) -> Self {
        let keys = step.keys.iter().map(|x| KeyDescription::new(x.name, x.form, x.required, x.doc));
        Self { name: step.name, doc: step.doc, keys: keys.collect() }
    }
}

impl KeyDescription {
    fn new(name: &'static str, form: Form, required: bool, doc: &'static str) -> Self {
        let inner = match form {
            Form::Param(Kind::Table(keys) | Kind::List(&Kind::Table(keys), _)) => keys,
            _ => &[],
        };
        let keys = inner.iter().map(|x| Self::new(x.name, Form::Param(x.kind), x.required, x.doc));
        let form = match form {
            Form::Param(kind) => form_of(kind),
            Form::Steps => "list of steps".to_owned(),
            Form::Init => "initial values".to_owned(),
            Form::Cases => "list of { value, body }".to_owned(),
        };
        Self { name, form, required, doc, keys: keys.collect() }
    }

    fn text(&self, indent: usize) -> String {
        let optional = if self.required { "" } else { ", optional" };
        let (name, doc) = (bold(self.name), paragraph(self.doc, indent + 4));
        let inner: String = self.keys.iter().map(|key| key.text(indent + 4)).collect();
        format!("{:indent$}{name} ({}{optional})\n{doc}{inner}", "", self.form)
    }
}

fn form_of(kind: Kind) -> String {
    String::from(match kind {
        Kind::Bool => "boolean",
        Kind::Int => "integer",
        Kind::Count => "count",
        Kind::Number => "number",
        Kind::Text => "text",
        Kind::Type => "type",
        Kind::Tensor => "view",
        Kind::Out => "view or new name",
        Kind::Scale => "number or f32 scalar",
        Kind::Index => "integer or view",
        Kind::Table(_) => "table",
        Kind::Choice(words) => return words.join(" | "),
        Kind::List(&item, None) => return format!("list of {}", form_of(item)),
        Kind::List(&item, Some(len)) => return format!("list of {len} × {}", form_of(item)),
    })
}
