//! Where the values of an input or a weight come from, and their conversion to its type.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_file::{Overflow, TensorFile};
use ipusim_graph::Array;
use ipusim_vertex::{DType, Elements};

use crate::stored::Stored;
use crate::types::{Type, Word};

#[derive(Clone, Debug)]
pub struct HostValues {
    values: Values,
    /// Found when the values are read, through any clone.
    overflow: Rc<OnceCell<Overflow>>,
}

#[derive(Clone, Debug)]
pub enum Values {
    Stored(Stored),
    Array(Array),
    /// The array at a place in a tensor file.
    File(Rc<RefCell<TensorFile>>, usize),
}

impl HostValues {
    pub fn new(values: Values) -> Self {
        Self { values, overflow: Rc::default() }
    }

    pub fn stored(stored: Stored) -> Self {
        Self::new(Values::Stored(stored))
    }

    /// The model's own tensor, unless values were given in its place.
    pub fn as_stored(&self) -> Option<&Stored> {
        match &self.values {
            Values::Stored(stored) => Some(stored),
            _ => None,
        }
    }

    pub fn shape(&self) -> Result<Vec<u64>> {
        Ok(match &self.values {
            Values::Stored(stored) => stored.shape.clone(),
            Values::Array(array) => array.shape().to_vec(),
            Values::File(file, place) => file.borrow_mut().array(*place)?.shape().to_vec(),
        })
    }

    /// The values as `dtype`. Floats round to a float type; any other value must fit.
    pub fn array(&self, dtype: DType) -> Result<Array> {
        let ty = Type::Own(dtype);
        let elements = match &self.values {
            Values::File(file, place) => {
                let (array, overflow) = file.borrow_mut().array(*place)?.read(dtype)?;
                self.note(overflow);
                return Ok(array);
            }
            Values::Array(array) if array.dtype() == dtype => return Ok(array.clone()),
            Values::Stored(stored) if stored.ty == ty => stored.elements(dtype)?,
            _ => Elements::from_f64(dtype, self.words(ty)?.into_iter().map(|x| ty.number(x))),
        };
        Array::from_elements(&self.shape()?, elements)
    }

    /// The values as `ty`, likewise.
    pub fn words(&self, ty: Type) -> Result<Vec<Word>> {
        let numbers: Vec<f64> = match &self.values {
            Values::Stored(stored) if stored.ty == ty => return stored.words(),
            Values::Stored(own) => own.words()?.into_iter().map(|x| own.ty.number(x)).collect(),
            Values::Array(array) => array.values().to_f64(),
            Values::File(file, place) => file.borrow_mut().array(*place)?.read_f64()?,
        };
        if let Ok(dtype) = ty.on_device(false) {
            self.note(Overflow::find(&numbers, &self.shape()?, dtype));
        }
        let convert = |number: f64| match ty.word(number) {
            word if ty.is_float() || ty.number(word) == number => Ok(word),
            _ => Err(diagnostic!(BadValue, "it holds {number}, which does not fit {ty}")),
        };
        numbers.into_iter().map(convert).collect()
    }

    /// A value that has been read, and was past the range of the type that it was read as.
    pub fn overflow(&self) -> Option<&Overflow> {
        self.overflow.get()
    }

    fn note(&self, overflow: Option<Overflow>) {
        if let Some(overflow) = overflow {
            self.overflow.get_or_init(|| overflow);
        }
    }
}
