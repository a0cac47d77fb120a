//! The graph and its tensors.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipusim_diagnostic::{Diagnostic, Diagnostics, Knob, Result, Span, diagnostic};
use ipusim_machine::Machine;
use ipusim_region::{Layout, TensorId, TileId, checked_len};
use ipusim_vertex::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::internal::*;
use crate::mapping::Mapping;
use crate::owner::Owner;
use crate::recipe::StoredSet;
use crate::reuse::Records;
use crate::scope::InForce;
use crate::{Fit, FunctionId, Init, JoinedRows, Program, RemoteBuffer, Stream, Tensor, Tiles};

/// A stored tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorDef {
    /// What messages call it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// As [`Tensor::scale`].
    pub scale: i8,
    /// The size of each dimension.
    pub shape: Vec<u64>,
    /// What it holds when a run starts.
    pub init: Option<Init>,
    /// Whether writes are forbidden.
    pub constant: bool,
    /// Whether the host may read and write it between the runs of an engine.
    pub is_exposed: bool,
    /// Where a file declares it.
    pub origin: Option<Span>,
    pub(crate) mapping: Mapping,
    /// Where it settles if no op lays it out.
    pub(crate) scope: Option<Tiles>,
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
        let coordinate = |&len: &u64| {
            let coordinate = index % len.max(1);
            index /= len.max(1);
            coordinate.to_string()
        };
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
    pub source: OutputSource,
    /// The type that the host converts them to, which is usually their own.
    #[doc(hidden)]
    pub dtype: DType,
    /// Whether they are i32 that stand for a model's int64.
    pub is_int64: bool,
    /// Where a file asks for it.
    pub origin: Option<Span>,
}

/// Where the host finds an output.
#[derive(Clone, Debug)]
pub enum OutputSource {
    /// On the tiles of each replica.
    Tensor(Tensor),
    /// In a buffer off the chips.
    Rows(JoinedRows),
}

/// A program for a machine, with the tensors and compute sets that it uses.
#[derive(Debug)]
pub struct Graph {
    pub(crate) id: Owner,
    /// An error that no method has been able to return yet, or after which none may build.
    pub(crate) mistake: Option<Diagnostic>,
    machine: Machine,
    replicas: Option<u32>,
    /// Those of one replica.
    ipus: u32,
    pub(crate) in_force: InForce,
    /// The op that is being built, or the outermost of them.
    pub(crate) layer: Option<Arc<crate::Layer>>,
    pub(crate) tensors: Vec<TensorDef>,
    pub(crate) compute_sets: Vec<StoredSet>,
    pub(crate) vertex_count: usize,
    pub(crate) step_count: u32,
    pub(crate) records: Records,
    /// The tensors that some step names, each with that step's op and key.
    foretold: FxHashSet<(TensorId, &'static str, &'static str)>,
    pub(crate) fit: Fit,
    pub(crate) notes: crate::fit::Notes,
    pub(crate) functions: Vec<Program>,
    pub(crate) entry_points: Vec<(String, Program)>,
    pub(crate) exposed: BTreeMap<String, Tensor>,
    pub(crate) streams: Vec<Stream>,
    /// By name, and whether it is incoming.
    pub(crate) stream_places: FxHashMap<(String, bool), usize>,
    pub(crate) remote_buffers: Vec<RemoteBuffer>,
    pub(crate) remote_places: FxHashMap<String, usize>,
    /// The main program, then the blocks being built inside it.
    pub(crate) open_blocks: Vec<Program>,
    /// The ends of the copies that had an unmapped one, which a later op may yet lay out.
    pub(crate) open_copies: Vec<([Tensor; 2], Option<Span>)>,
    outputs: Vec<Output>,
    output_names: FxHashSet<String>,
    warnings: Diagnostics,
    /// The names in force, as a label starts with them.
    names: String,
    pub(crate) origin: Option<Span>,
}

impl Graph {
    /// An empty graph over all of `machine`.
    pub fn new(machine: Machine) -> Self {
        Self {
            id: Owner::new(),
            mistake: None,
            ipus: machine.ipus(),
            machine,
            replicas: None,
            in_force: InForce::default(),
            layer: None,
            tensors: Vec::new(),
            compute_sets: Vec::new(),
            vertex_count: 0,
            step_count: 0,
            records: Records::default(),
            foretold: FxHashSet::default(),
            fit: Fit::default(),
            notes: Default::default(),
            functions: Vec::new(),
            entry_points: Vec::new(),
            exposed: BTreeMap::new(),
            streams: Vec::new(),
            stream_places: FxHashMap::default(),
            remote_buffers: Vec::new(),
            remote_places: FxHashMap::default(),
            open_blocks: vec![Program::default()],
            open_copies: Vec::new(),
            outputs: Vec::new(),
            output_names: FxHashSet::default(),
            warnings: Diagnostics::default(),
            names: String::new(),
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
            return Err(diagnostic!(
                BadValue,
                "`{name}` has {ipus} IPU(s): {fault} {replicas} replicas"
            )
            .advising(
                [Knob::Setting("ipus".into(), replicas.to_string()), Knob::Machine("pod4")],
                |[set, pod]| format!("add {set}, or pick a pod with {pod}, `pod16` or `pod64`"),
            ));
        }
        Ok(Self { replicas: Some(replicas), ipus: ipus / replicas, ..Self::new(machine) })
    }

    /// The machine.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The number of replicas: 1 unless the graph is replicated.
    pub fn replicas(&self) -> u32 {
        self.replicas.unwrap_or(1)
    }

    /// The tiles of one replica.
    pub fn num_tiles(&self) -> u32 {
        self.ipus * self.machine.tiles_per_ipu()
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
            scale: 0,
            shape: shape.to_vec(),
            init: None,
            constant: false,
            is_exposed: false,
            origin: self.origin.clone(),
            mapping: Mapping::Open,
            scope: self.in_force.op.or(self.in_force.asked),
            followers: Vec::new(),
        });
        Ok(self.whole(TensorId(self.tensors.len() as u32 - 1)))
    }

    /// Gives a tensor its values at the start of a run, in place of any that it had.
    pub fn init(&mut self, tensor: &Tensor, init: Init) -> Result<()> {
        let id = self.id_of(tensor, "initial values")?;
        init.check(tensor.dtype(), tensor.shape(), self.replicas)?;
        self.tensors[id.index()].init = Some(self.stored_init(tensor, init));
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
        self.output_as(name.into(), tensor, tensor.dtype())
    }

    pub(crate) fn output_as(&mut self, name: String, tensor: &Tensor, dtype: DType) -> Result<()> {
        self.check_own(tensor)?;
        self.add_output(name, OutputSource::Tensor(tensor.clone()), dtype)
    }

    pub(crate) fn add_output(
        &mut self,
        name: String,
        source: OutputSource,
        dtype: DType,
    ) -> Result<()> {
        if !self.output_names.insert(name.clone()) {
            return Err(diagnostic!(BadValue, "there are two outputs called `{name}`"));
        }
        let origin = self.origin.clone();
        self.outputs.push(Output { name, source, dtype, is_int64: false, origin });
        Ok(())
    }

    /// Builds steps whose labels start with `name`, under the names already in force.
    pub fn named<T>(&mut self, name: &str, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.enter(name);
        let built = build(self);
        self.leave(outer);
        built
    }

    /// The warnings so far.
    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    pub(crate) fn id_of(&self, tensor: &Tensor, what: &str) -> Result<TensorId> {
        self.check_own(tensor)?;
        let is_as_stored =
            |def: &TensorDef| def.shape == tensor.shape() && def.dtype == tensor.dtype();
        let whole = tensor.view().whole_tensor().filter(|&id| is_as_stored(self.def(id)));
        whole
            .ok_or_else(|| diagnostic!(BadValue, "only a whole tensor can have {what}, not a view"))
    }
}

#[doc(hidden)]
#[easy_ext::ext(GraphExt)]
pub impl Graph {
    /// The chips of one replica.
    fn ipus(&self) -> u32 {
        self.ipus
    }

    /// Keeps a graph that has no tensors yet to so many replicas of so many chips each, which are
    /// the machine's first.
    fn keep_to(&mut self, replicas: u32, ipus: u32) {
        assert!(self.tensors.is_empty() && (1..=self.machine.ipus()).contains(&(replicas * ipus)));
        (self.replicas, self.ipus) = ((replicas > 1).then_some(replicas), ipus);
    }

    /// The shape that an output has on the host.
    fn output_shape(&self, output: &Output) -> Vec<u64> {
        match &output.source {
            OutputSource::Tensor(tensor) => self.host_shape(tensor.shape()),
            OutputSource::Rows(rows) => rows.shape.clone(),
        }
    }

    /// The leading dimension that values have on the host, if the graph is replicated.
    fn replica_dim(&self) -> Option<u32> {
        self.replicas
    }

    /// The shape on the host of values that have `shape` on each replica.
    fn host_shape(&self, shape: &[u64]) -> Vec<u64> {
        self.replicas.map(u64::from).iter().chain(shape).copied().collect()
    }

    /// Says that the i32 of an output stand for int64.
    fn mark_int64(&mut self, output: &str) {
        self.outputs.iter_mut().filter(|x| x.name == output).for_each(|x| x.is_int64 = true);
    }

    /// Says that some step of `op`, which may be yet to come, has `tensor` under `key`. Ops that
    /// share a tensor can then agree on a plan.
    fn foretell(&mut self, tensor: TensorId, op: &'static str, key: &'static str) {
        self.foretold.insert((tensor, op, key));
    }

    /// Whether [`Graph::foretell`] was told so.
    fn is_foretold(&self, tensor: TensorId, op: &'static str, key: &'static str) -> bool {
        self.foretold.contains(&(tensor, op, key))
    }

    /// `name` under the names in force, as in `stats/reduce/name`. Either part may be empty.
    fn label(&self, name: &str) -> String {
        let separator = if self.names.is_empty() || name.is_empty() { "" } else { "/" };
        format!("{}{separator}{name}", self.names)
    }

    /// Puts `name` in force, as [`Graph::named`] does. Gives what `leave` needs.
    fn enter(&mut self, name: &str) -> String {
        let inner = self.label(name);
        std::mem::replace(&mut self.names, inner)
    }

    /// Goes back to the names that were in force.
    fn leave(&mut self, outer: String) {
        self.names = outer;
    }

    /// Sets the text that whatever is built from here on is blamed on.
    fn set_origin(&mut self, origin: Option<Span>) {
        self.origin = origin;
    }

    /// Records a warning about what is being built.
    fn warn(&mut self, warning: Diagnostic) {
        self.warnings.push(warning.at(self.origin.clone()));
    }

    /// Builds something whose errors and warnings blame keys inside `key`.
    fn within_key<T>(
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

    /// The warnings so far, for a file's reader to place more exactly.
    fn warnings_mut(&mut self) -> &mut [Diagnostic] {
        &mut self.warnings
    }

    /// The stored tensors, in the order of their ids.
    fn tensors(&self) -> &[TensorDef] {
        &self.tensors
    }

    /// A stored tensor.
    fn def(&self, tensor: TensorId) -> &TensorDef {
        &self.tensors[tensor.index()]
    }

    /// All of a stored tensor.
    fn whole(&self, tensor: TensorId) -> Tensor {
        let def = self.def(tensor);
        let mut whole = Tensor::whole(self.id, tensor, def.dtype, &def.shape);
        whole.scale = def.scale;
        whole
    }

    /// The body of a function.
    fn function_body(&self, function: FunctionId) -> &Program {
        &self.functions[function.index as usize]
    }

    /// The main program.
    fn program(&self) -> &Program {
        &self.open_blocks[0]
    }

    /// The host streams, in the order of their ids.
    fn streams(&self) -> &[Stream] {
        &self.streams
    }

    /// The results that were asked for.
    fn outputs(&self) -> &[Output] {
        &self.outputs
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
