//! Any view as a plain sequence of numbers, read or written a block at a time.
//!
//! Kernels that use this see only slices of the type they compute in. So each is compiled once for
//! each such type, and strides, broadcasting and mixed dtypes cost a copy within the L1 cache.

use std::mem::MaybeUninit;

use faltung_core::{Array, Layout, PerDim};

use crate::address::Address;
use crate::copy::{Matrix, copy_matrix};
use crate::number::Stored;
use crate::simd::Isa;
use crate::walk::{self, Dim};

/// The most elements in a block. A few blocks of `f64` fit the L1 cache.
pub(crate) const BLOCK: usize = 1024;

/// Room for one block.
#[repr(align(64))]
pub(crate) struct Block<T>([MaybeUninit<T>; BLOCK]);

impl<T: Stored> Block<T> {
    pub const EMPTY: Block<T> = Block([const { MaybeUninit::uninit() }; BLOCK]);

    #[inline(always)]
    pub fn start(&mut self) -> *mut T {
        self.0.as_mut_ptr().cast()
    }

    /// The first `len` elements, all set to `value`.
    #[inline]
    pub fn filled(&mut self, len: usize, value: T) -> &mut [T] {
        self.0[..len].fill(MaybeUninit::new(value));
        // SAFETY: they were just written.
        unsafe { self.0[..len].assume_init_mut() }
    }
}

pub(crate) struct Stream {
    start: Address,
    outer: PerDim<Dim<1>>,
    /// The innermost dimension.
    run: Dim<1>,
}

impl Stream {
    /// The elements of `dims`, which are sizes with their strides, outermost first.
    #[inline]
    pub fn new(start: Address, dims: impl IntoIterator<Item = (usize, isize)>) -> Stream {
        let dims = dims.into_iter().map(|(size, stride)| Dim { size, strides: [stride] });
        let mut outer = walk::coalesce(dims);
        let run = outer.pop().unwrap_or(Dim { size: 1, strides: [1] });
        Stream { start, outer, run }
    }

    /// The elements of `array` in the memory order of `layout`, which has its shape.
    pub fn in_order_of(layout: &Layout, array: &Array) -> Stream {
        assert!(layout.shape() == array.shape());
        let dims =
            layout.order().into_iter().map(|dim| (array.shape()[dim], array.layout.strides()[dim]));
        Stream::new(Address::of(array), dims)
    }

    /// `len` elements that are `stride` apart.
    #[inline]
    pub fn line(start: Address, len: usize, stride: isize) -> Stream {
        Stream { start, outer: PerDim::new(), run: Dim { size: len, strides: [stride] } }
    }

    /// After how many elements the values repeat, if that is within a block.
    #[inline]
    pub fn period(&self) -> Option<usize> {
        match (&self.outer[..], self.run.strides) {
            ([], [0]) => Some(1),
            ([Dim { strides: [0], .. }], _) if self.run.size <= BLOCK => Some(self.run.size),
            _ => None,
        }
    }

    /// The address of the elements `first..first + len`, if they are adjacent and of type `T`.
    #[inline]
    pub fn in_place<T: Stored>(&self, first: usize, len: usize) -> Option<*mut T> {
        if !self.start.holds::<T>() || self.run.strides != [1] {
            return None;
        }
        if self.outer.is_empty() {
            return Some(self.start.cast::<T>().wrapping_add(first));
        }
        let (row, column) = (first / self.run.size, first % self.run.size);
        let start = self.start.offset(walk::locate(&self.outer, row)[0]).cast::<T>();
        (column + len <= self.run.size).then(|| start.wrapping_add(column))
    }

    /// The elements `first..first + len`, in place or copied to `block`.
    ///
    /// # Safety
    /// They are readable, and nothing writes to them while the slice lives.
    #[inline]
    pub unsafe fn read<'a, T: Stored>(
        &self,
        isa: Isa,
        first: usize,
        len: usize,
        block: &'a mut Block<T>,
    ) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe {
            match self.in_place(first, len) {
                Some(start) => std::slice::from_raw_parts(start, len),
                None => self.copy_out(isa, first, len, block),
            }
        }
    }

    /// Copies the elements `first..first + len` to `block`.
    ///
    /// # Safety
    /// They are readable.
    pub unsafe fn copy_out<'a, T: Stored>(
        &self,
        isa: Isa,
        first: usize,
        len: usize,
        block: &'a mut Block<T>,
    ) -> &'a mut [T] {
        assert!(len <= BLOCK);
        let start = block.start();
        // SAFETY: the matrices cover `len` elements of the block, and as many of the stream.
        unsafe {
            self.matrices(first, len, Address::new(start), &|own, block, rows, columns| {
                copy_matrix(isa, block, own, rows, columns);
            });
            std::slice::from_raw_parts_mut(start, len)
        }
    }

    /// Writes `values` to the elements from `first` on.
    ///
    /// # Safety
    /// They are writable and distinct, and no other thread uses them.
    pub unsafe fn write<T: Stored>(&self, isa: Isa, first: usize, values: &[T]) {
        let start = Address::new(values.as_ptr());
        self.matrices(first, values.len(), start, &|own, values, rows, columns| {
            // SAFETY: the matrices cover the slice, and as many elements of the stream.
            unsafe { copy_matrix(isa, own, values, rows, columns) }
        });
    }

    /// Cuts a range into matrices, and pairs each with its place in the sequence at `plain`.
    fn matrices(
        &self,
        mut first: usize,
        len: usize,
        mut plain: Address,
        visit: &dyn Fn(Matrix, Matrix, usize, usize),
    ) {
        let (end, width) = (first + len, self.run.size);
        let plane = self.outer.last().unwrap_or(&Dim::UNIT);
        while first < end {
            let (row, column) = (first / width, first % width);
            let (rows, columns) = match column == 0 && end - first >= width {
                true => (((end - first) / width).min(plane.size - row % plane.size), width),
                false => (1, (width - column).min(end - first)),
            };
            let [offset] = self.run.advance(walk::locate(&self.outer, row), column);
            let own = Matrix::new(self.start.offset(offset), plane.strides[0], self.run.strides[0]);
            visit(own, Matrix::new(plain, columns as isize, 1), rows, columns);
            first += rows * columns;
            plain = plain.offset((rows * columns) as isize);
        }
    }
}
