//! The packed-weight cache: what kernels derive from a constant weight, kept with its storage.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use faltung_core::Result;

use crate::runtime::fork;

/// The entries may take this many times the bytes of their storage, which is enough for the
/// transformed weights of two Winograd schemes.
const MAX_GROWTH: usize = 10;
/// The room for the entries of a small weight, which are mostly padding.
const MIN_ROOM: usize = 64 << 10;
/// About what an entry takes beside its value.
const OVERHEAD: usize = 512;

pub(crate) struct PackedCache {
    /// The oldest comes first, and is the first to be dropped.
    entries: Mutex<VecDeque<Entry>>,
    room: usize,
}

struct Entry {
    key: Box<dyn Any + Send>,
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
}

impl PackedCache {
    pub fn new(storage_bytes: usize) -> PackedCache {
        let room = storage_bytes.saturating_mul(MAX_GROWTH).max(MIN_ROOM);
        PackedCache { entries: Mutex::default(), room }
    }

    /// The value for `key`. If there is none, `make` returns it, and it counts as `bytes` large.
    pub fn get_or_insert<K: PartialEq + Send + 'static, V: Send + Sync + 'static>(
        &self,
        key: K,
        bytes: usize,
        make: impl FnOnce() -> Result<V>,
    ) -> Result<Arc<V>> {
        let find = |entries: &VecDeque<Entry>, key: &K| {
            let entry = entries.iter().find(|entry| entry.key.downcast_ref() == Some(key))?;
            entry.value.clone().downcast().ok()
        };
        if let Some(value) = fork::locked(&self.entries, |entries| find(entries, &key)) {
            return Ok(value);
        }
        let value = Arc::new(make()?);
        fork::locked(&self.entries, |entries| {
            if find(entries, &key).is_none() {
                let (key, bytes) = (Box::new(key), bytes + OVERHEAD);
                entries.push_back(Entry { key, value: value.clone(), bytes });
            }
            let mut total: usize = entries.iter().map(|entry| entry.bytes).sum();
            while entries.len() > 1 && total > self.room {
                total -= entries.pop_front().map_or(0, |entry| entry.bytes);
            }
        });
        Ok(value)
    }

    pub fn clear(&self) {
        fork::locked(&self.entries, VecDeque::clear);
    }
}
