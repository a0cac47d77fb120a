//! A vertex as its codelet sees it while it runs.
#![allow(unsafe_code)]

use std::ops::Deref;

use crate::{
    Codelet, Element, Extent, Fault, FieldId, Inspection, Kind, Role, Rounding, Shape, Signature,
    Turn, Vector, VectorMut, Worker,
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
    /// The worker cycles that the running worker has added to the vertex's cost.
    pub(crate) charged: u64,
    most_charged: u64,
    spread_nan: bool,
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
    /// A zero that is only padding turned a result into NaN.
    #[doc(hidden)]
    pub spread_nan: bool,
    /// The most worker cycles that any worker added to the vertex's cost.
    #[doc(hidden)]
    pub charged: u64,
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
            charged: 0,
            most_charged: 0,
            spread_nan: false,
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
        mut ended: impl FnMut(Turn),
    ) -> Result<Outcome, Fault> {
        self.inspection = inspection;
        codelet.run_workers(&mut self, &mut ended)?;
        Ok(Outcome {
            overflowed: self.rounding.overflowed(),
            expects_non_finite: self.expects_non_finite,
            spread_nan: self.spread_nan,
            charged: self.most_charged,
        })
    }

    /// Gives each worker one turn, in order, in which it does all its work.
    #[doc(hidden)]
    #[inline]
    pub fn run_in_turn(
        &mut self,
        mut compute: impl FnMut(&mut Self) -> Result<(), Fault>,
        ended: &mut dyn FnMut(Turn),
    ) -> Result<(), Fault> {
        for worker in 0..self.turns() {
            (self.worker, self.charged) = (worker, 0);
            compute(self)?;
            self.most_charged = self.most_charged.max(self.charged);
            ended(Turn { worker, waited_for: 0, signals: false });
        }
        Ok(())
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
        let Extent { dtype, scale, .. } = self.shape.extents[run];
        // SAFETY: `from_raw` promises that the run is valid, and that nothing writes an input.
        let bytes = unsafe { std::slice::from_raw_parts(self.pointers[run], self.bytes(run)) };
        Vector::from_bytes(dtype, bytes).with_scale(scale)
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
            let Extent { dtype, scale, .. } = self.shape.extents[run];
            VectorMut::from_bytes(dtype, bytes).with_scale(scale)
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

    /// Says that a zero which is only padding turned a result into NaN.
    #[doc(hidden)]
    pub fn report_spread_nan(&mut self) {
        self.spread_nan = true;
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
        let Self { rounding, charged, expects_non_finite, .. } = self;
        (binder, Worker { id, count, rounding, charged, expects_non_finite })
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
    #[inline]
    pub fn vectors(&mut self) -> Vectors<'a> {
        Vectors(self.runs(|role| role == Role::Input))
    }

    /// The runs of the next field.
    #[inline]
    pub fn vectors_mut(&mut self) -> VectorsMut<'a> {
        VectorsMut(self.runs(Role::writes))
    }

    /// The runs of the next field, each with its scale.
    pub fn inputs<T: Element>(&mut self) -> impl Iterator<Item = (&'a [T], i8)> {
        self.vectors().runs().map(|run| (run.as_slice(), run.scale()))
    }

    /// The runs of the next field, each with its scale.
    pub fn outputs<T: Element>(&mut self) -> impl Iterator<Item = (&'a mut [T], i8)> {
        self.vectors_mut().runs().map(|run| {
            let scale = run.as_vector().scale();
            (run.into_slice(), scale)
        })
    }

    /// Passes over the next field if it holds nothing, and says whether it did.
    #[inline]
    pub(crate) fn skip_if_empty(&mut self) -> bool {
        let is_empty = self.shape.count(self.next) == 0;
        if is_empty {
            self.take(|_| true);
        }
        is_empty
    }

    #[inline]
    fn runs(&mut self, fits: fn(Role) -> bool) -> RawRuns<'a> {
        let field = self.take(fits);
        let pointers = &self.pointers[self.shape.range(field).indices()];
        RawRuns { extents: self.shape.extents(field), pointers }
    }

    #[inline]
    fn take(&mut self, fits: fn(Role) -> bool) -> FieldId {
        let field = self.next;
        assert!(fits(self.signature.fields[usize::from(field.0)].role));
        self.next.0 = field.0.strict_add(1);
        field
    }
}

/// The runs of one field of a running vertex.
#[derive(Clone, Copy, Debug)]
struct RawRuns<'a> {
    extents: &'a [Extent],
    pointers: &'a [*mut u8],
}

impl RawRuns<'_> {
    #[inline]
    fn get(self, index: usize) -> (Extent, *mut [u8]) {
        let extent = self.extents[index];
        let bytes = (extent.len * extent.dtype.size()) as usize;
        (extent, std::ptr::slice_from_raw_parts_mut(self.pointers[index], bytes))
    }
}

/// The runs of a list of [`AnyType`](crate::AnyType) that is read.
#[derive(Clone, Copy, Debug)]
pub struct Vectors<'a>(RawRuns<'a>);

impl<'a> Vectors<'a> {
    /// One run.
    ///
    /// # Panics
    /// If there is no such run.
    #[inline]
    pub fn at(self, index: usize) -> Vector<'a> {
        let (Extent { dtype, scale, .. }, bytes) = self.0.get(index);
        // SAFETY: as in `Vertex::input`.
        Vector::from_bytes(dtype, unsafe { &*bytes }).with_scale(scale)
    }

    /// Each run.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Vector<'a>> + use<'a> {
        self.runs()
    }

    #[inline]
    pub(crate) fn runs(self) -> impl ExactSizeIterator<Item = Vector<'a>> {
        (0..self.0.extents.len()).map(move |index| self.at(index))
    }
}

/// The runs of a list of [`AnyType`](crate::AnyType) that is written.
#[derive(Debug)]
pub struct VectorsMut<'a>(RawRuns<'a>);

impl<'a> VectorsMut<'a> {
    /// Each run.
    #[inline]
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = VectorMut<'_>> {
        VectorsMut(self.0).runs()
    }

    #[inline]
    pub(crate) fn runs(self) -> impl ExactSizeIterator<Item = VectorMut<'a>> {
        (0..self.0.extents.len()).map(move |index| {
            let (Extent { dtype, scale, .. }, bytes) = self.0.get(index);
            // SAFETY: as in `Vertex::outputs`. A binder hands out no field twice, and this gives
            // each of its runs once while it is consumed or borrowed.
            VectorMut::from_bytes(dtype, unsafe { &mut *bytes }).with_scale(scale)
        })
    }
}
