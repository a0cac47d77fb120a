//! A function's instructions, after what the tile's compiler would do and the host's could not.
//!
//! On the host, rows are found through tables that any store might change, and every index passes
//! through a check, so LLVM leaves in loops much that is the same in every round. Here casts are
//! seen through, what is worked out twice is worked out once, and what no round changes moves to
//! before the loop.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::flow::Flow;
use crate::ir::{Function, Instruction, Origin, Type, Value};
use crate::known::{self, Call};

/// How far back an access looks for others that it may overlap.
pub(crate) const MOST_ACCESSES_COMPARED: usize = 64;

/// A use of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access<'a> {
    /// `None` for a call, which may use any.
    ty: Option<Type>,
    origin: Origin<'a>,
    pub writes: bool,
}

impl Access<'_> {
    /// As the tile's compiler would judge: by their objects, and then by their types.
    pub fn may_overlap(self, other: Self) -> bool {
        let objects_may = match (self.origin, other.origin) {
            (Origin::Unaliased(_), Origin::Unknown) | (Origin::Unknown, Origin::Unaliased(_)) => {
                false
            }
            (Origin::Unknown, _) | (_, Origin::Unknown) => true,
            (one, other) => one == other,
        };
        let types_may = self.ty.zip(other.ty).is_none_or(|(one, other)| {
            let bits = [one.bits(), other.bits()];
            match (one.is_float(), other.is_float()) {
                _ if one == Type::Pointer || other == Type::Pointer => one == other,
                (true, true) => true,
                (false, false) => bits[0] == bits[1] || bits.contains(&8),
                // Vectors of halves travel as either.
                _ => bits == [64, 64],
            }
        });
        objects_may && types_may
    }
}

pub(crate) struct Body<'f, 'a> {
    pub function: &'f Function<'a>,
    pub flow: Flow,
    pub calls: Vec<Option<Call>>,
    /// What is left of each stretch, with what has moved there at its end.
    pub order: Vec<Vec<usize>>,
    /// The stretch of each instruction that is left.
    homes: Vec<Option<usize>>,
    /// The value that stands for each instruction's.
    stand_ins: Vec<Value<'a>>,
}

/// Equal for instructions that give equal values. The last part is the store that a load follows.
type Key<'a> = (usize, [&'a str; 3], Type, Vec<Value<'a>>, Option<usize>);

impl<'f, 'a> Body<'f, 'a> {
    pub fn new(function: &'f Function<'a>) -> Self {
        let (flow, count) = (Flow::new(function), function.instructions.len());
        let mut body = Self {
            function,
            calls: function.instructions.iter().map(known::call).collect(),
            order: vec![Vec::new(); flow.stretches.len()],
            homes: vec![None; count],
            stand_ins: (0..count).map(Value::Result).collect(),
            flow,
        };
        let stores_of_loops = Vec::from_iter(body.flow.loops.iter().map(|one| {
            let all = one.members.iter().flat_map(|&x| &body.flow.stretches[x].instructions);
            FxHashSet::from_iter(all.filter_map(|&index| body.access(index)).filter(|x| x.writes))
        }));
        let mut known = FxHashMap::<Key, usize>::default();
        for stretch in 0..body.flow.stretches.len() {
            let mut stores = Vec::new();
            for index in std::mem::take(&mut body.flow.stretches[stretch].instructions) {
                body.place(index, stretch, &stores_of_loops, &stores, &mut known);
                stores.extend(body.access(index).filter(|x| x.writes).map(|store| (index, store)));
            }
        }
        body
    }

    fn place(
        &mut self,
        index: usize,
        stretch: usize,
        stores_of_loops: &[FxHashSet<Access<'a>>],
        stores: &[(usize, Access<'a>)],
        known: &mut FxHashMap<Key<'a>, usize>,
    ) {
        let instruction = self.instruction(index);
        if let Some(source) = self.copied(index) {
            self.stand_ins[index] = self.resolve(source);
            return;
        }
        let mut home = stretch;
        if self.is_pure(index) {
            let (operands, access) = (Vec::from_iter(self.operands(index)), self.access(index));
            let is_spoilt = |store: &Access| access.is_some_and(|load| load.may_overlap(*store));
            while let Some(own) = self.flow.stretches[home].within
                && operands.iter().all(|&operand| self.is_fixed(own, operand))
                && !stores_of_loops[own].iter().any(is_spoilt)
            {
                home = self.flow.loops[own].entry;
            }

            let stored_here =
                |store: usize| self.instruction(store).address().map(|x| self.operand(store, x));
            let mut recent =
                stores.iter().rev().enumerate().filter(|_| access.is_some() && home == stretch);
            let follows = recent.find(|(age, (store, how))| {
                *age == MOST_ACCESSES_COMPARED
                    || is_spoilt(how)
                    || stored_here(*store) == operands.first().copied()
            });
            let follows = follows.map(|(_, &(store, _))| store);
            if let Some(store) =
                follows.filter(|&store| stored_here(store) == operands.first().copied())
                && self.instruction(store).ty.bits() == instruction.ty.bits()
            {
                self.stand_ins[index] = self.operand(store, 0);
                return;
            }

            let name = [instruction.opcode, instruction.element, instruction.callee.unwrap_or("")];
            let first =
                *known.entry((home, name, instruction.ty, operands, follows)).or_insert(index);
            if first != index {
                self.stand_ins[index] = Value::Result(first);
                return;
            }
        }
        self.homes[index] = Some(home);
        self.order[home].push(index);
    }

    /// The operand that an instruction only passes on, where every integer has 32 bits.
    fn copied(&self, index: usize) -> Option<Value<'a>> {
        let instruction = self.instruction(index);
        let is_wide = instruction.ty.lane_bits() == 64;
        let is_copy = match (instruction.opcode, instruction.operand(1)) {
            ("bitcast" | "zext" | "sext" | "trunc" | "freeze" | "ptrtoint" | "inttoptr", _) => true,
            ("and", Value::Int(0xffff | 0xffff_ffff)) | ("shl" | "ashr", Value::Int(32)) => is_wide,
            ("getelementptr", _) => {
                instruction.operands.iter().skip(1).all(|&x| x == Value::Int(0))
            }
            ("phi", _) => {
                let mut sources = self.incoming(index);
                return sources.next().filter(|_| sources.next().is_none()).map(|(_, value)| value);
            }
            _ => self.calls[index] == Some(Call::Copy),
        };
        is_copy.then(|| instruction.operand(0))
    }

    fn is_pure(&self, index: usize) -> bool {
        let instruction = self.instruction(index);
        match &self.calls[index] {
            Some(call) => matches!(call, Call::Pure(_) | Call::Constant),
            None => {
                let stays = ["phi", "store", "alloca", "ret", "extractvalue", "insertvalue"];
                instruction.targets.is_empty()
                    && !instruction.is_volatile
                    && !stays.contains(&instruction.opcode)
            }
        }
    }

    pub fn instruction(&self, index: usize) -> &'f Instruction<'a> {
        &self.function.instructions[index]
    }

    /// What an instruction does to memory.
    pub fn access(&self, index: usize) -> Option<Access<'a>> {
        let instruction = self.instruction(index);
        let anything = Access { ty: None, origin: Origin::Unknown, writes: true };
        match (&self.calls[index], instruction.address()) {
            (Some(Call::Other | Call::Move(_)), _) => Some(anything),
            (_, Some(place)) => Some(Access {
                ty: Some(instruction.ty),
                origin: self.function.origin(instruction.operand(place)),
                writes: instruction.opcode != "load",
            }),
            _ => None,
        }
    }

    pub fn resolve(&self, value: Value<'a>) -> Value<'a> {
        if let Value::Result(index) = value { self.stand_ins[index] } else { value }
    }

    pub fn operand(&self, index: usize, place: usize) -> Value<'a> {
        self.resolve(self.instruction(index).operand(place))
    }

    pub fn operands(&self, index: usize) -> impl Iterator<Item = Value<'a>> {
        self.instruction(index).operands.iter().map(|&operand| self.resolve(operand))
    }

    /// The stretches that a `phi`'s values come from, and those values as the text has them.
    pub fn incoming(&self, phi: usize) -> impl Iterator<Item = (usize, Value<'a>)> {
        let phi = self.instruction(phi);
        let pairs = phi.targets.iter().zip(&phi.operands);
        pairs.filter_map(|(&block, &value)| Some((self.flow.ends[block]?, value)))
    }

    /// The stretch in which a resolved value is made, if an instruction makes it.
    pub fn home(&self, value: Value) -> Option<usize> {
        if let Value::Result(index) = value { self.homes[index] } else { None }
    }

    /// Whether a resolved value is the same in every round of a loop.
    pub fn is_fixed(&self, own: usize, value: Value) -> bool {
        self.home(value).is_none_or(|home| !self.flow.loops[own].has(home))
    }

    /// The branch or the return that ends a stretch, if it has one that a tile would issue.
    pub fn decision(&self, stretch: usize) -> Option<usize> {
        let is_fork = self.flow.stretches[stretch].successors.len() > 1;
        self.order[stretch].iter().rev().copied().find(|&index| {
            match self.instruction(index).opcode {
                "br" | "switch" | "indirectbr" => is_fork,
                opcode => opcode == "ret",
            }
        })
    }
}
