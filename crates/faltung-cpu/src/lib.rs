//! The CPU back end of faltung: vector kernels, threads and memory.
//!
//! Programs use the `faltung` crate. This one offers it [`Cpu`], a
//! [`Backend`](faltung_core::Backend) that has every kernel, and may change in any release.
//!
//! | module | what it has |
//! |---|---|
//! | `simd` | instruction sets, element and vector types, bounds-checked pointers, vector math |
//! | `runtime` | the processor, the thread pool and the split of work over it, fork, memory |
//! | `view` | strided addressing, copies, and staging of image blocks |
//! | `gemm` | the micro-kernel, packing, the epilogue, the blocked driver, split-K |
//! | `ops` | all operations but convolution |
//! | `conv` | the choice of algorithm, plans, and a folder for each algorithm |
//!
//! Each module uses only those above it. `docs/kernels.md` follows one layer through them.
//!
//! Each entry point asserts that its arrays lie inside their buffers and have the shapes that the
//! call implies. Past that point, kernels work on pointers, which only debug builds check.

mod backend;
mod conv;
mod gemm;
mod ops;
mod runtime;
mod simd;
mod view;

pub use conv::Algorithm;
pub use ops::affine::Affine;
pub use ops::random::Distribution;
pub use runtime::memory::{empty_cache, memory_in_use, peak_memory};
pub use runtime::{Cpu, ThreadPool, fork};
pub use view::{Loan, Prologue, borrow, overwrite};
