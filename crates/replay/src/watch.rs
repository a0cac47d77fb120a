//! Which elements are written, for the few tensors where that depends on values.

use bitvec::vec::BitVec;
use ipusim_diagnostic::Result;
use ipusim_region::TensorId;
use ipusim_schedule::{Schedule, SiteId, Use};
use rustc_hash::FxHashMap;

/// One replica's bit for each serial of each watched tensor.
pub(crate) struct Watch(FxHashMap<TensorId, BitVec>);

impl Watch {
    pub fn new(schedule: &Schedule) -> Self {
        let graph = schedule.graph();
        let bits = |&tensor| {
            (
                tensor,
                BitVec::repeat(
                    graph.def(tensor).init.is_some(),
                    graph.layout(tensor).slots() as usize,
                ),
            )
        };
        Self(schedule.watched().iter().map(bits).collect())
    }

    /// Checks what a site reads, and notes what it writes.
    pub fn pass(&mut self, schedule: &Schedule, site: SiteId) -> Result<()> {
        for access in &schedule.work(site).watched {
            let written = self.0.get_mut(&access.tensor).expect("the tensor is watched");
            let (len, mut missing) = (access.serials.run_len() as usize, None);
            access.serials.run_starts().for_each(&mut |[start]| {
                let run = &mut written[start as usize..][..len];
                match access.how {
                    Use::Read => {
                        missing = missing
                            .or_else(|| run.first_zero().map(|index| start as u64 + index as u64))
                    }
                    how => run.fill(how == Use::Write),
                }
            });
            if let Some(serial) = missing {
                return Err(schedule.uninitialised_read(site, access, serial));
            }
        }
        Ok(())
    }
}
