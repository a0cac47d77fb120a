//! Scopes, the chips' own clocks, and the links between them.

use ipusim::ops::{Conv, Gather, Lstm, Map as Each, Matmul, Op, Reduce, Softmax};
use ipusim::{Code, DType, Graph, Init, Machine, Map, Report, Scope, Simulator, StepKind, Tensor};

use crate::checker;
use crate::support::{Dice, assert_close, iota, small_machine};

fn pod(tiles: u32, ipus: u32) -> Machine {
    small_machine(tiles).with("ipus", ipus).unwrap()
}

fn random(graph: &mut Graph, shape: &[u64]) -> Tensor {
    let tensor = graph.tensor("x", DType::F32, shape).unwrap();
    graph.init(&tensor, Init::Uniform(-1.0, 1.0)).map(|()| tensor).unwrap()
}

/// One of several kinds of op, from [rows, 12] to the same.
fn layer(graph: &mut Graph, kind: u64, x: &Tensor) -> Result<Tensor, ipusim::Diagnostic> {
    let rows = x.shape()[0];
    match kind % 5 {
        0 => Matmul::new([x.clone(), random(graph, &[12, 12])]).add_to(graph),
        1 => Softmax::new(x).add_to(graph),
        2 => {
            let sums = Reduce::new(x, [0]).add_to(graph)?;
            Each::new([x.clone(), sums], "sin(_1 + _2)").add_to(graph)
        }
        3 => {
            let picks = graph.tensor("picks", DType::I32, &[rows])?;
            graph.init(&picks, Init::Iota)?;
            Gather::new([x.clone(), picks]).add_to(graph)
        }
        _ => {
            let operands = [x.reshape(&[1, rows, 3, 4])?, random(graph, &[rows, rows, 3, 3])];
            Conv::new(operands).padding([1, 1]).add_to(graph)?.reshape(&[rows, 12])
        }
    }
}

fn estimate(graph: Graph) -> Report {
    Simulator::new().per_tile(true).estimate(graph).unwrap()
}

#[test]
fn a_scope_keeps_an_op_to_its_tiles_and_changes_no_value() {
    for seed in 0..40 {
        let build = |is_scoped: bool| {
            let mut dice = Dice::new(seed);
            let (each, mut scopes) = (dice.pick(&[3, 4, 8]), Vec::new());
            let mut graph = Graph::new(pod(each, 4));
            let mut x = random(&mut graph, &[1 + dice.below(20), 12]);
            for place in 0..4 {
                let (ipu, tile, kind) =
                    (dice.below(3) as u32, dice.below(10) as u32, dice.below(5));
                let (scope, tiles) = dice.pick(&[
                    (Scope::Ipu(ipu), ipu * each..(ipu + 1) * each),
                    (Scope::Ipus(ipu..ipu + 2), ipu * each..(ipu + 2) * each),
                    (Scope::Tiles(tile..tile + 2), tile..tile + 2),
                ]);
                let add = |graph: &mut Graph| {
                    graph.named(&place.to_string(), |graph| layer(graph, kind, &x))
                };
                x = if is_scoped { graph.scoped(scope, add) } else { add(&mut graph) }.unwrap();
                scopes.push(tiles);
            }
            graph.output("y", &x).map(|()| (graph, scopes)).unwrap()
        };
        let [plain, scoped] =
            [false, true].map(|x| Simulator::new().per_tile(true).run(build(x).0).unwrap());
        let [plain_values, values] =
            [&plain, &scoped].map(|x| x.values("y").unwrap().values().to_f64());
        assert_close(&values, &plain_values, |_| 1e-3, &seed);
        let (graph, scopes) = build(true);
        let computing =
            scoped.timing.steps.iter().filter(|step| step.codelets.keys().any(|x| x != "Copy"));
        for step in computing {
            let tiles = &scopes[step.name[..1].parse::<usize>().unwrap()];
            let mut loads = (0..).zip(step.cycles_by_tile.as_ref().unwrap());
            assert!(
                loads.all(|(tile, load)| load.0 == 0 || tiles.contains(&tile)),
                "seed {seed}: {}",
                step.name
            );
        }
        assert_eq!(checker::verify(graph), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_scope_outside_the_machine_is_an_error() {
    let mut graph = Graph::new(pod(4, 2));
    for scope in [Scope::Ipu(2), Scope::Ipus(1..3), Scope::Ipus(1..1), Scope::Tiles(7..9)] {
        assert_eq!(graph.scoped(scope, |_| Ok(())).unwrap_err().code, Code::BadValue);
    }
}

/// The same work, on each of these chips.
fn work_on(ipus: &[u32], of: u32) -> Graph {
    let mut graph = Graph::new(pod(16, of));
    for &ipu in ipus {
        let rounds = |graph: &mut Graph| {
            let x = random(graph, &[40, 12]);
            let body = graph.block(|graph| {
                let y = (0..5).try_fold(x.clone(), |x, kind| layer(graph, kind, &x))?;
                graph.copy(&y, &x)
            })?;
            graph.repeat(1000, body)?;
            graph.output(ipu.to_string(), &x)
        };
        graph.scoped(Scope::Ipu(ipu), rounds).unwrap();
    }
    graph
}

#[test]
fn chips_work_at_the_same_time() {
    let alone = estimate(work_on(&[0], 1)).timing.total;
    assert_eq!(estimate(work_on(&[2], 4)).timing.total, alone);
    assert_eq!(estimate(work_on(&[0, 1, 2, 3], 4)).timing.total, alone);
}

#[test]
fn what_a_scoped_step_first_uses_settles_on_its_chip() {
    let on = |ipus: u32| {
        let mut graph = Graph::new(pod(16, 4));
        for ipu in 0..ipus {
            let [x, w, r] =
                [[5, 2, 8], [1, 32, 8], [1, 32, 8]].map(|shape| random(&mut graph, &shape));
            let cond = graph.tensor("cond", DType::Bool, &[]).unwrap();
            graph.init(&cond, Init::Fill(1.0)).unwrap();
            let branch = |graph: &mut Graph| {
                let then = graph.block(|graph| Lstm::new([x, w, r]).add_to(graph).map(drop))?;
                let otherwise = graph.block(|_| Ok(()))?;
                graph.if_else(&cond, then, otherwise, Some(true))
            };
            graph.scoped(Scope::Ipu(ipu), branch).unwrap();
        }
        estimate(graph).timing.total
    };
    assert!(on(4) * 100 < on(1) * 102);
}

#[test]
fn with_no_scope_a_pod_is_as_quick_as_one_chip() {
    for kind in 0..5 {
        let on = |ipus| {
            let mut graph = Graph::new(pod(16, ipus));
            let x = random(&mut graph, &[70, 12]);
            let y = layer(&mut graph, kind, &x).unwrap();
            graph.output("y", &y).map(|()| estimate(graph).timing.cycles).unwrap()
        };
        assert_eq!(on(16), on(1), "{kind}");
    }
}

#[test]
fn what_one_chip_cannot_hold_takes_more() {
    let mut graph = Graph::new(pod(2, 4));
    let x = random(&mut graph, &[600, 1000]);
    let y = Each::new([x.clone()], "exp(_1)").out(&x).add_to(&mut graph).unwrap();
    graph.output("y", &y).unwrap();
    assert!(estimate(graph).memory.fits);
}

/// The cycles of one exchange, in which each pair's first chip sends so many f32 to its second.
fn sending(ipus: u32, len: u64, pairs: &[[u32; 2]]) -> u64 {
    let mut graph = Graph::new(pod(64, ipus));
    let [from, to] = [0, 1].map(|end| {
        let on = |pair: &[u32; 2]| {
            graph.scoped(Scope::Ipu(pair[end]), |graph| {
                Ok(iota(graph, "x", DType::F32, &[len], Map::LINEAR))
            })
        };
        Tensor::concat(&pairs.iter().map(on).collect::<Result<Vec<_>, _>>().unwrap(), 0).unwrap()
    });
    graph.copy(&from, &to).unwrap();
    let steps = estimate(graph).timing.steps;
    assert_eq!(steps.iter().filter(|step| step.kind == StepKind::Sync).count(), 2);
    steps.iter().filter(|step| step.kind == StepKind::Exchange).map(|step| step.cycles.0).sum()
}

#[test]
fn traffic_that_shares_a_link_takes_turns() {
    let (machine, len) = (Machine::default(), 1 << 20);
    let at_the_rate = 4.0 * len as f64 / machine.link_bytes_per_second() * machine.clock_hz();
    let times =
        |pairs: &[[u32; 2]]| (sending(8, len, pairs) as f64 / at_the_rate * 10.0).round() / 10.0;
    assert_eq!(times(&[[0, 2]]), 1.0);
    assert_eq!(times(&[[0, 2], [2, 0], [1, 3], [4, 6]]), 1.0);
    assert_eq!(times(&[[0, 4], [2, 6]]), 2.0);
}

#[test]
fn only_a_full_rack_has_a_short_way_round() {
    assert!(sending(32, 1, &[[0, 30]]) > 2 * sending(32, 1, &[[0, 2]]));
    assert_eq!(sending(64, 1, &[[0, 62]]), sending(64, 1, &[[0, 2]]));
}
