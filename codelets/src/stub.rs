//! `Stub`: stands in for a kernel that is not written yet.
//!
//! It is scheduled like any vertex, so its data is moved and its memory counted. It reads nothing
//! and writes zeros, and the graph gives its cycles.

use std::sync::Arc;

use ipusim_vertex::{
    Codelet, Family, Fault, Field, Kind, Role, Shape, Signature, Vertex, field_ids,
};

field_ids!(pub IN, OUT);

/// A worker vertex that writes zeros and has no cost of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stub;

impl Codelet for Stub {
    fn signature(&self) -> Signature {
        let list = |name, role| Field::new(name, role, None).list().optional();
        let fields = [
            list("in", Role::Input).doc("What the kernel would read, of any types."),
            list("out", Role::Output).doc("What it would write, of any types: set to zero."),
        ];
        Signature::new("Stub", Kind::Worker, fields)
    }

    fn cycles(&self, _: &Shape) -> Option<u64> {
        None
    }

    fn compute(&self, vertex: &mut Vertex) -> Result<(), Fault> {
        (0..vertex.count(OUT)).for_each(|run| vertex.output(OUT, run).into_bytes().fill(0));
        Ok(())
    }
}

/// The registry's entry.
pub fn family() -> Family {
    let summary = "Writes zeros, and is scheduled like any vertex: for costing a kernel before \
                   writing it.";
    Family::new("Stub", summary, |_| Ok(Arc::new(Stub)))
        .cost("None of its own: give the vertex `cycles`, in worker cycles.")
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;

    #[test]
    fn writes_zeros_of_any_type_and_has_no_cost() {
        let mut harness = Harness::new(&Stub).vector("out", &[1.5f32]).vector("out", &[7u8, 8]);
        harness.run().unwrap();
        assert_eq!(harness.read::<f32>("out", 0), [0.0]);
        assert_eq!(harness.read::<u8>("out", 1), [0, 0]);
        assert_eq!(harness.cycles(), None);
    }
}
