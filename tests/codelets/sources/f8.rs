use ipusim::vertex::prelude::*;

codelet! {
    pub struct Triple<F: Float8, T: Float8> {
        x: Input<[F]>,
        y: Output<[T]>,
    }
}

impl<F: Float8, T: Float8> Compute for Triple<F, T> {
    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        for i in 0..v.x.len() {
            v.y[i] = worker.narrow(3.0 * v.x[i].widen(v.x.scale()), v.y.scale());
        }
        Ok(())
    }
}
