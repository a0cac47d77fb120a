//! Checking and evaluating views.

use ipusim_diagnostic::{Result, diagnostic, unknown_name};
use ipusim_graph::Tensor;
use ipusim_graph::internal::*;
use ipusim_vertex::DType;

use super::subscripts::METHODS;
use super::syntax::{Ast, Suffix, parse};
use super::{Scope, ViewFormula};
use crate::errors::{Read, all, follow_on, join, unknown_among};
use crate::tree::Node;

const FUNCTIONS: [&str; 2] = ["concat", "reinterpret"];

impl<'a> ViewFormula<'a> {
    /// The tensor that it is part of, unless it joins several.
    pub fn tensor_name(&self) -> Option<&'a str> {
        if let Ast::Name(name) = self.ast.base() { Some(name) } else { None }
    }
}

impl Scope<'_> {
    /// Whether `text` is a name that no tensor has, rather than a view.
    pub fn is_new_name(&self, text: &str) -> bool {
        !self.names.tensors.contains_key(text.trim())
            && !text.trim().is_empty()
            && !text.contains(['[', ']', '(', ')', '\''])
    }

    /// Where either would do, whether `node` is meant as a view rather than as a number.
    pub fn is_view(&self, node: &Node) -> bool {
        let Some(text) = node.as_text() else { return false };
        let is_tensor = |name: &str| self.names.tensors.contains_key(name);
        is_tensor(text.trim())
            || parse(text).is_ok_and(|ast| match ast.base() {
                Ast::Name(name) => is_tensor(name) || !self.is_number(name),
                Ast::Call(name, _) => FUNCTIONS.contains(name),
                _ => false,
            })
    }

    /// Parses a view and checks its names.
    pub fn view_formula<'n>(&self, node: &'n Node) -> Read<ViewFormula<'n>> {
        let text = node.text("a tensor or a view of one")?.trim();
        let is_name = self.names.tensors.contains_key(text) || self.is_new_name(text);
        let ast = if is_name { Ast::Name(text) } else { node.check(parse(text))? };
        self.check_view(&ast, node).map(|()| ViewFormula { ast, node })
    }

    pub fn evaluate_view(&self, formula: &ViewFormula) -> Read<Tensor> {
        formula.node.check(self.tensor(&formula.ast))
    }

    /// [`Scope::evaluate_view`] for a view that is used once.
    pub fn read_view(&self, node: &Node) -> Read<Tensor> {
        self.evaluate_view(&self.view_formula(node)?)
    }

    fn check_view(&self, ast: &Ast, node: &Node) -> Read<()> {
        match ast {
            Ast::Name(name) => match self.names.tensors.get(*name) {
                Some(Some(_)) => Ok(()),
                Some(None) => follow_on(),
                None => Err(node.blame(unknown_among("tensor", name, self.names.tensors.keys()))),
            },
            Ast::Suffixed(base, suffixes) => {
                let base = self.check_view(base, node);
                let suffixes = suffixes.iter().try_for_each(|suffix| match suffix {
                    Suffix::Method(name, _) if !METHODS.contains(name) => {
                        Err(node.blame(unknown_name("method", name, METHODS)))
                    }
                    _ => suffix.operands().try_for_each(|inner| self.check_names(inner, node)),
                });
                join!(base, suffixes).map(drop)
            }
            Ast::Call("concat", arguments) => {
                let ([Ast::List(parts)] | [Ast::List(parts), _]) = &arguments[..] else {
                    let error = diagnostic!(BadValue, "`concat` takes a list and a dimension");
                    return Err(node.blame(error.with_help("as in `concat([a, b], 0)`")));
                };
                all(parts.iter().map(|part| self.check_view(part, node)))?;
                arguments.get(1).map_or(Ok(()), |dim| self.check_names(dim, node))
            }
            Ast::Call("reinterpret", arguments) => match &arguments[..] {
                [view, Ast::Name(dtype)] if DType::from_name(dtype).is_some() => {
                    self.check_view(view, node)
                }
                _ => {
                    let error = diagnostic!(BadValue, "`reinterpret` takes a view and a type");
                    Err(node.blame(error.with_help("as in `reinterpret(x, u32)`")))
                }
            },
            Ast::Call(name, _) => Err(node.blame(unknown_name("view function", name, FUNCTIONS))),
            _ => Err(node.expected("a tensor or a view of one")),
        }
    }

    fn tensor(&self, ast: &Ast) -> Result<Tensor> {
        match ast {
            Ast::Name(name) if let Some(Some(tensor)) = self.names.tensors.get(*name) => {
                Ok(tensor.clone())
            }
            Ast::Suffixed(base, suffixes) => {
                let tensor = self.tensor(base)?;
                tensor.with(self.suffixed(tensor.view().clone(), &tensor.dtype(), suffixes))
            }
            Ast::Call("reinterpret", arguments)
                if let [view, Ast::Name(dtype)] = &arguments[..] =>
            {
                self.tensor(view)?.reinterpret(DType::from_name(dtype).expect("it was checked"))
            }
            Ast::Call(_, arguments) if let Ast::List(parts) = &arguments[0] => {
                let parts: Vec<_> = parts.iter().map(|x| self.tensor(x)).collect::<Result<_>>()?;
                let dim = arguments.get(1).map_or(Ok(0), |dim| self.int(dim))?;
                let dim = parts.first().map_or(Ok(0), |first| first.dimension(dim))?;
                Tensor::concat(&parts, dim)
            }
            _ => unreachable!("the view was checked"),
        }
    }
}
