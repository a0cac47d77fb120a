//! Finds workers that write one element, or one store unit, from what each of their turns changes.

use ipusim_schedule::EdgePlace;
use ipusim_vertex::{Fault, Field, Turn};

use super::Run;

/// Elements are compared this many bytes at a time.
const STRIDE: usize = 64;

/// The number of the turn that last changed an element, from 1; or 0 if none did.
type Stamp = u32;

#[derive(Default)]
pub(super) struct Races {
    /// The runs that are at risk, by their places.
    watched: Vec<usize>,
    /// Their bytes as they were last seen, and a stamp for each of their elements.
    seen: Vec<u8>,
    stamps: Vec<Stamp>,
    turns: Vec<Turn>,
    /// The first element that two turns changed with no wait between: its run, its place, and those.
    conflict: Option<(usize, usize, [Stamp; 2])>,
}

impl Races {
    /// Takes the runs as they are before the first worker. With only one, there are none to take.
    pub fn begin(&mut self, runs: &[Run], has_workers: bool) {
        self.watched.clear();
        let is_at_risk = |run: &Run| has_workers && run.role.writes() && !run.is_bare;
        self.watched.extend((0..runs.len()).filter(|&run| is_at_risk(&runs[run])));
        self.seen.clear();
        self.watched.iter().for_each(|&run| self.seen.extend_from_slice(runs[run].bytes()));
        self.stamps.clear();
        self.stamps.resize(self.watched.iter().map(|&run| runs[run].elements()).sum(), 0);
        self.turns.clear();
        self.conflict = None;
    }

    /// Lays all that has changed since the last turn to this one.
    pub fn note(&mut self, runs: &[Run], fields: &[Field], turn: Turn) {
        if self.watched.is_empty() {
            return;
        }
        self.turns.push(turn);
        let (mut seen, mut stamps, turns) = (&mut self.seen[..], &mut self.stamps[..], &self.turns);
        for &index in &self.watched {
            let (run, stamp) = (&runs[index], turns.len() as Stamp);
            let seen = seen.split_off_mut(..run.len).expect("it was seen");
            let stamps = stamps.split_off_mut(..run.elements()).expect("it has stamps");
            let mut overwritten = |place, earlier| {
                if !fields[run.field].is_volatile && are_rivals(turns, [earlier, stamp]) {
                    self.conflict.get_or_insert((index, place, [earlier, stamp]));
                }
            };
            match run.element_size() {
                1 => mark::<1>(seen, run.bytes(), (stamps, stamp), &mut overwritten),
                2 => mark::<2>(seen, run.bytes(), (stamps, stamp), &mut overwritten),
                _ => mark::<4>(seen, run.bytes(), (stamps, stamp), &mut overwritten),
            }
        }
    }

    /// Adds what an earlier run of the same turns saw. Neither sees a write of its own poison.
    pub fn add_writes_of(&mut self, earlier: &Self) {
        if self.turns.len() == earlier.turns.len() {
            let unseen = self.stamps.iter_mut().zip(&earlier.stamps).filter(|(own, _)| **own == 0);
            unseen.for_each(|(own, &stamp)| *own = stamp);
        }
    }

    /// `unit` is the size of a store unit.
    pub fn verdict(
        &self,
        runs: &[Run],
        operands: &[EdgePlace],
        fields: &[Field],
        unit: usize,
    ) -> Result<(), Fault> {
        let worker = |stamp: Stamp| self.turns[stamp as usize - 1].worker;
        let element = |run: usize, place: usize| format!("`{}[{place}]`", runs[run].name(fields));
        if let Some((run, place, stamps)) = self.conflict {
            let ([one, other], element) = (stamps.map(worker), element(run, place));
            return Err(Fault::Conflict(format!(
                "workers {one} and {other} write different values to {element}"
            )));
        }

        // Runs may lie side by side on the tile, so narrow elements are compared by their addresses there.
        let mut stamps = &self.stamps[..];
        let all = self
            .watched
            .iter()
            .map(|&run| (run, stamps.split_off(..runs[run].elements()).expect("it has stamps")));
        let mut narrow = Vec::from_iter(all.filter(|&(run, _)| runs[run].element_size() < unit));
        let start = |run: usize| {
            (operands[runs[run].edge].buffer, operands[runs[run].edge].offset.0 as usize)
        };
        narrow.sort_by_key(|&(run, _)| start(run));
        let mut last = None;
        for (run, stamps) in narrow {
            let ((buffer, offset), size) = (start(run), runs[run].element_size());
            for (place, &stamp) in stamps.iter().enumerate().filter(|&(_, &stamp)| stamp > 0) {
                let address = (buffer, offset + place * size);
                if let Some((earlier, (near, byte), one)) =
                    last.replace((stamp, address, (run, place)))
                    && earlier != stamp
                    && (near, byte / unit) == (buffer, address.1 / unit)
                    && are_rivals(&self.turns, [earlier.min(stamp), earlier.max(stamp)])
                {
                    let (first, second) = (element(one.0, one.1), element(run, place));
                    return Err(Fault::SharedUnit(format!(
                        "worker {} writes {first} and worker {} writes {second}, which share a store unit of {unit} bytes",
                        worker(earlier),
                        worker(stamp)
                    )));
                }
            }
        }
        Ok(())
    }
}

/// Whether two turns are of different workers, of which the later has not waited for the earlier.
fn are_rivals(turns: &[Turn], stamps: [Stamp; 2]) -> bool {
    ipusim_vertex::are_rivals(turns, stamps[0] as usize - 1, stamps[1] as usize - 1)
}

/// Brings `seen` up to date, and stamps each element of `N` bytes that has changed. `overwritten`
/// is told the place and the stamp of each that had one.
fn mark<const N: usize>(
    seen: &mut [u8],
    now: &[u8],
    (stamps, stamp): (&mut [Stamp], Stamp),
    overwritten: &mut impl FnMut(usize, Stamp),
) {
    let strides =
        seen.chunks_mut(STRIDE).zip(now.chunks(STRIDE)).zip(stamps.chunks_mut(STRIDE / N));
    for (stride, ((seen, now), stamps)) in strides.enumerate() {
        // With a fixed length, this is a few vector instructions and no call.
        if <&[u8; STRIDE]>::try_from(now)
            .is_ok_and(|now| <&[u8; STRIDE]>::try_from(&*seen).is_ok_and(|seen| seen == now))
        {
            continue;
        }
        let changes =
            || seen.as_chunks::<N>().0.iter().zip(now.as_chunks().0).map(|(old, new)| old != new);
        if changes().zip(&*stamps).fold(false, |any, (changed, &old)| any | (changed & (old > 0))) {
            let again = changes()
                .zip(&*stamps)
                .enumerate()
                .filter(|&(_, (changed, &old))| changed && old > 0);
            again.for_each(|(place, (_, &old))| overwritten(stride * STRIDE / N + place, old));
        }
        changes().zip(stamps).for_each(|(changed, own)| *own = if changed { stamp } else { *own });
        seen.copy_from_slice(now);
    }
}
