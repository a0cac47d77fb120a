//! The workers of one vertex, side by side.
//!
//! Each has a clock: the slots that it has issued. Workers can only tell each other something
//! through volatile or atomic accesses and through variables, so only there does the order matter.
//! A worker that comes to such a place stops until no other's clock is behind its own. The order
//! then depends on the code and its inputs alone, and never on the host.
//!
//! Workers that all poll would stop for each other at every load. So a worker that reads may run
//! ahead of others that read, by a share of the time since anything was written.
#![allow(unsafe_code)]

use std::cell::RefCell;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use ipusim_vertex::{Counts, Fault, Listing, Turn};

use super::call::Call;

/// Far more than a tile has. Only the pages that are used take memory.
const STACK_BYTES: usize = 8 << 20;
/// That share is one part in this many.
const POLLING_SLACK: u64 = 16;

thread_local! {
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

/// A place where a worker may have to wait. The same as in `ipusim/runtime.cpp`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum Meeting {
    /// A volatile or atomic load.
    Read,
    /// A volatile or atomic store.
    Write,
    /// An atomic update or a barrier, which is both.
    Update,
    /// Any other use of a variable that is written somewhere.
    Plain,
    /// A block of code from g++, of which nothing more is known.
    Block,
}

/// The code that a class may run.
#[derive(Clone, Copy)]
pub(super) struct Priced {
    pub listing: &'static Listing,
    pub blocks: &'static [u32],
}

pub(super) struct Worker {
    pub call: Call,
    /// Its number on the tile.
    number: u32,
    /// As it last stopped; `None` once it has ended.
    clock: Option<u64>,
    is_reading: bool,
    waited_for: u32,
    /// Whether its next turn, or the one that it is in, starts with a signal.
    signals: bool,
    readings: u64,
    yielder: *const Yielder<(), ()>,
}

pub(super) struct Crew {
    pub workers: Vec<Worker>,
    pub tile_workers: u32,
    /// `None` for code from g++, whose clock counts blocks.
    priced: Option<Priced>,
    running: usize,
    turns: u32,
    last_write: u64,
    /// Whether the running worker has stopped just before a signal.
    will_signal: bool,
    /// Whether a [`Meeting::Block`] may be a signal, or a wait for one.
    pub may_wait_anywhere: bool,
}

impl Crew {
    /// Each call comes with its worker's number on the tile.
    pub fn new(
        calls: impl Iterator<Item = (u32, Call)>,
        tile_workers: u32,
        priced: Option<Priced>,
    ) -> Self {
        let workers = calls.map(|(number, call)| Worker {
            call,
            number,
            clock: Some(0),
            is_reading: false,
            waited_for: 0,
            signals: false,
            readings: 0,
            yielder: std::ptr::null(),
        });
        Self {
            workers: workers.collect(),
            tile_workers,
            priced,
            running: 0,
            turns: 0,
            last_write: 0,
            will_signal: false,
            may_wait_anywhere: false,
        }
    }

    pub fn running_worker(&self) -> u32 {
        self.workers[self.running].number
    }

    fn runs(&self, worker: usize) -> impl Iterator<Item = (u32, u64)> {
        let counters = self.workers[worker].call.counters;
        let blocks = self.priced.map_or(&[][..], |priced| priced.blocks);
        // SAFETY: a call has a counter for every block of the listing.
        blocks.iter().map(move |&block| (block, unsafe { *counters.add(block as usize) }))
    }

    /// What a worker has run.
    pub fn counts(&self, worker: usize) -> Counts {
        self.runs(worker).filter(|&(_, runs)| runs > 0).collect()
    }

    /// The slots that a worker has issued.
    pub fn slots(&self, worker: usize) -> u64 {
        let Some(Priced { listing, .. }) = self.priced else {
            return self.workers[worker].call.passes + self.workers[worker].readings;
        };
        self.runs(worker).map(|(block, runs)| listing.blocks[block as usize].slots * runs).sum()
    }

    /// The tile cycles since the vertex began, as the running worker sees them.
    pub fn read_clock(&mut self) -> u64 {
        self.workers[self.running].readings += 1;
        self.slots(self.running) * u64::from(self.tile_workers) + u64::from(self.running_worker())
    }

    /// Whether the running worker's turn ends here: to let another go first, or so that what it
    /// wrote before a signal is told from what it writes after.
    fn must_stop(&mut self, meeting: Meeting, later: u32) -> bool {
        // A block is counted as it starts, and each of its later meetings takes a slot at least.
        let (own, is_reading) = (self.running, meeting == Meeting::Read);
        let now = self.slots(own).saturating_sub(later.into());
        self.will_signal = matches!(meeting, Meeting::Write | Meeting::Update);
        (self.workers[own].clock, self.workers[own].is_reading) = (Some(now), is_reading);
        let slack =
            if is_reading { now.saturating_sub(self.last_write) / POLLING_SLACK } else { 0 };
        self.will_signal
            || self.workers.iter().enumerate().any(|(other, Worker { clock, is_reading, .. })| {
                clock.is_some_and(|clock| {
                    (clock + slack * u64::from(*is_reading), other) < (now, own)
                })
            })
    }

    /// Returns when it is the running worker's turn to go on. Its block has `later` meetings more.
    ///
    /// # Safety
    /// It must be called by that worker within [`Crew::run`], with no reference to the crew alive.
    pub unsafe fn meet(crew: *mut Self, meeting: Meeting, later: u32) {
        // SAFETY: the caller's promise. The yielder lasts as long as the worker's coroutine.
        let crew = unsafe {
            if (*crew).must_stop(meeting, later) {
                let yielder = (&(*crew).workers)[(*crew).running].yielder;
                (*yielder).suspend(());
            }
            &mut *crew
        };
        let own = &mut crew.workers[crew.running];
        let may_be_either = meeting == Meeting::Block && crew.may_wait_anywhere;
        if may_be_either || matches!(meeting, Meeting::Read | Meeting::Update) {
            own.waited_for = crew.turns;
        }
        if !matches!(meeting, Meeting::Read | Meeting::Block) {
            crew.last_write = own.clock.unwrap_or(0);
        }
    }

    /// Runs every worker to its end with `start`, or until `ended` refuses a turn.
    ///
    /// # Safety
    /// `crew` must be valid, and be used meanwhile only by its workers and by `ended`. `start` must
    /// be safe to call with each of their calls.
    pub unsafe fn run(
        crew: *mut Self,
        start: unsafe extern "C" fn(*mut Call),
        mut ended: impl FnMut(Turn) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        // SAFETY: the caller's promise, and no worker is running.
        let workers = unsafe { (*crew).workers.iter_mut() };
        let mut threads = Vec::new();
        for worker in workers.map(std::ptr::from_mut) {
            // SAFETY: as above.
            let stack = unsafe { (*worker).call.takes_turns }.then(stack).transpose()?;
            threads.push(stack.map(|stack| {
                // SAFETY: the caller's promise. It is resumed only below, while the crew is valid.
                Coroutine::with_stack(stack, move |yielder, ()| unsafe {
                    (*worker).yielder = yielder;
                    start(&raw mut (*worker).call);
                })
            }));
        }

        let mut result = Ok(());
        // SAFETY: each reference to the crew ends before a worker or `ended` runs.
        unsafe {
            while let Some(next) = (*crew).earliest().filter(|_| result.is_ok()) {
                (*crew).running = next;
                let has_ended = match &mut threads[next] {
                    Some(thread) => thread.resume(()) == CoroutineResult::Return(()),
                    None => {
                        start(&raw mut (&mut (*crew).workers)[next].call);
                        true
                    }
                };
                result = ended((*crew).end_turn(has_ended));
            }
        }
        for mut thread in threads.into_iter().flatten() {
            // SAFETY: after a failure the others' frames are given up, as a tile's would be.
            unsafe { thread.force_reset() };
            STACKS.with_borrow_mut(|stacks| stacks.push(thread.into_stack()));
        }
        result
    }

    fn earliest(&self) -> Option<usize> {
        let clocks =
            self.workers.iter().enumerate().filter_map(|(index, x)| Some((x.clock?, index)));
        clocks.min().map(|(_, index)| index)
    }

    fn end_turn(&mut self, has_ended: bool) -> Turn {
        self.turns += 1;
        let own = &mut self.workers[self.running];
        own.clock = own.clock.filter(|_| !has_ended);
        let signals = std::mem::replace(&mut own.signals, std::mem::take(&mut self.will_signal));
        let signals = signals || self.may_wait_anywhere && self.priced.is_none();
        Turn { worker: own.call.worker.into(), waited_for: own.waited_for, signals }
    }
}

fn stack() -> Result<DefaultStack, Fault> {
    let stack = STACKS.with_borrow_mut(Vec::pop).map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
    stack.map_err(|error| format!("the host has no room for a worker's stack: {error}").into())
}
