//! The C interface between ipusim and a library of Rust codelets, which another compiler may have
//! built. Nothing crosses it but `repr(C)` data, and each side frees only what it allocated.
//!
//! A library exports one function, [`ENTRY`], which returns a [`Table`]. Descriptions and errors
//! come back as a series of texts through a [`Sink`].
#![allow(unsafe_code)]

mod counting;
mod export;

use std::ffi::c_void;

pub use counting::{Counters, Guard, address_of, compute};
pub use export::{Families, register, table};

use crate::{DType, Extent, Family, Fault, Field, FieldRange, Form, Kind, Role};
use crate::{Rounding, Shape, Signature, Vertex};

/// Changes whenever anything in this module changes its layout or its meaning.
pub const VERSION: u32 = 5;

/// A library has these bytes only if some code in it calls [`Worker::charge`](crate::Worker::charge).
pub const CHARGE_MARK: &str = "ipusim: this library charges cycles as it runs";

/// The name of an `extern "C" fn() -> *const Table`.
pub const ENTRY: &str = "ipusim_codelets";

/// A library's functions. One that fails says why to its sink. None unwinds.
#[repr(C)]
pub struct Table {
    /// The library's [`VERSION`]. It comes first in every version.
    pub version: u32,
    /// Describes the family with this number, if there is one.
    pub family: unsafe extern "C" fn(usize, Sink) -> bool,
    /// Makes a family's member from its arguments and describes it, or returns null.
    pub member: unsafe extern "C" fn(usize, Slice<Slice<u8>>, Sink) -> Member,
    /// Frees a member.
    pub release: unsafe extern "C" fn(Member),
    /// [`Codelet::check`](crate::Codelet::check). If that refuses, this succeeds and gives the reason.
    pub check: unsafe extern "C" fn(Member, RawShape, Sink) -> bool,
    /// [`Codelet::cycles`](crate::Codelet::cycles). With no estimate it fails and says nothing.
    pub cycles: unsafe extern "C" fn(Member, RawShape, &mut u64, Sink) -> bool,
    /// [`Codelet::compute`](crate::Codelet::compute), for one worker.
    pub compute: unsafe extern "C" fn(Member, &mut RawVertex, Sink) -> bool,
    /// The address of the function that is counted for a member, or 0 if that is not known.
    pub entry: unsafe extern "C" fn(Member) -> usize,
    /// The guards of a library that is built for counting.
    pub guards: extern "C" fn() -> Slice<Guard>,
}

/// A codelet inside a library.
pub type Member = *mut c_void;

/// A borrowed slice.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slice<T>(*const T, usize);

impl<T> Slice<T> {
    /// Borrows `items`, for as long as the call that it is passed to.
    pub fn new(items: &[T]) -> Self {
        Self(items.as_ptr(), items.len())
    }

    /// # Safety
    /// The slice that it was made from must last for `'a`.
    unsafe fn get<'a>(&self) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.0, self.1) }
    }
}

/// Takes texts from the other side.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sink {
    texts: *mut c_void,
    push: unsafe extern "C" fn(*mut c_void, Slice<u8>),
}

impl Sink {
    /// The result of `call`, and what it put into a sink.
    pub fn collect<R>(call: impl FnOnce(Self) -> R) -> (R, Vec<String>) {
        unsafe extern "C" fn push(texts: *mut c_void, text: Slice<u8>) {
            // SAFETY: `texts` is the vector below, and `put` keeps the text alive.
            let (texts, text) = unsafe { (&mut *texts.cast::<Vec<String>>(), text.get()) };
            texts.push(String::from_utf8_lossy(text).into_owned());
        }
        let mut texts = Vec::new();
        (call(Self { texts: (&raw mut texts).cast(), push }), texts)
    }

    /// # Safety
    /// The call that was given the sink must not have returned.
    unsafe fn put(self, texts: Vec<String>) {
        for text in texts {
            // SAFETY: the caller's promise.
            unsafe { (self.push)(self.texts, Slice::new(text.as_bytes())) }
        }
    }
}

/// A [`Shape`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawShape {
    fields: Slice<FieldRange>,
    extents: Slice<Extent>,
    words: Slice<u32>,
    workers: u32,
}

impl RawShape {
    /// Borrows `shape`, for as long as the call that it is passed to.
    pub fn new(shape: &Shape) -> Self {
        Self {
            fields: Slice::new(shape.fields),
            extents: Slice::new(shape.extents),
            words: Slice::new(shape.words),
            workers: shape.workers,
        }
    }

    /// # Safety
    /// The shape that it was made from must last for `'a`.
    unsafe fn get<'a>(self) -> Shape<'a> {
        // SAFETY: the caller's promise.
        unsafe { Shape::new(self.fields.get(), self.extents.get(), self.words.get(), self.workers) }
    }
}

/// A [`Vertex`].
#[repr(C)]
pub struct RawVertex {
    shape: RawShape,
    pointers: Slice<*mut u8>,
    worker: u64,
    rounding: Rounding,
    expects_non_finite: bool,
    charged: u64,
    counters: Counters,
}

impl RawVertex {
    /// Lends `vertex` to `call`, and keeps what that changes.
    pub fn lend<R>(
        vertex: &mut Vertex,
        counters: Counters,
        call: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let mut raw = Self {
            shape: RawShape::new(vertex),
            pointers: Slice::new(vertex.pointers),
            worker: vertex.worker,
            rounding: vertex.rounding.clone(),
            expects_non_finite: vertex.expects_non_finite,
            charged: 0,
            counters,
        };
        let result = call(&mut raw);
        (vertex.rounding, vertex.expects_non_finite) = (raw.rounding, raw.expects_non_finite);
        vertex.charged = raw.charged;
        result
    }
}

const KINDS: [Kind; 3] = [Kind::Worker, Kind::MultiWorker, Kind::Supervisor];
const ROLES: [Role; 4] = [Role::Input, Role::Output, Role::InOut, Role::State];
const FORMS: [Form; 3] = [Form::Scalar, Form::Vector, Form::List];

fn write_family(family: &Family) -> Vec<String> {
    let parameters = family.parameters.iter().flat_map(|(meaning, example)| [meaning, example]);
    [&family.name, &family.summary, &family.cost].into_iter().chain(parameters).cloned().collect()
}

/// The family that a library describes. `new` makes it from its name and its summary.
pub fn read_family(texts: &[String], new: impl FnOnce(&str, &str) -> Family) -> Option<Family> {
    let ([name, summary, cost], parameters) = texts.split_first_chunk()?;
    let parameters = parameters.as_chunks().0.iter();
    let family = new(name, summary).cost(cost);
    Some(parameters.fold(family, |family, [meaning, example]| family.parameter(meaning, example)))
}

fn write_signature(signature: &Signature) -> Vec<String> {
    let Signature { name, kind, code_bytes, .. } = signature;
    let fields = signature.fields.iter().flat_map(|field| {
        [
            field.name.to_string(),
            (field.role as u8).to_string(),
            (field.form as u8).to_string(),
            field.dtype.map_or("", DType::name).to_owned(),
            field.align.to_string(),
            field.optional.to_string(),
            field.default.map(|default| default.to_string()).unwrap_or_default(),
            field.doc.to_string(),
        ]
    });
    let apart = signature.apart.as_flattened().iter().map(|field| format!("{} ", field.0));
    [name.clone(), (*kind as u8).to_string(), code_bytes.to_string(), apart.collect()]
        .into_iter()
        .chain(fields)
        .collect()
}

/// The signature that a library describes.
pub fn read_signature(texts: &[String]) -> Option<Signature> {
    fn pick<T: Copy>(all: &[T], number: &str) -> Option<T> {
        all.get(number.parse::<usize>().ok()?).copied()
    }
    let ([name, kind, code_bytes, apart], fields) = texts.split_first_chunk()?;
    let fields = fields.as_chunks().0.iter().map(|texts| {
        let [name, role, form, dtype, align, optional, default, doc] = texts;
        Some(Field {
            form: pick(&FORMS, form)?,
            align: align.parse().ok()?,
            optional: optional.parse().ok()?,
            default: default.parse().ok(),
            ..Field::new(name.clone(), pick(&ROLES, role)?, DType::from_name(dtype))
                .doc(doc.clone())
        })
    });
    let fields = fields.collect::<Option<Vec<_>>>()?;
    let apart = apart.split_whitespace().map(|field| field.parse().ok().map(crate::FieldId));
    let apart = apart.collect::<Option<Vec<_>>>()?.as_chunks().0.to_vec();
    let signature = Signature::new(name, pick(&KINDS, kind)?, fields);
    Some(Signature { apart, ..signature.code_bytes(code_bytes.parse().ok()?) })
}

fn write_fault(fault: &Fault) -> Vec<String> {
    match fault {
        Fault::IndexOutOfRange { index, len } => vec![index.to_string(), len.to_string()],
        _ => vec![fault.to_string()],
    }
}

/// The fault that a library reports.
pub fn read_fault(texts: &[String]) -> Fault {
    let out_of_range = || {
        let [index, len] = texts else { return None };
        Some(Fault::IndexOutOfRange { index: index.parse().ok()?, len: len.parse().ok()? })
    };
    out_of_range().unwrap_or_else(|| Fault::Failed(texts.concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptions_cross_unchanged() {
        let fields = [
            Field::new("any", Role::InOut, None).list().optional().aligned(16).doc("Two\nlines."),
            Field::output("one", DType::Bool).scalar(),
            Field::state("eps", DType::F32).or(0.1 + 0.2),
        ];
        let signature = Signature::new("Name<f32>", Kind::Supervisor, fields).code_bytes(12);
        let signature = signature.apart(crate::FieldId(1), crate::FieldId(0));
        assert_eq!(read_signature(&write_signature(&signature)), Some(signature));
        for fault in [Fault::IndexOutOfRange { index: -1, len: 4 }, Fault::Failed("7".into())] {
            assert_eq!(read_fault(&write_fault(&fault)), fault);
        }
    }
}
