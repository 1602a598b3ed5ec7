//! Makes a fork wait for the operations that other threads have under way.
//!
//! The forking thread holds the GIL, so only work that has released the GIL can hold a lock or be
//! halfway through a write. Such work should go through [`detach`].

use faltung::internal::fork;
use pyo3::prelude::*;

/// Runs `work` with the GIL released. A fork on another thread waits until it is done.
pub fn detach<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| {
        let _section = fork::postpone();
        work()
    })
}

/// Takes the GIL from within [`detach`], to call Python. Forks are allowed meanwhile, since a
/// thread that waits to fork holds the GIL, and the two would deadlock.
pub fn attach<R>(call: impl for<'py> FnOnce(Python<'py>) -> R) -> R {
    fork::allow(|| Python::attach(call))
}
