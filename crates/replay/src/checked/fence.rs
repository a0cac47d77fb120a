//! Keeps a codelet with raw pointers away from the tile's memory.
//!
//! It works on copies. Each field has a window of its own, with its runs at the end and a painted
//! margin round each. A pointer that strays a little spoils the paint, and one that strays further
//! faults at an address that tells the field.

use std::ops::Range;

use ipusim_sentry::Window;
use ipusim_vertex::{Fault, Field, Inspection, Role};

use super::Run;

/// The host's vector instructions may want more than the tile's.
const LEAST_ALIGN: usize = 16;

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
    /// Copies the runs in, and points them at the copies.
    pub fn admit(&mut self, runs: &mut [Run], fields: &[Field]) -> Result<(), Fault> {
        self.homes.clear();
        self.homes.extend_from_slice(runs);
        self.margins.clear();
        let mut index = 0;
        for runs in runs.chunk_by_mut(|a, b| a.field == b.field) {
            let align = LEAST_ALIGN.max(fields[runs[0].field].align as usize);
            let room = |len: usize| (len + Inspection::MARGIN).next_multiple_of(align);
            let size = room(0) + runs.iter().map(|run| room(run.len)).sum::<usize>();
            let mut next = self.window(runs[0].field, size)?.end().wrapping_sub(size);
            self.margins.push((Run { start: next, len: room(0), ..runs[0] }, index, false));
            next = next.wrapping_add(room(0));
            for run in runs {
                run.start = next;
                run.bytes_mut().copy_from_slice(self.homes[index].bytes());
                let (start, len) = (next.wrapping_add(run.len), room(run.len) - run.len);
                self.margins.push((Run { start, len, ..*run }, index, true));
                (next, index) = (start.wrapping_add(len), index + 1);
            }
        }
        self.reaches.clear();
        self.reaches.extend(self.windows.iter().take(fields.len()).map(Window::reach));
        Ok(())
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

    pub fn paint(&mut self, paint: u8) {
        self.margins.iter_mut().for_each(|(margin, ..)| margin.bytes_mut().fill(paint));
    }

    /// Fails if anything was written but the outputs.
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
            let (name, len) = (run.name(fields), run.len / run.element_size());
            let vague = || format!("it wrote {side} of `{name}`, of length {len}");
            return Err(Fault::Failed(stray.map_or_else(vague, str::to_owned)));
        }
        let mut pairs = runs.iter().zip(&self.homes);
        match pairs.find(|(run, home)| run.role == Role::Input && run.bytes() != home.bytes()) {
            Some((run, _)) => {
                Err(format!("it wrote to `{}`, which is an input", run.name(fields)).into())
            }
            None => Ok(()),
        }
    }

    /// Copies the outputs back.
    pub fn release(&mut self, runs: &[Run]) {
        for (run, home) in runs.iter().zip(&mut self.homes).filter(|(run, _)| run.role.writes()) {
            home.bytes_mut().copy_from_slice(run.bytes());
        }
    }
}
