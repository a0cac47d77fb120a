//! The work of a task that repeats another on other tensors.

use ipusim_region::{Renaming, TensorId};

use super::Context;
use crate::{BufferId, Work};

impl Context<'_> {
    /// The work of the second of `tasks`, from that of the first.
    pub(super) fn twin_of(&self, work: &Work, tasks: [usize; 2], renaming: &Renaming) -> Work {
        let [from, to] = tasks.map(|task| BufferId::of_task(self.graph.tensors().len(), task));
        let rename = |buffer: &mut BufferId| {
            *buffer = match from.iter().position(|own| own == buffer) {
                Some(which) => to[which],
                None => renaming.of(TensorId(buffer.0)).into(),
            }
        };
        let mut twin = work.clone();
        twin.footprints =
            work.footprints.iter().map(|(&tensor, &uses)| (renaming.of(tensor), uses)).collect();
        twin.before.buffers_mut().chain(twin.after.buffers_mut()).for_each(rename);
        let constants = twin.constants.iter_mut().map(|(_, operand, ..)| operand);
        twin.operands.iter_mut().chain(constants).for_each(|operand| rename(&mut operand.buffer));
        twin
    }
}
