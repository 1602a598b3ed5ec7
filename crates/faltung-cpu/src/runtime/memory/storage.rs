//! The memory of a tensor.

use std::any::Any;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use faltung_core::Buffer;

use super::{Allocation, PackedCache};
use crate::runtime::fork;
use crate::simd::Ptr;

/// What a [`Buffer`] of the CPU holds: initialised bytes.
pub(crate) struct Storage {
    start: Ptr<u8>,
    len: usize,
    _owner: Owner,
    /// How many other libraries' arrays may write the bytes.
    sharers: AtomicUsize,
    packed: OnceLock<Box<PackedCache>>,
}

#[expect(dead_code, reason = "they are only kept alive")]
enum Owner {
    Own(Allocation),
    Foreign(Box<dyn Any + Send + Sync>),
}

impl Storage {
    #[inline]
    fn new(start: Ptr<u8>, len: usize, owner: Owner) -> Storage {
        let sharers = AtomicUsize::new(matches!(owner, Owner::Foreign(_)).into());
        Storage { start, len, _owner: owner, sharers, packed: OnceLock::new() }
    }

    /// # Safety
    /// All of the memory is initialised.
    pub unsafe fn own(memory: Allocation) -> Buffer {
        Buffer::new(Storage::new(memory.start(), memory.len(), Owner::Own(memory)))
    }

    /// # Safety
    /// The `len` bytes from `at` on are readable while `owner` lives.
    pub unsafe fn foreign(at: *const u8, len: usize, owner: Box<dyn Any + Send + Sync>) -> Buffer {
        Buffer::borrowed(Storage::new(Ptr::new(at, len), len, Owner::Foreign(owner)))
    }

    /// # Panics
    /// If the buffer belongs to another device.
    #[inline]
    pub fn of(buffer: &Buffer) -> &Storage {
        buffer.get().expect("the buffer is on the CPU")
    }

    /// Whether the buffer has no other owner, and so may be written. What was packed from it is
    /// then dropped.
    #[inline]
    pub fn prepare_write(buffer: &mut Buffer) -> bool {
        buffer.get_mut::<Storage>().map(|storage| storage.packed.take()).is_some()
    }

    pub fn share(&self) {
        self.sharers.fetch_add(1, Release);
    }

    pub fn unshare(&self) {
        self.packed.get().inspect(|packed| packed.clear());
        self.sharers.fetch_sub(1, Release);
    }

    pub fn sharers(&self) -> usize {
        self.sharers.load(Acquire)
    }

    /// Whether the bytes may change unnoticed, so that nothing made from them may be kept.
    pub fn is_shared(&self) -> bool {
        self.sharers.load(Acquire) > 0
    }

    pub fn packed(&self) -> &PackedCache {
        fork::once::<Box<_>>(&self.packed, || Box::new(PackedCache::new(self.len)))
    }

    #[inline]
    pub fn start(&self) -> Ptr<u8> {
        self.start
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }
}
