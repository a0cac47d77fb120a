//! The built-in codelets, one file each: fields, values and cycles side by side.
//!
//! Cycle figures are those of the cost model of PopLibs 2.0 (Graphcore, MIT licence) unless they
//! are marked as derived. Where that model charges for less work than is done, the real work is
//! charged. Each cost is also a plain function of sizes, for planners.
//!
//! They are written with `codelet!`, as users' are. The convolution and reduce families, whose
//! fields and state vary with their arguments, implement `Codelet` by hand. Where a module has
//! `field_ids!`, those are the places of the fields in all of its codelets, for ops to connect.
//!
//! Invariant: uses only the interface that users' codelets have, and knows nothing of graphs,
//! tiles or files.

pub mod cast;
pub mod chunk;
pub mod conv;
pub mod copy;
pub mod expression;
pub mod fill;
pub mod index;
pub mod inverse_std_deviation;
pub mod map;
pub mod prefix_sum;
pub mod random;
pub mod reduce;
pub mod scaled_add;
pub mod sort;
pub mod stub;
pub mod transpose;

mod arguments;
mod block;
mod check;
mod simd;
#[cfg(test)]
mod testing;
mod variant;

use ipusim_vertex::{Declared, Family};

pub use variant::Variant;

/// Every built-in codelet, in order of name.
pub fn families() -> Vec<Family> {
    let mut families = vec![
        chunk::PutChunk::family(),
        chunk::TakeChunk::family(),
        copy::CopyRuns::family(),
        inverse_std_deviation::InverseStdDeviation::<f32, f32, f32>::family(),
        stub::Stub::family(),
    ];
    families.extend(cast::families());
    families.extend(conv::families());
    families.extend(fill::families());
    families.extend(index::families());
    families.extend(map::families());
    families.extend(prefix_sum::families());
    families.extend(random::families());
    families.extend(reduce::families());
    families.extend(scaled_add::families());
    families.extend(sort::families());
    families.extend(transpose::families());
    families.sort_by(|a, b| a.name.cmp(&b.name));
    let takes_f8 = |name: &str| ["Cast", "ConvAmp"].iter().any(|start| name.starts_with(start));
    families
        .into_iter()
        .map(|own| if takes_f8(&own.name) { own } else { without_f8(own) })
        .collect()
}

/// The family without members for 8-bit floats, which its code would take for integers.
fn without_f8(family: Family) -> Family {
    family.refusing(|argument| {
        let is_f8 = ipusim_vertex::DType::from_name(argument)?.is_f8();
        is_f8.then(|| "it takes no 8-bit floats: `cast` them to f16 first".to_owned())
    })
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::{Basis, Codelet, DType, Form, Harness, Role};

    use super::*;
    use crate::testing::Random;

    #[test]
    fn every_family_is_described_and_has_its_example() {
        let families = families();
        assert!(families.windows(2).all(|pair| pair[0].name != pair[1].name));
        for family in families {
            let signature = family.example().unwrap().signature();
            assert_eq!(signature.name.split('<').next(), Some(&*family.name));
            let has_basis = family.example().unwrap().basis() <= Basis::Derived;
            assert_eq!(has_basis, family.name != "Stub", "{family:?} must say its basis");
            assert!(!family.summary.is_empty() && !family.cost.is_empty(), "{family:?}");
            assert!(signature.fields.iter().all(|field| !field.doc.is_empty()), "{family:?}");
        }
    }

    #[test]
    fn field_ids_are_the_places_of_their_fields() {
        use {index::*, scaled_add as sum, transpose as t};
        let shared = [(TABLE, "table"), (INDICES, "indices"), (WIDTH, "width"), (ROWS, "rows")];
        let listed = [&shared[..], &[(PART, "first_row"), (WORST_CASE, "worst_case")]].concat();
        let slice = [(INDICES, "offset"), (WIDTH, "width"), (ROWS, "rows")];
        let slice = [&slice[..], &[(SKIPPED, "skipped"), (FOLLOWING, "following")]].concat();
        let choose = [(TABLE, "candidates"), (PICKED, "out"), (PART, "part_rows")];
        let of_chunks = [(chunk::WHOLE, "whole"), (chunk::CHUNK, "chunk")];
        let of_chunks =
            [&of_chunks[..], &[(chunk::INDEX, "index"), (chunk::CHUNKS, "chunks")]].concat();
        let ids: [(&str, &[_]); 17] = [
            ("PutChunk", &of_chunks),
            ("TakeChunk", &of_chunks),
            ("Cast", &[(cast::IN, "in"), (cast::OUT, "out")]),
            ("Fill", &[(fill::OUT, "out"), (fill::VALUE, "value")]),
            ("Map", &[(map::OUT, "out"), (map::operand(0), "_1"), (map::operand(1), "_2")]),
            ("ScaledAdd", &[(sum::A, "a"), (sum::B, "b"), (sum::SCALE, "scale")]),
            ("Transpose", &[(t::IN, "in"), (t::OUT, "out"), (t::ROWS, "rows")]),
            ("Transpose", &[(t::COLUMNS, "columns")]),
            ("Gather<", &listed),
            ("GatherChoose", &shared[1..]),
            ("GatherChoose", &choose),
            ("Scatter", &listed),
            ("ScatterAdd", &[(PICKED, "updates"), (scatter::SCALE, "scale")]),
            ("Dynamic", &slice),
            ("DynamicSlice<", &[(TABLE, "table"), (PICKED, "out"), (PART, "first_row")]),
            ("DynamicSliceChoose", &choose),
            ("DynamicUpdate", &[(TABLE, "table"), (PICKED, "updates"), (PART, "first_row")]),
        ];
        let signatures =
            Vec::from_iter(crate::families().iter().map(|x| x.example().unwrap().signature()));
        for (start, ids) in ids {
            let members = Vec::from_iter(signatures.iter().filter(|x| x.name.starts_with(start)));
            assert!(!members.is_empty(), "{start}");
            for (member, &(id, name)) in
                members.iter().flat_map(|x| ids.iter().map(move |id| (x, id)))
            {
                assert_eq!(member.field(name), Some(id), "`{name}` of {}", member.name);
            }
        }
    }

    /// A vertex with small random sizes, which often agree, and values that are often extreme.
    fn random_vertex<'a>(random: &mut Random, codelet: &'a dyn Codelet) -> Harness<'a> {
        let (usual_len, usual_count) = (random.pick(&[0, 1, 4, 16]), random.below(3));
        let mut harness = Harness::new(codelet).workers(random.pick(&[1, 6, 7]));
        for field in codelet.signature().fields {
            let is_state = field.role == Role::State;
            let count = match field.form {
                Form::List => [usual_count, random.below(3)][random.below(8) / 7],
                Form::Vector if is_state => random.below(3),
                _ => usize::from(!field.optional || random.below(2) == 0),
            };
            if is_state {
                let words = (0..count).map(|_| random.pick(&[0, 1, 1, 2, 4, 4, u32::MAX]));
                harness = harness.state(&field.name, &words.collect::<Vec<_>>());
                continue;
            }
            for _ in 0..count {
                let len = [usual_len, random.below(5)][random.below(4) / 3];
                let len = if field.form == Form::Scalar { 1 } else { len };
                let (dtype, most) = (field.dtype.unwrap_or(DType::U8), random.pick(&[2.0, 1e10]));
                harness = harness.elements(&field.name, random.elements(dtype, len, -most, most));
            }
        }
        harness
    }

    #[test]
    fn no_vertex_that_passes_its_check_panics() {
        let (mut random, mut ran) = (Random::new(11), 0);
        for family in families() {
            let codelet = family.example().unwrap();
            for _ in 0..500 {
                let mut harness = random_vertex(&mut random, &*codelet);
                if harness.run().is_ok() {
                    assert_eq!(harness.cycles().is_none(), family.name == "Stub");
                    ran += 1;
                }
            }
        }
        assert!(ran > 4000, "{ran}");
    }
}
