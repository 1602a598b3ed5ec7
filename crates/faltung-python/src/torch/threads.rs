//! Runs faltung's kernels on PyTorch's threads, so that two pools do not compete for the cores.

use std::ffi::c_void;
use std::sync::OnceLock;

use faltung_cpu::ThreadPool;
use pyo3::prelude::*;

type Work<'a> = &'a (dyn Fn(usize) + Sync);
type Callback = unsafe extern "C" fn(i64, i64, *mut c_void);
/// `torch_parallel_for(begin, end, grain, callback, context)` of PyTorch's stable C interface.
type ParallelFor = unsafe extern "C" fn(i64, i64, i64, Callback, *mut c_void) -> i32;

static PARALLEL_FOR: OnceLock<ParallelFor> = OnceLock::new();

/// Makes `faltung.torch` run on PyTorch's thread pool. `address` must be that of `torch_parallel_for`.
#[pyfunction]
pub fn _use_torch_threads(address: usize) {
    let function = std::ptr::with_exposed_provenance::<c_void>(address);
    // SAFETY: the one caller finds the address by the function's name.
    PARALLEL_FOR
        .get_or_init(|| unsafe { std::mem::transmute::<*const c_void, ParallelFor>(function) });
}

fn torch_threads(threads: usize, mut work: Work) {
    /// The callback for `torch_parallel_for`, which runs the tasks `begin..end`.
    ///
    /// # Safety
    /// `work` points at a `Work` that stays valid until this call returns.
    unsafe extern "C" fn each(begin: i64, end: i64, work: *mut c_void) {
        // SAFETY: the context is the address of `work`, which outlives the loop.
        (begin as usize..end as usize).for_each(unsafe { *work.cast::<Work>() });
    }
    if let Some(parallel_for) = PARALLEL_FOR.get() {
        // SAFETY: the context is a pointer to `work`, as `each` requires, and `parallel_for`
        // returns only after all its callbacks have.
        unsafe { parallel_for(0, threads as i64, 1, each, (&raw mut work).cast()) };
    }
}

/// PyTorch's pool, if it has offered one.
pub fn pool() -> Option<ThreadPool> {
    PARALLEL_FOR.get().map(|_| torch_threads as ThreadPool)
}

/// Runs `work` without the GIL, on `threads` of PyTorch's threads.
pub fn run<T: Send>(
    py: Python<'_>,
    threads: usize,
    work: impl Send + FnOnce() -> faltung::Result<T>,
) -> PyResult<T> {
    py.detach(|| faltung::internal::with_pool(pool(), threads, work)).map_err(crate::error::raise)
}
