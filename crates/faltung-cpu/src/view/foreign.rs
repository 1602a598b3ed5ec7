//! Memory that is shared with other libraries, in both directions.

use std::any::Any;

use faltung_core::{Array, DType, Layout, Result};

use super::{Address, Output, copy};
use crate::runtime::Cpu;
use crate::runtime::memory::Storage;

/// An array of another library's elements, which keeps `owner` and never writes to them. Elements
/// that are not aligned are copied. The strides count elements.
///
/// # Safety
/// While `owner` lives, all from the lowest to the highest element can be read, and none of it is
/// written during a kernel.
pub unsafe fn borrow(
    first: *const u8,
    dtype: DType,
    (shape, strides): (&[usize], &[isize]),
    owner: Box<dyn Any + Send + Sync>,
) -> Result<Array> {
    let distances: Vec<usize> = strides.iter().map(|stride| stride.unsigned_abs()).collect();
    let mut layout = Layout::strided(shape, &distances, 0, usize::MAX)?;
    if layout.numel() == 0 {
        return Ok(Array::new(Output::copy_of(&[])?, dtype, layout));
    }
    let len = layout.extent() * dtype.size();
    for dim in (0..shape.len()).filter(|&dim| strides[dim] < 0) {
        layout = layout.slice(dim, shape[dim] - 1, shape[dim], -1);
    }
    let start = first.wrapping_sub(layout.offset() * dtype.size());
    // SAFETY: these are the bytes that the caller names.
    let buffer = unsafe {
        match start.addr().is_multiple_of(dtype.size()) {
            true => Storage::foreign(start, len, owner),
            false => Output::copy_of(std::slice::from_raw_parts(start, len))?,
        }
    };
    Ok(Array::new(buffer, dtype, layout))
}

/// Writes `source` to the elements of `target`, whoever else has them.
///
/// # Safety
/// Their memory is writable, and no other thread uses them during the call.
pub unsafe fn overwrite(cpu: Cpu, target: &Array, source: &Array) -> Result<()> {
    assert!(!target.layout.may_overlap() && !target.buffer.same(&source.buffer));
    // SAFETY: the caller's promise. The elements are distinct, and lie in another buffer.
    unsafe { copy::assign(cpu, Address::of(target), &target.layout, source) }
}

/// An array whose elements another library has. While it lives, they stay where they are, faltung
/// does not write them, and no weights that were packed from them are used.
pub struct Loan(Array);

impl Loan {
    /// # Panics
    /// If the array is on another device.
    pub fn new(array: Array) -> Loan {
        Storage::of(&array.buffer).share();
        Loan(array)
    }

    /// What is lent.
    pub fn array(&self) -> &Array {
        &self.0
    }

    /// Whether only loans are left of all that had its memory.
    pub fn is_abandoned(&self) -> bool {
        Storage::of(&self.0.buffer).sharers() == self.0.buffer.holders()
    }

    /// The address of the first element.
    pub fn first(&self) -> *mut u8 {
        Address::of(&self.0).cast().unchecked()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        Storage::of(&self.0.buffer).unshare();
    }
}
