//! A vertex as its codelet sees it while it runs.
#![allow(unsafe_code)]

use std::ops::Deref;

use crate::{
    Codelet, Element, Fault, FieldId, Inspection, Kind, Role, Rounding, Shape, Signature, Vector,
    VectorMut, Worker,
};

/// The fields of a running vertex. It has the methods of its [`Shape`] too.
pub struct Vertex<'a> {
    signature: &'a Signature,
    shape: Shape<'a>,
    /// One for each run of the shape.
    pub(crate) pointers: &'a [*mut u8],
    pub(crate) rounding: Rounding,
    pub(crate) worker: u64,
    pub(crate) expects_non_finite: bool,
    inspection: Option<&'a mut Inspection>,
}

/// What a vertex reports besides its outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// A finite result was past f16's range.
    pub overflowed: bool,
    /// Infinities or NaNs in the outputs are meant.
    pub expects_non_finite: bool,
}

impl<'a> Vertex<'a> {
    /// A vertex whose runs start at `pointers`.
    ///
    /// # Safety
    /// For `'a`, each pointer must be valid for the bytes of its run in `shape`, which must be
    /// initialised. A run that `signature` lets be written must overlap no other run, and nothing
    /// else may use it; nothing may write the others.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn from_raw(
        signature: &'a Signature,
        shape: Shape<'a>,
        pointers: &'a [*mut u8],
        rounding: Rounding,
    ) -> Self {
        Self {
            signature,
            shape,
            pointers,
            rounding,
            worker: 0,
            expects_non_finite: false,
            inspection: None,
        }
    }

    /// Runs `codelet`: once, or once for each worker if its kind says so.
    #[doc(hidden)]
    pub fn run(self, codelet: &dyn Codelet) -> Result<Outcome, Fault> {
        self.run_inspected(codelet, None, |_| ())
    }

    /// The same, with a look at the outputs after each worker's turn.
    #[doc(hidden)]
    #[inline]
    pub fn run_inspected(
        mut self,
        codelet: &dyn Codelet,
        inspection: Option<&'a mut Inspection>,
        mut after_worker: impl FnMut(u64),
    ) -> Result<Outcome, Fault> {
        self.inspection = inspection;
        for worker in 0..self.turns() {
            self.worker = worker;
            codelet.compute(&mut self)?;
            after_worker(worker);
        }
        Ok(Outcome {
            overflowed: self.rounding.overflowed(),
            expects_non_finite: self.expects_non_finite,
        })
    }

    /// The worker that is running, from 0, in a multi-worker vertex.
    pub fn worker(&self) -> u64 {
        self.worker
    }

    /// Run `index` of an input field.
    ///
    /// # Panics
    /// If the field is not an input or has no such run.
    #[inline]
    pub fn input(&self, field: FieldId, index: usize) -> Vector<'a> {
        assert!(self.role(field) == Role::Input, "`{}` is not an input", self.name(field));
        let run = self.run_index(field, index);
        let dtype = self.shape.extents[run].dtype;
        // SAFETY: `from_raw` promises that the run is valid, and that nothing writes an input.
        let bytes = unsafe { std::slice::from_raw_parts(self.pointers[run], self.bytes(run)) };
        Vector::from_bytes(dtype, bytes)
    }

    /// The runs of an input field.
    pub fn inputs(&self, field: FieldId) -> impl ExactSizeIterator<Item = Vector<'a>> + Clone {
        (0..self.count(field)).map(move |index| self.input(field, index))
    }

    /// Run `index` of an output or in-out field.
    ///
    /// # Panics
    /// If the field is neither, or has no such run.
    #[inline]
    pub fn output(&mut self, field: FieldId, index: usize) -> VectorMut<'_> {
        let ([output], _) = self.outputs([(field, index)]);
        output
    }

    /// Several different runs of output or in-out fields at once, and the way to round into them.
    ///
    /// # Panics
    /// As [`Vertex::output`] does, or if a run is asked for twice.
    pub fn outputs<const N: usize>(
        &mut self,
        runs: [(FieldId, usize); N],
    ) -> ([VectorMut<'_>; N], &mut Rounding) {
        let runs = runs.map(|(field, index)| {
            assert!(self.role(field).writes(), "`{}` is not an output", self.name(field));
            self.run_index(field, index)
        });
        assert!((0..N).all(|i| !runs[..i].contains(&runs[i])), "a run is borrowed twice");
        let outputs = runs.map(|run| {
            // SAFETY: `from_raw` promises that the run is valid and overlaps no other. The runs
            // differ, and the borrow of `self` stops their being handed out again.
            let bytes =
                unsafe { std::slice::from_raw_parts_mut(self.pointers[run], self.bytes(run)) };
            VectorMut::from_bytes(self.shape.extents[run].dtype, bytes)
        });
        (outputs, &mut self.rounding)
    }

    /// How this tile rounds to f16.
    pub fn rounding(&mut self) -> &mut Rounding {
        &mut self.rounding
    }

    /// Says that infinities or NaNs in the outputs are meant, and deserve no `overflow` warning.
    pub fn expect_non_finite(&mut self) {
        self.expects_non_finite = true;
    }

    /// How many times `compute` is called.
    #[doc(hidden)]
    pub fn turns(&self) -> u64 {
        if self.signature.kind == Kind::MultiWorker { self.workers() } else { 1 }
    }

    /// What replay asks of a checked codelet.
    #[doc(hidden)]
    pub fn inspection(&mut self) -> Option<&mut Inspection> {
        self.inspection.as_deref_mut()
    }

    /// Every field at once, and the worker.
    #[doc(hidden)]
    #[inline]
    pub fn split(&mut self) -> (Binder<'_>, Worker<'_>) {
        let (id, count) = (self.worker as usize, self.turns() as usize);
        let Self { signature, shape, pointers, .. } = *self;
        let binder = Binder { signature, shape, pointers, next: FieldId(0) };
        (binder, Worker { id, count, rounding: &mut self.rounding })
    }

    #[inline]
    fn role(&self, field: FieldId) -> Role {
        self.signature.fields[usize::from(field.0)].role
    }

    fn name(&self, field: FieldId) -> &str {
        &self.signature.fields[usize::from(field.0)].name
    }

    #[inline]
    fn run_index(&self, field: FieldId, index: usize) -> usize {
        let range = self.shape.range(field);
        assert!(index < range.count as usize, "`{}` has no run {index}", self.name(field));
        range.start as usize + index
    }

    #[inline]
    fn bytes(&self, run: usize) -> usize {
        let extent = self.shape.extents[run];
        (extent.len * extent.dtype.size()) as usize
    }
}

impl<'a> Deref for Vertex<'a> {
    type Target = Shape<'a>;

    fn deref(&self) -> &Shape<'a> {
        &self.shape
    }
}

/// Hands out each field of a vertex once, in order. A method panics if the next field has another
/// role or type than it is for.
pub struct Binder<'a> {
    signature: &'a Signature,
    shape: Shape<'a>,
    pointers: &'a [*mut u8],
    next: FieldId,
}

impl<'a> Binder<'a> {
    /// The words of the next field.
    #[inline]
    pub fn state(&mut self) -> &'a [u32] {
        let field = self.take(|role| role == Role::State);
        self.shape.table(field)
    }

    /// The runs of the next field.
    pub fn inputs<T: Element>(&mut self) -> impl Iterator<Item = &'a [T]> {
        self.runs(|role| role == Role::Input).map(|(dtype, bytes)| {
            // SAFETY: as in `Vertex::input`.
            Vector::from_bytes(dtype, unsafe { &*bytes }).as_slice()
        })
    }

    /// The runs of the next field.
    pub fn outputs<T: Element>(&mut self) -> impl Iterator<Item = &'a mut [T]> {
        self.runs(Role::writes).map(|(dtype, bytes)| {
            // SAFETY: as in `Vertex::outputs`: the vertex is borrowed, and no field comes twice.
            VectorMut::from_bytes(dtype, unsafe { &mut *bytes }).into_slice()
        })
    }

    #[inline]
    fn runs(&mut self, fits: fn(Role) -> bool) -> impl Iterator<Item = (crate::DType, *mut [u8])> {
        let field = self.take(fits);
        let pointers = &self.pointers[self.shape.range(field).indices()];
        self.shape.extents(field).iter().zip(pointers).map(|(extent, &start)| {
            let bytes = (extent.len * extent.dtype.size()) as usize;
            (extent.dtype, std::ptr::slice_from_raw_parts_mut(start, bytes))
        })
    }

    #[inline]
    fn take(&mut self, fits: fn(Role) -> bool) -> FieldId {
        let field = self.next;
        assert!(fits(self.signature.fields[usize::from(field.0)].role));
        self.next.0 = field.0.strict_add(1);
        field
    }
}
