//! Gives every term a type, and works out the parts that have no operand.
//!
//! Types flow up from the operands, and then down into the numbers. Both passes are loops over the
//! terms, so a long chain of operators needs no deep stack.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_vertex::{DType, Element, f16};

use super::operator::Domain;
use super::parse::{Syntax, Term};
use super::{Action, Operator, Step, evaluate};

/// What is known of a term.
#[derive(Clone, Default)]
struct Typed {
    dtype: Option<DType>,
    /// The terms that are its arguments, a condition aside, and their one type.
    arguments: Vec<usize>,
    argument_type: Option<DType>,
}

pub(super) fn steps(syntax: &Syntax, operands: &[DType], fallback: DType) -> Result<Vec<Step>> {
    let (mut typed, mut waiting) = (Vec::new(), Vec::new());
    for &(term, at) in &syntax.terms {
        let known = from_below(term, operands, fallback, &mut typed, &mut waiting);
        waiting.push(typed.len());
        typed.push(known.map_err(|error| syntax.place(at, error))?);
    }
    let mut steps = Vec::new();
    for (index, &(term, at)) in syntax.terms.iter().enumerate().rev() {
        // Only the last term, and that of a named part, has had no chance to be given a type.
        let dtype = typed[index].dtype.unwrap_or(fallback);
        let action = from_above(term, index, dtype, &mut typed);
        let action = action.map_err(|error| syntax.place(at, error))?;
        steps.push(Step { action, dtype, checked: false });
    }
    Ok(simplified(steps.into_iter().rev()))
}

fn from_below(
    term: Term,
    operands: &[DType],
    fallback: DType,
    typed: &mut [Typed],
    waiting: &mut Vec<usize>,
) -> Result<Typed> {
    let leaf = |dtype| Ok(Typed { dtype, ..Typed::default() });
    let operator = match term {
        Term::Number(_) => return leaf(None),
        Term::Boolean(_) => return leaf(Some(DType::Bool)),
        Term::Named(place) => return leaf(Some(typed[waiting[place]].dtype.unwrap_or(fallback))),
        Term::Operand(number) if (1..=operands.len()).contains(&number) => {
            return leaf(Some(operands[number - 1]));
        }
        Term::Operand(number) => {
            let given = operands.len();
            return Err(diagnostic!(UnknownName, "there is no operand `_{number}`")
                .with_note(format!("operands count from `_1`, and the number given is {given}")));
        }
        Term::Apply(operator) => operator,
    };
    let mut arguments = waiting.split_off(waiting.len() - operator.arity());
    if let Some(wanted) = operator.own_first() {
        let first = *typed[arguments.remove(0)].dtype.get_or_insert(wanted);
        let (role, help) = match operator {
            Operator::Select => ("condition", "compare it with something, as in `_1 != 0`"),
            _ => ("exponent", "cast it, as in `f32(_1)`"),
        };
        if first != wanted {
            let name = operator.name();
            return Err(diagnostic!(BadType, "the {role} of `{name}` is {first}, not {wanted}")
                .with_help(help));
        }
    }
    let mut types = arguments.iter().filter_map(|&argument| typed[argument].dtype);
    let argument_type = types.next();
    if let Some((first, other)) = argument_type.zip(types.find(|&t| Some(t) != argument_type)) {
        return Err(diagnostic!(
            BadType,
            "`{}` is given both {first} and {other}",
            operator.name()
        )
        .with_help(format!("cast one of them, as in `{first}(…)`")));
    }
    Ok(Typed { dtype: operator.own_result().or(argument_type), arguments, argument_type })
}

fn from_above(term: Term, index: usize, dtype: DType, typed: &mut [Typed]) -> Result<Action> {
    let operator = match term {
        Term::Operand(number) => return Ok(Action::Operand(number - 1)),
        Term::Named(place) => return Ok(Action::Recall(place)),
        Term::Boolean(value) => return Ok(Action::Constant(value.into())),
        Term::Number(value) if !dtype.accepts(value) => {
            return Err(diagnostic!(BadType, "{value} is not a value of {dtype}")
                .with_help("a number takes its neighbour's type: cast that, as in `f32(_1)`"));
        }
        Term::Number(value) if value.is_finite() && (value as f32).is_infinite() => {
            return Err(diagnostic!(BadValue, "{value:e} is past the range of {dtype}"));
        }
        Term::Number(value) => return Ok(Action::Constant(value)),
        Term::Apply(operator) => operator,
    };
    let domain = operator.domain();
    // Numbers that are compared with each other have no neighbour to follow.
    let is_test = dtype == DType::Bool && operator.own_result().is_some();
    let of_numbers = if is_test && domain != Domain::Booleans { DType::F32 } else { dtype };
    let argument_type = typed[index].argument_type.unwrap_or(of_numbers);
    if !domain.contains(argument_type) {
        return Err(diagnostic!(
            BadType,
            "`{}` takes {domain}, not {argument_type}",
            operator.name()
        ));
    }
    for argument in std::mem::take(&mut typed[index].arguments) {
        typed[argument].dtype = Some(argument_type);
    }
    Ok(Action::Apply(operator, argument_type))
}

/// Folds constants, rounds them to their types, drops casts that change nothing, and turns each
/// `checked` into a mark on the step before it.
fn simplified(steps: impl Iterator<Item = Step>) -> Vec<Step> {
    let mut kept: Vec<Step> = Vec::new();
    for step in steps {
        kept.push(step);
        let Action::Apply(operator, from) = step.action else { continue };
        let (first, last) = (kept.len() - 1 - operator.arity(), kept.len() - 1);
        if kept[first..last].iter().all(|step| matches!(step.action, Action::Constant(_))) {
            let value = evaluate::constant(&kept[first..]);
            kept.truncate(first);
            kept.push(Step { action: Action::Constant(value), ..step });
        } else if operator == Operator::Cast(from) {
            kept.pop();
        } else if operator == Operator::Checked {
            kept.pop();
            kept[last - 1].checked = true;
        }
    }
    for step in &mut kept {
        if let (Action::Constant(value), DType::F16) = (&mut step.action, step.dtype) {
            // One that is past f16's range is left to overflow as the machine has it.
            let rounded = <f16 as Element>::from_f64(*value).to_f64();
            *value = if rounded.is_finite() { rounded } else { *value };
        }
    }
    kept
}
