use faltung_core::{Array, DType};

use crate::memory::Storage;
use crate::number::Stored;

/// The address of an element whose dtype is known only at run time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    start: *mut u8,
    pub dtype: DType,
}

// SAFETY: an address is a number. Whoever reads or writes through it does so in an unsafe block.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Address {
    #[inline]
    pub fn new<T: Stored>(start: *const T) -> Address {
        Address { start: start.cast_mut().cast(), dtype: T::DTYPE }
    }

    #[inline]
    pub fn untyped(start: *mut u8, dtype: DType) -> Address {
        Address { start, dtype }
    }

    /// The first element of `array`, all of whose elements are readable while it is borrowed.
    ///
    /// # Panics
    /// If the array reaches outside its buffer.
    #[inline]
    pub fn of(array: &Array) -> Address {
        let storage = Storage::of(&array.buffer);
        assert!(array.layout.extent() * array.dtype.size() <= storage.len());
        Address::untyped(storage.start(), array.dtype).offset(array.layout.offset() as isize)
    }

    /// The first element of `array`, if it may be written: nothing else has its buffer, and no two
    /// of its elements share a position. Every write to an existing array starts here.
    #[inline]
    pub fn for_writing(array: &mut Array) -> Option<Address> {
        (!array.layout.may_overlap() && Storage::prepare_write(&mut array.buffer))
            .then(|| Address::of(array))
    }

    /// A zero that can be read with a stride of 0.
    #[inline]
    pub fn zero(dtype: DType) -> Address {
        static ZERO: u64 = 0;
        Address::untyped((&raw const ZERO).cast_mut().cast(), dtype)
    }

    #[inline]
    pub fn offset(self, elements: isize) -> Address {
        let bytes = elements.wrapping_mul(self.dtype.size() as isize);
        Address { start: self.start.wrapping_offset(bytes), ..self }
    }

    #[inline]
    pub fn holds<T: Stored>(self) -> bool {
        self.dtype == T::DTYPE
    }

    #[inline]
    pub fn cast<T>(self) -> *mut T {
        self.start.cast()
    }
}
