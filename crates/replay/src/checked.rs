//! Runs a user's vertex so that its mistakes show.
//!
//! Outputs are poisoned first, and poison that survives marks an element that was not written.
//! A value can equal the poison by chance, so the vertex then runs again with another.
#![allow(unsafe_code)]

mod fence;
mod lapses;
mod poison;
mod races;
mod record;

use std::cell::Cell;
use std::ops::Range;

use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, VertexId};
use ipusim_schedule::Measure;
use ipusim_sentry::Mishap;
use ipusim_vertex::{
    DType, Extent, Fallback, Fault, Field, FieldId, Form, Inspection, Kind, Outcome, Role,
    Rounding, Shape, Turn, Vector, Vertex,
};

use crate::vertices::Launch;
use fence::Fence;
pub(crate) use lapses::Lapses;
use lapses::{Lapse, LateWrite};
use poison::Poison;
use races::Races;
pub(crate) use record::{Record, Remark, States, Tiles};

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
    /// Whether a fenced codelet has it where it lies, and not as a copy.
    is_bare: bool,
    /// Whether it starts with values that the codelet may leave as they are.
    has_values: bool,
}

impl Run {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the run is valid, and its bytes are looked at only between calls of the codelet.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// # Safety
    /// The run must be one that may be written, and no copy of it may be in use.
    unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and a run that is written overlaps no other.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    fn elements(&self) -> usize {
        self.len / self.element_size()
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
    /// The runs that have values, as they were at first, unless the fence has them.
    saved: Vec<u8>,
    fence: Fence,
    races: Races,
}

thread_local! {
    static TOOLS: Cell<Option<Box<Tools>>> = const { Cell::new(None) };
}

/// One vertex of a checked codelet.
pub(crate) struct Checked<'a> {
    launch: &'a Launch<'a>,
    id: VertexId,
    codelet: &'a CodeletRef,
    shape: Shape<'a>,
    rounding: Rounding,
    /// Its place among the vertices of its tile.
    place: u32,
    wants_counts: bool,
}

impl<'a> Checked<'a> {
    pub fn new(
        launch: &'a Launch<'a>,
        (id, place): (VertexId, u32),
        codelet: &'a CodeletRef,
        shape: Shape<'a>,
        rounding: Rounding,
    ) -> Self {
        let can_be_counted = || matches!(codelet.codelet().fallback(&shape), Fallback::Counted(_));
        let wants_counts =
            launch.set.costings().is_counted(id) || launch.counts_all && can_be_counted();
        Self { launch, id, codelet, shape, rounding, place, wants_counts }
    }

    /// # Safety
    /// As for [`Vertex::from_raw`].
    pub unsafe fn run(
        &self,
        pointers: &[*mut u8],
        remarks: &mut Vec<Remark>,
    ) -> Result<Outcome, Fault> {
        if !self.wants_counts && !self.can_make_quiet_mistakes() {
            // SAFETY: the caller's promise.
            let outcome = unsafe { self.call(pointers, &[], None, |_| ()) }?;
            self.keep(outcome, None, remarks);
            return Ok(outcome);
        }
        let mut tools = TOOLS.take().unwrap_or_default();
        self.list_runs(pointers, &mut tools.runs);
        let outcome = self.inspect(&mut tools, remarks);
        tools.runs.clear();
        TOOLS.set(Some(tools));
        outcome
    }

    /// A lone Rust worker with no `Output` has no mistake to make that would not stop it.
    fn can_make_quiet_mistakes(&self) -> bool {
        let signature = self.codelet.signature();
        signature.is_fenced
            || signature.kind == Kind::MultiWorker
            || signature.fields.iter().any(|field| field.role == Role::Output)
    }

    fn fields(&self) -> &[Field] {
        &self.codelet.signature().fields
    }

    fn list_runs(&self, pointers: &[*mut u8], runs: &mut Vec<Run>) {
        let (Launch { schedule, set, work, .. }, mut own) = (self.launch, 0);
        let kept = schedule.kept();
        let first = set.edges_of(self.id).start;
        for (field, &Field { role, .. }) in self.fields().iter().enumerate() {
            let extents =
                if role == Role::State { &[] } else { self.shape.extents(FieldId(field as u16)) };
            for (row, &Extent { len, dtype, .. }) in extents.iter().enumerate() {
                let (edge, start, len) =
                    (first + own, pointers[own], (len * dtype.size()) as usize);
                let is_kept = || {
                    !kept.is_empty()
                        && kept
                            .binary_search_by_key(&work.operands[edge].buffer, |&x| x.into())
                            .is_ok()
                };
                let has_values = role == Role::InOut || role == Role::Output && is_kept();
                let is_bare = false;
                runs.push(Run { edge, field, row, role, dtype, start, len, is_bare, has_values });
                own += 1;
            }
        }
    }

    /// If a run is used where it is: how far into its tensor's block on the tile.
    fn offset_of(&self, run: &Run) -> Option<usize> {
        let Launch { schedule, site, work, .. } = self.launch;
        let operand = work.operands[run.edge];
        schedule.buffers(*site).is_tensor(operand.buffer).then_some(operand.offset.0 as usize)
    }

    fn is_lenient(&self) -> bool {
        self.launch.schedule.is_lenient()
    }

    fn inspect(&self, tools: &mut Tools, remarks: &mut Vec<Remark>) -> Result<Outcome, Fault> {
        let signature = self.codelet.signature();
        if signature.is_fenced {
            let offset = |run: &Run| self.offset_of(run).unwrap_or(0);
            tools.fence.admit(&mut tools.runs, self.fields(), self.launch.is_trusted, offset)?;
        }
        tools.pointers.clear();
        tools.pointers.extend(tools.runs.iter().map(|run| run.start));
        tools.saved.clear();
        let has = |role| tools.runs.iter().any(|run| run.role == role);
        let has_in_out = has(Role::InOut);
        if !signature.is_fenced && has(Role::Output) {
            let with_values = tools.runs.iter().filter(|run| run.has_values);
            with_values.for_each(|run| tools.saved.extend_from_slice(run.bytes()));
        }

        let (mut outcome, mut inspection) = self.attempt(tools, Poison::First)?;
        let stray_index = inspection.as_mut().and_then(|inspection| inspection.stray_index.take());
        // What a bare run held is gone, so its vertex cannot run again.
        let stray_index = stray_index.filter(|_| !tools.runs.iter().any(|run| run.is_bare));
        let (mut all_finite, mut is_suspect) = (true, stray_index.is_some());
        for run in tools.runs.iter().filter(|run| run.role == Role::Output) {
            // A float's poison is a NaN, so one pass serves the search for overflow too.
            if !(run.dtype.is_float() && run.values().is_finite()) {
                all_finite &= !run.dtype.is_float();
                is_suspect |= !self.is_lenient() && Poison::is_in(run.values());
            }
        }
        self.verdict(tools)?;
        let known = remarks.len();
        if is_suspect {
            (outcome, inspection) = self.repeat(tools, stray_index, remarks)?;
        }
        outcome.expects_non_finite |= (all_finite && !has_in_out) || remarks.len() > known;
        if signature.is_fenced {
            self.judge_inputs(tools, remarks)?;
            tools.fence.release(&tools.runs);
        }
        self.keep(outcome, inspection, remarks);
        Ok(outcome)
    }

    fn judge_inputs(&self, tools: &Tools, remarks: &mut Vec<Remark>) -> Result<(), Fault> {
        for (run, held) in tools.fence.written_inputs(&tools.runs) {
            let what = format!("it wrote to `{}`, which is an input", run.name(self.fields()));
            if !self.is_lenient() {
                return Err(what.into());
            }
            remarks.push(Remark::Lapse(self.id, Lapse::WroteInput, what));
            if self.offset_of(run).is_some() {
                let all = (0..).zip(run.bytes().iter().copied());
                let bytes = all.filter(|&(place, byte)| byte != held[place as usize]).collect();
                remarks.push(Remark::LateWrite(LateWrite {
                    vertex: self.id,
                    edge: run.edge,
                    bytes,
                }));
            }
        }
        Ok(())
    }

    fn verdict(&self, tools: &Tools) -> Result<(), Fault> {
        let unit = self.launch.machine.atomic_store_bytes().0 as usize;
        tools.races.verdict(&tools.runs, &self.launch.work.operands, self.fields(), unit)
    }

    /// Takes what a vertex's last run has left.
    #[inline(always)]
    fn keep(
        &self,
        outcome: Outcome,
        inspection: Option<Box<Inspection>>,
        remarks: &mut Vec<Remark>,
    ) {
        let (Launch { set, machine, .. }, signature) = (self.launch, self.codelet.signature());
        let mut counts = None;
        if let Some(inspection) = inspection {
            counts = inspection.counts;
            if inspection.returned_false {
                let what = "`compute` returned false".to_owned();
                remarks.push(Remark::Lapse(self.id, Lapse::ReturnedFalse, what));
            }
            if let Some(what) = inspection.misaligned {
                remarks.push(Remark::Lapse(self.id, Lapse::Misaligned, what));
            }
            if signature.is_fenced {
                *self.launch.tile_state(self.id) = inspection.tile;
            }
            if !inspection.changed_state.is_empty() {
                remarks.push(Remark::State(self.id, inspection.changed_state));
            }
        }
        let charged =
            Some(outcome.charged).filter(|&x| x > 0 && set.costings().takes_charges(self.id));
        if counts.is_some() || charged.is_some() {
            let declared = (!set.costings().is_counted(self.id))
                .then(|| set.vertices()[self.id.0 as usize].cycles);
            let measure = Measure::new(
                signature.kind,
                machine.workers(),
                declared,
                charged.unwrap_or(0),
                counts,
            );
            remarks.push(Remark::Measured(self.id, measure));
        }
    }

    /// Runs the vertex again, on what its outputs held or else on other poison. What then differs
    /// came from the first poison.
    #[cold]
    fn repeat(
        &self,
        tools: &mut Tools,
        mut stray: Option<String>,
        remarks: &mut Vec<Remark>,
    ) -> Result<(Outcome, Option<Box<Inspection>>), Fault> {
        if self.codelet.signature().is_fenced && !self.is_lenient() {
            self.judge_inputs(tools, remarks)?;
        }
        let written = |run: &&Run| run.role.writes();
        let earlier: Vec<Vec<u8>> =
            tools.runs.iter().filter(written).map(|run| run.bytes().to_vec()).collect();
        let (mut saved, is_fenced) = (&tools.saved[..], self.codelet.signature().is_fenced);
        let is_restored = |run: &Run| run.has_values || is_fenced && self.is_lenient();
        for (index, run) in tools.runs.iter_mut().enumerate().filter(|(_, run)| is_restored(run)) {
            let own = match is_fenced {
                true => tools.fence.original(index),
                false => saved.split_off(..run.len).expect("every such run was saved"),
            };
            // SAFETY: it is an output, an in-out run or a copy, and the codelet is not running.
            unsafe { run.bytes_mut() }.copy_from_slice(own);
        }
        let first = std::mem::take(&mut tools.races);
        let second = self.attempt(tools, Poison::Second)?;
        tools.races.add_writes_of(&first);
        self.verdict(tools)?;

        for (run, earlier) in tools.runs.iter().filter(written).zip(earlier) {
            let (size, mut unwritten) = (run.element_size(), Vec::<Range<usize>>::new());
            let pairs = earlier.chunks(size).zip(run.bytes().chunks(size)).enumerate();
            for (place, (first, _)) in pairs.filter(|(_, (first, second))| first != second) {
                if run.role == Role::Output && !self.is_lenient() && Poison::is(run.dtype, first) {
                    match unwritten.last_mut() {
                        Some(last) if last.end == place => last.end += 1,
                        _ => unwritten.push(place..place + 1),
                    }
                } else if let Some(stray) = stray.take() {
                    if !self.is_lenient() {
                        return Err(Fault::Failed(stray));
                    }
                    remarks.push(Remark::Lapse(self.id, Lapse::StrayRead, stray));
                }
            }
            if !unwritten.is_empty() {
                remarks.push(Remark::Unwritten(self.id, run.edge, unwritten));
            }
        }
        Ok(second)
    }

    /// Only a codelet that is fenced or counted has an inspection.
    #[inline(always)]
    fn attempt(
        &self,
        tools: &mut Tools,
        poison: Poison,
    ) -> Result<(Outcome, Option<Box<Inspection>>), Fault> {
        let (Tools { runs, pointers, fence, races, .. }, signature) =
            (tools, self.codelet.signature());
        let is_poisoned = |run: &&mut Run| {
            run.role == Role::Output && (poison == Poison::First || !run.has_values)
        };
        for run in runs.iter_mut().filter(is_poisoned) {
            let Launch { schedule, work, .. } = self.launch;
            let (dtype, buffer) = (run.dtype, work.operands[run.edge].buffer);
            // SAFETY: it is an output, and the codelet is not running.
            let bytes = unsafe { run.bytes_mut() };
            if !schedule.is_lenient() {
                poison.spread(dtype, bytes);
            } else if !schedule.is_tensor(buffer) {
                // Scratch space holds what this thread last had there, which must not show.
                bytes.fill(0);
            }
        }
        races.begin(runs, signature.kind == Kind::MultiWorker);
        let note = |turn: Turn| races.note(runs, self.fields(), turn);
        let mut inspection =
            (signature.is_fenced || self.wants_counts).then(|| self.inspection(poison));
        if !signature.is_fenced {
            // SAFETY: the promise of `run`'s caller.
            return Ok((
                unsafe { self.call(pointers, &[], inspection.as_deref_mut(), note) }?,
                inspection,
            ));
        }

        let paint = poison.margin(self.is_lenient());
        fence.paint(paint);
        // SAFETY: the same promise, which the fence's copies keep too.
        let outcome =
            unsafe { self.call(pointers, fence.reaches(), inspection.as_deref_mut(), note) }?;
        let stray_index =
            inspection.as_ref().and_then(|inspection| inspection.stray_index.as_deref());
        fence.check(runs, self.fields(), paint, stray_index)?;
        Ok((outcome, inspection))
    }

    fn inspection(&self, poison: Poison) -> Box<Inspection> {
        let (launch, is_fenced) = (self.launch, self.codelet.signature().is_fenced);
        Box::new(Inspection {
            is_repeat: poison == Poison::Second,
            wants_counts: self.wants_counts,
            is_lenient: self.is_lenient(),
            weights: launch.machine.weights(),
            changed_state: launch
                .states
                .and_then(|states| states.get(&self.id))
                .cloned()
                .unwrap_or_default(),
            tile: if is_fenced { launch.tile_state(self.id).clone() } else { Default::default() },
            lone_worker: self.place % launch.machine.workers(),
            ..Inspection::default()
        })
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
        after_worker: impl FnMut(Turn),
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
