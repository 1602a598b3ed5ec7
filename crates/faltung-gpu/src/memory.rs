//! The storage of arrays on the device.
//!
//! An element takes a 32-bit word, which holds an `f32` for all floats and an `i32` for the rest.
//! The exceptions are `f16` where the adapter has it, and `f64`, which is stored but not computed
//! on.

use std::sync::OnceLock;

use faltung_core::{Array, Buffer, DType, Error, ErrorKind, Layout, Result, ensure};

use crate::Gpu;
use crate::buffer_pool::Block;

/// What a [`Buffer`] of the GPU holds.
pub(crate) struct Memory {
    /// The value of a one-element array, kept on the host. Kernels get it as a uniform.
    pub scalar: Option<Box<[u8]>>,
    pub block: OnceLock<Block>,
}

impl Memory {
    pub fn of(buffer: &Buffer) -> Result<&Memory> {
        buffer.get().ok_or_else(|| Error::new(ErrorKind::Device, "an operand is not on the GPU"))
    }

    pub fn buffer(&self) -> &wgpu::Buffer {
        &self.block.get().expect("only a scalar starts without a block").buffer
    }

    pub fn of_scalar(bytes: &[u8]) -> Buffer {
        Buffer::new(Memory { scalar: Some(bytes.into()), block: OnceLock::new() })
    }

    pub fn of_block(block: Block) -> Buffer {
        Buffer::new(Memory { scalar: None, block: block.into() })
    }
}

impl Gpu {
    /// The bytes that an element takes on the device.
    pub(crate) fn width(&self, dtype: DType) -> usize {
        match dtype {
            DType::F16 if self.has_f16 => 2,
            DType::F64 => 8,
            _ => 4,
        }
    }

    /// An array with a dense layout, for a kernel to fill.
    pub(crate) fn allocate(&self, dtype: DType, layout: &Layout) -> Result<Array> {
        Ok(Array::new(Memory::of_block(self.block(dtype, layout.numel())?), dtype, layout.clone()))
    }

    pub(crate) fn block(&self, dtype: DType, len: usize) -> Result<Block> {
        self.check()?;
        let (bytes, most) = (len as u64 * self.width(dtype) as u64, self.max_bytes);
        ensure!(
            bytes <= most,
            OutOfMemory,
            "a tensor would take {bytes} bytes on the GPU, whose adapter allows {most} for one; use a smaller batch"
        );
        // Sizes are rounded up to eight classes for each power of two, so that tensors of changing
        // shapes reuse buffers.
        let size =
            bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).max(256)).min(most);
        let pooled = self.pool.take(size);
        let usage = wgpu::BufferUsages::STORAGE
            | wgpu::BufferUsages::COPY_SRC
            | wgpu::BufferUsages::COPY_DST;
        Ok(self.pool.lend(pooled.map_or_else(|| self.buffer(size, usage), Ok)?))
    }

    /// A new buffer. If memory is short, it frees the pool's buffers and tries again.
    pub(crate) fn buffer(&self, size: u64, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let create = || {
            let scopes = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::OutOfMemory]
                .map(|filter| self.device.push_error_scope(filter));
            let buffer = self.device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size,
                usage,
                mapped_at_creation: false,
            });
            let errors =
                scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop()));
            (errors.count() == 0).then_some(buffer)
        };
        if let Some(buffer) = create() {
            return Ok(buffer);
        }
        self.pool.clear();
        self.queue.submit(&self.device);
        self.wait()?;
        create().ok_or_else(|| {
            Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {size} bytes on the GPU"))
        })
    }
}
