//! Memory for tensors and for the kernels' own use.

mod allocation;
mod arena;
#[cfg(all(debug_assertions, unix))]
mod guarded;
mod packed_cache;
mod scratch;
mod storage;

pub(crate) use allocation::Allocation;
#[cfg(unix)]
pub(super) use arena::forget_trimmer;
pub use arena::{memory_in_use, peak_memory};
pub(crate) use packed_cache::PackedCache;
pub(crate) use scratch::Scratch;
pub(crate) use storage::Storage;

/// Returns freed memory, and the calling thread's scratch memory, to the system.
pub fn empty_cache() {
    scratch::drop_kept();
    arena::trim();
}
