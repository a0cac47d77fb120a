//! What a caller chooses about a model.

mod pods;
mod training;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use ipusim_diagnostic::{Knob, Result, diagnostic};
use ipusim_file::{Attached, Input};
use ipusim_graph::{Array, Fit};
use ipusim_machine::Machine;
use ipusim_vertex::DType;

pub use training::{Optimiser, OptimiserState};

/// How an ONNX model becomes a graph.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) machine: Machine,
    pub(crate) dims: Vec<(String, u64)>,
    pub(crate) inputs: Vec<Given>,
    pub(crate) attached: Attached,
    precision: Option<DType>,
    partials: Option<DType>,
    pub(crate) available_memory: Option<f64>,
    pub(crate) host_io: bool,
    /// Unless it is said, a loss that is named and not trained on has one.
    grad: Option<bool>,
    pub(crate) loss: Option<String>,
    pub(crate) skip_values: bool,
    pub(crate) exposes_inputs: bool,
    pub(crate) reads_late: bool,
    pub(crate) unfused: bool,
    pub(crate) calibration: Calibration,
    pub(crate) spread: pods::Spread,
    pub(crate) training: training::Training,
    pub(crate) fit: Fit,
}

/// What a run in f16 tells of the products that are to be in 8-bit floats.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Calibration {
    /// Nothing, since there are no values.
    #[default]
    Unknown,
    /// The graph is to stay in f16, and have the outputs that its [`Survey`] lists.
    Sought,
    /// The values of those by name, and the products that stay in f16, by their order.
    Found { ranges: BTreeMap<String, f64>, kept: Range<usize> },
}

/// What a model has that could be in 8-bit floats.
#[derive(Debug, Default)]
pub struct Survey {
    /// The number of such products.
    pub products: usize,
    /// The further outputs of [`Options::trial`]: each is the greatest size in one of their operands.
    pub ranges: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Given {
    Array(String, Array),
    File(Input),
}

impl Options {
    /// The forward pass, in the model's own types, on a GC200.
    pub fn new() -> Self {
        Self::default()
    }

    /// The machine to build for.
    #[must_use]
    pub fn machine(self, machine: Machine) -> Self {
        Self { machine, ..self }
    }

    /// Sets a symbolic dimension. Those that are not set come from the shapes of the inputs.
    #[must_use]
    pub fn dim(mut self, name: impl Into<String>, size: u64) -> Self {
        self.dims.push((name.into(), size));
        self
    }

    /// Gives an input its values, or replaces those of a weight. They are converted to its type.
    #[must_use]
    pub fn input(mut self, name: impl Into<String>, values: Array) -> Self {
        self.inputs.push(Given::Array(name.into(), values));
        self
    }

    /// As [`Options::input`], from a `.npy`, `.npz`, `.safetensors` or `.pb` file. Without a
    /// `name`, the file's arrays go by their own.
    #[must_use]
    pub fn input_file(mut self, name: Option<&str>, path: impl Into<PathBuf>) -> Self {
        self.inputs.push(Given::File(Input { name: name.map(str::to_owned), path: path.into() }));
        self
    }

    /// Arrays that are read in place of input files.
    #[doc(hidden)]
    #[must_use]
    pub fn attached(self, attached: Attached) -> Self {
        Self { attached, ..self }
    }

    /// With f16, runs a float model in half. With an 8-bit float, the operands of its products are
    /// of that type too, at scales that suit its weights and inputs. Inputs and outputs keep their types.
    #[must_use]
    pub fn precision(self, precision: DType) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// The type of the running sums of convolutions and matmuls: f32 by default, or f16 where the
    /// operands are f16.
    #[must_use]
    pub fn partials(self, partials: DType) -> Self {
        Self { partials: Some(partials), ..self }
    }

    /// Streams the inputs from the host and the outputs back to it, and charges for that. Weights
    /// are on the tiles either way.
    #[must_use]
    pub fn host_io(self, host_io: bool) -> Self {
        Self { host_io, ..self }
    }

    /// The share of a tile that the temporaries of each convolution, matmul and lookup should fit in.
    #[must_use]
    pub fn available_memory(self, share: impl Into<Option<f64>>) -> Self {
        Self { available_memory: share.into(), ..self }
    }

    /// Adds the backward pass of the sum of all float outputs. Each float input and weight `NAME`
    /// gains an output `grad_NAME`.
    #[must_use]
    pub fn grad(self, grad: bool) -> Self {
        Self { grad: Some(grad), ..self }
    }

    /// Adds the backward pass of the sum of this output alone, or trains on that.
    #[must_use]
    pub fn loss(self, output: impl Into<String>) -> Self {
        Self { grad: None, loss: Some(output.into()), ..self }
    }

    /// Reads no weights and needs no inputs, for a graph that is only estimated or checked.
    #[must_use]
    pub fn skip_values(self, skip_values: bool) -> Self {
        Self { skip_values, ..self }
    }

    /// How this attempt differs from the first.
    #[doc(hidden)]
    #[must_use]
    pub fn fit(self, fit: Fit) -> Self {
        Self { fit, ..self }
    }

    /// Gives each element-wise node steps of its own. The values are the same.
    #[doc(hidden)]
    #[must_use]
    pub fn unfused(self) -> Self {
        Self { unfused: true, ..self }
    }

    /// Builds for an engine: the host may write the inputs later, and no step overwrites them.
    #[doc(hidden)]
    #[must_use]
    pub fn expose_inputs(self, exposes_inputs: bool) -> Self {
        Self { exposes_inputs, ..self }
    }

    /// Builds for a run that starts at once, which may read weights from the file as it loads them.
    #[doc(hidden)]
    #[must_use]
    pub fn read_late(self, reads_late: bool) -> Self {
        Self { reads_late, ..self }
    }

    /// The options of the run in f16 that must come first, if one must. An estimate has it too if it
    /// is given inputs, since those decide which products stay in f16.
    #[doc(hidden)]
    pub fn trial(&self) -> Option<Self> {
        let has_values = !self.skip_values || !self.inputs.is_empty();
        (self.precision.is_some_and(DType::is_f8) && has_values).then(|| Self {
            skip_values: false,
            exposes_inputs: false,
            calibration: Calibration::Sought,
            ..self.clone()
        })
    }

    /// Whether it builds for an estimate.
    #[doc(hidden)]
    pub fn skips_values(&self) -> bool {
        self.skip_values
    }

    /// Takes the ranges that that run has found, and leaves some products in f16.
    #[doc(hidden)]
    #[must_use]
    pub fn calibrated(self, ranges: BTreeMap<String, f64>, kept: Range<usize>) -> Self {
        Self { calibration: Calibration::Found { ranges, kept }, ..self }
    }

    /// The machine that it builds for.
    #[doc(hidden)]
    pub fn target(&self) -> &Machine {
        &self.machine
    }

    /// The choices that change the figures, under the names that snapshots keep them by.
    #[doc(hidden)]
    pub fn choices(&self) -> impl Iterator<Item = (String, String)> {
        let if_half = |dtype| (dtype == Some(DType::F16)).then(|| "f16".to_owned());
        let choices = [
            (
                "--precision",
                self.precision.filter(|&x| x != DType::F32).map(|x| x.name().replace("_143", "")),
            ),
            ("--partials", if_half(self.partials)),
            ("--host-io", self.host_io.then(|| "true".to_owned())),
            ("--available-memory", self.available_memory.map(|x| x.to_string())),
            ("--grad", self.has_grad().then(|| "true".to_owned())),
            ("--loss", self.loss.clone()),
        ];
        let given = choices.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.chain(self.pod_choices()).map(|(name, value)| (name.to_owned(), value))
    }

    /// Those of the choices that spread the model or train it.
    #[doc(hidden)]
    pub fn pod_choices(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let all = self.spread.choices().into_iter().chain(self.training.choices());
        all.filter_map(|(name, value)| Some((name, value?)))
    }

    /// The same, for the whole batch at once.
    pub(crate) fn whole(&self) -> Self {
        Self { spread: pods::Spread::default(), ..self.clone() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.spread.check(&self.machine).and_then(|()| self.training.check(self.has_grad()))
    }

    /// The options that would save memory, and are not used up.
    /// The batch has so many `samples`, and the model can be cut into `most_stages`.
    pub(crate) fn remedies(&self, samples: u64, most_stages: usize) -> Result<Vec<Knob>> {
        let (spread, now) = (&self.spread, u64::from(self.spread.stages()));
        let stages = (2 * now).min(most_stages as u64);
        let left = samples / spread.ways();
        let factor = (2..=left.min(1024)).find(|&factor| left.is_multiple_of(factor));
        let ipus = stages * u64::from(spread.replicas());
        let remedies = [
            (!self.is_half()?).then(|| Knob::model("precision", "f16")),
            (self.has_backward_pass() && !self.training.recomputes)
                .then_some(Knob::Model("recompute", None)),
            factor.map(|factor| Knob::model("micro_batches", factor * spread.micro_batches())),
            (stages > now).then(|| Knob::model("stages", stages)),
            (stages > now && ipus > self.machine.ipus().into()).then(|| pods::machine_with(ipus)),
        ];
        Ok(remedies.into_iter().flatten().collect())
    }

    /// Whether gradients are among the outputs.
    pub(crate) fn has_grad(&self) -> bool {
        self.grad.unwrap_or(self.loss.is_some() && self.training.optimiser.is_none())
    }

    pub(crate) fn has_backward_pass(&self) -> bool {
        self.has_grad() || self.training.optimiser.is_some()
    }

    /// Whether it is built as stages that work through micro-batches, if only one of each.
    pub(crate) fn is_pipeline(&self) -> bool {
        self.spread.is_asked() || self.training.optimiser.is_some() || self.training.recomputes
    }

    /// Whether the host converts inputs and outputs, as it does whatever it streams.
    pub(crate) fn host_casts(&self) -> bool {
        self.host_io || self.is_pipeline()
    }

    pub(crate) fn partials_type(&self) -> Result<DType> {
        match self.partials.unwrap_or(DType::F32) {
            partials @ (DType::F32 | DType::F16) => Ok(partials),
            other => Err(diagnostic!(BadValue, "partials are f32 or f16, not {other}")),
        }
    }

    /// The type of the operands of products, if it is an 8-bit float.
    pub(crate) fn f8(&self) -> Result<Option<DType>> {
        let (dtype, machine) = (self.precision.filter(|dtype| dtype.is_f8()), self.machine.name());
        match dtype {
            Some(_) if self.machine.amp_units_f8_f16() == 0 => Err(diagnostic!(
                Unsupported,
                "the machine `{machine}` cannot multiply 8-bit floats"
            )
            .with_help("the machine `c600` can")),
            Some(_) if self.has_backward_pass() => Err(diagnostic!(
                Unsupported,
                "a model's gradients are not worked out in 8-bit floats"
            )
            .with_help("take the precision f16")),
            _ => Ok(dtype),
        }
    }

    pub(crate) fn is_half(&self) -> Result<bool> {
        match self.precision {
            None | Some(DType::F32) => Ok(false),
            Some(DType::F16 | DType::F8_143 | DType::F8_152) => Ok(true),
            Some(other) => {
                Err(diagnostic!(BadValue, "the precision is f32, f16 or f8, not {other}"))
            }
        }
    }
}
