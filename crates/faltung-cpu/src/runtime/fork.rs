//! Keeps the library usable in the child of a `fork`, which has only the forking thread.
//!
//! A lock that another thread holds at the fork is never released in the child, and what it guards
//! may be half written. So whoever takes a lock first [postpones](postpone) forks, and a fork waits
//! until no thread does.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

/// How many threads postpone a fork, and the bit `FORKING`. This is no `RwLock`, whose queue of
/// waiting threads a child would inherit.
static GATE: AtomicUsize = AtomicUsize::new(0);
const FORKING: usize = 1 << (usize::BITS - 1);

thread_local! {
    /// How deeply this thread's sections are nested. Only the outermost passes the gate.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Forks are rare, so waiting for one, or in one, need not be prompt.
fn wait_until(is_done: impl Fn() -> bool) {
    while !is_done() {
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// Adds to the gate, once it `is_open`.
fn pass(amount: usize, is_open: impl Fn(usize) -> bool) {
    let added = |gate| is_open(gate).then(|| gate + amount);
    wait_until(|| GATE.fetch_update(Acquire, Acquire, added).is_ok());
}

fn no_fork_waits(gate: usize) -> bool {
    gate & FORKING == 0
}

/// While this lives, a fork by another thread waits.
#[must_use]
pub struct Postponed(PhantomData<*const ()>);

/// Starts a section that a child sees whole or not at all. It must not wait for a thread that is
/// outside such a section, nor for anything that a forking thread may hold.
#[inline]
pub fn postpone() -> Postponed {
    enter(no_fork_waits)
}

/// Starts a short section that other sections may be waiting for, as they do for the pool's
/// workers. So it goes ahead of a fork that is itself still waiting.
fn postpone_briefly() -> Postponed {
    enter(|gate| gate != FORKING)
}

#[inline]
fn enter(is_open: impl Fn(usize) -> bool) -> Postponed {
    if DEPTH.replace(DEPTH.get() + 1) == 0 {
        register_handlers();
        pass(1, is_open);
    }
    Postponed(PhantomData)
}

/// Runs `work` on the value of a mutex that kernels take.
pub(crate) fn locked<T, R>(mutex: &Mutex<T>, work: impl FnOnce(&mut T) -> R) -> R {
    let _section = postpone_briefly();
    work(&mut mutex.lock().unwrap_or_else(PoisonError::into_inner))
}

/// [`OnceLock::get_or_init`], with no fork during `init`.
#[inline]
pub(crate) fn once<T>(cell: &OnceLock<T>, init: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let _section = postpone_briefly();
        cell.get_or_init(init)
    })
}

impl Drop for Postponed {
    #[inline]
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            GATE.fetch_sub(1, Release);
        }
    }
}

/// Lets forks happen during `work`, even within a section. The caller must hold no lock.
pub fn allow<R>(work: impl FnOnce() -> R) -> R {
    struct Resume(usize);

    impl Drop for Resume {
        fn drop(&mut self) {
            pass(1, no_fork_waits);
            DEPTH.set(self.0);
        }
    }

    let _resume = (DEPTH.get() > 0).then(|| {
        GATE.fetch_sub(1, Release);
        Resume(DEPTH.replace(0))
    });
    work()
}

/// A `Once` here could itself be caught by a fork. So racing threads may each register the
/// handlers, which act only at the outermost of their nested calls.
#[inline]
fn register_handlers() {
    #[cfg(unix)]
    {
        /// A fork from within a section does not wait, since others may be waiting for its locks.
        /// Only a driver that starts a program forks there.
        extern "C" fn before() {
            if DEPTH.replace(DEPTH.get() + 1) == 0 {
                pass(FORKING, no_fork_waits);
                wait_until(|| GATE.load(Acquire) == FORKING);
            }
        }
        extern "C" fn in_parent() {
            if DEPTH.replace(DEPTH.get() - 1) == 1 {
                GATE.store(0, Release);
            }
        }
        extern "C" fn in_child() {
            super::threads::forget_workers();
            super::memory::forget_trimmer();
            in_parent();
        }

        use std::sync::atomic::AtomicBool;
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        if !REGISTERED.load(Acquire) {
            // SAFETY: the handlers take no arguments and do not unwind.
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
            REGISTERED.store(true, Release);
        }
    }
}

/// A mutex that is never held across a fork, and that a panic does not poison.
#[derive(Default)]
pub struct Lock<T>(Mutex<T>);

/// The value of a [`Lock`], while it is held.
pub struct Guard<'a, T> {
    // Fields are dropped in order, so the section outlasts the lock.
    value: MutexGuard<'a, T>,
    _section: Postponed,
}

#[expect(missing_docs, reason = "they are those of `Mutex`")]
impl<T> Lock<T> {
    pub const fn new(value: T) -> Lock<T> {
        Lock(Mutex::new(value))
    }

    pub fn lock(&self) -> Guard<'_, T> {
        let _section = postpone();
        Guard { value: self.0.lock().unwrap_or_else(PoisonError::into_inner), _section }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

#[cfg(all(test, unix))]
#[test]
fn a_child_finds_every_lock_free() {
    use std::sync::Barrier;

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
