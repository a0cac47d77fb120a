//! Gives each tile the vertices of a `map`. PopLibs' rule is a 1D vertex for a lone region, or for
//! each of a few if an operand is a scalar, and otherwise a 2D vertex for each worker. Where an
//! operand is broadcast over rows, the tile gets whichever vertices are quickest.

use std::sync::Arc;

use ipusim_codelets::expression::Expression;
use ipusim_codelets::map::{self, Broadcast};
use ipusim_diagnostic::Result;
use ipusim_graph::{CodeletRef, ComputeSet, Graph, Tensor};
use rustc_hash::FxHashMap;

use super::rows::{Region, Repeats};
use crate::elementwise::without_repeats;
use crate::spread::{Spread, Stretch, among_workers};

/// Workers take elements in vectors, and at least this many together.
const LEAST_GRAIN: u64 = 4;
/// One of several regions earns a 1D vertex with this many grains.
const GRAINS_FOR_1D: u64 = 3;
/// More regions of rows than this share their vertices, to save memory.
const MOST_1D_REGIONS: usize = 16;

/// The codelets for one choice of broadcasts: PopLibs' own, and those that go by rows.
struct Codelets {
    one_d: [(map::Map, CodeletRef); 2],
    two_d: [(map::Map, CodeletRef); 2],
}

impl Codelets {
    fn new(expression: &Arc<Expression>, forms: &[Broadcast], in_place: bool) -> Self {
        let [one_d, two_d] = [false, true].map(|list| {
            [false, true].map(|by_rows| {
                let (expression, broadcasts) = (expression.clone(), forms.to_vec());
                let map = map::Map { expression, broadcasts, in_place, list, by_rows };
                (map.clone(), CodeletRef::shared(map.codelet()))
            })
        });
        Self { one_d, two_d }
    }
}

/// Adds the vertices that evaluate `expression`. The operands are mapped, and have `out`'s shape.
pub(super) fn add(
    graph: &Graph,
    set: &mut ComputeSet,
    expression: Arc<Expression>,
    operands: &[Tensor],
    out: &Tensor,
    in_place: bool,
) -> Result<()> {
    let repeats = Repeats::new(operands, |index| expression.uses(index));
    let spread = Spread::over(graph, out);
    let result = spread.operand(graph, out);
    let mut used = Vec::new();
    for (index, operand) in operands.iter().enumerate().filter(|&(index, _)| expression.uses(index))
    {
        let distinct = without_repeats(operand)?;
        let scalar = (distinct.len() == 1).then(|| set.edge(&distinct));
        used.push((index, spread.operand(graph, operand), scalar));
    }
    let mut add_vertex = |codelet: &CodeletRef, forms: &[Broadcast], regions: &[Region]| {
        let mut edges = Vec::with_capacity((1 + used.len()) * regions.len());
        edges.extend(regions.iter().map(|region| (map::OUT, result.edge(set, &region.portion))));
        for &(index, ref full, scalar) in &used {
            let field = map::operand(index);
            match forms[index] {
                Broadcast::Scalar => edges.extend(scalar.map(|edge| (field, edge))),
                Broadcast::Full => {
                    edges.extend(regions.iter().map(|r| (field, full.edge(set, &r.portion))))
                }
                _ => edges.extend(regions.iter().map(|r| (field, repeats.edge(set, index, r)))),
            }
        }
        let vertex = set.vertex(codelet, regions[0].portion.0.tile);
        edges
            .into_iter()
            .fold(vertex, |vertex, (field, edge)| vertex.edge(field, edge))
            .add()
            .map(drop)
    };

    let store_unit = graph.machine().store_unit_len(out.dtype());
    let grain = out.dtype().vector_width().max(LEAST_GRAIN).max(store_unit);
    let workers = u64::from(graph.machine().workers());
    let mut codelets = FxHashMap::<Vec<Broadcast>, Codelets>::default();
    let (mut sizes, mut before) = (Vec::new(), (Vec::new(), Vec::new(), 0));
    for stretches in spread.tiles() {
        let portions: Vec<_> = stretches.iter().map(Stretch::whole).collect();
        let (forms, row_len) = repeats.forms(&portions);
        let Codelets { one_d, two_d } = &*codelets
            .entry(forms.clone())
            .or_insert_with(|| Codelets::new(&expression, &forms, in_place));
        let has_rows = repeats.has_rows(&forms);
        // The cost and the place of the quicker codelet.
        let quicker = |pair: &[(map::Map, CodeletRef); 2], regions: &[Region]| {
            let repeats = &repeats;
            let sizes = regions.iter().map(|r| (r.len(), move |index| repeats.len(index, r)));
            let cost = |place: usize| (pair[place].0.cost(sizes.clone(), workers), place);
            if has_rows { cost(0).min(cost(1)) } else { (0, 0) }
        };
        // Workers take whole rows of an inner operand if there are enough to go round.
        let shares = || {
            let rows = row_len * (grain >> row_len.trailing_zeros().min(grain.ilog2()));
            let len: u64 = stretches.iter().map(|stretch| stretch.len).sum();
            let grain = if len >= 2 * workers * rows { rows } else { grain };
            let shares = among_workers(graph, out, stretches, grain);
            Vec::from_iter(shares.iter().map(|share| repeats.regions(share, &forms)))
        };

        let regions = repeats.regions(&portions, &forms);
        let stands_alone = |region: &Region| {
            let (stretch, places) = &region.portion;
            (has_rows || region.len() >= GRAINS_FOR_1D * grain)
                && stretch.starts_unit(places.start, store_unit)
        };
        let most = if has_rows { MOST_1D_REGIONS } else { one_d[0].0.most_1d_regions() };
        let may_be_1d =
            regions.len() <= most && (regions.len() == 1 || regions.iter().all(stands_alone));
        let is_slower_in_1d = |shares: &Vec<Vec<Region>>| {
            let in_2d = shares.iter().map(|share| quicker(two_d, share).0).max().unwrap_or(0);
            workers * in_2d < regions.chunks(1).map(|region| quicker(one_d, region).0).sum()
        };
        let shares = match may_be_1d {
            true => (has_rows && regions.len() > 1).then(shares).filter(is_slower_in_1d),
            false => Some(shares()),
        };
        let (pair, vertices) = match &shares {
            Some(shares) => (two_d, Vec::from_iter(shares.iter().map(Vec::as_slice))),
            None => (one_d, Vec::from_iter(regions.chunks(1))),
        };
        for regions in vertices {
            // Most vertices have the sizes of the one before, and so the same quicker codelet.
            sizes.clear();
            sizes.push(u64::from(shares.is_some()));
            for region in regions.iter().filter(|_| has_rows) {
                sizes.push(region.len());
                sizes.extend((0..forms.len()).map(|index| repeats.len(index, region)));
            }
            if (&sizes, &forms) != (&before.0, &before.1) {
                before = (sizes.clone(), forms.clone(), quicker(pair, regions).1);
            }
            add_vertex(&pair[before.2].1, &forms, regions)?;
        }
    }
    Ok(())
}
