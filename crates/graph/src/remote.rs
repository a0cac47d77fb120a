//! Buffers in the memory beside the chips, which programs copy rows of.

use ipusim_diagnostic::{Result, diagnostic, unknown_name};
use ipusim_region::checked_len;
use ipusim_vertex::DType;

use crate::internal::*;
use crate::{Action, Graph, Init, OutputSource, Tensor};

/// Rows of one shape, off the chips. Each replica has its own.
#[derive(Clone, Debug)]
pub struct RemoteBuffer {
    /// What steps and the host call it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The shape of a row.
    pub shape: Vec<u64>,
    /// The number of rows.
    pub rows: u64,
    /// What a row holds until it is written.
    pub init: Option<Init>,
    /// Where it is.
    pub keeper: Keeper,
}

/// What holds a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeper {
    /// The memory beside the chips.
    Remote,
    /// The host, which streams it.
    Host,
    /// The host, whose copies are left out of the figures, as those of initial values and outputs are.
    HostForFree,
}

/// An output that the host puts together from the rows of a buffer.
#[derive(Clone, Debug)]
pub struct JoinedRows {
    /// The buffer's place in its graph's list.
    pub buffer: usize,
    /// The rows of so many replicas are joined, from the first on.
    pub replicas: u32,
    /// Each row is cut into so many equal parts. All the first parts come first, and so on.
    pub parts: u64,
    /// That of the result.
    pub shape: Vec<u64>,
}

impl RemoteBuffer {
    /// The elements in a row.
    pub fn row_len(&self) -> u64 {
        self.shape.iter().product()
    }

    /// The shape of `rows` of them.
    pub fn shape_of(&self, rows: u64) -> Vec<u64> {
        [&[rows], &self.shape[..]].concat()
    }

    /// The row that an index names. A negative one counts from the end.
    pub fn row(&self, index: i64) -> Result<u64> {
        let (name, rows) = (&self.name, self.rows);
        let row = if index < 0 { rows.checked_add_signed(index) } else { Some(index as u64) };
        row.filter(|&row| row < rows).ok_or_else(|| {
            diagnostic!(IndexOutOfRange, "there is no row {index} in `{name}`, which has {rows}")
        })
    }
}

/// An index that is known when a graph is built, or any number that are known when it runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Index {
    /// This number.
    Fixed(i64),
    /// Each of these integers.
    Tensor(Tensor),
}

impl Index {
    /// The shape of the indices, which is that of a scalar for a number.
    pub fn shape(&self) -> &[u64] {
        self.tensor().map_or(&[], Tensor::shape)
    }

    /// The integers, unless it is a number.
    pub fn tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

impl From<i64> for Index {
    fn from(index: i64) -> Self {
        Self::Fixed(index)
    }
}

impl From<&Tensor> for Index {
    fn from(indices: &Tensor) -> Self {
        Self::Tensor(indices.clone())
    }
}

/// A copy between a tensor and as many elements of a remote buffer.
#[derive(Clone, Debug)]
pub struct RemoteCopy {
    /// The buffer's place in its graph's list.
    pub buffer: usize,
    /// Its rows.
    pub rows: Index,
    /// The elements on the tiles.
    pub tensor: Tensor,
    /// Whether those are written, and not read.
    pub is_load: bool,
}

impl Graph {
    /// Adds a buffer off the chips, of `rows` rows that each have `shape`. The ops `RemoteLoad` and
    /// `RemoteStore` copy its rows, and so can an engine between runs.
    pub fn remote_buffer(
        &mut self,
        name: impl Into<String>,
        dtype: DType,
        shape: &[u64],
        rows: u64,
    ) -> Result<()> {
        let (name, shape) = (name.into(), shape.to_vec());
        if self.remote_places.contains_key(&name) {
            return Err(diagnostic!(BadValue, "there are two remote buffers called `{name}`"));
        }
        if dtype.is_f8() {
            let error = diagnostic!(BadType, "a remote buffer cannot hold 8-bit floats");
            return Err(error.in_key("type"));
        }
        let buffer = RemoteBuffer { name, dtype, shape, rows, init: None, keeper: Keeper::Remote };
        checked_len(&buffer.shape).and(checked_len(&buffer.shape_of(rows)))?;
        self.remote_places.insert(buffer.name.clone(), self.remote_buffers.len());
        self.remote_buffers.push(buffer);
        Ok(())
    }

    /// Gives a remote buffer its first values, as if it were a tensor with a leading dimension of
    /// rows. Without any, it is an error to read a row before it is written.
    pub fn init_remote(&mut self, buffer: &str, init: Init) -> Result<()> {
        let (place, replicas) = (self.find_remote(buffer)?, self.replica_dim());
        let buffer = &mut self.remote_buffers[place];
        init.check(buffer.dtype, &buffer.shape_of(buffer.rows), replicas)?;
        buffer.init = Some(init);
        Ok(())
    }
}

#[doc(hidden)]
#[easy_ext::ext(GraphRemoteExt)]
pub impl Graph {
    /// The remote buffers, in the order in which they were added.
    fn remote_buffers(&self) -> &[RemoteBuffer] {
        &self.remote_buffers
    }

    /// The place of the remote buffer of this name, if there is one.
    fn remote_place(&self, name: &str) -> Option<usize> {
        self.remote_places.get(name).copied()
    }

    /// The same, or an error.
    fn find_remote(&self, name: &str) -> Result<usize> {
        let known = self.remote_buffers.iter().map(|buffer| &*buffer.name);
        self.remote_place(name).ok_or_else(|| unknown_name("remote buffer", name, known))
    }

    /// As [`Graph::remote_buffer`], for any keeper. Gives its place.
    fn buffer(
        &mut self,
        (name, keeper): (&str, Keeper),
        dtype: DType,
        shape: &[u64],
        rows: u64,
    ) -> Result<usize> {
        self.remote_buffer(name, dtype, shape, rows)?;
        let place = self.remote_buffers.len() - 1;
        self.remote_buffers[place].keeper = keeper;
        Ok(place)
    }

    /// Asks for rows as they are at the end of a run, which the host converts to `dtype`.
    fn output_rows(&mut self, name: &str, rows: JoinedRows, dtype: DType) -> Result<()> {
        self.add_output(name.to_owned(), OutputSource::Rows(rows), dtype)
    }

    /// Drops the remote buffers after the first `count`, which no step may have used.
    fn keep_remote_buffers(&mut self, count: usize) {
        for buffer in self.remote_buffers.drain(count..) {
            self.remote_places.remove(&buffer.name);
        }
    }

    /// Adds a copy whose sizes and types agree.
    fn copy_remote(&mut self, copy: RemoteCopy) -> Result<()> {
        if copy.is_load {
            self.check_all_writable(&copy.tensor)?;
        }
        self.bind_to_scope(&copy.tensor);
        self.push("remote", Action::Remote(copy));
        Ok(())
    }
}
