//! Memory for tensors and for the kernels' own use.

mod arena;
mod block;
mod foreign;
#[cfg(all(test, unix))]
mod guarded;
mod packed;
mod scratch;
mod storage;

pub use arena::memory_in_use;
#[cfg(unix)]
pub(crate) use arena::{lock_for_fork, unlock_after_fork};
pub use foreign::{Loan, borrow};
pub(crate) use scratch::Scratch;
#[cfg(test)]
pub(crate) use scratch::most_scratch;
pub(crate) use storage::{Output, Storage};
