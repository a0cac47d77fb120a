//! The expressions and views that a graph file writes in strings. They share one grammar.

mod each;
mod expression;
mod number;
mod params;
mod syntax;
mod view;

use std::cell::Cell;

use ipusim_graph::Tensor;
use ipusim_vertex::Field;
use rustc_hash::FxHashMap;

pub(crate) use each::Each;
pub(crate) use number::{Number, Quantity};
pub(crate) use params::Params;
use syntax::Ast;

use crate::tree::Node;

/// What a file has named so far. `None` stands for a definition that failed, so that its uses
/// fail in silence.
#[derive(Default)]
pub(crate) struct Names {
    pub params: FxHashMap<String, Option<Quantity>>,
    pub tensors: FxHashMap<String, Option<Tensor>>,
    /// The rounds of every `each` so far.
    rounds: Cell<u64>,
}

impl Names {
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
    node: &'a Node,
}
