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
//! What these pages show keeps working in later versions. What they hide is for ipusim's own use.

mod inspection;
mod outcome;
mod simulator;

pub use ipusim_codelets::families as builtin_codelets;
pub use ipusim_diagnostic::{Code, Details, Diagnostic, Diagnostics, Severity, Source, Span};
pub use ipusim_graph::{
    Array, CodeletRef, ComputeSet, ComputeSetId, Edge, FieldName, FunctionId, Graph, Init, Map,
    Program, Tensor, VertexBuilder, VertexId,
};
pub use ipusim_machine::{Bytes, Cycles, Machine, MachineKey, Setting};
pub use ipusim_onnx::Options as OnnxOptions;
pub use ipusim_ops as ops;
pub use ipusim_region::{Slice, TileId};
pub use ipusim_schedule::{ByKind, CycleSource, Estimator, Memory, StepKind, StepTiming, Timing};
pub use ipusim_vertex as vertex;
pub use ipusim_vertex::{DType, f16};

#[doc(hidden)]
pub use inspection::Inspection;
pub use outcome::{Event, Failure, HostSeconds, OutputValues, Report};
pub use simulator::Simulator;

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
    Ok(ipusim_onnx::Model::open(path)?.build(options)?.graph)
}
