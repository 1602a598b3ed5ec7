//! The seconds of the fastest AdamW step on parameters of the given sizes. `bench/runtime.py` runs
//! this in turns with PyTorch's.

use std::time::Instant;

use faltung::nn::Param;
use faltung::{Result, Tensor, optim};

fn main() -> Result<()> {
    let sizes = std::env::args().filter_map(|argument| argument.parse().ok()).chain([1]);
    let params =
        sizes.map(|size| Param::new(Tensor::randn([size])?)).collect::<Result<Vec<_>>>()?;
    let terms = params.iter().map(|param| param.get().square()?.sum(..));
    let grads = Tensor::stack(&terms.collect::<Result<Vec<_>>>()?, 0)?.sum(..)?.backward()?;
    let (mut adam, mut best) = (optim::AdamW::new(&params), f64::INFINITY);
    for _ in 0..20 {
        let start = Instant::now();
        adam.step(&grads)?;
        best = best.min(start.elapsed().as_secs_f64());
    }
    println!("{best}");
    Ok(())
}
