//! Gives each tile the vertices of a `map`, by PopLibs' rules: a 1D vertex for a lone region, or
//! for each of a few if an operand is broadcast, and otherwise a 2D vertex for each worker.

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

/// The codelets for one choice of broadcasts.
struct Codelets {
    one_d: CodeletRef,
    two_d: CodeletRef,
    most_1d_regions: usize,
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
    let mut codelets = FxHashMap::<Vec<Broadcast>, Codelets>::default();
    for stretches in spread.tiles() {
        let portions: Vec<_> = stretches.iter().map(Stretch::whole).collect();
        let (forms, row_len) = repeats.forms(&portions);
        let codelets = codelets.entry(forms.clone()).or_insert_with(|| {
            let one_d = map::Map {
                expression: expression.clone(),
                broadcasts: forms.clone(),
                in_place,
                list: false,
            };
            Codelets {
                most_1d_regions: one_d.most_1d_regions(),
                two_d: CodeletRef::new(map::Map { list: true, ..one_d.clone() }),
                one_d: CodeletRef::new(one_d),
            }
        });

        let regions = repeats.regions(&portions, &forms);
        let stands_alone = |Region { portion: (stretch, places), .. }: &Region| {
            places.end - places.start >= GRAINS_FOR_1D * grain
                && stretch.starts_unit(places.start, store_unit)
        };
        if regions.len() <= codelets.most_1d_regions
            && (regions.len() == 1 || regions.iter().all(stands_alone))
        {
            regions.chunks(1).try_for_each(|region| add_vertex(&codelets.one_d, &forms, region))?;
            continue;
        }
        // Workers take whole rows of an inner operand if there are enough to go round.
        let rows = row_len * (grain >> row_len.trailing_zeros().min(grain.ilog2()));
        let len: u64 = stretches.iter().map(|stretch| stretch.len).sum();
        let grain =
            if len >= 2 * u64::from(graph.machine().workers()) * rows { rows } else { grain };
        for share in among_workers(graph, out, stretches, grain) {
            add_vertex(&codelets.two_d, &forms, &repeats.regions(&share, &forms))?;
        }
    }
    Ok(())
}
