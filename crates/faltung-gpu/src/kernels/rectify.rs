//! `relu` and `relu6` with a bit for each element's gradient.

use faltung_core::{Array, Buffer, DType, Layout, Result, ensure};

use super::map::arranged;
use crate::Gpu;
use crate::kernel::{Kernel, Shader, shader};

pub fn rectify(gpu: &Gpu, array: &mut Array, ceiling: f64) -> Result<Buffer> {
    let (layout, words) =
        (array.layout.dense_like(array.shape())?, array.layout.numel().div_ceil(32));
    let bits = gpu.allocate(DType::I32, &Layout::contiguous(&[words])?)?;
    replace(gpu, shader!("rectify"), array, &layout, &bits, |kernel, bits| {
        kernel.output_indices("bits", bits)?.floats([ceiling]).iterations(32).run(words)
    })?;
    Ok(bits.buffer)
}

pub fn mask(gpu: &Gpu, array: &mut Array, bits: &Array, layout: &Layout) -> Result<()> {
    let dense = layout.dense_like(layout.shape())?;
    replace(gpu, shader!("mask"), array, &dense, bits, |kernel, bits| {
        kernel.indices("bits", bits)?.run(layout.numel())
    })
}

/// Replaces `array` by a kernel's result in `layout`, in its own buffer if nothing else has that.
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
    *array = arranged(gpu, array, layout)?;
    if array.buffer.is_unique() {
        gpu.prepare_write(array)?;
        return run(kernel.output("result", &*array)?.alias("source", "result"), bits);
    }
    let result = gpu.allocate(array.dtype, layout)?;
    run(kernel.output("result", &result)?.input("source", &*array)?, bits)?;
    *array = result;
    Ok(())
}
