//! Who would see a change in place, if this were PyTorch.

use std::sync::{Arc, Weak};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

/// Held by each tensor and array that would share one tensor's memory in PyTorch.
#[derive(Clone, Default)]
pub struct Aliases(Arc<Weak<Lender>>);

/// The object whose memory a buffer borrows. Dropping it never waits for the interpreter.
pub struct Lender {
    pub object: Py<PyAny>,
    pub is_writable: bool,
}

impl Aliases {
    pub fn of(lender: &Arc<Lender>) -> Aliases {
        Aliases(Arc::new(Arc::downgrade(lender)))
    }

    /// Whether a write to the memory could crash.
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

/// Whether more than one reference may lead to the memory of `object`.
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
    // An array that was unpickled lies in the bytes that it was read from.
    Ok(!link.is_none() && !link.is_instance_of::<PyBytes>())
}
