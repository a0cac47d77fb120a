//! No op is much costlier at an awkward size than at the next round one, if it chooses its layouts.
//!
//! `IPUSIM_FUZZ_SEED` and `IPUSIM_FUZZ_SCALE` draw other sizes and more of them, and
//! `IPUSIM_FUZZ_ONLY` keeps the steps that contain one of its words.

#[path = "../support/mod.rs"]
mod support;

use ipusim::{Report, Simulator};
use ipusim_file::{GraphFile, LoadOptions};
use ipusim_graph::internal::*;
use support::Dice;

const ROUND: u64 = 256;
const MOST_SLOWDOWN: f64 = 1.5;
/// A job whose operands and results take up to this share of the chip has little on any tile.
const SMALL_SHARE: f64 = 0.03;
const MOST_BYTES: u64 = 100_000;
const MOST_ELEMENTS: f64 = 8e6;

fn lines() -> impl Iterator<Item = &'static str> {
    include_str!("cases.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn steps() -> impl Iterator<Item = &'static str> {
    lines().filter(|line| line.starts_with("op ="))
}

/// The estimate, and the share of the chip that the operands and the results take.
fn estimate(step: &str, dtype: &str, [m, n]: [u64; 2]) -> (Report, f64) {
    let names = |name: &str| ["'", "."].iter().any(|end| step.contains(&format!("'{name}{end}")));
    let tensors = lines().filter(|line| names(line.split(' ').next().unwrap()));
    let tensors = Vec::from_iter(tensors).join("\n").replace("'T'", &format!("'{dtype}'"));
    let outputs = Vec::from_iter(["y", "r1", "r2", "r3"].into_iter().filter(|name| names(name)));
    let replicas = 1 + u32::from(step.contains("'all_") || step.contains("reduce_scatter"));
    let text = format!(
        "version = 1\nreplicas = {replicas}\noutputs = {outputs:?}\nprogram = [{{ {step} }}]\n\
         params = {{ m = {m}, n = {n} }}\n\
         remote_buffers.far = {{ type = '{dtype}', shape = ['m', 'n'] }}\n[tensors]\n{tensors}"
    );
    let mut options = LoadOptions::default();
    options.set.push(("ipus".into(), replicas.to_string()));
    let loaded = GraphFile::from_text("g.toml", &text).and_then(|file| file.build(&options, None));
    let graph = loaded.unwrap_or_else(|errors| panic!("{errors}\n{text}")).graph;
    let named = graph.tensors().iter().filter(|tensor| names(&tensor.name));
    let bytes: u64 = named.map(|x| x.shape.iter().product::<u64>() * x.dtype.size()).sum();
    let chip = u64::from(graph.num_tiles()) * graph.machine().bytes_per_tile().0;
    let report = Simulator::new().allow_oom(true).estimate(graph);
    (report.unwrap_or_else(|failure| panic!("{failure}\n{text}")), bytes as f64 / chip as f64)
}

/// What is wrong with a step at `sizes`, beside the same at `round`.
fn cliff(step: &str, dtype: &str, sizes: [u64; 2], round: [u64; 2]) -> Option<String> {
    let ((own, share), (other, _)) = (estimate(step, dtype, sizes), estimate(step, dtype, round));
    let (cycles, round_cycles) = (own.timing.total.0, other.timing.total.0);
    let slowdown = cycles as f64 / round_cycles as f64;
    let alive = own.memory.max_tile_live_bytes.0;
    let fault = if slowdown > MOST_SLOWDOWN {
        format!("{slowdown:.2} times {round:?}: {cycles} against {round_cycles} cycles")
    } else if share <= SMALL_SHARE && alive > MOST_BYTES {
        format!("{alive} bytes alive on a tile")
    } else {
        return None;
    };
    Some(format!("{dtype} {sizes:?}: {fault}: {step}"))
}

/// Sizes of every magnitude, and often just short of a round one, where there is least to spare.
fn draw(dice: &mut Dice, most: f64) -> u64 {
    let size = dice.between(2f64.ln(), most.ln()).exp() as u64;
    if dice.one_in(2) { size } else { size.next_multiple_of(ROUND) - 1 - dice.below(12) }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[test]
fn every_op_has_a_case() {
    for op in ipusim::ops::registry() {
        let start = format!("op = '{}',", op.name);
        assert!(steps().any(|step| step.starts_with(&start)), "{} is not in cases.txt", op.name);
    }
}

#[test]
fn random_sizes_cost_little_more_than_round_ones() {
    let only = std::env::var("IPUSIM_FUZZ_ONLY").unwrap_or_default();
    let (seed, mut faults) = (setting("IPUSIM_FUZZ_SEED", 0), Vec::new());
    for step in steps().filter(|step| only.split(',').any(|word| step.contains(word))) {
        // A step's sizes stay the same when others are added.
        let own =
            step.bytes().fold(seed, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let dice = &mut Dice::new(own);
        for dtype in ["f16", "f32"].repeat(setting("IPUSIM_FUZZ_SCALE", 1) as usize) {
            let n = draw(dice, 4096.0);
            let sizes = [draw(dice, (MOST_ELEMENTS / n as f64).min(32_768.0)), n];
            let rounded = dice.pick(&[[true, true], [false, true], [true, false]]);
            let round =
                [0, 1].map(|dim| sizes[dim].next_multiple_of(if rounded[dim] { ROUND } else { 1 }));
            faults.extend(cliff(step, dtype, sizes, round));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn ragged_ends_and_lone_partials_are_no_cliffs() {
    for (words, sizes) in [
        ("dims = [0], operation = 'max'", [5253, 244]),
        ("dims = [0], operation = 'max'", [249, 3830]),
        ("dims = [1], operation = 'min'", [7326, 253]),
        ("operation = 'mul'", [1701, 248]),
        ("operation = 'mul'", [245, 3573]),
        ("'softmax', in = 'heads'", [992, 3910]),
        ("'softmax', in = 'x'", [2292, 249]),
        ("'norm_param_gradients'", [3, 29]),
        ("'scaled_add'", [5111, 955]),
        ("'all_reduce'", [99, 9]),
    ] {
        let step = steps().find(|step| step.contains(words)).unwrap();
        assert_eq!(cliff(step, "f16", sizes, sizes.map(|size| size.next_multiple_of(ROUND))), None);
    }
}

#[test]
fn a_bias_and_a_layer_norm_are_not_sent_from_one_tile() {
    for (words, sizes) in
        [("['x', 'row'], out = 'r1', expr", [1024, 1024]), ("'layer_norm'", [2048, 768])]
    {
        let step = steps().find(|step| step.contains(words)).unwrap();
        let (small, large) =
            (estimate(step, "f32", sizes).0, estimate(step, "f32", [4096, sizes[1]]).0);
        assert!(small.memory.max_tile_live_bytes <= large.memory.max_tile_live_bytes, "{step}");
        assert!(small.timing.total <= large.timing.total, "{step}");
    }
}
