//! One run of a vertex of a C++ class.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use ipusim_vertex::{Fault, Inspection, Kind, Turn, Vertex};

use super::binding::{Binding, initial_state};
use super::call::{Call, Host, SERVICES};
use super::crew::Crew;
use super::library::Compiled;

thread_local! {
    static COUNTERS: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

/// Runs these workers of a vertex side by side.
pub(super) fn run(
    compiled: &'static Compiled,
    vertex: &mut Vertex,
    workers: Range<u64>,
    ended: &mut dyn FnMut(Turn),
) -> Result<(), Fault> {
    let has_margins = vertex.inspection().is_some();
    let mut inspection = vertex
        .inspection()
        .map(std::mem::take)
        .unwrap_or_else(|| Inspection { weights: [1; _], ..Inspection::default() });
    let initial = initial_state(compiled, vertex);
    let mut state = initial.clone();
    if !inspection.changed_state.is_empty() {
        cast_slice_mut(&mut state).copy_from_slice(&inspection.changed_state);
    }
    let mut binding = Binding::new(compiled, vertex, &mut state)?;

    let priced = compiled.priced(&inspection.weights);
    let (mut counters, each) =
        (COUNTERS.take(), priced.map_or(0, |priced| priced.listing.blocks.len()));
    counters.resize(counters.len().max(each * workers.clone().count()), 0);
    let (first_counter, object) = (counters.as_mut_ptr(), binding.object.as_mut_ptr());
    let calls = workers.clone().enumerate().map(|(place, worker)| {
        let counters = first_counter.wrapping_add(place * each);
        for (place, &block) in priced.iter().flat_map(|priced| priced.blocks).enumerate() {
            // SAFETY: there is room for a counter of every block. The launch is the first.
            unsafe { *counters.add(block as usize) = u64::from(place == 0) };
        }
        let call = Call {
            services: SERVICES,
            host: std::ptr::null_mut(),
            compute: compiled.compute,
            vertex: object.cast(),
            counters,
            passes: 0,
            worker: worker as u32,
            is_quiet: inspection.is_repeat,
            takes_turns: compiled.takes_turns,
            is_lenient: inspection.is_lenient,
            returned_false: false,
        };
        (
            if compiled.kind == Kind::MultiWorker { worker as u32 } else { inspection.lone_worker },
            call,
        )
    });
    let mut host = Host {
        compiled,
        places: &binding.places,
        rounding: vertex.rounding().clone(),
        crew: Crew::new(calls, vertex.workers() as u32, priced),
        tile: std::mem::take(&mut inspection.tile),
        has_margins,
        stray_index: None,
        is_lenient: inspection.is_lenient,
        misaligned: None,
        failure: None,
    };
    host.crew.may_wait_anywhere = compiled.layout.members.iter().any(|x| x.field.is_volatile);
    let globals = (!compiled.globals.is_empty()).then(|| compiled.library.globals.set(&host.tile));

    let (shared, mut writers) = (&raw mut host, binding.state_writers());
    // SAFETY: the binding points into the vertex, its state and its own buffers, which all outlive
    // the workers. The host is used only through `shared` until they have ended, and by one at a time.
    unsafe {
        (*shared).crew.workers.iter_mut().for_each(|worker| worker.call.host = shared.cast());
        Crew::run(&raw mut (*shared).crew, compiled.library.start, |turn| {
            let host = &mut *shared;
            host.failure.take().map_or(Ok(()), Err)?;
            if priced.is_none() && compiled.takes_turns && !host.crew.may_wait_anywhere {
                host.crew.may_wait_anywhere =
                    globals.as_ref().is_some_and(|x| x.have_changed(&host.tile));
            }
            ended(turn);
            writers.note(turn)
        })?;
    }

    let Host { rounding, mut tile, crew, stray_index, misaligned, .. } = host;
    inspection.returned_false = crew.workers.iter().any(|worker| worker.call.returned_false);
    let all = 0..crew.workers.len();
    globals.into_iter().for_each(|globals| globals.save(&mut tile));
    tile.clock +=
        vertex.workers() * all.clone().map(|worker| crew.slots(worker)).max().unwrap_or(0);
    let counted = priced.filter(|_| inspection.wants_counts);
    inspection.counts =
        counted.map(|priced| (priced.listing, all.map(|worker| crew.counts(worker)).collect()));
    COUNTERS.set(counters);

    *vertex.rounding() = rounding;
    binding.finish(&compiled.layout.members, vertex, &mut state);
    if state != initial || !inspection.changed_state.is_empty() {
        inspection.changed_state = cast_slice(&state).to_vec();
    }
    vertex
        .inspection()
        .into_iter()
        .zip([Inspection { tile, stray_index, misaligned, ..inspection }])
        .for_each(|(own, new)| *own = new);
    Ok(())
}
