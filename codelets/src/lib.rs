//! The built-in codelets, one file each: fields, values and cycles side by side.
//!
//! Cycle figures are those of the cost model of PopLibs 2.0 (Graphcore, MIT licence) unless they
//! are marked as derived. Where that model charges for less work than is done, the real work is
//! charged. Each cost is also a plain function of sizes, for planners.
//!
//! Invariant: uses only the interface that users' codelets have, and knows nothing of graphs,
//! tiles or files.

pub mod cast;
pub mod conv;
pub mod copy;
pub mod expression;
pub mod fill;
pub mod index;
pub mod inverse_std_deviation;
pub mod map;
pub mod reduce;
pub mod scaled_add;
pub mod stub;
pub mod transpose;

mod arguments;
mod block;
mod check;
#[cfg(test)]
mod testing;
mod variant;

use ipusim_vertex::Family;

pub use variant::Variant;

/// Every built-in codelet, in order of name.
pub fn families() -> Vec<Family> {
    let mut families = vec![copy::family(), inverse_std_deviation::family(), stub::family()];
    families.extend(cast::families());
    families.extend(conv::families());
    families.extend(fill::families());
    families.extend(index::families());
    families.extend(map::families());
    families.extend(reduce::families());
    families.extend(scaled_add::families());
    families.extend(transpose::families());
    families.sort_by(|a, b| a.name.cmp(&b.name));
    families
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::{Codelet, DType, Form, Harness, Role};

    use super::*;
    use crate::testing::Random;

    #[test]
    fn every_family_is_described_and_has_its_example() {
        let families = families();
        assert!(families.windows(2).all(|pair| pair[0].name != pair[1].name));
        for family in families {
            let signature = family.example().unwrap().signature();
            assert_eq!(signature.name.split('<').next(), Some(&*family.name));
            assert!(!family.summary.is_empty() && !family.cost.is_empty(), "{family:?}");
            assert!(signature.fields.iter().all(|field| !field.doc.is_empty()), "{family:?}");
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
