//! The library's side of the interface. Each function is safe to call as [`Table`] describes it.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};

use super::counting::{guards, lend};
use super::{Member, RawShape, RawVertex, Sink, Slice, Table, VERSION};
use super::{write_family, write_fault, write_signature};
use crate::{Codelet, Family, Signature, Vertex};

type Made = (Signature, Arc<dyn Codelet>);
type Registration = Box<dyn FnOnce() -> Vec<Family> + Send>;

static REGISTERED: Mutex<Vec<Registration>> = Mutex::new(Vec::new());

static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let sources = std::mem::take(&mut *REGISTERED.lock().expect("nothing panics with the lock"));
    sources.into_iter().flat_map(|registration| registration()).collect()
});

thread_local! {
    static LAST_PANIC: Cell<String> = const { Cell::new(String::new()) };
}

/// What a file's own `family` or `families` function may return.
pub trait Families {
    /// All of them.
    fn into_families(self) -> Vec<Family>;
}

impl Families for Family {
    fn into_families(self) -> Vec<Family> {
        vec![self]
    }
}

impl<const N: usize> Families for [Family; N] {
    fn into_families(self) -> Vec<Family> {
        self.into()
    }
}

impl Families for Vec<Family> {
    fn into_families(self) -> Vec<Family> {
        self
    }
}

fn add_registration(registration: Registration) {
    REGISTERED.lock().expect("nothing panics with the lock").push(registration);
}

/// Adds a family to those that the library exports.
pub fn register(family: fn() -> Family) {
    add_registration(Box::new(move || vec![family()]));
}

/// The table of the registered families and of `others`. The library's panics are silent from
/// here on, since they are reported as errors.
pub fn table(others: fn() -> Vec<Family>) -> &'static Table {
    add_registration(Box::new(others));
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|place| {
            let file = Path::new(place.file()).file_name().unwrap_or_default().display();
            format!(" at {file}:{}", place.line())
        });
        let message = panic.payload_as_str().unwrap_or("with no message");
        LAST_PANIC.set(format!("it panicked{}: {message}", place.unwrap_or_default()));
    }));
    &Table { version: VERSION, family, member, release, check, cycles, compute, entry, guards }
}

/// Whether `call` succeeded. If not, the sink is told why.
///
/// # Safety
/// As [`Sink::put`].
unsafe fn answer(sink: Sink, call: impl FnOnce() -> Result<Vec<String>, Vec<String>>) -> bool {
    let result = panic::catch_unwind(AssertUnwindSafe(call));
    let result = result.unwrap_or_else(|_| Err(vec![LAST_PANIC.take()]));
    let succeeded = result.is_ok();
    let (Ok(texts) | Err(texts)) = result;
    // SAFETY: the caller's promise.
    unsafe { sink.put(texts) };
    succeeded
}

unsafe extern "C" fn family(number: usize, sink: Sink) -> bool {
    // SAFETY: the sink is this call's.
    unsafe { answer(sink, || FAMILIES.get(number).map(write_family).ok_or_else(Vec::new)) }
}

unsafe extern "C" fn member(family: usize, arguments: Slice<Slice<u8>>, sink: Sink) -> Member {
    // SAFETY: the arguments are borrowed for this call.
    let arguments = unsafe { arguments.get().iter().map(|argument| argument.get()) };
    let arguments: Vec<_> = arguments.map(|text| str::from_utf8(text).unwrap_or("")).collect();
    let mut made: *mut Made = std::ptr::null_mut();
    let make = || {
        let codelet = FAMILIES[family].member(&arguments).map_err(|reason| vec![reason])?;
        let signature = codelet.signature();
        let description = write_signature(&signature);
        made = Box::into_raw(Box::new((signature, codelet)));
        Ok(description)
    };
    // SAFETY: the sink is this call's.
    unsafe { answer(sink, make) };
    made.cast()
}

unsafe extern "C" fn release(member: Member) {
    // SAFETY: `member` made it, and it is released once.
    drop(unsafe { Box::from_raw(member.cast::<Made>()) });
}

unsafe extern "C" fn check(member: Member, shape: RawShape, sink: Sink) -> bool {
    // SAFETY: the member is not yet released, and the shape and the sink are this call's.
    unsafe {
        let (_, codelet) = &*member.cast::<Made>();
        answer(sink, || Ok(codelet.check(&shape.get()).err().into_iter().collect()))
    }
}

unsafe extern "C" fn cycles(member: Member, shape: RawShape, cycles: &mut u64, sink: Sink) -> bool {
    // SAFETY: as in `check`.
    unsafe {
        let (_, codelet) = &*member.cast::<Made>();
        answer(sink, || {
            *cycles = codelet.cycles(&shape.get()).ok_or_else(Vec::new)?;
            Ok(Vec::new())
        })
    }
}

unsafe extern "C" fn compute(member: Member, raw: &mut RawVertex, sink: Sink) -> bool {
    // SAFETY: as in `check`. The runs are those of a vertex of this member, which is borrowed
    // uniquely for this call.
    unsafe {
        let (signature, codelet) = &*member.cast::<Made>();
        let (shape, pointers) = (raw.shape.get(), raw.pointers.get());
        let mut vertex = Vertex::from_raw(signature, shape, pointers, raw.rounding.clone());
        vertex.worker = raw.worker;
        let succeeded = answer(sink, || {
            let result = lend(raw.counters, codelet.entry() == 0, || codelet.compute(&mut vertex));
            result.map(|()| Vec::new()).map_err(|fault| write_fault(&fault))
        });
        raw.rounding = vertex.rounding;
        raw.expects_non_finite |= vertex.expects_non_finite;
        raw.charged = vertex.charged;
        succeeded
    }
}

unsafe extern "C" fn entry(member: Member) -> usize {
    // SAFETY: the member is not yet released.
    unsafe { &*member.cast::<Made>() }.1.entry()
}
