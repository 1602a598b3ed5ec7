//! Any view as a plain sequence of numbers, read or written a block at a time.
//!
//! Kernels that use this see only slices of the type they compute in. So each is compiled once for
//! each such type, and strides, broadcasting and mixed dtypes cost a copy within the L1 cache.

use std::mem::MaybeUninit;
use std::ops::Range;

use faltung_core::{DType, Layout, Map, PerDim, Result};

use super::Address;
use super::copy::{Matrix, copy_matrix};
use super::walk::{self, Dim};
use crate::simd::{Activation, Apply, Flag, Isa, MAX_OPERANDS, Ptr, Stored, with_number};

/// The most elements in a block. A few blocks of `f64` fit the L1 cache.
pub(crate) const BLOCK: usize = 1024;

/// Room for one block.
#[repr(align(64))]
pub(crate) struct StackBuffer<T>([MaybeUninit<T>; BLOCK]);

impl<T: Stored> StackBuffer<T> {
    pub const EMPTY: StackBuffer<T> = StackBuffer([const { MaybeUninit::uninit() }; BLOCK]);

    #[inline(always)]
    pub fn start(&mut self) -> Ptr<T> {
        Ptr::new(self.0.as_mut_ptr(), BLOCK).cast()
    }

    /// The first `len` elements, all set to `value`.
    #[inline]
    pub fn filled(&mut self, len: usize, value: T) -> &mut [T] {
        self.0[..len].fill(MaybeUninit::new(value));
        // SAFETY: they were just written.
        unsafe { self.0[..len].assume_init_mut() }
    }
}

/// Takes a matrix of a stream, the same elements in a plain sequence, and their rows and columns.
type VisitMatrices<'a> = dyn Fn(Matrix, Matrix, usize, usize) + 'a;

pub(crate) struct Stream {
    start: Address,
    outer: PerDim<Dim<1>>,
    /// The innermost dimension.
    run: Dim<1>,
}

impl Stream {
    /// The elements of `dims`, which are sizes with their strides, outermost first.
    pub fn new(start: Address, dims: &[(usize, isize)]) -> Stream {
        Stream::over(start, dims.iter().copied())
    }

    /// The elements of `layout` from `start` on, along the dimensions in `order`, outermost first.
    pub fn along(order: &[usize], start: Address, layout: &Layout) -> Stream {
        let (shape, strides) = (layout.shape(), layout.strides());
        Stream::over(start, order.iter().map(|&dim| (shape[dim], strides[dim])))
    }

    /// The same in the memory order of `other`, which has the shape of `layout`.
    pub fn in_order_of(other: &Layout, start: Address, layout: &Layout) -> Stream {
        assert!(other.shape() == layout.shape());
        Stream::along(&other.order(), start, layout)
    }

    fn over(start: Address, dims: impl Iterator<Item = (usize, isize)>) -> Stream {
        let mut outer = walk::coalesce(dims.map(|(size, stride)| Dim { size, strides: [stride] }));
        let run = outer.pop().unwrap_or(Dim { size: 1, strides: [1] });
        Stream { start, outer, run }
    }

    /// `len` elements that are `stride` apart.
    #[inline]
    pub fn line(start: Address, len: usize, stride: isize) -> Stream {
        Stream { start, outer: PerDim::new(), run: Dim { size: len, strides: [stride] } }
    }

    /// After how many elements the values repeat, if that is within a block, and after how many
    /// others take their place.
    #[inline]
    fn period(&self) -> Option<(usize, usize)> {
        match (self.outer.last(), self.run.strides) {
            (_, [0]) => Some((1, self.run.size)),
            (Some(Dim { size, strides: [0] }), _) if self.run.size <= BLOCK => {
                Some((self.run.size, size * self.run.size))
            }
            _ => None,
        }
    }

    /// The address of the elements `first..first + len`, if they are adjacent and of type `T`.
    #[inline]
    pub fn in_place<T: Stored>(&self, first: usize, len: usize) -> Option<Ptr<T>> {
        if self.start.dtype != T::DTYPE || self.run.strides != [1] {
            return None;
        }
        if self.outer.is_empty() {
            return Some(self.start.cast::<T>().add(first));
        }
        let (row, column) = (first / self.run.size, first % self.run.size);
        let start = self.start.offset(walk::locate(&self.outer, row)[0]).cast::<T>();
        (column + len <= self.run.size).then(|| start.add(column))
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
        block: &'a mut StackBuffer<T>,
    ) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe {
            match self.in_place(first, len) {
                Some(start) => start.slice(len),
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
        block: &'a mut StackBuffer<T>,
    ) -> &'a mut [T] {
        assert!(len <= BLOCK);
        let start = block.start();
        // SAFETY: the matrices cover `len` elements of the block, and as many of the stream.
        unsafe {
            self.matrices(first..first + len, Address::new(start), &|own, block, rows, columns| {
                copy_matrix(isa, block, own, rows, columns);
            });
            start.slice_mut(len)
        }
    }

    /// Writes `values` to the elements from `first` on.
    ///
    /// # Safety
    /// They are writable and distinct, and no other thread uses them.
    pub unsafe fn write<T: Stored>(&self, isa: Isa, first: usize, values: &[T]) {
        let start = Address::new(Ptr::new(values.as_ptr(), values.len()));
        self.matrices(first..first + values.len(), start, &|own, values, rows, columns| {
            // SAFETY: the matrices cover the slice, and as many elements of the stream.
            unsafe { copy_matrix(isa, own, values, rows, columns) }
        });
    }

    /// Cuts a range into matrices, and pairs each with its place in the sequence at `plain`.
    fn matrices(&self, range: Range<usize>, mut plain: Address, visit: &VisitMatrices) {
        let (mut first, end, width) = (range.start, range.end, self.run.size);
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

/// An elementwise operation from some streams to another.
pub(crate) struct Elementwise<'a> {
    pub isa: Isa,
    pub op: Map,
    pub sources: &'a [Stream],
    pub sink: Stream,
    /// Whether the sink's old values are the first operand.
    pub in_place: bool,
}

impl Elementwise<'_> {
    /// Computes a range of the sink, with arithmetic that suits `dtype`.
    ///
    /// # Safety
    /// The range lies in every stream, and no other thread uses it in the sink.
    pub unsafe fn run(&self, dtype: DType, range: Range<usize>) -> Result<()> {
        if let (true, DType::F32, Some(activation)) =
            (self.in_place, dtype, Activation::new(self.op))
            && self.sources.is_empty()
            && let Some(start) = self.sink.in_place(range.start, range.len())
        {
            // SAFETY: the caller's promise.
            unsafe { activation.apply_flat(self.isa, start, start, range.len()) };
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe {
            match dtype == DType::Bool && Flag::takes(self.op) {
                true => self.run_as::<Flag>(range),
                false => with_number!(dtype, |T| self.run_as::<T>(range)),
            }
        }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn run_as<T: Apply>(&self, range: Range<usize>) -> Result<()> {
        let Elementwise { isa, op, sources, ref sink, in_place } = *self;
        let mut buffers = [const { StackBuffer::<T>::EMPTY }; MAX_OPERANDS];
        let mut results = StackBuffer::<T>::EMPTY;
        // With blocks of whole periods, an operand that repeats is the same in each.
        let period = sources.iter().filter_map(Stream::period).max().map_or(1, |own| own.0);
        // The element up to which each buffer holds what its operand repeats.
        let mut filled_until = [0; MAX_OPERANDS];
        let step = if range.len() > BLOCK { BLOCK / period * period } else { BLOCK };
        for first in range.clone().step_by(step) {
            let len = step.min(range.end - first);
            let mut operands: [&[T]; MAX_OPERANDS] = [&[]; _];
            let mut slots = operands.iter_mut().zip(&mut buffers);
            // SAFETY: the caller's promise. The sink is copied before it is overwritten, and an
            // earlier block, no shorter, has filled the buffer of an operand that repeats.
            unsafe {
                if in_place && let Some((operand, buffer)) = slots.next() {
                    *operand = sink.copy_out(isa, first, len, buffer);
                }
                for ((source, until), (operand, buffer)) in
                    sources.iter().zip(&mut filled_until).zip(slots)
                {
                    *operand = match source.period().filter(|own| own.0 == 1 || own.0 == period) {
                        Some(_) if first + len <= *until => buffer.start().slice(len),
                        Some((_, span)) => {
                            *until = (first + 1).next_multiple_of(span);
                            source.copy_out(isa, first, len, buffer)
                        }
                        None => source.read(isa, first, len, buffer),
                    };
                }
                let direct = sink.in_place::<T>(first, len);
                let start = direct.unwrap_or(results.start());
                T::apply(isa, op, &operands, start.uninit(len))?;
                if direct.is_none() {
                    sink.write(isa, first, start.slice(len));
                }
            }
        }
        Ok(())
    }
}
