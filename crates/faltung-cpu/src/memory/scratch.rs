use std::cell::RefCell;
use std::marker::PhantomData;

use faltung_core::Result;

use super::block::Block;
use crate::address::Address;
use crate::number::Stored;

/// A thread keeps blocks up to this size, so that they are still in its cache the next time.
const MAX_KEPT: usize = 4 << 20;
/// Large enough to start on a cache line.
const MIN_BLOCK: usize = 2048;

thread_local! {
    static KEPT: RefCell<Vec<Block>> = const { RefCell::new(Vec::new()) };
}

/// Frees the blocks that this thread keeps.
pub(super) fn drop_kept() {
    _ = KEPT.try_with(RefCell::take);
}

/// Uninitialised working memory of a kernel.
pub(crate) struct Scratch<T> {
    block: Option<Block>,
    /// Whether the thread that drops it keeps the block.
    is_lent: bool,
    element: PhantomData<T>,
}

impl<T: Stored> Scratch<T> {
    pub fn new(len: usize) -> Result<Scratch<T>> {
        if Block::is_guarded() {
            return Scratch::lasting(len);
        }
        let bytes = len.saturating_mul(size_of::<T>()).max(MIN_BLOCK);
        let kept = || KEPT.try_with(|kept| kept.borrow_mut().pop()).ok().flatten();
        let block = match (bytes <= MAX_KEPT).then(kept).flatten() {
            Some(block) if block.len() >= bytes => block,
            _ => Block::new(bytes)?,
        };
        Ok(Scratch { block: Some(block), is_lent: true, element: PhantomData })
    }

    /// Memory that outlasts the kernel.
    pub fn lasting(len: usize) -> Result<Scratch<T>> {
        let least = if Block::is_guarded() { 0 } else { MIN_BLOCK };
        let block = Block::new(len.saturating_mul(size_of::<T>()).max(least))?;
        Ok(Scratch { block: Some(block), is_lent: false, element: PhantomData })
    }

    /// Makes room for `len` elements, losing the contents, and returns their address.
    pub fn reserve(&mut self, len: usize) -> Result<*mut T> {
        let bytes = len.saturating_mul(size_of::<T>());
        if self.block().len() < bytes || Block::is_guarded() {
            self.block = Some(Block::new(bytes)?);
        }
        Ok(self.start())
    }

    #[inline]
    pub fn start(&self) -> *mut T {
        self.block().start().cast()
    }

    #[inline]
    pub fn address(&self) -> Address {
        Address::new(self.start())
    }

    #[inline]
    fn block(&self) -> &Block {
        self.block.as_ref().expect("only `drop` takes the block")
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        #[cfg(test)]
        self.block
            .iter()
            .filter(|block| block.len() > MAX_KEPT)
            .for_each(|block| DROPPED.set(DROPPED.get().max(block.len())));
        if let Some(block) =
            self.block.take().filter(|block| self.is_lent && block.len() <= MAX_KEPT)
        {
            _ = KEPT.try_with(|kept| kept.borrow_mut().push(block));
        }
    }
}

/// The bytes of scratch that `work` needs on a thread of its own: all that it keeps, and the
/// largest block that it does not.
#[cfg(test)]
pub(crate) fn most_scratch(work: impl FnOnce() + Send) -> usize {
    let measure = || {
        work();
        KEPT.with_borrow(|kept| kept.iter().map(Block::len).sum::<usize>()) + DROPPED.get()
    };
    std::thread::scope(|scope| scope.spawn(measure).join().unwrap())
}

#[cfg(test)]
thread_local! {
    /// The largest block that was too large to keep.
    static DROPPED: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}
