//! Runs a user's vertex so that its mistakes show.
//!
//! Outputs are poisoned first, and poison that survives marks an element that was not written.
//! A value can equal the poison by chance, so the vertex then runs again with another.
#![allow(unsafe_code)]

mod fence;
mod poison;
mod races;

use std::cell::Cell;
use std::ops::Range;

use ipusim_graph::{CodeletRef, ComputeSetId, VertexId};
use ipusim_schedule::{CountedLog, Schedule, SiteId};
use ipusim_sentry::Mishap;
use ipusim_vertex::{
    DType, Extent, Fault, Field, FieldId, Form, Inspection, Kind, Outcome, Role, Rounding, Shape,
    Vector, Vertex,
};
use rustc_hash::FxHashMap;

use crate::holes::Holes;
use crate::vertices::Launch;
use fence::Fence;
use poison::Poison;
use races::Races;

/// The state that vertices have changed.
pub(crate) type States = FxHashMap<VertexId, Vec<u8>>;

/// Something to keep of a vertex's run.
pub(crate) enum Remark {
    Counted(VertexId, u64),
    State(VertexId, Vec<u8>),
    /// It did not write these elements of this edge.
    Unwritten(VertexId, usize, Vec<Range<usize>>),
}

/// What one replica keeps.
#[derive(Default)]
pub(crate) struct Record {
    pub holes: Holes,
    states: FxHashMap<ComputeSetId, States>,
    counted: CountedLog,
    /// The cycles and the runs of each counted vertex, so far.
    totals: FxHashMap<(ComputeSetId, VertexId), (u64, u64)>,
}

impl Record {
    pub fn states(&self, set: ComputeSetId) -> Option<&States> {
        self.states.get(&set)
    }

    pub fn mean_cycles(&self) -> impl Iterator<Item = (ComputeSetId, VertexId, u64)> {
        self.totals.iter().map(|(&(set, vertex), (cycles, runs))| (set, vertex, cycles / runs))
    }

    pub fn note(
        &mut self,
        schedule: &Schedule,
        (site, set): (SiteId, ComputeSetId),
        remarks: Vec<Remark>,
        decisions: &mut Vec<u64>,
    ) {
        let mut counted = Vec::new();
        for remark in remarks {
            match remark {
                Remark::Counted(vertex, cycles) => {
                    let (total, runs) = self.totals.entry((set, vertex)).or_default();
                    (*total, *runs) = (total.saturating_add(cycles), *runs + 1);
                    counted.push((vertex, cycles));
                }
                Remark::State(vertex, state) => {
                    self.states.entry(set).or_default().insert(vertex, state);
                }
                Remark::Unwritten(vertex, edge, places) => {
                    self.holes.add(schedule, (site, set, vertex, edge), &places);
                }
            }
        }
        if !counted.is_empty() {
            self.counted.record(schedule, site, &counted, decisions);
        }
    }
}

/// One run of elements of a vertex. It exists only while [`Checked::run`] has the use of them.
#[derive(Clone, Copy)]
struct Run {
    /// Its place in the compute set's edges.
    edge: usize,
    field: usize,
    /// Its place in its field.
    row: usize,
    role: Role,
    dtype: DType,
    start: *mut u8,
    len: usize,
}

impl Run {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the run is valid, and its bytes are looked at only between calls of the codelet.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and a run that is written overlaps no other.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    fn values(&self) -> Vector<'_> {
        Vector::from_bytes(self.dtype, self.bytes())
    }

    fn element_size(&self) -> usize {
        self.dtype.size() as usize
    }

    /// As the codelet's source would name it.
    fn name(&self, fields: &[Field]) -> String {
        match &fields[self.field] {
            field if field.form == Form::List => format!("{}[{}]", field.name, self.row),
            field => field.name.to_string(),
        }
    }
}

/// Buffers that a thread reuses from one vertex to the next.
#[derive(Default)]
struct Tools {
    runs: Vec<Run>,
    pointers: Vec<*mut u8>,
    /// The in-out runs as they were at first.
    saved: Vec<u8>,
    fence: Fence,
    races: Races,
}

thread_local! {
    static TOOLS: Cell<Option<Box<Tools>>> = const { Cell::new(None) };
}

/// One vertex of a checked codelet.
pub(crate) struct Checked<'a> {
    pub launch: &'a Launch<'a>,
    pub id: VertexId,
    pub codelet: &'a CodeletRef,
    pub shape: Shape<'a>,
    pub rounding: Rounding,
}

impl Checked<'_> {
    /// # Safety
    /// As for [`Vertex::from_raw`].
    pub unsafe fn run(
        &self,
        pointers: &[*mut u8],
        remarks: &mut Vec<Remark>,
    ) -> Result<Outcome, Fault> {
        if !self.needs_inspection() {
            // SAFETY: the caller's promise.
            return unsafe { self.call(pointers, &[], None, |_| ()) };
        }
        let mut tools = TOOLS.take().unwrap_or_default();
        self.list_runs(pointers, &mut tools.runs);
        let outcome = self.inspect(&mut tools, remarks);
        tools.runs.clear();
        TOOLS.set(Some(tools));
        outcome
    }

    /// A lone Rust worker with no `Output` has no mistake to make that would not stop it.
    fn needs_inspection(&self) -> bool {
        let signature = self.codelet.signature();
        signature.is_fenced
            || signature.kind == Kind::MultiWorker
            || signature.fields.iter().any(|field| field.role == Role::Output)
    }

    fn fields(&self) -> &[Field] {
        &self.codelet.signature().fields
    }

    fn list_runs(&self, pointers: &[*mut u8], runs: &mut Vec<Run>) {
        let (set, mut own) = (self.launch.set, 0);
        let first = set.edges_of(self.id).start;
        for (field, &Field { role, .. }) in self.fields().iter().enumerate() {
            let extents =
                if role == Role::State { &[] } else { self.shape.extents(FieldId(field as u16)) };
            for (row, &Extent { len, dtype, .. }) in extents.iter().enumerate() {
                let (edge, start, len) =
                    (first + own, pointers[own], (len * dtype.size()) as usize);
                runs.push(Run { edge, field, row, role, dtype, start, len });
                own += 1;
            }
        }
    }

    fn inspect(&self, tools: &mut Tools, remarks: &mut Vec<Remark>) -> Result<Outcome, Fault> {
        let signature = self.codelet.signature();
        if signature.is_fenced {
            tools.fence.admit(&mut tools.runs, self.fields())?;
        }
        tools.pointers.clear();
        tools.pointers.extend(tools.runs.iter().map(|run| run.start));
        tools.saved.clear();
        let has = |role| tools.runs.iter().any(|run| run.role == role);
        let has_in_out = has(Role::InOut);
        if has_in_out && (signature.is_fenced || has(Role::Output)) {
            let in_outs = tools.runs.iter().filter(|run| run.role == Role::InOut);
            in_outs.for_each(|run| tools.saved.extend_from_slice(run.bytes()));
        }
        let unit = self.launch.machine.atomic_store_bytes().0 as usize;
        tools.races.begin(Some(unit).filter(|_| signature.kind == Kind::MultiWorker));

        let (mut outcome, mut inspection) = self.attempt(tools, Poison::First)?;
        let stray_index = inspection.as_mut().and_then(|inspection| inspection.stray_index.take());
        let (mut all_finite, mut is_suspect) = (true, stray_index.is_some());
        for run in tools.runs.iter().filter(|run| run.role == Role::Output) {
            // A float's poison is a NaN, so one pass serves the search for overflow too.
            if !(run.dtype.is_float() && run.values().is_finite()) {
                all_finite &= !run.dtype.is_float();
                is_suspect |= Poison::is_in(run.values());
            }
        }
        let known = remarks.len();
        if is_suspect {
            self.repeat(tools, stray_index, remarks)?;
        }
        outcome.expects_non_finite |= (all_finite && !has_in_out) || remarks.len() > known;
        tools.races.verdict(&tools.runs, &self.launch.work.operands, self.fields())?;

        let Some(inspection) = inspection else { return Ok(outcome) };
        tools.fence.release(&tools.runs);
        if let Some(counts) = inspection.counts {
            let cycles = self.launch.schedule.counted_cycles(signature.kind, &counts);
            remarks.push(Remark::Counted(self.id, cycles));
        }
        if !inspection.changed_state.is_empty() {
            remarks.push(Remark::State(self.id, inspection.changed_state));
        }
        Ok(outcome)
    }

    /// Runs the vertex again with other poison. What then differs came from the poison.
    #[cold]
    fn repeat(
        &self,
        tools: &mut Tools,
        stray: Option<String>,
        remarks: &mut Vec<Remark>,
    ) -> Result<(), Fault> {
        let written = |run: &&Run| run.role.writes();
        let earlier: Vec<Vec<u8>> =
            tools.runs.iter().filter(written).map(|run| run.bytes().to_vec()).collect();
        let mut saved = &tools.saved[..];
        for run in tools.runs.iter_mut().filter(|run| run.role == Role::InOut) {
            let own = saved.split_off(..run.len).expect("every in-out run was saved");
            run.bytes_mut().copy_from_slice(own);
        }
        self.attempt(tools, Poison::Second)?;

        for (run, earlier) in tools.runs.iter().filter(written).zip(earlier) {
            let (size, mut unwritten) = (run.element_size(), Vec::<Range<usize>>::new());
            let pairs = earlier.chunks(size).zip(run.bytes().chunks(size)).enumerate();
            for (place, (first, _)) in pairs.filter(|(_, (first, second))| first != second) {
                if run.role == Role::Output && Poison::is(run.dtype, first) {
                    match unwritten.last_mut() {
                        Some(last) if last.end == place => last.end += 1,
                        _ => unwritten.push(place..place + 1),
                    }
                } else if let Some(stray) = stray {
                    return Err(Fault::Failed(stray));
                }
            }
            if !unwritten.is_empty() {
                remarks.push(Remark::Unwritten(self.id, run.edge, unwritten));
            }
        }
        Ok(())
    }

    /// Only a fenced codelet has an inspection.
    #[inline(always)]
    fn attempt(
        &self,
        tools: &mut Tools,
        poison: Poison,
    ) -> Result<(Outcome, Option<Box<Inspection>>), Fault> {
        let Tools { runs, pointers, fence, races, .. } = tools;
        for run in runs.iter_mut().filter(|run| run.role == Role::Output) {
            poison.spread(run.dtype, run.bytes_mut());
        }
        races.look(runs);
        let note = |worker| races.note(runs, worker);
        if !self.codelet.signature().is_fenced {
            // SAFETY: the promise of `run`'s caller.
            return Ok((unsafe { self.call(pointers, &[], None, note) }?, None));
        }

        fence.paint(poison.margin());
        let state = self.launch.states.and_then(|states| states.get(&self.id));
        let mut inspection = Box::new(Inspection {
            is_repeat: poison == Poison::Second,
            counts: self.launch.set.costings().is_counted(self.id).then(Vec::new),
            changed_state: state.cloned().unwrap_or_default(),
            stray_index: None,
        });
        // SAFETY: the same promise, which the fence's copies keep too.
        let outcome = unsafe { self.call(pointers, fence.reaches(), Some(&mut inspection), note) }?;
        fence.check(runs, self.fields(), poison.margin(), inspection.stray_index.as_deref())?;
        Ok((outcome, Some(inspection)))
    }

    /// Runs the codelet under the sentry's eye. A bad address among `reaches` is blamed on that field.
    ///
    /// # Safety
    /// As for [`Vertex::from_raw`].
    #[inline(always)]
    unsafe fn call(
        &self,
        pointers: &[*mut u8],
        reaches: &[Range<usize>],
        inspection: Option<&mut Inspection>,
        after_worker: impl FnMut(u64),
    ) -> Result<Outcome, Fault> {
        let Self { launch, id, codelet, .. } = *self;
        let blame = |mishap| {
            let field = match mishap {
                Mishap::BadAddress(address) => {
                    reaches.iter().position(|reach| reach.contains(&address))
                }
                _ => None,
            };
            let reason = match field {
                Some(field) => {
                    format!("a pointer went outside `{}`", codelet.signature().fields[field].name)
                }
                None => mishap.to_string(),
            };
            launch.blame(id, &Fault::Failed(reason))
        };
        let tile = launch.set.vertices()[id.0 as usize].tile;
        ipusim_sentry::watch(u64::from(tile.0) << 32 | u64::from(id.0), &blame, || {
            // SAFETY: the caller's promise.
            unsafe {
                Vertex::from_raw(codelet.signature(), self.shape, pointers, self.rounding.clone())
            }
            .run_inspected(codelet.codelet(), inspection, after_worker)
        })
    }
}
