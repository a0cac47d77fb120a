//! What a call stands for on a tile: LLVM's intrinsics, the maths library, and our own runtime.

use ipusim_vertex::Operation::{self, *};

use crate::ir::{Instruction, Type, Value};
use crate::op::Op;

/// Longer copies and fills are calls, whose words are counted as they run.
const LONGEST_INLINE_MOVE: i64 = 128;
/// `Worker::share` is some multiplications and divisions by constants, which a kernel in C++
/// would mostly do without.
const SHARE_INSTRUCTIONS: u32 = 12;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Call {
    /// It is not there on a tile, and needs no operand.
    Nothing,
    /// It gives its first operand.
    Copy,
    /// It gives a number that the tile's compiler knows.
    Constant,
    /// Instructions whose result depends only on the operands.
    Pure(Vec<Op>),
    /// Instructions that use the worker's own registers, or memory.
    InOrder(Vec<Op>),
    /// It reads the cycle counter.
    Clock,
    /// A copy or a fill of a length that is counted as it runs, with so many accesses a word.
    Move(u32),
    /// A function that may have a body of its own.
    Other,
}

/// What `instruction` stands for, if it is a call.
pub(crate) fn call(instruction: &Instruction) -> Option<Call> {
    if !instruction.is_call() {
        return None;
    }
    let Some(name) = instruction.callee else {
        let is_assembly = instruction.text.contains(" asm ");
        return Some(if is_assembly { Call::InOrder(Vec::new()) } else { Call::Other });
    };
    Some(match name {
        "ipusim_index" => Call::Copy,
        "ipusim_issue" => Call::Pure(priced(instruction.operand(0))),
        "ipusim_issue_in_order" => Call::InOrder(priced(instruction.operand(0))),
        "ipusim_clock" => Call::Clock,
        "ipusim_registers" | "printf" => Call::Nothing,
        _ if name.starts_with("__sanitizer_") => Call::Nothing,
        _ => match (name.strip_prefix("llvm."), rustc_demangle::try_demangle(name)) {
            (Some(name), _) => intrinsic(name.split('.').next().unwrap_or(name), instruction),
            (_, Ok(path)) => in_rust(&format!("{path:#}"), instruction),
            _ => in_c(name, instruction),
        },
    })
}

/// The instructions that `price` in `ipusim/issue.hpp` packs into a number.
fn priced(price: Value) -> Vec<Op> {
    let Value::Int(price) = price else { return vec![Float.into()] };
    let [kind, count, latency, floats] = (price as u32).to_le_bytes();
    let kind = Operation::ALL.get(usize::from(kind)).copied().unwrap_or(Library);
    [Op::times(Float, floats.into()), Op::times(Op { latency, ..kind.into() }, count.into())]
        .concat()
}

fn intrinsic(name: &str, call: &Instruction) -> Call {
    let integers = |count| Call::Pure(Op::times(Integer, count * call.from.lanes()));
    match name {
        "assume" | "lifetime" | "invariant" | "experimental" | "dbg" | "prefetch" | "is"
        | "objectsize" | "stacksave" | "stackrestore" | "sideeffect" | "donothing" | "x86"
        | "aarch64" | "var" => Call::Nothing,
        "expect" | "threadlocal" | "launder" | "strip" => Call::Copy,
        "memcpy" | "memmove" | "memset" => {
            let accesses = if name == "memset" { 1 } else { 2 };
            match call.operand(2) {
                Value::Int(bytes @ ..=LONGEST_INLINE_MOVE) => {
                    Call::InOrder(Op::times(Memory, accesses * (bytes as u32).div_ceil(8)))
                }
                _ => Call::Move(accesses),
            }
        }
        "smax" | "smin" | "ctpop" | "ctlz" => integers(1),
        // The tile has no instruction for these, or only a signed one.
        "umax" | "umin" | "abs" | "uadd" | "usub" | "sadd" | "ssub" | "bswap" | "bitreverse" => {
            integers(2)
        }
        "fshl" | "fshr" | "cttz" | "scmp" | "ucmp" | "umul" | "smul" => integers(3),
        "fptosi" | "fptoui" | "lround" | "lrint" => Call::Pure(to_integer(call.from)),
        _ => Call::Pure(maths(name, call.from).unwrap_or_else(|| vec![Library.into()])),
    }
}

/// A function of the C library, of which the one for floats ends in `f`.
fn in_c(name: &str, call: &Instruction) -> Call {
    let stem = if call.from.is_double() { Some(name) } else { name.strip_suffix('f') };
    let ops = stem.filter(|_| call.from.is_float()).and_then(|stem| maths(stem, call.from));
    ops.map_or(Call::Other, Call::Pure)
}

fn in_rust(path: &str, call: &Instruction) -> Call {
    let floats = |count| Call::Pure(Op::times(Float, count));
    let (owner, name) = (path.trim_start_matches('<').split("::").next(), path.rsplit("::").next());
    match (owner.unwrap_or_default(), name.unwrap_or_default()) {
        ("ipusim_vertex", "count") if path.contains("Worker") => Call::Constant,
        ("ipusim_vertex", "charge") => Call::Nothing,
        ("ipusim_vertex", "share") => Call::Pure(Op::times(Integer, SHARE_INSTRUCTIONS)),
        ("ipusim_vertex", "to_f16") | ("half", "f16_to_f32" | "f32_to_f16") => floats(1),
        // An 8-bit float converts to and from a half.
        ("ipusim_vertex", "widen_f8" | "to_f8") => floats(2),
        ("half", "add_f16" | "subtract_f16" | "multiply_f16") => floats(1),
        // Halves are divided as floats.
        ("half", "divide_f16") => Call::Pure([Float, Float, Divide, Float].map(Op::from).into()),
        ("half", "f16_to_f64" | "f64_to_f16") => Call::Pure(vec![Double.into()]),
        ("libm", name) => in_c(name, call),
        _ => Call::Other,
    }
}

pub(crate) fn to_integer(from: Type) -> Vec<Op> {
    Op::times(if from.is_double() { Double } else { Convert }, from.lanes())
}

/// The latencies are the worst cases of the Tile Vertex ISA 1.2.3.
fn maths(name: &str, ty: Type) -> Option<Vec<Op>> {
    let (lanes, is_double) = (ty.lanes(), ty.is_double());
    let elementary = |latency| if is_double { Library.into() } else { Op::elementary(latency) };
    let plain = if is_double { Double } else { Float };
    let vectors = if is_double { lanes } else { ty.bits().div_ceil(64) };
    Some(match name {
        "fabs" | "fmax" | "fmin" | "maxnum" | "minnum" | "maximumnum" | "minimumnum"
        | "maximum" | "minimum" => Op::times(plain, vectors),
        "fma" | "fmuladd" => Op::times(plain, 2 * vectors),
        "copysign" => Op::times(plain, 3 * vectors),
        "floor" | "ceil" | "trunc" | "round" | "roundeven" | "rint" | "nearbyint" => {
            Op::times(plain, lanes)
        }
        "exp" | "exp2" => Op::times(elementary(3), lanes),
        "sqrt" | "tanh" => Op::times(elementary(5), lanes),
        "log" | "log2" => Op::times(elementary(6), lanes),
        "sin" | "cos" | "tan" => Op::times(Trigonometric, lanes),
        "sincos" => Op::times(Trigonometric, 2 * lanes),
        _ => return None,
    })
}
