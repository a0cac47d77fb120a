//! `codelets`.

use ipusim_diagnostic::diagnostic;
use ipusim_file::{find_codelet, find_family};
use ipusim_report::text::{bold, columns, first_sentence, paragraph};
use ipusim_vertex::{Family, Field, Form, Kind, Role, Signature};
use serde::Serialize;

use super::console::{Console, Finished};

#[derive(Serialize)]
struct Description<'a> {
    name: &'a str,
    pattern: String,
    summary: &'a str,
    arguments: Vec<Argument<'a>>,
    /// The member whose kind and fields these are.
    example: String,
    kind: &'static str,
    fields: Vec<FieldDescription>,
    cost: &'a str,
}

#[derive(Serialize)]
struct Argument<'a> {
    meaning: &'a str,
    example: &'a str,
}

#[derive(Serialize)]
struct FieldDescription {
    name: String,
    role: &'static str,
    form: &'static str,
    #[serde(rename = "type")]
    dtype: &'static str,
    align: u32,
    required: bool,
    default: Option<f64>,
    doc: String,
}

pub fn main(name: Option<&str>, console: Console) -> Finished {
    let families = ipusim::builtin_codelets();
    let example = |family: &Family| {
        family
            .example()
            .map_err(|reason| diagnostic!(CodeletFailed, "`{family:?}` has no example: {reason}"))
    };
    let Some(name) = name else {
        let all = families
            .iter()
            .map(|x| example(x).map(|member| Description::new(x, member.signature())));
        return console.describe("codelets", all.collect::<Result<Vec<_>, _>>()?, || {
            let entry = |x: &Family| {
                format!("{}\n{}", bold(x.pattern()), paragraph(first_sentence(&x.summary), 4))
            };
            families.iter().map(entry).collect()
        });
    };
    let family = find_family(&families, name)?;
    let member = if name.contains('<') { find_codelet(&families, name) } else { example(family) };
    let description = Description::new(family, member?.signature());
    console.describe("codelet", &description, || description.text())
}

impl<'a> Description<'a> {
    fn new(family: &'a Family, signature: Signature) -> Self {
        Self {
            name: &family.name,
            pattern: family.pattern(),
            summary: &family.summary,
            arguments: family
                .parameters
                .iter()
                .map(|(meaning, example)| Argument { meaning, example })
                .collect(),
            kind: match signature.kind {
                Kind::Worker => "worker",
                Kind::MultiWorker => "multi-worker",
                Kind::Supervisor => "supervisor",
            },
            fields: signature.fields.iter().map(FieldDescription::new).collect(),
            example: signature.name,
            cost: &family.cost,
        }
    }

    fn text(&self) -> String {
        let header = ["field", "role", "form", "type", "align", ""].map(str::to_owned);
        let rows = self.fields.iter().map(|field| {
            let absent = match field.default {
                Some(default) => format!(" [{default}]"),
                None if field.required => String::new(),
                None => " [optional]".to_owned(),
            };
            let [name, role, form, dtype] =
                [&field.name, field.role, field.form, field.dtype].map(str::to_owned);
            [name, role, form, dtype, field.align.to_string(), field.doc.clone() + &absent]
        });
        let (pattern, summary) = (bold(&self.pattern), paragraph(self.summary, 2));
        let (example, kind) = (bold(&self.example), self.kind);
        let fields = columns(b"<<<<><", [header].into_iter().chain(rows));
        let (cycles, cost) = (bold("Cycles"), paragraph(self.cost, 2));
        format!("{pattern}\n{summary}\n{example} is a {kind} vertex\n{fields}\n{cycles}\n{cost}")
    }
}

impl FieldDescription {
    fn new(field: &Field) -> Self {
        Self {
            name: field.name.to_string(),
            role: match field.role {
                Role::Input => "input",
                Role::Output => "output",
                Role::InOut => "in-out",
                Role::State => "state",
            },
            form: match field.form {
                Form::Scalar => "scalar",
                Form::Vector => "vector",
                Form::List => "list",
            },
            dtype: field.dtype.map_or("any", |dtype| dtype.name()),
            align: field.align,
            required: !field.optional && field.default.is_none(),
            default: field.default,
            doc: field.doc.to_string(),
        }
    }
}
