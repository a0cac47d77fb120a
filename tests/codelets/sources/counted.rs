use ipusim::vertex::prelude::*;

codelet! {
    /// counted.cpp has the same loops.
    pub struct Loop<T: Float>(which: u32) {
        x: Input<[T]>,
        y: InOut<[T]>,
    }
}

impl<T: Float> Compute for Loop<T> {
    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        let (all, mut sum) = (0..v.x.len(), 0.0);
        match v.which {
            0 => all.for_each(|i| v.y[i] = worker.round(3.0 * v.x[i].to_f32() + v.y[i].to_f32())),
            1 => {
                for (y, x) in v.y.iter_mut().zip(&v.x) {
                    *y = worker.round((x.to_f32() * x.to_f32() + 1.0).sqrt());
                }
            }
            2 => sum = all.map(|i| v.x[i].to_f32() * v.y[i].to_f32()).sum(),
            3 => all.for_each(|i| v.y[i] = v.x[7 * i % v.x.len()]),
            _ => all.for_each(|i| v.y[i] = worker.round((f64::from(v.x[i].to_f32()) * 0.1) as f32)),
        }
        v.y[0] = worker.round(sum);
        Ok(())
    }
}

codelet! {
    /// Follows Collatz's sequence from each number down to 1, and charges for each step.
    pub struct Collatz {
        x: InOut<[u32]>,
    }
}

impl Compute for Collatz {
    fn cycles(v: &Sizes<Self>, _: u64) -> u64 {
        2 * v.x.len()
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        for x in &mut v.x {
            while *x > 1 {
                *x = if x.is_multiple_of(2) { *x / 2 } else { 3 * *x + 1 };
                worker.charge(10);
            }
        }
        Ok(())
    }
}
