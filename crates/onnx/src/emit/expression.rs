//! Writes a fused chain of element-wise nodes as an expression of the op `map`.
//!
//! It is text because that is what `map` takes from everyone, and what names its codelet in results.

use std::fmt::Write;

use ipusim_codelets::expression::Operator::*;
use ipusim_diagnostic::Result;
use ipusim_vertex::DType;
use rustc_hash::FxHashMap;

use super::constants::on_device;
use super::plan::Usage;
use crate::net::{Op, Value};
use crate::types::{Type, Word};

pub struct Fused<'n> {
    pub text: String,
    /// What `_1`, `_2` and so on stand for.
    pub operands: Vec<Value<'n>>,
    /// Whether it is only its operand, cast between types that are one on the device.
    pub is_idle: bool,
}

#[derive(Clone)]
struct Term {
    text: String,
    /// Whether it needs brackets beside an operator.
    is_infix: bool,
}

impl Term {
    fn tight(text: String) -> Self {
        Self { text, is_infix: false }
    }

    fn bracketed(&self) -> String {
        if self.is_infix { format!("({})", self.text) } else { self.text.clone() }
    }
}

/// `members` are in order, and the last is the result.
pub fn fuse<'n>(members: &[Value<'n>], usages: &[Usage]) -> Result<Fused<'n>> {
    let is_idle =
        members.iter().all(|&node| is_idle(node)) && members[0].args[0].literal()?.is_none();
    let mut fused = Fused { text: String::new(), operands: Vec::new(), is_idle };
    let (mut terms, mut names) = (FxHashMap::<usize, Term>::default(), 0);
    for (place, &node) in members.iter().enumerate() {
        let (mut args, mut is_typed) = (Vec::new(), false);
        for (index, &arg) in node.args.iter().enumerate() {
            let literal = arg.literal()?;
            let has_own_type = index == 0
                && matches!(node.op, Op::Map(operator) if operator.own_first().is_some());
            is_typed |= literal.is_none() && !has_own_type;
            args.push(match literal {
                // A number takes its type from a neighbour, if it has one.
                Some(word) if !is_typed && index + 1 == node.args.len() => {
                    Term::tight(format!("{}({})", arg.dtype()?, number(arg, node, word)?))
                }
                Some(word) => Term::tight(number(arg, node, word)?),
                None => (terms.entry(arg.id))
                    .or_insert_with(|| {
                        fused.operands.push(arg);
                        Term::tight(format!("_{}", fused.operands.len()))
                    })
                    .clone(),
            });
        }
        let mut term = applied(node, &args)?;
        if place + 1 == members.len() {
            fused.text += &term.text;
        } else if usages[node.id].reads > 1 {
            names += 1;
            write!(fused.text, "t{names} = {}; ", term.text).expect("a string takes any text");
            term = Term::tight(format!("t{names}"));
        }
        terms.insert(node.id, term);
    }
    Ok(fused)
}

/// Whether it is a cast between two types that are one on the device.
pub fn is_idle(node: Value) -> bool {
    matches!(node.op, Op::Cast) && node.dtype() == node.args[0].dtype()
}

fn applied(node: Value, args: &[Term]) -> Result<Term> {
    let (from, to) = (node.args[0].dtype()?, node.dtype()?);
    let operator = match node.op {
        Op::Map(operator) => operator,
        _ if from == to => return Ok(args[0].clone()),
        _ => Cast(to),
    };
    let name = operator.name();
    let term = match args {
        _ if name.starts_with(char::is_alphabetic) => {
            let args = Vec::from_iter(args.iter().map(|arg| &*arg.text)).join(", ");
            Term::tight(format!("{name}({args})"))
        }
        [only] => Term::tight(format!("{name}{}", only.bracketed())),
        _ => Term {
            text: format!("{} {name} {}", args[0].bracketed(), args[1].bracketed()),
            is_infix: true,
        },
    };
    // int64 runs as i32, and must never wrap round.
    let may_wrap = match operator {
        Cast(_) => from.is_float() || from == DType::U32,
        _ => matches!(operator, Neg | Abs | Square | Add | Sub | Mul | Div | Pow),
    };
    Ok(if may_wrap && node.ty == Type::I64 || operator == PowerOf {
        Term::tight(format!("checked({})", term.text))
    } else {
        term
    })
}

fn number(literal: Value, reader: Value, word: Word) -> Result<String> {
    Ok(match (literal.dtype()?, on_device(literal, reader, word)?) {
        (DType::Bool, truth) => (truth != 0.0).to_string(),
        (DType::F32 | DType::F16, float) => format!("{:?}", float as f32).to_lowercase(),
        (_, integer) => integer.to_string(),
    })
}
