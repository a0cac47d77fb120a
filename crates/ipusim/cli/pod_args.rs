//! The flags that spread a model over chips, and train it.

use clap::Args;
use ipusim::{OnnxOptions, Optimiser, OptimiserState};

/// Each flag names it, since a heading for the whole struct would go on over the flags that follow.
const HEADING: &str = "Pods and training, for ONNX models";

#[derive(Clone, Debug, Args)]
pub struct PodArgs {
    /// Cut the model into a pipeline of N stages, one a chip, balanced in cycles under the memory limit
    #[arg(help_heading = HEADING, long, value_name = "N")]
    stages: Option<u32>,
    /// Start a stage at this node, or at the one that makes this value; once for each stage but the first
    #[arg(help_heading = HEADING, long, value_name = "NODE")]
    cut: Vec<String>,
    /// Work through each replica's share of the batch in M equal parts
    #[arg(help_heading = HEADING, long, value_name = "M")]
    micro_batches: Option<u64>,
    /// Split the batch evenly among R copies of the model; the outputs are joined again
    #[arg(help_heading = HEADING, long, value_name = "R")]
    replicas: Option<u32>,
    /// Train on the inputs, and give `losses` and for each weight a `trained_NAME`
    #[arg(help_heading = HEADING, long, value_name = "sgd|adam", value_parser = optimiser, group = "backward")]
    train: Option<Optimiser>,
    /// The steps of training [default: 1]
    #[arg(help_heading = HEADING, long, value_name = "N")]
    steps: Option<u64>,
    /// The optimiser's learning rate [default: 0.01]
    #[arg(help_heading = HEADING, long, value_name = "RATE", allow_negative_numbers = true)]
    learning_rate: Option<f64>,
    /// Give no gradient to the weights of this name, in which `*` stands for any text
    #[arg(help_heading = HEADING, long, value_name = "PATTERN")]
    freeze: Vec<String>,
    /// Work activations out again in the backward pass, so that they need not be kept
    #[arg(help_heading = HEADING, long)]
    recompute: bool,
    /// Multiply the loss by this for the backward pass [default: in f16, a power of two that suits it]
    #[arg(help_heading = HEADING, long, value_name = "SCALE", allow_negative_numbers = true)]
    loss_scale: Option<f64>,
    /// Where the optimiser keeps its state [default: auto, which is on the tiles if it fits]
    #[arg(help_heading = HEADING, long, value_name = "auto|tiles|remote", value_parser = state)]
    optimiser_state: Option<OptimiserState>,
}

impl PodArgs {
    pub fn apply(&self, options: OnnxOptions) -> OnnxOptions {
        let options = (options.stages(self.stages).micro_batches(self.micro_batches))
            .replicas(self.replicas)
            .train(self.train)
            .steps(self.steps)
            .learning_rate(self.learning_rate)
            .recompute(self.recompute)
            .loss_scale(self.loss_scale)
            .optimiser_state(self.optimiser_state.unwrap_or_default());
        self.freeze
            .iter()
            .fold(self.cut.iter().fold(options, OnnxOptions::cut), OnnxOptions::freeze)
    }

    /// Each flag that changes anything, with its value.
    pub fn given(&self) -> Vec<(&'static str, String)> {
        self.apply(OnnxOptions::new()).pod_choices().collect()
    }
}

fn optimiser(text: &str) -> Result<Optimiser, &'static str> {
    one_of(text, [Optimiser::Sgd, Optimiser::Adam]).ok_or("expected sgd or adam")
}

fn state(text: &str) -> Result<OptimiserState, &'static str> {
    use OptimiserState::*;
    one_of(text, [Auto, Tiles, Remote]).ok_or("expected auto, tiles or remote")
}

fn one_of<T: ToString>(text: &str, all: impl IntoIterator<Item = T>) -> Option<T> {
    all.into_iter().find(|one| one.to_string().eq_ignore_ascii_case(text.trim()))
}
