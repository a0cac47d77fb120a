//! Adds to clang's optimised IR all that a run needs and that must cost no cycles: counters, the
//! checks of indices and of alignment, and the places where workers take turns.

use std::collections::BTreeSet;
use std::fmt::Write;

use ipusim_worker::ir::{Function, Instruction, Module, Origin, Type, Value};
use ipusim_worker::{Code, Counter};

use super::crew::Meeting;

/// The functions that the headers declare and this module defines.
const SUPPLIED: [&str; 3] = ["ipusim_index", "ipusim_issue", "ipusim_issue_in_order"];
/// A tile needs no address to be a multiple of more.
const WIDEST_ALIGNMENT: u32 = 8;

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

/// The same module with every variable left for other code to use. The optimiser then keeps a
/// `static` whole, so that it is the same variable in every library that is made from one file.
pub(super) fn with_variables_kept(module: &str) -> String {
    let lines = module.split_inclusive('\n').map(|line| {
        match line.starts_with('@') && !line.starts_with("@llvm.") {
            true => line.replacen(" = internal global ", " = hidden global ", 1),
            false => line.to_owned(),
        }
    });
    lines.collect()
}

/// The new text of a module, and the functions in which workers may take turns.
pub(super) fn instrument(text: &str, module: &Module, code: &Code) -> (String, BTreeSet<String>) {
    // LLVM 15 gave up typed pointers.
    let is_opaque = text.contains("(ptr ");
    let words = if is_opaque { "ptr" } else { "i64*" };
    let mut writer = Writer { text, words, additions: Vec::new(), temporaries: 0 };
    let (mut meeting, written) = (BTreeSet::new(), written_variables(module));
    for function in &module.functions {
        let Some(routine) = code.functions.get(function.name) else { continue };
        writer.add(
            &function.instructions[0],
            format!("%ipusim.counters = call {words} @ipusim.counters()"),
        );
        routine.segments.clone().for_each(|x| writer.count(function, x, &code.segments[x].counter));
        function.instructions.iter().for_each(|own| writer.check_alignment(function, own));
        for block in &function.blocks {
            let own = function.instructions[block.clone()].iter().rev();
            let meetings = own.filter_map(|x| Some((x, meeting_at(function, x, &written)?)));
            for (later, (instruction, kind)) in meetings.enumerate() {
                let call = format!("call void @ipusim_meet(i32 {}, i32 {later})", kind as u32);
                writer.add(instruction, call);
                meeting.insert(function.name.to_owned());
            }
        }
    }
    let host = if is_opaque { "ptr" } else { "i64 (i64, i64, i64)*" };
    (writer.finish() + &support(words, host, code.segments.len()), meeting)
}

/// The variables that the module does anything with but load from.
fn written_variables<'a>(module: &Module<'a>) -> BTreeSet<&'a str> {
    let all = module.functions.iter().flat_map(|function| {
        let users = function
            .instructions
            .iter()
            .filter(|x| x.is_call() || x.address().is_some() && x.opcode != "load");
        users.flat_map(|user| &user.operands).map(|&operand| function.origin(operand))
    });
    let names =
        all.filter_map(|origin| if let Origin::Global(name) = origin { Some(name) } else { None });
    names.filter(|name| module.variables.contains(name)).collect()
}

/// How an instruction may take part in what workers tell each other.
fn meeting_at(
    function: &Function,
    instruction: &Instruction,
    written: &BTreeSet<&str>,
) -> Option<Meeting> {
    let Some(place) = instruction.address() else {
        let is_barrier = instruction.opcode == "fence"
            || instruction.is_call() && instruction.text.contains("~{memory}");
        return is_barrier.then_some(Meeting::Update);
    };
    match function.origin(instruction.operand(place)) {
        Origin::Stack(_) => None,
        _ if instruction.is_volatile && instruction.opcode == "store" => Some(Meeting::Write),
        _ if instruction.is_volatile && instruction.opcode == "load" => Some(Meeting::Read),
        _ if instruction.is_volatile => Some(Meeting::Update),
        Origin::Global(name) if written.contains(name) => Some(Meeting::Plain),
        _ => None,
    }
}

struct Writer<'a> {
    text: &'a str,
    /// The type of a pointer to counters.
    words: &'static str,
    /// Each new instruction, and where in the text it goes.
    additions: Vec<(usize, String)>,
    temporaries: usize,
}

impl Writer<'_> {
    fn add(&mut self, before: &Instruction, instruction: String) {
        self.additions.push((before.text.as_ptr().addr() - self.text.as_ptr().addr(), instruction));
    }

    /// Adds an instruction, and gives the name of its result.
    fn value(&mut self, before: &Instruction, instruction: String) -> String {
        self.temporaries += 1;
        let name = format!("%ipusim.{}", self.temporaries);
        self.add(before, format!("{name} = {instruction}"));
        name
    }

    fn count(&mut self, function: &Function, segment: usize, counter: &Counter) {
        let (before, amount) = match *counter {
            Counter::Launch => return,
            Counter::Runs { first, .. } => {
                let mut own = function.instructions[first..].iter();
                let Some(before) = own.find(|x| x.opcode != "phi") else { return };
                (before, "1".to_owned())
            }
            Counter::Words { call, accesses, .. } => {
                let call = &function.instructions[call];
                let bytes = call.spelt[2].rsplit(' ').next().unwrap_or_default();
                let padded = self.value(call, format!("add i64 {bytes}, 7"));
                let words = self.value(call, format!("lshr i64 {padded}, 3"));
                (call, self.value(call, format!("mul i64 {words}, {accesses}")))
            }
        };
        let words = self.words;
        let place = self
            .value(before, format!("getelementptr i64, {words} %ipusim.counters, i64 {segment}"));
        let old = self.value(before, format!("load i64, {words} {place}"));
        let new = self.value(before, format!("add i64 {old}, {amount}"));
        self.add(before, format!("store i64 {new}, {words} {place}"));
    }

    /// An element that is reached by its own index, and the vertex itself, are always aligned.
    fn check_alignment(&mut self, function: &Function, access: &Instruction) {
        let Some(place) = access.address().filter(|_| !access.text.contains("atomic")) else {
            return;
        };
        let (address, bytes) =
            (access.operand(place), access.align.min(access.ty.bits() / 8).min(WIDEST_ALIGNMENT));
        let index = function.maker(address).and_then(|x| {
            function.maker(*x.operands.last()?).filter(|_| x.opcode == "getelementptr")
        });
        let is_element = index.is_some_and(|index| index.callee == Some("ipusim_index"))
            && bytes < WIDEST_ALIGNMENT;
        let is_vertex = matches!(function.origin(address), Origin::Unaliased(0))
            && function.name.starts_with("ipusim_");
        if !bytes.is_power_of_two()
            || bytes < 4
            || access.ty == Type::Pointer
            || is_element
            || is_vertex
            || address == Value::Int(0)
        {
            return;
        }
        let address = self.value(access, format!("ptrtoint {} to i64", access.spelt[place]));
        let location =
            access.location.map_or(String::new(), |location| format!(", !dbg !{location}"));
        self.add(
            access,
            format!("call void @ipusim.check_alignment(i64 {address}, i64 {bytes}){location}"),
        );
    }

    fn finish(mut self) -> String {
        self.additions.sort_by_key(|&(place, _)| place);
        let (mut edited, mut done) = (String::with_capacity(2 * self.text.len()), 0);
        for (place, instruction) in &self.additions {
            edited.extend([&self.text[done..*place], instruction, "\n  "]);
            done = *place;
        }
        edited += &self.text[done..];

        let is_supplied =
            |line: &str| SUPPLIED.iter().any(|name| line.contains(&format!(" @{name}(")));
        let mut kept = String::with_capacity(edited.len());
        for line in edited.lines() {
            let _ = match line {
                _ if line.starts_with("attributes #") => writeln!(kept, "{}", without_purity(line)),
                _ if line.starts_with("declare ") && is_supplied(line) => Ok(()),
                _ => writeln!(kept, "{line}"),
            };
        }
        kept
    }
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

/// The functions that the additions call. A report is `nomerge`, so that its address tells its line.
fn support(words: &str, host: &str, counters: usize) -> String {
    let spare = match words {
        "ptr" => "@ipusim.spare".to_owned(),
        _ => format!("bitcast ([{counters} x i64]* @ipusim.spare to i64*)"),
    };
    let issue = |name: &str| {
        format!(
            "define internal i64 @{name}(i32 %price, {host} %host, i64 %a, i64 %b, i64 %c) alwaysinline {{
               %result = call i64 %host(i64 %a, i64 %b, i64 %c)
               ret i64 %result
             }}"
        )
    };
    let [_, pure, in_order] = SUPPLIED.map(issue);
    format!(
        "{pure}
        {in_order}
        @ipusim.spare = internal global [{counters} x i64] zeroinitializer
        declare {words} @ipusim_counters() nounwind
        declare void @ipusim_meet(i32, i32) nounwind
        declare void @ipusim_stray(i64, i64, i64) cold nounwind
        declare void @ipusim_misaligned(i64, i64) cold nounwind
        define internal {words} @ipusim.counters() alwaysinline {{
          %lent = call {words} @ipusim_counters()
          %is.none = icmp eq {words} %lent, null
          %counters = select i1 %is.none, {words} {spare}, {words} %lent
          ret {words} %counters
        }}
        define internal i64 @ipusim_index(i64 %index, i64 %size, i64 %tag) alwaysinline {{
          %is.inside = icmp ult i64 %index, %size
          br i1 %is.inside, label %inside, label %outside
        outside:
          notail call void @ipusim_stray(i64 %index, i64 %size, i64 %tag) nomerge
          br label %inside
        inside:
          ret i64 %index
        }}
        define internal void @ipusim.check_alignment(i64 %address, i64 %bytes) alwaysinline {{
          %rest = urem i64 %address, %bytes
          %is.aligned = icmp eq i64 %rest, 0
          br i1 %is.aligned, label %aligned, label %misaligned
        misaligned:
          notail call void @ipusim_misaligned(i64 %address, i64 %bytes) nomerge
          br label %aligned
        aligned:
          ret void
        }}\n"
    )
}
