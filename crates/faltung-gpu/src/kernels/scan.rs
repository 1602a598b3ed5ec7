//! Prefix sums along the middle dimension of `[outer, len, inner]`.

use faltung_core::{Array, DType, Layout, Result};

use super::elementwise::contiguous;
use crate::Gpu;
use crate::kernel::shader;

/// The elements that one thread adds up.
const CHUNK: usize = 64;

/// Sums each chunk, scans those totals recursively, and then scans each chunk from its carry.
pub fn cumsum(gpu: &Gpu, input: &Array, dtype: DType) -> Result<Array> {
    let input = &contiguous(gpu, input)?;
    let &[outer, len, inner] = input.shape() else { unreachable!("a scan has three dimensions") };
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
        carries = Some(cumsum(gpu, &totals, totals.dtype)?);
    }
    let result = gpu.allocate(dtype, &Layout::contiguous(input.shape())?)?;
    scan(carries.as_ref(), Some(&result), None)?;
    Ok(result)
}
