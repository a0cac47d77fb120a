//! One instruction, and its operands.

use rustc_hash::FxHashMap;

use super::Type;
use super::text::{self, inside, items, words};

/// An operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Value<'a> {
    /// The result of the function's instruction of this number.
    Result(usize),
    /// The function's parameter of this number.
    Parameter(usize),
    /// An address in the variable or function of this name, which has its `@`.
    Global(&'a str),
    /// A whole number. Zeros of any type, and values that do not matter, are 0.
    Int(i64),
    /// Any other constant.
    Constant(&'a str),
}

/// An instruction of the IR.
#[derive(Clone, Debug, Default)]
pub struct Instruction<'a> {
    /// All of it.
    pub text: &'a str,
    /// As in `fadd`.
    pub opcode: &'a str,
    /// The type that it gives, stores or compares.
    pub ty: Type,
    /// The type of the first operand of a cast or a call.
    pub from: Type,
    /// In the order of the text. Those of a call are its arguments.
    pub operands: Vec<Value<'a>>,
    /// The text of each operand, with its type if that stands beside it.
    pub spelt: Vec<&'a str>,
    /// The blocks that it may go to or, for a `phi`, that its operands come from.
    pub targets: Vec<usize>,
    /// The function that it calls by name.
    pub callee: Option<&'a str>,
    /// The type that an `alloca` makes or an address steps over, or a comparison's predicate.
    pub element: &'a str,
    /// The bytes that its address is promised to be a multiple of.
    pub align: u32,
    /// Whether it must happen, and in order: it is volatile or atomic.
    pub is_volatile: bool,
    /// Its record in the debug information.
    pub location: Option<u32>,
}

type Values<'a> = FxHashMap<&'a str, Value<'a>>;

/// The value at the end of a text such as `float* noundef %3`.
fn value<'a>(text: &'a str, values: &Values<'a>) -> Option<Value<'a>> {
    let each = words(text).filter_map(|word| match word {
        "null" | "false" | "undef" | "poison" | "zeroinitializer" => Some(Value::Int(0)),
        "0.000000e+00" => Some(Value::Int(0)),
        "true" => Some(Value::Int(1)),
        _ if word.starts_with('%') => values.get(word).copied(),
        _ if word.starts_with(['@', '(', '<', '{', '[', '-'])
            || word.as_bytes()[0].is_ascii_digit() =>
        {
            let known =
                word.parse().ok().map(Value::Int).or(text::global_in(word).map(Value::Global));
            Some(known.unwrap_or(Value::Constant(word)))
        }
        _ => None,
    });
    each.last()
}

impl<'a> Instruction<'a> {
    /// A label that is not among `labels` is the entry's, which has none in the text.
    pub(super) fn parse(
        text: &'a str,
        values: &Values<'a>,
        labels: &FxHashMap<&str, usize>,
    ) -> Self {
        let block = |label: &str| labels.get(&label[1..]).copied().unwrap_or(0);
        let result = text.split_once(" = ").filter(|_| text.starts_with('%'));
        let mut rest = result.map_or(text, |(_, rest)| rest);
        for marker in ["tail ", "musttail ", "notail "] {
            rest = rest.strip_prefix(marker).unwrap_or(rest);
        }
        let (opcode, rest) = rest.split_once([' ', ',']).unwrap_or((rest, ""));
        let is_note = |item: &&str| item.starts_with('!') || item.starts_with("align ");
        let mut spelt = Vec::from_iter(items(rest).filter(|item| !is_note(item)));
        let first = spelt.first().copied().unwrap_or_default();
        let mut own = Self {
            text,
            opcode,
            ty: Type::first_in(first),
            location: text::number_after(rest, "!dbg !"),
            ..Self::default()
        };

        match opcode {
            "call" | "invoke" => {
                let is_call =
                    |word: &&str| word.starts_with(['@', '%', '"']) && word.ends_with(')');
                let call = words(rest)
                    .map(|x| x.trim_end_matches(','))
                    .find(is_call)
                    .and_then(text::callee);
                let (name, arguments) = call.unwrap_or_default();
                own.callee = name.starts_with('@').then(|| text::symbol(name));
                spelt = items(arguments).filter(|x| !x.starts_with("metadata")).collect();
                own.from = spelt.first().map_or(Type::Other, |first| Type::first_in(first));
            }
            "phi" => {
                let pairs = spelt.iter().filter_map(|item| {
                    let mut pair = items(inside(words(item).last()?));
                    pair.next().zip(pair.next())
                });
                (spelt, own.targets) = pairs.map(|(value, label)| (value, block(label))).unzip();
            }
            "load" | "store" | "alloca" | "getelementptr" | "atomicrmw" | "cmpxchg" | "fence" => {
                own.align = text::number_after(rest, ", align ").unwrap_or(1);
                own.is_volatile = !["load", "store", "alloca", "getelementptr"].contains(&opcode)
                    || words(first).any(|word| word == "volatile" || word == "atomic");
                if ["load", "alloca", "getelementptr"].contains(&opcode) {
                    own.element = words(spelt.remove(0)).last().unwrap_or_default();
                }
                if ["alloca", "getelementptr"].contains(&opcode) {
                    own.ty = Type::Pointer;
                }
            }
            "icmp" | "fcmp" => {
                let before = words(first).take_while(|word| Type::parse(word).is_none());
                own.element = before.last().unwrap_or_default();
            }
            "select" => own.ty = spelt.get(1).map_or(Type::Other, |item| Type::first_in(item)),
            _ => {
                if let Some((source, to)) = first.rsplit_once(" to ").filter(|_| is_cast(opcode)) {
                    (own.from, own.ty, spelt) = (own.ty, Type::first_in(to), vec![source]);
                }
            }
        }
        if ["br", "switch", "invoke", "indirectbr"].contains(&opcode) {
            let cases =
                words(rest).filter(|word| word.starts_with('[')).flat_map(|x| words(inside(x)));
            let all = Vec::from_iter(words(rest).chain(cases));
            let named = all.windows(2).filter(|pair| pair[0] == "label");
            own.targets = named.map(|pair| block(pair[1].trim_end_matches(','))).collect();
            spelt.retain(|item| !item.starts_with("label "));
        }
        let operands = spelt.into_iter().filter_map(|item| Some((value(item, values)?, item)));
        (own.operands, own.spelt) = operands.unzip();
        own
    }

    /// Whether it calls a function, or runs assembly.
    pub fn is_call(&self) -> bool {
        ["call", "invoke"].contains(&self.opcode)
    }

    /// The place among the operands of the address that it loads from or stores to.
    pub fn address(&self) -> Option<usize> {
        let place = match self.opcode {
            "load" | "atomicrmw" | "cmpxchg" => 0,
            "store" => 1,
            _ => return None,
        };
        (place < self.operands.len()).then_some(place)
    }

    /// The operand at this place, or 0.
    pub fn operand(&self, place: usize) -> Value<'a> {
        self.operands.get(place).copied().unwrap_or(Value::Int(0))
    }
}

fn is_cast(opcode: &str) -> bool {
    ["ext", "trunc", "cast"].iter().any(|end| opcode.ends_with(end))
        || ["fptosi", "fptoui", "sitofp", "uitofp", "ptrtoint", "inttoptr"].contains(&opcode)
}
