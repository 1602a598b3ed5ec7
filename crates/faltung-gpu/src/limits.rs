//! The limits that every shader keeps to.

use faltung_core::{Result, ensure};

/// The threads of a workgroup, as in `prelude.wgsl`.
pub(crate) const THREADS: usize = 256;
/// The most iterations that one loop of a thread may run. `prelude.wgsl` gives the reason.
pub(crate) const MAX_ITERATIONS: usize = 16384;

/// Converts a size to a shader's `i32`, and leaves room to round it up without overflow.
pub(crate) fn count(size: usize) -> Result<i32> {
    ensure!(
        size <= 1 << 30,
        Shape,
        "a kernel on the GPU counts to 2^30, but this one needs {size}"
    );
    Ok(size as i32)
}
