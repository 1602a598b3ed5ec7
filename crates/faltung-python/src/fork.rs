//! Makes a fork wait for the operations that other threads have under way.
//!
//! The forking thread holds the interpreter, so only work that has released it can hold a lock or be
//! halfway through a write. All such work goes through [`detach`].

use faltung::internal::fork;
use pyo3::prelude::*;

/// Runs `work` while other threads have the interpreter, and none of them forks.
pub fn detach<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| {
        let _section = fork::postpone();
        work()
    })
}

/// Calls Python from within [`detach`]. A fork may be holding the interpreter, so it is let through.
pub fn attach<R>(call: impl for<'py> FnOnce(Python<'py>) -> R) -> R {
    fork::allow(|| Python::attach(call))
}

/// Registers the handlers. Those of `os.register_at_fork` would not do: other threads run between them,
/// and one that waited for the fork while it held the interpreter would deadlock.
#[cfg(unix)]
pub fn watch() -> faltung::Result<()> {
    type Handler = extern "C" fn();
    unsafe extern "C" {
        fn pthread_atfork(before: Handler, in_parent: Handler, in_child: Handler) -> i32;
    }

    // The last to be registered runs first, and the CPU's are with its first large allocation.
    faltung::Tensor::zeros([1 << 13])?;
    // SAFETY: the handlers take no arguments and do not unwind.
    unsafe { pthread_atfork(fork::before, fork::after, fork::after) };
    Ok(())
}

#[cfg(not(unix))]
pub fn watch() -> faltung::Result<()> {
    Ok(())
}
