//! Batched matrix products, as products of the GEMM driver with a single tap.

use faltung_core::{Array, Axis, Buffer, Layout, Result};

use crate::gemm::{Costs, Epilogue, Gemm, GemmPlan, GemmSize};
use crate::runtime::Cpu;
use crate::simd::wide;
use crate::view::copy::{self, Matrix};
use crate::view::walk::{self, Dim};
use crate::view::{Address, Filter, Image, Output};

pub(crate) fn matmul(cpu: Cpu, a: &Array, b: &Array, layout: &Layout) -> Result<Buffer> {
    let (batch, &[mut rows, mut columns]) = layout.shape().split_last_chunk().expect("matrices");
    let depth = *a.shape().last().expect("matrices");
    assert!(a.shape().split_last_chunk() == Some((batch, &[rows, depth])));
    assert!(b.shape().split_last_chunk() == Some((batch, &[depth, columns])));
    if depth == 0 || layout.numel() == 0 {
        // SAFETY: zeros are written everywhere.
        return Ok(unsafe { copy::zeroed(cpu, a.dtype, layout)?.finish() });
    }

    let (output, dtype) = (Output::new(a.dtype, layout)?, wide(a.dtype));
    let mut operands =
        [(Address::of(a), &a.layout), (Address::of(b), &b.layout), (output.address(), layout)];
    let matrix = |(start, layout): (Address, &Layout)| {
        Matrix::new(start, layout.strides()[batch.len()], layout.strides()[batch.len() + 1])
    };
    // `cᵀ = bᵀ aᵀ` may be cheaper, since only the right operand is packed and must fill the lanes.
    let ([mut a, mut b, mut c], lanes) = (operands.map(matrix), cpu.isa.lanes(dtype));
    let cycles = |rows: usize, columns: usize, b_step: isize, c_step: isize| {
        // Copying a row costs four times as much if its elements are not adjacent.
        let copy = |step: isize| if step == 1 { 1.0 } else { 4.0 } * columns as f64 / lanes as f64;
        let (rows, depth) = (rows as f64, depth as f64);
        let product = rows * depth * columns.div_ceil(lanes) as f64 / 2.0;
        product + depth * copy(b_step) + rows * copy(c_step)
    };
    if cycles(columns, rows, a.row, c.row) < cycles(rows, columns, b.column, c.column) {
        ([a, b, c], rows, columns) = ([b, a, c].map(Matrix::transposed), columns, rows);
        operands.swap(0, 1);
    }

    let dim =
        |dim: usize| Dim { size: batch[dim], strides: operands.map(|own| own.1.strides()[dim]) };
    let batch = walk::coalesce((0..batch.len()).map(dim));
    let image = |matrix: Matrix| Image::new(matrix.start, [0, 0, 0, matrix.row], matrix.column);
    let b = Filter { start: b.start, group: 0, output: b.column, input: b.row, taps: [0; _] };
    let axes = [1, 1, 1, rows].map(Axis::pointwise);
    let gemm = Gemm { axes, channels: depth, columns, a: image(a), b, c: image(c) };
    let (matrices, pixels, terms) = (walk::count(&batch), rows as f64, depth as f64);
    let size = GemmSize { matrices, rows, columns, pixels, channels: depth, terms, depth };
    let work = Costs::new(cpu.isa, dtype).gemm(&size, false);
    // SAFETY: the matrices are those of the arrays, and the product fills the new output.
    unsafe {
        GemmPlan::new(cpu, work, [gemm].into(), batch, false).run(Epilogue::default(), None)?;
        Ok(output.finish())
    }
}
