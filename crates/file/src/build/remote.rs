//! `[remote_buffers]`.

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{Init, Tensor};

use super::Builder;
use super::keys::read_type;
use crate::errors::{Read, join};
use crate::language::Number;
use crate::tree::Entry;

impl<'a> Builder<'a> {
    pub(super) fn declare_remote(&mut self, entry: &'a Entry) -> Read<()> {
        let (name, node) = (&*entry.key, &entry.value);
        if self.names.tensors.contains_key(name) {
            return Err(entry.blame_key(shared_name(name)));
        }
        node.table("a remote buffer", &["type", "shape", "rows", "init"], |table| {
            let (dtype, scope) = (table.need("type").and_then(read_type), self.names.scope());
            let shape = table.need("shape").and_then(|node| scope.read_list(node, Number::count));
            let rows = table.maybe("rows", |node| scope.read(node, Number::count));
            let (dtype, shape, rows) = join!(dtype, shape, rows)?;
            node.check(self.graph.remote_buffer(name, dtype, &shape, rows.unwrap_or(1)))?;
            let whole = self.holder(name).expect("it was just added");
            table.get("init").map_or(Ok(()), |init| self.init(name, &whole, init))
        })
    }

    /// What initial values of this name are for: a tensor, or a stand-in for all the rows of a
    /// remote buffer.
    pub(super) fn holder(&self, name: &str) -> Option<Tensor> {
        let Some(place) = self.graph.remote_place(name) else {
            return self.names.tensors.get(name)?.clone();
        };
        let buffer = &self.graph.remote_buffers()[place];
        Some(Tensor::placeholder(buffer.dtype, &buffer.shape_of(buffer.rows)))
    }

    /// Gives values to the [`Builder::holder`] of `name`.
    pub(super) fn set_init(&mut self, name: &str, holder: &Tensor, init: Init) -> Result<()> {
        match self.graph.remote_place(name) {
            Some(_) => self.graph.init_remote(name, init),
            None => self.graph.init(holder, init),
        }
    }
}

/// An input of that name could be for either.
pub(super) fn shared_name(name: &str) -> ipusim_diagnostic::Diagnostic {
    diagnostic!(BadValue, "a tensor and a remote buffer are both called `{name}`")
}
