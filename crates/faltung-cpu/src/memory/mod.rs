//! Memory for tensors and for the kernels' own use.

mod arena;
mod block;
mod foreign;
#[cfg(all(test, unix))]
mod guarded;
mod packed;
mod scratch;
mod storage;

#[cfg(unix)]
pub(crate) use arena::forget_trimmer;
pub use arena::memory_in_use;
pub use foreign::{Loan, borrow};
pub(crate) use scratch::Scratch;
#[cfg(test)]
pub(crate) use scratch::most_scratch;
pub(crate) use storage::{Output, Storage};

/// Returns freed memory, and the calling thread's scratch memory, to the system.
pub fn empty_cache() {
    scratch::drop_kept();
    arena::trim();
}
