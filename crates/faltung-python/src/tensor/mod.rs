//! The tensor class. Most of its methods come from the table.

mod grad_slot;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use faltung::DType;
pub use grad_slot::GradSlot;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyTuple};

use crate::aliases::Aliases;
use crate::dtype::{self, PyDType};
use crate::error::raise;
use crate::exchange::{self, dlpack};

/// An array of numbers, which may be tracked for gradients.
///
/// A method that ends in `_` replaces the value behind this one object. Where PyTorch would also
/// change another live view, it raises instead.
#[pyclass(module = "faltung", frozen, weakref)]
pub struct Tensor {
    value: Mutex<faltung::Tensor>,
    aliases: Aliases,
    slot: OnceLock<Arc<GradSlot>>,
}

impl Tensor {
    pub fn new(value: faltung::Tensor) -> Tensor {
        Tensor::with_aliases(Aliases::default(), value)
    }

    pub fn with_aliases(aliases: Aliases, value: faltung::Tensor) -> Tensor {
        let tensor = Tensor { value: Mutex::new(value), aliases, slot: OnceLock::new() };
        tensor.register_leaf();
        tensor
    }

    /// Wraps the result of an operation that allocates in PyTorch. If the value still borrows a
    /// foreign array's memory, it is copied, so that later writes to that array do not change it.
    pub fn unshared(value: faltung::Tensor) -> PyResult<Tensor> {
        let is_borrowed = faltung::internal::array(&value).buffer.is_borrowed();
        Ok(Tensor::new(if is_borrowed { value.deep_clone().map_err(raise)? } else { value }))
    }

    pub fn aliases(&self) -> &Aliases {
        &self.aliases
    }

    /// If the value is a leaf, makes its gradients go to this object's `grad`.
    pub fn register_leaf(&self) {
        let leaf = self.lock().leaf();
        leaf.inspect(|&leaf| self.slot().register(leaf));
    }

    fn slot(&self) -> &Arc<GradSlot> {
        self.slot.get_or_init(Arc::default)
    }

    /// Wraps the result of a view operation on this tensor. It counts as an alias of this tensor if
    /// it shares the memory, or if `always` says that PyTorch gives a view even where faltung
    /// copies.
    pub fn view(&self, value: faltung::Tensor, always: bool) -> Tensor {
        let is_view = always || value.shares_memory(&self.lock());
        match is_view {
            true => Tensor::with_aliases(self.aliases.clone(), value),
            false => Tensor::new(value),
        }
    }

    pub fn value(&self) -> faltung::Tensor {
        self.lock().clone()
    }

    /// Locks the value. Never wait for the GIL while holding this lock, or threads could deadlock.
    pub fn lock(&self) -> MutexGuard<'_, faltung::Tensor> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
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
        Ok(PyBytes::new(py, &self.value().to_bytes().map_err(raise)?))
    }

    fn _check_no_aliases(&self, py: Python<'_>, operation: &str) -> PyResult<()> {
        self.aliases.check_no_aliases(py, operation)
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
        match self.value() {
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
        PyTuple::new(py, self.value().shape())
    }

    fn _strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.value().strides())
    }

    /// The number of dimensions.
    #[getter]
    fn ndim(&self) -> usize {
        self.lock().rank()
    }

    /// The type of the elements.
    #[getter]
    fn dtype(&self, py: Python<'_>) -> PyResult<Py<PyDType>> {
        dtype::object(py, self.value().dtype())
    }

    /// The name of the device that holds the elements.
    #[getter]
    fn device(&self) -> String {
        self.lock().device().to_string()
    }

    /// Whether this is a leaf whose gradient is computed, or was computed from one.
    #[getter]
    fn requires_grad(&self) -> bool {
        self.lock().is_tracked()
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
        if let (Some(new), own) = (grad.as_ref().map(|grad| grad.get().value()), self.value())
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
    fn grad_fn(&self) -> Option<&'static str> {
        self.lock().grad_fn()
    }

    /// Whether no tracked operation computed this tensor.
    #[getter]
    fn is_leaf(&self) -> bool {
        self.grad_fn().is_none()
    }

    /// The graph that leads to this tensor, in Graphviz's language.
    fn to_graphviz(&self) -> String {
        self.value().to_graphviz()
    }

    fn __len__(&self) -> PyResult<usize> {
        let first = self.lock().shape().first().copied();
        first.ok_or_else(|| PyTypeError::new_err("a tensor without dimensions has no length"))
    }

    fn __bool__(&self) -> PyResult<bool> {
        self.value().item().map_err(|error| raise(error.during("bool")))
    }

    fn __float__(&self) -> PyResult<f64> {
        self.value().item().map_err(|error| raise(error.during("float")))
    }

    fn __int__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.get_type::<pyo3::types::PyInt>().call1((self.item(py)?,))
    }

    fn __hash__(&self) -> usize {
        std::ptr::from_ref(self).addr() >> 4
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.value())
    }
}
