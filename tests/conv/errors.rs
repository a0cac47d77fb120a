use ipusim::ops::{Conv, ConvInputGrad, ConvWeightGrad, Matmul, Op, Pool, PoolKind};
use ipusim::{Code, DType, Graph, Simulator, Tensor};

use crate::support::{Dice, small_machine};

fn operands(shapes: [&[u64]; 2]) -> (Graph, [Tensor; 2]) {
    let mut graph = Graph::new(small_machine(4));
    let operands = [0, 1].map(|i| graph.tensor(["a", "b"][i], DType::F16, shapes[i]).unwrap());
    (graph, operands)
}

#[track_caller]
fn refused<T: Op<Output = Tensor>>(
    shapes: [&[u64]; 2],
    op: impl Fn([Tensor; 2]) -> T,
    code: Code,
    words: &str,
) {
    let (mut graph, operands) = operands(shapes);
    let error = op(operands).add_to(&mut graph).unwrap_err();
    assert!(error.code == code && error.message.contains(words), "{error}");
}

#[test]
fn bad_input_names_the_operands() {
    let (x, w): (&[u64], &[u64]) = (&[1, 4, 5, 5], &[8, 4, 3, 3]);
    let both = "`a` (f16 [1, 4, 5, 5]) and `b` (f16 [8, 3, 3, 3]): the input channels do not match";
    refused([x, &[8, 3, 3, 3]], Conv::new, Code::BadShape, both);
    refused([x, &[8, 4, 3, 6]], Conv::new, Code::BadShape, "larger than the padded field");
    refused(
        [x, w],
        |t| Conv::new(t).stride([1, 0]),
        Code::BadValue,
        "[8, 4, 3, 3]): `stride` is [1, 0]",
    );
    refused([x, w], |t| Conv::new(t).padding([1]), Code::BadShape, "each of 2 field dimension(s)");
    refused([x, w], |t| Conv::new(t).groups(3u64), Code::BadShape, "do not make 3 equal groups");
    refused(
        [x, w],
        |t| Conv::new(t).available_memory(f64::NAN),
        Code::BadValue,
        "`available_memory`",
    );
    refused(
        [&[1, 8, 3, 3], w],
        |t| ConvInputGrad::new(t, [5, 6]),
        Code::BadShape,
        "but dy has [3, 3]",
    );
    refused(
        [&[1, 8, 3, 3], x],
        |t| ConvWeightGrad::new(t, [3, 3]).update(true),
        Code::BadValue,
        "`out` that exists",
    );
    refused([&[2, 3], &[4, 5]], Matmul::new, Code::BadShape, "3 columns but the second has 4 rows");
    refused([&[1 << 20, 1 << 20], &[1 << 20, 1 << 20]], Matmul::new, Code::Limit, "2^46");
    refused([x, w], |[x, _]| Pool::new(x, PoolKind::Max, [6, 1]), Code::BadShape, "larger than");
}

#[test]
fn a_layer_that_cannot_fit_still_has_figures() {
    let build = || {
        let (mut graph, operands) = operands([&[8, 256, 56, 56], &[256, 256, 3, 3]]);
        let y = Conv::new(operands).add_to(&mut graph).unwrap();
        graph.output("y", &y).map(|()| graph).unwrap()
    };
    let failure = Simulator::new().estimate(build()).unwrap_err();
    assert!(failure.diagnostics.into_iter().any(|error| error.code == Code::OutOfMemory));
    let report = Simulator::new().allow_oom(true).estimate(build()).unwrap();
    assert!(!report.memory.fits && report.timing.total.0 > 8 * 256 * 256 * 9 * 54 * 54 / (4 * 32));
}

#[test]
fn extreme_keys_are_built_or_refused() {
    let (mut dice, mut built) = (Dice::new(5), 0);
    for _ in 0..400 {
        let mut list = |usual: u64| {
            let extremes = [0, 2, 1 << 12, 1 << 16, 1 << 32, u64::MAX];
            Vec::from_iter(
                (0..2).map(|_| if dice.one_in(6) { dice.pick(&extremes) } else { usual }),
            )
        };
        let (mut graph, operands) = operands([&[1, 4, 5, 3], &[8, 4, 3, 1]]);
        let conv = Conv::new(operands).stride(list(1)).dilation(list(1)).input_dilation(list(1));
        if conv.padding_lower(list(0)).padding_upper(list(1)).add_to(&mut graph).is_ok() {
            match Simulator::new().allow_oom(true).estimate(graph) {
                Ok(_) => built += 1,
                Err(failure) => assert!(failure.diagnostics.iter().all(|x| x.code == Code::Limit)),
            }
        }
    }
    assert!(built > 100);
}
