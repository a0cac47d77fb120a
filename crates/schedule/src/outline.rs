//! Lets equal ops share their exchange code and vertex state, where that pays.
//!
//! The steps of the first become a function that works on buffers of its own. Each op then hands its
//! operands over to those, runs the function, and takes its results back. That trades cycles for
//! memory. It pays if the share of a tile that it frees is `LEAST_GAIN` times the share of the
//! cycles that it adds, both counted with every loop's body once.

use std::sync::Arc;

use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Occurrence, Outline, StepId, Tensor};
use ipusim_machine::{Bytes, Cycles};
use ipusim_region::{Renaming, TensorId};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::lower::Context;
use crate::work::Load;
use crate::{Options, Task, Tree, Work};

const LEAST_GAIN: f64 = 2.0;
/// Two pointers and a count, for each block that is handed over.
const STATE_PER_BLOCK: Bytes = Bytes(12);

/// How a tree differs from its graph's steps.
#[derive(Default)]
pub(crate) struct Calls {
    /// The task that a step runs in place of its own.
    pub shared: FxHashMap<StepId, usize>,
    /// The number of the handover before a step, and of that after one.
    pub before: FxHashMap<StepId, usize>,
    pub after: FxHashMap<StepId, usize>,
    pub handovers: Vec<Vec<[Tensor; 2]>>,
    /// The task of the first of those.
    pub first_task: usize,
}

/// An op whose steps are all in the tree.
struct Function {
    outline: Outline,
    /// Those of each occurrence.
    tasks: Vec<Vec<usize>>,
    /// What is handed to it, and what is taken back.
    handed: [Vec<TensorId>; 2],
}

/// Changes the tree and its works, and adds to the graph what they then need. Gives the bytes that
/// the ops which it leaves as they are would save on the mean tile.
pub(crate) fn share(
    graph: &mut Graph,
    (tree, works): (&mut Tree, &mut Vec<Work>),
    outlines: Vec<Outline>,
    options: Options,
) -> Result<Bytes> {
    let mut functions =
        Vec::from_iter(outlines.into_iter().filter_map(|x| Function::new(graph, tree, works, x)));
    let mut unshared = 0.0;
    if !functions.is_empty() {
        let cycles = cycles_of_a_chip(graph, works).0.max(1) as f64;
        let least_gain = if graph.fit().outlines_all { 0.0 } else { LEAST_GAIN };
        functions.retain(|function| {
            let (saved, added) = function.trade(graph, works, options);
            let pays = saved / graph.machine().bytes_per_tile().0 as f64
                > least_gain * added.0 as f64 / cycles;
            unshared += if pays { 0.0 } else { saved / chips_in_use(graph) as f64 };
            pays
        });
    }
    if functions.is_empty() {
        return Ok(Bytes(unshared as u64));
    }
    let mut calls = Calls { first_task: works.len(), ..Calls::default() };
    // Each handover that is not the first of its kind, with that one.
    let mut twins = FxHashMap::default();
    functions.iter().for_each(|function| function.call(graph, tree, &mut calls, &mut twins));
    *tree = Tree::new(graph, options.purpose, &calls)?;

    for Function { outline, tasks, .. } in &functions {
        for &task in &tasks[0] {
            let own = &mut tree.tasks[task].0;
            *own = renamed(graph, own, &outline.buffers)?;
        }
        for (occurrence, tasks) in outline.occurrences.iter().zip(tasks).skip(1) {
            outline.temporaries.iter().for_each(|&id| graph.discard(occurrence.renaming.of(id)));
            for &task in tasks {
                (tree.tasks[task].0, works[task]) = (Task::Handover(Vec::new()), Work::default());
            }
        }
    }
    let context = Context::new(graph, tree, options);
    for Function { outline, tasks, .. } in &functions {
        for &task in &tasks[0] {
            works[task] = context.twin_of(&works[task], [task; 2], &outline.buffers);
        }
    }
    let handovers = (calls.first_task..tree.tasks.len()).into_par_iter();
    works.par_extend(handovers.map(|task| match twins.contains_key(&task) {
        true => Work::default(),
        false => context.lower(task).0,
    }));
    for (task, (first, renaming)) in twins {
        works[task] = context.twin_of(&works[first], [first, task], &renaming);
    }
    Ok(Bytes(unshared as u64))
}

impl Function {
    fn new(graph: &Graph, tree: &Tree, works: &[Work], mut outline: Outline) -> Option<Self> {
        let tasks_of = |occurrence: &Occurrence| {
            let mut tasks = Vec::from_iter(
                occurrence.steps.iter().filter_map(|x| tree.task_of.get(x).copied()),
            );
            let mut seen = rustc_hash::FxHashSet::default();
            tasks.retain(|&task| seen.insert(task));
            tasks
        };
        // An op in a program that never runs has none.
        let first = Some(tasks_of(&outline.occurrences[0])).filter(|tasks| !tasks.is_empty())?;
        outline.occurrences.retain(|occurrence| tasks_of(occurrence).len() == first.len());
        let mut handed = [Vec::new(), Vec::new()];
        for &(id, _) in outline.buffers.pairs() {
            let uses = Vec::from_iter(
                first.iter().filter_map(|&task| Some((task, works[task].footprints.get(&id)?))),
            );
            if uses.iter().any(|&(task, _)| matches!(tree.tasks[task].0, Task::WriteUndef(_))) {
                return None;
            }
            let is_needed =
                uses.first().is_some_and(|(_, x)| x.reads || x.written < graph.layout(id).len());
            handed[0].extend((is_needed && !outline.results.contains(&id)).then_some(id));
            handed[1].extend(uses.iter().any(|(_, x)| x.written > 0).then_some(id));
        }
        let tasks = Vec::from_iter(outline.occurrences.iter().map(tasks_of));
        (tasks.len() > 1).then_some(Self { outline, tasks, handed })
    }

    /// The bytes that sharing would save on the mean tile of a chip, and the cycles that it would add.
    fn trade(&self, graph: &Graph, works: &[Work], options: Options) -> (f64, Cycles) {
        let (machine, times) = (graph.machine(), self.tasks.len() as u64);
        let held = self.tasks[0].iter().flat_map(|&task| works[task].resident.iter());
        let code: Bytes = held.map(|(_, own)| own.exchange_code + own.vertex_state).sum();
        let (mut state, mut cycles) = (Bytes::ZERO, 0);
        for &id in self.handed.iter().flatten() {
            let (blocks, size) = (graph.layout(id).blocks(), graph.def(id).dtype.size());
            let fullest = blocks.iter().map(|&(_, slots)| slots * size).max().unwrap_or(0);
            let workers = u64::from(machine.workers());
            state += STATE_PER_BLOCK * blocks.len() as u64;
            cycles += workers * (options.copy.worker_cycles)(1, fullest.div_ceil(workers), 8);
        }
        let saved = (code * (times - 1) - state * times).0 as f64;
        (saved / f64::from(machine.tiles_per_ipu()), Cycles(cycles * times))
    }

    /// Has every occurrence run the first's tasks, between two handovers.
    fn call(
        &self,
        graph: &Graph,
        tree: &Tree,
        calls: &mut Calls,
        twins: &mut FxHashMap<usize, (usize, Arc<Renaming>)>,
    ) {
        let Outline { occurrences, buffers, .. } = &self.outline;
        let mut firsts = [None; 2];
        for Occurrence { renaming, ends, steps } in occurrences {
            let pairs = steps.iter().zip(&occurrences[0].steps);
            calls
                .shared
                .extend(pairs.filter_map(|(own, first)| Some((*own, *tree.task_of.get(first)?))));
            for way in (0..2).filter(|&way| !self.handed[way].is_empty()) {
                let pair = |&id: &TensorId| {
                    let mut pair = [renaming.of(id), buffers.of(id)].map(|id| graph.whole(id));
                    pair.rotate_left(way);
                    pair
                };
                let number = calls.handovers.len();
                calls.handovers.push(self.handed[way].iter().map(pair).collect());
                if way == 0 { &mut calls.before } else { &mut calls.after }
                    .insert(ends[way], number);
                let task = calls.first_task + number;
                match firsts[way] {
                    Some(first) => drop(twins.insert(task, (first, renaming.clone()))),
                    None => firsts[way] = Some(task),
                }
            }
        }
    }
}

/// Roughly what the mean chip in use takes.
fn cycles_of_a_chip(graph: &Graph, works: &[Work]) -> Cycles {
    let longest = |load: &Load| match load {
        Load::All(_, cycles) => *cycles,
        Load::Some(loads) => loads.iter().map(|&(_, cycles)| cycles).max().unwrap_or_default(),
    };
    let phases = works.par_iter().flat_map_iter(|work| &work.phases);
    let all = phases.map(|phase| longest(&phase.load)).reduce(Cycles::default, |a, b| a + b);
    Cycles(all.0 / chips_in_use(graph))
}

fn chips_in_use(graph: &Graph) -> u64 {
    graph.pipeline().map_or(1, |pipeline| pipeline.stages.len() as u64)
}

/// One of an op's tasks, on other tensors.
fn renamed(graph: &mut Graph, task: &Task, renaming: &Arc<Renaming>) -> Result<Task> {
    Ok(match task {
        Task::Execute(set) => Task::Execute(graph.add_twin(*set, renaming.clone())?),
        Task::Copy(from, to, sources) => {
            Task::Copy(from.renamed(renaming), to.renamed(renaming), sources.clone())
        }
        Task::WriteUndef(tensor) => Task::WriteUndef(tensor.renamed(renaming)),
        Task::Reserve(tensor) => Task::Reserve(tensor.renamed(renaming)),
        _ => unreachable!("only plain steps are repeated"),
    })
}
