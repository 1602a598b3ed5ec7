//! Copies between any strides and dtypes. All packing, staging and casting goes through here.

mod matrix;
mod words;

use std::borrow::Cow;
use std::ops::Range;

use faltung_core::{Array, Buffer, DType, Layout, PerDim, Result};
pub(crate) use matrix::{Matrix, copy_matrix};
use smallvec::SmallVec;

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

/// A copy that is cut into patches, for threads to share.
struct Patches {
    ends: [Address; 2],
    stack: Stack,
    /// The rows and columns of a patch, and the patches that a matrix has down and across.
    size: [usize; 2],
    counts: [usize; 2],
}

impl Patches {
    /// Patches of about `grain` elements, or of whole matrices if those are smaller.
    fn new(ends: [Address; 2], stack: Stack, grain: usize) -> Patches {
        let (rows, columns) = (stack.rows.size, stack.columns.size);
        // A patch of a transposition is tall enough to use whole cache lines on both sides.
        let least_height = if stack.columns.strides[1] == 1 { 1 } else { rows.clamp(1, 64) };
        let width = columns.min(GRAIN / least_height).max(1);
        let height = rows.min((grain / width / least_height).max(1) * least_height).max(1);
        let counts = [rows.div_ceil(height), columns.div_ceil(width)];
        Patches { ends, stack, size: [height, width], counts }
    }

    /// The copy of `source`, broadcast, to the elements that `layout` has from `to` on.
    fn of(to: Address, layout: &Layout, source: &Array, grain: usize) -> Result<Patches> {
        let from = source.layout.expand(layout.shape())?;
        let dim = |dim: usize| (layout.shape()[dim], layout.strides()[dim], from.strides()[dim]);
        let stack = Stack::new(&mut (0..layout.rank()).map(dim));
        Ok(Patches::new([to, Address::of(source)], stack, grain))
    }

    fn len(&self) -> usize {
        walk::count(&self.stack.outer) * self.counts[0] * self.counts[1]
    }

    /// # Safety
    /// As for [`copy_strided`], and no other thread copies these patches.
    unsafe fn copy(&self, isa: Isa, patches: Range<usize>) {
        let Patches { ends, ref stack, size: [height, width], counts: [down, across] } = *self;
        let Stack { outer, rows, columns } = stack;
        for patch in patches {
            let (row, column) = (patch / across % down * height, patch % across * width);
            let start = walk::locate(outer, patch / across / down);
            let offsets = columns.advance(rows.advance(start, row), column);
            let size = [height.min(rows.size - row), width.min(columns.size - column)];
            // SAFETY: the patch is part of what the caller promised.
            unsafe { stack.copy(isa, ends, offsets, size) };
        }
    }

    /// # Safety
    /// As for [`copy_strided`].
    unsafe fn copy_all(&self, cpu: Cpu) -> Result<()> {
        cpu.split(self.len(), GRAIN / (self.size[0] * self.size[1]), &|patches| {
            // SAFETY: the caller's promise, and the ranges are disjoint.
            unsafe { self.copy(cpu.isa, patches) };
            Ok(())
        })
    }
}

/// Writes `source`, broadcast, to the elements that `layout` has from `to` on.
///
/// # Safety
/// Those elements are writable, distinct, and not the source's.
pub(crate) unsafe fn assign(cpu: Cpu, to: Address, layout: &Layout, source: &Array) -> Result<()> {
    // SAFETY: the caller's promise, and the source is an array.
    unsafe { Patches::of(to, layout, source, GRAIN)?.copy_all(cpu) }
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
    // A task copies its share of each input. Where they interleave, that is one part of the output.
    let tasks = (layout.numel() / (GRAIN + 1024 * inputs.len())).max(1);
    let mut copies = SmallVec::<[Patches; 4]>::new();
    for input in inputs {
        let window = layout.slice(dim, start, input.shape()[dim], 1);
        let to = output.address().offset(window.offset() as isize);
        copies.push(Patches::of(to, &window, input, window.numel().div_ceil(tasks).max(256))?);
        start += input.shape()[dim];
    }
    cpu.split(tasks, 1, &|range| {
        for task in range {
            for (index, patches) in copies.iter().enumerate() {
                // The offset makes inputs of few patches fall to different tasks.
                let (len, offset) = (patches.len() as u64, (index * tasks / inputs.len()) as u64);
                let edge = |task: usize| ((task as u64 * len + offset) / tasks as u64) as usize;
                // SAFETY: the windows share out the new output, and the tasks each window.
                unsafe { patches.copy(cpu.isa, edge(task)..edge(task + 1)) };
            }
        }
        Ok(())
    })?;
    // SAFETY: all the patches were copied.
    Ok(unsafe { output.finish() })
}

/// A new result that is all zeros.
pub(crate) fn zeroed(cpu: Cpu, dtype: DType, layout: &Layout) -> Result<Output> {
    let output = Output::new(dtype, layout)?;
    let stack = Stack::new(&mut [(layout.numel(), 1, 0)].into_iter());
    // SAFETY: the output is new and has this many elements.
    unsafe { Patches::new([output.address(), Address::zero(dtype)], stack, GRAIN).copy_all(cpu)? };
    Ok(output)
}
