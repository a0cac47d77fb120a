//! When each buffer needs its memory.
//!
//! Time is the position of a site in the program with its calls expanded, from 1; the start of
//! the run is 0. As in Poplar, a tensor lives or dies as a whole: it is dead before a step that
//! writes all of it, and after a `write_undef` of all of it.
//!
//! A tensor's life is a stack of *values*, one for each whole write, and a use stretches the top
//! one to the present. Two things stretch it further. If the value was written in a body that may
//! not have run, the use may find an earlier one, so they are joined. And if it was written before
//! a loop that the use is in, the next round needs it too, so it lasts to the loop's end.
//!
//! Several programs are laid end to end. That is right for any order of runs, because the tensors
//! that one run leaves to another are alive throughout, and each program writes all else that it reads.

use std::ops::RangeInclusive;

use ipusim_graph::Graph;
use ipusim_graph::internal::*;
use ipusim_region::TensorId;
use smallvec::SmallVec;

use crate::{Body, Node, SiteId, Task, TaskBuffers, Tree, Work};

pub(crate) type Time = u32;
/// The times when a buffer is alive: apart, and in order.
pub(crate) type Life = SmallVec<[RangeInclusive<Time>; 1]>;

pub(crate) struct Lives {
    /// By buffer.
    pub of: Vec<Life>,
    /// The site at each time but the first.
    pub sites: Vec<SiteId>,
}

/// The life of one value of a tensor.
#[derive(Clone)]
struct Value {
    /// Empty while nothing has been written or read since the tensor was undefined.
    alive: Option<RangeInclusive<Time>>,
    /// When the tensor's earlier value ended.
    born: Time,
    /// The end of the innermost body around that moment which may not run. A use after this may
    /// find the earlier value still there.
    certain_until: Time,
    /// When the outermost control step around that moment starts.
    outer_start: Time,
}

#[derive(Clone, Copy)]
struct Scope {
    start: Time,
    end: Time,
    loops: bool,
    may_not_run: bool,
}

struct Walk<'a> {
    graph: &'a Graph,
    tree: &'a Tree,
    works: &'a [Work],
    values: Vec<Vec<Value>>,
    scopes: Vec<Scope>,
    lives: Lives,
}

pub(crate) fn analyse(graph: &Graph, tree: &Tree, works: &[Work], carried: &[TensorId]) -> Lives {
    let tensors = graph.tensors();
    let first = |has_init: bool| Value {
        alive: has_init.then_some(0..=0),
        born: 0,
        certain_until: Time::MAX,
        outer_start: 0,
    };
    let mut walk = Walk {
        graph,
        tree,
        works,
        values: tensors.iter().map(|def| vec![first(def.init.is_some())]).collect(),
        scopes: Vec::new(),
        lives: Lives {
            of: vec![Life::new(); tensors.len() + TaskBuffers::COUNT * works.len()],
            sites: Vec::new(),
        },
    };
    tree.programs.iter().for_each(|program| walk.block(program));

    let Walk { values, mut lives, .. } = walk;
    let always = Life::from_buf([0..=lives.sites.len() as Time]);
    for ((def, values), life) in tensors.iter().zip(values).zip(&mut lives.of) {
        *life = if def.constant { always.clone() } else { joined(values) };
    }
    carried.iter().for_each(|tensor| lives.of[tensor.index()] = always.clone());
    for task in 0..works.len() {
        lives.of[TaskBuffers::new(tensors.len(), task).constants().index()] = always.clone();
    }
    lives
}

fn joined(values: Vec<Value>) -> Life {
    let mut life: Life = values.into_iter().filter_map(|value| value.alive).collect();
    life.sort_unstable_by_key(|times| *times.start());
    life.dedup_by(|next, times| {
        let joins = *next.start() <= times.end() + 1;
        if joins {
            *times = *times.start()..=*times.end().max(next.end());
        }
        joins
    });
    life
}

impl Walk<'_> {
    fn now(&self) -> Time {
        self.lives.sites.len() as Time
    }

    fn block(&mut self, block: &Body) {
        for node in &block.nodes {
            match node {
                Node::Site(site) => self.site(*site),
                Node::Repeat { times: 1, body } => self.block(body),
                Node::Repeat { body, .. } => {
                    self.within(body.len, true, false, |walk| walk.block(body))
                }
                Node::Staggered { parts, .. } => self.within(node.len(), true, false, |walk| {
                    parts.iter().for_each(|(_, part)| walk.block(part))
                }),
                Node::While { test, body, .. } => self.within(node.len(), true, false, |walk| {
                    walk.site(*test);
                    walk.within(body.len, false, true, |walk| walk.block(body));
                }),
                Node::Branch { test, bodies, .. } => {
                    self.within(node.len(), false, false, |walk| {
                        walk.site(*test);
                        bodies.iter().for_each(|body| {
                            walk.within(body.len, false, true, |walk| walk.block(body))
                        });
                    })
                }
            }
        }
    }

    fn within(&mut self, len: u64, loops: bool, may_not_run: bool, walk: impl FnOnce(&mut Self)) {
        self.scopes.push(Scope {
            start: self.now() + 1,
            end: self.now() + len as Time,
            loops,
            may_not_run,
        });
        walk(self);
        self.scopes.pop();
    }

    fn site(&mut self, site: SiteId) {
        self.lives.sites.push(site);
        let (now, task) = (self.now(), self.tree.site(site).task_index());
        let own = TaskBuffers::new(self.graph.tensors().len(), task);
        for number in 0..self.works[task].scratch.len() {
            self.lives.of[own.scratch(number).index()].push(now..=now);
        }

        let undefines = matches!(self.tree.task(site), Task::WriteUndef(_));
        for (&tensor, footprint) in &self.works[task].footprints {
            if !footprint.reads && footprint.written >= self.graph.layout(tensor).len() {
                let branch = self.scopes.iter().rfind(|scope| scope.may_not_run);
                self.values[tensor.index()].push(Value {
                    alive: (!undefines).then_some(now..=now),
                    born: now,
                    certain_until: branch.map_or(Time::MAX, |scope| scope.end),
                    outer_start: self.scopes.first().map_or(now, |scope| scope.start),
                });
            } else if !undefines {
                self.keep_alive(tensor.index(), footprint.reads);
            }
        }
    }

    fn keep_alive(&mut self, tensor: usize, reads: bool) {
        let now = self.now();
        let values = &mut self.values[tensor];
        // A value from a body that may not have run shares its memory with the one before it.
        let mut earliest = None;
        let mut end = now;
        while let Some(value) = values.pop_if(|value| value.certain_until < now) {
            earliest = Some(value.outer_start);
            end = end.max(value.alive.map_or(0, |alive| *alive.end()));
        }
        let value = values.last_mut().expect("the first value is certain throughout");
        let entered = || self.scopes.iter().filter(|scope| scope.start > value.born);
        let start = match (&value.alive, earliest) {
            (Some(alive), _) => *alive.start(),
            (None, Some(start)) => start.max(value.born),
            // It is read before anything is written, so it is an input, or is watched.
            (None, None) if reads => value.born,
            // What a branch writes in one round of a loop must last into the next.
            (None, None) if entered().any(|scope| scope.may_not_run) => {
                entered().next().map_or(now, |scope| scope.start)
            }
            (None, None) => now,
        };
        let outer_loop = entered().find(|scope| scope.loops && scope.start >= start);
        let end = outer_loop.map_or(end, |scope| end.max(scope.end));
        let alive = value.alive.clone().unwrap_or(now..=now);
        value.alive =
            Some(start.min(earliest.unwrap_or(start).max(value.born))..=end.max(*alive.end()));
    }
}
