//! A tile-accurate simulator of Graphcore's IPU.
//!
//! Build a [`Graph`] for a [`Machine`], from [`ops`] or from compute sets of your own, and give it
//! to a [`Simulator`] for its values, cycles and memory.
//!
//! ```
//! use ipusim::ops::{Cast, Op};
//! use ipusim::{DType, Graph, Init, Machine, Map, Simulator};
//!
//! let mut graph = Graph::new(Machine::named("gc200")?);
//! let x = graph.tensor("x", DType::F32, &[4, 256])?;
//! graph.map(&x, Map::LINEAR)?;
//! graph.init(&x, Init::Iota)?;
//! let y = Cast::new(x.index(0, -1)?).dtype(DType::F16).add_to(&mut graph)?;
//! graph.output("y", &y)?;
//!
//! let report = Simulator::new().run(graph)?;
//! assert_eq!(report.values("y").unwrap().values().to_f64()[..2], [768.0, 769.0]);
//! assert_eq!(report.timing.steps[1].tiles, 8);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A compute set places vertices by hand, here of a codelet that [`vertex::codelet!`] declares.
//! The schedule adds the exchange that brings `x` to tile 1.
//!
//! ```
//! use ipusim::vertex::prelude::*;
//! use ipusim::{CodeletRef, DType, Graph, Init, Machine, Map, Simulator, TileId};
//!
//! codelet! {
//!     /// Adds the sum of `x` to `total`.
//!     struct Accumulate {
//!         x: Input<[f32]>,
//!         total: InOut<f32>,
//!     }
//! }
//!
//! impl Compute for Accumulate {
//!     fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
//!         4 + v.x.len()
//!     }
//!
//!     fn compute(v: &mut Fields<Self>, _: &mut Worker) -> Result<(), Fault> {
//!         *v.total += v.x.iter().sum::<f32>();
//!         Ok(())
//!     }
//! }
//!
//! let mut graph = Graph::new(Machine::named("gc200")?);
//! let (x, total) = (graph.tensor("x", DType::F32, &[10])?, graph.tensor("total", DType::F32, &[])?);
//! graph.map(&total, Map::Tile(TileId(1)))?;
//! graph.init(&x, Init::Iota)?;
//! graph.init(&total, Init::Fill(0.0))?;
//!
//! let (mut set, codelet) = (graph.new_compute_set("sum"), CodeletRef::new(Accumulate::new()));
//! set.vertex(&codelet, TileId(1)).connect("x", &x).connect("total", &total).add()?;
//! let body = graph.block(|graph| graph.execute(set).map(drop))?;
//! graph.repeat(3, body)?;
//! graph.output("total", &total)?;
//!
//! let report = Simulator::new().run(graph)?;
//! assert_eq!(report.values("total").unwrap().values().to_f64(), [135.0]);
//! assert_eq!(report.timing.cycles.compute.0, 3 * 6 * 14);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! To run a graph many times, [`Simulator::compile`] it to an [`Executable`], and load that into an
//! [`Engine`]. A [`Workload`] is a graph file or an ONNX model with the settings that the command
//! takes, and a [`Report`] has all the views that the command gives.
//!
//! What these pages show keeps working in later versions. What they hide is for ipusim's own use.
#![allow(
    clippy::result_large_err,
    reason = "a failure is smaller than the report that it replaces"
)]

mod calibration;
mod engine;
mod executable;
mod fitting;
mod outcome;
mod simulator;
mod views;
mod workload;

/// The manual's page, whose examples are run with these.
#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;

pub use ipusim_codelets::families as builtin_codelets;
pub use ipusim_diagnostic::{Code, Details, Diagnostic, Diagnostics, Severity, Source, Span};
pub use ipusim_graph::{
    Array, CodeletRef, ComputeSet, ComputeSetId, Edge, FieldName, FunctionId, Graph, Init, Map,
    Program, Scope, Tensor, VertexBuilder, VertexId,
};
pub use ipusim_machine::{Bytes, Cycles, Machine, MachineKey, Setting};
pub use ipusim_onnx::{Optimiser, OptimiserState, Options as OnnxOptions};
pub use ipusim_ops as ops;
pub use ipusim_region::{Slice, TileId};
pub use ipusim_report::Stage;
pub use ipusim_schedule::{ByKind, CycleSource, Estimator, Memory, StepKind, StepTiming, Timing};
pub use ipusim_vertex as vertex;
pub use ipusim_vertex::{Basis, DType, f16};

pub use engine::{CallbackError, Engine};
pub use executable::Executable;
pub use outcome::{Event, Failure, HostSeconds, OutputValues, Report};
pub use simulator::Simulator;
pub use views::Explanation;
pub use workload::Workload;

/// The built-in machine of this name, or else the machine file at this path.
pub fn load_machine(name: &str) -> Result<Machine, Diagnostics> {
    ipusim_file::find_machine(name, "".as_ref())
}

/// Reads an array of a `.npy`, `.npz` or `.safetensors` file as `dtype`: the one called `name`, or
/// else the only one. Floats are rounded, and a value that `dtype` cannot hold is an error.
pub fn load_array(
    path: impl AsRef<std::path::Path>,
    name: &str,
    dtype: DType,
) -> Result<Array, Diagnostic> {
    let mut file = ipusim_file::TensorFile::open(path.as_ref())?;
    let stored = file.array(file.pick(name)?)?;
    let label = stored.to_string();
    match stored.read(dtype)? {
        (array, None) => Ok(array),
        (_, Some(overflow)) => {
            let mut error = overflow.warning(label);
            error.severity = Severity::Error;
            Err(error)
        }
    }
}

/// Saves arrays by name: in one file if `path` ends in `.npz`, and else in a folder as `NAME.npy`.
/// Nothing is replaced until all are written.
pub fn save_arrays(
    path: impl AsRef<std::path::Path>,
    arrays: &[(&str, &Array)],
) -> Result<(), Diagnostic> {
    let mut names = std::collections::HashSet::new();
    if let Some((name, _)) = arrays.iter().find(|(name, _)| !names.insert(name)) {
        return Err(Diagnostic::new(Code::BadValue, format!("two arrays are called `{name}`")));
    }
    let saved =
        arrays.iter().map(|&(name, array)| ipusim_file::Saved { name, array, as_i64: false });
    ipusim_file::Destination::new(path.as_ref())?.save(&saved.collect::<Vec<_>>())
}

/// Builds the graph in a TOML or JSON file, with the built-in codelets and the file's own machine
/// and parameters. A failure has all of the file's mistakes.
pub fn load_graph(path: impl AsRef<std::path::Path>) -> Result<Graph, Diagnostics> {
    load_graph_with(path, [])
}

/// The same, with codelets of your own: the `family()` of a [`vertex::codelet!`], or what
/// [`load_codelets`] gives.
pub fn load_graph_with(
    path: impl AsRef<std::path::Path>,
    codelets: impl IntoIterator<Item = vertex::Family>,
) -> Result<Graph, Diagnostics> {
    let mut options = ipusim_file::LoadOptions::default();
    options.codelets = with_builtin_codelets(codelets);
    Ok(ipusim_file::GraphFile::open(path)?.build(&options, None)?.graph)
}

/// Compiles and loads codelets as `--codelets` does. Each path is a `.rs` file, a `.cpp` file, a
/// folder of them or a crate.
///
/// They run in this process. Their mistakes are errors as on the command line, except that a crash
/// ends the process and an endless loop is not stopped.
pub fn load_codelets(
    paths: &[impl AsRef<std::path::Path>],
) -> Result<Vec<vertex::Family>, Diagnostics> {
    ipusim_plugin::load(paths)
}

/// These codelets, and then the built-in ones whose names they have not taken.
#[doc(hidden)]
pub fn with_builtin_codelets(own: impl IntoIterator<Item = vertex::Family>) -> Vec<vertex::Family> {
    let (mut all, mut builtin) = (Vec::from_iter(own), builtin_codelets());
    builtin.retain(|builtin| all.iter().all(|own| own.name != builtin.name));
    all.extend(builtin);
    all
}

/// Builds the graph of an ONNX model. Its int64 outputs are i32, as on the device.
///
/// ```
/// use ipusim::{DType, OnnxOptions, Simulator, load_onnx};
///
/// let options = OnnxOptions::new().precision(DType::F16).skip_values(true);
/// let report = Simulator::new().estimate(load_onnx("examples/convnet.onnx", &options)?)?;
/// assert!(report.memory.fits);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn load_onnx(
    path: impl AsRef<std::path::Path>,
    options: &OnnxOptions,
) -> Result<Graph, Diagnostics> {
    Ok(calibration::import(&ipusim_onnx::Model::open(path)?, options)?.graph)
}
