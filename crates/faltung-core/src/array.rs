use std::any::Any;
use std::sync::Arc;

use crate::{DType, Layout};

/// Shared memory on some device. Only the [`Backend`](crate::Backend) that made it knows its type.
#[derive(Clone, Debug)]
pub struct Buffer {
    memory: Arc<dyn Any + Send + Sync>,
    is_borrowed: bool,
}

impl Buffer {
    /// Wraps a device's own memory type.
    pub fn new(memory: impl Any + Send + Sync) -> Buffer {
        Buffer { memory: Arc::new(memory), is_borrowed: false }
    }

    /// Wraps memory that has an owner outside faltung, and so is never written.
    pub fn borrowed(memory: impl Any + Send + Sync) -> Buffer {
        Buffer { memory: Arc::new(memory), is_borrowed: true }
    }

    /// Whether it was made by [`borrowed`](Buffer::borrowed).
    #[inline]
    pub fn is_borrowed(&self) -> bool {
        self.is_borrowed
    }

    /// The memory, if it is a `T`.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.memory.downcast_ref()
    }

    /// The memory for writing, if it is a `T` and this is its only owner.
    pub fn get_mut<T: Any>(&mut self) -> Option<&mut T> {
        Arc::get_mut(&mut self.memory).filter(|_| !self.is_borrowed)?.downcast_mut()
    }

    /// Whether this is the only owner of the memory.
    #[inline]
    pub fn is_unique(&self) -> bool {
        Arc::strong_count(&self.memory) == 1 && !self.is_borrowed
    }

    /// The number of handles to the memory, this one included.
    #[doc(hidden)]
    pub fn holders(&self) -> usize {
        Arc::strong_count(&self.memory)
    }

    /// Whether both refer to the same allocation.
    #[inline]
    pub fn same(&self, other: &Buffer) -> bool {
        Arc::ptr_eq(&self.memory, &other.memory)
    }
}

/// A strided view of a buffer: a tensor as a device sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Array {
    /// The memory.
    pub buffer: Buffer,
    /// The type of the elements.
    pub dtype: DType,
    /// Where the elements lie in the memory.
    pub layout: Layout,
}

impl Array {
    /// The view `layout` of `buffer`.
    #[inline]
    pub fn new(buffer: Buffer, dtype: DType, layout: Layout) -> Array {
        Array { buffer, dtype, layout }
    }

    /// Another view of the same buffer.
    #[inline]
    pub fn view(&self, layout: Layout) -> Array {
        Array::new(self.buffer.clone(), self.dtype, layout)
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }
}
