//! The native side of `faltung.onnx`.

mod session;

use std::collections::BTreeMap;
use std::path::PathBuf;

use faltung::nn::{Module, StateDict};
use faltung::{Error, ErrorKind};
use faltung_bindings::Variable;
use faltung_graph::{Dim, Load, Model, Port, Trace};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
pub use session::Session;

use crate::error::{raise, reporting};
use crate::fork::detach;
use crate::tensor::Tensor;

/// The name, element type and shape of an input or an output.
type Description = (String, String, Option<Vec<Py<PyAny>>>);
type Named<'py> = BTreeMap<String, Bound<'py, Tensor>>;

/// A loaded file or a trace. Python's tensors own the parameters of a trainable one, and each call brings them.
#[pyclass(name = "_Graph", module = "faltung._native", frozen)]
pub struct Graph(Model);

#[pymethods]
impl Graph {
    /// `source` is a file's bytes or its path.
    #[new]
    fn new(source: &Bound<'_, PyAny>, trainable: bool, optimize: bool) -> PyResult<Graph> {
        let py = source.py();
        let options = Load::new().trainable(trainable).optimize(optimize);
        if let Ok(bytes) = source.cast::<PyBytes>() {
            let bytes = bytes.as_bytes();
            let load = || Model::from_bytes_with(bytes, options);
            return reporting(py, || detach(py, load)).map(Graph);
        }
        let path: PathBuf = source.extract()?;
        reporting(py, || detach(py, || Model::load_with(path, options))).map(Graph)
    }

    /// `forward` maps a list of tensors to another.
    #[staticmethod]
    fn trace(
        forward: &Bound<'_, PyAny>,
        examples: Vec<Bound<'_, Tensor>>,
        inputs: Option<Vec<String>>,
        outputs: Option<Vec<String>>,
        fixed: Vec<String>,
        properties: BTreeMap<String, String>,
    ) -> PyResult<Graph> {
        let options = inputs.into_iter().fold(Trace::new().foreign(), Trace::input_names);
        let options = outputs.into_iter().fold(options, Trace::output_names);
        let options = fixed.into_iter().fold(options, Trace::fixed_input);
        let options =
            properties.into_iter().fold(options, |own, (key, value)| own.property(key, value));
        let call = |inputs: &[faltung::Tensor]| {
            let inputs = Vec::from_iter(inputs.iter().cloned().map(Tensor::new));
            tensors(&forward.call1((inputs,))?.extract::<Vec<_>>()?)
        };
        let (examples, mut calls, mut raised) = (tensors(&examples)?, 0, None);
        let model = faltung_graph::trace_with(&Vec::from_iter(&examples), options, |inputs| {
            calls += 1;
            call(inputs)
                .map_err(|own| Error::new(ErrorKind::Argument, raised.insert(own).to_string()))
        });
        model.map(Graph).map_err(|error| match raised {
            Some(own) if calls == 1 || !own.is_instance_of::<PyException>(forward.py()) => own,
            // The function took the example, so the message adds the batch size that it did not take.
            cause => {
                let exception = raise(error);
                exception.set_cause(forward.py(), cause);
                exception
            }
        })
    }

    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<Description>> {
        self.0.inputs().iter().map(|port| describe(py, port)).collect()
    }

    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<Description>> {
        self.0.outputs().iter().map(|port| describe(py, port)).collect()
    }

    /// The fields of `faltung.onnx.ModelMetadata`.
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let metadata = self.0.metadata();
        let fields = PyDict::new(py);
        fields.set_item("producer_name", &metadata.producer_name)?;
        fields.set_item("graph_name", &metadata.graph_name)?;
        fields.set_item("graph_description", &metadata.graph_description)?;
        fields.set_item("domain", &metadata.domain)?;
        fields.set_item("description", &metadata.description)?;
        fields.set_item("version", metadata.version)?;
        fields.set_item("custom_metadata_map", &metadata.properties)?;
        Ok(fields)
    }

    /// Detached copies of the parameters, in the order in which `run` takes them.
    fn parameters(&self) -> Vec<(String, Tensor)> {
        let all = self.0.named_parameters().into_iter();
        all.map(|(name, param)| (name, Tensor::new(param.get().detach()))).collect()
    }

    fn run(
        &self,
        py: Python<'_>,
        inputs: Named<'_>,
        parameters: Vec<Bound<'_, Tensor>>,
    ) -> PyResult<Vec<Tensor>> {
        let inputs = Vec::from_iter(values(inputs)?);
        let parameters = tensors(&parameters)?;
        let run = || self.0.run_with_parameters(inputs, &parameters);
        let outputs = reporting(py, || detach(py, run))?.into_iter();
        outputs.map(|output| Variable::result(output).map(Tensor::of).map_err(raise)).collect()
    }

    fn state_dict(&self, parameters: Named<'_>) -> PyResult<BTreeMap<String, Tensor>> {
        let mut state = self.0.state_dict();
        state.extend(values(parameters)?);
        Ok(state.into_iter().map(|(name, value)| (name, Tensor::new(value.detach()))).collect())
    }

    fn load_state_dict(&self, py: Python<'_>, state: Named<'_>) -> PyResult<()> {
        let state = values(state)?;
        detach(py, || self.0.load_state_dict(&state)).map_err(raise)
    }

    fn save(&self, py: Python<'_>, parameters: Named<'_>, path: PathBuf) -> PyResult<()> {
        let mut state = self.0.state_dict();
        state.extend(values(parameters)?);
        let save = || {
            self.0.load_state_dict(&state)?;
            self.0.save_onnx(path)
        };
        reporting(py, || detach(py, save))
    }
}

fn tensors(objects: &[Bound<'_, Tensor>]) -> PyResult<Vec<faltung::Tensor>> {
    objects.iter().map(|own| own.get().value()).collect()
}

fn values(named: Named<'_>) -> PyResult<StateDict> {
    named.into_iter().map(|(name, tensor)| Ok((name, tensor.get().value()?))).collect()
}

fn describe(py: Python<'_>, port: &Port) -> PyResult<Description> {
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => size.into_py_any(py),
        Dim::Named(name) => name.into_py_any(py),
        _ => Ok(py.None()),
    };
    let shape = port.shape().map(|dims| dims.iter().map(size).collect()).transpose()?;
    Ok((port.name().to_owned(), port.element_type().to_owned(), shape))
}
