//! Times each convolution vertex beside `matrixmultiply`, on the same products.

use std::hint::black_box;
use std::time::Instant;

use ipusim_codelets::conv::{
    Amp, Amp1x1, AmpNx1, Blocks, Grouping, HorizontalMac, OuterProduct, Row, Slic, VerticalMac,
    WorkLists,
};
use ipusim_vertex::DType::{F16, F32};
use ipusim_vertex::{Codelet, Harness};

use crate::Result;

const ROUNDS: usize = 30;
const CALLS_A_ROUND: u32 = 20;
/// The most times its peer that a vertex may take.
const GOAL: f64 = 2.0;
const WORKERS: u32 = 6;
/// About the positions of one tile in ResNet-50.
const POSITIONS: u32 = 84;

/// A vertex, and the matrix products that it comes to: their number, and m, k and n.
struct Case<'a> {
    name: String,
    vertex: Harness<'a>,
    products: [u64; 4],
}

pub fn bench() -> Result<()> {
    let amp = |input, partials, units| Amp { input, partials, units, out_channels: units };
    let (single, half) = (amp(F32, F32, 16), amp(F16, F32, 8));
    let amps =
        [single, half].map(|amp| (Amp1x1(amp), AmpNx1 { amp, in_channels: Amp::depth(amp.input) }));
    let slic = Slic { partials: F32, chains: 2, groups: 4 };
    let horizontal = HorizontalMac { input: F32, partials: F32, in_channels: 32 };
    let outer = OuterProduct { dtype: F16, out_channels: 4 };

    let mut cases = Vec::new();
    for (point, window) in &amps {
        let grouping = Grouping::new(1, window.in_channels, window.amp.out_channels);
        cases.push(listed(point, grouping, Blocks::new(1, 8, 2), [1, 1]));
        let case = listed(window, grouping, Blocks::new(1, 3, 1), [3, 1]);
        cases.push(Case { vertex: case.vertex.state("kernel_inner", &[3u32]), ..case });
    }
    cases.push(listed(&slic, slic.grouping(), Blocks::new(4, 1, 1), [3, Slic::WINDOW]));
    cases.push(listed(&horizontal, horizontal.grouping(), Blocks::new(1, 1, 8), [1, 1]));
    cases.push(vertical_mac());
    cases.push(outer_product(&outer));

    let mut missed = Vec::new();
    for Case { name, mut vertex, products: [count, m, k, n] } in cases {
        vertex.run().map_err(|fault| format!("{name}: {fault}"))?;
        let [m, k, n] = [m, k, n].map(|side| side as usize);
        let (a, b, mut c) = (vec![0.5; m * k], vec![0.25; k * n], vec![0.0; m * n]);
        let (mut ours, mut peer) = (f64::INFINITY, f64::INFINITY);
        for _ in 0..ROUNDS {
            ours = ours.min(microseconds(|| _ = black_box(vertex.run())));
            peer = peer.min(microseconds(|| {
                (0..count).for_each(|_| multiply(&a, &b, black_box(&mut c), k))
            }));
        }
        let ratio = ours / peer;
        println!(
            "| `{name}` / {count} × ({m} × {k})({k} × {n}) | {ours:.1} µs | {peer:.1} µs | {ratio:.2} | {GOAL} |"
        );
        missed.extend((ratio > GOAL).then_some(name));
    }
    if missed.is_empty() {
        Ok(())
    } else {
        Err(format!("these missed their goal: {}", missed.join(", ")))
    }
}

fn microseconds(mut work: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..CALLS_A_ROUND).for_each(|_| work());
    start.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS_A_ROUND)
}

/// c = ab, for row-major matrices that meet along `k`.
#[allow(unsafe_code, reason = "the peer has no safe interface")]
fn multiply(a: &[f32], b: &[f32], c: &mut [f32], k: usize) {
    let (m, n) = (a.len() / k, b.len() / k);
    assert_eq!(c.len(), m * n);
    let [a_rows, rows] = [k, n].map(|len| len as isize);
    // SAFETY: the slices hold matrices of these sizes and strides, and `c` is borrowed uniquely.
    unsafe {
        matrixmultiply::sgemm(
            m,
            k,
            n,
            1.0,
            a.as_ptr(),
            a_rows,
            1,
            b.as_ptr(),
            rows,
            1,
            0.0,
            c.as_mut_ptr(),
            rows,
            1,
        )
    }
}

/// A vertex with `passes` over a row of positions, each of `width` kernel positions.
fn listed(
    codelet: &dyn Codelet,
    grouping: Grouping,
    blocks: Blocks,
    [passes, width]: [u64; 2],
) -> Case<'_> {
    let (mut lists, share) = (WorkLists::default(), POSITIONS / WORKERS);
    for pass in 0..passes as u32 {
        for first in (0..WORKERS).map(|worker| worker * share) {
            lists.push([Row { out: first, input: first + pass, len: share }.words()]);
        }
    }
    let (groups, positions) = (blocks.groups * grouping.groups, u64::from(POSITIONS));
    let (from, to) = (blocks.inputs * grouping.inputs, blocks.outputs * grouping.outputs);
    let lens =
        [from * (positions + passes + width - 2), from * to * passes * width, to * positions];
    let vertex = with_lists(codelet, lens.map(|len| groups * len), blocks, &lists);
    Case {
        name: codelet.signature().name,
        vertex,
        products: [groups, positions, from * passes * width, to],
    }
}

fn with_lists<'a>(
    codelet: &'a dyn Codelet,
    lens: [u64; 3],
    blocks: Blocks,
    lists: &WorkLists,
) -> Harness<'a> {
    let fields = ["in", "weights", "out"].into_iter().zip(lens);
    let vertex = fields
        .fold(Harness::new(codelet), |vertex, (field, len)| vertex.zeros(field, len as usize));
    vertex.state("blocks", &blocks.words()).state("lists", &lists.lists).state("rows", &lists.rows)
}

/// As in a depthwise weight update: a few outputs, each a long sum.
fn vertical_mac() -> Case<'static> {
    let (mut lists, blocks) = (WorkLists::default(), Blocks::new(4, 1, 1));
    (0..WORKERS).for_each(|out| lists.push([[out, out, POSITIONS, 0]]));
    let (groups, outputs, taps) =
        (blocks.groups * VerticalMac::GROUPING.groups, WORKERS.into(), POSITIONS.into());
    let vertex = with_lists(
        &VerticalMac,
        [taps + outputs, taps, outputs].map(|len| groups * len),
        blocks,
        &lists,
    );
    Case { name: VerticalMac.signature().name, vertex, products: [groups, outputs, taps, 1] }
}

fn outer_product(codelet: &OuterProduct) -> Case<'_> {
    let (blocks, positions, channels) = (8, u64::from(POSITIONS), codelet.out_channels);
    let vertex = Harness::new(codelet)
        .zeros("in", positions as usize)
        .zeros("weights", (blocks * channels) as usize);
    let vertex =
        (0..blocks).fold(vertex, |vertex, _| vertex.zeros("out", (positions * channels) as usize));
    Case { name: codelet.signature().name, vertex, products: [1, positions, 1, blocks * channels] }
}
