//! Everything that a step's `op` can be: the control steps, and the ops of the registry.

use ipusim_ops::{Kind, OpEntry};

/// What a key of a step holds.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// A parameter, as ops have them.
    Param(Kind),
    /// A list of steps.
    Steps,
    /// A list of tables, each with a whole number `value` and a list of steps `body`.
    Cases,
    /// Values, as a tensor's `init` gives them.
    Init,
}

/// One key of a step.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StepKey {
    /// Its name.
    pub name: &'static str,
    /// What it holds.
    pub form: Form,
    /// Whether a step must give it.
    pub required: bool,
    /// What it means.
    pub doc: &'static str,
}

/// One value of `op`.
#[derive(Clone, Debug)]
pub struct StepType {
    /// Its name.
    pub name: &'static str,
    /// What it does.
    pub doc: &'static str,
    /// Its keys, besides `op`, `name` and `scope`.
    pub keys: Vec<StepKey>,
    pub(super) action: Action,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Op(OpEntry),
    Call,
    Copy,
    CycleStamp,
    Execute,
    If,
    Print,
    Repeat,
    SetRounding,
    StreamIn,
    StreamOut,
    Switch,
    Sync,
    While,
    WriteUndef,
}

/// Every value of `op`, in order of name.
pub fn step_types() -> Vec<StepType> {
    let ops = ipusim_ops::registry().into_iter().map(|op| {
        let keys = op.keys.iter().map(|key| StepKey {
            name: key.name,
            form: Form::Param(key.kind),
            required: key.required,
            doc: key.doc,
        });
        StepType { name: op.name, doc: op.doc, keys: keys.collect(), action: Action::Op(op) }
    });
    let mut types: Vec<StepType> = ops.chain(control_steps()).collect();
    types.sort_by_key(|step| step.name);
    types
}

#[rustfmt::skip]
fn control_steps() -> [StepType; 14] {
    use Form::{Cases, Steps};
    let [view, out, text, count, int, switch] =
        [Kind::Tensor, Kind::Out, Kind::Text, Kind::Count, Kind::Int, Kind::Bool].map(Form::Param);
    let need = |name, form, doc| StepKey { name, form, required: true, doc };
    let may = |name, form, doc| StepKey { name, form, required: false, doc };
    let step = |name, action, doc, keys: &[StepKey]| StepType { name, doc, keys: keys.into(), action };
    let stream = may("stream", text, "The name of the stream; by default that of the tensor.");
    [
        step("call", Action::Call, "Runs a program, which is built once.", &[
            need("program", text, "The name of a list of steps under `programs`."),
        ]),
        step("copy", Action::Copy, "Copies elements in row-major order.", &[
            need("in", view, "The elements to read."),
            need("out", out, "As many elements of the same type. A new one has the shape of `in`."),
        ]),
        step("cycle_stamp", Action::CycleStamp, "Reads the cycles so far, at no cost.", &[
            may("out", view, "Two u32, the low word first. Without them it is shown on standard error."),
        ]),
        step("execute", Action::Execute, "Runs a compute set, with the moves that its fields need.", &[
            need("compute_set", text, "The name of a list of vertices under `compute_sets`."),
        ]),
        step("if", Action::If, "Runs one of two lists of steps.", &[
            need("cond", view, "A scalar."),
            may("then", Steps, "What runs if `cond` is not zero."),
            may("else", Steps, "What runs if it is zero."),
            may("expect", switch, "The value of `cond` that an estimate follows."),
        ]),
        step("print", Action::Print, "Shows values on standard error.", &[
            need("in", view, "The elements to show."),
        ]),
        step("repeat", Action::Repeat, "Runs steps a fixed number of times.", &[
            need("times", count, "How often."),
            need("body", Steps, "What runs."),
        ]),
        step("set_rounding", Action::SetRounding, "Changes how later steps round to f16.", &[
            may("stochastic", switch, "In place of the machine's `stochastic_rounding`."),
            may("nan_on_overflow", switch, "Whether a result past the range is NaN, or saturates."),
        ]),
        step("stream_in", Action::StreamIn, "Copies from the host. The data is the `--input` of the stream's name.", &[
            need("out", view, "The elements to write."),
            stream,
            may("init", Form::Init, "The data if there is no `--input`. Random values are drawn afresh each time."),
        ]),
        step("stream_out", Action::StreamOut, "Copies to the host. The data is saved as `stream_NAME`.", &[
            need("in", view, "The elements to read."),
            stream,
        ]),
        step("switch", Action::Switch, "Runs the steps that an integer picks.", &[
            need("on", view, "An integer scalar."),
            need("cases", Cases, "The steps for each value."),
            may("default", Steps, "What runs for any other value."),
            may("expect", int, "The value of `on` that an estimate follows."),
        ]),
        step("sync", Action::Sync, "Makes every tile of the scope's chips, or of all, wait for the slowest.", &[]),
        step("while", Action::While, "Runs steps until a scalar is zero.", &[
            need("cond", view, "A scalar, tested before each round."),
            need("body", Steps, "What runs."),
            may("max_rounds", count, "More rounds than this are an error; by default 1,000,000."),
            may("expect", count, "The number of rounds that an estimate follows."),
        ]),
        step("write_undef", Action::WriteUndef, "Says that values are dead from here on.", &[
            need("out", view, "The elements."),
        ]),
    ]
}
