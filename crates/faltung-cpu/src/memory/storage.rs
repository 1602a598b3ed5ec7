use std::sync::OnceLock;

use faltung_core::{Buffer, DType, Layout, Result};

use super::block::Block;
use super::packed::Packed;
use crate::address::Address;

/// What a [`Buffer`] of the CPU holds: initialised bytes.
pub(crate) struct Storage {
    block: Block,
    packed: OnceLock<Box<Packed>>,
}

impl Storage {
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

    pub fn packed(&self) -> &Packed {
        self.packed.get_or_init(Box::default)
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.block.start()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.block.len()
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
        Buffer::new(Storage { block: self.block, packed: OnceLock::new() })
    }
}
