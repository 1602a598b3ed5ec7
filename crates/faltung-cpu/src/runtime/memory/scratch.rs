//! Working memory of the kernels.

use std::cell::RefCell;

use faltung_core::Result;

use super::Allocation;
use crate::simd::Ptr;

/// A thread keeps allocations up to this size, so that they are still in its cache the next time.
const MAX_KEPT: usize = 4 << 20;
/// Large enough to start on a cache line.
const MIN_SIZE: usize = 2048;

thread_local! {
    static KEPT: RefCell<Vec<Allocation>> = const { RefCell::new(Vec::new()) };
}

/// Frees the allocations that this thread keeps.
pub(super) fn drop_kept() {
    _ = KEPT.try_with(RefCell::take);
}

/// Uninitialised memory that grows on demand, and that the thread reuses for its next kernel.
#[derive(Default)]
pub(crate) struct Scratch {
    memory: Option<Allocation>,
    is_lasting: bool,
}

impl Scratch {
    /// Memory that outlasts the kernel, and so is neither taken from the thread nor given to it.
    pub fn lasting() -> Scratch {
        Scratch { memory: None, is_lasting: true }
    }

    /// Makes room for `len` elements, losing the contents.
    #[inline]
    pub fn reserve<T>(&mut self, len: usize) -> Result<Ptr<T>> {
        Ok(self.reserve_bytes(len.saturating_mul(size_of::<T>()))?.cast())
    }

    pub fn reserve_bytes(&mut self, bytes: usize) -> Result<Ptr<u8>> {
        if self.memory.is_none() && !self.is_lasting && bytes <= MAX_KEPT {
            self.memory = KEPT.try_with(|kept| kept.borrow_mut().pop()).ok().flatten();
        }
        let memory = match self.memory.take() {
            _ if Allocation::is_guarded() => Allocation::new(bytes)?,
            Some(memory) if memory.len() >= bytes => memory,
            _ => Allocation::new(bytes.max(MIN_SIZE))?,
        };
        Ok(Ptr::new(self.memory.insert(memory).start().unchecked(), bytes))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take_if(|own| !self.is_lasting && own.len() <= MAX_KEPT) {
            _ = KEPT.try_with(|kept| kept.borrow_mut().push(memory));
        }
    }
}
