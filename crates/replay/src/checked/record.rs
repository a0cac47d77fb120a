//! What one replica keeps of the runs of users' vertices.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use ipusim_graph::{ComputeSetId, VertexId};
use ipusim_region::TileId;
use ipusim_schedule::{CountedLog, Measure, Measures, Schedule, SiteId};
use ipusim_vertex::TileState;
use rustc_hash::FxHashMap;

use super::lapses::{Lapse, LateWrite};
use crate::holes::Holes;

/// A compute set's first so many launches are checked in full, and then ever fewer.
const PROBATION: u64 = 16;

/// The state that vertices have changed.
pub(crate) type States = FxHashMap<VertexId, Vec<u8>>;

/// Something to keep of a vertex's run.
pub(crate) enum Remark {
    Measured(VertexId, Measure),
    State(VertexId, Vec<u8>),
    /// With what it did.
    Lapse(VertexId, Lapse, String),
    LateWrite(LateWrite),
    /// It did not write these elements of this edge.
    Unwritten(VertexId, usize, Vec<Range<usize>>),
}

/// What each tile keeps for users' codelets. Most runs never ask.
#[derive(Default)]
pub(crate) struct Tiles(OnceLock<Vec<Mutex<TileState>>>);

impl Tiles {
    /// `seed` differs for each replica.
    pub fn of(&self, schedule: &Schedule, seed: u64, tile: TileId) -> MutexGuard<'_, TileState> {
        let graph = schedule.graph();
        let first = |tile: u32| TileState {
            number: tile % graph.machine().tiles_per_ipu(),
            seed: seed.rotate_left(32) ^ u64::from(tile).wrapping_mul(0xd1b5_4a32_d192_ed03),
            ..TileState::default()
        };
        let all =
            self.0.get_or_init(|| (0..graph.num_tiles()).map(first).map(Mutex::new).collect());
        all[tile.index()].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(crate) struct Record {
    pub holes: Holes,
    pub tiles: Tiles,
    pub measures: Measures,
    states: FxHashMap<ComputeSetId, States>,
    counted: CountedLog,
    /// Under a lenient schedule, the launches of each; or `None` once one has left its fields.
    sound_launches: FxHashMap<ComputeSetId, Option<u64>>,
}

impl Record {
    pub fn states(&self, set: ComputeSetId) -> Option<&States> {
        self.states.get(&set)
    }

    /// Whether its next launch may do without the copies of large runs.
    pub fn trusts(&self, set: ComputeSetId) -> bool {
        let launches = self.sound_launches.get(&set).copied().flatten();
        launches.is_some_and(|launches| launches >= PROBATION && !launches.is_power_of_two())
    }

    /// The record of each run stands alone.
    pub fn begin_run(&mut self) {
        self.counted = CountedLog::default();
    }

    pub fn note(
        &mut self,
        schedule: &Schedule,
        (site, set): (SiteId, ComputeSetId),
        remarks: Vec<Remark>,
        decisions: &mut Vec<u64>,
    ) {
        let (mut timed, mut is_sound) = (Vec::new(), true);
        for remark in remarks {
            match remark {
                Remark::Measured(vertex, measure) => {
                    timed.push((vertex, measure.cycles));
                    self.measures.add(set, vertex, measure);
                }
                Remark::State(vertex, state) => {
                    self.states.entry(set).or_default().insert(vertex, state);
                }
                Remark::Lapse(_, Lapse::StrayRead | Lapse::WroteInput, _) => is_sound = false,
                Remark::Lapse(..) | Remark::LateWrite(_) => {}
                Remark::Unwritten(vertex, edge, places) => {
                    self.holes.report((site, set, vertex, edge), places)
                }
            }
        }
        if schedule.is_lenient() {
            let launches = self.sound_launches.entry(set).or_insert(Some(0));
            *launches = launches.filter(|_| is_sound).map(|launches| launches + 1);
        }
        self.counted.record(schedule, site, timed, decisions);
    }
}
