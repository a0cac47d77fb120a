//! Checking and evaluating views.

use ipusim_diagnostic::{Result, diagnostic, unknown_name};
use ipusim_graph::Tensor;
use ipusim_region::Slice;

use super::syntax::{Ast, Subscript, Suffix, parse};
use super::{Scope, ViewFormula};
use crate::errors::{Read, all, follow_on, join, unknown_among};
use crate::tree::Node;

const METHODS: [&str; 4] = ["broadcast_to", "flatten", "reshape", "transpose"];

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
                Ast::Call(name, _) => *name == "concat",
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
            Ast::Call(name, _) => Err(node.blame(unknown_name("view function", name, ["concat"]))),
            _ => Err(node.expected("a tensor or a view of one")),
        }
    }

    fn tensor(&self, ast: &Ast) -> Result<Tensor> {
        match ast {
            Ast::Name(name) if let Some(Some(tensor)) = self.names.tensors.get(*name) => {
                Ok(tensor.clone())
            }
            Ast::Suffixed(base, suffixes) => {
                suffixes.iter().try_fold(self.tensor(base)?, |tensor, suffix| match suffix {
                    Suffix::Index(subscripts) => self.subscripted(tensor, subscripts),
                    Suffix::Method(name, arguments) => method(&tensor, name, self.ints(arguments)?),
                })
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

    fn int(&self, ast: &Ast) -> Result<i64> {
        self.number(ast)?.counted().int()
    }

    /// The arguments of a method, which may be given as a list.
    fn ints(&self, arguments: &[Ast]) -> Result<Vec<i64>> {
        let mut ints = Vec::new();
        for argument in arguments {
            for number in self.quantity(argument)?.items() {
                ints.push(number.int()?);
            }
        }
        Ok(ints)
    }

    fn subscripted(&self, mut tensor: Tensor, subscripts: &[Subscript]) -> Result<Tensor> {
        let takes_dim = |x: &&Subscript| matches!(x, Subscript::At(_) | Subscript::Slice(_));
        let given = subscripts.iter().filter(takes_dim).count();
        let Some(spare) = tensor.rank().checked_sub(given) else {
            return Err(diagnostic!(BadShape, "{given} indices are too many for {tensor}"));
        };
        let (mut dim, mut spare) = (0, Some(spare));
        for subscript in subscripts {
            match subscript {
                Subscript::At(index) => tensor = tensor.index(dim, self.int(index)?)?,
                Subscript::Slice(parts) => {
                    let [start, stop, step] =
                        parts.each_ref().map(|part| part.as_ref().map(|x| self.int(x)).transpose());
                    tensor = tensor.slice(dim, Slice::new(start?, stop?, step?.unwrap_or(1)))?;
                    dim += 1;
                }
                Subscript::Ellipsis => {
                    let again = || diagnostic!(BadValue, "an index has more than one `...`");
                    dim += spare.take().ok_or_else(again)?;
                }
                Subscript::NewAxis => {
                    let mut shape = tensor.shape().to_vec();
                    shape.insert(dim, 1);
                    tensor = tensor.reshape(&shape)?;
                    dim += 1;
                }
            }
        }
        Ok(tensor)
    }
}

fn method(tensor: &Tensor, name: &str, mut arguments: Vec<i64>) -> Result<Tensor> {
    let sizes = |arguments: &[i64]| -> Result<Vec<u64>> {
        let negative = |size| diagnostic!(BadValue, "`{name}` cannot make a dimension of {size}");
        arguments.iter().map(|&size| size.try_into().map_err(|_| negative(size))).collect()
    };
    match name {
        "flatten" if arguments.is_empty() => tensor.flatten(),
        "flatten" => Err(diagnostic!(BadValue, "`flatten` takes no arguments")),
        "broadcast_to" => tensor.broadcast_to(&sizes(&arguments)?),
        "transpose" if arguments.is_empty() => {
            tensor.transpose(&Vec::from_iter((0..tensor.rank()).rev()))
        }
        "transpose" => {
            let order = arguments.iter().map(|&dim| tensor.dimension(dim));
            tensor.transpose(&order.collect::<Result<Vec<_>>>()?)
        }
        _ => {
            if let Some(open) = arguments.iter().position(|&size| size == -1) {
                let others = sizes(&[&arguments[..open], &arguments[open + 1..]].concat())?;
                let others = others.into_iter().fold(1, u64::saturating_mul);
                if others == 0 || !tensor.len().is_multiple_of(others) {
                    let shape = tensor.shape();
                    return Err(diagnostic!(BadShape, "cannot reshape {shape:?} to {arguments:?}"));
                }
                arguments[open] = (tensor.len() / others) as i64;
            }
            tensor.reshape(&sizes(&arguments)?)
        }
    }
}
