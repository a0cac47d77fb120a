//! What the host can reach of a compiled graph: its programs, and the tensors that are exposed.

use ipusim_diagnostic::{Result, diagnostic};

use crate::internal::*;
use crate::{Graph, Program, Tensor};

/// The name of the program that a graph's own steps make up.
pub const MAIN: &str = "main";

impl Graph {
    /// Adds a program that an engine can run by name. The graph's own steps are the program `main`.
    pub fn entry_point(&mut self, name: impl Into<String>, body: Program) -> Result<()> {
        let name = name.into();
        self.check_own_block(&body)?;
        if self.programs().any(|(known, _)| known == name) {
            return Err(diagnostic!(BadValue, "there are two programs called `{name}`"));
        }
        self.entry_points.push((name, body));
        Ok(())
    }

    /// Lets the host read and write `tensor` between the runs of an engine. The stored tensors
    /// under it then keep their memory throughout.
    pub fn expose(&mut self, name: impl Into<String>, tensor: &Tensor) -> Result<()> {
        let name = name.into();
        if self.exposed.contains_key(&name) {
            return Err(diagnostic!(BadValue, "two tensors are exposed as `{name}`"));
        }
        for stored in self.guarded([tensor], |graph| Ok(graph.stored_under(tensor)))? {
            self.tensors[stored.index()].is_exposed = true;
        }
        self.exposed.insert(name, tensor.clone());
        Ok(())
    }
}

#[doc(hidden)]
#[easy_ext::ext(GraphHostExt)]
pub impl Graph {
    /// `main`, and then the entry points.
    fn programs(&self) -> impl Iterator<Item = (&str, &Program)> {
        let further = self.entry_points.iter().map(|(name, body)| (&**name, body));
        [(MAIN, self.program())].into_iter().chain(further)
    }

    /// The views that are exposed, by name.
    fn exposed(&self) -> &std::collections::BTreeMap<String, Tensor> {
        &self.exposed
    }
}
