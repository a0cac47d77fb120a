//! The cycles so far, for a replay whose program reads them.

use ipusim_graph::Directive;
use ipusim_graph::internal::*;
use ipusim_machine::Cycles;

use crate::clocks::{Clocks, Reading};
use crate::counted::CountedReader;
use crate::work::Load;
use crate::{Schedule, SiteId, Task};

/// Follows one replica's sites as they run, and charges what [`Schedule::timing`] later does.
pub struct Stopwatch {
    clocks: Clocks,
    counted: CountedReader,
    elapsed: Cycles,
}

impl Stopwatch {
    /// One at 0, if the schedule has a step that reads it.
    pub fn for_stamps(schedule: &Schedule) -> Option<Self> {
        let mut tasks = schedule.tree.tasks().iter();
        tasks.any(|task| matches!(task.0, Task::Directive(Directive::Stamp(_)))).then(|| Self {
            clocks: Clocks::new(schedule.graph.machine(), schedule.graph.ipus()),
            counted: CountedReader::default(),
            elapsed: Cycles::ZERO,
        })
    }

    /// The cycles of all the runs so far.
    pub fn elapsed(&self) -> Cycles {
        self.elapsed
    }

    /// The same by each chip's own clock, which is behind while the chip has less to do.
    pub fn chips(&self) -> Vec<Cycles> {
        self.clocks.chips().iter().map(Reading::now).collect()
    }

    /// Charges the start of a run.
    pub fn begin_run(&mut self, schedule: &Schedule) {
        let start = schedule.graph.machine().run_start_cycles();
        self.elapsed += self.clocks.sync(&self.clocks.everywhere(), start);
    }

    /// Charges a site that has run, and has added `log` to the record of decisions.
    pub fn pass(&mut self, schedule: &Schedule, site: SiteId, mut log: &[u64]) {
        let work = schedule.work(site);
        for phase in &work.phases {
            self.elapsed += match &phase.load {
                Load::Some(tiles) if work.counted.is_some() && phase.runs_vertices => {
                    self.clocks.advance(&Vec::from_iter(self.counted.next(site, tiles, &mut log)))
                }
                Load::Some(loads) => self.clocks.advance(loads),
                Load::All(barrier, cycles) => self.clocks.sync(barrier, *cycles),
            };
        }
    }
}
