//! A cache of idle buffers, since creating one is slow.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::sync::lock;

/// The pool is emptied when its idle buffers would take more bytes than this.
const MAX_IDLE: u64 = 2 << 30;

#[derive(Default)]
pub(crate) struct BufferPool(Arc<Mutex<Idle>>);

#[derive(Default)]
struct Idle {
    by_size: BTreeMap<u64, Vec<wgpu::Buffer>>,
    bytes: u64,
}

/// A buffer that returns to the pool when it is dropped. Queued work may still use it then. That is
/// safe, because the buffer's next user comes later in the same queue.
pub(crate) struct Block {
    pub buffer: wgpu::Buffer,
    idle: Arc<Mutex<Idle>>,
}

impl BufferPool {
    pub fn take(&self, size: u64) -> Option<wgpu::Buffer> {
        let mut idle = lock(&self.0);
        idle.by_size.get_mut(&size)?.pop().inspect(|_| idle.bytes -= size)
    }

    pub fn lend(&self, buffer: wgpu::Buffer) -> Block {
        Block { buffer, idle: self.0.clone() }
    }

    pub fn clear(&self) {
        *lock(&self.0) = Idle::default();
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let (mut idle, size) = (lock(&self.idle), self.buffer.size());
        if idle.bytes + size > MAX_IDLE {
            *idle = Idle::default();
        }
        idle.by_size.entry(size).or_default().push(self.buffer.clone());
        idle.bytes += size;
    }
}
