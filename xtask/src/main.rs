//! Development chores, run as `cargo xtask CHORE`.

mod api;
mod cpp;
mod dist;
mod kernels;
mod project;
mod python;
mod validate;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

type Result<T> = std::result::Result<T, String>;

/// ipusim's development chores. Those that need Python set up an environment under `target/`.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Compares cycles and memory with published figures. It fails if they miss their targets, or
    /// if docs/accuracy.md has others.
    Validate(validate::Options),
    /// Holds the public Rust API to its checked-in listing, and to that of the last release.
    Api(api::Options),
    /// Compares the codelets' cycles with tables of single vertices.
    Vertices {
        /// A folder of CSV files, to use in place of xtask/validation/vertices.
        dir: Option<PathBuf>,
    },
    /// Measures speed and memory against peers, in one run. It fails if any misses its goal.
    Bench {
        /// Runs only the benchmarks whose names contain one of these.
        only: Vec<String>,
    },
    /// The part of `bench` that times the convolution vertices. It must be built for release.
    #[command(hide = true)]
    Kernels,
    /// Makes a release archive under `target/dist`, and tries it out in another folder.
    Dist,
    /// Drives the profile and sweep pages in Chromium and Firefox, and checks traces and the JSON Schema.
    Page {
        /// Runs only the checks of these names, such as `small`, `memory`, `trace` or `schema`.
        only: Vec<String>,
    },
    /// Compares the statistics of two photographs with NumPy's.
    Photographs,
    /// Runs ONNX's own test cases, and compares the verdicts with the checked-in list.
    Conformance {
        /// Rewrites that list, and the manual's table of ops.
        #[arg(long)]
        update: bool,
        /// Runs only the cases whose names contain one of these, and prints their verdicts.
        #[arg(conflicts_with = "update")]
        only: Vec<String>,
    },
    /// Compares MiniLM, ONNX's light networks, small exports and random models with onnxruntime.
    Models {
        /// Runs only these of `minilm`, `quantised`, `light`, `small_exports`, `random_models`,
        /// `random_nodes` and `f8_casts`.
        only: Vec<String>,
    },
    /// Compares whole networks with onnxruntime, and gradients with PyTorch's, which it installs.
    Pytorch {
        /// Only exports the small networks again that `models` runs.
        #[arg(long)]
        update: bool,
        /// Runs only these of `resnet`, `exports`, `gradients` and `ties`.
        #[arg(conflicts_with = "update")]
        only: Vec<String>,
    },
    /// Tests C++ codelets with g++, and their counted cycles with clang.
    Cpp,
    /// Builds the Python package's wheel in `target/wheels`, installs it in a new environment in
    /// another folder, and runs its tests there.
    Wheel {
        /// Builds it from the tests' profile, and not for release.
        #[arg(long)]
        dev: bool,
    },
    /// Writes the Python package's type stubs from the registry of ops.
    Stubs,
    /// Lints and type-checks the Python.
    LintPython,
}

fn main() -> ExitCode {
    let outcome = match Chore::parse() {
        Chore::Validate(options) => validate::run(&options),
        Chore::Api(options) => api::run(&options),
        Chore::Vertices { dir } => validate::check_vertices(dir.as_deref()),
        Chore::Bench { only } => bench(&only),
        Chore::Kernels => kernels::bench(),
        Chore::Dist => dist::run(),
        Chore::Page { only } => python::run_script("page.py", &only),
        Chore::Photographs => python::run_script("photographs.py", &[]),
        Chore::Conformance { update: true, .. } => {
            python::run_script("conformance.py", &["--update".into()])
        }
        Chore::Conformance { only, .. } => python::run_script("conformance.py", &only),
        Chore::Models { only } => python::run_script("models.py", &only),
        Chore::Pytorch { update: true, .. } => {
            python::run_script_in(python::PYTORCH, "pytorch.py", &["--update".into()])
        }
        Chore::Pytorch { only, .. } => python::run_script_in(python::PYTORCH, "pytorch.py", &only),
        Chore::Cpp => cpp::check(),
        Chore::Wheel { dev } => {
            python::run_tool("wheel_test.py", if dev { "dev" } else { "release" })
        }
        Chore::Stubs => python::run_script("stubs.py", &[]),
        Chore::LintPython => python::lint(),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn bench(only: &[String]) -> Result<()> {
    validate::networks::write_all()?;
    let others = python::run_script("bench.py", only);
    if only.is_empty() || only.iter().any(|part| "kernels".contains(part)) {
        project::run(
            project::cargo().args("run --quiet --release --package xtask kernels".split(' ')),
        )?;
    }
    others
}
