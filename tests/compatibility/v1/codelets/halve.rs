use ipusim::vertex::prelude::*;

codelet! {
    /// y = x / divisor.
    pub struct Halve<T: Float> {
        x: Input<[T]>,
        y: Output<[T], 8>,
        divisor: f32 = 2.0,
    }
}

impl<T: Float> Compute for Halve<T> {
    const KIND: Kind = Kind::MultiWorker;

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        if v.x.len() == v.y.len() { Ok(()) } else { Err("the lengths differ".into()) }
    }

    fn cycles(v: &Sizes<Self>, workers: u64) -> u64 {
        workers * (10 + v.x.len().div_ceil(workers))
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        for i in worker.share(v.x.len(), 2) {
            v.y[i] = worker.round(v.x[i].to_f32() / v.divisor);
        }
        Ok(())
    }
}
