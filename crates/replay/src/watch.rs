//! Which elements are written, for the few tensors where that depends on values or on the host.

use bitvec::vec::BitVec;
use ipusim_diagnostic::Result;
use ipusim_graph::internal::*;
use ipusim_region::TensorId;
use ipusim_schedule::{Access, Schedule, SiteId, Use};
use rustc_hash::FxHashMap;

/// One replica's bit for each serial of each watched tensor. One that is known to be all written
/// has none, and costs nothing.
pub(crate) struct Watch(FxHashMap<TensorId, Option<Written>>);

struct Written {
    bits: BitVec,
    /// The number of those that are not set.
    missing: usize,
}

fn bits(schedule: &Schedule, tensor: TensorId, are_written: bool) -> Written {
    let len = schedule.graph().layout(tensor).slots() as usize;
    Written { bits: BitVec::repeat(are_written, len), missing: if are_written { 0 } else { len } }
}

impl Watch {
    pub fn new(schedule: &Schedule) -> Self {
        let unwritten =
            |id| schedule.graph().def(id).init.is_none().then(|| bits(schedule, id, false));
        Self(schedule.watched().iter().map(|&tensor| (tensor, unwritten(tensor))).collect())
    }

    /// Whether some of a tensor may be unwritten.
    pub fn doubts(&self, tensor: TensorId) -> bool {
        self.0.get(&tensor).is_some_and(Option::is_some)
    }

    /// Notes that all of a tensor is written.
    pub fn fill(&mut self, tensor: TensorId) {
        self.0.entry(tensor).and_modify(|written| *written = None);
    }

    /// Checks what a site or else the host reads.
    pub fn check(&self, schedule: &Schedule, by: Option<SiteId>, read: &Access) -> Result<()> {
        let Some(Some(written)) = self.0.get(&read.tensor) else { return Ok(()) };
        let (len, mut missing) = (read.serials.run_len() as usize, None);
        read.serials.run_starts().for_each(&mut |[start]| {
            let first = || written.bits[start as usize..][..len].first_zero();
            missing = missing.or_else(|| first().map(|index| start as u64 + index as u64));
        });
        missing.map_or(Ok(()), |serial| Err(schedule.uninitialised_read(by, read, serial)))
    }

    /// Notes what is written or undefined.
    pub fn note(&mut self, schedule: &Schedule, access: &Access) {
        let is_write = access.how == Use::Write;
        let written = match self.0.get_mut(&access.tensor) {
            Some(Some(written)) => written,
            Some(all) if !is_write => all.insert(bits(schedule, access.tensor, true)),
            _ => return,
        };
        let len = access.serials.run_len() as usize;
        let starts = access.serials.run_starts();
        starts.for_each(&mut |[start]| {
            let run = &mut written.bits[start as usize..][..len];
            written.missing -= run.count_zeros();
            written.missing += if is_write { 0 } else { len };
            run.fill(is_write);
        });
        if written.missing == 0 {
            self.fill(access.tensor);
        }
    }

    /// Whether an element of a watched tensor is written.
    pub fn has(&self, tensor: TensorId, serial: usize) -> bool {
        self.0
            .get(&tensor)
            .is_some_and(|written| written.as_ref().is_none_or(|own| own.bits[serial]))
    }

    pub fn check_reads(&self, schedule: &Schedule, site: SiteId) -> Result<()> {
        let mut reads = schedule.work(site).watched.iter().filter(|access| access.how == Use::Read);
        reads.try_for_each(|read| self.check(schedule, Some(site), read))
    }

    pub fn note_writes(&mut self, schedule: &Schedule, site: SiteId) {
        let writes = schedule.work(site).watched.iter().filter(|access| access.how != Use::Read);
        writes.for_each(|write| self.note(schedule, write));
    }
}
