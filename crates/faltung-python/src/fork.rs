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
