//! The work of each call to `InferenceSession.run`.

use faltung::{DType, Device, internal};
use faltung_graph::{Model, Port};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

use super::Graph;
use crate::error::reporting;
use crate::exchange::ndarray::{self, NumPy};
use crate::fork::detach;
use crate::tensor::Tensor;

/// Runs a model on NumPy arrays. It converts the usual values itself, and leaves the others to two
/// Python functions, which take the port's name, its element type and the value.
#[pyclass(name = "_Session", module = "faltung._native", frozen)]
pub struct Session {
    model: Model,
    /// 0 stands for the caller's limit.
    threads: usize,
    numpy: NumPy,
    to_tensor: Py<PyAny>,
    to_array: Py<PyAny>,
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python<'_>,
        graph: &Graph,
        threads: usize,
        to_tensor: Py<PyAny>,
        to_array: Py<PyAny>,
    ) -> PyResult<Session> {
        let numpy = NumPy::import(py)?;
        Ok(Session { model: graph.0.clone(), threads, numpy, to_tensor, to_array })
    }

    /// The outputs with these names, or all if there are no names.
    fn run<'py>(
        &self,
        names: Option<Vec<PyBackedStr>>,
        feed: &Bound<'py, PyDict>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = feed.py();
        let ports = self.model.outputs();
        let wanted: Vec<usize> = match names.filter(|names| !names.is_empty()) {
            Some(names) => {
                names.iter().map(|name| find(ports, "output", name)).collect::<PyResult<_>>()?
            }
            None => (0..ports.len()).collect(),
        };
        let mut inputs = Vec::with_capacity(feed.len());
        // The copy is safe from changes by other threads while a Python function converts a value.
        for (name, value) in feed.copy()?.iter().filter(|(_, value)| !value.is_none()) {
            let name: PyBackedStr = name.extract()?;
            let port = &self.model.inputs()[find(self.model.inputs(), "input", &name)?];
            inputs.push((port.name(), self.input(port, &value)?));
        }
        let compute = || faltung::no_grad(|| self.compute(&inputs, &wanted));
        let limited = || match self.threads {
            0 => compute(),
            threads => faltung::with_threads(threads, compute),
        };
        let results = reporting(py, || detach(py, limited))?.into_iter().zip(&wanted);
        results.map(|(result, &index)| self.output(py, &ports[index], result)).collect()
    }
}

impl Session {
    fn input(&self, port: &Port, value: &Bound<'_, PyAny>) -> PyResult<faltung::Tensor> {
        if let Some(dtype) = shared_dtype(port)
            && let Some(tensor) = self.numpy.borrow(value, dtype)?
        {
            return Ok(tensor);
        }
        if let Ok(tensor) = value.cast::<Tensor>() {
            return tensor.get().value();
        }
        let tensor =
            self.to_tensor.bind(value.py()).call1((port.name(), port.element_type(), value))?;
        tensor.cast::<Tensor>()?.get().value()
    }

    fn compute(
        &self,
        inputs: &[(&str, faltung::Tensor)],
        wanted: &[usize],
    ) -> faltung::Result<Vec<faltung::Tensor>> {
        let outputs = self.model.run(inputs.iter().cloned())?;
        let results = Vec::from_iter(wanted.iter().map(|&index| outputs[index].clone()));
        // A result can give its memory away only if nothing else holds it.
        drop(outputs);
        let prepare = |result: faltung::Tensor| {
            let plain = result.detach().to_device(Device::cpu())?.contiguous()?;
            drop(result);
            if ndarray::is_small(&plain) { Ok(plain) } else { internal::owned(plain) }
        };
        results.into_iter().map(prepare).collect()
    }

    fn output<'py>(
        &self,
        py: Python<'py>,
        port: &Port,
        result: faltung::Tensor,
    ) -> PyResult<Bound<'py, PyAny>> {
        if shared_dtype(port).is_some() {
            return self.numpy.array(py, result);
        }
        self.to_array.bind(py).call1((port.name(), port.element_type(), Tensor::new(result)))
    }
}

/// The dtype of a port whose element type both faltung and NumPy have.
fn shared_dtype(port: &Port) -> Option<DType> {
    let is_shared = matches!(
        port.element_type(),
        "float" | "int64" | "int32" | "bool" | "uint8" | "float16" | "double"
    );
    port.dtype().filter(|_| is_shared)
}

fn find(ports: &[Port], kind: &str, name: &str) -> PyResult<usize> {
    ports.iter().position(|port| port.name() == name).ok_or_else(|| {
        let names = Vec::from_iter(ports.iter().map(Port::name));
        PyValueError::new_err(format!("run: the model has no {kind} {name:?}, only {names:?}"))
    })
}
