use ipusim::vertex::prelude::*;

codelet! {
    /// Copies `x` to `y`, and makes the mistake that `mode` picks unless `x` starts at 0.
    pub struct Faulty<T: Number> {
        x: Input<[T]>,
        y: Output<[T]>,
        mode: u32,
    }
}

#[allow(unconditional_recursion)]
fn descend(depth: u64) -> u64 {
    std::hint::black_box(descend(std::hint::black_box(depth + 1))) + 1
}

impl<T: Number> Compute for Faulty<T> {
    fn cycles(v: &Sizes<Self>, _: u64) -> u64 {
        match v.mode {
            20 => panic!("no idea"),
            21 => descend(0),
            _ => 10,
        }
    }

    fn compute(v: &mut Fields<Self>, _: &mut Worker) -> Result<(), Fault> {
        let mode = if v.x[0] == T::default() { 0 } else { v.mode };
        for i in 0..v.x.len() - usize::from(mode == 1) {
            v.y[i] = v.x[i];
        }
        match mode {
            2 => v.y[0] = v.x[v.x.len()],
            3 => unsafe { std::ptr::without_provenance_mut::<u32>(8).write_volatile(1) },
            4 => return Err("it gave up".into()),
            5 => loop {
                std::hint::spin_loop();
            },
            6 => std::process::abort(),
            7 => std::process::exit(0),
            8 => drop(descend(0)),
            9 => println!("hello from a tile"),
            10 => panic!("on purpose"),
            _ => {}
        }
        Ok(())
    }

    fn check(v: &Sizes<Self>) -> Result<(), String> {
        assert!(v.mode != 22, "unchecked");
        Ok(())
    }
}
