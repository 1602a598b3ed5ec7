use std::any::Any;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use faltung_core::{Buffer, DType, Layout, Result};

use super::block::Block;
use super::packed::PackedCache;
use crate::address::Address;

/// What a [`Buffer`] of the CPU holds: initialised bytes.
pub(crate) struct Storage {
    start: Address,
    len: usize,
    _owner: Owner,
    /// How many outside faltung may write the bytes.
    sharers: AtomicUsize,
    packed: OnceLock<Box<PackedCache>>,
}

#[expect(dead_code, reason = "they are only kept alive")]
enum Owner {
    Own(Block),
    Foreign(Box<dyn Any + Send + Sync>),
}

impl Storage {
    #[inline]
    fn new(start: *mut u8, len: usize, owner: Owner) -> Storage {
        let sharers = AtomicUsize::new(matches!(owner, Owner::Foreign(_)).into());
        let start = Address::untyped(start, DType::U8);
        Storage { start, len, _owner: owner, sharers, packed: OnceLock::new() }
    }

    /// # Safety
    /// The `len` bytes from `start` are readable while `owner` lives.
    pub(super) unsafe fn foreign(
        start: *mut u8,
        len: usize,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Buffer {
        Buffer::borrowed(Storage::new(start, len, Owner::Foreign(owner)))
    }

    /// # Panics
    /// If the buffer belongs to another device.
    #[inline]
    pub fn of(buffer: &Buffer) -> &Storage {
        buffer.get().expect("the buffer is on the CPU")
    }

    /// Whether the buffer has no other owner, and so may be written. What was packed from it is then
    /// dropped.
    #[inline]
    pub fn prepare_write(buffer: &mut Buffer) -> bool {
        buffer.get_mut::<Storage>().map(|storage| storage.packed.take()).is_some()
    }

    pub(super) fn share(&self) {
        self.sharers.fetch_add(1, Release);
    }

    pub(super) fn unshare(&self) {
        self.packed.get().inspect(|packed| packed.clear());
        self.sharers.fetch_sub(1, Release);
    }

    /// Whether the bytes may change unnoticed, so that nothing made from them may be kept.
    pub fn is_shared(&self) -> bool {
        self.sharers.load(Acquire) > 0
    }

    pub fn packed(&self) -> &PackedCache {
        crate::fork::once::<Box<_>>(&self.packed, || Box::new(PackedCache::new(self.len)))
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.cast()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }
}

/// A result that a kernel is still writing.
pub(crate) struct Output {
    block: Block,
    dtype: DType,
}

impl Output {
    /// # Panics
    /// If the layout is not dense from offset 0.
    #[inline]
    pub fn new(dtype: DType, layout: &Layout) -> Result<Output> {
        assert!(layout.offset() == 0 && layout.is_dense(), "a result's layout is dense");
        Ok(Output { block: Block::new(layout.numel() * dtype.size())?, dtype })
    }

    #[inline]
    pub fn of_bytes(len: usize) -> Result<Output> {
        Ok(Output { block: Block::new(len)?, dtype: DType::U8 })
    }

    #[inline]
    pub fn address(&self) -> Address {
        Address::untyped(self.block.start(), self.dtype)
    }

    /// # Safety
    /// Every element has been written.
    #[inline]
    pub unsafe fn finish(self) -> Buffer {
        Buffer::new(Storage::new(self.block.start(), self.block.len(), Owner::Own(self.block)))
    }
}
