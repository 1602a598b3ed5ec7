//! Keeps the process-wide state usable in the child of a `fork`, which has only the forking thread.

/// Registers the handlers. Call it before that state is first used.
#[cfg(unix)]
pub(crate) fn watch() {
    use crate::{memory, threads};

    extern "C" fn before() {
        memory::lock_for_fork();
    }
    extern "C" fn in_parent() {
        memory::unlock_after_fork();
    }
    extern "C" fn in_child() {
        memory::unlock_after_fork();
        threads::forget_workers();
    }

    static REGISTERED: std::sync::Once = std::sync::Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the handlers take no arguments and do not unwind.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

#[cfg(not(unix))]
pub(crate) fn watch() {}
