//! Adds counters of operations to LLVM's textual IR, after it has been optimised.
//!
//! Each basic block adds its own operations to the thread's totals. Address arithmetic, casts
//! between integers and jumps that need no decision are free, since a tile has them in its
//! addressing modes or does not need them. So is all that only serves a check of an index.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use ipusim_vertex::Counts;
use ipusim_vertex::Operation::{self, *};

const CHECK: &str = "ipusim_index";
/// A division by a constant becomes a multiplication and some shifts.
const DIVISION_BY_CONSTANT: u64 = 4;
/// A tile moves and computes this many bits at once.
const DATA_PATH_BITS: u64 = 64;

/// Promises that a function no longer keeps once it writes to counters.
const PURITY: [&str; 7] = [
    "argmemonly",
    "inaccessiblemem_or_argmemonly",
    "inaccessiblememonly",
    "readnone",
    "readonly",
    "speculatable",
    "writeonly",
];

/// The module with its counters, the body of the index check, and `ipusim_take_counts`.
pub(super) fn instrument(module: &str) -> String {
    let defined = module.lines().filter(|line| line.starts_with("define "));
    let mut writer = Writer {
        text: String::with_capacity(2 * module.len()),
        defined: defined.filter_map(|line| Some(callee(line)?.0)).collect(),
        // LLVM 15 gave up typed pointers.
        pointer: if module.contains("(ptr ") { "ptr" } else { "i64*" },
        temporaries: 0,
    };
    let mut lines = module.lines();
    while let Some(line) = lines.next() {
        if line.starts_with("attributes #") {
            writer.line(&without_purity(line));
        } else if !(line.starts_with("declare ")
            && callee(line).is_some_and(|(name, _)| name == CHECK))
        {
            writer.line(line);
        }
        if line.starts_with("define ") {
            writer.function(&instructions(lines.by_ref().take_while(|&line| line != "}")));
            writer.line("}");
        }
    }
    writer.finish()
}

fn without_purity(attributes: &str) -> String {
    let attributes = match attributes.split_once(" memory(") {
        Some((before, rest)) => {
            before.to_owned() + rest.split_once(')').map_or("", |(_, after)| after)
        }
        None => attributes.to_owned(),
    };
    let kept: Vec<&str> = attributes.split(' ').filter(|word| !PURITY.contains(word)).collect();
    // A group may not be empty.
    kept.join(" ").replacen('{', "{ \"ipusim\"", 1)
}

/// A function's labels and instructions, each on one line, without those for debuggers.
fn instructions<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut all = Vec::<String>::new();
    for line in lines
        .filter(|line| !line.is_empty() && !line.contains("@llvm.dbg.") && !line.contains(" #dbg_"))
    {
        match all.last_mut() {
            Some(last) if line.starts_with("   ") || line.starts_with("  ]") => *last += line,
            _ => all.push(line.to_owned()),
        }
    }
    all
}

/// The name of the function that a line calls or declares, and the text of its arguments.
fn callee(line: &str) -> Option<(&str, &str)> {
    let (name, arguments) = line.split_once('@')?.1.split_once('(')?;
    (!name.contains([' ', ','])).then_some((name, arguments))
}

struct Instruction<'a> {
    result: Option<&'a str>,
    opcode: &'a str,
    /// All after the opcode, less the metadata.
    operands: &'a str,
}

impl<'a> Instruction<'a> {
    /// A label has no opcode.
    fn new(line: &'a str) -> Self {
        let text =
            line.strip_prefix("  ").unwrap_or_default().split(", !").next().unwrap_or_default();
        let (result, text) = match text.split_once(" = ").filter(|_| text.starts_with('%')) {
            Some((result, text)) => (Some(result), text),
            None => (None, text),
        };
        let text = ["tail ", "musttail ", "notail "]
            .iter()
            .find_map(|x| text.strip_prefix(x))
            .unwrap_or(text);
        let (opcode, operands) = text.split_once(' ').unwrap_or((text, ""));
        Self { result, opcode, operands }
    }

    fn callee(&self) -> Option<(&'a str, &'a str)> {
        callee(self.operands).filter(|_| self.is_call())
    }

    fn is_call(&self) -> bool {
        ["call", "invoke"].contains(&self.opcode)
    }

    fn is_needed_anyway(&self) -> bool {
        match self.callee() {
            Some((name, _)) => name != CHECK && name != "llvm.assume",
            None => {
                self.result.is_none() || self.is_call() || self.operands.starts_with("volatile")
            }
        }
    }

    /// The values that it would use on a tile.
    fn uses(&self) -> impl Iterator<Item = &'a str> {
        let text = match self.callee() {
            Some((CHECK, arguments)) => arguments.split(',').next().unwrap_or_default(),
            _ => self.operands,
        };
        text.split([' ', ',', '(', ')']).filter(|word| word.starts_with('%'))
    }

    /// The bits of the first scalar or vector type among the operands, and whether any is a vector.
    fn bits(&self) -> (u64, bool) {
        let mut lanes = None;
        for word in self.operands.split([' ', ',', '>', '(']) {
            let bits = match word {
                "half" => Some(16),
                "float" => Some(32),
                "double" | "ptr" => Some(64),
                _ if word.ends_with('*') => Some(64),
                _ => word.strip_prefix('i').and_then(|bits| bits.parse().ok()),
            };
            if let Some(bits) = bits {
                return (bits * lanes.unwrap_or(1), lanes.is_some());
            }
            lanes = lanes.or(word.strip_prefix('<').and_then(|lanes| lanes.parse().ok()));
        }
        (DATA_PATH_BITS, false)
    }

    /// What it costs, unless that depends on a length.
    fn cost(&self, defined: &HashSet<&str>) -> Option<(Operation, u64)> {
        let (bits, is_vector) = self.bits();
        let has_double = self.operands.split([' ', '(', '>']).any(|word| word == "double");
        let has_constant =
            self.operands.rsplit(' ').next().is_some_and(|last| last.parse::<i128>().is_ok());
        let operation = match self.opcode {
            "store" if bits < 32 => NarrowStore,
            "load" | "store" => Memory,
            "udiv" | "sdiv" | "urem" | "srem" if has_constant => {
                return Some((Integer, DIVISION_BY_CONSTANT));
            }
            "udiv" | "sdiv" | "urem" | "srem" => IntegerDivide,
            "add" | "sub" | "mul" | "shl" | "lshr" | "ashr" | "and" | "or" | "xor" | "icmp"
            | "select" => Integer,
            "br" if self.operands.starts_with("label") => return None,
            "br" | "switch" | "indirectbr" | "ret" => return Some((Branch, 1)),
            "fadd" | "fsub" | "fmul" | "fneg" | "fcmp" | "fdiv" | "fpext" | "fptrunc"
            | "sitofp" | "uitofp" | "fptosi" | "fptoui"
                if has_double =>
            {
                Double
            }
            "fadd" | "fsub" | "fmul" | "fneg" | "fcmp" | "fpext" | "fptrunc" => Float,
            // These take one lane at a time.
            "fdiv" => return Some((Divide, bits.div_ceil(32))),
            "sitofp" | "uitofp" | "fptosi" | "fptoui" if is_vector => {
                return Some((Convert, bits.div_ceil(32)));
            }
            "sitofp" | "uitofp" | "fptosi" | "fptoui" => Convert,
            "frem" => Library,
            "call" | "invoke" => match self.callee().filter(|(name, _)| !defined.contains(name)) {
                Some((name, _)) => return cost_of_call(name, has_double),
                None => return Some((Branch, 1)),
            },
            _ => return None,
        };
        Some((operation, bits.div_ceil(DATA_PATH_BITS)))
    }

    /// If it copies or fills memory: its accesses for each 64 bits, and its length in bytes.
    fn block_move(&self) -> Option<(u64, &'a str)> {
        let (name, arguments) = self.callee()?;
        let accesses = match name.strip_prefix("llvm.")?.split('.').next()? {
            "memcpy" | "memmove" => 2,
            "memset" => 1,
            _ => return None,
        };
        let length = arguments.rsplit(", ").nth(1)?.strip_prefix("i64 ")?;
        Some((accesses, length.rsplit(' ').next()?))
    }
}

/// The cost of a call of an intrinsic, of our runtime or of a library.
fn cost_of_call(name: &str, has_double: bool) -> Option<(Operation, u64)> {
    let intrinsic = name.strip_prefix("llvm.").and_then(|name| name.split('.').next());
    let stem = intrinsic.unwrap_or_else(|| name.strip_suffix('f').unwrap_or(name));
    let float = if has_double { Double } else { Float };
    let operation = match stem {
        CHECK | "ipusim_free_widen" | "ipusim_free_narrow" | "print" => return None,
        "ipusim_widen" | "ipusim_narrow" | "ipusim_lanes" => Float,
        "ipusim_divide_lanes" => Divide,
        "fma" | "fmuladd" => return Some((float, 2)),
        "fabs" | "copysign" | "fmax" | "fmin" | "maxnum" | "minnum" | "floor" | "ceil"
        | "trunc" | "round" | "rint" | "nearbyint" => float,
        "sqrt" | "exp" | "exp2" | "log" | "log2" | "tanh" if !has_double => Elementary,
        "sin" | "cos" | "tan" => Trigonometric,
        "sincos" => return Some((Trigonometric, 2)),
        "abs" | "smax" | "smin" | "umax" | "umin" | "ctpop" | "ctlz" | "cttz" | "bswap"
        | "bitreverse" | "fshl" | "fshr" | "uadd" | "usub" | "sadd" | "ssub" | "umul" | "smul" => {
            Integer
        }
        "assume" | "lifetime" | "invariant" | "experimental" | "expect" | "is" | "objectsize"
        | "stacksave" | "stackrestore" | "threadlocal" => return None,
        _ => Library,
    };
    Some((operation, 1))
}

/// Which instructions lead to anything but a check of an index.
fn needed(instructions: &[Instruction]) -> Vec<bool> {
    let results = instructions.iter().enumerate().filter_map(|(index, x)| Some((x.result?, index)));
    let results: HashMap<&str, usize> = results.collect();
    let mut needed: Vec<bool> = instructions.iter().map(Instruction::is_needed_anyway).collect();
    let mut pending: Vec<usize> = (0..needed.len()).filter(|&index| needed[index]).collect();
    while let Some(index) = pending.pop() {
        let sources = instructions[index].uses().filter_map(|name| results.get(name).copied());
        pending.extend(sources.filter(|&source| !std::mem::replace(&mut needed[source], true)));
    }
    needed
}

struct Writer<'a> {
    text: String,
    defined: HashSet<&'a str>,
    pointer: &'static str,
    temporaries: usize,
}

impl Writer<'_> {
    fn line(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    /// Writes an instruction, and gives the name of its result.
    fn value(&mut self, instruction: &str) -> String {
        self.temporaries += 1;
        let name = format!("%ipusim.{}", self.temporaries);
        let _ = writeln!(self.text, "  {name} = {instruction}");
        name
    }

    fn add(&mut self, counter: usize, amount: &str) {
        let counter = format!("{} @ipusim.count.{counter}", self.pointer);
        let before = self.value(&format!("load i64, {counter}"));
        let after = self.value(&format!("add i64 {before}, {amount}"));
        self.line(&format!("  store i64 {after}, {counter}"));
    }

    fn function(&mut self, lines: &[String]) {
        let instructions: Vec<_> = lines.iter().map(|line| Instruction::new(line)).collect();
        let mut counts = Counts::default();
        for (index, is_needed) in needed(&instructions).into_iter().enumerate() {
            let instruction = &instructions[index];
            if let Some((accesses, bytes)) = instruction.block_move() {
                let padded = self.value(&format!("add i64 {bytes}, 7"));
                let words = self.value(&format!("lshr i64 {padded}, 3"));
                let amount = self.value(&format!("mul i64 {words}, {accesses}"));
                self.add(Memory as usize, &amount);
            } else if let Some((operation, count)) =
                instruction.cost(&self.defined).filter(|_| is_needed)
            {
                counts[operation as usize] += count;
            }
            if instructions.get(index + 1).is_none_or(|next| next.opcode.is_empty()) {
                let ended = std::mem::take(&mut counts).into_iter().enumerate();
                ended
                    .filter(|&(_, count)| count > 0)
                    .for_each(|(counter, count)| self.add(counter, &count.to_string()));
            }
            self.line(&lines[index]);
        }
    }

    fn finish(mut self) -> String {
        let pointer = self.pointer;
        for counter in 0..Operation::COUNT {
            self.line(&format!("@ipusim.count.{counter} = internal thread_local global i64 0"));
        }
        self.line(&format!("define void @ipusim_take_counts({pointer} %counts) {{"));
        for counter in 0..Operation::COUNT {
            let count = self.value(&format!("load i64, {pointer} @ipusim.count.{counter}"));
            let place = self.value(&format!("getelementptr i64, {pointer} %counts, i64 {counter}"));
            self.line(&format!("  store i64 {count}, {pointer} {place}"));
            self.line(&format!("  store i64 0, {pointer} @ipusim.count.{counter}"));
        }
        self.line(&format!(
            "  ret void
            }}
            declare void @ipusim_stray(i64, i64, i64) cold
            define internal i64 @{CHECK}(i64 %index, i64 %size, i64 %tag) alwaysinline {{
              %is.inside = icmp ult i64 %index, %size
              br i1 %is.inside, label %inside, label %outside
            outside:
              call void @ipusim_stray(i64 %index, i64 %size, i64 %tag)
              br label %inside
            inside:
              ret i64 %index
            }}"
        ));
        self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_charged_for_what_a_tile_would_do() {
        let module = "\
declare i64 @ipusim_index(i64, i64, i64) #0
define void @f(ptr %0, i64 %1) #0 {
  %3 = load i64, ptr %0, align 8, !dbg !7
  %4 = tail call i64 @ipusim_index(i64 noundef %1, i64 noundef %3, i64 noundef 0) #0
  %5 = getelementptr inbounds float, ptr %0, i64 %4
  %6 = load <4 x float>, ptr %5, align 4
  %7 = fadd <4 x float> %6, %6
  %8 = extractelement <4 x float> %7, i64 0
  %9 = call float @expf(float %8)
  %10 = call i16 @ipusim_free_narrow(float %9)
  store i16 %10, ptr %5, align 2
  ret void
}
attributes #0 = { nounwind readnone memory(argmem: read) }";
        let text = instrument(module);
        let lines: Vec<&str> = text.lines().collect();
        let added = |operation: Operation| {
            let load = format!("load i64, ptr @ipusim.count.{}", operation as usize);
            let next = lines[lines.iter().position(|line| line.ends_with(&load)).unwrap() + 1];
            next.contains(" add ").then(|| next.rsplit(' ').next().unwrap())
        };
        let counts = [Memory, NarrowStore, Float, Elementary, Branch, Integer, Library].map(added);
        assert_eq!(counts, [Some("2"), Some("1"), Some("2"), Some("1"), Some("1"), None, None]);
        assert!(text.contains("attributes #0 = { \"ipusim\" nounwind }"));
    }
}
