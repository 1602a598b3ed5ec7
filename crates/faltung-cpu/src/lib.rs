//! The CPU back end of faltung: vector kernels, threads and memory.
//!
//! Programs use the `faltung` crate. This one offers it [`Cpu`], a
//! [`Backend`](faltung_core::Backend) that has every kernel, and may change in any release.
//!
//! Each entry point asserts that its arrays lie inside their buffers and have the shapes that the
//! call implies. Past that point, kernels work on raw addresses.

mod address;
mod backend;
mod conv;
mod copy;
mod cpu;
mod descent;
mod fft;
mod finish;
pub mod fork;
mod fused;
mod index;
mod lines;
mod map;
mod math;
mod matmul;
mod memory;
mod number;
mod peak;
mod pool;
mod random;
mod rectify;
mod reduce;
mod simd;
mod stream;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod threads;
mod tile;
mod topology;
mod walk;

pub use cpu::Cpu;
pub use memory::{Loan, borrow, empty_cache, memory_in_use};
pub use random::Distribution;
pub use threads::ThreadPool;
