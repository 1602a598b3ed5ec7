//! Owned bytes: small ones from the system's allocator, and large ones from the arena.

use std::alloc::{Layout, alloc, dealloc};
use std::ptr::NonNull;

use faltung_core::{Error, ErrorKind, Result, budget};

use super::arena;
#[cfg(all(debug_assertions, unix))]
use super::guarded::Guard;
use crate::simd::Ptr;

const CACHE_LINE: usize = 64;
/// Below this size, system allocators reuse memory well themselves.
const LARGE: usize = 16 << 10;

/// Owned, uninitialised bytes. All but the smallest start on a cache line.
pub(crate) struct Allocation {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: an allocation owns its bytes and gives out only their address.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    #[inline]
    pub fn new(len: usize) -> Result<Allocation> {
        if len >= LARGE {
            budget::charge(len)?;
        }
        allocate(len).map(|start| Allocation { start, len }).ok_or_else(|| {
            Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {len} bytes of memory"))
        })
    }

    /// Whether a test watches the ends of allocations, which must then have no bytes to spare.
    #[inline]
    pub fn is_guarded() -> bool {
        cfg_select! {
            all(debug_assertions, unix) => { Guard::wanted().is_some() }
            _ => { false }
        }
    }

    #[inline]
    pub fn start(&self) -> Ptr<u8> {
        Ptr::new(self.start.as_ptr(), self.len)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `new` got the memory from the same place, with the same size.
        unsafe {
            #[cfg(all(debug_assertions, unix))]
            if let Some(guard) = Guard::wanted() {
                return guard.free(self.start, self.len);
            }
            if self.len < LARGE {
                dealloc(self.start.as_ptr(), small_layout(self.len));
            } else {
                arena::free(self.start, large_size(self.len).expect("it was allocated"));
            }
        }
    }
}

#[inline]
fn allocate(len: usize) -> Option<NonNull<u8>> {
    #[cfg(all(debug_assertions, unix))]
    if let Some(guard) = Guard::wanted() {
        return guard.allocate(len);
    }
    if len < LARGE {
        // SAFETY: the layout's size is not zero.
        NonNull::new(unsafe { alloc(small_layout(len)) })
    } else {
        large_size(len).and_then(arena::allocate)
    }
}

#[inline]
fn small_layout(len: usize) -> Layout {
    // Asking for more than the usual alignment takes allocators several times as long.
    let align = if len <= 1024 { 16 } else { CACHE_LINE };
    Layout::from_size_align(len.max(1), align).expect("the size is small")
}

/// A few spare lines keep neighbours whose sizes are powers of two out of the same cache sets.
fn large_size(len: usize) -> Option<usize> {
    len.checked_next_multiple_of(CACHE_LINE)?.checked_add(17 * CACHE_LINE)
}
