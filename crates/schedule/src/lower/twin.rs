//! The work of a task that repeats another on other tensors, and perhaps on another chip.

use ipusim_graph::internal::*;
use ipusim_region::{Renaming, TensorId, TileId};

use super::Context;
use crate::work::{Load, Rule};
use crate::{BufferId, TaskBuffers, Work};

impl Context<'_> {
    /// The work of the second of `tasks`, from that of the first.
    pub fn twin_of(&self, work: &Work, tasks: [usize; 2], renaming: &Renaming) -> Work {
        let [from, to] = tasks.map(|task| TaskBuffers::new(self.graph.tensors().len(), task));
        let rename = |buffer: &mut BufferId| {
            *buffer = match from.scratch_number(*buffer) {
                Some(number) => to.scratch(number),
                None if *buffer == from.constants() => to.constants(),
                None => renaming.of(TensorId(buffer.0)).into(),
            }
        };
        let mut twin = work.clone();
        twin.footprints =
            work.footprints.iter().map(|(&tensor, &uses)| (renaming.of(tensor), uses)).collect();
        twin.before.buffers_mut().chain(twin.after.buffers_mut()).for_each(rename);
        let constants = twin.constants.iter_mut().map(|(_, operand, ..)| operand);
        twin.operands.iter_mut().chain(constants).for_each(|operand| rename(&mut operand.buffer));
        twin.rules.iter_mut().for_each(|(rule, _)| match rule {
            Rule::Interleaved(buffer) => rename(buffer),
            Rule::Apart(buffers) => buffers.iter_mut().for_each(rename),
        });
        if renaming.shift() != 0 {
            self.shift(&mut twin, renaming);
        }
        twin
    }

    /// Whether [`Context::twin_of`] can do it. It does not move what only a replay needs to other tiles.
    pub fn can_twin(&self, renaming: &Renaming) -> bool {
        renaming.shift() == 0 || !self.options.for_replay()
    }

    /// Moves work from one chip to another.
    fn shift(&self, work: &mut Work, by: &Renaming) {
        fn moved<T: Copy, C: FromIterator<(TileId, T)>>(each: &[(TileId, T)], by: &Renaming) -> C {
            each.iter().map(|&(tile, own)| (by.tile(tile), own)).collect()
        }
        let each = self.graph.machine().tiles_per_ipu();
        for phase in &mut work.phases {
            match &mut phase.load {
                Load::All(barrier, _) => barrier
                    .ipus
                    .iter_mut()
                    .for_each(|ipu| *ipu = by.tile(TileId(*ipu * each)).0 / each),
                Load::Some(loads) => *loads = moved(loads, by),
            }
        }
        work.scratch.iter_mut().for_each(|sizes| *sizes = moved(sizes, by));
        (work.constant_space, work.resident) =
            (moved(&work.constant_space, by), moved(&work.resident, by));
        let lists =
            work.rules.iter_mut().map(|x| &mut x.1).chain(work.code.iter_mut().map(|x| &mut x.1));
        lists.for_each(|tiles| *tiles = tiles.iter().map(|&tile| by.tile(tile)).collect());
    }
}
