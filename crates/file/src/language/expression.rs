//! Checking and evaluating expressions.

use ipusim_diagnostic::{Result, diagnostic, unknown_name};

use super::list::{List, check_size};
use super::number::{Number, Operator, Quantity};
use super::params::NUM_TILES;
use super::syntax::{Ast, Subscript, Suffix, parse};
use super::{Formula, Scope};
use crate::errors::{Read, all, follow_on};
use crate::tree::{Data, Node};

/// Each function, with its fewest and most arguments.
const FUNCTIONS: [(&str, usize, usize); 5] = [
    ("abs", 1, 1),
    ("len", 1, 1),
    ("max", 1, usize::MAX),
    ("min", 1, usize::MAX),
    ("select", 3, 3),
];

fn constant(name: &str) -> Option<Number> {
    match name {
        "true" | "True" => Some(Number::Bool(true)),
        "false" | "False" => Some(Number::Bool(false)),
        "inf" => Some(Number::Float(f64::INFINITY)),
        "nan" => Some(Number::Float(f64::NAN)),
        _ => None,
    }
}

pub(super) fn syntax_of(node: &Node) -> Read<Ast<'_>> {
    Ok(match &node.data {
        Data::Bool(value) => Ast::Number(Number::Bool(*value)),
        Data::Int(value) => Ast::Number(Number::Int(*value)),
        Data::Float(value) => Ast::Number(Number::Float(*value)),
        Data::Text(text) => node.check(parse(text))?,
        Data::List(items) => Ast::List(all(items.iter().map(syntax_of))?),
        Data::Table(_) => return Err(node.expected("a number or an expression")),
    })
}

impl Scope<'_> {
    /// Parses an expression and checks its names, even those that a `select` would pass over.
    pub fn formula<'n>(&self, node: &'n Node) -> Read<Formula<'n>> {
        let ast = syntax_of(node)?;
        self.check_names(&ast, node).map(|()| Formula { ast, node })
    }

    pub fn evaluate(&self, formula: &Formula) -> Read<Quantity> {
        formula.node.check(self.quantity(&formula.ast))
    }

    /// The value of a formula that must be one number, which `convert` may still refuse.
    pub fn evaluate_as<T>(&self, formula: &Formula, convert: fn(Number) -> Result<T>) -> Read<T> {
        formula.node.check(self.number(&formula.ast).and_then(convert))
    }

    /// [`Scope::evaluate_as`] for an expression that is used once.
    pub fn read<T>(&self, node: &Node, convert: fn(Number) -> Result<T>) -> Read<T> {
        self.evaluate_as(&self.formula(node)?, convert)
    }

    /// A list of expressions, or one whose value is a list or a lone number.
    pub fn read_list<T>(&self, node: &Node, convert: impl Fn(Number) -> Result<T>) -> Read<Vec<T>> {
        if let Data::List(items) = &node.data {
            return all(items.iter().map(|item| item.check(convert(self.read(item, Ok)?))));
        }
        let list = self.evaluate(&self.formula(node)?)?;
        if let shape @ [_, _, ..] = list.shape() {
            let error = diagnostic!(BadShape, "expected a flat list, not one of shape {shape:?}");
            return Err(node.blame(error));
        }
        node.check(list.items().iter().copied().map(convert).collect())
    }

    pub(super) fn is_number(&self, name: &str) -> bool {
        self.variable(name).is_some()
            || self.names.params.contains_key(name)
            || constant(name).is_some()
    }

    pub(super) fn check_names(&self, ast: &Ast, node: &Node) -> Read<()> {
        let mut result = Ok(());
        // The walk meets the argument of `len` next, and that may be a field.
        let mut is_field = false;
        ast.any(&mut |ast| {
            result = match ast {
                Ast::Name(name) if std::mem::take(&mut is_field) => self.check_field(name, node),
                Ast::Name(name) => self.check_name(name, node),
                Ast::Call(name, arguments) => {
                    is_field = !self.fields.is_empty()
                        && matches!((*name, &arguments[..]), ("len", [Ast::Name(_)]));
                    node.check(check_call(name, arguments.len()))
                }
                _ => Ok(()),
            };
            result.is_err()
        });
        result
    }

    fn check_field(&self, name: &str, node: &Node) -> Read<()> {
        let fields = self.fields.iter().map(|field| &*field.name);
        match fields.clone().any(|field| field == name) {
            true => Ok(()),
            false if self.is_number(name) => self.check_name(name, node),
            false => Err(node.blame(unknown_name("field", name, fields))),
        }
    }

    fn check_name(&self, name: &str, node: &Node) -> Read<()> {
        if self.variable(name).is_none() && self.names.params.get(name) == Some(&None) {
            return follow_on();
        }
        if self.is_number(name) {
            return Ok(());
        }
        Err(node.blame(if name == NUM_TILES {
            diagnostic!(BadValue, "`replicas` decides `{NUM_TILES}`, so it cannot depend on it")
        } else if self.names.tensors.contains_key(name) {
            diagnostic!(BadType, "`{name}` is a tensor, but a number is needed here")
        } else {
            let variables = self.variables.iter().map(|&(name, _)| name);
            let params = self.names.params.keys().map(String::as_str);
            let mut known: Vec<&str> = variables.chain(params).collect();
            known.sort_unstable();
            if self.fields.iter().any(|field| field.name == name) {
                diagnostic!(BadValue, "`{name}` is a field: its size is `len({name})`")
            } else {
                unknown_name("parameter", name, known)
            }
        }))
    }

    fn variable(&self, name: &str) -> Option<i64> {
        self.variables.iter().rfind(|&&(own, _)| own == name).map(|&(_, value)| value)
    }

    fn field_len(&self, arguments: &[Ast]) -> Option<u64> {
        let [Ast::Name(name)] = arguments else { return None };
        let place = self.fields.iter().position(|field| field.name == *name)?;
        Some(self.field_lens.get(place).copied().unwrap_or(0))
    }

    pub(super) fn number(&self, ast: &Ast) -> Result<Number> {
        self.quantity(ast)?.number()
    }

    pub(super) fn quantity(&self, ast: &Ast) -> Result<Quantity> {
        Ok(Quantity::Number(match ast {
            Ast::Number(number) => *number,
            Ast::Name(name) => match self.variable(name) {
                Some(value) => Number::Int(value),
                None => match self.names.params.get(*name) {
                    Some(Some(value)) => return Ok(value.clone()),
                    _ => constant(name).expect("the names were checked"),
                },
            },
            Ast::Not(inner) => Number::Bool(!self.number(inner)?.is_true()),
            Ast::Negate(inner) => {
                let minus_one = Quantity::Number(Number::Int(-1));
                return self.apply(&minus_one, Operator::Multiply, &self.quantity(inner)?);
            }
            Ast::Chain(first, rest) => {
                return rest.iter().try_fold(
                    self.quantity(first)?,
                    |left, (operator, right)| match (operator, &left) {
                        (Operator::And | Operator::Or, Quantity::Number(left))
                            if left.is_true() == (*operator == Operator::Or) =>
                        {
                            Ok(Quantity::Number(Number::Bool(left.is_true())))
                        }
                        _ => self.apply(&left, *operator, &self.quantity(right)?),
                    },
                );
            }
            Ast::Call(name, arguments) => return self.call(name, arguments),
            Ast::List(items) => {
                let rows = items.iter().map(|item| self.quantity(item));
                let rows = rows.collect::<Result<Vec<_>>>()?;
                let nested = rows.iter().filter(|row| !row.shape().is_empty());
                self.names.make_list(nested.map(|row| row.items().len() as u64).sum())?;
                return List::of_rows(&rows);
            }
            Ast::Suffixed(list, suffixes) => return self.part(&self.quantity(list)?, suffixes),
        }))
    }

    /// On a list an operator works item by item.
    fn apply(&self, left: &Quantity, operator: Operator, right: &Quantity) -> Result<Quantity> {
        let shape = match (left, right) {
            (Quantity::Number(left), Quantity::Number(right)) => {
                return left.apply(operator, *right).map(Quantity::Number);
            }
            (Quantity::Number(_), list) | (list, Quantity::Number(_)) => list.shape(),
            _ if left.shape() == right.shape() => left.shape(),
            _ => {
                let (left, right) = (left.shape(), right.shape());
                return Err(diagnostic!(BadShape, "cannot pair lists of {left:?} and {right:?}"));
            }
        };
        let len = self.names.make_list(shape.iter().product())?;
        let pairs = left.items().iter().cycle().zip(right.items().iter().cycle()).take(len);
        let items = pairs.map(|(left, &right)| left.apply(operator, right));
        Ok(List::quantity(shape, items.collect::<Result<_>>()?))
    }

    fn part(&self, list: &Quantity, suffixes: &[Suffix]) -> Result<Quantity> {
        let Quantity::List(list) = list else {
            return Err(diagnostic!(BadValue, "only a list can be indexed here, not a number"));
        };
        // One item of a flat list is by far the commonest, and needs no view. An index with
        // brackets in it is not tried, as each level of them would then be worked out twice.
        if let ([Suffix::Index(subscripts)], &[len]) = (suffixes, list.shape())
            && let [Subscript::At(index)] = &subscripts[..]
            && !index.any(&mut |ast| matches!(ast, Ast::Suffixed(..)))
            && let Quantity::Number(index) = self.quantity(index)?
        {
            let (index, len) = (index.counted().int()?, len as i64);
            if !(-len..len).contains(&index) {
                return Err(diagnostic!(BadValue, "index {index} is outside a list of {len}"));
            }
            return Ok(Quantity::Number(list.items()[index.rem_euclid(len) as usize]));
        }
        let view = self.suffixed(list.view(), &"a list", suffixes)?;
        self.names.make_list(check_size(view.shape())?)?;
        Ok(list.pick(&view))
    }

    fn call(&self, name: &str, arguments: &[Ast]) -> Result<Quantity> {
        Ok(Quantity::Number(match name {
            "select" => {
                let chosen = if self.number(&arguments[0])?.is_true() { 1 } else { 2 };
                return self.quantity(&arguments[chosen]);
            }
            "len" => Number::Int(match self.field_len(arguments) {
                Some(len) => i64::try_from(len).unwrap_or(i64::MAX),
                None => *self.quantity(&arguments[0])?.shape().first().unwrap_or(&1) as i64,
            }),
            "abs" => match self.number(&arguments[0])? {
                negative if negative.float() < 0.0 => negative.negated()?,
                other => other,
            },
            _ => {
                let beats = if name == "min" { Operator::Less } else { Operator::Greater };
                let mut best = None;
                for argument in arguments {
                    for &number in self.quantity(argument)?.items() {
                        if number.apply(beats, *best.get_or_insert(number))?.is_true() {
                            best = Some(number);
                        }
                    }
                }
                best.ok_or_else(|| diagnostic!(BadValue, "an empty list has no `{name}`"))?
            }
        }))
    }
}

fn check_call(name: &str, given: usize) -> Result<()> {
    match FUNCTIONS.iter().find(|function| function.0 == name) {
        None => Err(unknown_name("function", name, FUNCTIONS.map(|function| function.0))),
        Some(&(_, fewest, most)) if (fewest..=most).contains(&given) => Ok(()),
        Some((_, fewest, _)) => {
            Err(diagnostic!(BadValue, "`{name}` takes {fewest} argument(s), not {given}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use ipusim_diagnostic::Code;

    use super::super::Names;
    use super::*;

    fn value(text: &str) -> Result<String, Code> {
        let names = Names::default();
        let node = Node { data: Data::Text(text.into()), span: None };
        let value =
            names.scope().formula(&node).and_then(|formula| names.scope().evaluate(&formula));
        value.map(|value| value.to_string()).map_err(|errors| errors[0].code)
    }

    /// The expected values are Python's, with `//` between integers.
    #[test]
    fn arithmetic_follows_python() {
        for (text, expected) in [
            ("1 + 2 * 3 - 4", "3"),
            ("10 - 3 - 2", "5"),
            ("2 * 7 / 4 % 2", "1"),
            ("-7 / 2, 7 / -2, -7 / -2", "[-4, -4, 3]"),
            ("-7 % 3, 7 % -3, -7.5 % 2", "[2, -2, 0.5]"),
            ("1 / 4.0 + 1e-1*0", "0.25"),
            ("9007199254740993 > 9007199254740992", "true"),
            ("1 < 2 && !(2 <= 1) || 1 / 0", "true"),
            ("0 && 1 / 0 || 2 != 2", "false"),
            ("select(1 > 2, 1 / 0, 5) + (1 < 2)", "6"),
            ("min(3, 1_000, -2) * max([4, 9]) + abs(-1)", "-17"),
            ("[4, 5, 6][-1] + len([1, 2])", "8"),
            ("[4, 5, 6][::-1] * 2 - [1, 2, 3]", "[11, 8, 5]"),
            ("-[[1, 2], [3, 4]].transpose()[[1, 1, 0]]", "[[-2, -4], [-2, -4], [-1, -3]]"),
            ("[4, 5, 6][[4, 5, 6] % 2 == 0]", "[4, 6]"),
            ("len([[1, 2, 3], [4, 5, 6]]) + max([[1, 9], [3, 4]][:, 0])", "5"),
        ] {
            assert_eq!(value(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn mistakes_have_their_codes() {
        for (text, code) in [
            ("1 +", Code::Syntax),
            ("", Code::Syntax),
            ("2x", Code::Syntax),
            ("1 < 2 < 3", Code::Syntax),
            ("1 % 0", Code::BadValue),
            ("9223372036854775807 + 1", Code::BadValue),
            ("(-9223372036854775807 - 1) / -1", Code::BadValue),
            ("[1][1]", Code::BadValue),
            ("[1, [2]]", Code::BadValue),
            ("[1, 2] + [1, 2, 3]", Code::BadShape),
            ("[1, 2][[true]]", Code::BadShape),
            ("[1, 2][[true, 1]]", Code::BadValue),
            ("[1, 2][[0.5]]", Code::BadValue),
            ("[1].broadcast_to(64000001)", Code::Limit),
            ("select(1, 2)", Code::BadValue),
            ("select(1, 2, n)", Code::UnknownName),
            (&"(".repeat(100_000), Code::Limit),
            (&"-".repeat(100_000), Code::Limit),
        ] {
            assert_eq!(value(text), Err(code), "{text:.40}");
        }
    }

    #[test]
    fn a_long_sum_is_not_deep() {
        assert_eq!(value(&vec!["1"; 100_000].join("+")).as_deref(), Ok("100000"));
    }
}
