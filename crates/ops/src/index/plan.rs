//! How a lookup is cut up, and the search for the best way.

use std::fmt;
use std::ops::Range;

use ipusim_graph::{PlanNote, RankedPlan};
use ipusim_machine::{Bytes, Cycles};

use super::Minimise;
use super::estimate::{Estimate, Problem};
use crate::conv::useful_splits;

/// A step that needs more rounds than this is left to run out of memory.
const MOST_ROUNDS: u64 = 256;
/// The bytes that columns are cut in for speed: a vector.
const VECTOR_BYTES: u64 = 8;

/// `0..len` in parts of `size`. The last of those may be shorter, and a `tail` may follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cut {
    pub len: u64,
    pub size: u64,
    /// The last few, which make no whole word. In a part of their own, they leave the others aligned.
    pub tail: u64,
}

impl Cut {
    pub fn of(len: u64, size: u64) -> Self {
        Self { len, size: size.min(len), tail: 0 }
    }

    /// At most `parts` parts, of whole grains.
    pub fn new(len: u64, parts: u64, grain: u64) -> Self {
        Self::of(len, len.div_ceil(parts).next_multiple_of(grain))
    }

    pub fn count(self) -> u64 {
        (self.len - self.tail).div_ceil(self.size) + self.tail.min(1)
    }

    /// It is empty if there is no such part.
    pub fn part(self, index: u64) -> Range<u64> {
        let body = self.len - self.tail;
        let edge = |index: u64| {
            if index > body.div_ceil(self.size) { self.len } else { body.min(index * self.size) }
        };
        edge(index)..edge(index + 1)
    }

    pub fn parts(self) -> impl Iterator<Item = Range<u64>> + Clone {
        (0..self.count()).map(move |index| self.part(index))
    }
}

/// Where the table is, for a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Table {
    /// It is yet to be laid out, or else must be moved.
    Anywhere,
    /// Each block of rows and columns is on its tile.
    InBlocks,
    /// Each tile has the same columns of every row, though perhaps not consecutive ones.
    InStrips,
}

/// The cuts of the picks, and of the table's rows and columns. Each combination has a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub picks: Cut,
    pub rows: Cut,
    pub columns: Cut,
    /// The picks that a tile takes in one round.
    pub at_once: u64,
    pub table: Table,
}

impl Plan {
    pub fn rounds(self) -> u64 {
        self.picks.size.div_ceil(self.at_once)
    }

    /// The picks of one part in one round.
    pub fn picks_of(self, part: u64, round: u64) -> Range<u64> {
        let Range { start, end } = self.picks.part(part);
        let edge = |round: u64| end.min(start + round * self.at_once);
        edge(round)..edge(round + 1)
    }

    /// The picks of all the parts in one round.
    pub fn picks_in(self, round: u64) -> u64 {
        let last = self.picks.count() - 1;
        let [first, last_part] = [0, last].map(|part| self.picks_of(part, round));
        last * (first.end - first.start) + last_part.end - last_part.start
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [lookups, rows, columns] = [self.picks, self.rows, self.columns].map(Cut::count);
        write!(f, "lookups {lookups}, rows {rows}, columns {columns}")?;
        if self.rounds() > 1 {
            write!(f, ", serial lookups {}", self.rounds())?;
        }
        f.write_str(if self.table == Table::Anywhere { "" } else { "; in place" })
    }
}

/// What orders plans: by how much they overrun a tile, the available memory and a fair share, and
/// then what is minimised.
type Rank = ([u32; 3], u64);

/// The best plan, and what results say of it. `in_place` are the cuts that the table has already.
pub(super) fn best(problem: &Problem, in_place: &[(Cut, Cut, Table)]) -> (Plan, PlanNote) {
    // The best for each choice of whether the picks and the rows are cut.
    let mut kinds: [Option<(Rank, Plan, Estimate)>; 4] = [None; 4];
    let mut consider = |rows: Cut, columns: Cut, table: Table| {
        // Only sums can be written in parts, and strips have no spare tiles beside them.
        let may_cut = (problem.reads || problem.adds) && table != Table::InStrips;
        let most = if may_cut { problem.tiles / (rows.count() * columns.count()) } else { 1 };
        for (parts, size) in useful_splits(problem.count, most) {
            let plan =
                Plan { picks: Cut::of(problem.count, size), rows, columns, at_once: size, table };
            let found = in_rounds(problem, plan);
            let kind = &mut kinds[usize::from(parts > 1) + 2 * usize::from(rows.count() > 1)];
            if kind.is_none_or(|known| found.0 < known.0) {
                *kind = Some(found);
            }
        }
    };
    in_place.iter().for_each(|&(rows, columns, table)| consider(rows, columns, table));
    for columns in column_cuts(problem) {
        // A part of one row saves less than its overheads cost (PopLibs).
        let most = (problem.tiles / columns.count()).min(problem.rows.div_ceil(2));
        for (_, size) in useful_splits(problem.rows, most) {
            consider(Cut::of(problem.rows, size), columns, Table::Anywhere);
        }
    }

    let mut ranking = Vec::from_iter(kinds.into_iter().flatten());
    ranking.sort_by_key(|found| found.0);
    let (count, rows, width) = (problem.count, problem.rows, problem.width);
    let goal = if problem.steering.minimise == Minimise::Memory { "; least memory" } else { "" };
    let ranked =
        Vec::from_iter(ranking.iter().enumerate().map(|(place, (_, plan, estimate))| RankedPlan {
            summary: format!("{count} of {rows}x{width}: {plan}{goal}"),
            is_chosen: place == 0,
            cycles: Cycles(estimate.cycles),
            bytes: Bytes(estimate.temporary),
        }));
    (ranking[0].1, PlanNote::new(ranked[0].summary.clone(), (0, 0.0), || ranked))
}

fn column_cuts(problem: &Problem) -> Vec<Cut> {
    let (width, size) = (problem.width, problem.spec.dtype.size());
    let word = problem.word_bytes().div_ceil(size);
    let grain = match problem.steering.minimise {
        Minimise::Cycles => word.max(VECTOR_BYTES / size),
        Minimise::Memory => word,
    };
    let splits = useful_splits(width.div_ceil(grain), problem.tiles).into_iter();
    let mut cuts = Vec::from_iter(splits.map(|(_, grains)| Cut::of(width, grains * grain)));
    if let tail @ 1.. = width % word
        && tail < width
    {
        let splits = useful_splits((width - tail).div_ceil(grain), problem.tiles - 1).into_iter();
        cuts.extend(splits.map(|(_, grains)| Cut {
            len: width,
            size: (grains * grain).min(width - tail),
            tail,
        }));
    }
    // Single columns suit narrow tables, and those that are stored by columns.
    if problem.steering.minimise == Minimise::Cycles {
        cuts.extend([word, 1].map(|size| Cut::of(width, size)));
    }
    cuts.retain(|cut| cut.count() <= problem.tiles);
    cuts
}

/// `plan` in the number of rounds that suits it best.
fn in_rounds(problem: &Problem, plan: Plan) -> (Rank, Plan, Estimate) {
    let ranked = |rounds: u64| {
        let plan =
            Plan { at_once: Cut::new(plan.picks.size, rounds, problem.word_bytes()).size, ..plan };
        let estimate = problem.estimate(plan);
        let excess = doublings(estimate.temporary, problem.steering.memory);
        let all = estimate.temporary + estimate.lasting;
        let overrun = doublings(all, problem.tile_bytes());
        let rank = match problem.steering.minimise {
            Minimise::Cycles => {
                ([overrun, excess, doublings(all, problem.fair_bytes)], estimate.cycles)
            }
            Minimise::Memory => ([overrun, excess, 0], problem.footprint(plan)),
        };
        (rank, plan, estimate)
    };
    let (mut best, mut rounds) = (ranked(1), 1);
    while best.0.0 != [0; 3] && rounds < MOST_ROUNDS.min(plan.picks.size) {
        rounds = (rounds + rounds.div_ceil(2)).min(MOST_ROUNDS);
        let next = ranked(rounds);
        // Rounds only add to what lasts, so they cannot save a plan whose tiles that fills.
        if next.2.lasting > problem.tile_bytes() {
            break;
        }
        best = std::cmp::min_by_key(best, next, |found| found.0);
    }
    best
}

/// How often `memory` must double to hold `bytes`.
fn doublings(bytes: u64, memory: u64) -> u32 {
    bytes.div_ceil(memory.max(1)).next_power_of_two().ilog2()
}
