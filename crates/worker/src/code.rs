//! A library's code in the tile's instructions, which is the same for every machine.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipusim_vertex::listing::{Block, Loop, LoopForm, Obstacle, SourceLine};
use ipusim_vertex::{Listing, Operation, Weights};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::body::Body;
use crate::bundle::{Issue, bundles};
use crate::guards;
use crate::ir::{Function, Module, Value};
use crate::known::Call;
use crate::lines::Lines;
use crate::lower::lower;
use crate::op::Pipeline;

/// `popc` starts a vertex with two moves and a call, and ends it with an `exit`.
const LAUNCH_INSTRUCTIONS: usize = 4;

/// Some modules' functions.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Code {
    /// By their symbols.
    pub functions: BTreeMap<String, Routine>,
    /// Each becomes a [`Block`] of the same number.
    pub segments: Vec<Segment>,
    loops: Vec<LoopCode>,
    files: Vec<PathBuf>,
    lines: Vec<(u32, u32)>,
}

/// One function of a [`Code`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Routine {
    /// Its segments. The first is for launching it as a vertex.
    pub segments: Range<usize>,
    /// The bytes of its variables on the stack.
    frame: u64,
    /// The functions that it calls or takes the address of, and the variables that it uses.
    mentions: BTreeSet<String>,
    calls_through_pointer: bool,
}

/// Instructions that share a counter.
#[derive(Debug, Serialize, Deserialize)]
pub struct Segment {
    /// What its counter counts.
    pub counter: Counter,
    issues: Vec<Issue>,
    within: Option<usize>,
}

/// When a [`Segment`] runs. Instructions are numbered within their [`Function`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Counter {
    /// When its function is a worker's `compute`.
    Launch,
    /// When the instruction `first` is reached.
    Runs {
        /// It may be a `phi`.
        first: usize,
        /// The same as a sum of multiples of the counts of the function's coverage guards.
        guards: Vec<(u32, i64)>,
    },
    /// For each word that a copy or a fill loads or stores.
    Words {
        /// The call of it, whose third operand is the length in bytes.
        call: usize,
        /// How often it uses each word.
        accesses: u32,
        /// The segment that the call is in.
        within: usize,
    },
}

#[derive(Debug, Serialize, Deserialize)]
struct LoopCode {
    line: u32,
    head: usize,
    #[serde(with = "SavedForm")]
    form: LoopForm,
    reloads: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "LoopForm")]
enum SavedForm {
    Rpt,
    Brnzdec(#[serde(with = "SavedObstacle")] Obstacle),
    Compare,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Obstacle")]
enum SavedObstacle {
    WideCount,
    Branches,
    Calls,
    Unpaired,
}

/// All that a function may lead to.
#[derive(Debug, Default)]
pub struct Reach<'a> {
    /// The symbols that it or they mention: variables and functions, with a body or without.
    pub symbols: BTreeSet<&'a str>,
    /// The most bytes that their variables take on the stack, if none calls itself.
    pub stack_bytes: u64,
}

impl Code {
    /// Lowers each function that `is_counted`. Instructions are put down to files that `is_users`.
    pub fn new(
        modules: &[Module],
        is_counted: impl Fn(&str) -> bool,
        is_users: impl Fn(&Path) -> bool,
    ) -> Self {
        let functions = modules.iter().flat_map(|module| &module.functions);
        let defined = FxHashSet::from_iter(functions.map(|function| function.name));
        let (mut code, mut lines) = (Self::default(), Lines::new(&is_users));
        for module in modules {
            lines.begin_module();
            for function in module.functions.iter().filter(|function| is_counted(function.name)) {
                let lines = lines.of(&module.locations, function);
                code.add(module, function, &lines, &|name| defined.contains(name));
            }
        }
        Self { files: lines.files, lines: lines.lines, ..code }
    }

    fn add(
        &mut self,
        module: &Module,
        function: &Function,
        lines: &[u32],
        is_defined: &dyn Fn(&str) -> bool,
    ) {
        let body = Body::new(function);
        let lowered = lower(&body, &module.types, lines, is_defined);
        let (start, first_loop) = (self.segments.len(), self.loops.len());
        let place = |stretch: usize| start + 1 + stretch;
        let loop_of =
            |stretch: usize| body.flow.stretches[stretch].within.map(|own| first_loop + own);
        let issue = |kind: Operation, line| Issue {
            op: kind.into(),
            line,
            after: Vec::new(),
            is_last: false,
        };

        let issues = vec![issue(Operation::Branch, lines[0]); LAUNCH_INSTRUCTIONS];
        self.segments.push(Segment { counter: Counter::Launch, issues, within: None });
        let counts = guards::block_counts(function);
        for (index, (stretch, issues)) in body.flow.stretches.iter().zip(lowered.issues).enumerate()
        {
            let guards =
                counts[stretch.block].iter().map(|(&guard, &times)| (guard, times)).collect();
            let counter = Counter::Runs { first: stretch.first, guards };
            self.segments.push(Segment { counter, issues, within: loop_of(index) });
        }
        for (stretch, own) in body.order.iter().enumerate() {
            for &call in own {
                if let Some(Call::Move(accesses)) = body.calls[call] {
                    let counter = Counter::Words { call, accesses, within: place(stretch) };
                    let issues = vec![issue(Operation::Memory, lines[call])];
                    self.segments.push(Segment { counter, issues, within: loop_of(stretch) });
                }
            }
        }
        for (one, (line, form, reloads)) in body.flow.loops.iter().zip(lowered.loops) {
            self.loops.push(LoopCode { line, head: place(one.head), form, reloads });
        }

        let all = &function.instructions;
        let variables = all.iter().filter(|x| x.opcode == "alloca").map(|alloca| {
            let count = if let Some(&Value::Int(count)) = alloca.operands.first() {
                count as u64
            } else {
                1
            };
            module.types.size(alloca.element).saturating_mul(count)
        });
        let globals = all.iter().flat_map(|x| &x.operands).filter_map(|operand| match operand {
            Value::Global(name) => Some(name[1..].trim_matches('"')),
            _ => None,
        });
        let routine = Routine {
            segments: start..self.segments.len(),
            frame: variables.fold(0, u64::saturating_add),
            mentions: all
                .iter()
                .filter_map(|x| x.callee)
                .chain(globals)
                .map(str::to_owned)
                .collect(),
            calls_through_pointer: all
                .iter()
                .zip(&body.calls)
                .any(|(x, call)| x.callee.is_none() && *call == Some(Call::Other)),
        };
        self.functions.insert(function.name.to_owned(), routine);
    }

    /// What the function `entry` may lead to.
    pub fn reach<'a>(&'a self, entry: &'a str) -> Reach<'a> {
        let mut stacks = BTreeMap::new();
        let stack_bytes = self.stack(entry, &mut stacks);
        let mut symbols = BTreeSet::from_iter(stacks.into_keys());
        if symbols
            .iter()
            .filter_map(|&name| self.functions.get(name))
            .any(|x| x.calls_through_pointer)
        {
            let all =
                self.functions.iter().flat_map(|(name, own)| own.mentions.iter().chain([name]));
            symbols.extend(all.map(String::as_str));
        }
        Reach { symbols, stack_bytes }
    }

    fn stack<'a>(&'a self, name: &'a str, known: &mut BTreeMap<&'a str, u64>) -> u64 {
        if let Some(&bytes) = known.get(name) {
            return bytes;
        }
        known.insert(name, 0);
        let Some(own) = self.functions.get(name) else { return 0 };
        let deepest = own.mentions.iter().map(|callee| self.stack(callee, known)).max();
        let bytes = own.frame.saturating_add(deepest.unwrap_or(0));
        known.insert(name, bytes);
        bytes
    }

    /// The code's slots on a machine of these weights. `shown` gives the name of a file.
    pub fn price(&self, weights: &Weights, shown: impl Fn(&Path) -> String) -> Listing {
        let files = Vec::from_iter(self.files.iter().map(|file| Arc::<str>::from(shown(file))));
        let at = |line: u32| {
            let (file, line) = self.lines[line as usize];
            SourceLine { file: files[file as usize].clone(), line }
        };
        let blocks = self.segments.iter().map(|Segment { issues, within, .. }| {
            let mut shares = BTreeMap::<_, u64>::new();
            for bundle in bundles(issues, weights) {
                let first = &issues[bundle.first];
                *shares.entry((first.line, first.op.purpose())).or_default() += bundle.slots;
            }
            let busy = |pipeline| {
                issues
                    .iter()
                    .filter(|x| x.op.pipeline() == pipeline)
                    .map(|x| x.op.slots(weights))
                    .sum()
            };
            Block {
                slots: shares.values().sum(),
                main: busy(Pipeline::Main),
                float: busy(Pipeline::Float),
                shares: shares
                    .into_iter()
                    .map(|((line, kind), slots)| (at(line), kind, slots))
                    .collect(),
                within: *within,
            }
        });
        let loops = self.loops.iter().map(|&LoopCode { line, head, form, reloads }| Loop {
            at: at(line),
            head,
            form,
            reloads,
        });
        Listing { blocks: blocks.collect(), loops: loops.collect() }
    }
}
