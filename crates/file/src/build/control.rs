//! The steps that are no ops: copies, loops, branches, calls and streams.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{FunctionId, MAX_NESTING, Program, Tensor};
use ipusim_vertex::F16Overflow;

use super::step_types::Action;
use super::steps::Step;
use super::{Builder, Lazy, look_up};
use crate::errors::{Read, all, follow_on, join};
use crate::language::Number;
use crate::tree::Node;

const DEFAULT_MAX_ROUNDS: u64 = 1_000_000;

impl<'a> Builder<'a> {
    pub(super) fn add_control(&mut self, step: &Step<'a, '_>, action: Action) -> Read<()> {
        let table = step.table;
        match action {
            Action::Op(_) => unreachable!("an op is no control step"),
            Action::Call => {
                let node = table.need("program")?;
                let function = self.program(node.text("the name of a program")?, node)?;
                self.build(step, |graph| graph.call(function))
            }
            Action::Execute => {
                let node = table.need("compute_set")?;
                let set = self.compute_set(node.text("the name of a compute set")?, node)?;
                self.build(step, |graph| {
                    graph.execute_again(set);
                    Ok(())
                })
            }
            Action::Copy => self.add_copy(step),
            Action::Repeat => {
                let times =
                    table.need("times").and_then(|x| self.names.scope().read(x, Number::count));
                let body = table.need("body").and_then(|body| self.body(body));
                let (times, body) = join!(times, body)?;
                self.build(step, |graph| graph.repeat(times, body))
            }
            Action::While => {
                let cond = self.view(step, "cond");
                let most = self.number(step, "max_rounds", Number::count);
                let expect = self.number(step, "expect", Number::count);
                let body = table.need("body").and_then(|body| self.body(body));
                let (cond, most, expect, body) = join!(cond, most, expect, body)?;
                let most = most.unwrap_or(DEFAULT_MAX_ROUNDS);
                self.build(step, |graph| graph.repeat_while(&cond, body, most, expect))
            }
            Action::If => {
                let (cond, expect) =
                    (self.view(step, "cond"), self.number(step, "expect", Number::switch));
                let [then, otherwise] =
                    ["then", "else"].map(|key| self.body_or_nothing(table.get(key)));
                let (cond, expect, then, otherwise) = join!(cond, expect, then, otherwise)?;
                self.build(step, |graph| graph.if_else(&cond, then, otherwise, expect))
            }
            Action::Switch => {
                let (on, expect) = (self.view(step, "on"), self.number(step, "expect", case_value));
                let cases =
                    table.need("cases").and_then(|x| all(x.items().iter().map(|x| self.case(x))));
                let default = self.body_or_nothing(table.get("default"));
                let (on, expect, cases, default) = join!(on, expect, cases, default)?;
                self.build(step, |graph| graph.switch(&on, cases, default, expect))
            }
            Action::StreamIn => {
                let (stream, to) = self.stream(step, "out")?;
                self.build(step, |graph| graph.stream_in(stream, &to))?;
                let Some(node) = step.table.node.get("init") else { return Ok(()) };
                let init = self.read_init(&to, node)?;
                node.check(self.graph.init_stream(stream, init))
            }
            Action::StreamOut => {
                let (stream, from) = self.stream(step, "in")?;
                self.build(step, |graph| graph.stream_out(&from, stream))
            }
            Action::WriteUndef => {
                let tensor = self.view(step, "out")?;
                self.build(step, |graph| graph.write_undef(&tensor))
            }
            Action::Sync => self.build(step, |graph| {
                graph.sync();
                Ok(())
            }),
            Action::CycleStamp => {
                let out = table.maybe("out", |node| self.names.scope().read_view(node.lone()))?;
                self.build(step, |graph| graph.cycle_stamp(out.as_ref()))
            }
            Action::SetRounding => {
                let [stochastic, nan] =
                    ["stochastic", "nan_on_overflow"].map(|x| self.number(step, x, Number::switch));
                let (stochastic, nan) = join!(stochastic, nan)?;
                let overflow =
                    nan.map(|nan| if nan { F16Overflow::Nan } else { F16Overflow::Saturate });
                self.build(step, |graph| {
                    graph.set_rounding(stochastic, overflow);
                    Ok(())
                })
            }
            Action::Print => {
                let tensor = self.view(step, "in")?;
                self.build(step, |graph| {
                    graph.print(&tensor);
                    Ok(())
                })
            }
        }
    }

    /// The program that `user` names, built if it was not yet.
    pub(super) fn program(&mut self, name: &'a str, user: &Node) -> Read<FunctionId> {
        let scope = self.graph.asked_tiles();
        let state = match look_up(&self.programs, "program", name, user)? {
            // It is built once for each scope that it is called in.
            Lazy::Built(steps) => match self.functions.get(&(name, scope)) {
                Some(&function) => return Ok(function),
                None => Lazy::Unused(steps),
            },
            state => state,
        };
        match state {
            Lazy::Built(_) | Lazy::Failed => follow_on(),
            Lazy::Building => Err(user.blame(
                diagnostic!(BadValue, "the program `{name}` calls itself")
                    .with_help("recursion is not possible: use `repeat` or `while`"),
            )),
            Lazy::Unused(steps) => {
                self.programs.insert(name, Lazy::Building);
                let function = self.body(steps).map(|body| self.graph.function(body));
                self.programs
                    .insert(name, if function.is_ok() { Lazy::Built(steps) } else { Lazy::Failed });
                self.functions.extend(function.iter().map(|&function| ((name, scope), function)));
                function.inspect_err(|_| self.abandon(steps))
            }
        }
    }

    /// The mistakes of its steps are kept, and leave those steps out.
    fn body(&mut self, steps: &'a Node) -> Read<Program> {
        if self.depth >= MAX_NESTING {
            let error = diagnostic!(
                Limit,
                "control steps and calls are nested more than {MAX_NESTING} deep"
            );
            return Err(steps.blame(error));
        }
        self.depth += 1;
        self.graph.begin_block();
        self.add_steps(steps);
        self.depth -= 1;
        Ok(self.graph.end_block())
    }

    fn body_or_nothing(&mut self, steps: Option<&'a Node>) -> Read<Program> {
        steps.map_or_else(|| Ok(Program::default()), |steps| self.body(steps))
    }

    fn case(&mut self, node: &'a Node) -> Read<(i64, Program)> {
        node.table("a case", &["value", "body"], |table| {
            let value = table.need("value").and_then(|x| self.names.scope().read(x, case_value));
            let body = table.need("body").and_then(|body| self.body(body));
            join!(value, body)
        })
    }

    fn add_copy(&mut self, step: &Step<'a, '_>) -> Read<()> {
        let (from, out) = (self.view(step, "in"), step.table.need("out"));
        let name = out.ok().and_then(|out| out.lone().as_text());
        let Some(name) = name.filter(|name| self.names.scope().is_new_name(name)) else {
            let to = self.view(step, "out");
            let (from, to) = join!(from, to)?;
            return self.build(step, |graph| graph.copy(&from, &to));
        };
        let from = from?;
        let to = self.build(step, |graph| {
            let to = graph.scaled_tensor(
                name.trim(),
                from.dtype(),
                from.scale().into(),
                from.shape(),
            )?;
            graph.copy(&from, &to).map(|()| to)
        })?;
        self.names.tensors.insert(name.trim().to_owned(), Some(to));
        Ok(())
    }

    /// The name of a step's stream, and the view under `key`.
    fn stream(&self, step: &Step<'a, '_>, key: &str) -> Read<(&'a str, Tensor)> {
        let (scope, node) = (self.names.scope(), step.table.need(key)?.lone());
        let name = step.table.maybe("stream", |node| node.text("the name of a stream"));
        let view = scope.view_formula(node);
        let (name, view) = join!(name, view)?;
        let unnamed =
            || diagnostic!(BadValue, "a view of several tensors needs a `stream` to name it");
        let name = name.or(view.tensor_name()).ok_or_else(|| node.blame(unnamed()))?;
        Ok((name, scope.evaluate_view(&view)?))
    }

    fn view(&self, step: &Step, key: &str) -> Read<Tensor> {
        self.names.scope().read_view(step.table.need(key)?.lone())
    }

    fn number<T>(
        &self,
        step: &Step,
        key: &str,
        convert: fn(Number) -> Result<T>,
    ) -> Read<Option<T>> {
        step.table.maybe(key, |node| self.names.scope().read(node, convert))
    }
}

/// A switch may be on a `bool` tensor.
fn case_value(number: Number) -> Result<i64> {
    number.counted().int()
}
