//! Building costs in proportion to regions and vertices, not elements. It is counted in pieces.

use ipusim::{Simulator, load_graph};
use ipusim_region::pieces_spent;

use crate::sandbox::Sandbox;

/// Each side of the larger matrix is this many times that of the smaller.
const SCALE: u64 = 8;
/// A larger job may get a plan with more pieces, but not one for each of its rows.
const MOST_GROWTH: f64 = SCALE as f64 / 2.0;

/// The pieces of building and estimating `steps`, on matrices of `side` × `side`. A tile is so
/// large that no plan needs serial rounds.
fn pieces(steps: &str, side: u64) -> u64 {
    let sandbox = Sandbox::with_graph(&format!(
        "machine = 'roomy.toml'
        params.n = {side}
        tensors.a = {{ type = 'f16', shape = ['n', 'n'] }}
        tensors.b = {{ type = 'f16', shape = ['n', 'n'] }}
        tensors.spread = {{ type = 'f16', shape = ['n', 'n'], map = 'linear' }}
        tensors.row = {{ type = 'f16', shape = ['n'] }}
        tensors.at = {{ type = 'u32', shape = ['n'] }}
        tensors.image = {{ type = 'f16', shape = [1, 16, 'n / 4', 'n / 4'] }}
        tensors.kernel = {{ type = 'f16', shape = [16, 16, 3, 3] }}
        program = [{steps}]"
    ));
    sandbox.write("roomy.toml", "tiles_per_ipu = 16\nbytes_per_tile = 67_108_864");
    // The count is of one thread.
    rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
        let graph = load_graph(sandbox.path("g.toml")).unwrap();
        Simulator::new().allow_oom(true).estimate(graph).unwrap();
        pieces_spent()
    })
}

/// How many times the pieces SCALE² times the elements take.
fn growth(steps: &str) -> f64 {
    let [small, large] = [256, 256 * SCALE].map(|side| pieces(steps, side));
    println!("{small} and {large} pieces: {steps}");
    large as f64 / small as f64
}

#[test]
fn pieces_grow_with_neither_the_elements_nor_the_rows() {
    let steps = [
        "{ op = 'copy', in = 'spread.transpose(1, 0)', out = 'a' }",
        "{ op = 'copy', in = 'spread[::2, ::-1]', out = 'a[:n / 2]' }",
        "{ op = 'cast', in = 'spread', out = 'y', type = 'f32' }",
        "{ op = 'map', in = ['a', 'row'], out = 'y', expr = '_1 + _2' }",
        "{ op = 'map', in = ['spread', 'spread.transpose(1, 0)'], out = 'y', expr = '_1 * _2' }",
        "{ op = 'reduce', in = 'spread', out = 'y', dims = [0] }",
        "{ op = 'reduce', in = 'spread', out = 'y', dims = [1] }",
        "{ op = 'softmax', in = 'a', out = 'y' }",
        "{ op = 'matmul', in = ['a', 'b'], out = 'y' }",
        "{ op = 'matmul', in = ['spread', 'spread'], out = 'y' }",
        "{ op = 'conv', in = ['image', 'kernel'], out = 'y', padding = [1, 1] }",
        "{ op = 'pool', in = 'image', out = 'y', kind = 'max', kernel = [2, 2], stride = [2, 2] }",
        "{ op = 'gather', in = ['a', 'at'], out = 'y' }",
        "{ op = 'scatter_add', in = ['a', 'at'], out = 'b' }",
    ];
    let is_proportionate = |steps: &&str| growth(steps) <= MOST_GROWTH;
    let (_, too_costly): (Vec<_>, Vec<_>) = steps.into_iter().partition(is_proportionate);
    assert_eq!(too_costly, [""; 0]);
}

/// This is the exception, and shows that the count sees such work.
#[test]
fn a_reshape_that_cuts_across_a_layout_does_grow() {
    let twisted =
        "spread[:n - 1].transpose(1, 0).reshape(n - 1, n).transpose(1, 0).reshape(n - 1, n)";
    let steps = format!("{{ op = 'copy', in = '{twisted}', out = 'a[1:]' }}");
    assert!(growth(&steps) > MOST_GROWTH);
}
