//! Development chores, run as `cargo xtask CHORE`.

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
    /// Compares cycles with published figures, and fails if they are worse than the manual says.
    Validate(validate::Options),
    /// Compares the codelets' cycles with the tables of single vertices in a folder.
    Vertices {
        /// The folder of CSV files.
        dir: PathBuf,
    },
    /// Measures speed and memory against peers, in one run.
    Bench {
        /// Runs only the benchmarks whose names contain one of these.
        only: Vec<String>,
    },
    /// The part of `bench` that times the convolution vertices. It must be built for release.
    #[command(hide = true)]
    Kernels,
    /// Makes a release archive under `target/dist`, and tries it out in another folder.
    Dist,
    /// Drives the profile and sweep pages in headless Chromium, and checks the JSON Schema.
    Page {
        /// Runs only these of `small`, `resnet`, `misfit`, `sweep`, `trace` and `schema`.
        only: Vec<String>,
    },
    /// Compares the statistics of two photographs with NumPy's.
    Photographs,
    /// Runs ONNX's own test cases, and compares the verdicts with the checked-in list.
    Conformance {
        /// Rewrites that list, and the manual's table of ops.
        #[arg(long)]
        update: bool,
    },
    /// Compares MiniLM, ONNX's light networks and random models with onnxruntime.
    Models {
        /// Runs only these of `minilm`, `light` and `random_models`.
        only: Vec<String>,
    },
    /// Compares ResNet-50 with onnxruntime, and gradients with PyTorch's, which it installs.
    Pytorch {
        /// Runs only these of `resnet` and `gradients`.
        only: Vec<String>,
    },
    /// Tests C++ codelets with g++ and with clang, which counts their cycles.
    Cpp,
    /// Lints and type-checks the Python.
    LintPython,
}

fn main() -> ExitCode {
    let outcome = match Chore::parse() {
        Chore::Validate(options) => validate::run(&options),
        Chore::Vertices { dir } => validate::vertices::check(&dir),
        Chore::Bench { only } => bench(&only),
        Chore::Kernels => kernels::bench(),
        Chore::Dist => dist::run(),
        Chore::Page { only } => python::run_script("page.py", &only),
        Chore::Photographs => python::run_script("photographs.py", &[]),
        Chore::Conformance { update } => {
            python::run_script("conformance.py", update.then(|| "--update".to_owned()).as_slice())
        }
        Chore::Models { only } => python::run_script("models.py", &only),
        Chore::Pytorch { only } => python::run_script_in(python::PYTORCH, "pytorch.py", &only),
        Chore::Cpp => cpp::check(),
        Chore::LintPython => python::lint(),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn bench(only: &[String]) -> Result<()> {
    python::run_script("bench.py", only)?;
    if only.is_empty() || only.iter().any(|part| "kernels".contains(part)) {
        project::run(project::cargo().args([
            "run",
            "--quiet",
            "--release",
            "--package",
            "xtask",
            "kernels",
        ]))?;
    }
    Ok(())
}
