//! Batched matrix multiplication, as one [`Gemm`].

use faltung_core::{Array, Buffer, Layout, Result};

use super::gemm::{Epilogue, Gemm, Step};
use crate::Gpu;

pub fn matmul(gpu: &Gpu, a: &Array, b: &Array, layout: &Layout) -> Result<Buffer> {
    let (shape, [a_strides, b_strides, out]) =
        (layout.shape(), [&a.layout, &b.layout, layout].map(Layout::strides));
    let (row, column) = (shape.len() - 2, shape.len() - 1);
    let gemm = Gemm {
        groups: (0..row)
            .map(|dim| (shape[dim], Step::new([a_strides[dim], b_strides[dim], out[dim], 0])))
            .collect(),
        rows: vec![(shape[row], Step::new([a_strides[row], 0, out[row], 0]))],
        column: (shape[column], Step::new([0, b_strides[column], out[column], 0])),
        terms: vec![(a.shape()[column], Step::new([a_strides[column], b_strides[row], 0, 0]))],
        origin: Step::new([a.layout.offset() as isize, b.layout.offset() as isize, 0, 0]),
        image: [1; 3],
    };
    let result = gpu.allocate(a.dtype, layout)?;
    gemm.run(gpu, [a, b], Epilogue::default(), &result)?;
    Ok(result.buffer)
}
