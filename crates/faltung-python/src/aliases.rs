//! Tracks which objects would share memory in PyTorch. faltung never writes through a view, so an
//! in-place operation that PyTorch would show through another object raises an error instead.

use std::sync::{Arc, Weak};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

/// A reference-counted token, held by each tensor and array that would share one tensor's memory in
/// PyTorch. It also points at the memory's foreign owner, if there is one.
#[derive(Clone, Default)]
pub struct Aliases(Arc<Weak<Lender>>);

/// The Python object that owns the memory which a buffer borrows. Dropping it never waits for the
/// GIL.
pub struct Lender {
    pub object: Py<PyAny>,
    pub is_writable: bool,
}

impl Aliases {
    pub fn of(lender: &Arc<Lender>) -> Aliases {
        Aliases(Arc::new(Arc::downgrade(lender)))
    }

    /// Whether the memory's owner marked it read-only. Writing to it could crash.
    pub fn is_read_only(&self) -> bool {
        self.0.upgrade().is_some_and(|lender| !lender.is_writable)
    }

    /// Refuses a change in place that PyTorch would show through another object.
    pub fn check_no_aliases(&self, py: Python<'_>, operation: &str) -> PyResult<()> {
        let other = match self.0.upgrade() {
            _ if Arc::strong_count(&self.0) > 1 => "another view or array",
            Some(lender) if lender.is_writable && is_reachable(lender.object.bind(py))? => {
                "the source"
            }
            _ => return Ok(()),
        };
        Err(PyValueError::new_err(format!(
            "{operation}: PyTorch would also change {other} of this tensor, which is still alive, \
             but nothing writes through a view here; clone() the tensor, or compute a new one"
        )))
    }
}

/// Whether the program may still reach the memory of `object` through another reference. It follows
/// the `base` chain of NumPy arrays. Any other owner counts as reachable, except `bytes`.
fn is_reachable(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let array = object.py().import("numpy")?.getattr("ndarray")?;
    let mut link = object.clone();
    while link.is_instance(&array)? {
        // SAFETY: the object is alive. One of its references is `link`.
        if unsafe { pyo3::ffi::Py_REFCNT(link.as_ptr()) } > 2 {
            return Ok(true);
        }
        link = link.getattr("base")?;
    }
    // An unpickled array has the `bytes` that it was read from as its base.
    Ok(!link.is_none() && !link.is_instance_of::<PyBytes>())
}
