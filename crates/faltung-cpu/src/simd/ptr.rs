//! The pointer through which kernels reach all memory.

use std::mem::MaybeUninit;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// A pointer that knows the bounds of its buffer in debug builds, and checks every access against
/// them. In release builds it is a plain pointer. It may move outside the bounds between accesses.
#[derive(Debug, PartialEq)]
pub(crate) struct Ptr<T> {
    raw: *mut T,
    #[cfg(debug_assertions)]
    bounds: [usize; 2],
}

// SAFETY: a pointer is a number. Whoever reads or writes through it does so in an unsafe block.
unsafe impl<T> Send for Ptr<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Ptr<T> {}

impl<T> Copy for Ptr<T> {}

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Ptr<T> {
    /// The start of a buffer of `len` elements.
    #[inline(always)]
    #[cfg_attr(not(debug_assertions), expect(unused_variables))]
    pub fn new(start: *const T, len: usize) -> Ptr<T> {
        Ptr {
            raw: start.cast_mut(),
            #[cfg(debug_assertions)]
            bounds: [start.addr(), start.wrapping_add(len).addr()],
        }
    }

    #[inline(always)]
    pub fn add(self, elements: usize) -> Ptr<T> {
        self.offset(elements as isize)
    }

    #[inline(always)]
    pub fn offset(mut self, elements: isize) -> Ptr<T> {
        self.raw = self.raw.wrapping_offset(elements);
        self
    }

    #[inline(always)]
    pub fn cast<U>(self) -> Ptr<U> {
        Ptr {
            raw: self.raw.cast(),
            #[cfg(debug_assertions)]
            bounds: self.bounds,
        }
    }

    /// The plain pointer, for an access to `len` elements.
    #[inline(always)]
    #[cfg_attr(not(debug_assertions), expect(unused_variables))]
    pub fn access(self, len: usize) -> *mut T {
        #[cfg(debug_assertions)]
        if (self.raw.addr() < self.bounds[0]) | (self.raw.wrapping_add(len).addr() > self.bounds[1])
            && len > 0
        {
            out_of_bounds();
        }
        self.raw
    }

    /// Checks an access at each sum of one offset from both tables.
    pub fn check_all(self, tables: [&[isize]; 2]) {
        if cfg!(debug_assertions) {
            let lowest = tables.iter().map(|table| table.iter().min()).sum::<Option<isize>>();
            let highest = tables.iter().map(|table| table.iter().max()).sum::<Option<isize>>();
            [lowest, highest].into_iter().flatten().for_each(|at| _ = self.offset(at).access(1));
        }
    }

    /// The same pointer without bounds, for a loop whose accesses were all checked before it.
    #[inline(always)]
    pub fn prechecked(self) -> Ptr<T> {
        Ptr {
            raw: self.raw,
            #[cfg(debug_assertions)]
            bounds: [0, usize::MAX],
        }
    }

    /// The plain pointer, for a prefetch or for another library.
    #[inline(always)]
    pub fn unchecked(self) -> *mut T {
        self.raw
    }

    /// # Safety
    /// The element is initialised, and no other thread writes it. It need not be aligned.
    #[inline(always)]
    pub unsafe fn read(self) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.access(1).read_unaligned() }
    }

    /// # Safety
    /// The element is writable, and no other thread uses it. It need not be aligned.
    #[inline(always)]
    pub unsafe fn write(self, value: T) {
        // SAFETY: the caller's promise.
        unsafe { self.access(1).write_unaligned(value) }
    }

    /// # Safety
    /// The `len` elements are initialised, and nothing writes them while the slice lives.
    #[inline(always)]
    pub unsafe fn slice<'a>(self, len: usize) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { from_raw_parts(self.access(len), len) }
    }

    /// # Safety
    /// The `len` elements are initialised, and nothing else uses them while the slice lives.
    #[inline(always)]
    pub unsafe fn slice_mut<'a>(self, len: usize) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { from_raw_parts_mut(self.access(len), len) }
    }

    /// # Safety
    /// The `len` elements are writable, and nothing else uses them while the slice lives.
    #[inline(always)]
    pub unsafe fn uninit<'a>(self, len: usize) -> &'a mut [MaybeUninit<T>] {
        // SAFETY: the caller's promise.
        unsafe { self.cast().slice_mut(len) }
    }
}

/// It takes no arguments, which keeps the many calls small. A backtrace names the kernel.
#[cfg(debug_assertions)]
#[cold]
#[inline(never)]
fn out_of_bounds() -> ! {
    panic!("a kernel reached outside its buffer")
}

#[cfg(debug_assertions)]
#[test]
fn an_access_outside_the_buffer_panics() {
    let start = Ptr::new([1u32, 2, 3].as_ptr(), 3);
    let is_allowed = |(at, len)| std::panic::catch_unwind(|| start.offset(at).access(len)).is_ok();
    let allowed = [(0, 3), (2, 1), (9, 0), (-1, 1), (1, 3)].map(is_allowed);
    assert_eq!(allowed, [true, true, true, false, false]);
    let allows = |rows: &[isize]| std::panic::catch_unwind(|| start.check_all([rows, &[1, 0]]));
    assert!(allows(&[1, 0]).is_ok() && allows(&[0, 2, 1]).is_err() && allows(&[0, -1]).is_err());
}
