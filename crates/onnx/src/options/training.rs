//! How a model is trained.

use std::fmt;

use ipusim_diagnostic::{Knob, Result, diagnostic};

use super::Options;
use super::pods::check_count;

/// The rule that changes the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimiser {
    /// Plain gradient descent.
    Sgd,
    /// With PyTorch's defaults: betas of 0.9 and 0.999, and an epsilon of 10⁻⁸.
    Adam,
}

/// Where an optimiser keeps its state: Adam's moments, and what weights in f16 have lost in rounding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OptimiserState {
    /// On the tiles, unless the model then does not fit.
    #[default]
    Auto,
    /// On the tiles.
    Tiles,
    /// In remote memory, from which each step loads it, and to which it stores it again.
    Remote,
}

impl fmt::Display for Optimiser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for OptimiserState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Training {
    pub optimiser: Option<Optimiser>,
    steps: Option<u64>,
    learning_rate: Option<f64>,
    pub frozen: Vec<String>,
    pub recomputes: bool,
    pub loss_scale: Option<f64>,
    pub state: OptimiserState,
}

impl Options {
    /// Trains the weights on the same inputs at every step. The loss is that of [`Options::grad`]
    /// or [`Options::loss`]. Each weight `NAME` gains an output `trained_NAME`, and the output
    /// `losses` has an entry for each step.
    #[must_use]
    pub fn train(mut self, optimiser: impl Into<Option<Optimiser>>) -> Self {
        self.training.optimiser = optimiser.into();
        self
    }

    /// The steps of training: 1 by default.
    #[must_use]
    pub fn steps(mut self, steps: impl Into<Option<u64>>) -> Self {
        self.training.steps = steps.into();
        self
    }

    /// The optimiser's learning rate: 0.01 by default.
    #[must_use]
    pub fn learning_rate(mut self, rate: impl Into<Option<f64>>) -> Self {
        self.training.learning_rate = rate.into();
        self
    }

    /// Gives no gradient to the weights whose whole names match. `*` stands for any text, and `?`
    /// for one character.
    #[must_use]
    pub fn freeze(mut self, pattern: impl Into<String>) -> Self {
        self.training.frozen.push(pattern.into());
        self
    }

    /// Has the backward pass work out most activations again, so that they need not be kept.
    #[must_use]
    pub fn recompute(mut self, recomputes: bool) -> Self {
        self.training.recomputes = recomputes;
        self
    }

    /// Multiplies the loss by this before the backward pass, and divides the gradients by it in
    /// the optimiser. By default f32 has none, and f16 has a power of two that suits the loss.
    #[must_use]
    pub fn loss_scale(mut self, scale: impl Into<Option<f64>>) -> Self {
        self.training.loss_scale = scale.into();
        self
    }

    /// Where the optimiser keeps its state.
    #[must_use]
    pub fn optimiser_state(mut self, state: OptimiserState) -> Self {
        self.training.state = state;
        self
    }
}

impl Training {
    pub fn steps(&self) -> u64 {
        self.steps.unwrap_or(1)
    }

    pub fn learning_rate(&self) -> f64 {
        self.learning_rate.unwrap_or(0.01)
    }

    pub fn choices(&self) -> [(&'static str, Option<String>); 7] {
        [
            ("--train", self.optimiser.map(|x| x.to_string())),
            ("--steps", self.steps.map(|x| x.to_string())),
            ("--learning-rate", self.learning_rate.map(|x| x.to_string())),
            ("--freeze", (!self.frozen.is_empty()).then(|| self.frozen.join(" "))),
            ("--recompute", self.recomputes.then(|| "true".to_owned())),
            ("--loss-scale", self.loss_scale.map(|x| x.to_string())),
            (
                "--optimiser-state",
                (self.state != OptimiserState::Auto).then(|| self.state.to_string()),
            ),
        ]
    }

    /// `has_grad` says that gradients are asked for as outputs.
    pub fn check(&self, has_grad: bool) -> Result<()> {
        let (trains, train, grad) =
            (self.optimiser.is_some(), Knob::model("train", "sgd"), Knob::Model("grad", None));
        if trains && has_grad {
            let error = diagnostic!(BadValue, "a run gives gradients or trained weights, not both");
            return Err(error.advising([grad], |[grad]| format!("leave out {grad}")));
        }
        let needs = [
            ("steps", self.steps.is_some(), trains),
            ("learning_rate", self.learning_rate.is_some(), trains),
            ("loss_scale", self.loss_scale.is_some(), trains),
            ("optimiser_state", self.state != OptimiserState::Auto, trains),
            ("freeze", !self.frozen.is_empty(), trains || has_grad),
            ("recompute", self.recomputes, trains || has_grad),
        ];
        if let Some((name, ..)) =
            needs.into_iter().find(|&(_, is_given, applies)| is_given && !applies)
        {
            let error =
                diagnostic!(BadValue, "it is only for training").about(Knob::Model(name, None));
            return Err(error.advising([train], |[train]| format!("add {train}")));
        }
        let numbers =
            [("learning_rate", self.learning_rate, 0.0), ("loss_scale", self.loss_scale, 1e-30)];
        for (name, number, least) in numbers {
            if let Some(number) = number.filter(|number| !(least..=1e30).contains(number)) {
                let error = diagnostic!(BadValue, "it must be from {least:?} to 1e30");
                return Err(error.about(Knob::model(name, number)));
            }
        }
        check_count("steps", self.steps())
    }
}
