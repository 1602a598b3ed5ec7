//! NumPy's array interface.

use std::sync::Arc;

use faltung::{DType, Device, internal};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::{Foreign, Lender, Lent};
use crate::dtype::PyDType;
use crate::error::raise;
use crate::tensor::Tensor;

/// `array` is an `ndarray` of `dtype`, whose strides are whole elements.
#[pyfunction]
pub fn _from_array(array: &Bound<'_, PyAny>, dtype: &PyDType) -> PyResult<Tensor> {
    let (address, is_read_only): (usize, bool) =
        array.getattr("__array_interface__")?.get_item("data")?.extract()?;
    let strides: Vec<isize> = array.getattr("strides")?.extract()?;
    let foreign = Foreign {
        first: std::ptr::with_exposed_provenance(address),
        dtype: dtype.0,
        shape: array.getattr("shape")?.extract()?,
        strides: strides.iter().map(|bytes| bytes / dtype.0.size() as isize).collect(),
        lender: Arc::new(Lender { object: array.clone().unbind(), is_writable: !is_read_only }),
    };
    foreign.tensor()
}

pub fn to_array<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    let value = tensor.value()?;
    internal::trace::check_readable(&value).map_err(|error| raise(error.during("numpy")))?;
    if value.is_tracked() && faltung::is_grad_enabled() {
        return Err(PyValueError::new_err(
            "numpy: the tensor is tracked for gradients; use detach().numpy()",
        ));
    }
    if value.dtype() == DType::BF16 {
        return Err(PyTypeError::new_err("numpy: NumPy has no bfloat16; use float().numpy()"));
    }
    if value.device() != Device::cpu() {
        return Err(PyTypeError::new_err(format!(
            "numpy: the tensor is on {}; use cpu().numpy()",
            value.device()
        )));
    }
    let lent = Lent::of(tensor, &value);
    py.import("numpy")?.call_method1("asarray", (Memory { lent, is_writable: false },))
}

/// Gives the memory of `tensor`, which nothing else may hold, to a writable array.
pub(super) fn into_array(py: Python<'_>, tensor: faltung::Tensor) -> PyResult<Bound<'_, PyAny>> {
    let lent = Lent::new(internal::array(&tensor).clone());
    py.import("numpy")?.call_method1("asarray", (Memory { lent, is_writable: true },))
}

/// NumPy's letter for the kind of a dtype.
pub(super) fn kind(dtype: DType) -> char {
    match dtype {
        DType::Bool => 'b',
        DType::U8 => 'u',
        _ if dtype.is_float() => 'f',
        _ => 'i',
    }
}

/// The `base` object of a NumPy array that views a tensor's memory.
#[pyclass(module = "faltung", frozen)]
struct Memory {
    lent: Arc<Lent>,
    is_writable: bool,
}

#[pymethods]
impl Memory {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (array, interface) = (self.lent.loan.array(), PyDict::new(py));
        let kind = kind(array.dtype);
        let (order, size) =
            (if cfg!(target_endian = "big") { '>' } else { '<' }, array.dtype.size());
        let strides = array.layout.strides().iter().map(|stride| stride * size as isize);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", format!("{order}{kind}{size}"))?;
        interface.set_item("shape", PyTuple::new(py, array.shape())?)?;
        interface.set_item("strides", PyTuple::new(py, strides)?)?;
        interface
            .set_item("data", (self.lent.loan.first().expose_provenance(), !self.is_writable))?;
        Ok(interface)
    }
}
