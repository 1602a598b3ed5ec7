//! Between Python's objects and the values of the table of operations.

use faltung::DType;
use faltung_bindings::{Outcome, Value};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyRange, PyString, PyTuple};

use crate::dtype::PyDType;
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
        Value::Tensor(tensor.get().value()?)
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
    } else if let Some(dtype) = builtin_dtype(object) {
        Value::DType(dtype)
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

/// The dtype that one of Python's types of numbers stands for.
fn builtin_dtype(object: &Bound<'_, PyAny>) -> Option<DType> {
    let py = object.py();
    let types = [py.get_type::<PyBool>(), py.get_type::<PyInt>(), py.get_type::<PyFloat>()];
    let mut pairs = types.into_iter().zip([DType::Bool, DType::I64, DType::F64]);
    pairs.find(|(own, _)| own.is(object)).map(|(_, dtype)| dtype)
}

/// Converts what an operation gave to a Python object. `first` is its first argument.
pub fn to_object(
    py: Python<'_>,
    outcome: Outcome,
    first: Option<&Bound<'_, PyAny>>,
) -> PyResult<Py<PyAny>> {
    match outcome {
        Outcome::First => first.into_py_any(py),
        Outcome::Variable(variable) => Tensor::of(variable).into_py_any(py),
        Outcome::Indexed(values, indices) => {
            Ok(indexed(py)?.call1((Tensor::of(values), Tensor::of(indices)))?.unbind())
        }
        Outcome::List(items) => {
            let items = items.into_iter().map(|item| to_object(py, item, first));
            PyTuple::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_py_any(py)
        }
        Outcome::Plain(Value::Text(text)) => text.into_py_any(py),
        Outcome::Plain(_) => Ok(py.None()),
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
