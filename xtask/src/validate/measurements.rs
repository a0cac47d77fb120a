//! Single published figures, of hardware and of Graphcore's model, each beside a graph that restates it.

use std::process::Command;

use serde_json::Value;

use crate::{Result, project};

const TOTAL: &str = "/cycles/total";
const COMPUTE: &str = "/cycles/compute";
const HOST: &str = "/cycles/host";

/// What was measured; on what and by whom; the cycles; our graph with its flags; our figure.
#[rustfmt::skip]
const MEASUREMENTS: &[(&str, &str, f64, &str, &str)] = &[
    ("Halo exchange, 20 steps", "Model of a GC2; lbm-graphcore", 21_010.0, "../../examples/halo_exchange.toml", TOTAL),
    ("Matrix times vector: mean compute on a tile", "Model of a GC2; Graphcore's tutorials", 4533.8, "matrix_vector.toml", "/tile_mean/compute"),
    ("A word from tile to tile with a sync, idle chip", "GC2; Jia et al.", 213.0, "words.toml", TOTAL),
    ("A word to every tile", "GC2; Jia et al.", 310.0, "words.toml --param=receivers=1215", TOTAL),
    ("A word from every tile", "GC2; Jia et al.", 1336.0, "words.toml --param=senders=1215", TOTAL),
    ("The sum of one f32 on each tile", "GC2; Jia et al.", 3152.0, "sum.toml", TOTAL),
    ("The sum of 16 on each tile", "GC2; Jia et al.", 3360.0, "sum.toml --param=each=16", TOTAL),
    ("A word from the host", "GC2; Jia et al.", 14_096.0, "host.toml", HOST),
    ("f16 (48 × 16)(16 × 16) on a tile", "Bow; tessellate-ipu", 524.0, "product.toml --param=rows=48", COMPUTE),
    ("f16 (2,048 × 16)(16 × 16) on a tile", "Bow; tessellate-ipu", 8525.0, "product.toml --param=rows=2048", COMPUTE),
    // These two are net of the 45 cycles that reading the counter takes.
    ("Adding 10 f32 on a tile", "Mk2; tessellate-ipu", 285.0, "add.toml --param=len=10", COMPUTE),
    ("Adding 1,024 f32 on a tile", "Mk2; tessellate-ipu", 1815.0, "add.toml --param=len=1024", COMPUTE),
];

pub(super) fn table() -> Result<String> {
    let binary = std::path::absolute(project::ipusim()?).map_err(|error| error.to_string())?;
    let mut table = "| Program | Measured on; by | Theirs | Ours | Difference |\n".to_owned();
    table += "| --- | --- | ---: | ---: | ---: |\n";
    for &(what, source, theirs, graph, figure) in MEASUREMENTS {
        // None of them counts the start of a run.
        let output = Command::new(&binary)
            .current_dir(project::root().join("xtask/measurements"))
            .args(["estimate", "--json", "--set=run_start_cycles=0"])
            .args(graph.split(' '))
            .output()
            .map_err(|error| format!("cannot run {}: {error}", binary.display()))?;
        let result: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let ours = result.pointer(figure).and_then(Value::as_f64);
        let ours = ours.ok_or_else(|| format!("{graph}: {}", result["diagnostics"]))?;
        let difference = 100.0 * (ours / theirs - 1.0);
        table += &format!("| {what} | {source} | {theirs:.0} | {ours:.0} | {difference:+.1} % |\n");
    }
    Ok(table)
}
