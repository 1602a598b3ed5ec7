//! Weights in the forms that kernels want, kept with the storage that they were made from.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use faltung_core::Result;

use super::Scratch;
use crate::number::Stored;

/// The forms may take so many times the bytes of their storage. That holds two of Winograd's.
const MAX_GROWTH: usize = 10;
/// What the forms of a small weight may take, which are mostly padding.
const MIN_ROOM: usize = 64 << 10;

/// The oldest form comes first.
#[derive(Default)]
pub(crate) struct Packed(Mutex<VecDeque<Form>>);

struct Form {
    key: Box<[isize]>,
    bytes: usize,
    elements: Arc<dyn Any + Send + Sync>,
}

impl Packed {
    /// The form that `key` describes in full, of a storage of `stored` bytes. If it is new, `pack`
    /// fills its `len` elements.
    pub fn get<T: Stored>(
        &self,
        key: &[isize],
        [stored, len]: [usize; 2],
        pack: impl FnOnce(&Scratch<T>) -> Result<()>,
    ) -> Result<Arc<Scratch<T>>> {
        let find = |forms: &VecDeque<Form>| {
            forms.iter().find(|form| *form.key == *key)?.elements.clone().downcast().ok()
        };
        if let Some(elements) = find(&self.forms()) {
            return Ok(elements);
        }
        let elements = Arc::new(Scratch::lasting(len)?);
        pack(&elements)?;
        let mut forms = self.forms();
        if find(&forms).is_none() {
            let bytes = len * size_of::<T>();
            forms.push_back(Form { key: key.into(), bytes, elements: elements.clone() });
            let mut total: usize = forms.iter().map(|form| form.bytes).sum();
            while forms.len() > 1 && total > stored.saturating_mul(MAX_GROWTH).max(MIN_ROOM) {
                total -= forms.pop_front().map_or(0, |form| form.bytes);
            }
        }
        Ok(elements)
    }

    pub fn clear(&self) {
        self.forms().clear();
    }

    fn forms(&self) -> MutexGuard<'_, VecDeque<Form>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
