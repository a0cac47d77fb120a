//! Holds nests, views and layouts to a model that lists every element.

use std::collections::{BTreeMap, BTreeSet};

use ipusim_region::{
    Layout, LayoutError, Nest, Pattern, Piece, Slice, TensorId, TileId, View, first_overlap,
    first_uncovered,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn tuples<const T: usize>(nest: &Nest<T>) -> Vec<[i64; T]> {
    let mut all = vec![nest.base];
    for dim in &nest.dims {
        let rounds = |at: [i64; T]| {
            (0..dim.len).map(move |i| std::array::from_fn(|t| at[t] + i * dim.step[t]))
        };
        all = all.into_iter().flat_map(rounds).collect();
    }
    all.sort_unstable();
    all
}

fn indices(pattern: &Pattern) -> Vec<i64> {
    tuples(pattern).into_iter().map(|[index]| index).collect()
}

/// Any loops at all, overlapping and reversed ones too, within 0..LEN on track 1.
fn piece() -> impl Strategy<Value = Piece> {
    (vec((1..7i64, -13..14i64), 0..4), 0..40i64).prop_map(|(dims, margin)| {
        let mut count = 1;
        let piece = dims.iter().fold(Piece::point([0, 0]), |piece, &(len, step)| {
            count *= len;
            piece.with_dim(len, [count / len, step])
        });
        let least = piece.bounds(1).start;
        piece.shifted(1, margin - least)
    })
}

const LEN: i64 = 240;

fn pattern() -> impl Strategy<Value = Pattern> {
    piece().prop_map(|piece| piece.map(|[_, index]| [index]))
}

/// A view as a shape and a row-major list of its elements.
#[derive(Clone)]
struct Listed(Vec<u64>, Vec<(u32, i64)>);

impl Listed {
    fn gather(&self, shape: Vec<u64>, source: impl Fn(Vec<u64>) -> Vec<u64>) -> Self {
        let element = |mut position: u64| {
            let mut at: Vec<u64> = shape
                .iter()
                .rev()
                .map(|len| {
                    let digit = position % len;
                    position /= len;
                    digit
                })
                .collect();
            at.reverse();
            self.1[source(at).iter().zip(&self.0).fold(0, |flat, (i, len)| flat * len + i) as usize]
        };
        let elements = (0..shape.iter().product()).map(element).collect();
        Self(shape, elements)
    }
}

/// Applies the operation that `dice` picks to both forms of a view.
fn apply(view: View, listed: Listed, dice: [u64; 5], tensor: u32) -> (View, Listed) {
    let shape = listed.0.clone();
    let dim = dice[1] as usize % shape.len();
    let with = |len: u64| [&shape[..dim], &[len], &shape[dim + 1..]].concat();
    let changing = |mut at: Vec<u64>, to: &dyn Fn(u64) -> u64| {
        at[dim] = to(at[dim]);
        at
    };
    match dice[0] % 7 {
        0 | 1 => {
            let (start, step) = (dice[2] % shape[dim], 1 + dice[3] % 3);
            let mut picks: Vec<u64> = (start..shape[dim]).step_by(step as usize).collect();
            let mut slice = Slice::new(Some(start as i64), None, step as i64);
            if dice[4].is_multiple_of(3) {
                picks = (0..=start).rev().step_by(step as usize).collect();
                slice = Slice::new(Some(start as i64 - shape[dim] as i64), None, -(step as i64));
            }
            let source = |at| changing(at, &|i| picks[i as usize]);
            (view.slice(dim, slice).unwrap(), listed.gather(with(picks.len() as u64), source))
        }
        2 => {
            let mut order: Vec<usize> = (0..shape.len()).collect();
            order.swap(dim, dice[2] as usize % shape.len());
            let permute = |at: Vec<u64>| order.iter().map(|&dim| at[dim]).collect();
            (view.transpose(&order).unwrap(), listed.gather(permute(shape.clone()), permute))
        }
        3 => {
            let mut left = view.len();
            let mut new = Vec::new();
            for die in &dice[2..4] {
                let divisors: Vec<u64> = (1..=left).filter(|d| left.is_multiple_of(*d)).collect();
                new.push(divisors[*die as usize % divisors.len()]);
                left /= new[new.len() - 1];
            }
            new.push(left);
            (view.reshape(&new).unwrap(), Listed(new, listed.1))
        }
        4 => {
            let new = [&[2], &shape[..]].concat();
            (view.broadcast_to(&new).unwrap(), listed.gather(new, |at| at[1..].to_vec()))
        }
        5 => {
            let len = shape[dim] as i64;
            let draw = |place: u64| i64::from((dice[2] >> (8 * place)) as u8) % (2 * len) - len;
            let picks = Vec::from_iter((0..1 + dice[3] % 6).map(draw));
            let source = |at| changing(at, &|i| picks[i as usize].rem_euclid(len) as u64);
            let taken = view.take(dim, picks.iter().copied().collect()).unwrap();
            (taken, listed.gather(with(picks.len() as u64), source))
        }
        _ => {
            let other = with(1 + dice[2] % 3);
            let row = |shape: &[u64]| shape[dim..].iter().product::<u64>() as usize;
            let mut fresh = (0..).map(|index| (tensor, index));
            let rows = listed.1.chunks(row(&shape));
            let elements = rows.flat_map(|own| {
                own.iter().copied().chain(fresh.by_ref().take(row(&other))).collect::<Vec<_>>()
            });
            let joined = View::concat(&[view, View::of_tensor(TensorId(tensor), &other)], dim);
            (joined.unwrap(), Listed(with(shape[dim] + other[dim]), elements.collect()))
        }
    }
}

fn homes(layout: &Layout) -> BTreeMap<i64, (TileId, i64)> {
    let pairs = |(tile, piece)| tuples(&piece).into_iter().map(move |[i, slot]| (i, (tile, slot)));
    layout.pieces().flat_map(pairs).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn clipping_keeps_exactly_the_range(piece in piece(), start in 0..LEN, len in 0..80i64) {
        let mut kept = Vec::new();
        piece.clip(1, start..start + len, &mut |part| kept.extend(tuples(&part)));
        kept.sort_unstable();
        let mut expected = tuples(&piece);
        expected.retain(|[_, index]| (start..start + len).contains(index));
        prop_assert_eq!(kept, expected);
        prop_assert_eq!(tuples(&piece.clone().sorted_by(1)), tuples(&piece));
    }

    #[test]
    fn aligned_parts_divide_affinely(piece in piece(), radix in 1..30i64) {
        let divide = |[id, index]: [i64; 2]| [id, index / radix, index % radix];
        let mut divided = Vec::new();
        piece.clone().align(1, radix, &mut |part| divided.extend(tuples(&part.map(divide))));
        divided.sort_unstable();
        prop_assert_eq!(divided, tuples(&piece).into_iter().map(divide).collect::<Vec<_>>());
    }

    #[test]
    fn views_name_the_listed_elements(shape in vec(1..7u64, 1..4), steps in vec(any::<[u64; 5]>(), 0..7)) {
        let mut view = View::of_tensor(TensorId(0), &shape);
        let mut listed = Listed(shape, (0..view.len() as i64).map(|index| (0, index)).collect());
        for (step, dice) in steps.into_iter().enumerate() {
            (view, listed) = apply(view, listed, dice, step as u32 + 1);
        }
        prop_assert_eq!(view.shape(), &listed.0[..]);
        let mut found = Vec::new();
        for (tensor, piece) in view.pieces() {
            found.extend(tuples(&piece).into_iter().map(|[at, index]| (at, (tensor.0, index))));
        }
        found.sort_unstable();
        prop_assert_eq!(found, (0..).zip(listed.1).collect::<Vec<_>>());
    }

    #[test]
    fn the_last_claim_wins_and_queries_find_it(
        claims in vec((0..5u32, pattern()), 0..8),
        background: bool,
        query in piece(),
    ) {
        let whole = background.then(|| (TileId(9), Pattern::run([0], LEN)));
        let claims: Vec<_> = whole.into_iter().chain(claims.into_iter().map(|(t, p)| (TileId(t), p))).collect();
        let owners: BTreeMap<i64, TileId> =
            claims.iter().flat_map(|(tile, p)| indices(p).into_iter().map(|i| (i, *tile))).collect();
        let layout = match Layout::painted(LEN as u64, &claims) {
            Ok(layout) => layout,
            Err(LayoutError::Unclaimed(index)) => {
                prop_assert!(index < LEN as u64 && !owners.contains_key(&(index as i64)));
                return Ok(());
            }
        };
        let homes = homes(&layout);
        prop_assert_eq!(&homes.iter().map(|(&i, &(tile, _))| (i, tile)).collect::<BTreeMap<_, _>>(), &owners);
        let slots = layout.blocks().iter().flat_map(|&(tile, len)| (0..len as i64).map(move |slot| (tile, slot)));
        prop_assert_eq!(homes.values().copied().collect::<BTreeSet<_>>(), slots.collect::<BTreeSet<_>>());

        let mut found = Vec::new();
        layout.locate(query.clone(), &mut |tile, part| {
            found.extend(tuples(&part).into_iter().map(|[id, slot]| (id, (tile, slot))));
        });
        found.sort_unstable();
        prop_assert_eq!(found, tuples(&query).into_iter().map(|[id, i]| (id, homes[&i])).collect::<Vec<_>>());
    }

    #[test]
    fn overlaps_are_found_if_and_only_if_there(patterns in vec(pattern(), 1..4), subjects in 0..4usize) {
        let sets: Vec<Vec<i64>> = patterns.iter().map(indices).collect();
        let shares = |a: usize, b: usize, index: i64| {
            sets[a].contains(&index) && sets[b].iter().filter(|&&i| i == index).count() > usize::from(a == b)
        };
        let any = (0..subjects.min(sets.len()))
            .any(|a| (a..sets.len()).any(|b| sets[a].iter().any(|&index| shares(a, b, index))));
        match first_overlap(&patterns, subjects, |_, _, _| true) {
            Some((a, b, index)) => prop_assert!(a < subjects && shares(a, b, index)),
            None => prop_assert!(!any),
        }
    }

    #[test]
    fn holes_are_found_if_and_only_if_there(needle in pattern(), mut cover in vec(pattern(), 0..4), cut in 0..LEN) {
        needle.clip(0, 0..cut, &mut |part| cover.push(part));
        let covered: BTreeSet<i64> = cover.iter().flat_map(indices).collect();
        let holes: Vec<i64> = indices(&needle).into_iter().filter(|i| !covered.contains(i)).collect();
        match first_uncovered(&needle, &cover) {
            Some(index) => prop_assert!(holes.contains(&index)),
            None => prop_assert!(holes.is_empty()),
        }
    }
}

#[test]
fn pieces_do_not_grow_with_elements() {
    let x = View::of_tensor(TensorId(0), &[1 << 10, 1 << 12, 1 << 16]);
    let view = x.slice(2, Slice::new(None, None, -2)).unwrap().transpose(&[2, 0, 1]).unwrap();
    assert_eq!(view.reshape(&[1 << 20, 1 << 17]).unwrap().pieces().len(), 1);

    let [even, odd] = [0, 1].map(|start| Pattern::point([start]).with_dim(1 << 37, [2]));
    let claims = [(TileId(0), even.clone()), (TileId(1), odd.clone())];
    assert_eq!(Layout::painted(1 << 38, &claims).unwrap().pieces().len(), 2);
    assert_eq!(first_overlap(&[even.clone(), odd.clone()], 2, |_, _, _| true), None);
    assert_eq!(first_uncovered(&Pattern::run([0], 1 << 38), &[even, odd]), None);
}

#[test]
fn a_layout_of_very_many_runs_finds_every_element() {
    let len = |run: u32| if run % 1000 == 7 { 900 } else { 1 + u64::from(run * run % 5) };
    let layout = Layout::from_runs((0..6000).map(|run| (TileId(run % 11), len(run))));
    let (homes, end) = (homes(&layout), layout.len() as i64);
    for (start, len) in (0..end).map(|start| (start, (1 + start % 9).min(end - start))) {
        let mut found = BTreeMap::new();
        layout.locate(Piece::run([start; 2], len), &mut |tile, part| {
            found.extend(tuples(&part).into_iter().map(|[index, slot]| (index, (tile, slot))));
        });
        assert!(found.iter().eq(homes.range(start..start + len)), "{len} from {start}");
    }
}

#[test]
fn the_example_in_the_architecture_page() {
    let nest = |base, loops: &[(i64, [i64; 2])]| {
        loops.iter().fold(Piece::point(base), |piece, &(len, step)| piece.with_dim(len, step))
    };
    let columns =
        |tile| (TileId(tile), nest([0, 3 * i64::from(tile)], &[(4, [3, 6]), (3, [1, 1])]));
    let layout = Layout::from_pieces(vec![columns(0), columns(1)]);
    let x = View::of_tensor(TensorId(0), &[4, 6]);
    let pieces = x.slice(0, 1..3).unwrap().slice(1, 2..5).unwrap().pieces();
    let [(_, piece)] = &pieces[..] else { panic!("{pieces:?}") };
    assert_eq!(piece.clone().sorted_by(0), nest([0, 8], &[(2, [3, 6]), (3, [1, 1])]));

    let mut located = BTreeMap::new();
    layout.locate(piece.clone(), &mut |tile, piece| {
        assert_eq!(located.insert(tile.0, piece.sorted_by(0)), None);
    });
    assert_eq!(located[&0], nest([0, 5], &[(2, [3, 3])]));
    assert_eq!(located[&1], nest([1, 3], &[(2, [3, 3]), (2, [1, 1])]));
}
