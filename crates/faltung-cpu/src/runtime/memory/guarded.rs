//! Checks that [`Ptr`](crate::simd::Ptr) cannot make: of the lanes that a masked load really
//! touches, and of reads of uninitialised memory. In debug builds, `FALTUNG_GUARD` puts each
//! allocation between two inaccessible pages, flush with its `start` or its `end`, or alone on the
//! `heap`, where valgrind watches it.

use std::ptr::{NonNull, null_mut};
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Guard {
    Start,
    End,
    Heap,
}

/// A multiple of any system's page size.
const PAGE: usize = 64 << 10;

impl Guard {
    pub fn wanted() -> Option<Guard> {
        static WANTED: LazyLock<Option<Guard>> = LazyLock::new(|| {
            Some(match &*std::env::var("FALTUNG_GUARD").ok()? {
                "start" => Guard::Start,
                "end" => Guard::End,
                "heap" => Guard::Heap,
                other => panic!("FALTUNG_GUARD is {other}, not start, end or heap"),
            })
        });
        *WANTED
    }

    pub fn allocate(self, len: usize) -> Option<NonNull<u8>> {
        let pages = len.checked_next_multiple_of(PAGE)?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: only the middle of a new mapping is made accessible, and the block lies in that.
        unsafe {
            if self == Guard::Heap {
                return NonNull::new(libc::malloc(len.max(1)).cast());
            }
            let all = libc::mmap(null_mut(), pages + 2 * PAGE, libc::PROT_NONE, flags, -1, 0);
            let middle = (all != libc::MAP_FAILED).then(|| all.add(PAGE))?;
            assert_eq!(libc::mprotect(middle, pages, libc::PROT_READ | libc::PROT_WRITE), 0);
            NonNull::new(middle.add(self.slack(len)).cast())
        }
    }

    /// # Safety
    /// `allocate(len)` returned `block`, and it is no longer used.
    pub unsafe fn free(self, block: NonNull<u8>, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if self == Guard::Heap {
                return libc::free(block.as_ptr().cast());
            }
            let all = block.as_ptr().sub(self.slack(len) + PAGE);
            libc::munmap(all.cast(), len.next_multiple_of(PAGE) + 2 * PAGE);
        }
    }

    /// The accessible bytes before a block.
    fn slack(self, len: usize) -> usize {
        if self == Guard::End { len.next_multiple_of(PAGE) - len } else { 0 }
    }
}

#[test]
fn a_stray_byte_faults() {
    for (guard, stray) in [(Guard::Start, -1), (Guard::End, 12)] {
        let (block, mut pipe) = (guard.allocate(12).unwrap(), [0; 2]);
        // SAFETY: the system checks the address, and reports a fault as an error.
        unsafe {
            libc::pipe(pipe.as_mut_ptr());
            let send = |at| libc::write(pipe[1], block.as_ptr().wrapping_offset(at).cast(), 1);
            assert_eq!([0, 11, stray].map(send), [1, 1, -1]);
            guard.free(block, 12);
        }
    }
}
