//! Adding steps to the program.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::TensorId;
use rustc_hash::FxHashSet;

use crate::{
    Action, Branches, ComputeSet, ComputeSetId, FunctionId, Graph, Program, Step, StepId, Tensor,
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

    /// Says which plan the last step carries out, for results to show.
    #[doc(hidden)]
    pub fn note_plan(&mut self, plan: crate::PlanNote) {
        if let Some(step) = self.open_block().steps.last_mut() {
            step.plan = Some(plan.into());
        }
    }

    /// Runs a compute set that was added before. Its moves are worked out only once.
    pub fn execute_again(&mut self, set: ComputeSetId) {
        self.settle_compute_set(set);
        let name = self.compute_set(set).name().to_owned();
        self.push(&name, Action::Execute(set));
    }

    /// Copies the elements of `from` to those of `to`, both in row-major order. They may overlap.
    pub fn copy(&mut self, from: &Tensor, to: &Tensor) -> Result<()> {
        self.check_copy(from, to)?;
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

    /// The first half of [`Graph::block`], for a caller that owns the graph among other state.
    #[doc(hidden)]
    pub fn begin_block(&mut self) {
        self.open_blocks.push(Program::default());
    }

    /// The second half of [`Graph::block`].
    #[doc(hidden)]
    pub fn end_block(&mut self) -> Program {
        assert!(self.open_blocks.len() > 1, "no block was begun");
        self.open_blocks.pop().unwrap_or_default()
    }

    /// Runs `body` a fixed number of times.
    pub fn repeat(&mut self, times: u64, body: Program) -> Result<()> {
        self.nest(body.depth)?;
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
        check_scalar(cond).map_err(|error| error.in_key("cond"))?;
        if let Some(rounds) = expect.filter(|&rounds| rounds > max_rounds) {
            return Err(diagnostic!(
                BadValue,
                "{rounds} rounds are expected, but `max_rounds` is {max_rounds}"
            )
            .in_key("expect"));
        }
        self.nest(body.depth)?;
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
        check_scalar(cond).map_err(|error| error.in_key("cond"))?;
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
        check_scalar(on).map_err(|error| error.in_key("on"))?;
        if on.dtype().is_float() {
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
        self.functions.push(body);
        FunctionId(self.functions.len() as u32 - 1)
    }

    /// Runs a function.
    pub fn call(&mut self, function: FunctionId) -> Result<()> {
        self.nest(self.function_body(function).depth)?;
        self.push("call", Action::Call(function));
        Ok(())
    }

    /// Says that the values of `tensor` are dead from here on.
    pub fn write_undef(&mut self, tensor: &Tensor) -> Result<()> {
        self.check_all_writable(tensor)?;
        self.push("write_undef", Action::WriteUndef(tensor.clone()));
        Ok(())
    }

    /// Shows the values of `tensor` on the host, at the cost of a stream copy.
    pub fn print(&mut self, tensor: &Tensor) {
        self.push("print", Action::Print(tensor.clone()));
    }

    pub(crate) fn check_writable(&self, tensor: TensorId) -> Result<()> {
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
    #[doc(hidden)]
    pub fn check_all_writable(&self, tensor: &Tensor) -> Result<()> {
        let checked =
            self.stored_under(tensor).into_iter().try_for_each(|id| self.check_writable(id));
        checked.map_err(|error| error.in_key("out"))
    }

    fn check_copy(&self, from: &Tensor, to: &Tensor) -> Result<()> {
        if from.dtype() != to.dtype() {
            let error = diagnostic!(BadType, "cannot copy {from} to {to}: the types differ");
            return Err(error.with_help("use `cast`").in_key("out"));
        }
        if from.len() != to.len() {
            return Err(diagnostic!(
                BadShape,
                "cannot copy {from} to {to}: the numbers of elements differ"
            )
            .in_key("out"));
        }
        self.check_all_writable(to)
    }

    fn branch(&mut self, name: &str, branches: Branches) -> Result<()> {
        branches.bodies.iter().try_for_each(|body| self.nest(body.depth))?;
        self.push(name, Action::Branch(branches));
        Ok(())
    }

    /// Notes that the open block is about to hold a body that is `depth` deep.
    fn nest(&mut self, depth: u32) -> Result<()> {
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
        let step = Step { id, label, origin, plan: None, action, twin: None };
        self.open_block().steps.push_mut(step)
    }

    pub(crate) fn open_block(&mut self) -> &mut Program {
        self.open_blocks.last_mut().expect("the main program is always open")
    }
}

fn check_scalar(tensor: &Tensor) -> Result<()> {
    if tensor.len() != 1 {
        return Err(diagnostic!(BadShape, "control needs one element, not {tensor}"));
    }
    Ok(())
}
