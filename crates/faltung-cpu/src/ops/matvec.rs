//! Products of matrices and vectors that are bound by memory, and would leave GEMM's lanes empty.

use std::borrow::Cow;

use faltung_core::{Array, Buffer, DType, Layout, Map, PerDim, Reduce, Result};

use super::fold::sum;
use super::{elementwise, reduce};
use crate::runtime::{Cpu, share};
use crate::simd::{Float, vectorize_streaming, wide, with_float};
use crate::view::copy::{self, GRAIN};
use crate::view::walk::{self, Dim};
use crate::view::{Address, Output};

/// From so many terms on, a dot product is worth a loop of its own.
const LONG: usize = 16;
/// Fewer results than this leave GEMM's vectors mostly empty.
const FEW: usize = 8;
/// Smaller products are quicker to leave to GEMM than to set up here.
const LEAST_WORK: usize = 1024;

/// The product of `a[.., m, k]` and `b[.., k, n]`, if it is of that kind.
pub(crate) fn try_matvec(
    cpu: Cpu,
    a: &Array,
    b: &Array,
    layout: &Layout,
) -> Option<Result<Buffer>> {
    let (_, &[rows, columns]) = layout.shape().split_last_chunk().expect("matrices");
    let (rank, depth) = (layout.rank(), a.shape()[layout.rank() - 1]);
    if rows.min(columns) != 1 || layout.numel().saturating_mul(depth) < LEAST_WORK {
        return None;
    }
    // Both operands as `[.., lines, k]`, where the vector has one line.
    let mut order: PerDim<usize> = (0..rank).collect();
    order.swap(rank - 2, rank - 1);
    let b = &b.view(b.layout.permute(&order));
    let (matrix, vector) = if columns == 1 { (a, b) } else { (b, a) };
    let is_adjacent = matrix.layout.strides()[rank - 1] == 1;
    let terms = match depth {
        ..LONG => products(cpu, matrix, vector),
        _ if is_adjacent || rows.max(columns) < FEW => partial_sums(cpu, matrix, vector),
        _ => return None,
    };
    Some(terms.and_then(|terms| total(cpu, terms, a.dtype, layout)))
}

/// Every term of every result.
fn products(cpu: Cpu, matrix: &Array, vector: &Array) -> Result<Array> {
    let (dtype, layout) = (wide(matrix.dtype), matrix.layout.dense_like(matrix.shape())?);
    Ok(Array::new(
        elementwise::map(cpu, Map::Mul, &[matrix, vector], dtype, &layout)?,
        dtype,
        layout,
    ))
}

/// The dot products, each in as many parts as it takes to give the threads work.
fn partial_sums(cpu: Cpu, matrix: &Array, vector: &Array) -> Result<Array> {
    let (matrix, vector) = (with_adjacent_terms(cpu, matrix)?, with_adjacent_terms(cpu, vector)?);
    let (&depth, leading) = matrix.shape().split_last().expect("matrices");
    let repeated = vector.layout.expand(matrix.shape())?;
    let strides = |dim: usize| [matrix.layout.strides()[dim], repeated.strides()[dim]];
    let lines = (0..leading.len()).map(|dim| Dim { size: leading[dim], strides: strides(dim) });
    let lines = walk::coalesce(lines);
    let count = walk::count(&lines);
    let parts = (4 * cpu.threads / count).min(depth / GRAIN).max(1);
    let layout = Layout::contiguous(&[leading, &[parts]].concat())?;
    let output = Output::new(matrix.dtype, &layout)?;
    let starts = [Address::of(&matrix), Address::of(&vector)];
    cpu.split(count * parts, GRAIN.div_ceil(depth / parts), &|items| {
        with_float!(matrix.dtype, |T| vectorize_streaming!(cpu.isa, T, |_| for item in items {
            let (offsets, terms) =
                (walk::locate(&lines, item / parts), share(depth, parts, item % parts));
            // SAFETY: both lines have these terms, which are adjacent, and each item has one task.
            unsafe {
                let line = |i: usize| starts[i].offset(offsets[i]).add(terms.start).cast::<T>();
                let total = dot(line(0).slice(terms.len()), line(1).slice(terms.len()));
                output.address().cast::<T>().add(item).write(total);
            }
        }));
        Ok(())
    })?;
    // SAFETY: the items cover the output.
    Ok(Array::new(unsafe { output.finish() }, matrix.dtype, layout))
}

#[inline(always)]
fn dot<T: Float>(a: &[T], b: &[T]) -> T {
    sum([a, b, b], |a, b, _| a * b)
}

fn with_adjacent_terms(cpu: Cpu, lines: &Array) -> Result<Cow<'_, Array>> {
    let dtype = wide(lines.dtype);
    if lines.dtype == dtype && lines.layout.strides().last() == Some(&1) {
        return Ok(Cow::Borrowed(lines));
    }
    copy::copied(cpu, lines, dtype, &Layout::contiguous(lines.shape())?).map(Cow::Owned)
}

/// The sums along the last dimension, as `dtype` in `layout`.
fn total(cpu: Cpu, mut terms: Array, dtype: DType, layout: &Layout) -> Result<Buffer> {
    if let Some((2.., leading)) = terms.shape().split_last() {
        let kept = Layout::contiguous(&[leading, &[1]].concat())?;
        terms = Array::new(reduce::reduce(cpu, Reduce::Sum, &terms, &kept)?, terms.dtype, kept);
    }
    let sums = terms.layout.reshape(layout.shape())?.expect("only sizes of 1 move");
    Ok(copy::arranged(cpu, &terms.view(sums), dtype, layout)?.buffer.clone())
}
