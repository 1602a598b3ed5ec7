//! Named tensors in files, for `faltung.save` and `faltung.load`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;

use crate::error::reporting_at;
use crate::tensor::Tensor;

/// Writes a dict of tensors as a safetensors file, or as an `.npz` file if the path ends so.
///
/// The file is replaced whole or not at all.
#[pyfunction(name = "_save")]
pub fn save(
    py: Python<'_>,
    tensors: BTreeMap<String, Bound<'_, Tensor>>,
    path: PathBuf,
) -> PyResult<()> {
    let state = tensors.into_iter().map(|(name, tensor)| Ok((name, tensor.get().value()?)));
    let state = state.collect::<PyResult<_>>()?;
    reporting_at(py, 2, || py.detach(|| faltung::io::save(&state, path)))
}

/// Replaces a file whole or not at all.
#[pyfunction]
pub fn _save_bytes(py: Python<'_>, bytes: &[u8], path: PathBuf) -> PyResult<()> {
    reporting_at(py, 2, || py.detach(|| faltung::internal::save_bytes(bytes, path)))
}

/// Reads a dict of tensors from a safetensors, `.npz` or PyTorch file. No code in it is run.
///
/// What no tensor can hold is skipped, with a warning that names it.
#[pyfunction(name = "_load")]
pub fn load(py: Python<'_>, path: PathBuf) -> PyResult<BTreeMap<String, Tensor>> {
    let state = reporting_at(py, 2, || py.detach(|| faltung::io::load(path)))?;
    Ok(state.into_iter().map(|(name, value)| (name, Tensor::new(value))).collect())
}
