//! The real FFT along the middle dimension of `[outer, len, inner]`, with one Stockham stage for
//! each factor of `len`.

use faltung_core::{Array, DType, Layout, Result, ensure};

use super::elementwise::contiguous;
use crate::Gpu;
use crate::kernel::shader;
use crate::limits::{MAX_ITERATIONS, count};

pub fn transform(gpu: &Gpu, input: &Array, inverse: bool, layout: &Layout) -> Result<Array> {
    let input = contiguous(gpu, input)?;
    let (outer, inner) = (input.shape()[0], input.shape()[2]);
    let len = if inverse { layout.shape()[1] } else { input.shape()[1] };
    count(8 * len)?;
    let (mut current, mut done) = (input.clone(), 1);
    loop {
        let rest = len / done;
        let radix = [4]
            .into_iter()
            .chain(2..=MAX_ITERATIONS)
            .find(|&radix| rest.is_multiple_of(radix))
            .unwrap_or(rest);
        ensure!(radix <= MAX_ITERATIONS, Unsupported, "a prime factor is too large for one thread");
        let (first, last) = if inverse { ("HALF", "REAL") } else { ("REAL", "HALF") };
        let (from, to) = (
            if done == 1 { first } else { "COMPLEX" },
            if radix == rest { last } else { "COMPLEX" },
        );
        let result = match radix == rest {
            true => gpu.allocate(input.dtype, layout)?,
            false => gpu.allocate(DType::F32, &Layout::contiguous(&[outer, 2 * len, inner])?)?,
        };
        let threads = result.layout.numel() / if to == "REAL" { 1 } else { 2 };
        let kernel = gpu
            .kernel(shader!("fft"), input.dtype)?
            .define("FROM", from)
            .define("TO", to)
            .define("INVERSE", inverse);
        let sizes = [threads, len, inner, current.shape()[1], result.shape()[1], done, radix];
        let kernel = kernel.iterations(radix);
        kernel.input("input", &current)?.output("result", &result)?.sizes(sizes)?.run(threads)?;
        if radix == rest {
            return Ok(result);
        }
        (current, done) = (result, done * radix);
    }
}
