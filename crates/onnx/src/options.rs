//! What a caller chooses about a model.

use std::path::PathBuf;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_file::Input;
use ipusim_graph::Array;
use ipusim_machine::Machine;
use ipusim_vertex::DType;

/// How an ONNX model becomes a graph.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) machine: Machine,
    pub(crate) dims: Vec<(String, u64)>,
    pub(crate) inputs: Vec<Given>,
    precision: Option<DType>,
    pub(crate) available_memory: Option<f64>,
    pub(crate) grad: bool,
    pub(crate) loss: Option<String>,
    pub(crate) skip_values: bool,
    pub(crate) unfused: bool,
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

    /// With f16, runs a float model in half, with f32 partials. Inputs and outputs keep their types.
    #[must_use]
    pub fn precision(self, precision: DType) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// The share of a tile that the temporaries of each convolution and matmul should fit in.
    #[must_use]
    pub fn available_memory(self, share: impl Into<Option<f64>>) -> Self {
        Self { available_memory: share.into(), ..self }
    }

    /// Adds the backward pass of the sum of all float outputs. Each float input and weight `NAME`
    /// gains an output `grad_NAME`.
    #[must_use]
    pub fn grad(self, grad: bool) -> Self {
        Self { grad, ..self }
    }

    /// Adds the backward pass of the sum of this output alone.
    #[must_use]
    pub fn loss(self, output: impl Into<String>) -> Self {
        Self { grad: true, loss: Some(output.into()), ..self }
    }

    /// Reads no weights and needs no inputs, for a graph that is only estimated or checked.
    #[must_use]
    pub fn skip_values(self, skip_values: bool) -> Self {
        Self { skip_values, ..self }
    }

    /// Gives each element-wise node steps of its own. The values are the same.
    #[doc(hidden)]
    #[must_use]
    pub fn unfused(self) -> Self {
        Self { unfused: true, ..self }
    }

    pub(crate) fn is_half(&self) -> Result<bool> {
        match self.precision {
            None | Some(DType::F32) => Ok(false),
            Some(DType::F16) => Ok(true),
            Some(other) => Err(diagnostic!(BadValue, "the precision is f32 or f16, not {other}")),
        }
    }
}
