//! Turns a function into the instructions that a worker would issue for it.

use std::collections::BTreeMap;

use ipusim_vertex::Operation::{self, Branch, Float, Integer, Library, Memory};
use ipusim_vertex::listing::{LoopForm, Obstacle};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::body::{Access, Body, MOST_ACCESSES_COMPARED};
use crate::bundle::{Issue, bundles};
use crate::induction::{Counted, Induction, Stepping};
use crate::ir::{NamedTypes, Type, Value};
use crate::known::Call;
use crate::op::{Op, Pipeline};
use crate::registers::{MAIN_REGISTERS, Pressure, Source};
use crate::select::{self, Constant};

// Graphcore's compiler makes an `rpt` of no more bundles than this, and only if few or at most
// half of them need a `nop`.
const MOST_RPT_BUNDLES: usize = 256;
const FEW_NOPS: usize = 4;
/// With more pointers than this, the compiler indexes them all by one register.
const MOST_STEPPED_POINTERS: usize = 3;

/// What a loop needs besides its instructions.
#[derive(Default)]
struct Plan<'a> {
    counted: Option<Counted<'a>>,
    /// Each run of addresses that steps, by its bases, and the distinct addresses in it.
    streams: BTreeMap<Vec<Value<'a>>, (Stepping<'a>, FxHashSet<Value<'a>>)>,
    /// The fixed values that it loads again when it uses them.
    reloaded: Vec<Value<'a>>,
    /// Further instructions in each round.
    extra: Vec<Operation>,
    /// Instructions before the first.
    setup: u32,
    line: u32,
}

pub(crate) struct Lowered {
    /// For each stretch.
    pub issues: Vec<Vec<Issue>>,
    /// The line, the form and the reloads of each loop.
    pub loops: Vec<(u32, LoopForm, u32)>,
}

struct Lowering<'b, 'f, 'a> {
    body: &'b Body<'f, 'a>,
    types: &'b NamedTypes<'a>,
    /// The line of each instruction.
    lines: &'b [u32],
    is_defined: &'b dyn Fn(&str) -> bool,
    plans: Vec<Plan<'a>>,
    /// The accesses whose addresses step.
    stepped: FxHashSet<usize>,
    is_needed: Vec<bool>,
}

pub(crate) fn lower<'a>(
    body: &Body<'_, 'a>,
    types: &NamedTypes<'a>,
    lines: &[u32],
    is_defined: &dyn Fn(&str) -> bool,
) -> Lowered {
    let (plans, stepped, is_needed) = (Vec::new(), FxHashSet::default(), vec![false; lines.len()]);
    let mut lowering = Lowering { body, types, lines, is_defined, plans, stepped, is_needed };
    let needs = lowering.find_steps();
    lowering.mark(needs);
    (0..body.flow.loops.len()).for_each(|own| lowering.find_registers(own));
    let mut issues = Vec::from_iter((0..body.order.len()).map(|stretch| lowering.issues(stretch)));
    let loops = (0..body.flow.loops.len()).map(|own| {
        let plan = &lowering.plans[own];
        let reloads = plan.reloaded.len() + plan.extra.iter().filter(|&&x| x == Memory).count();
        (plan.line, lowering.close(own, &mut issues), reloads as u32)
    });
    Lowered { loops: loops.collect(), issues }
}

impl<'a> Lowering<'_, '_, 'a> {
    /// Plans each loop's count and addresses, and gives the values that those need.
    fn find_steps(&mut self) -> Vec<Value<'a>> {
        let (body, mut induction, mut needs) = (self.body, Induction::new(self.body), Vec::new());
        for (own, one) in body.flow.loops.iter().enumerate() {
            let mut plan = Plan { counted: induction.counted(own), ..Plan::default() };
            let leaves =
                |&&x: &&usize| body.flow.stretches[x].successors.iter().any(|&next| !one.has(next));
            let test = one.members.iter().rfind(leaves).and_then(|&exit| body.decision(exit));
            plan.line = self.lines[test.unwrap_or(body.flow.stretches[one.head].first)];
            for index in self.own_instructions(own) {
                let Some(address) =
                    body.instruction(index).address().map(|x| body.operand(index, x))
                else {
                    continue;
                };
                let Some(stepping) = induction.stepping(own, address) else { continue };
                needs.extend(induction.needs(&stepping));
                plan.setup += u32::from(
                    !plan.streams.contains_key(&stepping.bases)
                        && induction.needs_setting_up(&stepping),
                );
                plan.streams
                    .entry(stepping.bases.clone())
                    .or_insert((stepping, FxHashSet::default()))
                    .1
                    .insert(address);
                self.stepped.insert(index);
            }
            needs.extend(plan.counted.iter().flat_map(|counted| &counted.needs));
            // The `rpt` itself, or the count less one.
            plan.setup += u32::from(plan.counted.is_some());
            self.plans.push(plan);
        }
        needs
    }

    /// Those of a loop, but not of the loops in it.
    fn own_instructions(&self, own: usize) -> Vec<usize> {
        let flow = &self.body.flow;
        let stretches =
            flow.loops[own].members.iter().filter(|&&x| flow.stretches[x].within == Some(own));
        stretches.flat_map(|&stretch| &self.body.order[stretch]).copied().collect()
    }

    /// The branch or return that ends a stretch, unless a loop's count takes its place.
    fn decision(&self, stretch: usize) -> Option<usize> {
        let counted =
            self.body.flow.stretches[stretch].within.and_then(|x| self.plans[x].counted.as_ref());
        self.body.decision(stretch).filter(|_| counted.is_none_or(|x| !x.exits.contains(&stretch)))
    }

    /// The operands that an instruction has on a tile.
    fn uses(&self, index: usize) -> Vec<Value<'a>> {
        let (body, instruction) = (self.body, self.body.instruction(index));
        let stepped = instruction.address().filter(|_| self.stepped.contains(&index));
        match instruction.opcode {
            "phi" => body.incoming(index).map(|(_, value)| body.resolve(value)).collect(),
            _ => body
                .operands(index)
                .enumerate()
                .filter(|x| Some(x.0) != stepped)
                .map(|x| x.1)
                .collect(),
        }
    }

    /// Finds the instructions that have an effect, or lead to one or to `pending`.
    fn mark(&mut self, mut pending: Vec<Value<'a>>) {
        let body = self.body;
        for (stretch, own) in body.order.iter().enumerate() {
            let effects = own.iter().copied().filter(|&index| match &body.calls[index] {
                Some(call) => {
                    matches!(call, Call::InOrder(_) | Call::Clock | Call::Move(_) | Call::Other)
                }
                None => {
                    body.instruction(index).opcode == "store" || body.instruction(index).is_volatile
                }
            });
            pending.extend(effects.chain(self.decision(stretch)).map(Value::Result));
        }
        while let Some(value) = pending.pop() {
            if let Value::Result(index) = value
                && !std::mem::replace(&mut self.is_needed[index], true)
            {
                pending.extend(self.uses(index));
            }
        }
    }

    fn find_registers(&mut self, own: usize) {
        let body = self.body;
        let mut instructions = self.own_instructions(own);
        instructions.retain(|&index| self.is_needed[index]);
        let (mut pressure, mut fixed_integers) = (Pressure::default(), FxHashSet::default());
        let mut times = FxHashMap::default();
        for (time, &index) in (1..).zip(&instructions) {
            let (instruction, uses) = (body.instruction(index), self.uses(index));
            let is_float =
                self.ops(index).first().is_some_and(|op| op.pipeline() == Pipeline::Float);
            for (place, &spelt) in instruction.operands.iter().enumerate() {
                let value = body.resolve(spelt);
                if is_float && select::constant(body, index, place) == Some(Constant::Long) {
                    pressure.uses(time, value, Source::Before, 1);
                }
                if !matches!(value, Value::Result(_) | Value::Parameter(_))
                    || !uses.contains(&value)
                {
                    continue;
                }
                let maker = body.function.maker(value);
                let source = match maker.map(|maker| maker.opcode) {
                    _ if body.is_fixed(own, value) => Source::Before,
                    Some("phi") => Source::LastRound,
                    Some("load") => Source::At(time - 1),
                    _ => Source::At(times.get(&value).copied().unwrap_or(0)),
                };
                if is_float || select::is_float(body, value) && instruction.opcode != "phi" {
                    // A cast on the way may be narrower than either end.
                    let cast = body
                        .function
                        .maker(spelt)
                        .map(|x| if x.from == Type::Other || x.is_call() { x.ty } else { x.from });
                    let bits = maker.map(|x| x.ty).into_iter().chain(cast).map(Type::bits).min();
                    pressure.uses(time, value, source, bits.unwrap_or(32).div_ceil(32));
                } else if matches!(source, Source::Before) && instruction.opcode != "phi" {
                    fixed_integers.insert(value);
                }
            }
            times.insert(Value::Result(index), time);
        }

        let plan = &mut self.plans[own];
        let by_index =
            |(stepping, _): &&(Stepping, _)| body.instruction(stepping.counter).ty != Type::Pointer;
        let indexed = Vec::from_iter(plan.streams.values().filter(by_index));
        let shares_index =
            indexed.len() > MOST_STEPPED_POINTERS || indexed.iter().any(|x| x.1.len() > 1);
        let has_index = indexed.iter().any(|(stepping, _)| self.is_needed[stepping.counter]);
        plan.extra.extend((shares_index && !has_index).then_some(Integer));
        let (reloaded, spills) = pressure.overflow();
        let main = plan.streams.len() + fixed_integers.len() + 1 + usize::from(shares_index);
        let main_reloads = (main as u32).saturating_sub(MAIN_REGISTERS);
        plan.extra.extend(vec![Memory; (2 * spills + main_reloads) as usize]);
        plan.reloaded = reloaded;
    }

    fn ops(&self, index: usize) -> Vec<Op> {
        let callee = self.body.instruction(index).callee;
        match self.body.calls[index] {
            Some(Call::Other) if callee.is_some_and(|name| !(self.is_defined)(name)) => {
                vec![Library.into()]
            }
            _ => select::ops(self.body, self.types, index),
        }
    }

    fn issues(&self, stretch: usize) -> Vec<Issue> {
        let (body, decision) = (self.body, self.decision(stretch));
        let within = body.flow.stretches[stretch].within;
        let reloaded = within.map_or(&[][..], |own| &self.plans[own].reloaded);
        let mut list = List::default();
        let own = body.order[stretch]
            .iter()
            .copied()
            .filter(|&x| self.is_needed[x] && Some(x) != decision);
        for index in own.filter(|&index| body.instruction(index).opcode != "phi").chain(decision) {
            let (ops, line) = (self.ops(index), self.lines[index]);
            let is_float = ops.first().is_some_and(|op| op.pipeline() == Pipeline::Float);
            let mut after = Vec::new();
            for (place, value) in self.uses(index).into_iter().enumerate() {
                let source = match select::constant(body, index, place).filter(|_| is_float) {
                    Some(Constant::Short) => Some(Float),
                    Some(Constant::Long) if within.is_none() => Some(Float),
                    _ => reloaded.contains(&value).then_some(Memory),
                };
                if let Some(kind) = source.filter(|_| !list.results.contains_key(&value)) {
                    let made = list.push(kind.into(), line, Vec::new());
                    list.results.insert(value, vec![made]);
                }
                after.extend(list.results.get(&value).into_iter().flatten());
            }
            let is_call =
                body.calls[index] == Some(Call::Other) || ops.iter().any(|op| op.is_call());
            let keeps_order = matches!(body.calls[index], Some(Call::InOrder(_)))
                || body.instruction(index).is_volatile;
            let access = body.access(index);
            after.extend(list.predecessors(access, keeps_order, is_call));
            for op in ops {
                after = vec![list.push(op, line, after)];
            }
            list.note(access, keeps_order, is_call, &after);
            list.results.insert(Value::Result(index), after);
        }

        let mut issues = list.issues;
        issues
            .last_mut()
            .filter(|_| decision.is_some())
            .into_iter()
            .for_each(|last| last.is_last = true);
        for (plan, one) in self.plans.iter().zip(&body.flow.loops) {
            let setup = vec![Integer; if one.entry == stretch { plan.setup as usize } else { 0 }];
            let extra = plan.extra.iter().filter(|_| one.head == stretch);
            issues.extend(setup.iter().chain(extra).map(|&kind| Issue {
                op: kind.into(),
                line: plan.line,
                after: Vec::new(),
                is_last: false,
            }));
        }
        issues
    }

    /// Picks a loop's form, and adds the branch that it needs.
    fn close(&self, own: usize, issues: &mut [Vec<Issue>]) -> LoopForm {
        let (flow, plan) = (&self.body.flow, &self.plans[own]);
        let one = &flow.loops[own];
        let branch = Issue { op: Branch.into(), line: plan.line, after: Vec::new(), is_last: true };
        let Some(counted) = &plan.counted else {
            // A round that does not end with the test jumps back to it.
            let jumps = one.members.iter().filter(|&&x| flow.stretches[x].successors == [one.head]);
            jumps.for_each(|&x| {
                let is_empty = issues[x].is_empty();
                issues[x].extend((!is_empty).then(|| branch.clone()))
            });
            return LoopForm::Compare;
        };
        let calls =
            |index: &usize| matches!(self.body.calls[*index], Some(Call::Other | Call::Move(_)));
        let obstacle = match Vec::from_iter(one.members.iter().filter(|&&x| !issues[x].is_empty()))
            [..]
        {
            [] => None,
            [&only]
                if issues[only].iter().any(|x| x.op.is_call())
                    || self.body.order[only].iter().any(calls) =>
            {
                Some(Obstacle::Calls)
            }
            [&only]
                if flow.stretches[only].within == Some(own) && self.decision(only).is_none() =>
            {
                let all = bundles(&issues[only], &[1; _]);
                let nops = all.iter().filter(|bundle| bundle.second.is_none()).count();
                let pairs_up = all.len() <= MOST_RPT_BUNDLES && nops <= FEW_NOPS.max(all.len() / 2);
                (!pairs_up).then_some(Obstacle::Unpaired)
            }
            _ => Some(Obstacle::Branches),
        };
        let Some(obstacle) = obstacle.or((!counted.fits_rpt).then_some(Obstacle::WideCount)) else {
            return LoopForm::Rpt;
        };
        counted.exits.last().into_iter().for_each(|&exit| issues[exit].push(branch.clone()));
        LoopForm::Brnzdec(obstacle)
    }
}

/// A stretch's instructions so far.
#[derive(Default)]
struct List<'a> {
    issues: Vec<Issue>,
    /// What a user of each value must follow.
    results: FxHashMap<Value<'a>, Vec<u32>>,
    accesses: Vec<(Access<'a>, u32)>,
    last_in_order: Option<u32>,
    last_call: Option<u32>,
}

impl<'a> List<'a> {
    fn push(&mut self, op: Op, line: u32, mut after: Vec<u32>) -> u32 {
        after.extend(self.last_call);
        after.sort_unstable();
        after.dedup();
        self.issues.push(Issue { op, line, after, is_last: false });
        self.issues.len() as u32 - 1
    }

    /// What the next instruction must follow, whatever its operands.
    fn predecessors(&self, access: Option<Access>, keeps_order: bool, is_call: bool) -> Vec<u32> {
        if is_call {
            return (self.last_call.unwrap_or(0)..self.issues.len() as u32).collect();
        }
        let recent = self.accesses.iter().rev().take(MOST_ACCESSES_COMPARED);
        let clashes = recent.filter(|(earlier, _)| {
            access.is_some_and(|x| (x.writes || earlier.writes) && x.may_overlap(*earlier))
        });
        clashes.map(|&(_, issue)| issue).chain(self.last_in_order.filter(|_| keeps_order)).collect()
    }

    fn note(&mut self, access: Option<Access<'a>>, keeps_order: bool, is_call: bool, own: &[u32]) {
        let Some(&last) = own.last() else { return };
        self.accesses.extend(access.map(|access| (access, last)));
        self.last_in_order = keeps_order.then_some(last).or(self.last_in_order);
        self.last_call = is_call.then_some(last).or(self.last_call);
    }
}
