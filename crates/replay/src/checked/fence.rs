//! Keeps a codelet with raw pointers away from the tile's memory.
//!
//! It works on copies. Each field has a window of its own, with its runs at the end and a painted
//! margin round each. A pointer that strays a little spoils the paint, and one that strays further
//! faults at an address that tells the field.
//!
//! A vertex that touches a few bytes of a large run would spend all its time on the copies. So a
//! trusted one leaves such a run **bare**: where it lies, with only its indices checked.
#![allow(unsafe_code)]

use std::ops::Range;

use ipusim_sentry::Window;
use ipusim_vertex::{Fault, Field, Inspection, Role};

use super::Run;

/// The host's vector instructions may want more than the tile's.
const LEAST_ALIGN: usize = 16;
/// A copy is as far past a multiple of this as its run is on the tile, so that the same accesses are misaligned.
const TILE_ALIGN: usize = 8;
/// A shorter run takes no longer to copy than its vertex takes to start.
const LEAST_BARE: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Fence {
    /// By field.
    windows: Vec<Window>,
    reaches: Vec<Range<usize>>,
    /// Where each run came from.
    homes: Vec<Run>,
    /// Each margin, with the run that it is next to and whether it comes after that.
    margins: Vec<(Run, usize, bool)>,
}

impl Fence {
    /// Copies the runs in, and points them at the copies. `offset` says how far into its tensor's
    /// block on the tile a run is.
    pub fn admit(
        &mut self,
        runs: &mut [Run],
        fields: &[Field],
        is_trusted: bool,
        offset: impl Fn(&Run) -> usize,
    ) -> Result<(), Fault> {
        self.homes.clear();
        self.homes.extend_from_slice(runs);
        self.margins.clear();
        let (skew, mut next_index) = (|run: &Run| offset(run) % TILE_ALIGN, 0);
        for runs in runs.chunk_by_mut(|a, b| a.field == b.field) {
            let (field, first) = (runs[0].field, next_index);
            next_index += runs.len();
            let asked = TILE_ALIGN.max(fields[field].align as usize);
            for run in runs.iter_mut().filter(|run| is_trusted && run.len >= LEAST_BARE) {
                run.is_bare = run.start.addr() % asked == skew(run);
            }
            let Some(leader) = runs.iter().position(|run| !run.is_bare) else { continue };
            let room =
                |len: usize| (len + Inspection::MARGIN).next_multiple_of(LEAST_ALIGN.max(asked));
            let copied = runs.iter().filter(|run| !run.is_bare);
            let size = room(0) + copied.map(|run| room(skew(run) + run.len)).sum::<usize>();
            let mut next = self.window(field, size)?.end().wrapping_sub(size);
            let mut margin = (next, first + leader, false);
            next = next.wrapping_add(room(0));
            for (index, run) in (first..).zip(runs).filter(|(_, run)| !run.is_bare) {
                (run.start, next) =
                    (next.wrapping_add(skew(run)), next.wrapping_add(room(skew(run) + run.len)));
                // SAFETY: the copy is in the window, which nothing else is using.
                unsafe { run.bytes_mut() }.copy_from_slice(self.homes[index].bytes());
                self.add_margin(
                    std::mem::replace(&mut margin, (run.start.wrapping_add(run.len), index, true)),
                    run.start,
                );
            }
            self.add_margin(margin, next);
        }
        self.reaches.clear();
        self.reaches.extend(self.windows.iter().take(fields.len()).map(Window::reach));
        Ok(())
    }

    fn add_margin(&mut self, (start, run, is_after): (*mut u8, usize, bool), end: *mut u8) {
        self.margins.push((
            Run { start, len: end.addr() - start.addr(), ..self.homes[run] },
            run,
            is_after,
        ));
    }

    fn window(&mut self, field: usize, size: usize) -> Result<&Window, Fault> {
        let new = |size| {
            let refused =
                |error| Fault::Failed(format!("the host has no room for its fields: {error}"));
            Window::new(size).map_err(refused)
        };
        while self.windows.len() <= field {
            self.windows.push(new(0)?);
        }
        if self.windows[field].size() < size {
            self.windows[field] = new(size)?;
        }
        Ok(&self.windows[field])
    }

    /// The addresses that count as each field's.
    pub fn reaches(&self) -> &[Range<usize>] {
        &self.reaches
    }

    /// What a run held when it was copied in, which it does until [`Self::release`].
    pub fn original(&self, run: usize) -> &[u8] {
        self.homes[run].bytes()
    }

    pub fn paint(&mut self, paint: u8) {
        // SAFETY: the margins are in the windows, and the codelet is not running.
        self.margins.iter_mut().for_each(|(margin, ..)| unsafe { margin.bytes_mut() }.fill(paint));
    }

    /// Fails if a margin was written.
    pub fn check(
        &self,
        runs: &[Run],
        fields: &[Field],
        paint: u8,
        stray: Option<&str>,
    ) -> Result<(), Fault> {
        let is_spoilt =
            |margin: &Run| margin.bytes().iter().fold(0, |bits, byte| bits | (byte ^ paint)) != 0;
        if let Some(&(_, run, is_after)) =
            self.margins.iter().find(|(margin, ..)| is_spoilt(margin))
        {
            let (run, side) =
                (&runs[run], if is_after { "past the end" } else { "before the start" });
            let (name, len) = (run.name(fields), run.elements());
            let vague = || format!("it wrote {side} of `{name}`, of length {len}");
            return Err(Fault::Failed(stray.map_or_else(vague, str::to_owned)));
        }
        Ok(())
    }

    /// Each input that was written, with what it held.
    pub fn written_inputs<'a>(
        &'a self,
        runs: &'a [Run],
    ) -> impl Iterator<Item = (&'a Run, &'a [u8])> {
        let pairs = runs.iter().zip(self.homes.iter().map(Run::bytes));
        pairs.filter(|(run, held)| run.role == Role::Input && !run.is_bare && run.bytes() != *held)
    }

    /// Copies the outputs back.
    pub fn release(&mut self, runs: &[Run]) {
        let pairs = runs.iter().zip(&mut self.homes);
        for (run, home) in pairs.filter(|(run, _)| run.role.writes() && !run.is_bare) {
            // SAFETY: the vertex may write it, and has only had its copy.
            unsafe { home.bytes_mut() }.copy_from_slice(run.bytes());
        }
    }
}
