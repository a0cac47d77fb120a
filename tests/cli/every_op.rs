//! A small graph for every op, for the tests that must reach them all.

use ipusim::{Bytes, Diagnostics, Report, Simulator};
use ipusim_file::{GraphFile, LoadOptions};

/// Each needs two IPUs, and has the parameters n, c, h and w.
pub fn graphs() -> Vec<String> {
    let lines = include_str!("every_op.txt").lines();
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let (steps, tensors): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("op ="));
    let graph = |step: &str| {
        let names =
            |name: &str| ["'", "[", "."].iter().any(|x| step.contains(&format!("'{name}{x}")));
        let outputs =
            Vec::from_iter(["y", "gamma", "r1", "r2", "r3"].into_iter().filter(|x| names(x)));
        let used = tensors.iter().copied().filter(|line| names(line.split(' ').next().unwrap()));
        let tensors = Vec::from_iter(used).join("\n");
        let is_shared = ["'all_", "reduce_scatter", "norm_size"].iter().any(|x| step.contains(x));
        let replicas = if is_shared { "replicas = 2" } else { "" };
        let far = "remote_buffers.far = { type = 'f16', shape = ['h', 'w'], rows = 'c', init = 2 }";
        let far = if names("far") { far } else { "" };
        format!(
            "version = 1\n{replicas}\n{far}\noutputs = {outputs:?}\nprogram = [{{ {step} }}]\n\
             params = {{ n = 2, c = 5, h = 7, w = 9 }}\n[tensors]\n{tensors}"
        )
    };
    steps.into_iter().map(graph).collect()
}

/// Runs a graph with `KEY=VALUE` settings of the machine, or else of its parameters.
pub fn run(text: &str, settings: &str) -> Result<Report, Diagnostics> {
    let mut options = LoadOptions::default();
    options.codelets = ipusim::builtin_codelets();
    for setting in ["ipus=2"].into_iter().chain(settings.split_whitespace()) {
        let (key, value) = setting.split_once('=').unwrap();
        let list = if key.len() == 1 { &mut options.params } else { &mut options.set };
        list.push((key.into(), value.into()));
    }
    let attempt = std::panic::AssertUnwindSafe(|| {
        let loaded = GraphFile::from_text("g.toml", text)?.build(&options, None)?;
        let simulator = Simulator::new().allow_oom(true).host_memory(Bytes(1 << 26));
        simulator.run(loaded.graph).map_err(|failure| failure.diagnostics)
    });
    std::panic::catch_unwind(attempt).unwrap_or_else(|_| panic!("with {settings}, for\n{text}"))
}

#[test]
fn no_op_is_left_out() {
    let (all, ops) = (graphs().concat(), crate::sandbox::Sandbox::new().json("ops"));
    let control = [
        "call",
        "execute",
        "if",
        "print",
        "repeat",
        "stream_out",
        "switch",
        "sync",
        "cycle_stamp",
        "set_rounding",
        "while",
        "write_undef",
    ];
    for name in ops["ops"].as_array().unwrap().iter().map(|op| op["name"].as_str().unwrap()) {
        assert!(control.contains(&name) || all.contains(&format!("op = '{name}'")), "{name}");
    }
}
