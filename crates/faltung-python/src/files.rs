//! Named tensors in files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;

use crate::error::reporting;
use crate::tensor::Tensor;

/// Writes a dict of tensors as a safetensors file, or as an `.npz` file if the path ends so.
///
/// The file is replaced whole or not at all.
#[pyfunction]
pub fn save(
    py: Python<'_>,
    tensors: BTreeMap<String, Bound<'_, Tensor>>,
    path: PathBuf,
) -> PyResult<()> {
    let state = tensors.into_iter().map(|(name, tensor)| (name, tensor.get().value())).collect();
    reporting(py, || py.detach(|| faltung::io::save(&state, path)))
}

/// Reads a dict of tensors from a safetensors, `.npz` or PyTorch file. No code in it is run.
///
/// What no tensor can hold is skipped, with a warning that names it.
#[pyfunction]
pub fn load(py: Python<'_>, path: PathBuf) -> PyResult<BTreeMap<String, Tensor>> {
    let state = reporting(py, || py.detach(|| faltung::io::load(path)))?;
    Ok(state.into_iter().map(|(name, value)| (name, Tensor::new(value))).collect())
}
