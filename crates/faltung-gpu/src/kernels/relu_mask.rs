//! `relu` and `relu6`, which save a mask of one bit for each element for the backward pass.

use faltung_core::{Array, Buffer, DType, Layout, Result, ensure};

use super::elementwise::in_layout;
use crate::Gpu;
use crate::kernel::{Kernel, Shader, shader};

pub fn forward(gpu: &Gpu, array: &mut Array, ceiling: f64) -> Result<Buffer> {
    let (layout, words) =
        (array.layout.dense_like(array.shape())?, array.layout.numel().div_ceil(32));
    let bits = gpu.allocate(DType::I32, &Layout::contiguous(&[words])?)?;
    replace(gpu, shader!("relu_mask"), array, &layout, &bits, |kernel, bits| {
        kernel.output_indices("bits", bits)?.floats([ceiling]).iterations(32).run(words)
    })?;
    Ok(bits.buffer)
}

pub fn backward(gpu: &Gpu, array: &mut Array, bits: &Array, layout: &Layout) -> Result<()> {
    let dense = layout.dense_like(layout.shape())?;
    replace(gpu, shader!("relu_mask_grad"), array, &dense, bits, |kernel, bits| {
        kernel.indices("bits", bits)?.run(layout.numel())
    })
}

/// Replaces `array` by a kernel's result in `layout`, in place if its buffer has no other owner.
fn replace(
    gpu: &Gpu,
    shader: Shader,
    array: &mut Array,
    layout: &Layout,
    bits: &Array,
    run: impl for<'a> FnOnce(Kernel<'a>, &'a Array) -> Result<()>,
) -> Result<()> {
    ensure!(array.dtype.is_float(), Unsupported, "only floats have gradients");
    let kernel = gpu.kernel(shader, array.dtype)?.sizes([layout.numel(), bits.layout.numel()])?;
    *array = in_layout(gpu, array, layout)?;
    if array.buffer.is_unique() {
        gpu.prepare_write(array)?;
        return run(kernel.output("result", &*array)?.alias("source", "result"), bits);
    }
    let result = gpu.allocate(array.dtype, layout)?;
    run(kernel.output("result", &result)?.input("source", &*array)?, bits)?;
    *array = result;
    Ok(())
}
