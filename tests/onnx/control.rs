//! Branches, loops, sequences and a model's own functions.

use ipusim::{Code, Report, Simulator, Workload};

use crate::text::Model;
use crate::{compute_steps, half, options, values};

/// The most that any step ran.
fn rounds(report: &Report) -> u64 {
    report.timing.steps.iter().map(|step| step.runs).max().unwrap()
}

fn branch(given: &str, then: &str, otherwise: &str) -> Model {
    let model = Model::new(&format!("input x f32 [3] [1,2,4]; {given}; y = If c"));
    model.with("y", "then_branch", then).with("y", "else_branch", otherwise)
}

fn looped(text: &str, body: &str) -> Model {
    let model = Model::new(text);
    let name = model.graph.node.iter().find(|node| node.op_type == "Loop").unwrap().name.clone();
    model.with(&name, "body", &format!("input i i64 []; input on bool []; {body}"))
}

#[test]
fn the_device_runs_only_the_branch_that_is_taken() {
    for (limit, wanted, taken) in [(6, [1.0, 4.0, 16.0], "y/a"), (8, [-1.0, -2.0, -4.0], "y/b")] {
        let given = format!("s = ReduceSum x; c = Greater s {limit}");
        let model = branch(&given, "a = Mul x x", "b = Neg x");
        let report = model.run(options());
        assert_eq!(values(&report, "y"), wanted);
        let sides =
            report.timing.steps.iter().filter(|x| x.runs > 0 && ["y/a", "y/b"].contains(&&*x.name));
        assert!(sides.clone().count() > 0 && sides.clone().all(|step| step.name == taken));
        model.sandbox().fail("estimate m.onnx", 2, "needs-values");
    }
}

#[test]
fn a_branch_does_not_overwrite_what_is_read_later() {
    let text = "input x f32 [3] [1,2,4]; input c bool [] [1]; e = Neg x; y = If c; z = Add y e";
    let model = Model::new(text).with("y", "then_branch", "a = Mul e e");
    assert_eq!(
        values(&model.with("y", "else_branch", "output e").run(half()), "z"),
        [0.0, 2.0, 12.0]
    );
}

#[test]
fn a_condition_that_is_constant_or_decides_a_shape_is_settled_beforehand() {
    let constant =
        branch("n = Size x; m = Squeeze [3]; c = Equal n m", "a = Neg x", "b = MatMul x [1]");
    assert_eq!(values(&constant.run(options()), "y"), [-1.0, -2.0, -4.0]);
    constant.sandbox().succeed("estimate m.onnx");

    let shaping = |given| branch(given, "a = Concat x x axis=0", "b = Neg x");
    assert_eq!(values(&shaping("input c bool [] [1]").run(options()), "y").len(), 6);
    assert_eq!(values(&shaping("input c bool [] [0]").run(options()), "y").len(), 3);
    let error = shaping("s = MatMul x x; c = Greater s 0").try_run(options()).unwrap_err();
    assert!(
        error[0].code == Code::Unsupported && error[0].message.contains("static shapes"),
        "{error}"
    );
}

#[test]
fn no_gradient_comes_from_the_branch_that_is_not_taken() {
    let model = branch("input c bool [] [0]", "n = Neg x; a = Sqrt n", "b = Mul x x");
    assert_eq!(values(&model.run(options().grad(true)), "grad_x"), [2.0, 4.0, 8.0]);
}

#[test]
fn a_counted_loop_is_built_once_and_its_states_may_change_places() {
    const BODY: &str = "input a f32 [2]; input b f32 [2]; t = Neg step; s = Add a b; c = Sub s t
        output on b c a";
    let fibonacci = |count: u64| {
        let text = format!(
            "input p f32 [2] [0,0]; input q f32 [2] [1,0]; input more f32 [2] [0,1]
            weight n i64 [] [{count}]; step = Relu more; a,b,all = Loop n _ p q; output a all"
        );
        looped(&text, BODY).run(options())
    };
    let report = fibonacci(6);
    assert_eq!(values(&report, "a"), [8.0, 12.0]);
    assert_eq!(values(&report, "all"), [0, 0, 1, 0, 1, 1, 2, 2, 3, 4, 5, 7].map(f64::from));
    assert_eq!((rounds(&report), rounds(&fibonacci(30))), (6, 30));
    assert_eq!(report.timing.steps.len(), fibonacci(30).timing.steps.len());
    assert_eq!(fibonacci(0).values("all").unwrap().shape(), [0, 2]);
}

#[test]
fn a_loop_goes_on_until_its_data_or_its_count_stops_it() {
    const BODY: &str =
        "input a f32 [1]; b = Add a a; m = MatMul b b; go = Less m 1000; output go b";
    for (most, starts, wanted) in [("_", 1, 48.0), ("n", 1, 12.0), ("huge", 1, 48.0), ("n", 0, 3.0)]
    {
        let text = format!(
            "input x f32 [1] [3]; input n i64 [] [2]; weight huge i64 [] [9e18]
            input c bool [] [{starts}]; y = Loop {most} c x"
        );
        assert_eq!(values(&looped(&text, BODY).run(options()), "y"), [wanted], "{text}");
    }
    let stacked =
        looped("input x f32 [1] [3]; weight c bool [] [1]; y,z = Loop _ c x", &format!("{BODY} a"));
    assert!(stacked.try_run(options()).unwrap_err()[0].message.contains("static shapes"));
}

#[test]
fn a_loop_on_its_counter_can_be_estimated() {
    let body = "input a f32 [1]; b = Add a a; go = Less i [4]; output go b";
    let model = looped("input x f32 [1] [1]; weight c bool [] [1]; y = Loop _ c x", body);
    let (report, sandbox) = (model.run(options()), model.sandbox());
    let workload = Workload::open(sandbox.path("m.onnx")).unwrap().onnx(options());
    assert_eq!((values(&report, "y"), rounds(&report)), (vec![32.0], 5));
    assert_eq!(workload.estimate(&Simulator::new()).unwrap().timing, report.timing);
}

#[test]
fn a_loop_is_unrolled_to_grow_to_fold_and_for_a_gradient() {
    let with = |role: &str, body: &str| {
        let text = format!("{role} x f32 [1] [2]; weight n i64 [] [3]; y = Loop n _ x");
        looped(&text, &format!("input a f32 [k]; {body}; output on b"))
    };
    let grown = with("input", "s = Add a 1; b = Concat a s axis=0").run(options());
    assert_eq!(values(&grown, "y"), [2, 3, 3, 4, 3, 4, 4, 5].map(f64::from));
    let folded = with("weight", "b = Mul a x").run(options());
    assert_eq!((values(&folded, "y"), compute_steps(&folded).len()), (vec![16.0], 0));
    assert_eq!(values(&with("input", "b = Mul a x").run(options().grad(true)), "grad_x"), [32.0]);
}

#[test]
fn loops_nest_and_carry_sequences() {
    let inner = Model::new(
        "input i i64 []; input on bool []; input a f32 [2]; b = Loop n _ a; output on b",
    );
    let inner = inner.with(
        "b",
        "body",
        "input j i64 []; input c bool []; input u f32 [2]; v = Add u x; output c v",
    );
    let outer = Model::new("input x f32 [2] [1,2]; weight n i64 [] [3]; y = Loop n _ x");
    let report = outer.with_body("y", "body", inner).run(options());
    assert_eq!((values(&report, "y"), rounds(&report)), (vec![10.0, 20.0], 9));

    let text = "input x f32 [3] [1,2,4]; parts = SplitToSequence x; n = SequenceLength parts
        none = SequenceEmpty; all = Loop n _ none; y = ConcatFromSequence all axis=0";
    let body = "input s f32 []; e = SequenceAt parts i; t = SequenceInsert s e [0]; output on t";
    assert_eq!(values(&looped(text, body).run(options()), "y"), [4.0, 2.0, 1.0]);
}

#[test]
fn a_function_takes_attributes_defaults_and_optional_inputs() {
    let leaky =
        "input a f32 []; input most f32 []; l = LeakyRelu a alpha=@slope; b = Clip l _ most";
    for (call, wanted) in [
        ("Twice x rate=0.5", [-1.0, 9.0]),
        ("Twice x", [-0.25, 9.0]),
        ("Leaky x 2 slope=2.0", [-8.0, 2.0]),
    ] {
        let model = Model::new(&format!("input x f32 [2] [-4,9]; y = {call}"))
            .defining("Leaky slope=0.25", leaky)
            .defining(
                "Twice rate",
                "input a f32 []; b = Leaky a slope=@rate; c = Leaky b slope=@rate",
            );
        assert_eq!(values(&model.run(options()), "y"), wanted, "{call}");
    }
}

#[test]
fn a_faulty_function_or_body_is_named() {
    for (call, body, code, cause) in [
        ("F x other=1", "b = Neg a", Code::Unsupported, "attribute `other`"),
        ("F x x", "b = Neg a", Code::BadValue, "at most 1"),
        ("F x", "b = Add a x", Code::UnknownName, "the function `F`"),
        ("F x", "b = Det a; c = Unique b", Code::Unsupported, "ops: Det, Unique (its shape"),
        ("F x", "b = F a", Code::Limit, "nested more than"),
        ("F x", "b = Reshape a [5]", Code::BadShape, "node `y` (F): node `b` (Reshape)"),
    ] {
        let model = Model::new(&format!("input x f32 [2]; y = {call}"));
        let error =
            model.defining("F", &format!("input a f32 []; {body}")).try_run(options()).unwrap_err();
        assert!(error[0].code == code && error[0].message.contains(cause), "{error}");
    }
    for (then, code) in [
        ("a = Neg lost", Code::UnknownName),
        ("a = Det x", Code::Unsupported),
        ("output x x", Code::BadValue),
    ] {
        let error =
            branch("input c bool [] [1]", then, "b = Neg x").try_run(options()).unwrap_err();
        assert_eq!(error[0].code, code, "{error}");
    }
}
