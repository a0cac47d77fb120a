//! The graph and its tensors.

use std::sync::Arc;

use ipusim_diagnostic::{Diagnostic, Diagnostics, Result, Span, diagnostic};
use ipusim_machine::Machine;
use ipusim_region::{Layout, TensorId, TileId, checked_len};
use ipusim_vertex::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::mapping::Mapping;
use crate::recipe::StoredSet;
use crate::reuse::Records;
use crate::{FunctionId, Init, Program, Stream, Tensor};

/// A stored tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorDef {
    /// What messages call it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each dimension.
    pub shape: Vec<u64>,
    /// What it holds when a run starts.
    pub init: Option<Init>,
    /// Whether writes are forbidden.
    pub constant: bool,
    /// Where a file declares it.
    pub origin: Option<Span>,
    pub(crate) mapping: Mapping,
    /// The tensors whose `map` waits for this one's layout.
    pub(crate) followers: Vec<TensorId>,
}

impl TensorDef {
    /// Where its elements are, once that is settled.
    pub fn layout(&self) -> Option<&Arc<Layout>> {
        match &self.mapping {
            Mapping::Settled(layout) => Some(layout),
            _ => None,
        }
    }

    /// The element at a row-major index, as in `x[1, 0]`.
    pub fn element_name(&self, mut index: u64) -> String {
        let coordinate = |&len: &u64| (index % len.max(1), index /= len.max(1)).0.to_string();
        let mut coordinates: Vec<String> = self.shape.iter().rev().map(coordinate).collect();
        coordinates.reverse();
        if coordinates.is_empty() {
            self.name.clone()
        } else {
            format!("{}[{}]", self.name, coordinates.join(", "))
        }
    }
}

/// A result of the program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// The name that it is shown and saved under.
    pub name: String,
    /// Its elements.
    pub tensor: Tensor,
    /// Where a file asks for it.
    pub origin: Option<Span>,
}

/// A program for a machine, with the tensors and compute sets that it uses.
#[derive(Debug)]
pub struct Graph {
    machine: Machine,
    replicas: Option<u32>,
    pub(crate) tensors: Vec<TensorDef>,
    pub(crate) compute_sets: Vec<StoredSet>,
    pub(crate) vertex_count: usize,
    pub(crate) step_count: u32,
    pub(crate) records: Records,
    pub(crate) functions: Vec<Program>,
    pub(crate) streams: Vec<Stream>,
    /// By name, and whether it is incoming.
    pub(crate) stream_places: FxHashMap<(String, bool), usize>,
    /// The main program, then the blocks being built inside it.
    pub(crate) open_blocks: Vec<Program>,
    outputs: Vec<Output>,
    output_names: FxHashSet<String>,
    warnings: Diagnostics,
    scope: String,
    pub(crate) origin: Option<Span>,
}

impl Graph {
    /// An empty graph over all of `machine`.
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            replicas: None,
            tensors: Vec::new(),
            compute_sets: Vec::new(),
            vertex_count: 0,
            step_count: 0,
            records: Records::default(),
            functions: Vec::new(),
            streams: Vec::new(),
            stream_places: FxHashMap::default(),
            open_blocks: vec![Program::default()],
            outputs: Vec::new(),
            output_names: FxHashSet::default(),
            warnings: Diagnostics::default(),
            scope: String::new(),
            origin: None,
        }
    }

    /// An empty graph that runs on each of `replicas` equal shares of `machine`'s IPUs.
    pub fn replicated(machine: Machine, replicas: u32) -> Result<Self> {
        let (name, ipus) = (machine.name(), machine.ipus());
        if replicas == 0 {
            return Err(diagnostic!(BadValue, "there must be at least one replica"));
        }
        if !ipus.is_multiple_of(replicas) {
            let fault = if ipus < replicas { "too few for" } else { "not shared equally by" };
            return Err(diagnostic!(BadValue, "`{name}` has {ipus} IPU(s): {fault} {replicas} replicas")
                .with_help(format!("add `--set ipus={replicas}`, or pick a pod with `--machine pod4`, `pod16` or `pod64`")));
        }
        Ok(Self { replicas: Some(replicas), ..Self::new(machine) })
    }

    /// The machine.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The number of replicas: 1 unless the graph is replicated.
    pub fn replicas(&self) -> u32 {
        self.replicas.unwrap_or(1)
    }

    /// The leading dimension that values have on the host, if the graph is replicated.
    #[doc(hidden)]
    pub fn replica_dim(&self) -> Option<u32> {
        self.replicas
    }

    /// The tiles of one replica.
    pub fn num_tiles(&self) -> u32 {
        self.machine.ipus() / self.replicas() * self.machine.tiles_per_ipu()
    }

    /// The tile with this number, if there is one.
    pub fn tile(&self, number: i64) -> Result<TileId> {
        check_tile(number, self.num_tiles())
    }

    /// Adds a tensor with no mapping and no values.
    pub fn tensor(
        &mut self,
        name: impl Into<String>,
        dtype: DType,
        shape: &[u64],
    ) -> Result<Tensor> {
        checked_len(shape)?;
        self.tensors.push(TensorDef {
            name: name.into(),
            dtype,
            shape: shape.to_vec(),
            init: None,
            constant: false,
            origin: self.origin.clone(),
            mapping: Mapping::Open,
            followers: Vec::new(),
        });
        Ok(self.whole(TensorId(self.tensors.len() as u32 - 1)))
    }

    /// Gives a tensor its values at the start of a run, in place of any that it had.
    pub fn init(&mut self, tensor: &Tensor, init: Init) -> Result<()> {
        let id = self.id_of(tensor, "initial values")?;
        init.check(tensor.dtype(), tensor.shape(), self.replicas)?;
        self.tensors[id.index()].init = Some(init);
        Ok(())
    }

    /// Forbids writes to a tensor from here on, and keeps it in memory throughout.
    pub fn make_constant(&mut self, tensor: &Tensor) -> Result<()> {
        let id = self.id_of(tensor, "`constant`")?;
        self.tensors[id.index()].constant = true;
        Ok(())
    }

    /// Asks for the values that `tensor` has at the end of a run.
    pub fn output(&mut self, name: impl Into<String>, tensor: &Tensor) -> Result<()> {
        let name = name.into();
        if !self.output_names.insert(name.clone()) {
            return Err(diagnostic!(BadValue, "there are two outputs called `{name}`"));
        }
        self.outputs.push(Output { name, tensor: tensor.clone(), origin: self.origin.clone() });
        Ok(())
    }

    /// Builds steps whose labels start with `name`, under the names already in force.
    pub fn named<T>(&mut self, name: &str, build: impl FnOnce(&mut Self) -> T) -> T {
        let inner = self.label(name);
        let outer = std::mem::replace(&mut self.scope, inner);
        let built = build(self);
        self.scope = outer;
        built
    }

    /// `name` under the names in force, as in `stats/reduce/name`. Either part may be empty.
    #[doc(hidden)]
    pub fn label(&self, name: &str) -> String {
        let separator = if self.scope.is_empty() || name.is_empty() { "" } else { "/" };
        format!("{}{separator}{name}", self.scope)
    }

    /// Sets the text that whatever is built from here on is blamed on.
    #[doc(hidden)]
    pub fn set_origin(&mut self, origin: Option<Span>) {
        self.origin = origin;
    }

    /// Records a warning about what is being built.
    #[doc(hidden)]
    pub fn warn(&mut self, warning: Diagnostic) {
        self.warnings.push(warning.at(self.origin.clone()));
    }

    /// Builds something whose errors and warnings blame keys inside `key`.
    #[doc(hidden)]
    pub fn within_key<T>(
        &mut self,
        key: &str,
        build: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let earlier = self.warnings.len();
        let built = build(self);
        self.warnings[earlier..]
            .iter_mut()
            .for_each(|warning| *warning = warning.clone().in_key(key));
        built.map_err(|error| error.in_key(key))
    }

    /// The warnings so far.
    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    /// The warnings so far, for a file's reader to place more exactly.
    #[doc(hidden)]
    pub fn warnings_mut(&mut self) -> &mut [Diagnostic] {
        &mut self.warnings
    }

    /// The stored tensors, in the order of their ids.
    #[doc(hidden)]
    pub fn tensors(&self) -> &[TensorDef] {
        &self.tensors
    }

    /// A stored tensor.
    #[doc(hidden)]
    pub fn def(&self, tensor: TensorId) -> &TensorDef {
        &self.tensors[tensor.index()]
    }

    /// All of a stored tensor.
    #[doc(hidden)]
    pub fn whole(&self, tensor: TensorId) -> Tensor {
        Tensor::whole(tensor, self.def(tensor).dtype, &self.def(tensor).shape)
    }

    /// The body of a function.
    #[doc(hidden)]
    pub fn function_body(&self, function: FunctionId) -> &Program {
        &self.functions[function.0 as usize]
    }

    /// The main program.
    #[doc(hidden)]
    pub fn program(&self) -> &Program {
        &self.open_blocks[0]
    }

    /// The host streams, in the order of their ids.
    #[doc(hidden)]
    pub fn streams(&self) -> &[Stream] {
        &self.streams
    }

    /// The results that were asked for.
    #[doc(hidden)]
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    pub(crate) fn id_of(&self, tensor: &Tensor, what: &str) -> Result<TensorId> {
        let whole = tensor.view().whole_tensor().filter(|&id| self.def(id).shape == tensor.shape());
        whole
            .ok_or_else(|| diagnostic!(BadValue, "only a whole tensor can have {what}, not a view"))
    }
}

pub(crate) fn check_tile(number: i64, tiles: u32) -> Result<TileId> {
    match u32::try_from(number) {
        Ok(tile) if tile < tiles => Ok(TileId(tile)),
        _ => Err(diagnostic!(
            BadValue,
            "there is no tile {number}: the tiles are 0 to {}",
            tiles - 1
        )),
    }
}
