use ipusim::vertex::prelude::*;

codelet! {
    /// y = scale × x + y.
    pub struct Axpy<T: Float> {
        x: Input<[T]>,
        y: InOut<[T]>,
        scale: f32 = 1.0,
    }
}

impl<T: Float> Compute for Axpy<T> {
    fn cycles(v: &Sizes<Self>, _: u64) -> u64 {
        8 + 3 * v.x.len()
    }

    fn compute(v: &mut Fields<Self>, worker: &mut Worker) -> Result<(), Fault> {
        for i in 0..v.x.len() {
            v.y[i] = worker.round(v.scale * v.x[i].to_f32() + v.y[i].to_f32());
        }
        Ok(())
    }
}

codelet! {
    /// Makes the mistake that `mode` picks, or else adds 1 to it.
    pub struct Faulty {
        mode: InOut<[i32]>,
        /// With 1, it crashes as it is added.
        early: u32 = 0,
    }
}

impl Compute for Faulty {
    fn cycles(v: &Sizes<Self>, _: u64) -> u64 {
        if v.early == 1 {
            std::process::abort();
        }
        10
    }

    fn compute(v: &mut Fields<Self>, _: &mut Worker) -> Result<(), Fault> {
        match v.mode[0] {
            1 => unsafe { std::ptr::without_provenance_mut::<u32>(8).write_volatile(1) },
            2 => loop {
                std::hint::spin_loop();
            },
            3 => std::process::exit(0),
            4 => panic!("on purpose"),
            5 => println!("hello from a tile"),
            _ => {}
        }
        v.mode[0] += 1;
        Ok(())
    }
}
