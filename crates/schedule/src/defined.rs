//! Finds reads of elements that nothing has written.
//!
//! Most tensors are written whole and need no detail. Where the answer depends on a branch or on
//! the rounds of a `while`, the tensor is *watched*, and the replay decides.
//!
//! For many runs the programs are walked twice. The first time each starts with nothing written, so
//! whatever it fails to find must come from an earlier run, and is *carried*. The second time each
//! starts with the carried tensors written, or perhaps written, and the rest is as for one run.

use std::collections::{BTreeMap, BTreeSet};

use ipusim_diagnostic::{Diagnostic, Diagnostics, Knob, Severity, diagnostic};
use ipusim_graph::Graph;
use ipusim_graph::internal::*;
use ipusim_region::{KEY, Pattern, TensorId, bounded, first_uncovered};
use rangemap::RangeSet;

use crate::access::{describe_element, describe_vertex};
use crate::{Access, Body, Node, Options, Purpose, SiteId, Task, Tree, Use, Work};

/// A pattern of more runs than this is kept as it is, so that the cost never follows its elements.
const MOST_RUNS_LISTED: i64 = 128;
/// Nested loops that undefine tensors are each walked twice; this bounds the doubling.
const MOST_SITES_WALKED_AGAIN: u64 = 16_000_000;

/// The serials of a tensor that are certainly written.
#[derive(Clone, Default)]
struct Written {
    all: bool,
    runs: RangeSet<i64>,
    strided: Vec<Pattern>,
    /// Whether others may be written too.
    uncertain: bool,
}

impl Written {
    fn all() -> Self {
        Self { all: true, ..Self::default() }
    }

    fn add(&mut self, serials: Pattern, slots: i64) {
        match listed_runs(&serials) {
            Some(runs) => self.runs.extend(runs),
            None if self.strided.contains(&serials) => {}
            None => self.strided.push(serials),
        }
        if self.runs.get(&0) == Some(&(0..slots)) {
            *self = Self::all();
        }
    }

    fn remove(&mut self, serials: &Pattern, slots: i64) {
        if std::mem::take(&mut self.all) {
            self.runs.insert(0..slots);
        }
        match listed_runs(serials).filter(|_| self.strided.is_empty()) {
            Some(runs) => runs.into_iter().for_each(|run| self.runs.remove(run)),
            None => *self = Self { uncertain: true, ..Self::default() },
        }
    }

    fn first_missing(&self, serials: &Pattern) -> Option<i64> {
        let bounds = serials.bounds(KEY);
        if self.all || self.runs.get(&bounds.start).is_some_and(|run| run.end >= bounds.end) {
            return None;
        }
        let runs = self
            .runs
            .overlapping(&bounds)
            .map(|run| Pattern::run([run.start], run.end - run.start));
        let is_near = |pattern: &&Pattern| {
            pattern.bounds(KEY).start < bounds.end && bounds.start < pattern.bounds(KEY).end
        };
        first_uncovered(
            serials,
            &runs.chain(self.strided.iter().filter(is_near).cloned()).collect::<Vec<_>>(),
        )
    }
}

fn listed_runs(serials: &Pattern) -> Option<Vec<std::ops::Range<i64>>> {
    let (starts, len) = (serials.run_starts(), serials.run_len());
    (starts.count() <= MOST_RUNS_LISTED).then(|| {
        let mut runs = Vec::new();
        starts.for_each(&mut |[start]| runs.push(start..start + len));
        runs
    })
}

struct Walk<'a> {
    graph: &'a Graph,
    tree: &'a Tree,
    works: &'a [Work],
    written: Vec<Written>,
    /// Whether a tensor would be taken for an input if it were read now.
    may_be_input: Vec<bool>,
    /// Those that were.
    inputs: Vec<TensorId>,
    /// For each body being walked that may not run: what the tensors that it changes were before.
    before_bodies: Vec<BTreeMap<TensorId, Written>>,
    undefined: Vec<TensorId>,
    walked_again: u64,
    watched: BTreeSet<TensorId>,
    errors: BTreeMap<TensorId, (SiteId, Diagnostic)>,
    /// The limit that ended the walk.
    over: Option<Diagnostic>,
}

/// The tensors that need more than the schedule's word.
pub(crate) struct Found {
    /// Those of which only a replay can tell whether they are written before they are read.
    pub watched: Vec<TensorId>,
    /// Those whose values last from one run to the next.
    pub carried: Vec<TensorId>,
    /// See [`Schedule::kept`](crate::Schedule::kept). They are watched too.
    pub kept: Vec<TensorId>,
}

/// Reports each tensor's first bad read. In a schedule for replay, each work is told its accesses
/// of the tensors that are watched.
pub(crate) fn check(
    graph: &Graph,
    tree: &Tree,
    works: &mut [Work],
    Options { purpose, is_lenient, .. }: Options,
    diagnostics: &mut Diagnostics,
) -> Found {
    let mut walk = Walk::new(graph, tree, works);
    let mut initial = Vec::from_iter(graph.tensors().iter().map(|def| match def.init {
        Some(_) => Written::all(),
        None => Written::default(),
    }));
    let mut carried = BTreeSet::new();
    if purpose == Purpose::ManyRuns {
        let mut first = Walk::new(graph, tree, works);
        first.programs(&vec![Written::default(); initial.len()], true);
        carried
            .extend(first.inputs.into_iter().chain(first.watched).chain(first.errors.into_keys()));
        walk.over = first.over;
        walk.allow_for_earlier_runs(&mut carried, &mut initial);
    }
    walk.programs(&initial, purpose == Purpose::Estimate);
    let Walk { mut watched, errors, over, .. } = walk;
    let mut kept = BTreeMap::from_iter(
        works.iter().flat_map(|work| &work.outputs_in_place).map(|&tensor| (tensor, 0)),
    );
    for (tensor, _) in
        works.iter().flat_map(|work| &work.footprints).filter(|(_, own)| own.written > 0)
    {
        kept.entry(*tensor).and_modify(|writers| *writers += 1);
    }
    kept.retain(|&tensor, writers| {
        *writers > 1 || graph.def(tensor).init.is_some() || purpose == Purpose::ManyRuns
    });
    watched.extend(kept.keys());
    let mut errors = Vec::from_iter(errors.into_values());
    errors.sort_by_key(|&(site, _)| site);
    let errors = errors.into_iter().map(|(_, x)| if is_lenient { forgiven(x) } else { x });
    diagnostics.extend(errors.chain(over));

    let for_replay = purpose != Purpose::Estimate;
    for ((task, _), work) in tree.tasks().iter().zip(works).filter(|_| for_replay) {
        if work.footprints.keys().any(|tensor| watched.contains(tensor)) {
            work.watched = task.accesses(graph, &|tensor, _| watched.contains(&tensor));
            work.watched.sort_by_key(|access| access.how);
        }
    }
    Found {
        watched: watched.into_iter().collect(),
        carried: carried.into_iter().collect(),
        kept: kept.into_keys().collect(),
    }
}

impl<'a> Walk<'a> {
    fn new(graph: &'a Graph, tree: &'a Tree, works: &'a [Work]) -> Self {
        Self {
            graph,
            tree,
            works,
            written: Vec::new(),
            may_be_input: Vec::new(),
            inputs: Vec::new(),
            before_bodies: Vec::new(),
            undefined: Vec::new(),
            walked_again: 0,
            watched: BTreeSet::new(),
            errors: BTreeMap::new(),
            over: None,
        }
    }

    /// Walks each program from `initial`.
    fn programs(&mut self, initial: &[Written], takes_inputs: bool) {
        for program in &self.tree.programs {
            self.written = initial.to_vec();
            self.may_be_input = vec![takes_inputs; initial.len()];
            self.block(program);
        }
    }

    /// Adds the exposed tensors to `carried`, and makes `initial` hold at the start of any run.
    fn allow_for_earlier_runs(
        &mut self,
        carried: &mut BTreeSet<TensorId>,
        initial: &mut [Written],
    ) {
        let (mut written, mut undefined) =
            (BTreeSet::<&TensorId>::new(), BTreeSet::<&TensorId>::new());
        for ((task, _), work) in self.tree.tasks().iter().zip(self.works) {
            match task {
                Task::WriteUndef(_) => undefined.extend(work.footprints.keys()),
                _ => {
                    written.extend(work.footprints.iter().filter(|x| x.1.written > 0).map(|x| x.0))
                }
            }
        }
        for ((id, def), state) in (0..).map(TensorId).zip(self.graph.tensors()).zip(initial) {
            let may_change = match state.all {
                true => undefined.contains(&id),
                false => def.is_exposed || written.contains(&id),
            };
            carried.extend(def.is_exposed.then_some(id));
            if may_change {
                *state = Written { uncertain: carried.contains(&id), ..Written::default() };
                // The host may read it at any time.
                self.watched.extend(def.is_exposed.then_some(id));
            }
        }
    }

    fn block(&mut self, block: &Body) {
        for node in &block.nodes {
            match node {
                Node::Site(site) => self.site(*site),
                Node::Repeat { times: 1, body } => self.block(body),
                Node::Repeat { body, .. } => self.rounds(body, None),
                Node::Staggered { parts, .. } => {
                    parts.iter().for_each(|(_, part)| self.block(part))
                }
                Node::While { test, body, .. } => {
                    self.site(*test);
                    self.maybe(|walk| walk.rounds(body, Some(*test)));
                }
                Node::Branch { test, bodies, .. } => {
                    self.site(*test);
                    bodies.iter().for_each(|body| self.maybe(|walk| walk.block(body)));
                }
            }
        }
    }

    /// A second round can only go wrong if the first leaves something undefined.
    fn rounds(&mut self, body: &Body, test: Option<SiteId>) {
        let earlier = self.undefined.len();
        self.block(body);
        test.into_iter().for_each(|test| self.site(test));
        let lost: Vec<TensorId> = self.undefined[earlier..]
            .iter()
            .copied()
            .filter(|id| !self.written[id.index()].all)
            .collect();
        if !lost.is_empty() {
            self.walked_again += body.len;
            if self.walked_again > MOST_SITES_WALKED_AGAIN {
                return self.watched.extend(lost);
            }
            let known = self.undefined.len();
            self.block(body);
            self.undefined.truncate(known);
        }
    }

    /// Walks steps that may not run. Afterwards only what holds either way is certain.
    fn maybe(&mut self, walk: impl FnOnce(&mut Self)) {
        let earlier = self.undefined.len();
        self.before_bodies.push(BTreeMap::new());
        walk(self);
        let undefined = BTreeSet::from_iter(self.undefined[earlier..].iter().copied());
        for (tensor, before) in self.before_bodies.pop().expect("pushed above") {
            let after = std::mem::replace(&mut self.written[tensor.index()], before);
            let written = self.change(tensor);
            if undefined.contains(&tensor) && !after.all {
                *written = Written::default();
            }
            written.uncertain = !written.all;
        }
    }

    fn site(&mut self, site: SiteId) {
        if self.over.is_none() {
            let over = bounded(|| self.follow(site)).err();
            self.over = over.map(|error| error.at(self.tree.site(site).origin.clone()));
        }
    }

    fn follow(&mut self, site: SiteId) {
        let (task, work) = (self.tree.task(site), &self.works[self.tree.site(site).task_index()]);
        let undefines = matches!(task, Task::WriteUndef(_));
        for (&tensor, footprint) in &work.footprints {
            if std::mem::take(&mut self.may_be_input[tensor.index()]) && footprint.reads {
                self.written[tensor.index()] = Written::all();
                self.inputs.push(tensor);
            }
        }
        if let Task::Handover(pairs) = task {
            for [from, to] in
                pairs.iter().map(|pair| pair.each_ref().map(|x| x.view().whole_tensor()))
            {
                let (from, to) = from.zip(to).expect("they are whole");
                // Replay does not follow a handover, so it could not settle a doubt.
                let known = Some(&self.written[from.index()]).filter(|known| !known.uncertain);
                *self.change(to) = known.cloned().unwrap_or_else(Written::all);
            }
            return;
        }
        let is_whole =
            |tensor: TensorId| work.footprints[&tensor].written >= self.graph.layout(tensor).len();
        let needs_detail = |tensor: TensorId, how| match how {
            Use::Read => !self.written[tensor.index()].all && !self.errors.contains_key(&tensor),
            Use::Write => !self.written[tensor.index()].all && !is_whole(tensor),
            Use::Undefine => !is_whole(tensor),
        };
        let any_detail = work.footprints.iter().any(|(&tensor, footprint)| {
            (footprint.reads && needs_detail(tensor, Use::Read))
                || (undefines && needs_detail(tensor, Use::Undefine))
                || (footprint.written > 0 && needs_detail(tensor, Use::Write))
        });
        let mut accesses =
            if any_detail { task.accesses(self.graph, &needs_detail) } else { Vec::new() };
        let wholes: Vec<TensorId> =
            work.footprints.keys().copied().filter(|&tensor| is_whole(tensor)).collect();

        accesses.sort_by_key(|access| access.how);
        for access in accesses {
            let slots = self.graph.layout(access.tensor).slots() as i64;
            match access.how {
                Use::Read => self.read(site, &access),
                Use::Write if self.written[access.tensor.index()].all => {}
                Use::Write => self.change(access.tensor).add(access.serials.track(KEY), slots),
                Use::Undefine => self.change(access.tensor).remove(&access.serials, slots),
            }
        }
        for tensor in wholes {
            *self.change(tensor) = if undefines { Written::default() } else { Written::all() };
        }
        if undefines {
            self.undefined.extend(work.footprints.keys());
        }
    }

    fn read(&mut self, site: SiteId, access: &Access) {
        let (tensor, written) = (access.tensor, &self.written[access.tensor.index()]);
        if self.errors.contains_key(&tensor) || self.watched.contains(&tensor) {
            return;
        }
        let Some(serial) = written.first_missing(&access.serials) else { return };
        if written.uncertain || !self.before_bodies.is_empty() {
            self.watched.insert(tensor);
        } else {
            self.errors.insert(
                tensor,
                (
                    site,
                    uninitialised_read(self.graph, self.tree, Some(site), access, serial as u64),
                ),
            );
        }
    }

    fn change(&mut self, tensor: TensorId) -> &mut Written {
        let written = &mut self.written[tensor.index()];
        if let Some(before) = self.before_bodies.last_mut() {
            before.entry(tensor).or_insert_with(|| written.clone());
        }
        written
    }
}

/// The warning that a lenient schedule gives in place of an `uninitialised_read`.
pub fn forgiven(mut error: Diagnostic) -> Diagnostic {
    (error.severity, error.help) = (Severity::Warning, None);
    error.with_note("it is 0 here unless it was written before, but could be anything on a device")
}

pub(crate) fn uninitialised_read(
    graph: &Graph,
    tree: &Tree,
    site: Option<SiteId>,
    access: &Access,
    serial: u64,
) -> Diagnostic {
    let element = describe_element(graph, access.tensor, serial);
    let Some(site) = site else {
        return diagnostic!(UninitialisedRead, "the host reads {element}, which has no value")
            .with_help("write it first, or run a program that does");
    };
    let label = &tree.site(site).label;
    let mut origin = tree.site(site).origin.as_ref();
    let error = match (tree.task(site), access.by) {
        (Task::Execute(set), Some(by)) => {
            let set = graph.compute_set(*set);
            origin = set.origin(by.0).or(origin);
            diagnostic!(
                UninitialisedRead,
                "in `{label}`, {} reads {element}, which has no value yet",
                describe_vertex(set, by)
            )
        }
        (Task::Output(_), _) => diagnostic!(
            UninitialisedRead,
            "the output `{label}` includes {element}, which has no value"
        ),
        _ => diagnostic!(UninitialisedRead, "`{label}` reads {element}, which has no value yet"),
    };
    let def = graph.def(access.tensor);
    let name = &def.name;
    let error = match def.init {
        None if def.is_exposed => {
            error.with_help(format!("write `{name}` from the host first, or give it an `init`"))
        }
        None => error.advising([Knob::input(name)], |[input]| {
            format!("write it in an earlier step, give `{name}` an `init`, or pass {input}")
        }),
        Some(_) => error.with_help(format!(
            "a `write_undef` ended the values of `{name}`: write it again first"
        )),
    };
    error.at(origin.cloned())
}
