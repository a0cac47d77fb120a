//! Where the values of an input or a weight come from, and their conversion to its type.

use std::cell::RefCell;
use std::rc::Rc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_file::TensorFile;
use ipusim_graph::Array;
use ipusim_vertex::{DType, Elements};

use crate::stored::Stored;
use crate::types::{Type, Word};

#[derive(Clone, Debug)]
pub enum Source {
    Stored(Stored),
    Array(Array),
    /// The array at a place in a tensor file.
    File(Rc<RefCell<TensorFile>>, usize),
}

impl Source {
    pub fn shape(&self) -> Result<Vec<u64>> {
        Ok(match self {
            Self::Stored(stored) => stored.shape.clone(),
            Self::Array(array) => array.shape().to_vec(),
            Self::File(file, place) => file.borrow_mut().array(*place)?.shape().to_vec(),
        })
    }

    /// The values as `dtype`. Floats round to a float type; any other value must fit.
    pub fn array(&self, dtype: DType) -> Result<Array> {
        let ty = Type::Own(dtype);
        let elements = match self {
            Self::File(file, place) => return file.borrow_mut().array(*place)?.read(dtype),
            Self::Array(array) if array.dtype() == dtype => return Ok(array.clone()),
            Self::Stored(stored) if stored.ty == ty => stored.elements(dtype)?,
            _ => Elements::from_f64(dtype, self.words(ty)?.into_iter().map(|x| ty.number(x))),
        };
        Array::from_elements(&self.shape()?, elements)
    }

    /// The values as `ty`, likewise.
    pub fn words(&self, ty: Type) -> Result<Vec<Word>> {
        let numbers = match self {
            Self::Stored(stored) if stored.ty == ty => return stored.words(),
            Self::Stored(own) => own.words()?.into_iter().map(|word| own.ty.number(word)).collect(),
            Self::Array(array) => array.values().to_f64(),
            Self::File(file, place) => file.borrow_mut().array(*place)?.read_f64()?,
        };
        let convert = |number: f64| match ty.word(number) {
            word if ty.is_float() || ty.number(word) == number => Ok(word),
            _ => Err(diagnostic!(BadValue, "it holds {number}, which does not fit {ty}")),
        };
        numbers.into_iter().map(convert).collect()
    }
}
