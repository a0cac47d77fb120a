//! Where the cycles of a tile's counted vertices go, for an explanation.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ipusim_machine::Cycles;
use ipusim_vertex::listing::{Loop, LoopForm, Obstacle, SourceLine};
use ipusim_vertex::{Kind, Operation};

use crate::measures::Measure;
use crate::{Explanation, LineCost, LoopCost, OperationCost, WorkerCost};

/// A pipeline that is busy for this many tenths of a loop's slots is what limits it.
const BUSY_TENTHS: f64 = 8.0;

fn name(operation: Operation) -> &'static str {
    match operation {
        Operation::Memory => "loads and stores",
        Operation::NarrowStore => "stores of less than 32 bits",
        Operation::Integer => "integer arithmetic",
        Operation::Branch => "branches and calls",
        Operation::Float => "float arithmetic",
        Operation::Divide => "float division",
        Operation::Convert => "conversions to and from integers",
        Operation::Elementary => "sqrt, exp, log and tanh",
        Operation::IntegerDivide => "integer division",
        Operation::Double => "arithmetic on doubles",
        Operation::Library => "library functions",
        Operation::Trigonometric => "sin, cos and tan",
    }
}

/// The slots of a loop's own blocks in one run of a step.
#[derive(Default)]
struct Rounds {
    rounds: f64,
    slots: f64,
    main: f64,
    float: f64,
    by_operation: BTreeMap<Operation, f64>,
}

impl Rounds {
    fn limit(&self, own: &Loop) -> String {
        let each = |slots: f64| (10.0 * slots / self.rounds).round() / 10.0;
        let (main, float) = (each(self.main), each(self.float));
        let is_plain = |x: Operation| {
            [Operation::Memory, Operation::Integer, Operation::Branch, Operation::Float]
                .contains(&x)
        };
        let slots =
            |count: f64| if count == 1.0 { "1 slot".to_owned() } else { format!("{count} slots") };
        let costly = self
            .by_operation
            .iter()
            .filter(|&(&kind, &own)| !is_plain(kind) && 3.0 * own >= self.slots);
        let limit = match costly.max_by(|a, b| a.1.total_cmp(b.1)) {
            Some((&kind, &own)) => format!("{}, for {}", name(kind), slots(each(own))),
            None if 10.0 * self.main.max(self.float) < BUSY_TENTHS * self.slots => {
                format!(
                    "instructions that cannot pair: the main pipeline is busy for {}, the float one for {float}",
                    slots(main)
                )
            }
            None if self.main >= self.float => {
                format!(
                    "the main pipeline: loads, stores, integers and branches take {}",
                    slots(main)
                )
            }
            None => format!("the float pipeline, which is busy for {}", slots(float)),
        };
        let reloads = match own.reloads {
            0 => String::new(),
            count => format!("; too few registers, which costs {count} of its accesses"),
        };
        limit + &reloads
    }
}

fn form(form: LoopForm) -> (&'static str, Option<&'static str>) {
    match form {
        LoopForm::Rpt => ("rpt", None),
        LoopForm::Compare => ("test", Some("its rounds are not known when it starts")),
        LoopForm::Brnzdec(obstacle) => (
            "brnzdec",
            Some(match obstacle {
                Obstacle::WideCount => {
                    "its count may not fit 16 bits, as an `rptsize_t` or a `u16` would"
                }
                Obstacle::Branches => "it has a branch or a loop inside",
                Obstacle::Calls => "it calls a function",
                Obstacle::Unpaired => "too few of its instructions pair up",
            }),
        ),
    }
}

/// Fills in an explanation from the vertices that set its tile's time, on a tile of `workers`.
pub(super) fn describe<'a>(
    vertices: impl Iterator<Item = (Kind, &'a Measure)>,
    workers: u32,
    to: &mut Explanation,
) {
    let (mut lines, mut operations) =
        (BTreeMap::<&SourceLine, f64>::new(), BTreeMap::<_, f64>::new());
    let (mut loops, mut by_worker) = (BTreeMap::new(), BTreeMap::<u32, u64>::new());
    for (kind, measure) in vertices {
        let Some(counted) = &measure.counted else { continue };
        for (worker, &slots) in (0..).zip(&counted.slots).filter(|_| kind == Kind::MultiWorker) {
            *by_worker.entry(worker).or_default() += measure.mean(slots);
        }
        for &(place, runs) in &counted.counts {
            let (block, runs) =
                (&counted.listing.blocks[place as usize], runs as f64 / measure.runs() as f64);
            let mut outside = Rounds::default();
            let within = block.within.map_or(&mut outside, |number| {
                let own = &counted.listing.loops[number];
                // An unrolled or peeled loop leaves several at one line.
                let entry =
                    loops.entry((&own.at, number, own.head)).or_insert((own, Rounds::default()));
                entry.1.rounds += if own.head == place as usize { runs } else { 0.0 };
                &mut entry.1
            });
            within.slots += runs * block.slots as f64;
            within.main += runs * block.main as f64;
            within.float += runs * block.float as f64;
            for (line, operation, slots) in &block.shares {
                let sums = [
                    lines.entry(line).or_default(),
                    operations.entry(*operation).or_default(),
                    within.by_operation.entry(*operation).or_default(),
                ];
                sums.into_iter().for_each(|sum| *sum += runs * *slots as f64);
            }
        }
    }

    let cycles = |slots: f64| Cycles((slots * f64::from(workers)).round() as u64);
    to.lines = lines
        .into_iter()
        .map(|(at, slots)| LineCost {
            file: at.file.to_string(),
            line: at.line,
            cycles: cycles(slots),
        })
        .collect();
    to.lines.retain(|line| line.cycles > Cycles::ZERO);
    to.lines.sort_by_key(|line| Reverse(line.cycles));
    to.operations = operations
        .into_iter()
        .map(|(kind, slots)| OperationCost { operation: name(kind), cycles: cycles(slots) })
        .collect();
    to.operations.retain(|one| one.cycles > Cycles::ZERO);
    to.operations.sort_by_key(|one| Reverse(one.cycles));
    let ran = loops.into_values().filter(|(_, own)| own.rounds > 0.0);
    to.loops.extend(ran.map(|(one, own)| {
        let (form, why) = form(one.form);
        LoopCost {
            file: one.at.file.to_string(),
            line: one.at.line,
            cycles: cycles(own.slots),
            rounds: own.rounds.round() as u64,
            slots: (100.0 * own.slots / own.rounds).round() / 100.0,
            form,
            not_rpt: why,
            limit: own.limit(one),
        }
    }));
    to.loops.sort_by_key(|one| Reverse(one.cycles));
    to.by_worker = by_worker
        .into_iter()
        .map(|(worker, slots)| WorkerCost { worker, cycles: cycles(slots as f64) })
        .collect();
}
