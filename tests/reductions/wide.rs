//! Reductions in which each of thousands of tiles holds less than a row.

use ipusim::ops::{Op, Operation, Reduce};
use ipusim::{DType, Graph, Init, Machine, Map, Tensor};
use ipusim_region::pieces_spent;

use crate::run;
use crate::support::{Dice, array};

/// Small whole numbers, whose sums are exact in any order.
fn matrix(graph: &mut Graph, dtype: DType, shape: [u64; 2], dice: &mut Dice) -> (Tensor, Vec<f64>) {
    let values = Vec::from_iter((0..shape[0] * shape[1]).map(|_| dice.below(9) as f64 - 4.0));
    let tensor = graph.tensor(format!("x{shape:?}"), dtype, &shape).unwrap();
    graph.map(&tensor, Map::LINEAR).unwrap();
    graph.init(&tensor, Init::Values(array(dtype, &shape, &values))).unwrap();
    (tensor, values)
}

#[test]
fn their_values_are_right_and_their_pieces_few() {
    let dice = &mut Dice::new(1);
    for (dtype, operation, shapes) in [
        (DType::F16, Operation::Add, &[[2001, 2047]][..]),
        (DType::F32, Operation::SquareAdd, &[[1999, 2311]]),
        (DType::I32, Operation::Max, &[[2003, 1801]]),
        // Two layouts, whose rows end in different places.
        (DType::F32, Operation::Add, &[[2300, 2047], [1701, 2047]]),
    ] {
        let mut graph = Graph::new(Machine::named("pod4").unwrap());
        let (tensors, values): (Vec<_>, Vec<_>) =
            shapes.iter().map(|&shape| matrix(&mut graph, dtype, shape, dice)).unzip();
        let (x, values) = (Tensor::concat(&tensors, 0).unwrap(), values.concat());
        let before = pieces_spent();
        let y = Reduce::new(&x, [0]).operation(operation).add_to(&mut graph).unwrap();
        let pieces = pieces_spent() - before;
        // A tile combines its parts of two layouts first, and few of those results join into rows.
        let most = if shapes.len() == 1 { x.len() / 3 } else { x.len() };
        assert!((1..most).contains(&pieces), "{pieces} pieces for {shapes:?}");

        let columns = shapes[0][1] as usize;
        let wanted = (0..columns).map(|column| {
            let own = values[column..].iter().step_by(columns);
            match operation {
                Operation::Max => own.fold(f64::MIN, |most, &x| x.max(most)),
                Operation::SquareAdd => own.map(|x| x * x).sum(),
                _ => own.sum(),
            }
        });
        assert_eq!(run(graph, &[y]).0[0], Vec::from_iter(wanted), "{operation} of {shapes:?}");
    }
}
