//! Loops and branches.
//!
//! The nodes of a block lie between its `Begin` and its `End`, and reach what follows only through
//! variables. A loop that cannot be one on the device is *unrolled*: its body is added once for
//! each round, where shapes may change, constants fold and gradients pass as anywhere else.

use ipusim_diagnostic::{Result, diagnostic};

use super::{Net, Node, Op, Value};
use crate::types::{Type, Word};

/// The most rounds of a loop that is unrolled.
pub const MOST_UNROLLED: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// A tensor that blocks write. It starts as its argument, if it has one.
    Variable,
    Begin,
    /// Copies the second half of its arguments, all at once, to the variables that are the first.
    Assign,
    /// Of [stack, counter]: that entry of the first dimension.
    Entry,
    /// Of [entry, counter]: the stack that all the rounds' entries make.
    Stack,
    /// Of its `Begin`, and the `Assign` and any `Stack`s of the block.
    End,
    /// Of an `End`.
    Repeat(u64),
    /// Of an `End` and the variable that is its condition.
    While,
    /// Of two `End`s and the condition.
    If,
    /// Of a variable or a stack, and the step that wrote it: its values from then on.
    Written,
}

/// What a round leaves, or a whole loop.
#[derive(Clone)]
pub struct Round<'n> {
    /// What the next round starts from.
    pub states: Vec<Value<'n>>,
    /// One entry of each stack; for a whole loop, the stacks.
    pub results: Vec<Value<'n>>,
}

/// Adds a round, given its number, the states and an entry of each of the loop's inputs.
pub type Body<'a, 'n> = &'a dyn Fn(Value<'n>, &[Value<'n>], &[Value<'n>]) -> Result<Round<'n>>;

impl<'n> Net<'n> {
    /// A round for each of `times` entries of the inputs' first dimension. `is_constant` says that
    /// `body` reads nothing but constants of its own accord.
    pub fn scan(
        &'n self,
        (times, is_constant): (u64, bool),
        states: &[Value<'n>],
        inputs: &[Value<'n>],
        body: Body<'_, 'n>,
    ) -> Result<Round<'n>> {
        let folds = is_constant && states.iter().chain(inputs).all(|value| value.is_known);
        if times == 0 || times > MOST_UNROLLED || times > 1 && !folds {
            match self.repeat(times, states, inputs, body) {
                Err(error) if times > MOST_UNROLLED => {
                    return Err(error.with_note(format!(
                        "only a loop of up to {MOST_UNROLLED} rounds can be unrolled instead"
                    )));
                }
                Err(_) if times > 0 => {}
                looped => return looped,
            }
        }
        let mut rounds = Vec::<Round>::new();
        for round in 0..times {
            let counter = self.ints(&[], [round as i64])?;
            let entries = inputs.iter().map(|input| input.gather(counter, 0));
            let states = rounds.last().map_or(states, |last| &last.states);
            rounds.push(body(counter, states, &entries.collect::<Result<Vec<_>>>()?)?);
        }
        self.unrolled(&rounds)
    }

    /// What one or more rounds come to.
    pub fn unrolled(&'n self, rounds: &[Round<'n>]) -> Result<Round<'n>> {
        let last = &rounds[rounds.len() - 1];
        let stack = |index: usize| {
            let entries = rounds.iter().map(|round| round.results[index].tensor()?.unsqueeze(0));
            self.concat(&entries.collect::<Result<Vec<_>>>()?, 0)
        };
        let results = (0..last.results.len()).map(stack).collect::<Result<_>>()?;
        Ok(Round { states: last.states.clone(), results })
    }

    /// As [`Net::scan`], but only ever as a loop on the device.
    pub fn repeat(
        &'n self,
        times: u64,
        states: &[Value<'n>],
        inputs: &[Value<'n>],
        body: Body<'_, 'n>,
    ) -> Result<Round<'n>> {
        if times == 0 {
            return self.no_rounds(states, inputs, body);
        }
        // An input's copy is laid out for slicing, once and for all rounds.
        let inputs = self.variables(inputs)?;
        let variables = self.variables(&[states, &[self.ints(&[], [0])?]].concat())?;
        let (begin, (&counter, own)) =
            (self.marker(Control::Begin, &[])?, variables.split_last().expect("it was added"));
        let entry =
            |x: &Value<'n>| x.derive(Op::Control(Control::Entry), &[counter], &x.shape[1..]);
        let round = body(counter, own, &inputs.iter().map(entry).collect::<Result<Vec<_>>>()?)?;
        let stack = |x: &Value<'n>| {
            let shape = [&[times], &x.without_gradient()?.shape[..]].concat();
            x.derive(Op::Control(Control::Stack), &[counter], &shape)
        };
        let stacks = round.results.iter().map(stack).collect::<Result<Vec<_>>>()?;
        let end = self.end(
            begin,
            &variables,
            &[round.states, vec![counter.plus(1.0)?]].concat(),
            &stacks,
        )?;
        let step = self.marker(Control::Repeat(times), &[end])?;
        Ok(Round { states: written(own, step)?, results: written(&stacks, step)? })
    }

    /// The body is added only to find the shapes of the empty stacks, and is then dead.
    fn no_rounds(
        &'n self,
        states: &[Value<'n>],
        inputs: &[Value<'n>],
        body: Body<'_, 'n>,
    ) -> Result<Round<'n>> {
        let zeros = |x: Value<'n>, shape: &[u64]| self.add(Op::Uniform(Word(0)), &[], x.ty, shape);
        let entries = inputs.iter().map(|x| zeros(x, &x.shape[1..])).collect::<Result<Vec<_>>>()?;
        let round = body(self.ints(&[], [0])?, states, &entries)?;
        let stacks = round.results.iter().map(|x| zeros(x, &[&[0], &x.shape[..]].concat()));
        Ok(Round { states: states.to_vec(), results: stacks.collect::<Result<_>>()? })
    }

    /// The last states of a loop that goes on while the first of them, a truth, holds.
    pub fn repeat_while(
        &'n self,
        states: &[Value<'n>],
        body: &dyn Fn(&[Value<'n>]) -> Result<Vec<Value<'n>>>,
    ) -> Result<Vec<Value<'n>>> {
        let (variables, begin) = (self.variables(states)?, self.marker(Control::Begin, &[])?);
        let end = self.end(begin, &variables, &body(&variables)?, &[])?;
        written(&variables, self.marker(Control::While, &[end, variables[0]])?)
    }

    /// The results of `body(condition)`, of which the device runs only that side.
    pub fn branch(
        &'n self,
        condition: Value<'n>,
        body: &dyn Fn(bool) -> Result<Vec<Value<'n>>>,
    ) -> Result<Vec<Value<'n>>> {
        let (begin, results) = (self.marker(Control::Begin, &[])?, body(true)?);
        let like = |x: &Value<'n>| self.add(Op::Control(Control::Variable), &[], x.ty, &x.shape);
        let variables = results.iter().map(like).collect::<Result<Vec<_>>>()?;
        let then = self.end(begin, &variables, &results, &[])?;
        let otherwise =
            self.end(self.marker(Control::Begin, &[])?, &variables, &body(false)?, &[])?;
        written(&variables, self.marker(Control::If, &[then, otherwise, condition])?)
    }

    fn variables(&'n self, values: &[Value<'n>]) -> Result<Vec<Value<'n>>> {
        let variable = |x: &Value<'n>| {
            x.without_gradient()?.derive(Op::Control(Control::Variable), &[], &x.shape)
        };
        values.iter().map(variable).collect()
    }

    fn end(
        &'n self,
        begin: Value<'n>,
        variables: &[Value<'n>],
        values: &[Value<'n>],
        stacks: &[Value<'n>],
    ) -> Result<Value<'n>> {
        let (mut targets, mut sources) = (Vec::new(), Vec::new());
        for (&variable, &value) in variables.iter().zip(values) {
            value.without_gradient()?.dtype()?;
            if (variable.ty, &variable.shape) != (value.ty, &value.shape) {
                return Err(diagnostic!(
                    Unsupported,
                    "a result is either {variable} or {value}, but the device needs static shapes"
                ));
            }
            if variable.len() > 0 {
                targets.push(variable);
                sources.push(value);
            }
        }
        let assign = self.marker(Control::Assign, &[targets, sources].concat())?;
        let stacks = stacks.iter().copied().filter(|stack| stack.len() > 0);
        self.marker(Control::End, &Vec::from_iter([begin, assign].into_iter().chain(stacks)))
    }

    /// A node that has no value.
    fn marker(&'n self, control: Control, args: &[Value<'n>]) -> Result<Value<'n>> {
        self.add(Op::Control(control), args, Type::BOOL, &[])
    }
}

fn written<'n>(variables: &[Value<'n>], step: Value<'n>) -> Result<Vec<Value<'n>>> {
    variables.iter().map(|x| x.derive(Op::Control(Control::Written), &[step], &x.shape)).collect()
}

impl<'n> Node<'n> {
    /// Itself, if it can be a variable's value.
    fn without_gradient(&'n self) -> Result<Value<'n>> {
        if self.needs_grad {
            return Err(diagnostic!(Unsupported, "no gradient passes through a control step"));
        }
        self.tensor()
    }
}
