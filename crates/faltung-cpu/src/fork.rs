//! Keeps shared state usable in the child of a `fork`.
//!
//! The child has only the forking thread, so a lock that another thread held would stay locked for
//! good. All locks that outlive a call are therefore taken through this module, and a `fork` waits
//! until no thread holds one.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock, PoisonError};

/// The number of critical sections that are running, or [`FORKING`].
static SECTIONS: AtomicUsize = AtomicUsize::new(0);
const FORKING: usize = usize::MAX;

/// Runs `work` on the mutex's value, with no `fork` meanwhile.
pub(crate) fn locked<T, R>(mutex: &Mutex<T>, work: impl FnOnce(&mut T) -> R) -> R {
    let _section = Section::enter();
    work(&mut mutex.lock().unwrap_or_else(PoisonError::into_inner))
}

/// [`OnceLock::get_or_init`], with no `fork` during `init`.
#[inline]
pub(crate) fn once<T>(cell: &OnceLock<T>, init: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let _section = Section::enter();
        cell.get_or_init(init)
    })
}

/// A critical section. Sections may nest, since one that is waiting to fork blocks nobody.
struct Section;

impl Section {
    fn enter() -> Section {
        register_handlers();
        let join = |count| (count != FORKING).then(|| count + 1);
        while SECTIONS.fetch_update(Acquire, Relaxed, join).is_err() {
            std::thread::yield_now();
        }
        Section
    }
}

impl Drop for Section {
    fn drop(&mut self) {
        SECTIONS.fetch_sub(1, Release);
    }
}

/// Call this before starting a thread, so that a child knows that it lacks it.
///
/// A `Once` here could itself be caught by a `fork`. So racing threads may each register the
/// handlers, which act only at the outermost of their nested calls.
#[cfg(unix)]
pub(crate) fn register_handlers() {
    use std::cell::Cell;
    use std::sync::atomic::AtomicBool;

    thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

    extern "C" fn before() {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            while SECTIONS.compare_exchange(0, FORKING, Acquire, Relaxed).is_err() {
                std::thread::yield_now();
            }
        }
    }
    extern "C" fn in_parent() {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            SECTIONS.store(0, Release);
        }
    }
    extern "C" fn in_child() {
        crate::threads::forget_workers();
        crate::memory::forget_trimmer();
        in_parent();
    }

    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.load(Acquire) {
        // SAFETY: the handlers take no arguments and do not unwind.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        REGISTERED.store(true, Release);
    }
}

#[cfg(not(unix))]
pub(crate) fn register_handlers() {}

#[cfg(all(test, unix))]
#[test]
fn a_child_finds_every_lock_free() {
    use std::sync::Barrier;
    use std::time::Duration;

    let (mutex, cell, inside) = (Mutex::new(0), OnceLock::new(), Barrier::new(2));
    std::thread::scope(|scope| {
        let slowly = |value: &mut i32| {
            *value = *once(&cell, || {
                inside.wait();
                std::thread::sleep(Duration::from_millis(50));
                7
            });
        };
        let mutex = &mutex;
        scope.spawn(move || locked(mutex, slowly));
        inside.wait();
        // SAFETY: the child only reads atomics and exits.
        unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                let is_whole = mutex.try_lock().is_ok_and(|value| Some(&*value) == cell.get());
                libc::_exit(i32::from(!is_whole));
            }
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0);
        }
    });
}
