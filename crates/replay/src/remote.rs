//! The rows of remote buffers. Only those that were written take any of the host's memory.

use std::collections::hash_map::Entry;
use std::ops::Range;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Array, Index, Init, JoinedRows, RemoteBuffer, RemoteCopy};
use ipusim_machine::Bytes;
use rustc_hash::FxHashMap;

use crate::Replay;
use crate::host::Budget;
use crate::initial::{generate, random_stream};

/// What the host needs to find a row again.
const BYTES_FOR_A_ROW: Bytes = Bytes(64);
const ROWS: &str = "the rows of remote buffers";

/// By buffer, replica and row.
pub(crate) type WrittenRows = FxHashMap<(usize, u32, u64), Box<[u8]>>;

impl Replay {
    /// Consecutive rows of one replica's buffer.
    pub fn read_remote(&self, name: &str, replica: u32, rows: Range<u64>) -> Result<Array> {
        let place = self.host_rows(name, replica, &rows)?;
        self.read_rows((place, replica), rows.end - rows.start, rows)
    }

    /// Sets one row, or with a further leading dimension as many from `row` on.
    pub fn write_remote(
        &mut self,
        name: &str,
        replica: u32,
        row: u64,
        values: &Array,
    ) -> Result<()> {
        let buffer = self.buffer(self.schedule.graph().find_remote(name)?);
        let (dtype, shape) = (buffer.dtype, &buffer.shape);
        if values.dtype() != dtype {
            return Err(diagnostic!(BadType, "`{name}` holds {dtype}, not {}", values.dtype()));
        }
        let count = match values.shape().strip_suffix(&shape[..]) {
            Some([]) => 1,
            Some(&[count]) => count,
            _ => {
                let given = values.shape();
                let error = diagnostic!(BadShape, "a row of `{name}` is {shape:?}, not {given:?}");
                return Err(error.with_help("give that shape, or one more dimension for several"));
            }
        };
        let rows = row..row.saturating_add(count);
        let place = self.host_rows(name, replica, &rows)?;
        self.write_rows((place, replica), rows, values)
    }

    pub(crate) fn copy_remote(&mut self, replica: u32, copy: &RemoteCopy) -> Result<()> {
        let indices = match &copy.rows {
            Index::Fixed(row) => vec![*row],
            picked => {
                let picked = self.fetch(replica, picked.tensor().expect("it is no number"))?;
                picked.values().to_f64().into_iter().map(|row| row as i64).collect()
            }
        };
        let rows = indices.into_iter().map(|index| self.buffer(copy.buffer).row(index));
        let (rows, owner) = (rows.collect::<Result<Vec<_>>>()?, (copy.buffer, replica));
        if !copy.is_load {
            return self.write_rows(owner, rows, &self.fetch(replica, &copy.tensor)?);
        }
        let values = self.read_rows(owner, rows.len() as u64, rows)?;
        self.arena.write(replica, &copy.tensor, values.values().as_bytes());
        Ok(())
    }

    pub(crate) fn join_rows(&self, budget: &mut Budget, joined: &JoinedRows) -> Result<Array> {
        let &JoinedRows { buffer: place, replicas, parts, ref shape } = joined;
        let RemoteBuffer { dtype, rows, .. } = *self.buffer(place);
        let mut all = budget.zeros(dtype, shape.iter().product(), "the outputs")?;
        let bytes = all.as_vector_mut().into_bytes();
        let each = (bytes.len() / replicas as usize).max(1);
        for (replica, bytes) in (0..).zip(bytes.chunks_mut(each)) {
            bytes.copy_from_slice(
                self.read_rows((place, replica), rows, 0..rows)?.values().as_bytes(),
            );
        }
        Ok(Array::from_elements(shape, all)?
            .with_blocks_swapped([u64::from(replicas) * rows, parts]))
    }

    fn buffer(&self, place: usize) -> &RemoteBuffer {
        &self.schedule.graph().remote_buffers()[place]
    }

    /// The place of a buffer, if it has what the host asks for.
    fn host_rows(&self, name: &str, replica: u32, rows: &Range<u64>) -> Result<usize> {
        let (place, replicas) = (self.schedule.graph().find_remote(name)?, self.replicas.len());
        if replica as usize >= replicas {
            return Err(diagnostic!(BadValue, "there is no replica {replica}, of {replicas}"));
        }
        let count = self.buffer(place).rows;
        if rows.start > rows.end || rows.end > count {
            return Err(diagnostic!(
                IndexOutOfRange,
                "`{name}` has {count} rows, and so not {rows:?}"
            ));
        }
        Ok(place)
    }

    fn read_rows(
        &self,
        (place, replica): (usize, u32),
        count: u64,
        rows: impl IntoIterator<Item = u64>,
    ) -> Result<Array> {
        let buffer @ RemoteBuffer { name, dtype, .. } = self.buffer(place);
        let len = buffer.row_len();
        let mut values = self.budget.clone().zeros(*dtype, count * len, ROWS)?;
        let targets = values.as_vector_mut().into_bytes();
        for (row, target) in
            rows.into_iter().zip(targets.chunks_mut((len * dtype.size()).max(1) as usize))
        {
            match (self.remote_rows.get(&(place, replica, row)), &buffer.init) {
                (Some(written), _) => target.copy_from_slice(written),
                (None, Some(Init::Values(array))) => {
                    let is_shared = array.shape().len() == 1 + buffer.shape.len();
                    let before = if is_shared { 0 } else { u64::from(replica) * buffer.rows };
                    let start = ((before + row) * len) as usize;
                    target.copy_from_slice(
                        array.values().part(start..start + len as usize).as_bytes(),
                    );
                }
                (None, Some(init)) => {
                    let random = random_stream(self.seed, name, row);
                    let made = generate(init, (*dtype, 0), row * len..(row + 1) * len, random);
                    target.copy_from_slice(made.as_vector().as_bytes());
                }
                (None, None) => {
                    let error =
                        diagnostic!(UninitialisedRead, "row {row} of `{name}` was never written");
                    return Err(error.with_help("store it first, or give the buffer an `init`"));
                }
            }
        }
        Array::from_elements(&buffer.shape_of(count), values)
    }

    fn write_rows(
        &mut self,
        (place, replica): (usize, u32),
        rows: impl IntoIterator<Item = u64>,
        values: &Array,
    ) -> Result<()> {
        let size = self.buffer(place).row_len() * values.dtype().size();
        let sources = values.values().as_bytes().chunks(size.max(1) as usize);
        for (row, source) in rows.into_iter().zip(sources) {
            match self.remote_rows.entry((place, replica, row)) {
                Entry::Occupied(mut kept) => kept.get_mut().copy_from_slice(source),
                Entry::Vacant(room) => {
                    self.budget.spend(Bytes(size) + BYTES_FOR_A_ROW, ROWS)?;
                    room.insert(source.into());
                }
            }
        }
        Ok(())
    }
}
