//! What changes by the same amount in each round of a loop.
//!
//! An address of that kind costs nothing, since a load or a store can step its pointer. A loop that
//! ends by a test of that kind has rounds that are known when it starts, and needs no test.

use rustc_hash::FxHashMap;

use crate::body::Body;
use crate::ir::Value;

/// The most that `rpt` can count on a Mk2.
const MOST_RPT_ROUNDS: u64 = 0xffff;
/// How far back a value is followed.
const MOST_DEPTH: u32 = 64;
const MOST_DEPTH_OF_BOUNDS: u32 = 6;

/// A value that steps.
#[derive(Clone, Debug)]
pub(crate) struct Stepping<'a> {
    /// The `phi` that it follows.
    pub counter: usize,
    /// The values, fixed in the loop, that it is offset or scaled by, sorted. Values with the same
    /// bases lie a constant apart.
    pub bases: Vec<Value<'a>>,
    /// The counter's first value as the text has it, and what is added to it in a round.
    start: Value<'a>,
    strides: Vec<Value<'a>>,
    is_narrow: bool,
}

/// A loop whose rounds are known when it starts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counted<'a> {
    /// The stretches that it may be left from. The last has the `brnzdec`.
    pub exits: Vec<usize>,
    /// The values that the rounds are worked out from.
    pub needs: Vec<Value<'a>>,
    pub fits_rpt: bool,
}

pub(crate) struct Induction<'b, 'f, 'a> {
    body: &'b Body<'f, 'a>,
    known: FxHashMap<(usize, usize), Option<Stepping<'a>>>,
    /// The most that the source says a value can be.
    promises: FxHashMap<Value<'a>, u64>,
}

impl<'b, 'f, 'a> Induction<'b, 'f, 'a> {
    pub fn new(body: &'b Body<'f, 'a>) -> Self {
        let function = body.function;
        let assumptions = function.instructions.iter().filter(|x| x.callee == Some("llvm.assume"));
        let promises = assumptions.filter_map(|assumption| {
            let test = function.maker(assumption.operand(0))?;
            let Value::Int(limit @ 1..) = test.operand(1) else { return None };
            let is_limit = ["ult", "slt"].contains(&test.element);
            is_limit.then(|| (body.resolve(test.operand(0)), limit as u64 - 1))
        });
        Self { body, known: FxHashMap::default(), promises: promises.collect() }
    }

    /// How a resolved value steps in the loop `own`, if it does.
    pub fn stepping(&mut self, own: usize, value: Value<'a>) -> Option<Stepping<'a>> {
        self.follow(own, value, MOST_DEPTH)
    }

    /// What must be known before the loop for a value to step.
    pub fn needs(&self, stepping: &Stepping<'a>) -> Vec<Value<'a>> {
        [&stepping.bases[..], &stepping.strides, &[self.body.resolve(stepping.start)]].concat()
    }

    /// Whether it is somewhere else in the first round than at its one base.
    pub fn needs_setting_up(&self, stepping: &Stepping<'a>) -> bool {
        let mut needs = self.needs(stepping);
        needs.retain(|value| !stepping.strides.contains(value) && *value != Value::Int(0));
        needs.dedup();
        needs.len() > 1
    }

    fn follow(&mut self, own: usize, value: Value<'a>, depth: u32) -> Option<Stepping<'a>> {
        let Value::Result(index) = value else { return None };
        if depth == 0 || self.body.is_fixed(own, value) {
            return None;
        }
        if !self.known.contains_key(&(own, index)) {
            let stepping = match self.body.instruction(index).opcode {
                "phi" => self.counter(own, index),
                _ => self.derived(own, index, depth),
            };
            self.known.insert((own, index), stepping);
        }
        self.known[&(own, index)].clone()
    }

    fn counter(&self, own: usize, phi: usize) -> Option<Stepping<'a>> {
        let (body, one) = (self.body, &self.body.flow.loops[own]);
        let (again, first): (Vec<_>, Vec<_>) =
            body.incoming(phi).partition(|&(from, _)| one.has(from));
        let (start, mut next) = (first.first()?.1, body.resolve(again.first()?.1));
        if body.home(Value::Result(phi)) != Some(one.head)
            || again.iter().any(|x| body.resolve(x.1) != next)
        {
            return None;
        }
        let ty = body.instruction(phi).ty;
        let (mut strides, mut is_narrow) = (Vec::new(), ty.bits() <= 16);
        for _ in 0..MOST_DEPTH {
            let Value::Result(index) = next else { return None };
            if index == phi {
                let bases =
                    Vec::from_iter((ty == crate::ir::Type::Pointer).then(|| body.resolve(start)));
                return (!strides.is_empty()).then_some(Stepping {
                    counter: phi,
                    bases,
                    start,
                    strides,
                    is_narrow,
                });
            }
            let (fixed, moving): (Vec<_>, Vec<_>) =
                body.operands(index).partition(|&x| body.is_fixed(own, x));
            match (body.instruction(index).opcode, &fixed[..], &moving[..]) {
                ("add" | "sub" | "getelementptr", _, &[_]) => strides.extend(fixed),
                ("and", [Value::Int(0xffff)], &[_]) => is_narrow = true,
                _ => return None,
            }
            next = moving[0];
        }
        None
    }

    fn derived(&mut self, own: usize, index: usize, depth: u32) -> Option<Stepping<'a>> {
        let (body, instruction) = (self.body, self.body.instruction(index));
        let (fixed, moving): (Vec<_>, Vec<_>) =
            body.operands(index).partition(|&x| body.is_fixed(own, x));
        let is_linear = match (instruction.opcode, body.operand(index, 1)) {
            ("add" | "sub" | "getelementptr", _) => true,
            ("mul", _) => moving.len() == 1,
            // An `or` of bits that a shift has cleared is an addition.
            ("shl" | "or", Value::Int(_)) | ("and", Value::Int(0xffff)) => true,
            // So is a mask that only keeps a scaled index to 32 bits.
            ("and", Value::Int(mask)) => mask > 0 && mask >> 8 == 0xff_ffff,
            ("ashr" | "lshr", Value::Int(_)) => instruction.text.contains(" exact "),
            _ => false,
        };
        let mut parts =
            moving.into_iter().filter(|_| is_linear).map(|x| self.follow(own, x, depth - 1));
        let mut whole = parts.next()??;
        for part in parts {
            whole.bases.extend(part?.bases);
        }
        whole.is_narrow |= (instruction.opcode, &fixed[..]) == ("and", &[Value::Int(0xffff)]);
        whole.bases.extend(fixed.into_iter().filter(|x| !matches!(x, Value::Int(_))));
        whole.bases.sort_unstable();
        whole.bases.dedup();
        Some(whole)
    }

    /// The loop, if every way out of it is a test of a value that steps against one that is fixed.
    pub fn counted(&mut self, own: usize) -> Option<Counted<'a>> {
        let (body, one) = (self.body, &self.body.flow.loops[own]);
        let mut counted = Counted::default();
        for &member in &one.members {
            let stretch = &body.flow.stretches[member];
            if stretch.successors.iter().any(|&next| !one.has(next)) {
                let branch = body.decision(member).filter(|_| stretch.within == Some(own))?;
                self.count_by(own, body.operand(branch, 0), &mut counted)?;
                counted.exits.push(member);
            }
        }
        (!counted.exits.is_empty()).then_some(counted)
    }

    fn count_by(&mut self, own: usize, test: Value<'a>, counted: &mut Counted<'a>) -> Option<()> {
        let Value::Result(index) = test else { return None };
        let (body, test) = (self.body, self.body.instruction(index));
        if ["and", "or", "select"].contains(&test.opcode) && test.ty.bits() == 1 {
            let mut parts = body.operands(index).filter(|part| !matches!(part, Value::Int(_)));
            return parts.try_for_each(|part| self.count_by(own, part, counted));
        }
        let side = (0..2)
            .find(|&side| test.opcode == "icmp" && body.is_fixed(own, body.operand(index, side)))?;
        let (end, stepping) =
            (test.operand(side), self.stepping(own, body.operand(index, 1 - side))?);
        let most = match stepping.strides[..] {
            _ if stepping.is_narrow => 0,
            [Value::Int(down @ ..=-1)] => self.span(stepping.start, end) / down.unsigned_abs(),
            [Value::Int(up @ 1..)] => self.span(end, stepping.start) / up as u64,
            _ => self.span(end, stepping.start),
        };
        counted.fits_rpt |= most <= MOST_RPT_ROUNDS;
        counted.needs.extend(self.needs(&stepping).into_iter().chain([body.resolve(end)]));
        Some(())
    }

    /// The most that `high` can be above `low`.
    fn span(&self, high: Value<'a>, low: Value<'a>) -> u64 {
        let is_low = |value| self.body.resolve(value) == self.body.resolve(low);
        let sum =
            self.body.function.maker(high).filter(|x| ["getelementptr", "add"].contains(&x.opcode));
        let above = match sum.map(|sum| &sum.operands[..]) {
            Some(&[one, other]) if is_low(one) => other,
            Some(&[one, other]) if is_low(other) => one,
            _ => high,
        };
        self.most(above, MOST_DEPTH_OF_BOUNDS)
    }

    /// The most that a value can be, taken to be no less than 0. Casts count here.
    fn most(&self, value: Value<'a>, depth: u32) -> u64 {
        let promised = self.promises.get(&self.body.resolve(value)).copied().unwrap_or(u64::MAX);
        let (Some(maker), 1..) = (self.body.function.maker(value), depth) else {
            return if let Value::Int(number @ 0..) = value { number as u64 } else { promised };
        };
        let of = |place| self.most(maker.operand(place), depth - 1);
        let name = maker.callee.and_then(|name| name.split('.').nth(1)).unwrap_or(maker.opcode);
        let own = match (name, maker.operand(1)) {
            ("zext" | "sext" | "trunc" | "freeze", _) | ("add", Value::Int(..0)) | ("sub", _) => {
                of(0)
            }
            ("and" | "umin" | "smin", _) => of(0).min(of(1)),
            ("umax" | "smax", _) => of(0).max(of(1)),
            ("select", _) => of(1).max(of(2)),
            ("add" | "or", _) => of(0).saturating_add(of(1)),
            ("mul", _) => of(0).saturating_mul(of(1)),
            ("shl", Value::Int(bits @ 0..32)) => of(0).saturating_mul(1 << bits),
            ("lshr" | "ashr", Value::Int(bits @ 0..64)) => of(0) >> bits,
            ("udiv" | "sdiv", Value::Int(divisor @ 1..)) => of(0) / divisor as u64,
            ("urem", _) => of(1),
            _ => u64::MAX,
        };
        own.min(promised).min(u64::MAX >> 64u32.saturating_sub(maker.ty.lane_bits()))
    }
}
