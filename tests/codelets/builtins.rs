//! The values of the builtins and intrinsics, against arithmetic in f64.

use std::num::FpCategory;

use ipusim::f16;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::sandbox::{Sandbox, floats};
use crate::{assert_has, message};

const OWN: &str = "--codelets own/builtins.cpp";
const STAND_INS: &str = "--codelets own/builtins_own.cpp";

fn graph(codelet: &str, x: &[u32], len: usize) -> Sandbox {
    Sandbox::with_sources(&format!(
        r#"outputs = ["y"]
        tensors.y = {{ type = "u32", shape = [{len}], map = {{ tile = 0 }} }}
        compute_sets.s = [{{ codelet = "{codelet}", tile = 0, cycles = 1, fields = {{ x = {{ values = {x:?} }}, y = "y" }} }}]
        program = [{{ op = "execute", compute_set = "s" }}]"#
    ))
}

/// The type of a lane.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Type {
    F32,
    F16,
}
use Type::{F16, F32};

impl Type {
    fn bits(self, value: f64) -> u32 {
        match self {
            F32 => (value as f32).to_bits(),
            F16 => f16::from_f64(value).to_bits().into(),
        }
    }

    fn value(self, bits: u32) -> f64 {
        match self {
            F32 => f32::from_bits(bits).into(),
            F16 => f16::from_bits(bits as u16).into(),
        }
    }
}

/// What a lane should hold.
#[derive(Clone, Copy, Debug)]
enum Lane {
    /// This number, correctly rounded.
    Rounded(f64),
    /// This number, but for the last bit or two.
    Near(f64),
    Mask(bool),
    Bits(u32),
}
use Lane::{Bits, Mask, Near, Rounded};

/// The types of most instructions: `float`, `float2`, `half2` and `half4`.
const FORMS: [(Type, usize); 4] = [(F32, 1), (F32, 2), (F16, 2), (F16, 4)];

/// A function of lanes by its name.
type Named<F> = (&'static str, F);
type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> Lane;

/// The lanes that a codelet should list, in order.
#[derive(Default)]
struct Expected(Vec<(&'static str, Type, Lane)>);

impl Expected {
    fn add(&mut self, name: &'static str, of: Type, lanes: impl IntoIterator<Item = Lane>) {
        self.0.extend(lanes.into_iter().map(|lane| (name, of, lane)));
    }

    /// A result for each of `forms`, once for each of its spellings.
    fn forms(
        &mut self,
        name: &'static str,
        forms: &[(Type, usize)],
        spellings: usize,
        lane: impl Fn(Type, usize) -> Lane,
    ) {
        for &(of, lanes) in forms {
            self.add(name, of, (0..spellings * lanes).map(|place| lane(of, place % lanes)));
        }
    }

    /// Runs a codelet, checks its list, and returns it.
    fn check(&self, codelet: &str, x: &[u32]) -> Vec<u32> {
        let listed = graph(codelet, x, self.0.len()).outputs(OWN).values("y");
        let listed = Vec::from_iter(listed.iter().map(|&word| word as u32));
        assert_eq!(listed.len(), self.0.len());
        for (place, (&bits, &(name, of, lane))) in listed.iter().zip(&self.0).enumerate() {
            let is_right = match lane {
                Rounded(value) | Near(value) if value.is_nan() => of.value(bits).is_nan(),
                Rounded(value) => bits == of.bits(value),
                Near(value) => bits.abs_diff(of.bits(value)) <= if of == F32 { 2 } else { 1 },
                Mask(false) => bits == 0,
                Mask(true) => bits == if of == F32 { u32::MAX } else { 0xffff },
                Bits(expected) => bits == expected,
            };
            assert!(is_right, "y[{place}], from {name} in {of:?}, is {bits:#x} and not {lane:?}");
        }
        listed
    }
}

/// The bits of halves. Each eight are a case: two operands of four lanes.
fn halves(cases: usize, mut draw: impl FnMut(&mut ChaCha8Rng) -> f64) -> Vec<u32> {
    let mut random = ChaCha8Rng::seed_from_u64(15);
    (0..8 * cases).map(|_| F16.bits(draw(&mut random))).collect()
}

fn cases(halves: &[u32]) -> impl Iterator<Item = [[f64; 4]; 2]> {
    let operand = |bits: &[u32]| std::array::from_fn(|lane| F16.value(bits[lane]));
    halves.chunks(8).map(move |case| [operand(case), operand(&case[4..])])
}

/// The greater, in the order that puts −0 below +0, of those that are numbers.
fn greater(a: f64, b: f64) -> f64 {
    [a, b].into_iter().filter(|x| !x.is_nan()).max_by(f64::total_cmp).unwrap_or(f64::NAN)
}

fn class(of: Type, value: f64) -> u32 {
    let category =
        if of == F32 { (value as f32).classify() } else { f16::from_f64(value).classify() };
    let negative = match category {
        FpCategory::Nan => return 2,
        FpCategory::Infinite => 3,
        FpCategory::Zero => 5,
        FpCategory::Subnormal => 7,
        FpCategory::Normal => 9,
    };
    negative + u32::from(value.is_sign_positive())
}

#[test]
fn comparisons_and_selections_know_nans_infinities_and_zeros() {
    let sizes = [0.0, 1e-6, 0.5, 1.0, 3.0, 65504.0, f64::INFINITY, f64::NAN];
    let x = halves(60, |random| {
        sizes[random.random_range(0..sizes.len())] * [1.0, -1.0][random.random_range(0..2)]
    });
    let binary: [Named<Binary>; 9] = [
        ("max", |a, b| Rounded(greater(a, b))),
        ("min", |a, b| Rounded(-greater(-a, -b))),
        ("absmax", |a, b| Rounded(a.abs().max(b.abs()))),
        ("cmpeq", |a, b| Mask(a == b)),
        ("cmpne", |a, b| Mask(a != b)),
        ("cmplt", |a, b| Mask(a < b)),
        ("cmple", |a, b| Mask(a <= b)),
        ("cmpgt", |a, b| Mask(a > b)),
        ("cmpge", |a, b| Mask(a >= b)),
    ];
    let mut expected = Expected::default();
    for [a, b] in cases(&x) {
        for (name, function) in binary {
            expected.forms(name, &FORMS, 3, |_, i| function(a[i], b[i]));
        }
        expected.forms("isnan", &FORMS, 2, |_, i| Bits(a[i].is_nan().into()));
        expected.forms("isinf", &FORMS, 2, |_, i| Bits(a[i].is_infinite().into()));
        expected.forms("isfinite", &FORMS, 2, |_, i| Bits(a[i].is_finite().into()));
        expected.forms("class", &FORMS, 2, |of, i| Bits(class(of, a[i])));
        expected.forms("clamp", &FORMS, 3, |_, i| match [a[i], b[0], b[1]] {
            operands if operands.iter().any(|x| x.is_nan()) => Rounded(f64::NAN),
            [value, _, high] if value > high => Rounded(high),
            [value, low, _] => Rounded(greater(value, low)),
        });
        let maxc = |_, i: usize| Rounded(greater(a[2 * i], a[2 * i + 1]));
        expected.forms("maxc", &[(F16, 1), (F16, 2)], 3, maxc);
        expected.forms("<", &[(F16, 4)], 1, |_, i| Mask(a[i] < b[i]));
        expected.forms("!=", &[(F16, 2)], 1, |_, i| Mask(a[i] != b[i]));
        expected.add(">=", F16, [Bits((a[0] >= b[0]).into())]);
        expected.forms("-", &[(F16, 4), (F16, 1)], 1, |_, i| Rounded(-a[i]));
    }
    expected.check("Selections", &x);
}

#[test]
fn arithmetic_and_maths_work_on_each_lane() {
    let x =
        halves(25, |random| random.random_range(0.1..6.0) * [1.0, -1.0][random.random_range(0..2)]);
    let elementary: [Named<Unary>; 6] = [
        ("exp", f64::exp),
        ("exp2", f64::exp2),
        ("ln", f64::ln),
        ("log2", f64::log2),
        ("sigm", |x| 0.5 + 0.5 * (x / 2.0).tanh()),
        ("tanh", f64::tanh),
    ];
    let maths: [Named<Unary>; 6] = [
        ("sqrt", f64::sqrt),
        ("rsqrt", |x| x.powf(-0.5)),
        ("fabs", f64::abs),
        ("floor", f64::floor),
        ("sin", f64::sin),
        ("cbrt", f64::cbrt),
    ];
    let every_type = [(F32, 1), (F32, 2), (F32, 4), (F16, 1), (F16, 2), (F16, 4)];
    let mut expected = Expected::default();
    for [a, b] in cases(&x) {
        expected.forms("absadd", &FORMS, 3, |_, i| Rounded(a[i].abs() + b[i].abs()));
        expected.forms("sum", &FORMS[..2], 3, |_, i| Rounded(a[2 * i] + a[2 * i + 1]));
        for (name, function) in elementary {
            expected.forms(name, &[(F32, 1)], 2, |_, i| Near(function(a[i])));
            expected.forms(name, &[(F16, 2)], 3, |_, i| Near(function(a[i])));
        }
        for (name, function) in maths {
            expected.forms(name, &every_type, 1, |_, i| Near(function(a[i])));
        }
        expected.add("+", F16, (0..4).map(|i| Rounded(a[i] + b[i])));
        expected.add("-", F16, (0..4).map(|i| Rounded(a[i] - b[i])));
        expected.add("*", F16, (0..4).map(|i| Rounded(a[i] * b[i])));
        expected.add("/", F16, (0..4).map(|i| Rounded(a[i] / b[i])));
        let eight = [a[0], a[1], a[2], a[3], b[0], b[1], 0.0, 0.0];
        expected.add("half8", F16, eight.map(|x| Rounded(x * b[0])));
        expected.forms("widening", &[(F32, 1), (F32, 4)], 1, |_, i| Rounded(a[i]));
        expected.add("narrowing", F16, (0..4).map(|i| Rounded(a[i] * b[i])));
        expected.add("volatile", F16, [Rounded(a[0] + b[0])]);
        expected.add("bare maths", F32, [a[0].exp(), a[0].abs(), a[0].abs().powf(b[0])].map(Near));
    }
    expected.check("Arithmetic", &x);
}

#[test]
fn bits_and_bytes_go_where_the_manual_draws_them() {
    let mut random = ChaCha8Rng::seed_from_u64(15);
    let x = Vec::from_iter((0..4 * 40).map(|_| random.random::<u32>()));
    let mut expected = Expected::default();
    for &[a, a1, b, b1] in x.as_chunks().0 {
        let mut add = |name, words: &[u32]| expected.add(name, F32, words.iter().map(|&x| Bits(x)));
        add("and", &[a & b, a & b, a & b, a & b, a1 & b1]);
        add("andc", &[a & !b, a & !b, a & !b, a & !b, a1 & !b1]);
        add("or", &[a | b, a | b, a | b, a | b, a1 | b1]);
        add("ipu::andc", &[a & !b, a1 & !b1]);
        add("not", &[!a, !a1, !a]);
        add("bitrev8", &[a.reverse_bits().swap_bytes()]);
        let shifted = a.cast_signed() >> (b % 32);
        add("cms", &[shifted.leading_zeros().max(shifted.leading_ones()) - 1]);
        let ([p, q, r, s], [t, u, v, w]) = (a.to_le_bytes(), b.to_le_bytes());
        add("sort8, swap8", &[[p, r, q, s], [q, p, s, r]].map(u32::from_le_bytes));
        add("roll8", &[a >> 24 | b << 8, a >> 8 | b << 24]);
        add("shuf8x8", &[[r, v, s, w], [p, t, q, u]].map(u32::from_le_bytes));
        add("sort8x8", &[[q, s, u, w], [p, r, t, v]].map(u32::from_le_bytes));
        add("roll32, sort4x32", &[a1, b, a1, b1, a, b]);
    }
    expected.check("Bits", &x);
}

/// xoroshiro128aox, as the Tile Vertex ISA gives it.
struct Generator(u64, u64);

impl Generator {
    fn seeded(seed: u32) -> Self {
        let word = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        Self(word(seed, !seed), word(seed << 13 | !seed >> 19, !seed << 13 | seed >> 19))
    }

    /// The two outputs that one instruction takes.
    fn draw(&mut self) -> [u64; 2] {
        [(); 2].map(|()| {
            let Self(a, b) = *self;
            *self = Self(a.rotate_left(55) ^ a ^ b ^ (a ^ b) << 14, (a ^ b).rotate_left(36));
            a ^ b ^ ((a & b).rotate_left(1) | (a & b).rotate_left(2))
        })
    }
}

/// The lanes of one round of the codelet `Random`.
const ROUND: usize = 15;

fn random_rounds(seed: u32, rounds: u32, chance: u32) -> Vec<u32> {
    let (mut generator, mut expected) = (Generator::seeded(seed), Expected::default());
    let words = |x: u64| [Bits(x as u32), Bits((x >> 32) as u32)];
    let normal = |bits: u64| {
        Rounded(((0..12).map(|field| bits >> (5 * field) & 31).sum::<u64>() as f64 - 186.0) / 32.0)
    };
    for _ in 0..rounds {
        expected.add("urand32", F32, [Bits(generator.draw()[0] as u32)]);
        expected.add("urand64", F32, words(generator.draw()[0]));
        for (of, steps) in [(F32, 1 << 32), (F16, 1 << 16)] {
            let (step, steps) = ((generator.draw()[0] % steps) as f64, steps as f64);
            expected.add("uniform", of, [Rounded((2.0 * step - (steps - 1.0)) / (2.0 * steps))]);
        }
        expected.add("grand", F32, generator.draw().map(normal));
        expected.add("grand", F16, generator.draw().map(normal));
        for (of, lanes) in [(F32, 2), (F16, 4)] {
            let bits = generator.draw()[0];
            let is_kept = |lane: u32| u32::from((bits >> (64 / lanes * lane)) as u16) < chance;
            let masked = |lane| Rounded(if is_kept(lane) { f64::from(lane + 1) } else { 0.0 });
            expected.add("rmask", of, (0..lanes).map(masked));
        }
    }
    expected.add("uget", F32, [words(generator.0)[0], Bits(5), Bits(6), words(generator.1)[1]]);
    expected.check("Random", &[seed, rounds, chance])
}

#[test]
fn random_numbers_follow_the_generator_and_their_distributions() {
    const ROUNDS: usize = 4000;
    random_rounds(0, 5, 0);
    random_rounds(u32::MAX, 5, 1 << 16);
    let listed = random_rounds(0x1234_5678, ROUNDS as u32, 1 << 14);
    // The place in a round, with the mean and variance that it should have.
    let moments = [
        (3, F32, 0.0, 1.0 / 12.0),
        (4, F16, 0.0, 1.0 / 12.0),
        (6, F32, 0.0, 1.0),
        (7, F16, 0.0, 1.0),
        (9, F32, 0.25, 0.25 * 0.75),
        (11, F16, 0.25, 0.25 * 0.75),
    ];
    for (place, of, mean, variance) in moments {
        let values = listed.chunks_exact(ROUND).map(|round| of.value(round[place]) - mean);
        let [bias, spread] =
            [1, 2].map(|power| values.clone().map(|x| x.powi(power)).sum::<f64>() / ROUNDS as f64);
        assert!(bias.abs() < 4.0 * (variance / ROUNDS as f64).sqrt(), "{place}: {bias}");
        assert!((spread / variance - 1.0).abs() < 0.1, "{place}: {spread}");
    }
}

#[test]
fn accumulators_hold_sums_from_one_instruction_to_the_next() {
    // Every sum of these is exact.
    let x = halves(7, |random| f64::from(random.random_range(1..12)) - 5.5);
    let sum = |term: &dyn Fn([f64; 4], [f64; 4]) -> f64| {
        Rounded(cases(&x).map(|[a, b]| term(a, b)).sum())
    };
    let mut expected = Expected::default();
    expected.add("TAS", F32, [Rounded(1.5)]);
    let late = cases(&x).take(6).flat_map(|[a, b]| [0, 1].map(|i| a[i] + 1.5 * b[i]));
    expected.add("axpy", F32, [0.0; 2].into_iter().chain(late).map(Rounded));
    let products = [(0, 0), (1, 0), (0, 1), (1, 1)];
    expected.add("aop", F32, products.map(|(i, j)| sum(&|a, b| a[i] * b[j])));
    expected.add("gina", F32, [0.0, 0.0, 0.0, 0.0, 1.0, -1.0].map(Rounded));
    let first = sum(&|a, b| a[0] * (a[0] + b[0]) + a[1] * (a[1] + b[1]));
    expected.add("cmac", F16, [first, sum(&|a, b| a[2] * b[2] + a[3] * b[3])]);
    expected.check("Accumulators", &x);
}

#[test]
fn what_is_not_modelled_is_refused_by_name() {
    for (which, name) in [(0, "`$FP_CTL`"), (1, "`get`"), (2, "`gina`")] {
        let ran = graph("Refused", &[which], 1).run(&format!("run g.toml {OWN} --json"));
        let result: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(result["diagnostics"][0]["code"], "unsupported");
        assert_has(message(&result), name);
    }
}

#[test]
fn a_sources_own_stand_ins_come_first() {
    assert_eq!(graph("StandIns", &[8], 6).outputs(STAND_INS).values("y"), floats(3..9));
}

#[test]
fn a_worker_knows_itself_and_its_tile() {
    let sandbox = Sandbox::with_sources(
        r#"outputs = ["workers", "tiles"]
        tensors.workers = { type = "u32", shape = [2, 6] }
        tensors.tiles = { type = "u32", shape = [2, 6] }
        compute_sets.s = [{ codelet = "Identity", each = { t = 2 }, tile = "3 + t", cycles = 1, fields = { workers = "workers[t]", tiles = "tiles[t]" } }]
        program = [{ op = "execute", compute_set = "s" }]"#,
    );
    let mut saved = sandbox.outputs(STAND_INS);
    assert_eq!(saved.values("workers"), floats((0..12).map(|place| place % 6 * 11)));
    let tiles = saved.values("tiles");
    assert_eq!(tiles, [[tiles[0]; 6], [tiles[6]; 6]].concat());
    assert_ne!(tiles[0], tiles[6]);
}
