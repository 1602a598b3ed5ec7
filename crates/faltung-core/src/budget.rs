//! A cap on the memory that one piece of work may ask for, so that a small file cannot make a
//! loader allocate without bound.

use std::cell::Cell;

use crate::{Result, ensure};

thread_local! {
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `work`, whose large allocations on this thread may add up to `bytes`. Memory that it frees
/// is not given back to the budget.
pub fn with_budget<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<usize>);
    impl Drop for Restore {
        fn drop(&mut self) {
            LEFT.set(self.0);
        }
    }
    let _restore = Restore(LEFT.replace(Some(bytes)));
    work()
}

/// Takes `bytes` from this thread's budget, if it has one.
#[inline]
pub fn charge(bytes: usize) -> Result<()> {
    if let Some(left) = LEFT.get() {
        ensure!(bytes <= left, OutOfMemory, "it needs {bytes} bytes, but only {left} are allowed");
        LEFT.set(Some(left - bytes));
    }
    Ok(())
}
