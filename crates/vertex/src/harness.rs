//! Runs one vertex with no graph around it, for a codelet's own tests.
#![allow(unsafe_code)]

use crate::{
    Codelet, DType, Element, Elements, Extent, Fault, FieldRange, Outcome, Role, Rounding, Shape,
    Signature, Vector, Vertex,
};

/// One vertex that owns its data. Its methods panic on a field name that the codelet lacks.
pub struct Harness<'a> {
    codelet: &'a dyn Codelet,
    signature: Signature,
    runs: Vec<Vec<Elements>>,
    words: Vec<Vec<u32>>,
    rounding: Rounding,
    workers: u32,
}

impl<'a> Harness<'a> {
    /// A vertex of `codelet` with nothing connected, on a tile of six workers.
    pub fn new(codelet: &'a dyn Codelet) -> Self {
        let signature = codelet.signature();
        let words = signature.fields.iter().map(|field| Vec::from_iter(field.default_word()));
        Self {
            codelet,
            runs: vec![Vec::new(); signature.fields.len()],
            words: words.collect(),
            signature,
            rounding: Rounding::default(),
            workers: 6,
        }
    }

    /// Adds a run with these values to a field.
    #[must_use]
    pub fn vector<T: Element>(self, field: &str, values: &[T]) -> Self {
        self.elements(field, Elements::from_slice(values))
    }

    /// Adds a run of `len` zeros to a field.
    #[must_use]
    pub fn zeros(self, field: &str, len: usize) -> Self {
        let dtype = self.signature.fields[self.index(field)].dtype.unwrap_or(DType::F32);
        self.elements(field, Elements::zeros(dtype, len))
    }

    /// Adds a run to a field.
    #[must_use]
    pub fn elements(mut self, field: &str, elements: Elements) -> Self {
        let index = self.index(field);
        self.runs[index].push(elements);
        self
    }

    /// Sets a state field.
    #[must_use]
    pub fn state<T: Element>(mut self, field: &str, values: &[T]) -> Self {
        let index = self.index(field);
        self.words[index] = values.iter().map(|value| value.to_word()).collect();
        self
    }

    /// Sets how results are rounded to f16.
    #[must_use]
    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// Sets the number of workers on the tile.
    #[must_use]
    pub fn workers(self, workers: u32) -> Self {
        Self { workers, ..self }
    }

    /// The codelet's estimate.
    pub fn cycles(&self) -> Option<u64> {
        let (fields, extents, words) = self.flattened();
        self.codelet.cycles(&Shape::new(&fields, &extents, &words, self.workers))
    }

    /// Checks the vertex's shape and computes its outputs.
    pub fn run(&mut self) -> Result<Outcome, Fault> {
        let (fields, extents, words) = self.flattened();
        let shape = Shape::new(&fields, &extents, &words, self.workers);
        self.codelet.check(&shape).map_err(Fault::Failed)?;
        let mut pointers = Vec::with_capacity(extents.len());
        let runs = self.runs.iter_mut().flatten();
        pointers.extend(runs.map(|run| run.as_vector_mut().into_bytes().as_mut_ptr()));
        // SAFETY: each run is an allocation of its own, of the size that `flattened` gave, and
        // `self` stays borrowed until the vertex is gone.
        let vertex =
            unsafe { Vertex::from_raw(&self.signature, shape, &pointers, self.rounding.clone()) };
        vertex.run(self.codelet)
    }

    /// Run `index` of a field.
    pub fn get(&self, field: &str, index: usize) -> Vector<'_> {
        self.runs[self.index(field)][index].as_vector()
    }

    /// The elements of run `index` of a field.
    pub fn read<T: Element>(&self, field: &str, index: usize) -> &[T] {
        self.get(field, index).as_slice()
    }

    fn index(&self, field: &str) -> usize {
        match self.signature.field(field) {
            Some(id) => id.0.into(),
            None => panic!("{} has no field `{field}`", self.signature.name),
        }
    }

    fn flattened(&self) -> (Vec<FieldRange>, Vec<Extent>, Vec<u32>) {
        let mut extents = Vec::with_capacity(self.runs.iter().map(Vec::len).sum());
        let (mut fields, mut words) = (Vec::with_capacity(self.runs.len()), Vec::new());
        for (index, field) in self.signature.fields.iter().enumerate() {
            let (start, count) = match field.role {
                Role::State => (words.len(), self.words[index].len()),
                _ => (extents.len(), self.runs[index].len()),
            };
            fields.push(FieldRange { start: start as u32, count: count as u32 });
            words.extend(&self.words[index]);
            let runs = self.runs[index].iter().map(Elements::as_vector);
            extents.extend(runs.map(|run| Extent::new(run.len() as u64, run.dtype())));
        }
        (fields, extents, words)
    }
}
