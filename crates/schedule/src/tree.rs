//! The program as a tree of sites, with each loop body and function once.

use std::ops::Range;
use std::sync::Arc;

use ipusim_diagnostic::{Diagnostic, Result, Span, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{
    Action, ComputeSetId, Directive, FunctionId, Graph, Layer, OutputSource, PlanNote, Program,
    RemoteCopy, Step, StepId, StreamId, Tensor, Twin,
};
use ipusim_region::Renaming;
use rustc_hash::FxHashMap;

use crate::outline::Calls;
use crate::work::Ipus;
use crate::{Loop, Purpose};

/// The most steps in a program once each call is replaced by its function. Loops count once.
const MAX_EXPANDED_STEPS: u64 = 4_000_000;

/// A place in the program where work is done.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct SiteId(u32);

impl SiteId {
    /// Its place in a table of sites, which are in program order.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A step that is not control, or the test of a control step.
#[derive(Debug)]
pub struct Site {
    /// What results call it.
    pub label: String,
    /// The text behind it.
    pub origin: Option<Span>,
    /// The plan that an op chose, if this site carries it out.
    pub plan: Option<Arc<PlanNote>>,
    /// What it is a part of. The reading of an output is part of nothing.
    pub(crate) layer: Option<Arc<Layer>>,
    /// The innermost loop round it. For a function, that is the one round its first call.
    pub(crate) within: Option<LoopId>,
    task: u32,
}

/// A loop's place in [`Timing::loops`](crate::Timing::loops).
pub type LoopId = usize;

impl Site {
    pub(crate) fn task_index(&self) -> usize {
        self.task as usize
    }
}

/// What a site does. Sites that execute one compute set share a task.
#[derive(Clone, Debug)]
pub enum Task {
    /// Runs a compute set.
    Execute(ComputeSetId),
    /// Copies the first to the second: within each replica, or from the replica that is named for each.
    Copy(Tensor, Tensor, Option<Vec<Option<u32>>>),
    /// Copies whole tensors to others of their layouts, to or from the buffers of shared code.
    Handover(Vec<[Tensor; 2]>),
    /// Copies from the host.
    StreamIn(StreamId, Tensor),
    /// Copies to the host.
    StreamOut(Tensor, StreamId),
    /// Copies to or from a remote buffer.
    Remote(RemoteCopy),
    /// Shows values on the host.
    Print(Tensor),
    /// Says that values are dead.
    WriteUndef(Tensor),
    /// Says that elements are alive, with any values.
    Reserve(Tensor),
    /// Acts on the tiles' clocks or registers.
    Directive(Directive),
    /// Tells every tile a scalar, so that all take the same branch.
    Test(Tensor),
    /// Stands for the host's reading one of the graph's outputs, at no cost.
    Output(Tensor),
}

/// One step of a [`Body`].
#[derive(Debug)]
#[allow(missing_docs, reason = "the fields are those of the graph's actions")]
pub enum Node {
    /// Work.
    Site(SiteId),
    /// A fixed number of rounds. A call is one round of a body that is shared.
    Repeat { times: u64, body: Arc<Body> },
    /// A loop whose parts each run in their own rounds.
    Staggered { rounds: u64, parts: Vec<(Range<u64>, Body)>, of_loop: LoopId },
    /// The test, then while it passes the body and the test again.
    While { test: SiteId, body: Body, max_rounds: u64, expect: Option<u64> },
    /// The test, then the body of the value that it finds, else the last.
    Branch { test: SiteId, values: Vec<i64>, bodies: Vec<Body>, expect: Option<usize> },
}

/// Steps in order.
#[derive(Debug, Default)]
pub struct Body {
    /// The steps.
    pub nodes: Vec<Node>,
    /// Whether it holds a `while`, a branch or a vertex that is timed as it runs, at any depth.
    pub decides: bool,
    /// The sites in it, with calls expanded and loops counted once.
    pub(crate) len: u64,
    /// The loop whose body it is.
    pub(crate) of_loop: Option<LoopId>,
}

impl Node {
    /// The bodies directly inside it.
    pub(crate) fn bodies(&self) -> Vec<&Body> {
        match self {
            Self::Site(_) => Vec::new(),
            Self::Repeat { body, .. } => vec![body],
            Self::Staggered { parts, .. } => parts.iter().map(|(_, part)| part).collect(),
            Self::While { body, .. } => vec![body],
            Self::Branch { bodies, .. } => bodies.iter().collect(),
        }
    }

    /// The site that it is, or that is its test.
    pub(crate) fn site(&self) -> Option<SiteId> {
        match *self {
            Self::Site(site) | Self::While { test: site, .. } | Self::Branch { test: site, .. } => {
                Some(site)
            }
            Self::Repeat { .. } | Self::Staggered { .. } => None,
        }
    }

    /// As [`Body::len`].
    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Site(_) => 1,
            Self::Repeat { body, .. } => body.len,
            Self::Staggered { parts, .. } => parts.iter().map(|(_, part)| part.len).sum(),
            Self::While { body, .. } => 1 + body.len,
            Self::Branch { bodies, .. } => 1 + bodies.iter().map(|body| body.len).sum::<u64>(),
        }
    }
}

/// A program's place among those of its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProgramId(pub usize);

impl ProgramId {
    /// The program that a graph's own steps make up.
    pub const MAIN: Self = Self(0);
}

/// The programs. The main one ends with a site for each of the graph's outputs.
#[derive(Debug, Default)]
pub struct Tree {
    /// The entry points are left out unless the schedule is for many runs.
    pub(crate) programs: Vec<Body>,
    sites: Vec<Site>,
    /// Each loop, with no figures yet.
    pub(crate) loops: Vec<Loop>,
    /// Each with the first site that does it.
    pub(crate) tasks: Vec<(Task, SiteId)>,
    /// The task of each step that does work.
    pub(crate) task_of: FxHashMap<StepId, usize>,
    /// For each test, the chips that its bodies use, unless the graph has only one.
    pub(crate) tested: FxHashMap<usize, Ipus>,
    /// For a task that repeats another on tensors of the same layouts: that one, and how.
    pub(crate) twins: FxHashMap<usize, (usize, Arc<Renaming>)>,
}

impl Tree {
    /// `calls` leave every task its number, and add theirs after the rest.
    pub(crate) fn new(graph: &Graph, purpose: Purpose, calls: &Calls) -> Result<Self> {
        let mut builder = Builder {
            graph,
            tree: Self::default(),
            sets: FxHashMap::default(),
            calls,
            handovers: Vec::new(),
            twins: Vec::new(),
            functions: FxHashMap::default(),
            within: None,
        };
        let mut main = builder.block(graph.program())?;
        for output in graph.outputs() {
            let OutputSource::Tensor(tensor) = &output.source else { continue };
            let task = builder.task(Task::Output(tensor.clone()));
            main.nodes.push(Node::Site(builder.site(&output.name, &output.origin, task)));
            main.len += 1;
        }
        let mut steps = main.len;
        let mut programs = vec![main];
        for (_, body) in graph.programs().skip(1).filter(|_| purpose == Purpose::ManyRuns) {
            steps += programs.push_mut(builder.block(body)?).len;
            if steps > MAX_EXPANDED_STEPS {
                return Err(too_many_steps());
            }
        }
        Ok(Self { programs, ..builder.finish() })
    }

    /// A program.
    pub fn program(&self, program: ProgramId) -> &Body {
        &self.programs[program.0]
    }

    /// Every site, in program order.
    pub fn sites(&self) -> impl ExactSizeIterator<Item = SiteId> + use<> {
        (0..self.sites.len() as u32).map(SiteId)
    }

    /// A site.
    pub fn site(&self, site: SiteId) -> &Site {
        &self.sites[site.index()]
    }

    /// What a site does.
    pub fn task(&self, site: SiteId) -> &Task {
        &self.tasks[self.site(site).task_index()].0
    }

    pub(crate) fn tasks(&self) -> &[(Task, SiteId)] {
        &self.tasks
    }
}

struct Builder<'a> {
    graph: &'a Graph,
    tree: Tree,
    sets: FxHashMap<ComputeSetId, u32>,
    calls: &'a Calls,
    /// The number and the site of each handover.
    handovers: Vec<(usize, SiteId)>,
    twins: Vec<(usize, Twin)>,
    functions: FxHashMap<FunctionId, Arc<Body>>,
    within: Option<LoopId>,
}

fn too_many_steps() -> Diagnostic {
    diagnostic!(
        Limit,
        "with its calls expanded, the program has more than {MAX_EXPANDED_STEPS} steps"
    )
    .with_help("a `repeat` counts once, however many its rounds")
}

impl Builder<'_> {
    fn block(&mut self, program: &Program) -> Result<Body> {
        let mut block = Body::default();
        for step in program.steps() {
            let before = self.handover(step, &self.calls.before, "call");
            let (own, after) = (self.node(step)?, self.handover(step, &self.calls.after, "return"));
            for node in [before, own, after].into_iter().flatten() {
                block.len += node.len();
                if block.len > MAX_EXPANDED_STEPS {
                    return Err(too_many_steps().at(step.origin.clone()));
                }
                block.decides |= match &node {
                    Node::Site(site) => self.is_timed_as_it_runs(*site),
                    Node::While { .. } | Node::Branch { .. } => true,
                    _ => node.bodies().iter().any(|body| body.decides),
                };
                block.nodes.push(node);
            }
        }
        Ok(block)
    }

    fn is_timed_as_it_runs(&self, site: SiteId) -> bool {
        matches!(self.tree.tasks.get(self.tree.site(site).task_index()), Some((Task::Execute(set), _))
            if self.graph.given_compute_set(*set).is_some_and(|set| set.costings().are_open()))
    }

    fn handover(
        &mut self,
        step: &Step,
        all: &FxHashMap<StepId, usize>,
        name: &str,
    ) -> Option<Node> {
        let number = *all.get(&step.id)?;
        let site = self.site_of(step, (self.calls.first_task + number) as u32);
        let own = &mut self.tree.sites[site.index()];
        (own.label, own.plan) = (format!("{}/{name}", step.layer.name), None);
        self.handovers.push((number, site));
        Some(Node::Site(site))
    }

    fn finish(mut self) -> Tree {
        self.handovers.sort_unstable();
        // A block may stand in two places.
        self.handovers.dedup_by_key(|&mut (number, _)| number);
        let handovers = self.calls.handovers.iter().cloned().map(Task::Handover);
        self.tree.tasks.extend(handovers.zip(self.handovers.into_iter().map(|(_, site)| site)));
        // A tensor that the op left unmapped may have been given another layout since.
        let lie_alike = |renaming: &Renaming| {
            renaming.pairs().iter().all(|&(one, other)| {
                let [one, other] = [one, other].map(|tensor| &**self.graph.layout(tensor));
                if renaming.shift() == 0 {
                    one == other
                } else {
                    one.shifted(renaming.shift()) == *other
                }
            })
        };
        let mut known = FxHashMap::default();
        for (task, Twin { of, renaming }) in self.twins {
            if let Some(&original) =
                self.tree.task_of.get(&of).filter(|&&original| original != task)
                && *known.entry(Arc::as_ptr(&renaming)).or_insert_with(|| lie_alike(&renaming))
            {
                self.tree.twins.insert(task, (original, renaming));
            }
        }
        self.tree
    }

    /// `None` for a step that can do nothing.
    fn node(&mut self, step: &Step) -> Result<Option<Node>> {
        let repeat =
            |times, body: Arc<Body>| (body.len > 0).then_some(Node::Repeat { times, body });
        let task = match &step.action {
            Action::Repeat { times: 0, .. } => return Ok(None),
            Action::Repeat { times, body } => {
                let body = self.in_loop(step, |this| this.loop_body(body))?;
                return Ok(repeat(*times, Arc::new(body)));
            }
            &Action::Staggered { rounds, ref parts } => {
                let of_loop = self.tree.loops.len();
                let parts = self.in_loop(step, |this| {
                    let each = parts.iter().map(|(own, part)| Ok((own.clone(), this.block(part)?)));
                    each.collect::<Result<_>>()
                })?;
                return Ok(Some(Node::Staggered { rounds, parts, of_loop }).filter(|x| x.len() > 0));
            }
            Action::Call(function) => return Ok(repeat(1, self.function(*function)?)),
            &Action::While { ref cond, ref body, max_rounds, expect } => {
                let (test, body) =
                    self.in_loop(step, |this| (this.test(step, cond), this.loop_body(body)));
                return Ok(Some(Node::While { test, body: body?, max_rounds, expect }));
            }
            Action::Branch(branches) => {
                let test = self.test(step, &branches.on);
                let bodies =
                    branches.bodies.iter().map(|body| self.block(body)).collect::<Result<_>>()?;
                return Ok(Some(Node::Branch {
                    test,
                    values: branches.values.clone(),
                    bodies,
                    expect: branches.expect,
                }));
            }
            Action::Execute(set) if self.graph.least_vertices(*set) == 0 => return Ok(None),
            Action::Execute(set) => self.sets.get(set).copied().unwrap_or_else(|| {
                let task = self.task(Task::Execute(*set));
                self.sets.insert(*set, task);
                task
            }),
            Action::Copy { from, to } => self.task(Task::Copy(from.clone(), to.clone(), None)),
            Action::ReplicaCopy { from, to, sources } => {
                self.task(Task::Copy(from.clone(), to.clone(), Some(sources.clone())))
            }
            Action::StreamIn { stream, to } => self.task(Task::StreamIn(*stream, to.clone())),
            Action::StreamOut { from, stream } => self.task(Task::StreamOut(from.clone(), *stream)),
            Action::Remote(copy) => self.task(Task::Remote(copy.clone())),
            Action::WriteUndef(tensor) => self.task(Task::WriteUndef(tensor.clone())),
            Action::Reserve(tensor) => self.task(Task::Reserve(tensor.clone())),
            Action::Directive(directive) => self.task(Task::Directive(directive.clone())),
            Action::Print(tensor) => self.task(Task::Print(tensor.clone())),
        };
        self.tree.task_of.insert(step.id, task as usize);
        self.twins.extend(step.twin.clone().map(|twin| (task as usize, twin)));
        let task = self.calls.shared.get(&step.id).map_or(task, |&shared| shared as u32);
        Ok(Some(Node::Site(self.site_of(step, task))))
    }

    /// Builds what is inside the loop that `step` is.
    fn in_loop<T>(&mut self, step: &Step, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.within.replace(self.tree.loops.len());
        self.tree.loops.push(Loop::new(step.label.clone(), step.layer.clone(), outer));
        let built = build(self);
        self.within = outer;
        built
    }

    fn loop_body(&mut self, program: &Program) -> Result<Body> {
        Ok(Body { of_loop: self.within, ..self.block(program)? })
    }

    fn function(&mut self, function: FunctionId) -> Result<Arc<Body>> {
        if !self.functions.contains_key(&function) {
            let body = self.block(self.graph.function_body(function))?;
            self.functions.insert(function, Arc::new(body));
        }
        Ok(self.functions[&function].clone())
    }

    fn test(&mut self, step: &Step, scalar: &Tensor) -> SiteId {
        let task = self.task(Task::Test(scalar.clone()));
        self.site_of(step, task)
    }

    fn site_of(&mut self, step: &Step, task: u32) -> SiteId {
        let id = self.site(&step.label, &step.origin, task);
        let site = &mut self.tree.sites[id.index()];
        (site.plan, site.layer) = (step.plan.clone(), Some(step.layer.clone()));
        id
    }

    /// Adds a task for the site that comes next.
    fn task(&mut self, task: Task) -> u32 {
        self.tree.tasks.push((task, SiteId(self.tree.sites.len() as u32)));
        self.tree.tasks.len() as u32 - 1
    }

    fn site(&mut self, label: &str, origin: &Option<Span>, task: u32) -> SiteId {
        self.tree.sites.push(Site {
            label: label.to_owned(),
            origin: origin.clone(),
            plan: None,
            layer: None,
            within: self.within,
            task,
        });
        SiteId(self.tree.sites.len() as u32 - 1)
    }
}
