//! Elementwise operations and copies.

use faltung_core::{Array, Buffer, DType, Layout, Map, Result};

use crate::Gpu;
use crate::kernel::shader;
use crate::memory::Memory;
use crate::transfer::word;
use crate::walk::Walk;

pub fn elementwise(
    gpu: &Gpu,
    op: Map,
    inputs: &[&Array],
    dtype: DType,
    layout: &Layout,
) -> Result<Array> {
    let result = gpu.allocate(op.result_dtype(dtype), layout)?;
    apply(gpu, op, &Vec::from_iter(inputs.iter().copied().map(Some)), dtype, &result)?;
    Ok(result)
}

pub fn update(gpu: &Gpu, op: Map, target: &mut Array, inputs: &[&Array]) -> Result<()> {
    gpu.prepare_write(target)?;
    let operands = Vec::from_iter([None].into_iter().chain(inputs.iter().copied().map(Some)));
    apply(gpu, op, &operands, target.dtype, target)
}

pub fn concat(
    gpu: &Gpu,
    inputs: &[&Array],
    dim: usize,
    dtype: DType,
    layout: &Layout,
) -> Result<Buffer> {
    let (result, mut start) = (gpu.allocate(dtype, layout)?, 0);
    for &input in inputs {
        let len = input.shape()[dim];
        apply(
            gpu,
            Map::Copy,
            &[Some(input)],
            dtype,
            &result.view(layout.slice(dim, start, len, 1)),
        )?;
        start += len;
    }
    Ok(result.buffer)
}

/// The array in a dense `layout`. It is copied only if it has another layout.
pub fn in_layout(gpu: &Gpu, array: &Array, layout: &Layout) -> Result<Array> {
    match array.layout.offset() == 0 && array.layout.lies_as(layout) {
        true => Ok(array.clone()),
        false => elementwise(gpu, Map::Copy, &[array], array.dtype, layout),
    }
}

pub fn contiguous(gpu: &Gpu, array: &Array) -> Result<Array> {
    in_layout(gpu, array, &Layout::contiguous(array.shape())?)
}

pub fn zeros(gpu: &Gpu, dtype: DType, layout: &Layout) -> Result<Array> {
    elementwise(
        gpu,
        Map::Copy,
        &[&Array::new(Memory::of_scalar(&[0]), DType::U8, Layout::SCALAR)],
        dtype,
        layout,
    )
}

/// The scalar parameter of `op`, or 0 if it has none.
pub fn factor(op: Map) -> f64 {
    match op {
        Map::Elu(factor)
        | Map::LeakyRelu(factor)
        | Map::LeakyReluGrad(factor)
        | Map::AddScaled(factor)
        | Map::MulScaled(factor) => factor,
        _ => 0.0,
    }
}

/// Writes `op` of the operands to `result`. An operand that is `None` is the result's old value.
fn apply(
    gpu: &Gpu,
    op: Map,
    operands: &[Option<&Array>],
    dtype: DType,
    result: &Array,
) -> Result<()> {
    // A copy of a float computes in `f32` whatever its result is, so that 0.5 becomes `true`.
    let (operands, dtype) = match operands {
        [.., last @ Some(source)] if op == Map::Copy => {
            let is_float = source.dtype.is_float() || dtype.is_float();
            (std::slice::from_ref(last), if is_float { DType::F32 } else { DType::I32 })
        }
        _ => (operands, dtype),
    };
    let mut kernel =
        gpu.kernel(shader!("elementwise", "walk"), dtype)?.formula(op)?.output("result", result)?;
    let mut walk = Walk::over(result.shape()).with(&result.layout);
    for (index, name) in ["a", "b", "c", "d", "e"].into_iter().enumerate() {
        kernel = match operands.get(index) {
            Some(None) => kernel.alias(name, "result"),
            operand => kernel.input(name, operand.copied().flatten())?,
        };
        walk = walk.with(
            operands
                .get(index)
                .map_or(&Layout::SCALAR, |operand| &operand.unwrap_or(result).layout),
        );
    }
    kernel.walk(&walk)?.words([word(factor(op), dtype.is_float())?]).run(walk.steps())
}
