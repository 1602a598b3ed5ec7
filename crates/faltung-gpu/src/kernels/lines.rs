//! Functions of the lines of `[outer, length, inner]`.

use faltung_core::{Array, DType, Layout, Line, Map, Result, SparseRows, bail, ensure};

use super::fourier::transform;
use super::map::{contiguous, map};
use super::sort::sort;
use crate::Gpu;
use crate::kernel::shader;
use crate::limits::{MAX_TURNS, count};
use crate::walk::Walk;

/// The elements that one thread of a running sum takes.
const CHUNK: usize = 64;

pub fn along(gpu: &Gpu, op: Line, input: &Array, layout: &Layout) -> Result<Array> {
    let dtype = op.result_dtype(input.dtype);
    match op {
        _ if layout.numel() == 0 => gpu.allocate(dtype, layout),
        Line::CumSum => running_sums(gpu, &contiguous(gpu, input)?, dtype),
        Line::Select { largest, sorted } => {
            let [_, positions] = sort(gpu, input, 1, largest)?;
            let mut chosen = positions.view(positions.layout.slice(1, 0, layout.shape()[1], 1));
            if !sorted {
                [chosen, _] = sort(gpu, &chosen, 1, false)?;
            }
            map(gpu, Map::Copy, &[&chosen], dtype, layout)
        }
        Line::Rfft | Line::Irfft => {
            transform(gpu, &contiguous(gpu, input)?, matches!(op, Line::Irfft), layout)
        }
        Line::Resample(matrix) => resample(gpu, matrix, input, layout),
        _ => bail!(Unsupported, "the GPU has no kernel for {op:?}"),
    }
}

fn running_sums(gpu: &Gpu, input: &Array, dtype: DType) -> Result<Array> {
    let &[outer, len, inner] = input.shape() else { unreachable!("lines have three dimensions") };
    let chunks = Layout::contiguous(&[outer, len.div_ceil(CHUNK), inner])?;
    let scan = |carries: Option<&Array>, result: Option<&Array>, totals: Option<&Array>| {
        let kernel =
            gpu.kernel(shader!("scan"), dtype)?.input("input", input)?.input("carries", carries)?;
        let kernel =
            kernel.output("result", result)?.output("totals", totals)?.iterations(CHUNK.min(len));
        kernel.sizes([chunks.numel(), len, inner, CHUNK, chunks.shape()[1]])?.run(chunks.numel())
    };
    let mut carries = None;
    if len > CHUNK {
        let totals = gpu.allocate(if dtype.is_float() { DType::F32 } else { dtype }, &chunks)?;
        scan(None, None, Some(&totals))?;
        carries = Some(running_sums(gpu, &totals, totals.dtype)?);
    }
    let result = gpu.allocate(dtype, &Layout::contiguous(input.shape())?)?;
    scan(carries.as_ref(), Some(&result), None)?;
    Ok(result)
}

fn resample(gpu: &Gpu, matrix: &SparseRows, input: &Array, layout: &Layout) -> Result<Array> {
    let (mut starts, mut columns, mut weights) = (vec![0], Vec::new(), Vec::new());
    for row in (0..matrix.rows()).map(|row| matrix.row(row)) {
        ensure!(row.len() <= MAX_TURNS, Unsupported, "a row is too long for one thread");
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
