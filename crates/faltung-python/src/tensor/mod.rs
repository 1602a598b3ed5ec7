//! The tensor class. Most of its methods come from the table.

mod grad_slot;

use std::sync::{Arc, OnceLock, PoisonError};

use faltung::DType;
use faltung_bindings::Variable;
pub use grad_slot::GradSlot;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyTuple};

use crate::dtype::{self, PyDType};
use crate::error::raise;
use crate::exchange::{self, dlpack};

/// An array of numbers, which may be tracked for gradients.
///
/// A method that ends in `_` works in place, and its write reaches the tensor's base and views.
#[pyclass(module = "faltung", frozen, weakref, subclass)]
pub struct Tensor {
    pub variable: Variable,
    slot: OnceLock<Arc<GradSlot>>,
}

impl Tensor {
    pub fn new(value: faltung::Tensor) -> Tensor {
        Tensor::of(Variable::new(value))
    }

    pub fn of(variable: Variable) -> Tensor {
        let tensor = Tensor { variable, slot: OnceLock::new() };
        tensor.register_leaf();
        tensor
    }

    /// Makes gradients go to this object's `grad` if it is a leaf, and otherwise stops that.
    pub fn register_leaf(&self) {
        match (self.variable.leaf(), self.slot.get()) {
            (Some(leaf), _) => self.slot().register(leaf),
            (None, Some(slot)) => slot.unregister(),
            (None, None) => {}
        }
    }

    pub fn slot(&self) -> &Arc<GradSlot> {
        self.slot.get_or_init(Arc::default)
    }

    pub fn value(&self) -> PyResult<faltung::Tensor> {
        self.variable.value().map_err(raise)
    }
}

#[pymethods]
impl Tensor {
    /// Makes NumPy leave `array + tensor` to this class.
    #[classattr]
    fn __array_priority__() -> i32 {
        1000
    }

    #[staticmethod]
    fn _from_bytes(bytes: &[u8], dtype: &PyDType, shape: Vec<usize>) -> PyResult<Tensor> {
        faltung::Tensor::from_bytes(bytes, dtype.0, shape).map(Tensor::new).map_err(raise)
    }

    fn _to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.value()?.to_bytes().map_err(raise)?))
    }

    /// As PyTorch's constructor: the memory of a tensor, or else sizes or data for `float32`.
    #[new]
    #[pyo3(signature = (*arguments, **keywords))]
    fn construct(
        arguments: &Bound<'_, PyTuple>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Tensor> {
        let data = match &Vec::from_iter(arguments)[..] {
            [one] if one.is_instance_of::<Tensor>() => one.clone(),
            _ => arguments.py().import("faltung._arrays")?.call_method(
                "FloatTensor",
                arguments,
                keywords,
            )?,
        };
        Ok(Tensor::of(data.cast::<Tensor>()?.get().variable.detach()))
    }

    /// The same memory, untracked. Setting it gives this tensor the memory of another.
    #[getter]
    fn data(&self) -> Tensor {
        Tensor::of(self.variable.detach())
    }

    #[setter]
    fn set_data(&self, data: &Tensor) -> PyResult<()> {
        self.variable.set_data(&data.variable).map_err(raise)?;
        self.register_leaf();
        Ok(())
    }

    /// Makes this tensor the same view as another, as `unsqueeze_` does.
    fn _become(&self, other: &Tensor) {
        self.variable.replace(&other.variable);
    }

    /// Whether PyTorch would have the elements in row-major order.
    fn _is_contiguous(&self) -> bool {
        self.variable.layout().is_contiguous()
    }

    fn _is_traced(&self) -> PyResult<bool> {
        Ok(faltung::internal::trace::is_traced(&self.value()?))
    }

    /// The elements as a read-only NumPy array, in the same memory.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        exchange::numpy::to_array(py, self)
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (numpy, arguments) = (py.import("numpy")?, (self.numpy(py)?, dtype));
        match copy {
            None => numpy.call_method1("asarray", arguments),
            Some(copy) => {
                numpy.call_method("array", arguments, Some(&[("copy", copy)].into_py_dict(py)?))
            }
        }
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<[u32; 2]>,
        dl_device: Option<[i32; 2]>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if stream.is_some_and(|stream| stream != -1)
            || dl_device.is_some_and(|device| device != dlpack::CPU)
        {
            return Err(PyBufferError::new_err(
                "__dlpack__: it exports only to the CPU, which has no streams",
            ));
        }
        dlpack::lend(py, self, max_version.is_some_and(|[major, _]| major >= 1), copy)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack::CPU.into()
    }

    /// The only element, as a Python number.
    fn item(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self.value()? {
            value if value.dtype().is_float() => {
                value.item::<f64>().map_err(raise)?.into_py_any(py)
            }
            value if value.dtype() == DType::Bool => {
                value.item::<bool>().map_err(raise)?.into_py_any(py)
            }
            value => value.item::<i64>().map_err(raise)?.into_py_any(py),
        }
    }

    /// The size of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.value()?.shape())
    }

    fn _strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.value()?.strides())
    }

    /// The number of dimensions.
    #[getter]
    fn ndim(&self) -> PyResult<usize> {
        Ok(self.value()?.rank())
    }

    /// The type of the elements.
    #[getter]
    fn dtype(&self, py: Python<'_>) -> PyResult<Py<PyDType>> {
        dtype::object(py, self.value()?.dtype())
    }

    /// The name of the device that holds the elements.
    #[getter]
    fn _device(&self) -> PyResult<String> {
        Ok(self.value()?.device().to_string())
    }

    /// Whether this is a leaf whose gradient is computed, or was computed from one.
    #[getter]
    fn requires_grad(&self) -> PyResult<bool> {
        Ok(self.value()?.is_tracked())
    }

    #[setter]
    fn set_requires_grad(this: &Bound<'_, Self>, requires_grad: bool) -> PyResult<()> {
        this.call_method1("requires_grad_", (requires_grad,)).map(drop)
    }

    /// The sum of the gradients that `backward` has found for this leaf.
    #[getter]
    pub fn grad(&self, py: Python<'_>) -> Option<Py<Tensor>> {
        self.slot()
            .grad
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .as_ref()
            .map(|grad| grad.clone_ref(py))
    }

    #[setter]
    fn set_grad(&self, grad: Option<Py<Tensor>>) -> PyResult<()> {
        if let (Some(new), own) =
            (grad.as_ref().map(|grad| grad.get().value()).transpose()?, self.value()?)
            && (new.shape(), new.dtype(), new.device()) != (own.shape(), own.dtype(), own.device())
        {
            return Err(PyValueError::new_err(format!(
                "the grad must be {:?} {} on {}, as the tensor is",
                own.shape(),
                own.dtype(),
                own.device()
            )));
        }
        let _old = std::mem::replace(
            &mut *self.slot().grad.lock().unwrap_or_else(PoisonError::into_inner),
            grad,
        );
        Ok(())
    }

    /// The name of the operation that computed this tensor, if that is tracked.
    #[getter]
    fn grad_fn(&self) -> PyResult<Option<&'static str>> {
        Ok(self.value()?.grad_fn())
    }

    /// Whether no tracked operation computed this tensor.
    #[getter]
    fn is_leaf(&self) -> PyResult<bool> {
        Ok(self.grad_fn()?.is_none())
    }

    /// The graph that leads to this tensor, in Graphviz's language.
    fn to_graphviz(&self) -> PyResult<String> {
        Ok(self.value()?.to_graphviz())
    }

    fn __len__(&self) -> PyResult<usize> {
        let first = self.value()?.shape().first().copied();
        first.ok_or_else(|| PyTypeError::new_err("a tensor without dimensions has no length"))
    }

    fn __bool__(&self) -> PyResult<bool> {
        self.value()?.item().map_err(|error| raise(error.during("bool")))
    }

    fn __float__(&self) -> PyResult<f64> {
        self.value()?.item().map_err(|error| raise(error.during("float")))
    }

    fn __int__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.get_type::<pyo3::types::PyInt>().call1((self.item(py)?,))
    }

    fn __hash__(&self) -> usize {
        std::ptr::from_ref(self).addr() >> 4
    }

    fn __repr__(&self) -> PyResult<String> {
        Ok(format!("{:?}", self.value()?))
    }
}
