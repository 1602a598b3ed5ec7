//! A stable merge sort along one dimension.

use faltung_core::{Array, DType, Layout, Map, PerDim, Result};

use super::elementwise::elementwise;
use crate::Gpu;
use crate::kernel::shader;
use crate::walk::Walk;

/// The sorted keys, and the position that each came from, both with `dim` innermost. Keys are
/// `i32`. When integers are sorted in ascending order, the keys are the integers themselves.
pub fn sort(gpu: &Gpu, input: &Array, dim: usize, descending: bool) -> Result<[Array; 2]> {
    let (shape, last) = (input.shape(), input.layout.rank() - 1);
    let mut order: PerDim<usize> = (0..=last).collect();
    order.swap(dim, last);
    let layout = &Layout::contiguous(input.layout.permute(&order).shape())?.permute(&order);
    let pair =
        || Result::Ok([gpu.allocate(DType::I32, layout)?, gpu.allocate(DType::I32, layout)?]);

    let (mut sorted, walk) =
        (pair()?, Walk::over(shape).with(layout).with(&input.layout).counting(dim));
    let kernel = gpu.kernel(shader!("sort_keys", "walk"), input.dtype)?.input("input", input)?;
    let kernel =
        kernel.output_indices("keys", &sorted[0])?.output_indices("positions", &sorted[1])?;
    kernel.walk(&walk)?.words([descending.into()]).run(walk.steps())?;
    for run in (0..).map(|level| 1 << level).take_while(|&run| run < shape[dim]) {
        let merged = pair()?;
        let kernel = gpu
            .kernel(shader!("merge"), DType::I32)?
            .indices("keys", &sorted[0])?
            .indices("positions", &sorted[1])?;
        let kernel = kernel
            .output_indices("merged_keys", &merged[0])?
            .output_indices("merged_positions", &merged[1])?;
        let kernel = kernel.iterations(run.ilog2() as usize);
        kernel.sizes([walk.steps(), shape[dim], run])?.run(walk.steps())?;
        sorted = merged;
    }
    Ok(sorted)
}

/// The positions of the largest or smallest elements along the middle dimension, as many as
/// `layout` has room for. Unless `sorted`, they are in the order of the input.
pub fn top_k(
    gpu: &Gpu,
    input: &Array,
    largest: bool,
    sorted: bool,
    dtype: DType,
    layout: &Layout,
) -> Result<Array> {
    let [_, positions] = sort(gpu, input, 1, largest)?;
    let mut chosen = positions.view(positions.layout.slice(1, 0, layout.shape()[1], 1));
    if !sorted {
        [chosen, _] = sort(gpu, &chosen, 1, false)?;
    }
    elementwise(gpu, Map::Copy, &[&chosen], dtype, layout)
}
