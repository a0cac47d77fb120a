//! `remote_load` and `remote_store`.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Graph, Index, RemoteCopy, Tensor};

use crate::params::params;
use crate::{Op, Out};

params! {
    /// Copies rows of a remote buffer to the tiles, in `host` cycles.
    pub struct RemoteLoad {
        /// The buffer's name.
        buffer: String,
    }
    optional {
        /// The rows: the shape of `row`, and then that of the buffer. One that exists needs only
        /// as many elements.
        out: Out = Out::NEW,
        /// A number, 0 by default; or integers of any shape, which pick rows as the program runs.
        /// A negative one counts from the end.
        row: Index = Index::Fixed(0),
    }
}

params! {
    /// Copies from the tiles to rows of a remote buffer, in `host` cycles.
    pub struct RemoteStore {
        /// As many elements as the rows have.
        input as "in": Tensor,
        /// The buffer's name.
        buffer: String,
    }
    optional {
        /// A number, 0 by default; or integers of any shape, which pick rows as the program runs.
        /// A negative one counts from the end, and a row that is named twice keeps the later values.
        row: Index = Index::Fixed(0),
    }
}

impl Op for RemoteLoad {
    const NAME: &str = "remote_load";
    type Output = Tensor;

    fn add_steps(&self, graph: &mut Graph) -> Result<Tensor> {
        let buffer = graph.find_remote(&self.buffer).map_err(|error| error.in_key("buffer"))?;
        let tensor = match self.out.existing() {
            Some(out) => out.clone(),
            None => {
                let own = &graph.remote_buffers()[buffer];
                let (dtype, shape) = (own.dtype, [self.row.shape(), &own.shape].concat());
                graph.tensor(self.out.name(graph), dtype, &shape).map_err(|x| x.in_key("out"))?
            }
        };
        copy(graph, RemoteCopy { buffer, rows: self.row.clone(), tensor, is_load: true }, "out")
    }
}

impl Op for RemoteStore {
    const NAME: &str = "remote_store";
    type Output = ();

    fn add_steps(&self, graph: &mut Graph) -> Result<()> {
        let buffer = graph.find_remote(&self.buffer).map_err(|error| error.in_key("buffer"))?;
        let (rows, tensor) = (self.row.clone(), self.input.clone());
        copy(graph, RemoteCopy { buffer, rows, tensor, is_load: false }, "in").map(drop)
    }
}

/// `key` is that of the tensor, which is given back.
fn copy(graph: &mut Graph, copy: RemoteCopy, key: &str) -> Result<Tensor> {
    let (buffer, tensor) = (&graph.remote_buffers()[copy.buffer], copy.tensor.clone());
    match &copy.rows {
        Index::Fixed(row) => drop(buffer.row(*row).map_err(|error| error.in_key("row"))?),
        Index::Tensor(rows)
            if rows.dtype().is_float() || rows.dtype() == ipusim_vertex::DType::Bool =>
        {
            return Err(
                diagnostic!(BadType, "rows are picked by integers, not by {rows}").in_key("row")
            );
        }
        _ => {}
    }
    let (name, dtype, count) =
        (&buffer.name, buffer.dtype, copy.rows.shape().iter().product::<u64>());
    if tensor.dtype() != dtype {
        return Err(
            diagnostic!(BadType, "`{name}` holds {dtype}, not {}", tensor.dtype()).in_key(key)
        );
    }
    if Some(tensor.len()) != count.checked_mul(buffer.row_len()) {
        let shape = &buffer.shape;
        let error =
            diagnostic!(BadShape, "{tensor} is not {count} row(s) of `{name}`, each {shape:?}");
        return Err(error.in_key(key));
    }
    graph.copy_remote(copy).map(|()| tensor)
}
