//! The mistakes of users' vertices that a lenient schedule lets pass, as Graphcore's model does.
#![allow(unsafe_code)]

use std::collections::BTreeMap;

use ipusim_diagnostic::{Diagnostic, Severity, diagnostic};
use ipusim_graph::VertexId;
use ipusim_graph::internal::*;
use ipusim_machine::Bytes;
use ipusim_schedule::Place;

use super::Remark;
use crate::arena::Arena;
use crate::vertices::Launch;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lapse {
    ReturnedFalse,
    Misaligned,
    /// It used an element just past the end of a field.
    StrayRead,
    WroteInput,
}

impl Lapse {
    fn consequence(self) -> &'static str {
        match self {
            Self::ReturnedFalse => "a device runs on too",
            Self::Misaligned => "a device would stop here",
            Self::StrayRead => "it reads 0 here, but could read anything on a device",
            Self::WroteInput => {
                "the tensor changes once the step is over, unless the field was a copy of it"
            }
        }
    }
}

/// A write to an input that is used where it lies. Other tiles may be reading that, so it waits for
/// the end of the step.
pub(crate) struct LateWrite {
    pub vertex: VertexId,
    pub edge: usize,
    /// Each byte that changed, after its place in the run. Other vertices may change others.
    pub bytes: Vec<(u32, u8)>,
}

/// The warning of the first lapse of each kind.
#[derive(Default)]
pub(crate) struct Lapses(BTreeMap<Lapse, Diagnostic>);

impl Lapses {
    pub fn warnings(&self) -> impl Iterator<Item = &Diagnostic> {
        self.0.values()
    }

    /// Takes those of a launch that is over.
    pub fn settle(&mut self, launch: &Launch, arena: &mut Arena, remarks: &[Remark]) {
        for remark in remarks {
            match remark {
                Remark::Lapse(vertex, lapse, what) => {
                    self.0.entry(*lapse).or_insert_with(|| warning(launch, *vertex, *lapse, what));
                }
                Remark::LateWrite(LateWrite { vertex, edge, bytes }) => {
                    let tile = launch.set.vertices()[vertex.0 as usize].tile;
                    let operand = launch.work.operands[*edge];
                    let block = arena.block(launch.replica, Place { buffer: operand.buffer, tile });
                    for &(place, byte) in bytes {
                        let offset = operand.offset + Bytes(place.into());
                        // SAFETY: `run` checks that it is in the block, and the arena is ours alone.
                        unsafe { *block.run(offset, Bytes(1)) = byte };
                    }
                }
                _ => {}
            }
        }
    }
}

fn warning(launch: &Launch, vertex: VertexId, lapse: Lapse, what: &str) -> Diagnostic {
    let (vertex, origin) = launch.describe(vertex);
    let mut warning = diagnostic!(CodeletFailed, "{vertex}: {what}")
        .with_note(format!("{}; only the first such vertex is reported", lapse.consequence()));
    warning.severity = Severity::Warning;
    warning.at(origin)
}
