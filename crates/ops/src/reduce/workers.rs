//! How a tile's jobs are shared among its workers.

use std::ops::Range;

use ipusim_codelets::copy;
use ipusim_codelets::reduce::{Operation, Spec, VertexKind, continuous};
use ipusim_graph::Graph;
use ipusim_region::Split;
use ipusim_vertex::DType;

use super::matrix::{Job, Matrix, Slab, by_tile};

// PopLibs' guesses at the worker cycles of a job, besides its elements.
const WHOLE_JOB: u64 = 30;
const SPLIT_JOB: u64 = 60;
/// About how many times slower than a sum `log_add` is, or what only the general vertex does.
const SLOW_LOOP_WEIGHT: u64 = 12;

/// From this many rows on, it pays to keep a ragged job from the general vertex.
pub(super) const MANY_ROWS: u64 = 3;
/// A shorter run is not worth a job of its own.
pub(crate) const LEAST_LONE_RUN: u64 = 8;
/// A job that must be gathered is not cut into runs that are shorter than this.
const LEAST_GATHERED_COLUMNS: u64 = 16;

/// What one worker does in a stage's main pass, or several and then one more in a second pass.
pub(super) enum Task {
    /// Jobs for one worker.
    Whole(Vec<Job>),
    /// Each part goes to a worker, whose results are then combined.
    TwoPass { first_column: u64, parts: Vec<Matrix>, columns: u64, results: Results },
}

/// How the results of the parts of a job make up its columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Results {
    /// Each part gives one row.
    Rows,
    /// The one part gives a run of this many rows for each column in turn.
    Runs(u64),
    /// Each part gives several rows, end to end.
    PackedRows,
}

/// The columns that a vertex handles at once.
pub(crate) fn column_grain(operation: Operation, dtype: DType) -> u64 {
    dtype.vector_width() * if operation.is_sum() { 2 } else { 1 }
}

/// The fewest runs of `len` elements, end to end, after which the next starts on a whole vector.
pub(crate) fn rows_in_step(dtype: DType, len: u64) -> u64 {
    dtype.vector_width() / num_integer::gcd(dtype.vector_width(), len)
}

/// The tile cycles in which so many workers reduce `count` runs of `len` that lie end to end, and
/// the grain of runs in which they best take them: so that each share is aligned, or else singly,
/// after a copy.
pub(crate) fn sharing_runs(spec: Spec, (count, len): (u64, u64), workers: u64) -> (u64, u64) {
    let (in_step, size) = (rows_in_step(spec.input, len), spec.input.size());
    let slowest = |grain: u64| {
        let most = count.min(grain * count.div_ceil(grain * workers));
        workers * continuous::cycles(spec, most, len)
    };
    let align = 1 << ((len * size) | 8).trailing_zeros();
    let misaligned = (count - count.div_ceil(in_step)) * len * size;
    let copying = copy::worker_cycles(workers, misaligned.div_ceil(workers), align);
    (slowest(in_step), in_step).min((slowest(1) + copying, 1))
}

/// Gives a job of its own to each column that is left over from whole vectors of `dtype`, in jobs
/// that are gathered from many tiles. Only the general vertex could take the two together, at
/// several times the cost for each row.
pub(super) fn without_ragged(jobs: Vec<Job>, dtype: DType) -> Vec<Job> {
    let mut cut = Vec::with_capacity(jobs.len());
    for job in jobs {
        let Matrix { rows, columns, .. } = job.matrix;
        let whole = columns - ragged_columns(dtype, rows, columns);
        if whole == columns {
            cut.push(job);
            continue;
        }
        cut.extend((whole > 0).then(|| job.some_columns(0..whole)));
        cut.extend((whole..columns).map(|column| job.some_columns(column..column + 1)));
    }
    cut
}

/// The columns to which [`without_ragged`] gives jobs of their own.
pub(super) fn ragged_columns(dtype: DType, rows: u64, columns: u64) -> u64 {
    if rows < MANY_ROWS || dtype != DType::F32 { 0 } else { columns % dtype.vector_width() }
}

/// Cuts each tile's jobs by column, into about as many as it has workers. In the stage that reads
/// the input, `spares_awkward` leaves whole those that are better cut in other ways.
pub(super) fn cut_columns(
    graph: &Graph,
    jobs: Vec<Job>,
    grain: u64,
    spares_awkward: bool,
) -> Vec<Job> {
    let stays_whole = |&Job { matrix: Matrix { inner, columns, is_solid, .. }, .. }: &Job| {
        let is_narrow = columns == 3 || !is_solid && columns <= LEAST_GATHERED_COLUMNS;
        spares_awkward && (inner > 1 || is_narrow)
    };
    let mut cut = Vec::with_capacity(jobs.len());
    for on_tile in by_tile(jobs) {
        let workers = u64::from(graph.machine().workers())
            .saturating_sub(on_tile.iter().filter(|job| stays_whole(job)).count() as u64);
        let grains = on_tile
            .iter()
            .filter(|job| !stays_whole(job))
            .map(|job| job.matrix.columns.div_ceil(grain));
        let mut ends =
            Split::new(grains.sum(), 1, workers, 1).parts().map(|part| part.end).peekable();
        let mut grains_before = 0;
        for job in on_tile {
            let (mut start, columns) = (0, job.matrix.columns);
            if !stays_whole(&job) {
                let grains_after = grains_before + columns.div_ceil(grain);
                while let Some(end) = ends.next_if(|&end| end < grains_after) {
                    let end = (end - grains_before) * grain;
                    cut.extend((end > start).then(|| job.some_columns(start..end)));
                    start = end;
                }
                grains_before = grains_after;
            }
            cut.push(if start == 0 { job } else { job.some_columns(start..columns) });
        }
    }
    cut
}

/// What decides how one stage's jobs are shared.
pub(super) struct Sharing {
    pub operation: Operation,
    pub input: DType,
    pub output: DType,
    pub workers: u64,
    /// The results in one atomic store unit.
    pub store_unit: u64,
}

impl Sharing {
    /// The tasks of one tile.
    pub fn share(&self, jobs: Vec<Job>) -> Vec<Task> {
        let has_continuous = self.operation.has_vertex(VertexKind::Continuous, self.output);
        let has_runs = |job: &Job| has_continuous && job.matrix.inner > 1 && job.matrix.columns > 1;
        type Case<'a> = (&'a dyn Fn(&Job) -> bool, fn(&Sharing, Job, u64) -> Vec<Task>);
        let cases: [Case; 3] = [
            (&|job| has_runs(job) && job.matrix.inner == job.matrix.rows, Self::runs),
            (&has_runs, Self::repeated_runs),
            (&|job| self.packed_width(job).is_some(), Self::narrow_rows),
        ];

        // The general vertex reads rows. A long run is quicker taken by itself than made a column.
        let mut waiting = Vec::with_capacity(jobs.len());
        for job in jobs {
            let Matrix { columns, inner, .. } = job.matrix;
            if has_continuous || inner < LEAST_LONE_RUN {
                waiting.push(job);
            } else {
                waiting.extend((0..columns).map(|column| job.some_columns(column..column + 1)));
            }
        }
        let mut tasks = Vec::new();
        for (applies, share) in cases {
            let chosen: Vec<Job>;
            (chosen, waiting) = waiting.into_iter().partition(applies);
            let spare = self.free_workers(&tasks).saturating_sub(waiting.len() as u64);
            let ways = (spare / chosen.len().max(1) as u64).max(1);
            tasks.extend(chosen.into_iter().flat_map(|job| share(self, job, ways)));
        }
        let free = self.free_workers(&tasks).max(1);
        tasks.extend(if (waiting.len() as u64) < free {
            self.split_rows(waiting, free)
        } else {
            self.deal(waiting, free)
        });
        tasks
    }

    fn free_workers(&self, tasks: &[Task]) -> u64 {
        let busy = tasks.iter().map(|task| {
            if let Task::TwoPass { parts, .. } = task { parts.len() as u64 } else { 1 }
        });
        self.workers.saturating_sub(busy.sum())
    }

    /// Each column is one run. Cuts keep store units whole, unless that would leave workers idle,
    /// and inputs aligned, unless copying them is quicker.
    fn runs(&self, job: Job, ways: u64) -> Vec<Task> {
        let Matrix { columns, inner, .. } = job.matrix;
        let Self { operation, input, output, .. } = *self;
        let spec = Spec { operation, input, output, update: false };
        let (_, in_step) = sharing_runs(spec, (columns, inner), ways);
        let aligned = in_step.max(self.store_unit);
        let grain = if columns >= aligned * ways { aligned } else { in_step };
        Split::new(columns, grain, ways, 1)
            .parts()
            .map(|part| Task::Whole(vec![job.some_columns(part)]))
            .collect()
    }

    /// Each column is several runs: first add the runs together, then along what is left.
    fn repeated_runs(&self, job: Job, ways: u64) -> Vec<Task> {
        let Matrix { columns, inner, .. } = job.matrix;
        let divides = |parts: &u64| {
            columns.is_multiple_of(*parts)
                && (columns / parts * inner).is_multiple_of(self.input.vector_width())
        };
        let width = columns / (1..=ways).rev().find(divides).unwrap_or(1);
        let task = |start| {
            let part = job.some_columns(start..start + width);
            Task::TwoPass {
                first_column: part.first_column,
                parts: vec![part.matrix.with_runs_as_columns()],
                columns: width,
                results: Results::Runs(inner),
            }
        };
        (0..columns).step_by(width as usize).map(task).collect()
    }

    /// The width in whole vectors at which to read a job of very short rows that lie end to end.
    fn packed_width(&self, job: &Job) -> Option<u64> {
        let Matrix { rows, columns, .. } = job.matrix;
        let width = match columns {
            3 => 3 * self.input.vector_width(),
            2 if self.input == DType::F16 => 4,
            _ => return None,
        };
        let (.., stride) = job.matrix.regular_rows(job.tile)?;
        (stride == columns && (rows * columns).is_multiple_of(width) && rows * columns > width)
            .then_some(width)
    }

    fn narrow_rows(&self, job: Job, ways: u64) -> Vec<Task> {
        let found = self.packed_width(&job).zip(job.matrix.regular_rows(job.tile));
        let (width, (tensor, slot, _)) = found.expect("the case applies");
        let rows = job.matrix.rows * job.matrix.columns / width;
        let packed =
            Matrix::of_rows(Slab::rows(tensor, job.tile, slot, rows, width, width), rows, width);
        let parts = Split::new(rows, 1, if rows > 4 * ways { ways } else { 1 }, 1)
            .parts()
            .map(|part| packed.some_rows(part));
        vec![Task::TwoPass {
            first_column: job.first_column,
            parts: parts.collect(),
            columns: job.matrix.columns,
            results: Results::PackedRows,
        }]
    }

    /// A guess at the worker cycles of a job's elements.
    fn effort(&self, job: &Job) -> u64 {
        let (Matrix { rows, columns, .. }, width) =
            (&job.matrix, column_grain(self.operation, self.output));
        let has_quick_loop = self.operation != Operation::LogAdd
            && self.operation.has_vertex(VertexKind::Continuous, self.output);
        let weight = if has_quick_loop { 1 } else { SLOW_LOOP_WEIGHT };
        (weight * rows * columns).div_ceil(if columns.is_power_of_two() {
            width
        } else {
            num_integer::gcd(*columns, width)
        })
    }

    /// Gives free workers to the costliest jobs, for as long as that lowers the tile's time.
    fn split_rows(&self, jobs: Vec<Job>, workers: u64) -> Vec<Task> {
        let efforts: Vec<u64> = jobs.iter().map(|job| self.effort(job)).collect();
        let price = |job: usize, parts: u64| {
            if parts == 1 { WHOLE_JOB + efforts[job] } else { SPLIT_JOB + efforts[job] / parts }
        };
        let costliest =
            |parts: &[u64]| (0..jobs.len()).rev().max_by_key(|&job| price(job, parts[job]));
        let mut parts = vec![1; jobs.len()];
        for _ in jobs.len() as u64..workers {
            let Some(job) = costliest(&parts) else { break };
            let more = parts[job] + 1;
            if price(job, more) >= price(job, parts[job])
                || more >= (jobs[job].matrix.rows / 2).min(price(job, 1) / 4)
            {
                break;
            }
            parts[job] = more;
        }
        let highest = |parts: &[u64]| costliest(parts).map(|job| price(job, parts[job]));
        if highest(&parts) >= highest(&vec![1; jobs.len()]) {
            parts.fill(1);
        }

        let task = |(job, parts): (Job, u64)| {
            let Matrix { rows, columns, .. } = job.matrix;
            let split = Split::new(
                rows,
                if columns == 1 { self.input.vector_width() } else { 1 },
                parts,
                1,
            );
            if split.count() == 1 {
                return Task::Whole(vec![job]);
            }
            let parts = split.parts().map(|part: Range<u64>| job.matrix.some_rows(part)).collect();
            Task::TwoPass { first_column: job.first_column, parts, columns, results: Results::Rows }
        };
        jobs.into_iter().zip(parts).map(task).collect()
    }

    /// More jobs than workers: neighbours stay together if all are alike, else the load is evened out.
    fn deal(&self, mut jobs: Vec<Job>, workers: u64) -> Vec<Task> {
        let mean = jobs.iter().map(|job| self.effort(job)).sum::<u64>() / jobs.len().max(1) as u64;
        let mut hands = vec![(0, Vec::new()); workers as usize];
        if jobs.iter().all(|job| self.effort(job).abs_diff(mean) <= (mean / 10).max(8)) {
            let (each, extra) = (jobs.len() / hands.len(), jobs.len() % hands.len());
            let mut jobs = jobs.into_iter();
            for (worker, (_, hand)) in hands.iter_mut().enumerate() {
                hand.extend(jobs.by_ref().take(each + usize::from(worker < extra)));
            }
        } else {
            jobs.sort_by_key(|job| self.effort(job));
            for job in jobs {
                let (load, hand) =
                    hands.iter_mut().min_by_key(|(load, _)| *load).expect("there is a worker");
                *load += self.effort(&job);
                hand.push(job);
            }
        }
        hands
            .into_iter()
            .filter(|(_, hand)| !hand.is_empty())
            .map(|(_, hand)| Task::Whole(hand))
            .collect()
    }
}
