//! Each vertex against plain loops, bit for bit, and against PopLibs 2.0's cycle figures.

use ipusim_vertex::DType::{self, F16, F32};
use ipusim_vertex::{Codelet, Element, Harness, f16};

use super::*;
use crate::testing::{Random, assert_near, elements, refusal};

const WORKERS: usize = 6;

/// A vertex in one dimension: a kernel of `rows` × `width` positions, `ROW_STRIDE` inputs a row.
struct Case {
    grouping: Grouping,
    blocks: Blocks,
    /// The kernel positions that one pass covers, as rows by columns.
    window: [usize; 2],
    kernel: [usize; 2],
    outputs: usize,
    stride: usize,
}

const ROW_STRIDE: usize = 7;

impl Case {
    fn inputs(&self) -> usize {
        self.outputs * self.stride + self.kernel[0] * ROW_STRIDE + self.kernel[1]
    }

    fn passes(&self) -> Vec<[usize; 2]> {
        let starts = |axis: usize| (0..self.kernel[axis]).step_by(self.window[axis]);
        starts(0).flat_map(|row| starts(1).map(move |column| [row, column])).collect()
    }

    fn lens(&self) -> [usize; 3] {
        let [g, i, o] = self.grouping.words().map(|n| n as usize);
        let [groups, ins, outs] = self.blocks.words().map(|n| n as usize);
        let weights = groups * ins * outs * g * i * o * self.kernel[0] * self.kernel[1];
        [groups * ins * self.inputs() * g * i, weights, groups * outs * self.outputs * g * o]
    }

    fn harness<'a>(&self, codelet: &'a dyn Codelet) -> Harness<'a> {
        let mut work = WorkLists::default();
        for [row, column] in self.passes() {
            for worker in 0..WORKERS {
                let [start, end] = [worker, worker + 1].map(|j| j * self.outputs / WORKERS);
                let input = start * self.stride + row * ROW_STRIDE + column;
                work.push((start < end).then_some([start, input, end - start].map(|n| n as u32)));
            }
        }
        let harness = (Harness::new(codelet).state("blocks", &self.blocks.words()))
            .state("lists", &work.lists)
            .state("rows", &work.rows)
            .state("in_stride", &[self.stride as i32])
            .zeros("out", self.lens()[2]);
        match codelet.signature().field("kernel_inner") {
            Some(_) => (harness.state("kernel_inner", &[self.kernel[1] as u32]))
                .state("in_row_stride", &[ROW_STRIDE as i32]),
            None => harness,
        }
    }

    fn cycles(&self, codelet: &dyn Codelet) -> Option<u64> {
        let [input, weights, _] = self.lens();
        self.harness(codelet).zeros("in", input).zeros("weights", weights).cycles()
    }

    /// The products of one output, pass by pass.
    fn terms(&self, out: usize, input: &[f64], weights: &[f64]) -> Vec<Vec<(f64, f64)>> {
        let [g, i, o] = self.grouping.words().map(|n| n as usize);
        let [_, ins, outs] = self.blocks.words().map(|n| n as usize);
        let (lane, position, block) =
            (out % (g * o), out / (g * o) % self.outputs, out / (g * o * self.outputs));
        let mut passes = Vec::new();
        for (in_block, [first_row, first_column]) in
            (0..ins).flat_map(|block| self.passes().into_iter().map(move |pass| (block, pass)))
        {
            let mut terms = Vec::new();
            for index in 0..self.window[0] * self.window[1] * i {
                let (row, column) = (index / i / self.window[1], index / i % self.window[1]);
                let (row, column) = (first_row + row, first_column + column);
                let at = position * self.stride + row * ROW_STRIDE + column;
                let at = (block / outs * ins + in_block) * self.inputs() + at;
                let tap =
                    ((block * ins + in_block) * self.kernel[0] + row) * self.kernel[1] + column;
                terms.push((
                    input[(at * g + lane / o) * i + index % i],
                    weights[(tap * g * o + lane) * i + index % i],
                ));
            }
            passes.push(terms);
        }
        passes
    }

    fn check(&self, codelet: &dyn Codelet, types: (DType, DType), random: &mut Random) {
        let [input, weights] = [0, 1].map(|n| random.elements(types.0, self.lens()[n], -1.0, 1.0));
        let (x, w) = (input.as_vector().to_f64(), weights.as_vector().to_f64());
        let mut harness = self.harness(codelet).elements("in", input).elements("weights", weights);
        harness.run().unwrap();
        let got = harness.get("out", 0).to_f64();
        let terms: Vec<_> = (0..got.len()).map(|out| self.terms(out, &x, &w)).collect();
        let twin = terms.iter().map(|passes| {
            passes.iter().fold(0f32, |sum, pass| {
                let sum = pass.iter().fold(sum, |sum, &(x, w)| (x as f32).mul_add(w as f32, sum));
                if types.1 == F16 { f16::from_f32(sum).to_f32() } else { sum }
            })
        });
        assert_eq!(got, Vec::from_iter(twin.map(f32::to_f64)), "{}", codelet.signature().name);
        let exact = terms.iter().map(|passes| passes.iter().flatten().map(|(x, w)| x * w).sum());
        assert_near(&got, &Vec::from_iter(exact), types.1, if types.1 == F16 { 0.1 } else { 1e-4 });
    }
}

fn case(grouping: Grouping, blocks: [u64; 3], kernel: [usize; 2], outputs: usize) -> Case {
    let blocks = Blocks::new(blocks[0], blocks[1], blocks[2]);
    Case { grouping, blocks, window: [1, 1], kernel, outputs, stride: 1 }
}

#[test]
fn values_are_those_of_plain_loops() {
    let mut random = Random::new(1);
    for _ in 0..60 {
        let (input, partials) = random.pick(&[(F16, F32), (F16, F16), (F32, F32)]);
        let blocks = [2, 3, 2].map(|most| 1 + random.below(most) as u64);
        let (outputs, stride) = (1 + random.below(23), 1 + random.below(2));
        let kernel = [1 + random.below(2), 1 + random.below(3)];
        let amp = Amp { input, partials, units: 8, out_channels: random.pick(&[8, 16, 24]) };
        let (depth, height) = (Amp::depth(input), random.pick(&[1, 2, 4]));
        let nx1 = AmpNx1 { amp, in_channels: depth / height as u64 };
        let mac = HorizontalMac { input, partials, in_channels: random.pick(&[2, 6, 16]) };
        let slic = Slic { partials, chains: 2, groups: random.pick(&[1, 2, 4]) };
        let cases: [(&dyn Codelet, _, _, _, _); 4] = [
            (&Amp1x1(amp), amp.grouping(depth), blocks, [1, 1], [1, 1]),
            (&nx1, amp.grouping(nx1.in_channels), blocks, kernel, [height, 1]),
            (&mac, mac.grouping(), blocks, kernel, [1, 1]),
            (&slic, slic.grouping(), [blocks[1], 1, 1], kernel, [1, 4]),
        ];
        for (codelet, grouping, blocks, passes, window) in cases {
            let kernel = [0, 1].map(|axis| passes[axis] * window[axis]);
            let input = codelet.signature().fields[0].dtype.unwrap();
            let case = Case { window, stride, ..case(grouping, blocks, kernel, outputs) };
            case.check(codelet, (input, partials), &mut random);
        }
    }
}

#[test]
fn a_horizontal_mac_of_many_channels_is_that_of_plain_loops() {
    let mut random = Random::new(2);
    for channels in [3, 7, 8, 9, 16, 21, 33] {
        let input = random.pick(&[F16, F32]);
        let mac = HorizontalMac { input, partials: F32, in_channels: random.pick(&[2, 6, 16]) };
        let blocks = [1 + random.below(2) as u64, 1 + random.below(3) as u64, channels];
        let kernel = [1, 1 + random.below(3)];
        case(mac.grouping(), blocks, kernel, 1 + random.below(19)).check(
            &mac,
            (input, F32),
            &mut random,
        );
    }
}

#[test]
fn the_outer_product_is_that_of_plain_loops() {
    let mut random = Random::new(4);
    for (dtype, channels) in [F16, F32].into_iter().flat_map(|x| (1..=17).map(move |n| (x, n))) {
        let codelet = OuterProduct { dtype, out_channels: channels as u64 };
        let positions = 1 + random.below(40);
        let [input, weights] =
            [positions, 2 * channels].map(|len| random.elements(dtype, len, -3.0, 3.0));
        let (x, w) = (input.as_vector().to_f64(), weights.as_vector().to_f64());
        let mut harness = Harness::new(&codelet).elements("in", input).elements("weights", weights);
        harness = harness.zeros("out", positions * channels).zeros("out", positions * channels);
        harness.run().unwrap();
        for (block, w) in w.chunks(channels).enumerate() {
            let exact = Vec::from_iter(x.iter().flat_map(|x| w.iter().map(move |w| x * w)));
            assert_eq!(
                harness.get("out", block).to_f64(),
                elements(dtype, &exact).as_vector().to_f64()
            );
        }
    }
}

#[test]
fn cycles_are_those_of_poplibs() {
    let amp = |input, partials, units, out_channels| Amp { input, partials, units, out_channels };
    for (amp, blocks, width, cycles) in [
        (amp(F16, F32, 8, 16), [2, 4, 3], 5, 9684),
        (amp(F16, F16, 8, 16), [2, 3, 4], 64, 25784),
        (amp(F32, F32, 16, 16), [3, 1, 2], 18, 3335),
    ] {
        let case = case(amp.grouping(Amp::depth(amp.input)), blocks, [1, 1], width);
        assert_eq!(case.cycles(&Amp1x1(amp)), Some(cycles));
    }
    let nx1 = AmpNx1 { amp: amp(F16, F32, 8, 8), in_channels: 8 };
    let tall = Case { window: [2, 1], ..case(nx1.amp.grouping(8), [1, 2, 2], [4, 3], 14) };
    assert_eq!(tall.cycles(&nx1), Some(9411));
    let mac = HorizontalMac { input: F16, partials: F32, in_channels: 64 };
    assert_eq!(case(mac.grouping(), [1, 2, 1], [1, 3], 14).cycles(&mac), Some(4924));
    let slic = Slic { partials: F16, chains: 2, groups: 4 };
    let wide = Case { window: [1, 4], ..case(slic.grouping(), [1, 1, 1], [3, 4], 14) };
    assert_eq!(wide.cycles(&slic), Some(1599));
    assert_eq!(
        VerticalMac::cost(Blocks::new(4, 1, 1), 4, 14 * VerticalMac::row_cycles(1), 6),
        6604
    );
    assert_eq!(OuterProduct { dtype: F16, out_channels: 4 }.cost(4, 10), 865);
    assert_eq!(OuterProduct { dtype: F32, out_channels: 8 }.cost(2, 10), 187);
}

#[test]
fn the_vertical_mac_sums_the_rows_of_all_workers() {
    let ramp = |len: u32| elements(F16, &Vec::from_iter((0..len).map(f64::from)));
    let mut harness = (Harness::new(&VerticalMac).state("blocks", &[1u32, 1, 1]))
        .state("lists", &[1u32, 0, 0, 2, 0, 0])
        .state("rows", &[0u32, 0, 1, 0, 0, 1, 1, 1, 1, 1, 2, 0])
        .elements("in", ramp(12))
        .elements("weights", ramp(8))
        .zeros("out", 8);
    harness.run().unwrap();
    let output = |at: usize, lane: usize| (4 * at + lane) * lane + (4 * at + 4 + lane) * (4 + lane);
    let wanted = (0..8).map(|index| output(index / 4, index % 4) as f32);
    assert_eq!(harness.read::<f32>("out", 0), Vec::from_iter(wanted));
}

#[test]
fn the_outer_product_fills_each_block() {
    let codelet = OuterProduct { dtype: F32, out_channels: 2 };
    let harness = || Harness::new(&codelet).vector("in", &[1f32, 2.0]).zeros("out", 4);
    let mut product = harness().zeros("out", 4).vector("weights", &[3f32, 4.0, 5.0, 6.0]);
    product.run().unwrap();
    assert_eq!(product.read::<f32>("out", 1), [5.0, 6.0, 10.0, 12.0]);
    assert_eq!(refusal(harness().zeros("weights", 3)), "`weights` has 3 elements, not 1 × 2");
}

#[test]
fn any_state_is_run_or_refused() {
    let mut random = Random::new(3);
    let (mut ran, mut refused) = (0, 0);
    for family in
        families().iter().filter(|family| family.name.starts_with("Conv")).cycle().take(4000)
    {
        let codelet = family.example().unwrap();
        let mut word = |usual: &[u32]| match random.below(24) {
            0 => random.pick(&[0, 3, u32::MAX, 1 << 31]),
            _ => random.pick(usual),
        };
        let lists = Vec::from_iter((0..6 * word(&[1, 4]).min(5)).map(|list| u32::from(list == 0)));
        let rows = Vec::from_iter((0..word(&[3, 4]).min(5)).map(|_| word(&[0, 1, 2])));
        let mut harness = (Harness::new(&*codelet).state("lists", &lists).state("rows", &rows))
            .state("blocks", &[word(&[1]), word(&[1]), word(&[1])])
            .state("in_stride", &[word(&[1, 2]) as i32])
            .zeros("in", 16 * word(&[1, 4]).min(9) as usize)
            .zeros("weights", 16 * word(&[1, 4, 16]).min(16) as usize)
            .zeros("out", 16 * word(&[1, 4]).min(9) as usize);
        match harness.run() {
            Ok(_) => ran += u32::from(harness.cycles().is_some()),
            Err(_) => refused += 1,
        }
    }
    assert!(ran > 100 && refused > 100, "{ran} ran and {refused} were refused");
}
