use ipusim::vertex::prelude::*;

codelet! {
    /// y = scale × x + y.
    pub struct NewCodelet<T: Float> {
        /// The values to scale.
        x: Input<[T]>,
        /// As many sums.
        y: InOut<[T]>,
        /// The factor.
        scale: f32 = 1.0,
    }
}

impl<T: Float> Compute for NewCodelet<T> {
    /// In worker cycles: some set-up, and then five for each element.
    fn cycles(v: &Sizes<Self>, _workers: u64) -> u64 {
        8 + 5 * v.x.len()
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        for i in 0..v.x.len() {
            v.y[i] = worker.round(v.scale * v.x[i].to_f32() + v.y[i].to_f32());
        }
        Ok(())
    }
}
