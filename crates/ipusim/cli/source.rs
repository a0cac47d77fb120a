//! What a command's GRAPH names: a graph file, or an ONNX model.

use std::path::Path;

use ipusim::{DType, Graph, Machine};
use ipusim_diagnostic::{Diagnostic, Diagnostics, diagnostic};
use ipusim_file::{GraphFile, LoadOptions, TestCase};
use ipusim_onnx::{Fusions, Model};

use super::args::OnnxArgs;

#[derive(Debug)]
pub enum Source {
    File(GraphFile),
    Model(Model),
}

pub struct Built {
    pub graph: Graph,
    /// What it was built with, for a snapshot to record.
    pub params: Vec<(String, String)>,
    /// The outputs that are held as i32, but shown and saved as i64.
    pub int64_outputs: Vec<String>,
    pub read_seconds: f64,
    pub fusions: Fusions,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, Diagnostics> {
        match Model::is_at(path) {
            true => Model::open(path).map(Self::Model),
            false => GraphFile::open(path).map(Self::File),
        }
    }

    /// Opens a file that was found in a search, unless it is not meant as a graph.
    pub fn open_if_graph(path: &Path) -> Option<Result<Self, Diagnostics>> {
        match Model::is_at(path) {
            true => Some(Self::open(path)),
            false => GraphFile::open_if_graph(path).map(|opened| opened.map(Self::File)),
        }
    }

    pub fn tests(&self) -> Result<Vec<TestCase<'_>>, Diagnostics> {
        match self {
            Self::File(file) => file.tests(),
            Self::Model(_) => Ok(Vec::new()),
        }
    }

    /// What `--param` can set.
    pub fn parameters(&self) -> Vec<String> {
        match self {
            Self::File(file) => file.parameters().into_iter().map(str::to_owned).collect(),
            Self::Model(model) => model.dimensions(),
        }
    }

    pub fn machine(
        &self,
        options: &LoadOptions,
        test: Option<TestCase>,
    ) -> Result<Machine, Diagnostics> {
        match self {
            Self::File(file) => file.machine(options, test),
            Self::Model(_) => options.machine_or_default(),
        }
    }

    pub fn build(
        &self,
        options: &LoadOptions,
        onnx: &OnnxArgs,
        test: Option<TestCase>,
    ) -> Result<Built, Diagnostics> {
        match self {
            Self::File(_) if onnx.precision.is_some() || onnx.grad => {
                let flag = if onnx.grad { "--grad" } else { "--precision" };
                Err(diagnostic!(BadValue, "`{flag}` is for ONNX models, not for graph files")
                    .into())
            }
            Self::File(_) if onnx.available_memory.is_some() => {
                let error = diagnostic!(BadValue, "`--available-memory` is for ONNX models");
                Err(error
                    .with_help("in a graph file, give a step the key `available_memory`")
                    .into())
            }
            Self::File(file) => file.build(options, test).map(|loaded| Built {
                graph: loaded.graph,
                params: loaded.params,
                int64_outputs: Vec::new(),
                read_seconds: loaded.read_seconds,
                fusions: Fusions::default(),
            }),
            Self::Model(model) => {
                let imported = model.build(&model_options(options, onnx)?)?;
                let dims = imported.dims.into_iter().map(|(name, size)| (name, size.to_string()));
                let is_half = onnx.precision == Some(DType::F16);
                let flags = [
                    ("--precision", is_half.then(|| "f16".to_owned())),
                    ("--available-memory", onnx.available_memory.map(|x| x.to_string())),
                    ("--grad", onnx.grad.then(|| "true".to_owned())),
                    ("--loss", onnx.loss.clone()),
                ];
                let flags = flags.into_iter().filter_map(|(flag, x)| Some((flag.to_owned(), x?)));
                Ok(Built {
                    graph: imported.graph,
                    params: dims.chain(flags).collect(),
                    int64_outputs: imported.int64_outputs,
                    read_seconds: imported.read_seconds,
                    fusions: imported.fusions,
                })
            }
        }
    }

    /// A model's graph with steps of its own for each node.
    pub fn build_unfused(&self, options: &LoadOptions, onnx: &OnnxArgs) -> Option<Graph> {
        let Self::Model(model) = self else { return None };
        Some(model.build(&model_options(options, onnx).ok()?.unfused()).ok()?.graph)
    }
}

fn model_options(
    options: &LoadOptions,
    onnx: &OnnxArgs,
) -> Result<ipusim_onnx::Options, Diagnostics> {
    let mut chosen = ipusim_onnx::Options::new()
        .machine(options.machine_or_default()?)
        .skip_values(options.skip_values)
        .precision(onnx.precision.unwrap_or(DType::F32))
        .available_memory(onnx.available_memory)
        .grad(onnx.grad);
    for (name, value) in &options.params {
        chosen = chosen.dim(name, size(name, value)?);
    }
    for input in &options.inputs {
        chosen = chosen.input_file(input.name.as_deref(), &input.path);
    }
    Ok(onnx.loss.iter().fold(chosen, |chosen, loss| chosen.loss(loss)))
}

fn size(name: &str, value: &str) -> Result<u64, Diagnostic> {
    value.trim().parse().map_err(|_| {
        diagnostic!(
            BadValue,
            "`--param {name}={value}`: a dimension is a whole number of 0 or more"
        )
    })
}
