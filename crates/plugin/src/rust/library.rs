//! Our side of the C interface to a library of Rust codelets.
#![allow(unsafe_code)]

use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_sentry::watch;
use ipusim_vertex::abi::{self, Member, RawShape, RawVertex, Sink, Slice, Table};
use ipusim_vertex::{Codelet, Fallback, Family, Fault, Shape, Signature, Vertex};

use crate::loader::Library;

/// Every family of a library, which was built from the `source` that messages name.
pub(super) fn families(library: Library, source: &str) -> Result<Vec<Family>> {
    // SAFETY: the entry has this type in every version, and its table starts with the version.
    let table: &'static Table = unsafe {
        let table = library.get::<extern "C" fn() -> *const Table>(abi::ENTRY)?();
        let (theirs, ours) = (table.cast::<u32>().read(), abi::VERSION);
        if theirs != ours {
            return Err(diagnostic!(
                Unsupported,
                "`{source}` was built for version {theirs} of the codelet interface, not {ours}"
            ));
        }
        &*table
    };
    let mut families = Vec::<Family>::new();
    loop {
        let number = families.len();
        // SAFETY: the sink is this call's.
        let (exists, texts) = ask(source, "family", |sink| unsafe { (table.family)(number, sink) });
        let new = |name: &str, summary: &str| {
            let own = name.to_owned();
            Family::new(name, summary, move |arguments| member(table, (number, &own), arguments))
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

fn member(
    table: &'static Table,
    (number, name): (usize, &str),
    arguments: &[&str],
) -> Result<Arc<dyn Codelet>, String> {
    let arguments: Vec<_> = arguments.iter().map(|text| Slice::new(text.as_bytes())).collect();
    // SAFETY: the family exists, and the arguments outlive the call.
    let make = |sink| unsafe { (table.member)(number, Slice::new(&arguments), sink) };
    let (member, texts) = ask(name, "family", make);
    match abi::read_signature(&texts).filter(|_| !member.is_null()) {
        Some(signature) => Ok(Arc::new(Loaded { table, member, signature: signature.checked() })),
        None => Err(texts.concat()),
    }
}

struct Loaded {
    table: &'static Table,
    member: Member,
    signature: Signature,
}

// SAFETY: the member is a `Codelet`, and those are `Send` and `Sync`.
unsafe impl Send for Loaded {}
// SAFETY: as above.
unsafe impl Sync for Loaded {}

impl Loaded {
    fn estimate(&self, shape: &Shape) -> Result<u64, Vec<String>> {
        let mut cycles = 0;
        // SAFETY: the member is alive, and the shape outlives the call.
        let call = |sink| unsafe {
            (self.table.cycles)(self.member, RawShape::new(shape), &mut cycles, sink)
        };
        let (has_estimate, texts) = ask(&self.signature.name, "cycles", call);
        if has_estimate { Ok(cycles) } else { Err(texts) }
    }
}

impl Codelet for Loaded {
    fn signature(&self) -> Signature {
        self.signature.clone()
    }

    fn check(&self, shape: &Shape) -> Result<(), String> {
        // SAFETY: as in `estimate`.
        let call = |sink| unsafe { (self.table.check)(self.member, RawShape::new(shape), sink) };
        let (passes, texts) = ask(&self.signature.name, "check", call);
        if passes { Ok(()) } else { Err(texts.concat()) }
    }

    fn cycles(&self, shape: &Shape) -> Option<u64> {
        self.estimate(shape).ok()
    }

    fn fallback(&self, shape: &Shape) -> Fallback {
        match self.estimate(shape) {
            Err(texts) if !texts.is_empty() => Fallback::Failed(texts.concat()),
            _ => Fallback::None,
        }
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        let call = |raw: &mut _| {
            // SAFETY: the member is alive, and the vertex was made for its signature.
            Sink::collect(|sink| unsafe { (self.table.compute)(self.member, raw, sink) })
        };
        let (succeeded, texts) = RawVertex::lend(vertex, call);
        if succeeded { Ok(()) } else { Err(abi::read_fault(&texts)) }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: it is released once, and not used again.
        unsafe { (self.table.release)(self.member) }
    }
}
