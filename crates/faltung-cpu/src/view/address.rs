//! Pointers whose element type is known only at run time. With them, all but the innermost loops
//! are compiled once for all dtypes.

use faltung_core::{Array, Buffer, DType, Layout, Result};

use crate::runtime::memory::{Allocation, Scratch, Storage};
use crate::simd::{Ptr, Stored};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Address {
    start: Ptr<u8>,
    pub dtype: DType,
}

impl Address {
    #[inline]
    pub fn new<T: Stored>(start: Ptr<T>) -> Address {
        Address { start: start.cast(), dtype: T::DTYPE }
    }

    /// The first element of `array`, all of whose elements are readable while it is borrowed.
    ///
    /// # Panics
    /// If the array reaches outside its buffer.
    pub fn of(array: &Array) -> Address {
        let storage = Storage::of(&array.buffer);
        assert!(array.layout.extent() * array.dtype.size() <= storage.len());
        Address { start: storage.start(), dtype: array.dtype }.add(array.layout.offset())
    }

    /// The first element of `array`, if it may be written: nothing else has its buffer, and no two
    /// of its elements share a position. Every write to an existing array starts here.
    pub fn for_writing(array: &mut Array) -> Option<Address> {
        (!array.layout.may_overlap() && Storage::prepare_write(&mut array.buffer))
            .then(|| Address::of(array))
    }

    /// Room for `len` elements in `scratch`.
    #[inline]
    pub fn reserve(scratch: &mut Scratch, dtype: DType, len: usize) -> Result<Address> {
        Ok(Address { start: scratch.reserve_bytes(len.saturating_mul(dtype.size()))?, dtype })
    }

    /// A zero that can be read with a stride of 0.
    #[inline]
    pub fn zero(dtype: DType) -> Address {
        static ZERO: u64 = 0;
        Address { start: Ptr::new(&raw const ZERO, 1).cast(), dtype }
    }

    #[inline]
    pub fn add(self, elements: usize) -> Address {
        self.offset(elements as isize)
    }

    #[inline]
    pub fn offset(self, elements: isize) -> Address {
        let bytes = elements.wrapping_mul(self.dtype.size() as isize);
        Address { start: self.start.offset(bytes), ..self }
    }

    #[inline(always)]
    pub fn cast<T>(self) -> Ptr<T> {
        self.start.cast()
    }

    /// # Safety
    /// The `len` elements are writable, and no other thread uses them.
    #[inline]
    pub unsafe fn clear(self, len: usize) {
        let bytes = len * self.dtype.size();
        // SAFETY: the caller's promise.
        unsafe { self.start.access(bytes).write_bytes(0, bytes) }
    }
}

/// A result that a kernel is still writing.
pub(crate) struct Output {
    memory: Allocation,
    dtype: DType,
}

impl Output {
    /// # Panics
    /// If the layout is not dense from offset 0.
    pub fn new(dtype: DType, layout: &Layout) -> Result<Output> {
        assert!(layout.offset() == 0 && layout.is_dense(), "a result's layout is dense");
        Output::with_len(dtype, layout.numel())
    }

    #[inline]
    pub fn with_len(dtype: DType, len: usize) -> Result<Output> {
        Ok(Output { memory: Allocation::new(len * dtype.size())?, dtype })
    }

    /// A buffer with a copy of `bytes`.
    pub fn copy_of(bytes: &[u8]) -> Result<Buffer> {
        let output = Output::with_len(DType::U8, bytes.len())?;
        // SAFETY: the new output has as many bytes as the slice.
        unsafe {
            output.memory.start().uninit(bytes.len()).write_copy_of_slice(bytes);
            Ok(output.finish())
        }
    }

    #[inline]
    pub fn address(&self) -> Address {
        Address { start: self.memory.start(), dtype: self.dtype }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.memory.len()
    }

    /// # Safety
    /// Every element has been written.
    pub unsafe fn finish(self) -> Buffer {
        // SAFETY: the caller's promise.
        unsafe { Storage::own(self.memory) }
    }
}
