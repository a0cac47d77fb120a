//! `Stub`: stands in for a kernel that is not written yet.
//!
//! It is scheduled like any vertex, so its data is moved and its memory counted. It reads nothing
//! and writes zeros, and the graph gives its cycles.

use ipusim_vertex::Basis;
use ipusim_vertex::prelude::*;

codelet! {
    /// Writes zeros, and is scheduled like any vertex: for costing a kernel before writing it.
    #[codelet(
        cost = "None of its own: give the vertex `cycles`, in worker cycles.",
        built_in = Basis::User,
    )]
    pub struct Stub {
        /// What the kernel would read, of any types.
        r#in: Option<Vec<Input<[AnyType]>>>,
        /// What it would write, of any types: set to zero.
        out: Option<Vec<Output<[AnyType]>>>,
    }
}

impl Compute for Stub {
    fn compute(v: &mut Fields<Self>, _worker: &mut Worker) -> Result<(), Fault> {
        v.out.iter_mut().flat_map(|out| out.iter_mut()).for_each(|run| run.into_bytes().fill(0));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ipusim_vertex::Harness;

    use super::*;

    #[test]
    fn writes_zeros_of_any_type_and_has_no_cost() {
        let stub = Stub::new();
        let mut harness = Harness::new(&stub).vector("out", &[1.5f32]).vector("out", &[7u8, 8]);
        harness.run().unwrap();
        assert_eq!(harness.read::<f32>("out", 0), [0.0]);
        assert_eq!(harness.read::<u8>("out", 1), [0, 0]);
        assert_eq!(harness.cycles(), None);
    }
}
