use ipusim_diagnostic::Code;
use ipusim_vertex::DType::{Bool, F16, F32, I8, I32, U32};
use ipusim_vertex::{Elements, Fault, Rounding};

use super::*;
use crate::testing::{Random, assert_near, elements, epsilon};

fn try_evaluate(text: &str, operands: &[Elements]) -> Result<Vec<f64>, Fault> {
    let types: Vec<_> = operands.iter().map(|operand| operand.as_vector().dtype()).collect();
    let expression = Expression::compile(text, &types, None).unwrap();
    let len = operands.first().map_or(1, |operand| operand.as_vector().len());
    let mut out = Elements::zeros(expression.dtype(), len);
    let operand = |i: usize| Operand { elements: operands[i].as_vector(), repeat: Repeat::Whole };
    expression.evaluate(&operand, out.as_vector_mut(), &mut Rounding::default())?;
    Ok(out.as_vector().to_f64())
}

fn evaluate(text: &str, operands: &[Elements]) -> Vec<f64> {
    try_evaluate(text, operands).unwrap()
}

fn one(text: &str, dtype: DType, value: f64) -> f64 {
    evaluate(text, &[elements(dtype, &[value])])[0]
}

/// By its series, which converges quickly for the arguments here.
fn erf(x: f64) -> f64 {
    let terms = (0..60).scan(x, |power, n| {
        let term = *power / f64::from(2 * n + 1);
        *power *= -x * x / f64::from(n + 1);
        Some(term)
    });
    terms.sum::<f64>() * std::f64::consts::FRAC_2_SQRT_PI
}

fn in_f64(operator: Operator, [x, y, z]: [f64; 3]) -> f64 {
    use Operator::*;
    match operator {
        Neg => -x,
        Not => (x == 0.0).into(),
        Abs => x.abs(),
        Sign => f64::from(x > 0.0) - f64::from(x < 0.0),
        Square => x * x,
        Sqrt => x.sqrt(),
        Rsqrt => 1.0 / x.sqrt(),
        Inverse => x.recip(),
        Exp => x.exp(),
        Expm1 => x.exp_m1(),
        Log => x.ln(),
        Log1p => x.ln_1p(),
        Tanh => x.tanh(),
        Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Erf => erf(x),
        Gelu => {
            let root = std::f64::consts::FRAC_2_PI.sqrt();
            0.5 * x * (1.0 + (root * (x + 0.044715 * x.powi(3))).tanh())
        }
        GeluErf => 0.5 * x * (1.0 + erf(x / std::f64::consts::SQRT_2)),
        Softplus => x.exp().ln_1p(),
        Relu => x.max(0.0),
        Sin => x.sin(),
        Cos => x.cos(),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Round => x.round(),
        RoundEven => x.round_ties_even(),
        IsFinite => x.is_finite().into(),
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Rem => x % y,
        Pow => x.powf(y),
        PowerOf => y.max(1.0).powf(x),
        Min => x.min(y),
        Max => x.max(y),
        Atan2 => x.atan2(y),
        VarianceToInvStdDev => 1.0 / (x + y).sqrt(),
        InvStdDevToVariance => 1.0 / (x * x) - y,
        Eq => (x == y).into(),
        Ne => (x != y).into(),
        Lt => (x < y).into(),
        Le => (x <= y).into(),
        Gt => (x > y).into(),
        Ge => (x >= y).into(),
        And => (x != 0.0 && y != 0.0).into(),
        Or => (x != 0.0 || y != 0.0).into(),
        BitwiseNot => -1.0 - x,
        BitwiseAnd => (x as i32 & y as i32).into(),
        BitwiseOr => (x as i32 | y as i32).into(),
        BitwiseXor => (x as i32 ^ y as i32).into(),
        ShiftLeft => x * y.exp2() * f64::from(y >= 0.0),
        ShiftRight => (x / if y < 0.0 { 1e10 } else { y.exp2() }).floor(),
        Clamp => x.max(y).min(z),
        Select => [z, y][usize::from(x > 0.0)],
        ReluGrad => x * f64::from(y > 0.0),
        SigmoidGrad => x * (y - y * y),
        TanhGrad => x * (1.0 - y * y),
        Cast(_) | Checked | InfPastF16 => x,
    }
}

#[test]
fn every_operator_agrees_with_f64() {
    let mut random = Random::new(7);
    for &operator in Operator::ALL {
        let (name, arity) = (operator.name(), operator.arity());
        let text = match (name.starts_with(char::is_alphabetic), arity) {
            _ if operator == Operator::Select => "select(f32(_1) > 0, _2, _3)".to_owned(),
            _ if operator == Operator::PowerOf => "power_of(f32(_1), max(_2, 1))".to_owned(),
            (true, _) => format!("{name}({})", ["_1", "_2", "_3"][..arity].join(", ")),
            (false, 1) => format!("{name}_1"),
            (false, _) => format!("_1 {name} _2"),
        };
        for dtype in [F32, F16, I32, Bool].into_iter().filter(|&t| operator.domain().contains(t)) {
            let operands = [(); 3].map(|()| random.elements(dtype, 700, -3.0, 3.0));
            let [x, y, z] = operands.each_ref().map(|operand| operand.as_vector().to_f64());
            for (i, got) in evaluate(&text, &operands).into_iter().enumerate() {
                let wanted = in_f64(operator, [x[i], y[i], z[i]]);
                if dtype.is_float() {
                    let (least, greatest) = dtype.limits();
                    let wanted =
                        if wanted.is_finite() { wanted.clamp(least, greatest) } else { wanted };
                    assert_near(
                        &[got],
                        &[wanted],
                        dtype,
                        3.0 * epsilon(F32) * (1.0 + wanted.abs()),
                    );
                } else {
                    assert_eq!(
                        got,
                        if wanted.is_finite() { wanted.trunc() } else { 0.0 },
                        "{text}"
                    );
                }
            }
        }
    }
}

#[test]
fn operators_bind_as_in_c() {
    assert_eq!(one("1 + _1 * 3 - 8 / 2 / 2", F32, 2.0), 5.0);
    assert_eq!(one("-(_1 - 1e+1) * -.5e1 % 7", F32, 2.0), -5.0);
    assert_eq!(one("_1 > 1 || _1 >= 5 && !(_1 != 0)", F32, 2.0), 1.0);
    assert_eq!(one("\n MAX( Float(_1), +1 )", F16, 2.0), 2.0);
}

#[test]
fn each_operator_rounds_to_its_type() {
    assert_eq!(one("_1 + 1 + 1", F16, 2048.0), 2048.0);
    assert_eq!(one("f16(f32(_1) + 1 + 1)", F16, 2048.0), 2050.0);
    assert_eq!(one("_1 * 2 / 2", F16, 60000.0), 32752.0);
    let ieee = [65519.0, -65520.0].map(|x| one("f16(inf_past_f16(_1))", F32, x));
    assert_eq!(ieee, [65504.0, f64::NEG_INFINITY]);
    assert_eq!(one("_1 == 0.1", F16, 0.1), 1.0);
    assert_eq!(one("(_1 + 100) / 2", I8, 100.0), -28.0);
    assert_eq!(one("_1 + 2", I32, 16_777_217.0), 16_777_219.0);
    assert_eq!(one("_1 * _1", U32, 4_294_967_295.0), 1.0);
}

#[test]
fn constants_are_worked_out_once_and_widely() {
    let expression = Expression::compile("f16(_1) * (1 / 131072)", &[F16], None).unwrap();
    assert_eq!(expression.steps().len(), 3);
    assert_eq!(one(expression.text(), F16, 1024.0), 0.0078125);
    assert_eq!(one("_1 + 7 / 2 + -2147483648", I32, 0.0), -2_147_483_645.0);
    assert_eq!(one("select(_1 > 0, _1, -1e9)", F16, 0.0), -65504.0);
    assert_eq!(evaluate("select(1.5 < 2, 3, 4)", &[]), [3.0]);
}

#[test]
fn casts_convert_as_the_cast_codelet_does() {
    assert_eq!([-1.9, 300.0, f64::NAN].map(|x| one("i8(_1)", F32, x)), [-1.0, 127.0, 0.0]);
    assert_eq!([one("u8(_1)", I32, -1.0), one("bool(_1)", I32, 256.0)], [255.0, 1.0]);
    assert_eq!([one("i32(_1) + 1", Bool, 1.0), one("f32(bool(_1))", F16, -0.5)], [2.0, 1.0]);
}

#[test]
fn a_named_part_is_worked_out_once() {
    let text = "t = _1 + 1; big = t > 2; t = t * t; select(big, t, -t) + t";
    assert_eq!([F32, F16, I32].map(|dtype| one(text, dtype, 2.0)), [18.0; 3]);
    assert_eq!(one("two = 2; _1 == two", F16, 2.0), 1.0);
    assert_eq!(one("t = _1 + 1; t + 1", F16, 2048.0), 2048.0);
    let steps = Expression::compile(text, &[F32], None).unwrap().steps().to_vec();
    assert_eq!(steps.iter().filter(|step| step.action == Action::Operand(0)).count(), 1);
}

#[test]
fn a_checked_result_must_fit() {
    let cases = [
        ("checked(_1 + 1)", I32, 2_147_483_646.0, 2_147_483_647.0),
        ("checked((_1 + 0) * _1) / 2", I32, 46_340.0, 46_341.0),
        ("checked(pow(_1, 31))", I32, -2.0, 65_536.0),
        ("checked(_1 / -1)", I32, -2_147_483_647.0, -2_147_483_648.0),
        ("checked(i32(_1))", F32, -2_147_483_648.0, 2_147_483_648.0),
        ("checked(i32(_1))", U32, 2_147_483_647.0, 2_147_483_648.0),
        ("checked(-_1)", I8, 127.0, -128.0),
    ];
    for (text, dtype, fits, too_large) in cases {
        assert_eq!(one(text, dtype, fits), one(&text.replace("checked", ""), dtype, fits));
        let refused = try_evaluate(text, &[elements(dtype, &[too_large])]);
        assert!(matches!(refused, Err(Fault::Unsupported(_))), "{text}");
    }
}

#[test]
fn nan_passes_through_the_extremes() {
    for text in ["min(_1, 0)", "max(0, _1)", "relu(_1)", "clamp(_1, 0, 1)", "sigmoid(_1)"] {
        assert!(one(text, F32, f64::NAN).is_nan(), "{text}");
    }
}

#[test]
fn mistakes_name_their_place() {
    let cases = [
        ("_1 + _2", Code::BadType, "character 4 of the expression: `+` is given both f16 and i32"),
        ("_2 * 0.5", Code::BadType, "character 6 of the expression: 0.5 is not a value of i32"),
        (
            "exp(_2)",
            Code::BadType,
            "character 1 of the expression: `exp` takes f32 or f16, not i32",
        ),
        ("select(_1, 1, 2)", Code::BadType, "the condition of `select` is f16, not bool"),
        ("_1 && _1", Code::BadType, "`&&` takes bool, not f16"),
        ("_1 * 1e39", Code::BadValue, "1e39 is past the range of f16"),
        ("_0 + _3", Code::UnknownName, "character 1 of the expression: there is no operand `_0`"),
        ("sqr(_1)", Code::UnknownName, "`sqr`"),
        ("x + 1", Code::UnknownName, "`x` names nothing"),
        ("min(_1)", Code::Syntax, "`min` takes 2 arguments, not 1"),
        ("(_1", Code::Syntax, "the end of the expression: expected `)`"),
        (
            "_1 × 2",
            Code::Syntax,
            "character 4 of the expression: expected an operator but found `×`",
        ),
        ("t = _1 t", Code::Syntax, "expected `;` but found `t`"),
        ("t = t; t", Code::UnknownName, "`t` names nothing"),
        ("1.2.3", Code::Syntax, "`1.2.3` is not a number"),
        ("", Code::Syntax, "expected a number"),
    ];
    for (text, code, message) in cases {
        let error = Expression::compile(text, &[F16, I32], None).unwrap_err();
        assert!(error.code == code && error.message.contains(message), "{text}: {error}");
    }
}

#[test]
fn long_and_deep_expressions_work_up_to_their_limits() {
    let nested = |depth| format!("{}_1{}", "_1 + (".repeat(depth), ")".repeat(depth));
    assert_eq!(one(&nested(MAX_NESTING), F32, 1.0), 201.0);
    assert_eq!(one(&format!("_1{}", "+_1".repeat(20_000)), F32, 1.0), 20_001.0);
    for text in [nested(MAX_NESTING + 1), "-".repeat(MAX_LEN), " ".repeat(MAX_LEN + 1)] {
        assert_eq!(Expression::compile(&text, &[F32], None).unwrap_err().code, Code::Limit);
    }
}
