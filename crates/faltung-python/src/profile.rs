use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::raise;

/// Times this thread's operations in a `with` block. Print it afterwards for a table.
#[pyclass(module = "faltung")]
#[derive(Default)]
pub struct Profiler {
    running: Option<faltung::Profiler>,
    profile: Option<faltung::Profile>,
}

impl Profiler {
    fn profile(&self) -> PyResult<&faltung::Profile> {
        self.profile
            .as_ref()
            .ok_or_else(|| PyValueError::new_err("the profiler's with block has not ended"))
    }
}

#[pymethods]
impl Profiler {
    #[new]
    fn new() -> Profiler {
        Profiler::default()
    }

    fn __enter__(mut this: PyRefMut<'_, Self>) -> PyResult<PyRefMut<'_, Self>> {
        if this.running.is_some() {
            return Err(PyValueError::new_err("the profiler is already running"));
        }
        *this = Profiler { running: Some(faltung::Profiler::start()), profile: None };
        Ok(this)
    }

    #[pyo3(signature = (*_error))]
    fn __exit__(&mut self, _error: &Bound<'_, PyTuple>) {
        self.profile = self.running.take().map(faltung::Profiler::finish);
    }

    fn __str__(&self) -> PyResult<String> {
        self.profile().map(ToString::to_string)
    }

    /// For each operation that fell back, how many of its kernels ran on the CPU.
    fn fallbacks(&self) -> PyResult<BTreeMap<String, u64>> {
        Ok(self.profile()?.fallbacks())
    }

    /// For each operation that had to wait for another device, how often it read there.
    fn reads(&self) -> PyResult<BTreeMap<String, u64>> {
        Ok(self.profile()?.reads())
    }

    /// Writes a trace that Perfetto opens.
    fn save_trace(&self, path: PathBuf) -> PyResult<()> {
        self.profile()?.save_trace(path).map_err(raise)
    }
}
