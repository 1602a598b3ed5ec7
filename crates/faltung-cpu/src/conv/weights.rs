//! Packed weights, made for one call or found with their storage.

use std::ptr::NonNull;
use std::sync::Arc;

use faltung_core::Result;
use smallvec::SmallVec;

use super::problem::Problem;
use crate::memory::{Scratch, Storage};
use crate::number::Stored;
use crate::simd::Isa;

/// The storage of a weight that is expected to meet more inputs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Home(NonNull<Storage>);

// SAFETY: it stands for a shared reference to a storage, which is `Sync`.
unsafe impl Send for Home {}
// SAFETY: as above.
unsafe impl Sync for Home {}

impl Home {
    pub fn new(storage: &Storage) -> Home {
        Home(storage.into())
    }
}

/// The `len` elements that `pack` makes of the problems' weights. `form` must tell apart all ways
/// to pack the same weights on one instruction set.
///
/// # Safety
/// The weight's storage is alive.
pub(super) unsafe fn packed<T: Stored>(
    isa: Isa,
    problems: &[Problem],
    form: impl IntoIterator<Item = usize>,
    len: usize,
    pack: impl FnOnce(&Scratch<T>) -> Result<()>,
) -> Result<Arc<Scratch<T>>> {
    let fill = || {
        let scratch = buffer(&problems[0], len)?;
        pack(&scratch).map(|()| scratch)
    };
    // SAFETY: the caller's promise.
    unsafe { cached(isa, problems, form, len * size_of::<T>(), fill) }
}

/// Room for packed weights, which outlasts the call if they are cached.
pub(super) fn buffer<T: Stored>(problem: &Problem, len: usize) -> Result<Scratch<T>> {
    if problem.w.home.is_some() { Scratch::lasting(len) } else { Scratch::new(len) }
}

/// What `make` derives from the problems' weights, which takes `bytes`.
///
/// # Safety
/// The weight's storage is alive.
pub(super) unsafe fn cached<V: Send + Sync + 'static>(
    isa: Isa,
    problems: &[Problem],
    form: impl IntoIterator<Item = usize>,
    bytes: usize,
    make: impl FnOnce() -> Result<V>,
) -> Result<Arc<V>> {
    let Some(Home(storage)) = problems[0].w.home else { return make().map(Arc::new) };
    let mut key: SmallVec<[isize; 48]> = [bytes, isa.lanes::<f32>(), isa.registers()]
        .into_iter()
        .chain(form)
        .map(|part| part as isize)
        .collect();
    for Problem { groups, inputs, outputs, axes, w, .. } in problems {
        let steps = axes.iter().flat_map(|axis| [axis.kernel, axis.stride, axis.dilation]);
        let sizes = [w.start.cast::<u8>().addr(), *groups, *inputs, *outputs];
        key.extend(sizes.into_iter().chain(steps).map(|size| size as isize));
        key.extend([w.group, w.output, w.input].into_iter().chain(w.taps));
    }
    // SAFETY: the caller's promise.
    let storage = unsafe { storage.as_ref() };
    storage.packed().get_or_insert(key, bytes, make)
}
