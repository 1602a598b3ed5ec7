//! Copies between any strides and dtypes. All packing, staging and casting goes through here.

mod matrix;
mod words;

use std::borrow::Cow;

use faltung_core::{Array, Buffer, DType, Layout, PerDim, Result};
pub(crate) use matrix::{Matrix, copy_matrix};

use super::walk::{self, Dim};
use super::{Address, Output};
use crate::runtime::Cpu;
use crate::simd::Isa;

/// The elements that make a thread worth waking, in a kernel that only streams through memory.
pub(crate) const GRAIN: usize = 1 << 14;

/// A copy as a stack of matrices. The strides of each dimension are `[to, from]`.
struct Stack {
    outer: PerDim<Dim<2>>,
    rows: Dim<2>,
    columns: Dim<2>,
}

impl Stack {
    /// Columns run along the destination's memory, and rows along the source's if that differs.
    /// Each of `dims` is a size with its strides in the destination and in the source.
    fn new(dims: &mut dyn Iterator<Item = (usize, isize, isize)>) -> Stack {
        // A stable insertion sort, with the destination's largest stride first.
        let mut sorted = PerDim::<Dim<2>>::new();
        for (size, to, from) in dims.filter(|dim| dim.0 != 1) {
            let is_outer = |dim: &&Dim<2>| dim.strides[0].unsigned_abs() >= to.unsigned_abs();
            let place = sorted.iter().take_while(is_outer).count();
            sorted.insert(place, Dim { size, strides: [to, from] });
        }
        let mut outer = walk::coalesce(sorted.iter().copied());
        let columns = outer.pop().unwrap_or(Dim::UNIT);
        let along_source = |dim: &Dim<2>| dim.strides[1].abs() == 1;
        let rows = match outer.iter().position(along_source) {
            Some(index) if !along_source(&columns) => outer.remove(index),
            _ => outer.pop().unwrap_or(Dim::UNIT),
        };
        Stack { outer, rows, columns }
    }

    /// # Safety
    /// As for [`copy_matrix`], with the matrices at `offsets` from the two addresses.
    unsafe fn copy(&self, isa: Isa, ends: [Address; 2], offsets: [isize; 2], size: [usize; 2]) {
        let [to, from] = [0, 1].map(|end| {
            let start = ends[end].offset(offsets[end]);
            Matrix::new(start, self.rows.strides[end], self.columns.strides[end])
        });
        // SAFETY: the caller's promise.
        unsafe { copy_matrix(isa, to, from, size[0], size[1]) }
    }
}

/// Copies the elements of `dims`, each a size with its strides in `to` and in `from`.
///
/// # Safety
/// The source is readable, and the destination is writable and overlaps neither it nor itself.
pub(crate) unsafe fn copy_strided(
    isa: Isa,
    to: Address,
    from: Address,
    dims: &[(usize, isize, isize)],
) {
    let stack = Stack::new(&mut dims.iter().copied());
    let size = [stack.rows.size, stack.columns.size];
    walk::for_each(&stack.outer, [0, 0], &mut |offsets| {
        // SAFETY: each matrix is part of what the caller promised.
        unsafe { stack.copy(isa, [to, from], offsets, size) }
    });
}

/// [`copy_strided`] on all threads.
///
/// # Safety
/// As for that function.
unsafe fn copy_parallel(cpu: Cpu, to: Address, from: Address, stack: &Stack) -> Result<()> {
    let Stack { rows, columns, .. } = stack;
    if rows.size == 0 || columns.size == 0 {
        return Ok(());
    }
    // A patch of a transposition is tall enough to use whole cache lines on both sides.
    let least_height = if columns.strides[1] == 1 { 1 } else { rows.size.min(64) };
    let width = columns.size.min(GRAIN / least_height);
    let height = rows.size.min((GRAIN / width / least_height).max(1) * least_height);
    let (down, across) = (rows.size.div_ceil(height), columns.size.div_ceil(width));
    let patches = walk::count(&stack.outer) * down * across;
    cpu.split(patches, GRAIN / (height * width), &|patches| {
        for patch in patches {
            let (row, column) = (patch / across % down * height, patch % across * width);
            let start = walk::locate(&stack.outer, patch / across / down);
            let offsets = columns.advance(rows.advance(start, row), column);
            let size = [height.min(rows.size - row), width.min(columns.size - column)];
            // SAFETY: the patches are disjoint parts of what the caller promised.
            unsafe { stack.copy(cpu.isa, [to, from], offsets, size) };
        }
        Ok(())
    })
}

/// Writes `source`, broadcast, to the elements that `layout` has from `to` on.
///
/// # Safety
/// Those elements are writable, distinct, and not the source's.
pub(crate) unsafe fn assign(cpu: Cpu, to: Address, layout: &Layout, source: &Array) -> Result<()> {
    let from = source.layout.expand(layout.shape())?;
    let dim = |dim: usize| (layout.shape()[dim], layout.strides()[dim], from.strides()[dim]);
    let stack = Stack::new(&mut (0..layout.rank()).map(dim));
    // SAFETY: the caller's promise, and the source is an array.
    unsafe { copy_parallel(cpu, to, Address::of(source), &stack) }
}

/// A copy of `source`, broadcast, as `dtype` in the dense `layout`.
pub(crate) fn copied(cpu: Cpu, source: &Array, dtype: DType, layout: &Layout) -> Result<Array> {
    let output = Output::new(dtype, layout)?;
    // SAFETY: the output is new and has this layout, and `assign` writes all of it.
    unsafe {
        assign(cpu, output.address(), layout, source)?;
        Ok(Array::new(output.finish(), dtype, layout.clone()))
    }
}

/// `source` as `dtype` with the strides of the dense `layout`, copied only if it differs.
pub(crate) fn arranged<'a>(
    cpu: Cpu,
    source: &'a Array,
    dtype: DType,
    layout: &Layout,
) -> Result<Cow<'a, Array>> {
    if source.dtype == dtype && source.layout.lies_as(layout) {
        return Ok(Cow::Borrowed(source));
    }
    copied(cpu, source, dtype, layout).map(Cow::Owned)
}

pub(crate) fn concat(
    cpu: Cpu,
    inputs: &[&Array],
    dim: usize,
    dtype: DType,
    layout: &Layout,
) -> Result<Buffer> {
    assert!(inputs.iter().map(|input| input.shape()[dim]).sum::<usize>() == layout.shape()[dim]);
    let (output, mut start) = (Output::new(dtype, layout)?, 0);
    // SAFETY: the windows share out the new output, and `assign` writes all of each.
    unsafe {
        for input in inputs {
            let window = layout.slice(dim, start, input.shape()[dim], 1);
            assign(cpu, output.address().offset(window.offset() as isize), &window, input)?;
            start += input.shape()[dim];
        }
        Ok(output.finish())
    }
}

/// A new result that is all zeros.
pub(crate) fn zeroed(cpu: Cpu, dtype: DType, layout: &Layout) -> Result<Output> {
    let output = Output::new(dtype, layout)?;
    let stack = Stack::new(&mut [(layout.numel(), 1, 0)].into_iter());
    // SAFETY: the output is new and has this many elements.
    unsafe { copy_parallel(cpu, output.address(), Address::zero(dtype), &stack)? };
    Ok(output)
}
