//! The program as a tree of sites, with each loop body and function once.

use std::sync::Arc;

use ipusim_diagnostic::{Result, Span, diagnostic};
use ipusim_graph::{
    Action, ComputeSet, ComputeSetId, FunctionId, Graph, PlanNote, Program, Step, StepId, StreamId,
    Tensor,
};
use ipusim_region::Renaming;
use rustc_hash::FxHashMap;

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
    task: u32,
}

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
    /// Copies from the host.
    StreamIn(StreamId, Tensor),
    /// Copies to the host.
    StreamOut(Tensor, StreamId),
    /// Shows values on the host.
    Print(Tensor),
    /// Says that values are dead.
    WriteUndef(Tensor),
    /// Tells every tile a scalar, so that all take the same branch.
    Test(Tensor),
    /// Stands for the host's reading one of the graph's outputs, at no cost.
    Output(Tensor),
}

/// One step of a [`Block`].
#[derive(Debug)]
#[allow(missing_docs, reason = "the fields are those of the graph's actions")]
pub enum Node {
    /// Work.
    Site(SiteId),
    /// A fixed number of rounds. A call is one round of a body that is shared.
    Repeat { times: u64, body: Arc<Block> },
    /// The test, then while it passes the body and the test again.
    While { test: SiteId, body: Block, max_rounds: u64, expect: Option<u64> },
    /// The test, then the body of the value that it finds, else the last.
    Branch { test: SiteId, values: Vec<i64>, bodies: Vec<Block>, expect: Option<usize> },
}

/// Steps in order.
#[derive(Debug, Default)]
pub struct Block {
    /// The steps.
    pub nodes: Vec<Node>,
    /// Whether it holds a `while`, a branch or a vertex that is timed as it runs, at any depth.
    pub decides: bool,
    /// The sites in it, with calls expanded and loops counted once.
    pub(crate) len: u64,
}

impl Node {
    /// As [`Block::len`].
    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Site(_) => 1,
            Self::Repeat { body, .. } => body.len,
            Self::While { body, .. } => 1 + body.len,
            Self::Branch { bodies, .. } => 1 + bodies.iter().map(|body| body.len).sum::<u64>(),
        }
    }
}

/// A whole program. It ends with a site for each of the graph's outputs.
#[derive(Debug, Default)]
pub struct Tree {
    main: Block,
    sites: Vec<Site>,
    /// Each with the first site that does it.
    tasks: Vec<(Task, SiteId)>,
    /// For a task that repeats an earlier one on tensors of the same layouts: that one, and how.
    pub(crate) twins: FxHashMap<usize, (usize, Arc<Renaming>)>,
}

impl Tree {
    pub(crate) fn new(graph: &Graph) -> Result<Self> {
        let mut builder = Builder {
            graph,
            tree: Self::default(),
            sets: FxHashMap::default(),
            steps: FxHashMap::default(),
            functions: FxHashMap::default(),
        };
        let mut main = builder.block(graph.program())?;
        for output in graph.outputs() {
            let task = builder.task(Task::Output(output.tensor.clone()));
            main.nodes.push(Node::Site(builder.site(&output.name, &output.origin, task)));
            main.len += 1;
        }
        Ok(Self { main, ..builder.tree })
    }

    /// The main program.
    pub fn main(&self) -> &Block {
        &self.main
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
    steps: FxHashMap<StepId, usize>,
    functions: FxHashMap<FunctionId, Arc<Block>>,
}

fn has_counted(set: &ComputeSet) -> bool {
    !set.costings().counted.is_empty()
}

impl Builder<'_> {
    fn block(&mut self, program: &Program) -> Result<Block> {
        let mut block = Block::default();
        for step in program.steps() {
            let Some(node) = self.node(step)? else { continue };
            block.len += node.len();
            if block.len > MAX_EXPANDED_STEPS {
                return Err(diagnostic!(
                    Limit,
                    "with its calls expanded, the program has more than {MAX_EXPANDED_STEPS} steps"
                )
                .with_help("a `repeat` counts once, however many its rounds")
                .at(step.origin.clone()));
            }
            block.decides |= match &node {
                Node::Site(site) => matches!(self.tree.task(*site), Task::Execute(set)
                    if self.graph.given_compute_set(*set).is_some_and(has_counted)),
                Node::Repeat { body, .. } => body.decides,
                Node::While { .. } | Node::Branch { .. } => true,
            };
            block.nodes.push(node);
        }
        Ok(block)
    }

    /// `None` for a step that can do nothing.
    fn node(&mut self, step: &Step) -> Result<Option<Node>> {
        let repeat =
            |times, body: Arc<Block>| (body.len > 0).then_some(Node::Repeat { times, body });
        let task = match &step.action {
            Action::Repeat { times: 0, .. } => return Ok(None),
            Action::Repeat { times, body } => {
                return Ok(repeat(*times, Arc::new(self.block(body)?)));
            }
            Action::Call(function) => return Ok(repeat(1, self.function(*function)?)),
            &Action::While { ref cond, ref body, max_rounds, expect } => {
                let test = self.test(step, cond);
                return Ok(Some(Node::While { test, body: self.block(body)?, max_rounds, expect }));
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
            Action::WriteUndef(tensor) => self.task(Task::WriteUndef(tensor.clone())),
            Action::Print(tensor) => self.task(Task::Print(tensor.clone())),
        };
        self.note_twin(step, task as usize);
        let site = self.site(&step.label, &step.origin, task);
        self.tree.sites[site.index()].plan.clone_from(&step.plan);
        Ok(Some(Node::Site(site)))
    }

    fn note_twin(&mut self, step: &Step, task: usize) {
        self.steps.insert(step.id, task);
        let Some(twin) = &step.twin else { return };
        // A tensor that the op left unmapped may have been given another layout since.
        let mut pairs = twin.renaming.pairs().iter();
        if let Some(&original) = self.steps.get(&twin.of).filter(|&&original| original < task)
            && pairs.all(|&(one, other)| self.graph.layout(one) == self.graph.layout(other))
        {
            self.tree.twins.insert(task, (original, twin.renaming.clone()));
        }
    }

    fn function(&mut self, function: FunctionId) -> Result<Arc<Block>> {
        if !self.functions.contains_key(&function) {
            let body = self.block(self.graph.function_body(function))?;
            self.functions.insert(function, Arc::new(body));
        }
        Ok(self.functions[&function].clone())
    }

    fn test(&mut self, step: &Step, scalar: &Tensor) -> SiteId {
        let task = self.task(Task::Test(scalar.clone()));
        self.site(&step.label, &step.origin, task)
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
            task,
        });
        SiteId(self.tree.sites.len() as u32 - 1)
    }
}
