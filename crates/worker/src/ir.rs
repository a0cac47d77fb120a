//! Reads LLVM's textual IR, from version 14 on: as much of it as says what a worker would do.
//!
//! The compiler wrote the text, so nothing is checked. What is not understood has no operands.

mod debug;
mod instruction;
mod text;
mod types;

use std::ops::Range;

use rustc_hash::FxHashMap;

pub(crate) use debug::Locations;
pub use instruction::{Instruction, Value};
pub(crate) use types::NamedTypes;
pub use types::Type;

/// A compiled file.
#[derive(Debug, Default)]
pub struct Module<'a> {
    /// Those that it defines.
    pub functions: Vec<Function<'a>>,
    /// The names of the variables that it defines and that may change, with their `@`.
    pub variables: Vec<&'a str>,
    pub(crate) types: NamedTypes<'a>,
    pub(crate) locations: Locations<'a>,
}

/// A function with a body.
#[derive(Debug)]
pub struct Function<'a> {
    /// Its symbol.
    pub name: &'a str,
    /// In the order of the text.
    pub instructions: Vec<Instruction<'a>>,
    /// The instructions of each basic block. The first is the entry.
    pub blocks: Vec<Range<usize>>,
    /// For each parameter, whether nothing else points at what it does.
    is_unaliased: Vec<bool>,
    /// Its record in the debug information.
    pub(crate) subprogram: Option<u32>,
}

/// The object that a pointer leads into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin<'a> {
    /// A variable on the stack, which this instruction makes.
    Stack(usize),
    /// A variable outside any function.
    Global(&'a str),
    /// What a parameter points at, and nothing else does.
    Unaliased(usize),
    /// Any other.
    Unknown,
}

impl<'a> Module<'a> {
    /// The texts of its instructions are slices of `text`.
    pub fn parse(text: &'a str) -> Self {
        let mut module = Self::default();
        let mut rest = text;
        while let Some((line, after)) = rest.split_once('\n') {
            rest = after;
            if line.starts_with("define ") {
                let (body, after) = rest.split_once("\n}").unwrap_or((rest, ""));
                module.functions.extend(Function::parse(line, body));
                rest = after;
            } else if let Some((name, value)) = line.split_once(" = ") {
                let mut words = text::words(value);
                match name.as_bytes().first() {
                    Some(b'!') => module.locations.add(name, value),
                    Some(b'%') => module.types.add(name, value),
                    Some(b'@') if !value.starts_with("extern") && words.any(|x| x == "global") => {
                        module.variables.push(name)
                    }
                    _ => {}
                }
            }
        }
        module
    }
}

impl<'a> Function<'a> {
    fn parse(head: &'a str, body: &'a str) -> Option<Self> {
        let call = text::words(head).find(|word| word.starts_with('@'))?;
        let (name, parameters) = text::callee(call)?;
        let parameters = Vec::from_iter(text::items(parameters));
        let mut values = FxHashMap::default();
        for (number, parameter) in parameters.iter().enumerate() {
            values.extend(text::words(parameter).last().map(|x| (x, Value::Parameter(number))));
        }

        let (mut texts, mut starts, mut labels) = (Vec::new(), vec![0], FxHashMap::default());
        for statement in text::statements(body) {
            if let Some(instruction) = statement.strip_prefix("  ") {
                let result = instruction.split_once(" = ").filter(|_| instruction.starts_with('%'));
                values.extend(result.map(|(name, _)| (name, Value::Result(texts.len()))));
                texts.push(instruction);
            } else if let Some(label) = text::words(statement).next()?.strip_suffix(':') {
                starts.extend((!texts.is_empty()).then_some(texts.len()));
                labels.insert(label, starts.len() - 1);
            }
        }
        starts.push(texts.len());
        Some(Self {
            name: text::symbol(name),
            instructions: texts.iter().map(|x| Instruction::parse(x, &values, &labels)).collect(),
            blocks: starts.windows(2).map(|pair| pair[0]..pair[1]).collect(),
            is_unaliased: parameters.iter().map(|text| text.contains(" noalias ")).collect(),
            subprogram: text::number_after(head, "!dbg !"),
        })
    }

    /// The last instruction of a block.
    pub fn terminator(&self, block: usize) -> &Instruction<'a> {
        &self.instructions[self.blocks[block].end - 1]
    }

    /// The instruction that makes `value`, if one does.
    pub fn maker(&self, value: Value) -> Option<&Instruction<'a>> {
        match value {
            Value::Result(index) => Some(&self.instructions[index]),
            _ => None,
        }
    }

    /// What `pointer` leads into, if every way to it starts from one object.
    pub fn origin(&self, pointer: Value<'a>) -> Origin<'a> {
        const MOST_STEPS: usize = 32;
        let (mut seen, mut next, mut found) = (vec![pointer], 0, None);
        while let Some(&value) = seen.get(next) {
            next += 1;
            let sources = match self.maker(value).map(|maker| (maker.opcode, &maker.operands[..])) {
                Some(("getelementptr" | "bitcast", [base, ..])) => std::slice::from_ref(base),
                Some(("phi", sources) | ("select", [_, sources @ ..])) => sources,
                maker => {
                    let origin = match (value, maker) {
                        (Value::Result(index), Some(("alloca", _))) => Origin::Stack(index),
                        (Value::Global(name), _) => Origin::Global(name),
                        (Value::Parameter(n), _) if self.is_unaliased[n] => Origin::Unaliased(n),
                        _ => return Origin::Unknown,
                    };
                    if *found.get_or_insert(origin) != origin {
                        return Origin::Unknown;
                    }
                    continue;
                }
            };
            for source in sources {
                seen.extend((!seen.contains(source)).then_some(source));
            }
            if seen.len() > MOST_STEPS {
                return Origin::Unknown;
            }
        }
        found.unwrap_or(Origin::Unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = r#"
%"class.a b" = type { i16, [3 x float], i8* }
@table = internal global [6 x float] zeroinitializer, align 16
@text = private constant [7 x i8] c"global\00"
define internal noundef i32 @"f g"(%"class.a b"* noalias nocapture %0, i64 range(i64 0, 9) %n) #0 !dbg !7 {
  %2 = alloca [10 x %"class.a b"], align 8
  ; a comment
  %3 = getelementptr inbounds %"class.a b", %"class.a b"* %0, i64 0, i32 1, i64 %n, !dbg !9
    #dbg_value(i64 %n, !1, !DIExpression(), !9)
  store volatile <2 x float> <float 1.0, float 2.0>, <2 x float>* bitcast ([6 x float]* @table to <2 x float>*), align 8
  switch i64 %n, label %"one, two" [
    i64 0, label %last
  ], !dbg !9

"one, two":                                       ; preds = %1
  %4 = invoke noundef float @expf(float -0.5, ptr dereferenceable(8) %3) #2
          to label %last unwind label %"one, two"

last:
  %5 = phi i32 [ -1, %1 ], [ %6, %"one, two" ]
  %6 = load atomic i32, ptr %2 seq_cst, align 4
  ret i32 %5
}
"#;

    #[test]
    fn old_and_new_forms_are_read() {
        use Value::{Constant, Global, Int, Parameter, Result};
        let module = Module::parse(TEXT);
        let function = &module.functions[0];
        assert_eq!((function.name, &module.variables[..]), ("f g", &["@table"][..]));
        assert_eq!(function.blocks, [0..4, 4..5, 5..8]);
        let [stack, address, store, switch, call, phi, load, _] = &function.instructions[..] else {
            panic!("{function:?}")
        };
        assert_eq!(module.types.size(stack.element), 10 * (4 + 12 + 4));
        assert_eq!(address.operands, [Parameter(0), Int(0), Int(1), Parameter(1)]);
        assert_eq!(store.operands, [Constant("<float 1.0, float 2.0>"), Global("@table")]);
        assert_eq!((store.ty.bits(), store.align, store.is_volatile), (64, 8, true));
        assert_eq!((&switch.targets[..], switch.location), (&[1, 2][..], Some(9)));
        assert_eq!((call.callee, &call.targets[..]), (Some("expf"), &[2, 1][..]));
        assert_eq!(call.operands, [Constant("-0.5"), Result(1)]);
        assert_eq!((&phi.operands[..], &phi.targets[..]), (&[Int(-1), Result(6)][..], &[0, 1][..]));
        assert_eq!(function.origin(load.operands[0]), Origin::Stack(0));
        assert_eq!(function.origin(Result(1)), Origin::Unaliased(0));
    }
}
