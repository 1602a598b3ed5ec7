//! Reading, writing and adding at indices.

use faltung_core::{Array, Buffer, Layout, Result};

use super::elementwise::zeros;
use super::sort::sort;
use crate::Gpu;
use crate::kernel::shader;
use crate::limits::MAX_ITERATIONS;
use crate::walk::Walk;

pub fn gather(
    gpu: &Gpu,
    input: &Array,
    dim: usize,
    index: &Array,
    layout: &Layout,
) -> Result<Buffer> {
    let result = gpu.allocate(input.dtype, layout)?;
    let walk =
        Walk::over(layout.shape()).with(layout).with(&index.layout).without(&input.layout, &[dim]);
    let kernel = gpu
        .kernel(shader!("gather", "walk"), input.dtype)?
        .input("input", input)?
        .indices("index", index)?;
    let kernel = kernel.output("result", &result)?.walk(&walk)?.sizes([input.shape()[dim]])?;
    kernel.words([input.layout.strides()[dim] as i32]).run(walk.steps())?;
    Ok(result.buffer)
}

pub fn scatter_sum(
    gpu: &Gpu,
    source: &Array,
    dim: usize,
    index: &Array,
    layout: &Layout,
) -> Result<Buffer> {
    let result = zeros(gpu, source.dtype, layout)?;
    scatter_sorted(gpu, &result, dim, index, source, true)?;
    Ok(result.buffer)
}

pub fn scatter(
    gpu: &Gpu,
    target: &mut Array,
    dim: usize,
    index: &Array,
    source: &Array,
) -> Result<()> {
    gpu.prepare_write(target)?;
    scatter_sorted(gpu, target, dim, index, source, false)
}

fn scatter_sorted(
    gpu: &Gpu,
    result: &Array,
    dim: usize,
    index: &Array,
    source: &Array,
    is_sum: bool,
) -> Result<()> {
    // An embedding's ids are the same for every column, and are sorted once.
    let repeats = (0..index.layout.rank())
        .filter(|&other| other != dim && index.layout.strides()[other] == 0);
    let distinct = repeats.fold(index.layout.clone(), |layout, other| {
        layout.slice(other, 0, index.shape()[other].min(1), 1)
    });
    let [keys, positions] = &sort(gpu, &index.view(distinct), dim, false)?;
    for first in (0..source.shape()[dim]).step_by(MAX_ITERATIONS) {
        let len = MAX_ITERATIONS.min(source.shape()[dim] - first);
        let [terms, sorted] = [source, keys].map(|array| array.layout.slice(dim, first, len, 1));
        let walk = Walk::over(terms.shape())
            .with(&terms)
            .with(&sorted)
            .without(&result.layout, &[dim])
            .counting(dim);
        let kernel = gpu
            .kernel(shader!("scatter", "walk"), source.dtype)?
            .define("SUM", is_sum)
            .input("source", source)?;
        let kernel = kernel
            .indices("keys", keys)?
            .indices("positions", positions)?
            .output("result", result)?;
        let strides = [source, result].map(|array| array.layout.strides()[dim] as i32);
        kernel
            .walk(&walk)?
            .sizes([len, first, result.shape()[dim]])?
            .words(strides)
            .run(walk.steps())?;
    }
    Ok(())
}
