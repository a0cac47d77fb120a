//! Values on the host.

use std::fmt;
use std::ops::Range;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_region::checked_len;
use ipusim_vertex::{DType, Element, Elements, Vector};

/// Row-major values with a shape. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    shape: Vec<u64>,
    elements: Arc<Elements>,
}

impl Array {
    /// A copy of `values`, which must fill `shape`.
    pub fn new<T: Element>(shape: &[u64], values: &[T]) -> Result<Self> {
        Self::from_elements(shape, Elements::from_slice(values))
    }

    /// `elements`, which must fill `shape`.
    pub fn from_elements(shape: &[u64], elements: Elements) -> Result<Self> {
        let (len, given) = (checked_len(shape)?, elements.as_vector().len() as u64);
        if len != given {
            return Err(diagnostic!(
                BadShape,
                "the shape {shape:?} takes {len} values, not {given}"
            ));
        }
        Ok(Self { shape: shape.to_vec(), elements: Arc::new(elements) })
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.values().dtype()
    }

    /// The values.
    pub fn values(&self) -> Vector<'_> {
        self.elements.as_vector()
    }
}

#[doc(hidden)]
#[easy_ext::ext(ArrayDataExt)]
pub impl Array {
    /// The same elements in another shape of their number.
    fn reshaped(&self, shape: &[u64]) -> Self {
        assert_eq!(shape.iter().product::<u64>(), self.values().len() as u64);
        Self { shape: shape.to_vec(), elements: self.elements.clone() }
    }

    /// Its elements, taken as [rows, columns, …], in the order of [columns, rows, …].
    fn with_blocks_swapped(&self, [rows, columns]: [u64; 2]) -> Self {
        let from = self.values().as_bytes();
        if rows == 1 || columns == 1 || from.is_empty() {
            return self.clone();
        }
        let (rows, columns) = (rows as usize, columns as usize);
        let (block, mut swapped) = (from.len() / (rows * columns), Elements::clone(&self.elements));
        for (place, to) in swapped.as_vector_mut().into_bytes().chunks_mut(block).enumerate() {
            to.copy_from_slice(&from[(place % rows * columns + place / rows) * block..][..block]);
        }
        Self { shape: self.shape.clone(), elements: Arc::new(swapped) }
    }

    /// Whether it suits a tensor of this type and shape, on each of some `replicas`.
    fn check_for(&self, dtype: DType, shape: &[u64], replicas: Option<u32>) -> Result<()> {
        Init::Values(self.clone()).check(dtype, shape, replicas)
    }
}

/// What a tensor holds when a run starts. It stands for data that is on the tiles already, and
/// costs no cycles.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// One value everywhere.
    Fill(f64),
    /// 0, 1, 2, … in row-major order. Integers wrap round, and bools alternate.
    Iota,
    /// Uniform from the first bound up to the second, which an integer never reaches.
    Uniform(f64, f64),
    /// Normal, with a mean and a standard deviation.
    Normal(f64, f64),
    /// These values: in the tensor's shape, or with a leading dimension of replicas.
    Values(Array),
    /// Values in the tensor's type and shape, which are read as the tiles are loaded.
    #[doc(hidden)]
    Unread(Reader),
}

/// Gives the elements at some row-major indices.
#[derive(Clone)]
pub struct Reader(pub Arc<dyn Fn(Range<u64>) -> Result<Elements> + Send + Sync + RefUnwindSafe>);

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reader")
    }
}

impl PartialEq for Reader {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Init {
    /// Whether it suits a tensor of this type and shape.
    pub(crate) fn check(&self, dtype: DType, shape: &[u64], replicas: Option<u32>) -> Result<()> {
        let (least, greatest) = dtype.limits();
        match *self {
            Self::Fill(value) if !dtype.accepts(value) => {
                Err(diagnostic!(BadValue, "{value} is not a value of {dtype}"))
            }
            Self::Uniform(low, high) if !(low <= high && (high - low).is_finite()) => {
                Err(diagnostic!(
                    BadValue,
                    "`uniform` needs finite bounds in rising order, not [{low}, {high}]"
                ))
            }
            Self::Uniform(low, high)
                if !dtype.on_host().is_float() && (low < least || high > greatest + 1.0) =>
            {
                Err(diagnostic!(BadValue, "[{low}, {high}] is outside the range of {dtype}"))
            }
            Self::Normal(mean, deviation)
                if !(deviation >= 0.0 && (mean + deviation).is_finite()) =>
            {
                Err(diagnostic!(
                    BadValue,
                    "`normal` needs a finite mean and a deviation of 0 or more, not [{mean}, {deviation}]"
                ))
            }
            Self::Values(ref array)
                if array.dtype() != dtype && !(dtype.is_f8() && array.dtype().is_float()) =>
            {
                Err(diagnostic!(
                    BadType,
                    "the values are {}, but the tensor is {dtype}",
                    array.dtype()
                ))
            }
            Self::Values(ref array) => {
                let replicated = replicas.map(|replicas| [&[replicas.into()], shape].concat());
                if array.shape() == shape || Some(array.shape()) == replicated.as_deref() {
                    return Ok(());
                }
                let given = array.shape();
                let error = diagnostic!(
                    BadShape,
                    "the values have the shape {given:?}, but the tensor has {shape:?}"
                );
                Err(match replicated {
                    Some(shape) => {
                        error.with_help(format!("for values of each replica's own, give {shape:?}"))
                    }
                    None => error,
                })
            }
            _ => Ok(()),
        }
    }
}
