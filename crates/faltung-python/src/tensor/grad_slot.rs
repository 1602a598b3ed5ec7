//! The `grad` attribute of tensors, which the Rust library does not have.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use faltung::autograd::Leaf;
use faltung::internal::headroom;
use pyo3::prelude::*;

use super::Tensor;
use crate::error::raise;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The slot in which `backward` accumulates each leaf's gradient.
static SLOTS: Mutex<BTreeMap<Leaf, Weak<GradSlot>>> = Mutex::new(BTreeMap::new());

/// A tensor's `grad`.
#[derive(Default)]
pub struct GradSlot {
    leaf: Mutex<Option<Leaf>>,
    pub grad: Mutex<Option<Py<Tensor>>>,
}

impl GradSlot {
    /// The slot that accumulates the gradients of `leaf`, if its Python object is still alive.
    pub fn of(leaf: Leaf) -> Option<Arc<GradSlot>> {
        lock(&SLOTS).get(&leaf).and_then(Weak::upgrade)
    }

    /// Makes this the slot that the gradients of `leaf` go to.
    pub fn register(self: &Arc<GradSlot>, leaf: Leaf) {
        let before = lock(&self.leaf).replace(leaf);
        if before != Some(leaf) {
            let mut slots = lock(&SLOTS);
            before.and_then(|before| slots.remove(&before));
            slots.entry(leaf).or_insert_with(|| Arc::downgrade(self));
        }
    }

    pub fn unregister(&self) {
        let Some(leaf) = lock(&self.leaf).take() else { return };
        let mut slots = lock(&SLOTS);
        if slots.get(&leaf).is_some_and(|slot| std::ptr::eq(slot.as_ptr(), self)) {
            slots.remove(&leaf);
        }
    }

    pub fn add(&self, py: Python<'_>, gradient: faltung::Tensor) -> PyResult<()> {
        headroom::spend(0).map_err(|error| raise(error.during("backward")))?;
        let Some(sum) = lock(&self.grad).as_ref().map(|sum| sum.clone_ref(py)) else {
            // Give `grad` memory that no other tensor shares, since another library may write to
            // it.
            let first =
                Py::new(py, Tensor::new(faltung::internal::owned(gradient).map_err(raise)?))?;
            *lock(&self.grad) = Some(first);
            return Ok(());
        };
        sum.get().variable.update(move |sum| sum.add_(gradient)).map_err(raise)
    }
}

impl Drop for GradSlot {
    fn drop(&mut self) {
        self.unregister();
    }
}
