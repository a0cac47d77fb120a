//! Adding steps to the program.

use std::ops::Range;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::TensorId;
use ipusim_vertex::{DType, F16Overflow};
use rustc_hash::FxHashSet;

use crate::internal::*;
use crate::{
    Action, Branches, ComputeSet, ComputeSetId, Directive, FunctionId, Graph, Program, Step,
    StepId, Tensor,
};

/// The most control steps and calls inside each other.
pub const MAX_NESTING: u32 = 64;

impl Graph {
    /// Runs a compute set. The step's label is the set's name, under the names in force.
    pub fn execute(&mut self, set: ComputeSet) -> Result<ComputeSetId> {
        let name = set.name().to_owned();
        let set = self.add_compute_set(set)?;
        self.named(&name, |graph| graph.execute_again(set));
        Ok(set)
    }

    /// Runs a compute set that was added before. Its moves are worked out only once. A mistake is
    /// reported when the graph is compiled.
    pub fn execute_again(&mut self, set: ComputeSetId) {
        let added = self.guarded([], |graph| {
            graph.id.check(set.graph, "the compute set")?;
            graph.settle_compute_set(set);
            let name = graph.compute_set(set).name().to_owned();
            graph.push(&name, Action::Execute(set));
            Ok(())
        });
        self.defer(added);
    }

    /// Copies the elements of `from` to those of `to`, both in row-major order. They may overlap.
    pub fn copy(&mut self, from: &Tensor, to: &Tensor) -> Result<()> {
        self.check_copy(from, to)?;
        if !self.guarded([], |graph| Ok(graph.is_mapped(from) && graph.is_mapped(to)))? {
            self.guarded([], |graph| Ok([from, to].map(|end| graph.bind_to_scope(end))))?;
            self.open_copies.push(([from.clone(), to.clone()], self.origin.clone()));
        }
        self.push("copy", Action::Copy { from: from.clone(), to: to.clone() });
        Ok(())
    }

    /// Copies between replicas, over the links: replica `r` gets the `from` of `sources[r]`, and
    /// keeps its `to` as it was if that is `None`. No replica is its own source.
    pub fn copy_between_replicas(
        &mut self,
        from: &Tensor,
        to: &Tensor,
        sources: &[Option<u32>],
    ) -> Result<()> {
        self.check_copy(from, to)?;
        let replicas = self.replicas();
        let wrong = |(own, source): (u32, &Option<u32>)| {
            source.is_some_and(|source| source == own || source >= replicas)
        };
        if sources.len() != replicas as usize || (0..).zip(sources).any(wrong) {
            return Err(diagnostic!(
                BadValue,
                "each of the {replicas} replicas needs another, or none, as its source"
            ));
        }
        let sources = sources.to_vec();
        self.push(
            "copy_between_replicas",
            Action::ReplicaCopy { from: from.clone(), to: to.clone(), sources },
        );
        Ok(())
    }

    /// Collects the steps that `build` adds, for a control step or a function, without running them.
    pub fn block<E>(
        &mut self,
        build: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<Program, E> {
        self.begin_block();
        let built = build(self);
        let block = self.end_block();
        built.map(|()| block)
    }

    /// Runs `body` a fixed number of times.
    pub fn repeat(&mut self, times: u64, body: Program) -> Result<()> {
        self.nest(&body)?;
        self.push("repeat", Action::Repeat { times, body });
        Ok(())
    }

    /// Runs `body` while the scalar `cond` is not zero; more than `max_rounds` is an error.
    /// An estimate takes it to run `expect` times.
    pub fn repeat_while(
        &mut self,
        cond: &Tensor,
        body: Program,
        max_rounds: u64,
        expect: Option<u64>,
    ) -> Result<()> {
        self.take_scalar(cond).map_err(|error| error.in_key("cond"))?;
        if let Some(rounds) = expect.filter(|&rounds| rounds > max_rounds) {
            return Err(diagnostic!(
                BadValue,
                "{rounds} rounds are expected, but `max_rounds` is {max_rounds}"
            )
            .in_key("expect"));
        }
        self.nest(&body)?;
        self.push("while", Action::While { cond: cond.clone(), body, max_rounds, expect });
        Ok(())
    }

    /// Runs `then` if the scalar `cond` is not zero, else `otherwise`. An estimate follows `expect`.
    pub fn if_else(
        &mut self,
        cond: &Tensor,
        then: Program,
        otherwise: Program,
        expect: Option<bool>,
    ) -> Result<()> {
        self.take_scalar(cond).map_err(|error| error.in_key("cond"))?;
        let expect = expect.map(usize::from);
        self.branch(
            "if",
            Branches { on: cond.clone(), values: vec![0], bodies: vec![otherwise, then], expect },
        )
    }

    /// Runs the case whose value the integer `on` has, else `default`. An estimate follows `expect`.
    pub fn switch(
        &mut self,
        on: &Tensor,
        cases: Vec<(i64, Program)>,
        default: Program,
        expect: Option<i64>,
    ) -> Result<()> {
        self.take_scalar(on).map_err(|error| error.in_key("on"))?;
        if on.dtype().on_host().is_float() {
            return Err(diagnostic!(BadType, "a switch is on an integer, not on {}", on.dtype())
                .in_key("on"));
        }
        let (values, mut bodies): (Vec<i64>, Vec<Program>) = cases.into_iter().unzip();
        let mut seen = FxHashSet::default();
        if let Some(case) = values.iter().position(|&value| !seen.insert(value)) {
            return Err(diagnostic!(BadValue, "two cases have the value {}", values[case])
                .in_key(format!("cases.{case}.value")));
        }
        bodies.push(default);
        let expect = expect
            .map(|expect| values.iter().position(|&value| value == expect).unwrap_or(values.len()));
        self.branch("switch", Branches { on: on.clone(), values, bodies, expect })
    }

    /// Makes `body` a function, whose code is stored once however often it is called.
    pub fn function(&mut self, body: Program) -> FunctionId {
        let is_own = self.defer(self.check_own_block(&body));
        self.functions.push(if is_own { body } else { Program::default() });
        FunctionId { graph: self.id, index: self.functions.len() as u32 - 1 }
    }

    /// Runs a function.
    pub fn call(&mut self, function: FunctionId) -> Result<()> {
        self.id.check(function.graph, "the function")?;
        self.deepen(self.function_body(function).depth)?;
        self.push("call", Action::Call(function));
        Ok(())
    }

    /// Says that the values of `tensor` are dead from here on.
    pub fn write_undef(&mut self, tensor: &Tensor) -> Result<()> {
        self.guarded([tensor], |graph| graph.check_all_writable(tensor))?;
        self.push("write_undef", Action::WriteUndef(tensor.clone()));
        Ok(())
    }

    /// Shows the values of `tensor` on the host, at the cost of a stream copy.
    pub fn print(&mut self, tensor: &Tensor) {
        if self.defer(self.check_own(tensor)) {
            self.push("print", Action::Print(tensor.clone()));
        }
    }

    /// Makes every tile wait for the slowest: those of the scope's chips, or with none all.
    pub fn sync(&mut self) {
        self.direct(Directive::Sync(self.tiles()));
    }

    /// Reads the cycles since the graph was loaded, at no cost. They go to the two u32 of `out`,
    /// the low word first, or without one to the host, as an event.
    pub fn cycle_stamp(&mut self, out: Option<&Tensor>) -> Result<()> {
        if let Some(out) = out {
            if (out.dtype(), out.len()) != (DType::U32, 2) {
                return Err(diagnostic!(BadType, "a stamp takes two u32, not {out}").in_key("out"));
            }
            self.guarded([out], |graph| graph.check_all_writable(out))?;
        }
        self.direct(Directive::Stamp(out.cloned()));
        Ok(())
    }

    /// Changes how later steps, and later runs, round to f16. At first the machine's keys say.
    pub fn set_rounding(&mut self, stochastic: Option<bool>, overflow: Option<F16Overflow>) {
        self.direct(Directive::Round { stochastic, overflow });
    }

    fn direct(&mut self, directive: Directive) {
        self.push(directive.name(), Action::Directive(directive));
    }

    fn check_copy(&mut self, from: &Tensor, to: &Tensor) -> Result<()> {
        if from.dtype() != to.dtype() {
            let error = diagnostic!(BadType, "cannot copy {from} to {to}: the types differ");
            return Err(error.with_help("use `cast`").in_key("out"));
        }
        if from.scale() != to.scale() {
            let error = diagnostic!(BadType, "cannot copy {from} to {to}: the scales differ");
            return Err(error.with_help("use `cast`").in_key("out"));
        }
        if from.len() != to.len() {
            return Err(diagnostic!(
                BadShape,
                "cannot copy {from} to {to}: the numbers of elements differ"
            )
            .in_key("out"));
        }
        self.guarded([from, to], |graph| graph.check_all_writable(to))
    }

    fn branch(&mut self, name: &str, branches: Branches) -> Result<()> {
        branches.bodies.iter().try_for_each(|body| self.nest(body))?;
        self.push(name, Action::Branch(branches));
        Ok(())
    }

    /// Notes that the open block is about to hold `body`.
    pub(crate) fn nest(&mut self, body: &Program) -> Result<()> {
        self.check_own_block(body)?;
        self.deepen(body.depth)
    }

    fn deepen(&mut self, depth: u32) -> Result<()> {
        if depth >= MAX_NESTING {
            return Err(diagnostic!(
                Limit,
                "control steps and calls are nested more than {MAX_NESTING} deep"
            ));
        }
        let block = self.open_block();
        block.depth = block.depth.max(depth + 1);
        Ok(())
    }

    /// Adds a step under the names in force, or if there are none under `name`.
    pub(crate) fn push(&mut self, name: &str, action: Action) {
        let label = Some(self.label(""))
            .filter(|label| !label.is_empty())
            .unwrap_or_else(|| name.to_owned());
        self.push_labelled(label, action);
    }

    pub(crate) fn push_labelled(&mut self, label: String, action: Action) -> &mut Step {
        let (id, origin) = (StepId(self.step_count), self.origin.clone());
        self.step_count += 1;
        let layer = self.layer_of(&label, &action);
        let step = Step { id, label, layer, origin, plan: None, action, twin: None };
        self.open_block().graph = self.id;
        self.open_block().steps.push_mut(step)
    }

    pub(crate) fn open_block(&mut self) -> &mut Program {
        self.open_blocks.last_mut().expect("the main program is always open")
    }

    /// Checks what a control step tests, which settles in the step's scope if it is not mapped.
    fn take_scalar(&mut self, tensor: &Tensor) -> Result<()> {
        if tensor.len() != 1 {
            return Err(diagnostic!(BadShape, "control needs one element, not {tensor}"));
        }
        self.check_own(tensor).map(|()| self.bind_to_scope(tensor))
    }
}

#[doc(hidden)]
#[easy_ext::ext(GraphControlExt)]
pub impl Graph {
    /// Says which plan the last step carries out, for results to show.
    fn note_plan(&mut self, plan: crate::PlanNote) {
        if let Some(step) = self.open_block().steps.last_mut() {
            step.plan = Some(plan.into());
        }
    }

    /// Leaves out of results the plans of the steps that `build` adds, which are parts of another's.
    fn without_plans<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.open_block().steps.len();
        let built = build(self);
        self.open_block().steps[first..].iter_mut().for_each(|step| step.plan = None);
        built
    }

    /// The first half of [`Graph::block`], for a caller that owns the graph among other state.
    fn begin_block(&mut self) {
        self.open_blocks.push(Program::default());
    }

    /// The second half of [`Graph::block`].
    fn end_block(&mut self) -> Program {
        assert!(self.open_blocks.len() > 1, "no block was begun");
        self.open_blocks.pop().unwrap_or_default()
    }

    /// Runs a loop whose `parts` each run in only some of its `rounds`. Liveness takes every part to
    /// run in every round. So whatever a part leaves for a later round, or for after the loop, must
    /// be alive before the loop, and a part may read only that and what it has just written.
    fn staggered(&mut self, rounds: u64, parts: Vec<(Range<u64>, Program)>) -> Result<()> {
        parts.iter().try_for_each(|(_, body)| self.nest(body))?;
        self.push("repeat", Action::Staggered { rounds, parts });
        Ok(())
    }

    /// Adds the steps of a block where it stands.
    fn append(&mut self, block: Program) {
        let open = self.open_block();
        open.depth = open.depth.max(block.depth);
        open.steps.extend(block.steps);
        self.open_block().graph = self.id;
    }

    /// Makes `tensor` alive, with any values, at no cost: for an op whose steps write all of it,
    /// but at places that only a run knows.
    fn reserve(&mut self, tensor: &Tensor) {
        self.push("reserve", Action::Reserve(tensor.clone()));
    }

    /// Refuses a constant.
    fn check_writable(&self, tensor: TensorId) -> Result<()> {
        if self.def(tensor).constant {
            return Err(diagnostic!(
                BadValue,
                "`{}` is a constant, and cannot be written",
                self.def(tensor).name
            )
            .with_help("write to another tensor, or take `constant` off this one"));
        }
        Ok(())
    }

    /// Refuses a view of a constant, and blames `out`.
    fn check_all_writable(&self, tensor: &Tensor) -> Result<()> {
        let checked =
            self.stored_under(tensor).into_iter().try_for_each(|id| self.check_writable(id));
        checked.map_err(|error| error.in_key("out"))
    }
}
