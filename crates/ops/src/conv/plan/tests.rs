//! The planner against the plans and estimates of PopLibs 2.0's own (Graphcore, MIT licence).

use ipusim_vertex::DType::{F16, F32};

use super::*;
use crate::conv::transform::defer_dilation;

fn planned(machine: &str, geometry: &Geometry, pass: Option<Pass>) -> Arc<Plan> {
    let machine = Machine::named(machine).unwrap();
    let memory = (0.6 * machine.bytes_per_tile().0 as f64) as u64;
    let options = Options { partials: F32, memory, is_lowered: false, pass, method: None };
    let target = Target::new(&machine, machine.tiles_per_ipu());
    plan(&defer_dilation(geometry).0, options, target).unwrap()
}

#[test]
fn plans_are_those_of_poplibs() {
    use Pass::{TrainingBwd as Bwd, TrainingFwd as Fwd, TrainingWu as Wu};
    let same = Geometry::square([128, 128], 28, 3, 1, [1, 1]);
    let point = Geometry::square([64, 256], 56, 1, 1, [0, 0]);
    let projection = Geometry::square([512, 1024], 28, 1, 2, [0, 0]);
    let stem = Geometry::square([4, 64], 224, 7, 2, [3, 3]);
    let depthwise = Geometry { groups: 128, ..Geometry::square([1, 1], 56, 3, 2, [1, 0]) };
    let layer = |sizes| Geometry::matmul(F16, 1, sizes);
    #[rustfmt::skip]
    let cases = [
        ("gc200", same.clone(), Some(Fwd), "AMP (1,16,8) into f32; no transform; field 5x1, batch 4, out 16, in 4", 23508),
        ("gc200", same.weight_gradient(), Some(Wu), "AMP (1,8,8) into f32; swap, expand 1; field 1x6, out 16, in 14", 25562),
        ("gc2", same, Some(Fwd), "AMP (1,16,8) into f32; expand 0; field 19x1, out 16, in 4", 28090),
        ("gc200", point.clone(), Some(Fwd), "AMP (1,16,16) into f32; no transform; field 1x92, out 16", 11863),
        ("gc200", point.weight_gradient(), Some(Wu), "AMP (1,16,16) into f32; expand 0 and 1; out 16, in 88", 17753),
        ("gc2", projection.clone(), Some(Fwd), "AMP (1,16,16) into f32; expand 0 and 1; field 1x6, out 64, in 3", 28695),
        ("gc2", projection.input_gradient(), Some(Bwd), "AMP (1,16,16) into f32; no transform; field 1x6, out 32, in 6", 26640),
        ("gc200", stem.clone(), Some(Fwd), "AMP (1,4,8) into f32; no transform; field 23x2, batch 4, out 8", 29529),
        ("gc200", stem.input_gradient(), Some(Bwd), "AMP (1,16,8) into f32; no transform; field 13x4, batch 4, kernel 7x1", 60338),
        ("gc200", stem.weight_gradient(), Some(Wu), "AMP (1,16,8) into f32; expand 1; out 8, in 14, kernel 13x1", 36824),
        ("gc200", depthwise.clone(), Some(Fwd), "SLIC (4,1,1) into f32; no transform; field 5x2, batch 4, groups 32", 3513),
        ("gc200", depthwise.input_gradient(), Some(Bwd), "AMP (1,8,8) into f32; combine 8; field 5x4, batch 4, groups 16", 9163),
        ("gc200", depthwise.weight_gradient(), Some(Wu), "vertical MAC (4,1,1) into f32; no transform; field 1x3, in 2, kernel 7x1, groups 32", 5848),
        ("gc200", layer([128, 1024, 4096]), Some(Fwd), "AMP (1,16,16) into f32; swap; field 1x23, out 8, in 8", 26063),
        ("gc200", layer([128, 4096, 1024]), Some(Bwd), "AMP (1,16,16) into f32; swap; field 1x7, out 8, in 26", 32953),
        ("gc200", layer([1024, 128, 4096]), Some(Wu), "AMP (1,16,16) into f32; swap; field 1x23, out 64", 31002),
        ("gc200", layer([1, 1000, 1000]), Some(Fwd), "horizontal MAC (1,40,1) into f32; joint, swap; field 1x25, in 25", 2261),
        ("gc200", layer([1000, 512, 30000]), None, "AMP (1,16,8) into f32; swap; field 1x183, out 8", 518378),
        ("gc2", layer([1000, 512, 30000]), None, "AMP (1,16,8) into f32; swap; field 1x152, out 4, in 2, serial out 8", 808360),
    ];
    let mut exact = 0;
    for (machine, geometry, pass, wanted, estimate) in cases {
        let plan = planned(machine, &geometry, pass);
        assert_eq!(plan.describe(2).to_string(), wanted);
        assert!(plan.estimate.abs_diff(estimate) * 25 < estimate, "{wanted}: {}", plan.estimate);
        exact += u32::from(plan.estimate == estimate);
    }
    // The others have a sum of several stages, or serial rounds.
    assert_eq!(exact, 15);
}

#[test]
fn deep_sums_take_several_stages() {
    assert_eq!(
        [15, 16, 32, 50, 124, 125, 25, 608, 71].map(next_depth),
        [1, 4, 6, 7, 11, 25, 5, 71, 8]
    );
}

#[test]
fn the_plan_does_not_depend_on_the_threads() {
    let layer = Geometry::square([48, 64], 35, 5, 1, [2, 2]).weight_gradient();
    let options =
        Options { partials: F32, memory: 20_000, is_lowered: false, pass: None, method: None };
    let target = Target::new(&Machine::named("gc2").unwrap(), 300);
    let plans = [1, 4].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| search::best(&layer, options, target)).unwrap()
    });
    assert_eq!(plans[0], plans[1]);
    assert!(plans[0].bytes <= options.memory && plans[0].serial.rounds() > 1, "{:?}", plans[0]);
}
