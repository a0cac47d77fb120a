//! The error for a tile that is over its memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ipusim_diagnostic::{Diagnostic, Knob, diagnostic};
use ipusim_graph::internal::*;
use ipusim_machine::Bytes;
use ipusim_region::TileId;

use super::{Occupancy, Owner, first_peak};
use crate::{BufferId, Site, Task};

const LARGEST_NAMED: usize = 5;

impl Occupancy<'_> {
    pub(super) fn out_of_memory(
        &self,
        tile: TileId,
        needed: Bytes,
        tiles_over: usize,
    ) -> Diagnostic {
        let sizes = self.sizes(Some(tile));
        let mut alive = self.alive_over_time(&sizes);
        // What is alive at the start is best blamed on the first step, if it is still alive there.
        if alive.get(1) >= alive.first() {
            alive[0] = Bytes::ZERO;
        }
        let (time, peak) = first_peak(&alive);
        let site = time.checked_sub(1).map(|index| self.lives.sites[index as usize]);
        let step = site
            .filter(|&site| !matches!(self.tree.task(site), Task::Output(_)))
            .map(|site| self.tree.site(site));

        let mut largest: Vec<(BufferId, Bytes)> =
            self.alive_at(time, &sizes).filter(|&(_, bytes)| bytes > Bytes::ZERO).collect();
        largest.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let declared = largest.first().and_then(|&(buffer, _)| match self.owner(buffer) {
            Owner::Tensor(tensor) => self.graph.def(tensor).origin.clone(),
            _ => None,
        });
        let fixed = tile.find_in(&self.resident).map(|index| self.resident[index].1);
        let fixed = fixed.unwrap_or_default();
        let is_full_of_code = (fixed.exchange_code + fixed.vertex_state) * 3 > needed;
        // A step's buffers have one name.
        let mut named = BTreeMap::<String, Bytes>::new();
        largest
            .iter()
            .for_each(|&(buffer, bytes)| *named.entry(self.name(buffer)).or_default() += bytes);
        let mut things = Vec::from_iter(named);
        things.sort_by_key(|&(_, bytes)| Reverse(bytes));
        things.truncate(LARGEST_NAMED);
        things.push(("stacks, code and vertex state".to_owned(), fixed.total()));
        things.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let things: Vec<String> =
            things.iter().map(|(name, bytes)| format!("{name} ({bytes})")).collect();

        let when = match step {
            Some(step) => format!("during `{}`", step.label),
            None if time == 0 => "at the start".to_owned(),
            None => "at the end".to_owned(),
        };
        let capacity = self.graph.machine().bytes_per_tile();
        let error = diagnostic!(
            OutOfMemory,
            "tile {tile} needs {needed} bytes but has {capacity}; {when} it holds {}",
            things.join(", ")
        );
        let error = if tiles_over > 1 {
            error.with_note(format!("{tiles_over} tiles are over their memory"))
        } else {
            error
        };
        let live = fixed.total() + peak;
        let error = if live <= capacity {
            error.with_note(format!(
                "only {live} are alive: the rest are gaps, since code, and fields that a vertex \
                 reaches at once, need memory elements of their own, and some need interleaved ones"
            ))
        } else {
            error
        };
        let ipu = tile.0 / self.graph.machine().tiles_per_ipu();
        let stages = self.graph.pipeline().map(|x| &x.stages).filter(|stages| stages.len() > 1);
        let mut error = error;
        if let Some(nodes @ [first, ..]) = stages.map(|stages| &stages[ipu as usize][..]) {
            let last = &nodes[nodes.len() - 1];
            error.message = format!("stage {ipu} does not fit: {}", error.message);
            error.notes.push(match nodes.len() {
                1 => format!("that stage has only `{first}`; in a model that is not split, a node can take several chips"),
                _ => format!("that stage has the nodes from `{first}` to `{last}`"),
            });
        }
        let origin = step.and_then(|step: &Site| step.origin.clone()).or(declared);
        // Ops keep to one chip of several where they can, so a chip is what fills up.
        let is_chip_full = 2 * tiles_over > self.graph.machine().tiles_per_ipu() as usize;
        let stacks = fixed.runtime - self.graph.machine().runtime_bytes().min(fixed.runtime);
        let options = self.graph.remedies().iter().map(|knob| match knob {
            Knob::Model(..) => format!(", or {knob}"),
            // It is the machine that the option before it needs.
            _ => format!(" with {knob}"),
        });
        let options = String::from_iter(options);
        let remedy = if !options.is_empty() {
            format!("try a smaller batch{options}")
        } else if stacks * 3 > needed {
            format!(
                "a codelet's local variables take {stacks} bytes, as each worker has a stack of its own: keep large arrays in tensors"
            )
        } else if is_full_of_code {
            format!(
                "exchange code ({}) and vertex state ({}) grow with the number of different steps: \
                 share steps with `repeat` or `call`",
                fixed.exchange_code, fixed.vertex_state
            )
        } else if live <= capacity {
            "make this tile's share of the largest smaller; `ipusim codelets NAME` says which fields \
             need which memory".to_owned()
        } else if is_chip_full {
            "use a smaller batch or f16, or more chips".to_owned()
        } else {
            "spread the largest over more tiles".to_owned()
        };
        (self.graph.remedies().iter().cloned().fold(error, Diagnostic::naming))
            .advising([Knob::Page, Knob::AllowOom], |[page, allow]| {
                format!(
                    "{remedy}; {page} shows what is alive, and {allow} gives the figures anyway"
                )
            })
            .at(origin)
    }
}
