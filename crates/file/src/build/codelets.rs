//! Codelets by their names, as in `Cast<f32, f16>`.

use std::sync::Arc;

use ipusim_diagnostic::{Diagnostic, Knob, Result, diagnostic, unknown_name};
use ipusim_graph::CodeletRef;
use ipusim_vertex::{Codelet, Family};
use rustc_hash::FxHashMap;

use crate::errors::{Read, excerpt};
use crate::tree::Node;

/// The family that `name` is, or is a member of. Letter case matters only between rivals.
pub fn find_family<'a>(families: &'a [Family], name: &str) -> Result<&'a Family> {
    let name = name.split('<').next().unwrap_or_default().trim();
    (families.iter().find(|family| family.name == name))
        .or_else(|| families.iter().find(|family| family.name.eq_ignore_ascii_case(name)))
        .ok_or_else(|| {
            let error = unknown_name("codelet", name, families.iter().map(|family| &*family.name));
            error.advising([Knob::Codelets], |[own]| {
                format!("`ipusim codelets` lists them, and {own} adds your own")
            })
        })
}

/// The codelet with this name and these arguments.
pub fn find_codelet(families: &[Family], name: &str) -> Result<Arc<dyn Codelet>> {
    let family = find_family(families, name)?;
    let arguments = match name.split_once('<') {
        Some((_, rest)) => rest.trim_end().strip_suffix('>').and_then(split_arguments),
        None => Some(Vec::new()),
    };
    let name = excerpt(name);
    let arguments =
        arguments.ok_or_else(|| diagnostic!(Syntax, "the brackets in `{name}` do not pair up"))?;
    family.instantiate(&arguments).map_err(|reason| {
        if let Some(error) = reason.downcast_ref::<Diagnostic>() {
            return error.clone();
        }
        let error = if arguments.len() == family.parameters.len() {
            diagnostic!(BadType, "there is no `{name}`: {reason}")
        } else {
            diagnostic!(UnknownName, "there is no `{name}`: {reason}")
        };
        error.with_help(format!("`ipusim codelets {}` describes its arguments", family.name))
    })
}

/// Splits at the commas outside parentheses and square brackets, if those pair up. Angle brackets
/// do not count, since an argument may be a comparison.
fn split_arguments(text: &str) -> Option<Vec<&str>> {
    let (mut arguments, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (at, symbol) in text.char_indices() {
        match symbol {
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.checked_sub(1)?,
            ',' if depth == 0 => {
                arguments.push(text[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
    }
    if start > 0 || !text.trim().is_empty() {
        arguments.push(text[start..].trim());
    }
    (depth == 0).then_some(arguments)
}

pub(super) struct Codelets {
    families: Vec<Family>,
    found: FxHashMap<String, CodeletRef>,
}

impl Codelets {
    pub fn new(families: &[Family]) -> Self {
        Self { families: families.to_vec(), found: FxHashMap::default() }
    }

    pub fn named_by(&mut self, node: &Node) -> Read<CodeletRef> {
        let name = node.text("the name of a codelet")?;
        if !self.found.contains_key(name) {
            let codelet = node.check(find_codelet(&self.families, name))?;
            self.found.insert(name.to_owned(), CodeletRef::shared(codelet));
        }
        Ok(self.found[name].clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_outer_commas_part_arguments() {
        let split = split_arguments("max(_1, _2) < 3, [f32, f16] , true");
        assert_eq!(split.unwrap(), ["max(_1, _2) < 3", "[f32, f16]", "true"]);
        assert_eq!(split_arguments(" "), Some(vec![]));
        assert_eq!(split_arguments("a), (b"), None);
    }
}
