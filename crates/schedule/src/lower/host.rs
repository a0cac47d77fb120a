//! Copies to and from the host, and the memory beside the chips.

use std::collections::BTreeMap;

use ipusim_graph::internal::*;
use ipusim_graph::{Keeper, RemoteCopy, Tensor};
use ipusim_machine::{Bytes, Direction};
use ipusim_vertex::Basis;

use super::Lowering;
use crate::work::{Load, Phase};
use crate::{Cost, StepKind};

impl Lowering<'_> {
    pub(super) fn copy_remote(&mut self, copy: &RemoteCopy) {
        let basis = match self.graph.remote_buffers()[copy.buffer].keeper {
            Keeper::HostForFree => return,
            Keeper::Host => Basis::Silicon,
            // Nothing is published of remote memory, but that it is reached as the host's is.
            Keeper::Remote => Basis::Derived,
        };
        if let Some(rows) = copy.rows.tensor().filter(|_| !copy.tensor.is_empty()) {
            let ipus = self.bytes_by_ipu(&copy.tensor).into_keys();
            self.broadcast(rows, ipus, "telling every tile the rows");
        }
        let direction = if copy.is_load { Direction::FromHost } else { Direction::ToHost };
        self.stream(&copy.tensor, direction, basis)
    }

    /// Each chip has its own way to the host, and all its tiles wait for the whole copy.
    pub(super) fn stream(&mut self, tensor: &Tensor, direction: Direction, basis: Basis) {
        let (machine, by_ipu) = (self.graph.machine(), self.bytes_by_ipu(tensor));
        let Some(&most) = by_ipu.values().max() else { return };
        let sync = self.sync_whole(by_ipu.keys().copied().collect());
        let time = machine.host_time(most, direction);
        self.note_for_all(|| {
            let latency = machine.host_latency_cycles();
            let keys = match direction {
                Direction::FromHost => "host_bytes_per_second",
                Direction::ToHost => "host_bytes_per_second, host_out_factor",
            };
            vec![
                Cost::new(latency, "the latency (host_latency_cycles)"),
                Cost::new(time - latency, format!("the busiest chip's bytes ({keys})")),
            ]
        });
        let load = Load::All(sync.of(by_ipu.keys().copied().collect()), time);
        let phase = Phase::new(StepKind::Host, "", load).resting_on(basis);
        self.work.phases.push(Phase { bytes: Some(by_ipu.into_values().sum()), ..phase });
    }

    /// Each tile that has any of it needs code for the copy.
    fn bytes_by_ipu(&mut self, tensor: &Tensor) -> BTreeMap<u32, Bytes> {
        let mut by_ipu = BTreeMap::<u32, Bytes>::new();
        for (tile, _, piece) in self.graph.placement(tensor) {
            self.resident.at(tile).needs_host_code = true;
            *by_ipu.entry(tile.0 / self.graph.machine().tiles_per_ipu()).or_default() +=
                Bytes(piece.count() as u64 * tensor.dtype().size());
        }
        by_ipu
    }
}
