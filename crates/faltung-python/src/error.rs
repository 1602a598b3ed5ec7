//! Turns faltung's errors and warnings into Python's.

use std::ffi::CString;
use std::io;

use faltung::{Error, ErrorKind};
use faltung_core::text::printable;
use pyo3::exceptions::{
    PyIndexError, PyMemoryError, PyOSError, PyTypeError, PyUserWarning, PyValueError,
};
use pyo3::prelude::*;

/// Runs `work`, passes its warnings to Python's `warnings.warn`, and raises its error. `work` may
/// release the GIL.
pub fn reporting<T>(py: Python<'_>, work: impl FnOnce() -> faltung::Result<T>) -> PyResult<T> {
    reporting_at(py, 1, work)
}

/// [`reporting`] whose warnings name the line `level` Python calls up, where 1 is the caller's.
pub fn reporting_at<T>(
    py: Python<'_>,
    level: i32,
    work: impl FnOnce() -> faltung::Result<T>,
) -> PyResult<T> {
    let (result, warnings) = faltung::catch_warnings(work);
    for warning in warnings {
        PyErr::warn(
            py,
            &py.get_type::<PyUserWarning>(),
            &CString::new(printable(&warning))?,
            level,
        )?;
    }
    result.map_err(raise)
}

pub fn raise(error: Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::DType => PyTypeError::new_err(message),
        ErrorKind::Io => os_error(message),
        ErrorKind::Index => PyIndexError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// The subclass of `OSError` for the system's error number that the message ends in.
fn os_error(message: String) -> PyErr {
    let number = message.strip_suffix(')').and_then(|text| text.rsplit_once("(os error "));
    match number.and_then(|(_, number)| number.parse().ok()) {
        Some(number) => io::Error::new(io::Error::from_raw_os_error(number).kind(), message).into(),
        None => PyOSError::new_err(message),
    }
}
