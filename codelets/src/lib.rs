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
    use super::*;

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
}
