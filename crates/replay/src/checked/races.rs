//! Finds workers that write into one store unit, from what each of them changes.

use std::ops::Range;

use ipusim_schedule::Operand;
use ipusim_vertex::{Fault, Field};

use super::Run;

/// Elements are compared this many bytes at a time, where that many agree.
const STRIDE: usize = 64;

/// Consecutive elements of a run that one worker changed.
struct Write {
    worker: u64,
    run: usize,
    bytes: Range<usize>,
}

#[derive(Default)]
pub(super) struct Races {
    /// The size of a store unit, if there are workers to race.
    unit: Option<usize>,
    /// The runs that are at risk, as they were last seen.
    seen: Vec<u8>,
    writes: Vec<Write>,
}

fn at_risk(runs: &[Run], unit: Option<usize>) -> impl Iterator<Item = (usize, &Run)> {
    let runs = runs.iter().enumerate().take_while(move |_| unit.is_some());
    runs.filter(move |(_, run)| run.role.writes() && Some(run.element_size()) < unit)
}

impl Races {
    pub fn begin(&mut self, unit: Option<usize>) {
        self.unit = unit;
        self.writes.clear();
    }

    /// Takes the runs as they are before the first worker.
    pub fn look(&mut self, runs: &[Run]) {
        self.seen.clear();
        at_risk(runs, self.unit).for_each(|(_, run)| self.seen.extend_from_slice(run.bytes()));
    }

    /// Lays all that has changed since to a worker.
    pub fn note(&mut self, runs: &[Run], worker: u64) {
        if self.seen.is_empty() {
            return;
        }
        let mut rest = &mut self.seen[..];
        for (index, run) in at_risk(runs, self.unit) {
            let (seen, now) = (rest.split_off_mut(..run.len).expect("it was seen"), run.bytes());
            let skip = match run.element_size() {
                1 => skip::<1>,
                2 => skip::<2>,
                _ => skip::<4>,
            };
            let mut start = skip(seen, now, 0, true);
            while start < now.len() {
                let end = skip(seen, now, start, false);
                seen[start..end].copy_from_slice(&now[start..end]);
                self.writes.push(Write { worker, run: index, bytes: start..end });
                start = skip(seen, now, end, true);
            }
        }
    }

    /// Runs may lie side by side on the tile, so the writes are compared by their addresses there.
    pub fn verdict(
        &mut self,
        runs: &[Run],
        operands: &[Operand],
        fields: &[Field],
    ) -> Result<(), Fault> {
        let Some(unit) = self.unit else { return Ok(()) };
        let address = |write: &Write, byte: usize| {
            let operand = operands[runs[write.run].edge];
            (operand.buffer, operand.offset.0 as usize + byte)
        };
        self.writes.sort_by_key(|write| address(write, write.bytes.start));
        for (index, one) in self.writes.iter().enumerate() {
            let (buffer, last) = address(one, one.bytes.end - 1);
            let later = self.writes[index + 1..].iter();
            let mut near = later.take_while(|other| {
                address(other, other.bytes.start) < (buffer, (last + 1).next_multiple_of(unit))
            });
            let is_rival = |other: &&Write| {
                other.worker != one.worker && address(other, other.bytes.start).1 > last
            };
            if let Some(other) = near.find(is_rival) {
                let element = |write: &Write, byte: usize| {
                    let run = &runs[write.run];
                    let (name, place) = (run.name(fields), byte / run.element_size());
                    format!("worker {} writes `{name}[{place}]`", write.worker)
                };
                let (one, other) =
                    (element(one, one.bytes.end - 1), element(other, other.bytes.start));
                return Err(Fault::SharedUnit(format!(
                    "{one} and {other}, which share a store unit of {unit} bytes"
                )));
            }
        }
        Ok(())
    }
}

/// The first byte from `start` on of an element of `N` bytes whose being the `same` is not as given.
fn skip<const N: usize>(old: &[u8], new: &[u8], start: usize, same: bool) -> usize {
    fn pairs<'a, const N: usize>(
        old: &'a [u8],
        new: &'a [u8],
    ) -> impl Iterator<Item = (&'a [u8; N], &'a [u8; N])> {
        old.as_chunks().0.iter().zip(new.as_chunks().0)
    }
    let strides =
        pairs::<STRIDE>(&old[start..], &new[start..]).take_while(|&(old, new)| match same {
            true => old == new,
            false => pairs::<N>(old, new).fold(true, |all, (old, new)| all & (old != new)),
        });
    let start = start + STRIDE * strides.count();
    let elements = pairs::<N>(&old[start..], &new[start..]);
    start + N * elements.take_while(|(old, new)| (old == new) == same).count()
}
