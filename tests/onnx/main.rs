//! ONNX models, written as text and checked against plain loops in f64. `cargo xtask conformance`
//! and `cargo xtask models` check the importer against ONNX's own cases and onnxruntime.

#[path = "../cli/sandbox.rs"]
#[allow(dead_code, reason = "the command's own tests use the rest")]
mod sandbox;
#[path = "../support/mod.rs"]
mod support;

mod bad_models;
mod command;
mod compiling;
mod control;
mod exported;
mod f8;
mod gradients;
mod inference;
mod leniency;
mod pods;
mod reference;
mod text;
mod training;
mod types;
mod wire;

use ipusim::{DType, Diagnostics, OnnxOptions, Report, Simulator, StepKind, Workload, load_onnx};
use sandbox::Sandbox;
use support::{array, assert_close, small_machine};
use text::Model;

fn options() -> OnnxOptions {
    OnnxOptions::new().machine(small_machine(16))
}

fn half() -> OnnxOptions {
    options().precision(DType::F16)
}

impl Model {
    /// A folder with the model in it, as `m.onnx`.
    fn sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.write("m.onnx", self.bytes());
        sandbox
    }

    fn try_run(&self, mut options: OnnxOptions) -> Result<Report, Diagnostics> {
        for name in self.inputs() {
            if let Some(given) = self.values.get(name) {
                let is_int = given.values.iter().all(|x| x.fract() == 0.0 && x.abs() < 2e9);
                let dtype = if is_int { DType::I32 } else { DType::F32 };
                options = options.input(name, array(dtype, &given.sizes(), &given.values));
            }
        }
        let sandbox = self.sandbox();
        let graph = load_onnx(sandbox.path("m.onnx"), &options)?;
        let model = Workload::open(sandbox.path("m.onnx"))?.onnx(options);
        let mut report = Simulator::new().run(graph).map_err(|failure| failure.diagnostics)?;
        if report.stages().len() > 1 {
            // A workload may cut it once more, which changes the order of its sums.
            report = model.run(&Simulator::new()).unwrap();
        }

        // No run may spoil the next, by work in place or by memory that is used again.
        let mut engine = model.compile(&Simulator::new()).unwrap().load()?;
        (0..2).try_for_each(|_| engine.run("main"))?;
        assert!(engine.report().unwrap().outputs == report.outputs, "{}", self.text);
        Ok(report)
    }

    #[track_caller]
    fn run(&self, options: OnnxOptions) -> Report {
        self.try_run(options).unwrap_or_else(|errors| panic!("{errors}\n{}", self.text))
    }

    /// Runs it, and holds each output to the reference, within a share of its largest value.
    #[track_caller]
    fn check(&self, options: OnnxOptions, tolerance: f64) -> Report {
        let (report, wanted) = (self.run(options), reference::run(self, &self.values));
        for name in self.outputs() {
            assert_eq!(report.values(name).unwrap().shape(), wanted[name].sizes(), "{}", self.text);
            assert_near(&report, name, &wanted[name].values, tolerance, &self.text);
        }
        report
    }
}

#[track_caller]
fn values(report: &Report, name: &str) -> Vec<f64> {
    report.values(name).expect(name).values().to_f64()
}

#[track_caller]
fn assert_near(report: &Report, name: &str, wanted: &[f64], tolerance: f64, text: &str) {
    let slack = tolerance * wanted.iter().fold(1.0, |most, x| x.abs().max(most));
    assert_close(&values(report, name), wanted, |_| slack, &format_args!("`{name}` of\n{text}"));
}

/// The names of the steps that run vertices of their own.
fn compute_steps(report: &Report) -> Vec<&str> {
    let steps = report.timing.steps.iter().filter(|step| step.kind == StepKind::Compute);
    steps.filter(|step| step.codelets.keys().any(|x| x != "Copy")).map(|x| &*x.name).collect()
}
