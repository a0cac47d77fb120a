//! Random machines, layouts and views, for the property tests.
#![allow(dead_code, reason = "each test binary uses its own part")]

use ipusim::{Array, DType, Graph, Init, Machine, Map, Slice, Tensor, TileId};
use ipusim_graph::internal::*;
use ipusim_vertex::Elements;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub struct Dice(ChaCha8Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.0.random_range(0..limit)
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        self.0.random_range(low..high)
    }

    pub fn order(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..len).collect();
        (1..len).for_each(|i| order.swap(i, self.below(i as u64 + 1) as usize));
        order
    }

    pub fn shape(&mut self, least_rank: u64, most_rank: u64) -> Vec<u64> {
        let rank = least_rank + self.below(most_rank - least_rank + 1);
        let mut shape: Vec<u64> =
            (0..rank).map(|_| self.pick(&[1, 2, 3, 4, 5, 7, 8, 12])).collect();
        if rank > 0 && self.one_in(2) {
            shape[self.below(rank) as usize] = self.pick(&[16, 33, 64, 150]);
        }
        shape
    }

    /// A small machine, now and then an odd one.
    pub fn machine(&mut self) -> Machine {
        let mut machine = Machine::named(self.pick(&["gc2", "gc200"])).unwrap();
        machine.set("tiles_per_ipu", self.pick(&[1, 2, 3, 7, 16, 61])).unwrap();
        for (key, values) in [("ipus", [2, 3]), ("workers", [1, 4]), ("atomic_store_bytes", [1, 8])]
        {
            if self.one_in(8) {
                machine.set(key, self.pick(&values)).unwrap();
            }
        }
        machine
    }

    pub fn tile(&mut self, graph: &Graph) -> TileId {
        TileId(self.below(graph.num_tiles().into()) as u32)
    }

    /// Gives `tensor` any form of mapping, or none.
    pub fn map(&mut self, graph: &mut Graph, tensor: &Tensor) {
        let map = match self.below(6) {
            0 => return,
            1 => Map::LINEAR,
            2 => Map::Tile(self.tile(graph)),
            3 => Map::Linear {
                grain: Some(1 + self.below(5)),
                min_per_tile: Some(1 + self.below(9)),
            },
            _ => {
                let mut entries = vec![(tensor.clone(), self.tile(graph))];
                for _ in 0..self.below(8) {
                    entries.push((self.part(tensor), self.tile(graph)));
                }
                Map::Explicit(entries)
            }
        };
        graph.map(tensor, map).unwrap();
    }

    /// Some elements of `tensor`, each at most once, in some order.
    pub fn part(&mut self, tensor: &Tensor) -> Tensor {
        let mut view = tensor.clone();
        for _ in 0..self.below(4) {
            if view.rank() == 0 || view.is_empty() {
                break;
            }
            let dim = self.below(view.rank() as u64) as usize;
            let [one, other] = [0; 2].map(|_| Some(self.below(view.shape()[dim]) as i64));
            view = match self.below(6) {
                0 => view
                    .slice(dim, Slice::new(one.min(other), one.max(other).map(|last| last + 1), 1)),
                1 => view.slice(dim, Slice::new(one, None, self.pick(&[-2, -1, 1, 2, 3]))),
                2 => view.index(dim, one.unwrap()),
                3 => view.flatten(),
                _ => view.transpose(&self.order(view.rank())),
            }
            .unwrap();
        }
        view
    }

    /// A view of this shape over a new tensor, often one that is stored in another order or with a margin.
    pub fn tensor(
        &mut self,
        graph: &mut Graph,
        name: &str,
        dtype: DType,
        shape: &[u64],
        values: &[f64],
    ) -> Tensor {
        let order =
            if self.one_in(2) { self.order(shape.len()) } else { (0..shape.len()).collect() };
        let margin = u64::from(!shape.is_empty() && self.one_in(4));
        let mut stored: Vec<u64> = order.iter().map(|&dim| shape[dim]).collect();
        stored.last_mut().into_iter().for_each(|last| *last += margin);
        let whole = graph.tensor(name, dtype, &stored).unwrap();
        self.map(graph, &whole);
        let inner =
            if margin > 0 { whole.slice(shape.len() - 1, 1..).unwrap() } else { whole.clone() };
        let inverse: Vec<usize> =
            (0..shape.len()).map(|dim| order.iter().position(|&d| d == dim).unwrap()).collect();
        let view = inner.transpose(&inverse).unwrap();

        // The margin would spoil any result that took it in.
        let mut all = vec![if dtype.is_float() { f64::NAN } else { 1.0 }; whole.len() as usize];
        elements(&view).into_iter().zip(values).for_each(|((_, index), &value)| all[index] = value);
        graph.init(&whole, Init::Values(array(dtype, &stored, &all))).unwrap();
        view
    }
}

pub fn array(dtype: DType, shape: &[u64], values: &[f64]) -> Array {
    Array::from_elements(shape, Elements::from_f64(dtype, values.iter().copied())).unwrap()
}

/// `values` as `dtype` holds them.
pub fn rounded(dtype: DType, values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    Elements::from_f64(dtype, Vec::from_iter(values).into_iter()).as_vector().to_f64()
}

/// The (tensor, index) at each position of a view.
pub fn elements(view: &Tensor) -> Vec<(usize, usize)> {
    let mut listed = vec![(0, 0); view.len() as usize];
    for (tensor, piece) in view.view().pieces() {
        piece.for_each(&mut |[position, index]| {
            listed[position as usize] = (tensor.index(), index as usize)
        });
    }
    listed
}

pub fn small_machine(tiles: u32) -> Machine {
    Machine::default().with("tiles_per_ipu", tiles).unwrap()
}

/// A tensor of 0, 1, 2, … with this mapping.
pub fn iota(graph: &mut Graph, name: &str, dtype: DType, shape: &[u64], map: Map) -> Tensor {
    let tensor = graph.tensor(name, dtype, shape).unwrap();
    graph.map(&tensor, map).unwrap();
    graph.init(&tensor, Init::Iota).unwrap();
    tensor
}

#[track_caller]
pub fn assert_close(
    ours: &[f64],
    expected: &[f64],
    tolerance: impl Fn(usize) -> f64,
    context: &dyn std::fmt::Debug,
) {
    assert_eq!(ours.len(), expected.len(), "{context:?}");
    for (index, (&ours, &expected)) in ours.iter().zip(expected).enumerate() {
        let is_close = ours == expected || (ours - expected).abs() <= tolerance(index);
        assert!(is_close, "element {index} is {ours}, not {expected}: {context:?}");
    }
}
