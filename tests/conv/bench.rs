//! A graph with the values that its outputs should have.

use std::collections::BTreeSet;
use std::fmt::Debug;

use ipusim::{Code, DType, Graph, Init, Machine, Report, Simulator, Tensor};

use crate::support::{Dice, array, assert_close};

/// An operand and its values.
pub struct Known {
    pub tensor: Tensor,
    pub values: Vec<f64>,
}

pub struct Bench {
    pub graph: Graph,
    pub dice: Dice,
    pub dtype: DType,
    /// Whether operands get random storage and mappings, or are left for the op to lay out.
    pub is_messy: bool,
    expected: Vec<Vec<f64>>,
}

impl Bench {
    pub fn new(seed: u64, machine: Option<Machine>) -> Self {
        let mut dice = Dice::new(seed);
        let graph = Graph::new(machine.unwrap_or_else(|| dice.machine()));
        let (dtype, is_messy) = (dice.pick(&[DType::F16, DType::F32]), dice.one_in(2));
        Self { graph, dice, dtype, is_messy, expected: Vec::new() }
    }

    /// Small whole numbers, so that sums are exact in any order and one wrong term shows.
    pub fn operand(&mut self, name: &str, shape: &[u64]) -> Known {
        let len = shape.iter().product();
        let values = Vec::from_iter((0..len).map(|_| self.dice.below(5) as f64 - 2.0));
        self.operand_of(name, shape, values)
    }

    pub fn operand_of(&mut self, name: &str, shape: &[u64], values: Vec<f64>) -> Known {
        if self.is_messy {
            let tensor = self.dice.tensor(&mut self.graph, name, self.dtype, shape, &values);
            return Known { tensor, values };
        }
        let tensor = self.graph.tensor(name, self.dtype, shape).unwrap();
        self.graph.init(&tensor, Init::Values(array(self.dtype, shape, &values))).unwrap();
        Known { tensor, values }
    }

    pub fn expect(&mut self, tensor: &Tensor, values: Vec<f64>) {
        self.graph.output(self.expected.len().to_string(), tensor).unwrap();
        self.expected.push(values);
    }

    /// Runs the graph and compares its outputs, each to within `tolerance`.
    #[track_caller]
    pub fn check(self, tolerance: f64, context: &dyn Debug) -> Report {
        let outcome = Simulator::new().allow_oom(true).run(self.graph);
        let report = outcome.unwrap_or_else(|failure| panic!("{failure}: {context:?}"));
        let plans = plans(&report);
        for (index, expected) in self.expected.iter().enumerate() {
            let ours = report.values(&index.to_string()).unwrap().values().to_f64();
            assert_close(&ours, expected, |_| tolerance, &(index, context, &plans));
        }
        let excused =
            |code| code == Code::OutOfMemory || (self.is_messy && code == Code::SubwordWrite);
        let warnings = report.warnings.clone();
        assert!(
            warnings.into_iter().all(|w| excused(w.code)),
            "{}: {context:?} {plans:?}",
            report.warnings
        );
        report
    }
}

pub fn plans(report: &Report) -> Vec<String> {
    report.timing.steps.iter().filter_map(|step| step.plan.clone()).collect()
}

/// What a set of runs has exercised: the words of their plans, and their codelets.
#[derive(Default)]
pub struct Coverage(BTreeSet<String>);

impl Coverage {
    pub fn add(&mut self, report: &Report) {
        self.0.extend(plans(report));
        self.0.extend(report.timing.steps.iter().flat_map(|step| step.codelets.keys().cloned()));
    }

    #[track_caller]
    pub fn assert_has(&self, wanted: &[&str]) {
        let is_missing = |word: &&&str| !self.0.iter().any(|seen| seen.contains(**word));
        assert_eq!(Vec::from_iter(wanted.iter().filter(is_missing)), [&""; 0]);
    }
}
