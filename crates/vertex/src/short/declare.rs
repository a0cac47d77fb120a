//! The functions that the expansion of `codelet!` calls.

use std::path::Path;
use std::sync::Arc;

use crate::{Argument, Codelet, Compute, DType, Family, Field, FieldType, Kind, Signature};

#[doc(hidden)]
pub fn declare_fields<F: FieldType>(
    name: &'static str,
    doc: &'static str,
    with: F::With<'_>,
) -> impl Iterator<Item = Field> {
    let described = |field: Field| if field.doc.is_empty() { field.doc(doc.trim()) } else { field };
    F::declare(name.trim_start_matches("r#"), with).map(described)
}

#[doc(hidden)]
pub fn declare_signature(
    (name, arguments): (&str, &[String]),
    kind: Kind,
    fields: Vec<Field>,
    code_bytes: Option<u32>,
    apart: impl IntoIterator<Item = [&'static str; 2]>,
) -> Signature {
    let name = match arguments {
        [] => name.to_owned(),
        _ => format!("{name}<{}>", arguments.join(", ")),
    };
    let mut signature = Signature::new(name, kind, fields);
    signature.code_bytes = code_bytes.unwrap_or(signature.code_bytes);
    apart.into_iter().fold(signature, |signature, names| {
        let unknown = |name| panic!("`apart` names `{name}`, which is not a field");
        let [one, other] = names.map(|name| signature.field(name).unwrap_or_else(|| unknown(name)));
        signature.apart(one, other)
    })
}

/// Takes an argument's texts off the front of `texts`.
#[doc(hidden)]
pub fn declare_argument<A: Argument>(texts: &mut &[&str]) -> Result<A, String> {
    A::parse(texts.split_off(..A::EXAMPLES.len()).expect("the family counts its arguments"))
}

#[doc(hidden)]
pub fn declare_member(codelet: impl Compute + Codelet + 'static) -> Member {
    codelet.check_arguments()?;
    Ok(Arc::new(codelet))
}

type Member = Result<Arc<dyn Codelet>, String>;

#[doc(hidden)]
pub struct DeclaredFamily {
    pub name: &'static str,
    pub summary: &'static str,
    pub file: &'static str,
    pub cost: Option<String>,
    /// Each type parameter, and the types within its bound.
    pub bounds: &'static [(&'static str, &'static [DType])],
    /// The combinations of those types that exist, unless all do.
    pub types: Option<Vec<Vec<DType>>>,
    /// Each argument, and an example of each of its texts.
    pub arguments: &'static [(&'static str, &'static [&'static str])],
    pub parameters: Option<Vec<(&'static str, &'static str)>>,
    /// The member with these types and the texts of these arguments.
    pub member: fn(&[DType], &[&str]) -> Member,
}

impl DeclaredFamily {
    pub fn family(self) -> Family {
        let parameters = self.described_parameters();
        let Self { bounds, types: allowed, member, .. } = self;
        let meanings = Vec::from_iter(parameters.iter().map(|parameter| parameter.0));
        let family = Family::new(self.name, self.summary.trim(), move |given| {
            let types =
                bounds.iter().zip(&meanings).zip(given).map(|(((_, bound), name), text)| {
                    DType::from_name(text).filter(|dtype| bound.contains(dtype)).ok_or_else(|| {
                        format!("`{name}` must be one of {}, not `{text}`", listed(bound))
                    })
                });
            let types = types.collect::<Result<Vec<_>, _>>()?;
            if let Some(allowed) = allowed.as_ref().filter(|allowed| !allowed.contains(&types)) {
                let known = Vec::from_iter(allowed.iter().map(|x| format!("({})", listed(x))));
                return Err(format!("its types must be one of {}", known.join(", ")));
            }
            member(&types, &given[bounds.len()..])
        });
        let file = Path::new(self.file).file_name().unwrap_or_default().display();
        let own = || format!("Its `cycles` in {file}, or without one, counted as it runs.");
        let family = family.cost(self.cost.unwrap_or_else(own));
        parameters.iter().fold(family, |family, (name, example)| family.parameter(name, example))
    }

    /// A meaning and an example for each text between the angle brackets.
    fn described_parameters(&self) -> Vec<(&'static str, &'static str)> {
        let first = self.types.as_ref().and_then(|types| types.first());
        let of_types = self.bounds.iter().enumerate().map(|(place, &(name, bound))| {
            (name, first.and_then(|first| first.get(place)).unwrap_or(&bound[0]).name())
        });
        let of_arguments = (self.arguments.iter())
            .flat_map(|&(name, examples)| examples.iter().map(move |&example| (name, example)));
        let mut parameters = Vec::from_iter(of_types.chain(of_arguments));
        let given = self.parameters.iter().flatten();
        parameters.iter_mut().zip(given).for_each(|(parameter, given)| *parameter = *given);
        parameters
    }
}

fn listed(types: &[DType]) -> String {
    types.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ")
}
