//! Matrix products.

use faltung_core::{Array, Buffer, Layout, Result};

use super::product::{Epilogue, Product, Step};
use crate::Gpu;

pub fn matmul(gpu: &Gpu, a: &Array, b: &Array, layout: &Layout) -> Result<Buffer> {
    let (shape, [left, right, out]) =
        (layout.shape(), [&a.layout, &b.layout, layout].map(Layout::strides));
    let (row, column) = (shape.len() - 2, shape.len() - 1);
    let product = Product {
        groups: (0..row)
            .map(|dim| (shape[dim], Step::new([left[dim], right[dim], out[dim], 0])))
            .collect(),
        rows: vec![(shape[row], Step::new([left[row], 0, out[row], 0]))],
        column: (shape[column], Step::new([0, right[column], out[column], 0])),
        terms: vec![(a.shape()[column], Step::new([left[column], right[row], 0, 0]))],
        origin: Step::new([a.layout.offset() as isize, b.layout.offset() as isize, 0, 0]),
        picture: [1; 3],
    };
    let result = gpu.allocate(a.dtype, layout)?;
    product.run(gpu, [a, b], Epilogue::default(), &result)?;
    Ok(result.buffer)
}
