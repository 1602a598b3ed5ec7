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
use std::sync::{Mutex, MutexGuard, PoisonError};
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

/// Adds to the gate, once no other thread is forking.
fn pass(amount: usize) {
    let added = |gate| (gate & FORKING == 0).then_some(gate + amount);
    wait_until(|| GATE.fetch_update(Acquire, Acquire, added).is_ok());
}

/// While this lives, a fork by another thread waits.
#[must_use]
pub struct Postponed(PhantomData<*const ()>);

/// Starts a section that a child sees whole or not at all. It must not wait for a thread that is
/// outside such a section, nor for anything that a forking thread may hold.
#[inline]
pub fn postpone() -> Postponed {
    if DEPTH.replace(DEPTH.get() + 1) == 0 {
        pass(1);
    }
    Postponed(PhantomData)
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
            pass(1);
            DEPTH.set(self.0);
        }
    }

    let _resume = (DEPTH.get() > 0).then(|| {
        GATE.fetch_sub(1, Release);
        Resume(DEPTH.replace(0))
    });
    work()
}

/// The handler to run before a fork, and before those of `faltung-cpu`, whose locks a section needs.
///
/// A fork from within a section does not wait, since others may be waiting for its locks. Only a
/// driver that starts a program forks there.
pub extern "C" fn before() {
    if DEPTH.replace(DEPTH.get() + 1) == 0 {
        pass(FORKING);
        wait_until(|| GATE.load(Acquire) == FORKING);
    }
}

/// The handler to run after a fork, in both processes.
pub extern "C" fn after() {
    if DEPTH.replace(DEPTH.get() - 1) == 1 {
        GATE.store(0, Release);
    }
}

/// A mutex that is never held across a fork, and that a panic does not poison.
#[derive(Default)]
pub(crate) struct Lock<T>(Mutex<T>);

pub(crate) struct Guard<'a, T> {
    // Fields are dropped in order, so the section outlasts the lock.
    value: MutexGuard<'a, T>,
    _section: Postponed,
}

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
