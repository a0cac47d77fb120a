//! The tile's instructions for each of LLVM's, as the Colossus back end of Graphcore's LLVM fork
//! picks them.

use ipusim_vertex::Operation::{self, *};

use crate::body::Body;
use crate::ir::{NamedTypes, Type, Value};
use crate::known::{self, Call};
use crate::op::{Op, Pipeline};

/// The tile has no multiplication that gives the high word, so it is put together from halves.
const DIVISION_BY_CONSTANT: u32 = 16;
/// A signed number is biased before it is shifted.
const DIVISION_BY_POWER_OF_TWO: u32 = 4;
/// Multiplying by this puts a half in each of four lanes.
const FOUR_LANES: i64 = 0x0001_0001_0001_0001;
/// An `or` can set the top 12 bits of a register.
const BITS_BELOW_IMMEDIATE: u32 = 20;
/// The call, the return and the loop's setting up, for a copy or a fill of many words.
const MOVE_CALL: u32 = 6;

/// The instructions for one of the body's, each of which needs the one before. A branch's are
/// those that it takes if it is not a loop's count.
pub(crate) fn ops(body: &Body, types: &NamedTypes, index: usize) -> Vec<Op> {
    let instruction = body.instruction(index);
    let (ty, second) = (instruction.ty, body.operand(index, 1));
    let (lanes, words) = (ty.lanes(), ty.bits().div_ceil(64));
    let has_double = ty.is_double() || instruction.from.is_double();
    let on_floats = || body.operands(index).any(|operand| is_float(body, operand));
    // The result of a comparison of floats must cross to the main pipeline's registers.
    let crossing = || u32::from(is_float(body, body.operand(index, 0)));
    let sequence = |kinds: &[Operation]| kinds.iter().copied().map(Op::from).collect();

    match &body.calls[index] {
        Some(Call::Pure(ops) | Call::InOrder(ops)) => return ops.clone(),
        Some(Call::Clock) => return sequence(&[Integer]),
        Some(Call::Move(_)) => return Op::times(Branch, MOVE_CALL),
        Some(Call::Other) => return sequence(&[Branch]),
        Some(_) => return Vec::new(),
        None => {}
    }
    match instruction.opcode {
        "store" if ty.bits() < 32 => sequence(&[NarrowStore]),
        "load" | "store" => {
            Op::times(Memory, ty.bits().div_ceil(8 * instruction.align.clamp(4, 8)))
        }
        "atomicrmw" | "cmpxchg" => sequence(&[Memory, Integer, Memory]),
        "getelementptr" => {
            // An access adds a base, an offset in bytes and an index that it scales by its own size.
            let is_variable = |value: &Value| !matches!(value, Value::Int(_));
            let variables = body.operands(index).skip(1).filter(is_variable).count() as u32;
            let is_element =
                [1, 2, 4, 8].contains(&types.size(instruction.element)) || !is_variable(&second);
            Op::times(Integer, variables.saturating_sub(is_element.into()))
        }
        "udiv" | "sdiv" | "urem" | "srem" => {
            let back = if instruction.opcode.ends_with("rem") { 2 } else { 0 };
            match second {
                Value::Int(divisor) if divisor.count_ones() == 1 => {
                    Op::times(Integer, lanes * (DIVISION_BY_POWER_OF_TWO + back))
                }
                _ if is_constant(body, second) => Op::times(
                    Op { divides: true, ..Integer.into() },
                    lanes * (DIVISION_BY_CONSTANT + back),
                ),
                _ => Op::times(IntegerDivide, lanes),
            }
        }
        "mul" if second == Value::Int(FOUR_LANES) => sequence(&[Float]),
        // One shuffle takes a half out of a vector or puts it in, however many masks the host needs.
        "and" | "shl" if on_floats() && ty.bits() > 1 => Vec::new(),
        "or" | "xor" | "lshr" | "and" if on_floats() => sequence(&[Float]),
        "add" | "sub" | "mul" | "shl" | "lshr" | "ashr" | "and" | "or" | "xor" => {
            Op::times(Integer, lanes)
        }
        // Branches and moves test for zero themselves.
        "icmp" if second == Value::Int(0) && ["eq", "ne"].contains(&instruction.element) => {
            Op::times(Integer, crossing())
        }
        "icmp" => Op::times(Integer, lanes),
        // The comparison's mask picks the bits of one and of the other.
        "select" if ty.is_float() && crossing() == 1 => Op::times(Float, 3 * words),
        "select" if ty.is_float() => sequence(&[Integer, Float]),
        "select" => Op::times(Integer, lanes + crossing()),
        "br" => [Op::times(Integer, crossing()), sequence(&[Branch])].concat(),
        "switch" => {
            sequence(&[Integer, Branch].repeat(instruction.targets.len().ilog2().max(1) as usize))
        }
        "ret" | "indirectbr" => sequence(&[Branch]),
        "fadd" | "fsub" | "fmul" | "fdiv" | "fcmp" | "fpext" | "fptrunc" | "sitofp" | "uitofp"
            if has_double =>
        {
            Op::times(Double, lanes)
        }
        "fadd" | "fsub" | "fmul" | "fneg" | "fcmp" | "fpext" | "fptrunc" => Op::times(Float, words),
        "fdiv" => Op::times(Divide, lanes),
        "frem" => Op::times(Library, lanes),
        "sitofp" | "uitofp" => Op::times(Convert, lanes),
        "fptosi" | "fptoui" => known::to_integer(instruction.from),
        "extractelement" | "insertelement" => match instruction.operands.last() {
            // A lane of 32 bits is a register.
            Some(Value::Int(_)) => Op::times(Integer, (ty.lane_bits() < 32).into()),
            _ => sequence(&[Memory, Memory]),
        },
        // An operand may be one lane for all.
        "shufflevector" => Op::times(Float, (instruction.operand(2) != Value::Int(0)).into()),
        _ => Vec::new(),
    }
}

/// A floating-point constant, which must be in a register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Constant {
    /// One instruction makes it, and the compiler does that where it is used, even in a loop.
    Short,
    /// It is made before a loop, and keeps its register.
    Long,
}

/// What the operand at `place` of a floating-point instruction is, if it is a constant.
pub(crate) fn constant(body: &Body, index: usize, place: usize) -> Option<Constant> {
    let bits = match body.operand(index, place) {
        Value::Constant(_) if body.instruction(index).opcode == "shufflevector" => return None,
        // LLVM writes a float as a double, in hexadecimal unless a decimal is exact.
        Value::Constant(text) => {
            let exact = text.strip_prefix("0x").and_then(|x| u64::from_str_radix(x, 16).ok());
            exact.map(f64::from_bits).or(text.parse().ok()).map(|x| (x as f32).to_bits())
        }
        // The first two operands of `ipusim_issue` are not the instruction's.
        Value::Int(bits) if bits != 0 && place > 1 && body.calls[index].is_some() => {
            u32::try_from(bits).ok()
        }
        _ => return None,
    };
    let is_short = bits.is_some_and(|bits| bits.trailing_zeros() >= BITS_BELOW_IMMEDIATE);
    Some(if is_short { Constant::Short } else { Constant::Long })
}

/// Whether a resolved value is made in the floating-point pipeline's registers.
pub(crate) fn is_float(body: &Body, value: Value) -> bool {
    let Value::Result(index) = value else { return false };
    match &body.calls[index] {
        Some(Call::Pure(ops) | Call::InOrder(ops)) => {
            ops.last().is_none_or(|x| x.pipeline() == Pipeline::Float)
        }
        _ => body.instruction(index).ty.is_float(),
    }
}

/// Whether the tile's compiler would know a resolved value.
fn is_constant(body: &Body, value: Value) -> bool {
    let is_known = |value| match value {
        Value::Result(index) => body.calls[index] == Some(Call::Constant),
        _ => matches!(value, Value::Int(_) | Value::Constant(_)),
    };
    let is_arithmetic =
        |index| body.instruction(index).ty != Type::Pointer && body.access(index).is_none();
    is_known(value)
        || matches!(value, Value::Result(index) if is_arithmetic(index)
            && body.instruction(index).opcode != "phi" && body.operands(index).all(is_known))
}
