//! `codelets`.

use ipusim_diagnostic::Diagnostics;
use ipusim_file::{find_codelet, find_family};
use ipusim_report::text::{bold, columns, first_sentence, paragraph};
use ipusim_vertex::{Family, Field, Form, Kind, Role, Signature};
use serde::Serialize;

use super::args::OwnCodelets;
use super::console::{Console, Finished};

#[derive(Serialize)]
struct Description<'a> {
    name: &'a str,
    pattern: String,
    summary: &'a str,
    arguments: Vec<Argument<'a>>,
    /// A template that is never instantiated may have none that we can guess.
    #[serde(flatten)]
    member: Option<Member>,
    cost: &'a str,
}

#[derive(Serialize)]
struct Member {
    /// The member whose kind and fields these are.
    example: String,
    kind: &'static str,
    fields: Vec<FieldDescription>,
    /// What it demands of where its fields lie in memory.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    placement: Vec<String>,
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

/// The user's codelets, and then the built-in ones whose names they have not taken.
pub fn all(own: &OwnCodelets) -> Result<Vec<Family>, Diagnostics> {
    Ok(ipusim::with_builtin_codelets(ipusim::load_codelets(&own.codelets)?))
}

pub fn main(name: Option<&str>, own: &OwnCodelets, console: Console) -> Finished {
    let families = all(own)?;
    let Some(name) = name else {
        // Only JSON shows fields, and those of a C++ class cost a compile.
        let example = |x: &Family| Some(x.example().ok()?.signature());
        let all = families.iter().filter(|_| console.json).map(|x| Description::new(x, example(x)));
        return console.describe("codelets", all.collect::<Vec<_>>(), || {
            let entry = |x: &Family| {
                format!("{}\n{}", bold(x.pattern()), paragraph(first_sentence(&x.summary), 4))
            };
            families.iter().map(entry).collect()
        });
    };
    let family = find_family(&families, name)?;
    let member = match name.contains('<') || family.parameters.is_empty() {
        true => Some(find_codelet(&families, name)?),
        false => family.example().ok(),
    };
    let description = Description::new(family, member.map(|member| member.signature()));
    console.describe("codelet", &description, || description.text())
}

impl<'a> Description<'a> {
    fn new(family: &'a Family, signature: Option<Signature>) -> Self {
        Self {
            name: &family.name,
            pattern: family.pattern(),
            summary: &family.summary,
            arguments: family
                .parameters
                .iter()
                .map(|(meaning, example)| Argument { meaning, example })
                .collect(),
            member: signature.map(Member::new),
            cost: &family.cost,
        }
    }

    fn text(&self) -> String {
        let (pattern, summary) = (bold(&self.pattern), paragraph(self.summary, 2));
        let unknown = || format!("To see its fields, give its arguments: `{}<...>`.\n", self.name);
        let member = self.member.as_ref().map_or_else(unknown, Member::text);
        let (cycles, cost) = (bold("Cycles"), paragraph(self.cost, 2));
        format!("{pattern}\n{summary}\n{member}\n{cycles}\n{cost}")
    }
}

impl Member {
    fn new(signature: Signature) -> Self {
        Self {
            kind: match signature.kind {
                Kind::Worker => "worker",
                Kind::MultiWorker => "multi-worker",
                Kind::Supervisor => "supervisor",
            },
            fields: signature.fields.iter().map(FieldDescription::new).collect(),
            placement: demands(&signature),
            example: signature.name,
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
        let (example, kind) = (bold(&self.example), self.kind);
        let fields = columns(b"<<<<><", [header].into_iter().chain(rows));
        let placement = String::from_iter(self.placement.iter().map(|demand| paragraph(demand, 2)));
        format!("{example} is a {kind} vertex\n{fields}{placement}")
    }
}

fn demands(signature: &Signature) -> Vec<String> {
    let interleaved = signature.fields.iter().filter(|field| field.is_interleaved);
    let interleaved =
        interleaved.map(|field| format!("`{}` lies in interleaved memory.", field.name));
    let apart = signature.apart.iter().map(|pair| {
        let [one, other] = pair.map(|id| &signature.fields[usize::from(id.0)].name);
        format!("`{one}` and `{other}` lie in different memory elements.")
    });
    interleaved.chain(apart).collect()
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
            dtype: field
                .dtype
                .map_or("any", |dtype| if field.takes_either_f8 { "f8" } else { dtype.name() }),
            align: field.align,
            required: !field.optional && field.default.is_none(),
            default: field.default,
            doc: field.doc.to_string(),
        }
    }
}
