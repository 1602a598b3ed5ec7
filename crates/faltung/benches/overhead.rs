//! What an operation on tiny tensors costs: `cargo bench -p faltung --bench overhead`.

use std::hint::black_box;
use std::time::Instant;

use faltung::{Result, Tensor};

const CALLS: u32 = 10_000;

fn main() -> Result<()> {
    let (x, y) = (Tensor::randn([4, 4])?, Tensor::randn([4, 4])?);
    let tracked = x.requires_grad()?;
    let cases: [(&str, &dyn Fn() -> Result<Tensor>); 8] = [
        ("add", &|| x.add(&y)),
        ("mul by a number", &|| x.mul(2.0)),
        ("relu", &|| x.relu()),
        ("exp", &|| x.exp()),
        ("transpose", &|| x.transpose(0, 1)),
        ("sum", &|| x.sum(..)),
        ("matmul", &|| x.matmul(&y)),
        ("add, tracked", &|| tracked.add(&y)),
    ];
    for (name, operation) in cases {
        let mut best = f64::INFINITY;
        for _ in 0..100 {
            let start = Instant::now();
            (0..CALLS).try_for_each(|_| black_box(operation()).map(drop))?;
            best = best.min(start.elapsed().as_secs_f64() / f64::from(CALLS));
        }
        println!("{name:16}{:6.3} µs", best * 1e6);
    }
    Ok(())
}
