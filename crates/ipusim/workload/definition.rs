//! Building a workload's graph, from each kind of definition.

use ipusim_diagnostic::{Knob, diagnostic, unknown_name};
use ipusim_file::{Expected, GraphFile, TestCase};
use ipusim_graph::Fit;
use ipusim_graph::internal::*;
use ipusim_onnx::{Fusions, Model};
use ipusim_schedule::Purpose;

use super::Workload;
use crate::{Diagnostic, Diagnostics, Graph, Machine, OnnxOptions, with_builtin_codelets};

#[derive(Debug)]
pub(super) enum Definition {
    File(GraphFile),
    Model(Model),
    Function(Function),
}

type Build = dyn Fn(&mut Graph) -> Result<(), Diagnostic> + Send + Sync;

pub(super) struct Function(pub Box<Build>);

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Function")
    }
}

pub(super) struct Built {
    pub graph: Graph,
    /// What it was built with, for a snapshot to record.
    pub params: Vec<(String, String)>,
    /// Those of a model's batch.
    pub samples: Option<u64>,
    pub read_seconds: f64,
    pub checks: Checks,
}

/// What to look at after a run.
#[derive(Default)]
pub(super) struct Checks {
    pub fusions: Fusions,
    pub expected: Expected,
}

impl Workload {
    pub(super) fn build(&self, purpose: Purpose, fit: Fit) -> Result<Built, Diagnostics> {
        self.check_settings()?;
        match &*self.definition {
            Definition::File(file) => {
                let mut options = self.options.clone();
                options.codelets = with_builtin_codelets(options.codelets);
                (options.skip_values, options.fit) = (purpose == Purpose::Estimate, fit);
                let loaded = file.build(&options, self.test_case()?)?;
                let checks = Checks { expected: loaded.expected, ..Checks::default() };
                let (params, read_seconds) = (loaded.params, loaded.read_seconds);
                Ok(Built { graph: loaded.graph, params, samples: None, read_seconds, checks })
            }
            Definition::Model(model) => {
                let options = self.model_options()?.fit(fit);
                let options = options.skip_values(purpose == Purpose::Estimate);
                let options = options.expose_inputs(purpose == Purpose::ManyRuns);
                let options = options.read_late(purpose == Purpose::OneRun);
                let imported = crate::calibration::import(model, &options)?;
                let dims = imported.dims.into_iter().map(|(name, size)| (name, size.to_string()));
                Ok(Built {
                    graph: imported.graph,
                    params: dims.chain(options.choices()).collect(),
                    samples: Some(imported.samples),
                    read_seconds: imported.read_seconds,
                    checks: Checks { fusions: imported.fusions, ..Checks::default() },
                })
            }
            Definition::Function(Function(build)) => {
                let mut graph = Graph::new(self.target()?);
                graph.set_fit(fit);
                build(&mut graph)?;
                Ok(Built {
                    graph,
                    params: Vec::new(),
                    samples: None,
                    read_seconds: 0.0,
                    checks: Checks::default(),
                })
            }
        }
    }

    /// A model's graph with steps of its own for each node.
    pub(super) fn unfused(&self) -> Option<Graph> {
        let Definition::Model(model) = &*self.definition else { return None };
        let options = self.model_options().ok()?.skip_values(false).unfused();
        Some(crate::calibration::import(model, &options).ok()?.graph)
    }

    /// The machine that it is built for.
    #[doc(hidden)]
    pub fn target(&self) -> Result<Machine, Diagnostics> {
        match (&*self.definition, &self.onnx) {
            (Definition::File(file), _) => file.machine(&self.options, self.test_case()?),
            (_, Some(onnx)) if self.options.machine.is_none() => {
                self.options.with_settings(onnx.target().clone())
            }
            _ => self.options.machine_or_default(),
        }
    }

    pub(super) fn test_cases(&self) -> Result<Vec<TestCase<'_>>, Diagnostics> {
        self.file().map_or(Ok(Vec::new()), GraphFile::tests)
    }

    pub(super) fn test_case(&self) -> Result<Option<TestCase<'_>>, Diagnostics> {
        let Some(name) = &self.test else { return Ok(None) };
        let tests = self.test_cases()?;
        let unknown = || unknown_name("test", name, tests.iter().map(|test| test.name));
        Ok(Some(*tests.iter().find(|test| test.name == name).ok_or_else(unknown)?))
    }

    /// Refuses a setting that this kind of source would ignore.
    fn check_settings(&self) -> Result<(), Diagnostic> {
        let options = &self.options;
        let (is_file, is_model) =
            (self.file().is_some(), matches!(*self.definition, Definition::Model(_)));
        let (files, both) = ("graph files", "graph files and ONNX models");
        let has_inputs = !(options.inputs.is_empty() && options.arrays.is_empty());
        let settings = [
            ("onnx", self.onnx.is_some(), is_model, "ONNX models"),
            ("test", self.test.is_some(), is_file, files),
            ("expose", !options.exposed.is_empty(), is_file, files),
            ("entry_point", !options.entry_points.is_empty(), is_file, files),
            ("param", !options.params.is_empty(), is_file || is_model, both),
            ("input", has_inputs, is_file || is_model, both),
        ];
        match settings.into_iter().find(|&(_, is_given, applies, _)| is_given && !applies) {
            Some((name, .., users)) => Err(diagnostic!(BadValue, "`{name}` is only for {users}")),
            None => Ok(()),
        }
    }

    fn model_options(&self) -> Result<OnnxOptions, Diagnostics> {
        let mut chosen = self.onnx.clone().unwrap_or_default().machine(self.target()?);
        chosen = chosen.attached(self.options.attached.clone());
        for (name, value) in &self.options.params {
            chosen = chosen.dim(name, size(name, value)?);
        }
        for input in &self.options.inputs {
            chosen = chosen.input_file(input.name.as_deref(), &input.path);
        }
        let arrays = self.options.arrays.iter().cloned();
        Ok(arrays.fold(chosen, |chosen, (name, values)| chosen.input(name, values)))
    }
}

fn size(name: &str, value: &str) -> Result<u64, Diagnostic> {
    value.trim().parse().map_err(|_| {
        let param = Knob::Param(name.to_owned(), Some(value.to_owned()));
        diagnostic!(BadValue, "a dimension is a whole number of 0 or more").about(param)
    })
}
