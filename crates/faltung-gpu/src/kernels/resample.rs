//! Interpolation: a sparse matrix applied along the middle dimension of `[outer, len, inner]`.

use faltung_core::{Array, DType, Layout, Result, SparseRows, ensure};

use crate::Gpu;
use crate::kernel::shader;
use crate::limits::{MAX_ITERATIONS, count};
use crate::walk::Walk;

pub fn resample(gpu: &Gpu, matrix: &SparseRows, input: &Array, layout: &Layout) -> Result<Array> {
    let (mut starts, mut columns, mut weights) = (vec![0], Vec::new(), Vec::new());
    for row in (0..matrix.rows()).map(|row| matrix.row(row)) {
        ensure!(row.len() <= MAX_ITERATIONS, Unsupported, "a row is too long for one thread");
        columns.extend(row.iter().map(|&(column, _)| column as i32));
        weights.extend(row.iter().map(|&(_, weight)| weight as f32));
        starts.push(count(columns.len())?);
    }
    let upload = |dtype, bytes: &[u8]| {
        Result::Ok(Array::new(
            gpu.write(dtype, bytes)?,
            dtype,
            Layout::contiguous(&[bytes.len() / 4])?,
        ))
    };
    let (starts, columns) = (
        upload(DType::I32, bytemuck::cast_slice(&starts))?,
        upload(DType::I32, bytemuck::cast_slice(&columns))?,
    );
    let (weights, result) =
        (upload(DType::F32, bytemuck::cast_slice(&weights))?, gpu.allocate(input.dtype, layout)?);
    let walk = Walk::over(layout.shape()).with(layout).without(&input.layout, &[1]).counting(1);
    let kernel = gpu
        .kernel(shader!("resample", "walk"), input.dtype)?
        .input("input", input)?
        .input("weights", &weights)?
        .iterations(weights.layout.numel() / matrix.rows());
    let kernel = kernel
        .indices("starts", &starts)?
        .indices("columns", &columns)?
        .output("result", &result)?;
    kernel.walk(&walk)?.words([input.layout.strides()[1] as i32]).run(walk.steps())?;
    Ok(result)
}
