//! The commands and their flags.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use ipusim::DType;
use ipusim_file::Input;
use ipusim_plugin::Language;

use super::pod_args::PodArgs;
use super::sweep::{Axis, Shard};

/// A tile-accurate simulator of Graphcore's IPU.
#[derive(Debug, Parser)]
#[command(name = "ipusim", bin_name = "ipusim", version, args_override_self = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON object on standard output, on failure too
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a graph with real values, and show its cycles, memory and outputs
    Run {
        #[command(flatten)]
        graph: GraphArgs,
        /// Save the outputs in a .npz file, or in a folder as NAME.npy
        #[arg(long, value_name = "FILE.npz|DIR")]
        out: Option<PathBuf>,
        #[command(flatten)]
        views: ViewArgs,
    },
    /// Show the same cycles and memory as `run`, without computing any values
    Estimate {
        #[command(flatten)]
        graph: GraphArgs,
        /// Find the largest value of this parameter that fits, and show the figures for that
        #[arg(long, value_name = "PARAM")]
        largest: Option<String>,
        #[command(flatten)]
        views: ViewArgs,
    },
    /// Report every error and warning that needs no values
    Check(GraphArgs),
    /// Compare the cycles and memory of graphs with the snapshots beside them
    Test(TestArgs),
    /// Show why some steps cost what they do
    Explain(ExplainArgs),
    /// Compare two `--json` results or snapshots step by step, the largest change first
    Diff {
        /// The figures before
        a: PathBuf,
        /// The figures after
        b: PathBuf,
        /// Fail with status 1 if the memory or the steps differ, or any cycles by more than this
        #[arg(long, value_name = "PERCENT", value_parser = percentage)]
        tolerance: Option<f64>,
    },
    /// Estimate every combination of some machine keys and parameters
    Sweep(SweepArgs),
    /// List the built-in machines, or describe one
    Machines {
        /// A built-in machine or a machine file
        name: Option<String>,
    },
    /// List the codelets, or describe one
    Codelets {
        /// A codelet, with or without its arguments, as in `Cast` or `Cast<f32, f16>`
        name: Option<String>,
        #[command(flatten)]
        own: OwnCodelets,
    },
    /// List the ops and control steps, or describe one
    Ops {
        /// An op or a control step
        name: Option<String>,
    },
    /// Write the files of something new
    #[command(subcommand)]
    New(New),
    /// Write headers and libraries with which Poplar C++ programs build, and run on ipusim
    Sdk {
        /// A new or an empty folder, or an earlier SDK
        dir: PathBuf,
    },
    /// What the SDK's `popc` runs
    #[command(hide = true)]
    Popc { words: Vec<String> },
    /// Take messages on standard input from a client, such as the Python package
    Serve,
    /// Print the JSON Schema of graph files
    Schema,
    /// Print a completion script for a shell
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// The user's codelets, if it has any.
    pub fn own_codelets(&self) -> Option<&OwnCodelets> {
        let own = match self {
            Self::Run { graph, .. } | Self::Estimate { graph, .. } | Self::Check(graph) => {
                &graph.settings.own
            }
            Self::Test(TestArgs { settings, .. })
            | Self::Explain(ExplainArgs { settings, .. })
            | Self::Sweep(SweepArgs { settings, .. }) => &settings.own,
            Self::Codelets { own, .. } => own,
            Self::Diff { .. } | Self::Machines { .. } | Self::Ops { .. } => return None,
            Self::Sdk { .. } | Self::Popc { .. } => return None,
            Self::New(_) | Self::Serve | Self::Schema | Self::Completions { .. } => return None,
        };
        (!own.codelets.is_empty()).then_some(own)
    }
}

#[derive(Debug, Subcommand)]
pub enum New {
    /// Write a codelet, and a graph that runs it
    Codelet {
        /// Its name, as in `MyKernel`
        name: String,
        /// The folder for the files [default: one named after the codelet]
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Rust, or C++ for Poplar
        #[arg(long, value_name = "rust|cpp", default_value = "rust")]
        lang: Language,
    },
}

#[derive(Debug, Args)]
pub struct OwnCodelets {
    /// Compile and add your codelets: a .rs file, a .cpp file, a folder of them or a crate
    #[arg(long, value_name = "PATH")]
    pub codelets: Vec<PathBuf>,
    /// End the run if one of their vertices takes the host this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub codelet_timeout: Duration,
}

#[derive(Debug, Args)]
pub struct GraphArgs {
    /// A .toml or .json graph file, or an .onnx model
    pub graph: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
    /// Add the figures of every tile to the JSON result
    #[arg(long)]
    pub per_tile: bool,
    /// Add the host's time for loading, building and replay
    #[arg(long)]
    pub timings: bool,
}

#[derive(Debug, Default, Args)]
pub struct ViewArgs {
    /// Write a profile page, even if the graph does not fit
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Write a trace that Perfetto opens
    #[arg(long, value_name = "FILE.json")]
    pub trace: Option<PathBuf>,
    /// The tiles in the trace, as in `0-7,100` or `all` [default: tile 0 and the slowest few]
    #[arg(long, value_name = "TILES", requires = "trace", value_delimiter = ',', value_parser = tile_range)]
    pub trace_tiles: Vec<TileRange>,
}

/// `None` is every tile.
pub type TileRange = Option<RangeInclusive<u32>>;

#[derive(Debug, Args)]
pub struct ExplainArgs {
    /// A .toml or .json graph file, or an .onnx model
    pub graph: PathBuf,
    /// Part of the name of the steps to explain
    pub step: String,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Debug, Args)]
pub struct SweepArgs {
    /// A .toml or .json graph file, or an .onnx model
    pub graph: PathBuf,
    /// `machine`, a machine key, a parameter, or a model's `stages`, `micro_batches` or `replicas`; and its values
    #[arg(long, required = true, value_name = "KEY=V1,V2,...", value_parser = Axis::parse)]
    pub vary: Vec<Axis>,
    /// Keep the rows in this file, and do only those that it lacks [default: print them]
    #[arg(long, value_name = "FILE")]
    pub csv: Option<PathBuf>,
    /// Do only every Nth point, from number I, which counts from 0
    #[arg(long, value_name = "I/N", default_value = "0/1", value_parser = Shard::parse)]
    pub shard: Shard,
    /// Write a page with a plot
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Debug, Args)]
pub struct TestArgs {
    /// Graph files, or folders to search for them
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Write the snapshots instead of comparing
    #[arg(long)]
    pub update: bool,
    /// Let the cycles of each step drift this far
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = percentage)]
    pub tolerance: f64,
    #[command(flatten)]
    pub settings: Settings,
}

/// The flags of every command that builds a graph.
#[derive(Debug, Args)]
pub struct Settings {
    /// A built-in machine or a machine file [default: the graph's `machine`, else gc200]
    #[arg(long, value_name = "NAME|FILE")]
    pub machine: Option<String>,
    /// Change one key of the machine; `ipusim machines gc200` lists them
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Change one of the graph's parameters, or set a symbolic dimension of a model
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub param: Vec<(String, String)>,
    /// Initial values or a stream's data: NAME=FILE.npy, FILE.npz or FILE.safetensors, or for
    /// a model FILE.pb
    #[arg(long, value_name = "[NAME=]FILE", value_parser = input)]
    pub input: Vec<Input>,
    /// Make a tile over its memory a warning, and still give the figures
    #[arg(long)]
    pub allow_oom: bool,
    /// Fail with status 1 on any warning
    #[arg(long)]
    pub deny_warnings: bool,
    /// Host threads; no result depends on it [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// The seed of random `init` and of stochastic rounding
    #[arg(long, value_name = "N", default_value = "0")]
    pub seed: u64,
    #[command(flatten)]
    pub own: OwnCodelets,
    #[command(flatten)]
    pub onnx: OnnxArgs,
}

#[derive(Clone, Debug, Args)]
pub struct OnnxArgs {
    /// ONNX: with f16, run a float model in half; with f8, multiply in 8-bit floats too
    #[arg(long, value_name = "f32|f16|f8", value_parser = precision)]
    pub precision: Option<DType>,
    /// ONNX: the running sums of convolutions and matmuls whose operands are f16 [default: f32]
    #[arg(long, value_name = "f32|f16", value_parser = partials)]
    pub partials: Option<DType>,
    /// ONNX: stream the inputs from the host and the outputs to it, and charge for that
    #[arg(long)]
    pub host_io: bool,
    /// ONNX: the share of a tile for the temporaries of each convolution, matmul and lookup [default: 0.6]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub available_memory: Option<f64>,
    /// ONNX: also run the backward pass, and give each float input and weight a `grad_NAME`
    #[arg(long, group = "backward")]
    pub grad: bool,
    /// ONNX: the output whose sum `--grad` or `--train` differentiates [default: all float outputs]
    #[arg(long, value_name = "NAME", requires = "backward")]
    pub loss: Option<String>,
    #[command(flatten)]
    pub pods: PodArgs,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("expected a number of seconds above 0")
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&share| share > 0.0 && share <= 1.0)
        .ok_or("expected a number above 0 and at most 1")
}

fn precision(text: &str) -> Result<DType, &'static str> {
    let dtype = if text.trim().eq_ignore_ascii_case("f8") {
        Some(DType::F8_143)
    } else {
        DType::from_name(text)
    };
    dtype.filter(|dtype| dtype.on_host().is_float()).ok_or("expected f32, f16 or f8")
}

fn partials(text: &str) -> Result<DType, &'static str> {
    DType::from_name(text).filter(|dtype| dtype.is_float()).ok_or("expected f32 or f16")
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected a name, `=` and a value")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// A path may have `=` in it too.
fn input(text: &str) -> Result<Input, std::convert::Infallible> {
    Ok(match assignment(text) {
        Ok((name, path)) if !Path::new(text).is_file() => {
            Input { name: Some(name), path: path.into() }
        }
        _ => Input { name: None, path: text.into() },
    })
}

fn tile_range(text: &str) -> Result<TileRange, &'static str> {
    if text.trim().eq_ignore_ascii_case("all") {
        return Ok(None);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match [first, last].map(|number| number.trim().parse()) {
        [Ok(first), Ok(last)] if first <= last => Ok(Some(first..=last)),
        _ => Err("expected a tile, a range such as `0-7`, or `all`"),
    }
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| (0.0..f64::INFINITY).contains(percent))
        .ok_or("expected a number of 0 or more")
}
