//! The expressions and views that a graph file writes in strings. They share one grammar.

mod data;
mod each;
mod expression;
mod list;
mod number;
mod params;
mod subscripts;
mod syntax;
mod view;

use std::cell::Cell;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::Tensor;
use ipusim_vertex::Field;
use rustc_hash::FxHashMap;

pub(crate) use data::{list_file, read_list_file};
pub(crate) use each::Each;
pub(crate) use number::{Number, Quantity};
pub(crate) use params::Params;
use syntax::Ast;
pub(crate) use syntax::is_identifier;

use crate::tree::Node;

const MAX_LISTED: u64 = 4 * list::MAX_LEN;

/// Visits all that may be a name in an expression or a view.
pub(crate) fn each_name(text: &str, visit: &mut dyn FnMut(&str)) {
    visit(text.trim());
    if let Ok(ast) = syntax::parse(text) {
        ast.any(&mut |part| {
            if let Ast::Name(name) = part {
                visit(name);
            }
            false
        });
    }
}

/// The view that `text` stands for, if `tensor` knows some name in it.
pub fn view_among(
    text: &str,
    tensor: &dyn Fn(&str) -> Option<Tensor>,
) -> Option<Result<Tensor, ipusim_diagnostic::Diagnostics>> {
    let mut names = Names::default();
    each_name(text, &mut |name| {
        names.tensors.extend(tensor(name).map(|tensor| (name.to_owned(), Some(tensor))));
    });
    let node = Node { data: crate::tree::Data::Text(text.into()), span: None };
    (!names.tensors.is_empty()).then(|| names.scope().read_view(&node))
}

/// What a file has named so far. `None` stands for a definition that failed, so that its uses
/// fail in silence.
#[derive(Default)]
pub(crate) struct Names {
    pub params: FxHashMap<String, Option<Quantity>>,
    pub tensors: FxHashMap<String, Option<Tensor>>,
    /// The rounds of every `each` so far.
    rounds: Cell<u64>,
    /// The numbers of all the lists that were worked out from other lists.
    listed: Cell<u64>,
}

impl Names {
    /// Counts a list that is about to be worked out, so that a few words cannot ask for hours.
    fn make_list(&self, len: u64) -> Result<usize> {
        self.listed.set(self.listed.get() + len);
        if self.listed.get() > MAX_LISTED {
            let error = diagnostic!(
                Limit,
                "the file's expressions make lists of over {MAX_LISTED} numbers"
            );
            return Err(
                error.with_help("work a list out once, as a parameter, and take slices of it")
            );
        }
        Ok(len as usize)
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope { names: self, variables: Vec::new(), fields: &[], field_lens: &[], repeats: 1 }
    }
}

/// The names in force at one place in a file.
pub(crate) struct Scope<'a> {
    pub names: &'a Names,
    /// The variables of the `each`es round this place, innermost last.
    variables: Vec<(&'a str, i64)>,
    /// In a vertex's `cycles`, its fields and the elements in each.
    fields: &'a [Field],
    field_lens: &'a [u64],
    /// How often this place is known to be reached.
    repeats: u64,
}

impl Scope<'_> {
    /// The scope of a vertex's `cycles`, where `len` takes a field. A missing length is 0.
    pub fn with_fields<'f>(&'f self, fields: &'f [Field], field_lens: &'f [u64]) -> Scope<'f> {
        Scope { variables: self.variables.clone(), fields, field_lens, ..*self }
    }
}

/// An expression whose names are all known.
pub(crate) struct Formula<'a> {
    ast: Ast<'a>,
    pub node: &'a Node,
}

/// A view whose names are all known.
pub(crate) struct ViewFormula<'a> {
    ast: Ast<'a>,
    pub node: &'a Node,
}
