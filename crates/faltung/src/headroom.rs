//! Turns running out of memory into an error, even for small allocations such as a graph's nodes.
//!
//! Rust aborts when an `Arc` or a `Box` cannot be allocated. So each thread keeps an estimate of
//! what it has allocated, and now and then checks with a fallible allocation that a margin is left.
//! The margin also lets the caller handle the error.

use std::cell::Cell;

use bytemuck::Zeroable;
use faltung_core::{Error, ErrorKind, Result, budget};

/// The bytes that a thread may allocate between checks.
const INTERVAL: usize = 1 << 20;
const MARGIN: usize = 4 * INTERVAL;
/// About what a tensor and its node take, without the elements.
const OVERHEAD: usize = 1 << 10;

thread_local! {
    /// The estimated bytes since the last check. It starts at `INTERVAL`, so that each thread
    /// checks at once. Otherwise many short-lived threads could use up the margin without any
    /// check.
    static SPENT: Cell<usize> = const { Cell::new(INTERVAL) };
}

/// Counts one new tensor or node with `bytes` of elements, and checks the margin if that is due.
/// After a failed check, every call checks again until one succeeds.
#[inline]
pub fn spend(bytes: usize) -> Result<()> {
    let spent = SPENT.get().saturating_add(OVERHEAD).saturating_add(bytes);
    SPENT.set(spent);
    if spent < INTERVAL { Ok(()) } else { check() }
}

/// Checks the margin now.
#[cold]
pub(crate) fn check() -> Result<()> {
    probe(MARGIN).map_err(exhausted)?;
    SPENT.set(0);
    Ok(())
}

/// The error for an allocation that was refused.
#[cold]
pub fn exhausted<E>(_cause: E) -> Error {
    let message = "out of memory; free some tensors, or the graph that tracked ones keep";
    Error::new(ErrorKind::OutOfMemory, message)
}

/// Like `vec![0; len]`, but a lack of memory is an error.
pub fn zeroed_vec<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    budget::charge(bytes)?;
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| no_room(bytes))
}

/// Fails unless `bytes` could be allocated now. Call it before code that would abort if they
/// cannot.
pub fn check_room(bytes: usize) -> Result<()> {
    budget::charge(bytes)?;
    probe(bytes)
}

fn probe(bytes: usize) -> Result<()> {
    let mut room = Vec::<u8>::new();
    room.try_reserve_exact(bytes).map_err(|_| no_room(bytes))?;
    std::hint::black_box(room);
    Ok(())
}

fn no_room(bytes: usize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {bytes} bytes of memory"))
}
