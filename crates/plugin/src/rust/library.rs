//! Our side of the C interface to a library of Rust codelets.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_sentry::watch;
use ipusim_vertex::abi::{self, Counters, Member, RawShape, RawVertex, Sink, Slice, Table};
use ipusim_vertex::{Codelet, Fallback, Family, Fault, Shape, Signature, Turn, Vertex};

use super::Unit;
use super::counting::Reached;
use crate::loader::Library;

/// The functions of a library, which was built from the `source` that messages name.
pub(super) fn table(library: Library, source: &str) -> Result<&'static Table> {
    // SAFETY: the entry has this type in every version, and its table starts with the version.
    unsafe {
        let table = library.get::<extern "C" fn() -> *const Table>(abi::ENTRY)?();
        let (theirs, ours) = (table.cast::<u32>().read(), abi::VERSION);
        if theirs != ours {
            return Err(diagnostic!(
                Unsupported,
                "`{source}` was built for version {theirs} of the codelet interface, not {ours}"
            ));
        }
        Ok(&*table)
    }
}

/// Every family of the library that was built from `unit`.
pub(super) fn families(table: &'static Table, unit: &Arc<Unit>) -> Result<Vec<Family>> {
    let (mut families, source) = (Vec::<Family>::new(), &*unit.name);
    loop {
        let number = families.len();
        // SAFETY: the sink is this call's.
        let (exists, texts) = ask(source, "family", |sink| unsafe { (table.family)(number, sink) });
        let new = |name: &str, summary: &str| {
            let (family, unit) = (name.to_owned(), Arc::clone(unit));
            Family::new(name, summary, move |arguments| {
                let (made, signature) = Made::new(table, (number, &family), arguments)?;
                let arguments = arguments.iter().map(|&argument| argument.to_owned()).collect();
                let (signature, unit, family) =
                    (unit.described(signature), Arc::clone(&unit), family.clone());
                let (counted, is_timed_by_counts) = Default::default();
                Ok(Arc::new(Loaded {
                    made,
                    signature,
                    unit,
                    family,
                    arguments,
                    counted,
                    is_timed_by_counts,
                }))
            })
        };
        match abi::read_family(&texts, new).filter(|_| exists) {
            Some(family) => families.push(family),
            None if texts.is_empty() => return distinct(families, source),
            None => {
                return Err(diagnostic!(
                    CodeletFailed,
                    "`{source}` failed in `family`: {}",
                    texts.concat()
                ));
            }
        }
    }
}

fn distinct(mut families: Vec<Family>, source: &str) -> Result<Vec<Family>> {
    families.sort_by(|a, b| (&a.name, &a.cost).cmp(&(&b.name, &b.cost)));
    // A `codelet!` may be listed by `families` too.
    families.dedup_by(|a, b| (&a.name, &a.cost) == (&b.name, &b.cost));
    match families.windows(2).find(|pair| pair[0].name == pair[1].name) {
        Some(pair) => Err(diagnostic!(BadValue, "`{source}` defines `{}` twice", pair[0].name)),
        None => Ok(families),
    }
}

/// Makes a call outside replay, which watches its own.
fn ask<R>(name: &str, function: &str, call: impl FnOnce(Sink) -> R) -> (R, Vec<String>) {
    let blame = |mishap| diagnostic!(CodeletFailed, "`{name}` failed in `{function}`: {mishap}");
    watch(0, &blame, || Sink::collect(call))
}

/// A codelet inside a library.
struct Made {
    table: &'static Table,
    member: Member,
}

// SAFETY: the member is a `Codelet`, and those are `Send` and `Sync`.
unsafe impl Send for Made {}
// SAFETY: as above.
unsafe impl Sync for Made {}

impl Made {
    fn new(
        table: &'static Table,
        (number, name): (usize, &str),
        arguments: &[&str],
    ) -> Result<(Self, Signature), String> {
        let arguments: Vec<_> = arguments.iter().map(|text| Slice::new(text.as_bytes())).collect();
        // SAFETY: the family exists, and the arguments outlive the call.
        let make = |sink| unsafe { (table.member)(number, Slice::new(&arguments), sink) };
        let (member, texts) = ask(name, "family", make);
        let signature = abi::read_signature(&texts).filter(|_| !member.is_null());
        signature.map(|signature| (Self { table, member }, signature)).ok_or_else(|| texts.concat())
    }

    /// Runs one worker.
    fn compute(&self, vertex: &mut Vertex, counters: Counters) -> Result<(), Fault> {
        let call = |raw: &mut _| {
            // SAFETY: the member is alive, and the vertex was made for its signature.
            Sink::collect(|sink| unsafe { (self.table.compute)(self.member, raw, sink) })
        };
        let (succeeded, texts) = RawVertex::lend(vertex, counters, call);
        if succeeded { Ok(()) } else { Err(abi::read_fault(&texts)) }
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        // SAFETY: it is released once, and not used again.
        unsafe { (self.table.release)(self.member) }
    }
}

struct Loaded {
    made: Made,
    signature: Signature,
    unit: Arc<Unit>,
    family: String,
    arguments: Vec<String>,
    /// The same codelet in the build that is counted, or why there is none.
    counted: OnceLock<Result<Counted, String>>,
    /// Whether some vertex of it has no other cycles.
    is_timed_by_counts: AtomicBool,
}

struct Counted {
    made: Made,
    reached: Reached,
    compiler: &'static str,
}

impl Loaded {
    fn estimate(&self, shape: &Shape) -> Result<u64, Vec<String>> {
        let mut cycles = 0;
        // SAFETY: the member is alive, and the shape outlives the call.
        let call = |sink| unsafe {
            (self.made.table.cycles)(self.made.member, RawShape::new(shape), &mut cycles, sink)
        };
        let (has_estimate, texts) = ask(&self.signature.name, "cycles", call);
        if has_estimate { Ok(cycles) } else { Err(texts) }
    }

    fn counted(&self) -> &Result<Counted, String> {
        self.counted.get_or_init(|| {
            let (library, name) = (self.unit.counting()?, &*self.family);
            let describe = |number| {
                // SAFETY: the sink is this call's.
                ask(name, "family", |sink| unsafe { (library.table.family)(number, sink) })
            };
            let mut families = (0..).map(describe).take_while(|&(exists, _)| exists);
            let number = families.position(|(_, texts)| texts[0] == name);
            let arguments = Vec::from_iter(self.arguments.iter().map(String::as_str));
            let made = number
                .map(|number| Made::new(library.table, (number, name), &arguments))
                .transpose()?;
            // The sources may have changed between the two builds, and a vertex must fit both.
            let (made, _) = made
                .filter(|(_, signature)| self.unit.described(signature.clone()) == self.signature)
                .ok_or("its source has changed")?;
            // SAFETY: the member is alive.
            let reached = library.reach(unsafe { (made.table.entry)(made.member) });
            Ok(Counted { made, reached, compiler: library.compiler() })
        })
    }
}

impl Codelet for Loaded {
    fn signature(&self) -> Signature {
        self.signature.clone()
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        self.try_check(shape)?
    }

    fn try_check(&self, shape: &Shape) -> Result<Result<(), String>, String> {
        // SAFETY: as in `estimate`.
        let call =
            |sink| unsafe { (self.made.table.check)(self.made.member, RawShape::new(shape), sink) };
        let (answered, mut texts) = ask(&self.signature.name, "check", call);
        if answered { Ok(texts.pop().map_or(Ok(()), Err)) } else { Err(texts.concat()) }
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        self.estimate(shape).ok()
    }

    fn fallback(&self, shape: &Shape) -> Fallback {
        match self.estimate(shape) {
            Err(texts) if !texts.is_empty() => Fallback::Failed(texts.concat()),
            estimate => {
                self.is_timed_by_counts.fetch_or(estimate.is_err(), Ordering::Relaxed);
                match self.counted() {
                    Ok(counted) => Fallback::Counted(counted.compiler.to_owned()),
                    Err(reason) => Fallback::Advice(format!(
                        "it cannot be counted ({reason}), so give it `fn cycles`"
                    )),
                }
            }
        }
    }

    fn charges(&self) -> Option<bool> {
        Some(
            self.unit.charges
                && self.counted().as_ref().map_or(true, |counted| counted.reached.charges),
        )
    }

    fn stack_bytes(&self) -> u64 {
        // Memory must not depend on whether it has been counted for an explanation.
        let counted =
            self.counted.get().filter(|_| self.is_timed_by_counts.load(Ordering::Relaxed));
        counted
            .and_then(|counted| counted.as_ref().ok())
            .map_or(0, |counted| counted.reached.stack_bytes)
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        self.made.compute(vertex, Counters::NONE)
    }

    fn run_workers(&self, vertex: &mut Vertex, ended: &mut dyn FnMut(Turn)) -> Result<(), Fault> {
        let weights = vertex.inspection().filter(|x| x.wants_counts).map(|x| x.weights);
        let Some((weights, Ok(Counted { made, reached, .. }))) = weights.zip(self.counted.get())
        else {
            return vertex.run_in_turn(|vertex| self.compute(vertex), ended);
        };
        let mut all = Vec::new();
        let compute = |vertex: &mut Vertex| {
            let (result, counts) = reached.count(|counters| made.compute(vertex, counters));
            all.push(counts);
            result
        };
        vertex.run_in_turn(compute, ended)?;
        vertex.inspection().expect("it wants the counts").counts =
            Some((reached.listing(&weights), all));
        Ok(())
    }
}
