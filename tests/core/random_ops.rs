//! The checker follows every byte of random ops, each of which may take the result of the last.

use std::collections::BTreeSet;

use ipusim::DType::{self, F16, F32, I32};
use ipusim::ops::{
    Conv, ConvInputGrad, ConvWeightGrad, Cumsum, DynamicSlice, DynamicUpdate, Gather, Map, Matmul,
    Minimise, Op, Pool, PoolGrad, PoolKind, Reduce, ScatterAdd, Sort, TopK,
};
use ipusim::{Diagnostic, Graph, Init, Simulator, Tensor};
use rayon::prelude::*;

use crate::checker;
use crate::support::Dice;

type Built = Result<Tensor, Diagnostic>;

struct Maker {
    graph: Graph,
    dice: Dice,
    dtype: DType,
    outputs: usize,
}

impl Maker {
    /// Left for its op to lay out, or else stored and mapped at random.
    fn operand(&mut self, dtype: DType, shape: &[u64]) -> Tensor {
        if self.dice.one_in(2) {
            let zeros = vec![0.0; shape.iter().product::<u64>() as usize];
            return self.dice.tensor(&mut self.graph, "messy", dtype, shape, &zeros);
        }
        let tensor = self.graph.tensor("open", dtype, shape).unwrap();
        self.graph.init(&tensor, Init::Fill(0.0)).unwrap();
        tensor
    }

    fn keep(&mut self, tensor: &Tensor) {
        self.outputs += 1;
        self.graph.output(self.outputs.to_string(), tensor).unwrap();
    }

    fn memory(&mut self) -> f64 {
        self.dice.pick(&[0.6, 0.004, 0.0005])
    }

    fn convolution(&mut self, x: Tensor) -> Built {
        let (channels, side) = (x.shape()[1], self.dice.pick(&[1, 3]));
        let groups = self.dice.pick(&[1, 1, channels]);
        let outputs = if groups > 1 { groups } else { self.dice.pick(&[3, 8, 17, 32]) };
        let w = self.operand(self.dtype, &[outputs, channels / groups, side, side]);
        let (stride, memory) = ([self.dice.pick(&[1, 2]); 2], self.memory());
        let conv =
            Conv::new([x.clone(), w.clone()]).groups(groups).stride(stride).padding([side / 2; 2]);
        let y = conv.available_memory(memory).add_to(&mut self.graph)?;
        let gradient = match self.dice.below(3) {
            0 => return Ok(y),
            1 => (ConvInputGrad::new([y.clone(), w], &x.shape()[2..]).groups(groups))
                .stride(stride)
                .padding([side / 2; 2])
                .add_to(&mut self.graph)?,
            _ => (ConvWeightGrad::new([y.clone(), x], [side; 2]).groups(groups))
                .stride(stride)
                .padding([side / 2; 2])
                .out(w)
                .update(true)
                .add_to(&mut self.graph)?,
        };
        self.keep(&gradient);
        Ok(y)
    }

    fn matmul(&mut self, x: Tensor) -> Built {
        let (inner, columns) = (x.shape()[3], self.dice.pick(&[2, 7, 16]));
        let (b, memory) = (self.operand(self.dtype, &[inner, columns]), self.memory());
        let product =
            Matmul::new([x.reshape(&[x.len() / inner, inner])?, b]).available_memory(memory);
        product.add_to(&mut self.graph)?.reshape(&[&x.shape()[..3], &[columns]].concat())
    }

    fn pooling(&mut self, x: Tensor) -> Built {
        let kind = self.dice.pick(&[PoolKind::Max, PoolKind::Average, PoolKind::Sum]);
        let stride = [self.dice.pick(&[1, 2]); 2];
        let y =
            Pool::new(&x, kind, [3, 2]).stride(stride).padding([1, 1]).add_to(&mut self.graph)?;
        if self.dice.one_in(2) {
            return Ok(y);
        }
        let dy = self.operand(self.dtype, y.shape());
        PoolGrad::new([dy, x, y], kind, [3, 2])
            .stride(stride)
            .padding([1, 1])
            .add_to(&mut self.graph)
    }

    fn lookup(&mut self, x: Tensor) -> Built {
        let (dim, count) = (self.dice.below(4) as usize, self.dice.pick(&[1, 5, 14]));
        let (indices, memory) =
            (self.operand(I32, &[if dim == 0 { 2 } else { count }]), self.memory());
        let minimise = self.dice.pick(&[Minimise::Cycles, Minimise::Memory]);
        let gather = Gather::new([x.clone(), indices.clone()]).dim(dim as i64).minimise(minimise);
        let y = gather.available_memory(memory).add_to(&mut self.graph)?;
        if self.dice.one_in(2) {
            return Ok(y);
        }
        let scatter = ScatterAdd::new([y, indices], x).dim(dim as i64).minimise(minimise);
        scatter.available_memory(memory).add_to(&mut self.graph)
    }

    fn slicing(&mut self, x: Tensor) -> Built {
        let (dim, offset) = (self.dice.below(4) as usize, self.operand(I32, &[]));
        let size = 1 + self.dice.below(x.shape()[dim]);
        let slice = DynamicSlice::new([x.clone(), offset.clone()], size).dim(dim as i64);
        let slice = slice.add_to(&mut self.graph)?;
        DynamicUpdate::new([slice, offset], x).dim(dim as i64).add_to(&mut self.graph)
    }

    fn along_a_dimension(&mut self, x: Tensor) -> Built {
        let dim = self.dice.below(4) as usize;
        let (k, graph) = (x.shape()[dim].div_ceil(3), &mut self.graph);
        match self.dice.below(3) {
            0 => Cumsum::new(x).dim(dim as i64).add_to(graph),
            1 => Sort::new(x).dim(dim as i64).add_to(graph),
            _ => TopK::new(x, k).dim(dim as i64).add_to(graph).map(|[values, _]| values),
        }
    }

    fn map(&mut self, x: Tensor) -> Built {
        let shape = Vec::from_iter(x.shape().iter().map(|&len| self.dice.pick(&[1, len])));
        let other = match self.dice.one_in(3) {
            true => (Reduce::new(&x, [3]).add_to(&mut self.graph)?)
                .reshape(&[&x.shape()[..3], &[1]].concat())?,
            false => self.operand(self.dtype, &shape),
        };
        let map = Map::new([x.clone(), other], self.dice.pick(&["_1 + _2", "relu(_1) * _2 - _1"]));
        if self.dice.one_in(2) { map.out(x) } else { map }.add_to(&mut self.graph)
    }
}

fn random_ops(seed: u64) -> Graph {
    let mut dice = Dice::new(seed);
    let (graph, dtype) = (Graph::new(dice.machine()), dice.pick(&[F16, F32]));
    let shape = [&[1, 2][..], &[1, 3, 8, 17], &[1, 4, 7], &[2, 5, 8]].map(|lens| dice.pick(lens));
    let mut maker = Maker { graph, dice, dtype, outputs: 0 };
    let mut x = maker.operand(dtype, &shape);
    for _ in 0..3 {
        let ops = [
            Maker::convolution,
            Maker::matmul,
            Maker::pooling,
            Maker::lookup,
            Maker::slicing,
            Maker::map,
        ];
        x = maker.dice.pick(&ops)(&mut maker, x).unwrap_or_else(|error| panic!("{seed}: {error}"));
    }
    if seed.is_multiple_of(4) {
        x = maker.along_a_dimension(x).unwrap();
    }
    maker.keep(&x);
    maker.graph
}

#[test]
fn every_byte_of_an_op_is_where_its_vertices_look() {
    let reports = (0..150).into_par_iter().map(|seed| {
        checker::verify(random_ops(seed)).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        Simulator::new().allow_oom(true).estimate(random_ops(seed)).unwrap()
    });
    let mut seen = BTreeSet::new();
    for step in reports.flat_map_iter(|report| report.timing.steps).collect::<Vec<_>>() {
        seen.extend(step.codelets.into_keys().chain(step.plan).chain([step.name]));
    }
    let wanted = [
        "AMP",
        "ReduceAdd",
        "serial out",
        "Transpose",
        "Pool<max_grad",
        "Pool<average",
        "GatherChoose",
        "serial lookups",
        "scatter_add/reduce",
        "DynamicUpdate",
        "Map",
        "CompareAndSwapPairs",
        "ColumnSums",
    ];
    let missing = wanted.iter().filter(|word| !seen.iter().any(|text| text.contains(**word)));
    assert_eq!(Vec::from_iter(missing), [&""; 0]);
}
