//! Between Python's objects and the values of the table of operations.

use faltung_bindings::Value;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyRange, PyString, PyTuple};

use crate::dtype::{self, PyDType};
use crate::generator::Generator;
use crate::tensor::Tensor;

/// The deepest nesting of lists in an argument. The limit also stops at a list that contains
/// itself.
const MAX_DEPTH: usize = 4;

/// The value of an argument, or `None` if no parameter takes such an object.
pub fn to_value(object: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    nested_value(object, 0)
}

fn nested_value(object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Option<Value>> {
    let is_list = || {
        object.is_instance_of::<PyTuple>()
            || object.is_instance_of::<PyList>()
            || object.is_instance_of::<PyRange>()
    };
    Ok(Some(if let Ok(tensor) = object.cast::<Tensor>() {
        Value::Tensor(tensor.get().value())
    } else if object.is_none() {
        Value::None
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Value::Bool(flag.is_true())
    } else if object.is_instance_of::<PyInt>() {
        Value::Int(object.extract().map_err(|_| {
            PyValueError::new_err(format!("the integer {object} overflows 64 bits"))
        })?)
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Value::Float(number.value())
    } else if let Ok(dtype) = object.cast::<PyDType>() {
        Value::DType(dtype.get().0)
    } else if let Ok(generator) = object.cast::<Generator>() {
        Value::Generator(generator.get().0.clone())
    } else if object.is_instance_of::<PyString>() {
        Value::Text(object.extract()?)
    } else if depth == MAX_DEPTH {
        return Ok(None);
    } else if is_list() {
        let items = object.try_iter()?.map(|item| nested_value(&item?, depth + 1));
        return Ok(items.collect::<PyResult<Option<_>>>()?.map(Value::List));
    } else if object.is_instance(&object.py().import("numpy")?.getattr("generic")?)? {
        return nested_value(&object.call_method0("item")?, depth + 1);
    } else {
        return Ok(None);
    }))
}

/// Converts a result to a Python object. `wrap` makes the object for each tensor in it.
pub fn to_object(
    py: Python<'_>,
    value: Value,
    wrap: &dyn Fn(faltung::Tensor) -> PyResult<Tensor>,
) -> PyResult<Py<PyAny>> {
    match value {
        Value::None => Ok(py.None()),
        Value::Bool(value) => value.into_py_any(py),
        Value::Int(value) => value.into_py_any(py),
        Value::Float(value) => value.into_py_any(py),
        Value::Text(text) => text.into_py_any(py),
        Value::Generator(generator) => Generator(generator).into_py_any(py),
        Value::Indexed(values, indices) => {
            Ok(indexed(py)?.call1((wrap(values)?, wrap(indices)?))?.unbind())
        }
        Value::Tensor(tensor) | Value::Updated(tensor, _) => wrap(tensor)?.into_py_any(py),
        Value::DType(dtype) => dtype::object(py, dtype)?.into_py_any(py),
        Value::List(items) => {
            let items = items.into_iter().map(|item| to_object(py, item, wrap));
            PyTuple::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_py_any(py)
        }
    }
}

/// The named tuple of values and their indices.
pub fn indexed(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let make = || {
        let class = py
            .import("collections")?
            .call_method1("namedtuple", ("_Indexed", ["values", "indices"]))?;
        class.setattr("__module__", "faltung._native")?;
        PyResult::Ok(class.unbind())
    };
    Ok(CLASS.get_or_try_init(py, make)?.bind(py))
}
