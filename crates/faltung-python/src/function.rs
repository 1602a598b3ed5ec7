//! A row of the table as a Python callable.

use faltung::ErrorKind;
use faltung_bindings::{Operation, Outcome, Place, Type, Value, operations};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple, PyType};
use smallvec::SmallVec;

use crate::convert::{to_object, to_value};
use crate::error::{raise, reporting};
use crate::signature;
use crate::tensor::Tensor;

/// Operations on fewer elements keep the GIL, since they end before another thread could make use
/// of it.
const SMALL: usize = 1024;

#[pyclass(module = "faltung", frozen)]
pub struct Function {
    operation: &'static Operation,
    place: Place,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Plain,
    /// It answers `NotImplemented` to an operand that is not a tensor or a number.
    Operator,
    /// An operator whose tensor is the right operand.
    Reflected,
}

impl Function {
    pub fn new(operation: &'static Operation, place: Place) -> Function {
        Function { operation, place, role: Role::Plain }
    }

    pub fn operation(&self) -> &'static Operation {
        self.operation
    }

    fn is_binary_operator(&self) -> bool {
        self.role != Role::Plain && self.operation.parameters.len() > 1
    }

    /// The object for each parameter, or `None` where the call leaves it out.
    fn bind<'py>(
        &self,
        positional: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Option<Bound<'py, PyAny>>>> {
        let Operation { name, parameters, .. } = self.operation;
        let mut objects: Vec<_> = positional.iter().map(Some).collect();
        if let Some(first) =
            parameters.iter().position(|parameter| matches!(parameter.takes, Type::Variadic(_)))
            && objects.len() > first + 1
        {
            objects.truncate(first);
            objects.push(Some(positional.get_slice(first, positional.len()).into_any()));
        }
        if objects.len() > parameters.len() {
            let (most, given) = (parameters.len(), objects.len());
            return Err(PyTypeError::new_err(format!(
                "{name}: it takes at most {most} arguments, but got {given}"
            )));
        }
        objects.resize(parameters.len(), None);
        for (keyword, object) in keywords.into_iter().flatten() {
            // PyTorch takes NumPy's names for these too.
            let keyword = match keyword.extract()? {
                "axis" => "dim",
                "keepdims" => "keepdim",
                other => other,
            };
            let fault = match parameters.iter().position(|parameter| parameter.name == keyword) {
                Some(index) if objects[index].replace(object).is_none() => continue,
                Some(_) => format!("{keyword} is given twice"),
                None => format!("it has no parameter {keyword}"),
            };
            return Err(PyTypeError::new_err(format!("{name}: {fault}")));
        }
        if self.role == Role::Reflected {
            objects.swap(0, 1);
        }
        Ok(objects)
    }

    fn values(&self, objects: &[Option<Bound<'_, PyAny>>]) -> PyResult<Vec<Value>> {
        let mut values = Vec::with_capacity(objects.len());
        for (parameter, object) in self.operation.parameters.iter().zip(objects) {
            let fault = |fault: String| {
                PyTypeError::new_err(format!("{}: {} {fault}", self.operation.name, parameter.name))
            };
            values.push(match (object, parameter.default) {
                (Some(object), _) => to_value(object)?.ok_or_else(|| {
                    let (wanted, given) = (parameter.takes, object.get_type());
                    let converts =
                        wanted.has_tensors() && object.hasattr("__dlpack__").unwrap_or(false);
                    let hint = if converts { "; faltung.from_dlpack converts it" } else { "" };
                    fault(format!("must be {wanted}, but its type is {given}{hint}"))
                })?,
                (None, Some(default)) => default(),
                (None, None) => return Err(fault("is missing".into())),
            });
            if !parameter.takes.has_tensors() {
                values.last_mut().into_iter().for_each(Value::unwrap_scalars);
            }
        }
        Ok(values)
    }
}

#[pymethods]
impl Function {
    #[pyo3(signature = (*positional, **keywords))]
    fn __call__(
        &self,
        positional: &Bound<'_, PyTuple>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Py<PyAny>> {
        let (py, operation) = (positional.py(), self.operation);
        let objects = self.bind(positional, keywords)?;
        let is_operand = |value: &Value| {
            matches!(value, Value::Tensor(_) | Value::Bool(_) | Value::Int(_) | Value::Float(_))
        };
        let values = match self.values(&objects) {
            Ok(values) if self.role == Role::Plain || values.iter().take(2).all(is_operand) => {
                values
            }
            Err(error) if self.role == Role::Plain || !error.is_instance_of::<PyTypeError>(py) => {
                return Err(error);
            }
            // Raise for a NumPy array. After `NotImplemented`, NumPy would apply the operator to
            // each of its elements.
            Err(error) if positional.iter().any(|object| is_array(&object)) => return Err(error),
            _ => return Ok(py.NotImplemented()),
        };
        let is_small = matches!(values.first(), Some(Value::Tensor(_)))
            && values.iter().map(elements).sum::<usize>() < SMALL;
        let tensors = objects.iter().map(|own| Some(own.as_ref()?.cast::<Tensor>().ok()?.get()));
        let variables =
            SmallVec::<[_; 8]>::from_iter(tensors.clone().map(|own| Some(&own?.variable)));
        let outcome = run(py, is_small, || operation.apply(values, &variables))?;
        if matches!(outcome, Outcome::First) {
            tensors.take(1).flatten().for_each(Tensor::register_leaf);
        }
        to_object(py, outcome, objects.first().and_then(Option::as_ref))
    }

    fn __get__<'py>(
        this: Bound<'py, Self>,
        object: Bound<'py, PyAny>,
        _class: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if this.get().place != Place::Method || object.is_none() {
            return Ok(this.into_any());
        }
        method_type(this.py())?.call1((this, object))
    }

    #[getter]
    fn __name__(&self) -> &'static str {
        self.operation.name
    }

    #[getter]
    fn __doc__(&self) -> String {
        self.operation.doc.lines().map(str::trim).collect::<Vec<_>>().join(" ")
    }

    #[getter]
    fn __text_signature__(&self) -> String {
        match self.is_binary_operator() {
            true => "(self, other, /)".into(),
            false => signature::plain(self.operation, self.place),
        }
    }

    /// The signature with its types, for the stubs.
    #[getter]
    fn _annotated(&self) -> String {
        match self.is_binary_operator() {
            true => "(self, other: Tensor | builtins.float, /) -> Tensor".into(),
            false => signature::annotated(self.operation, self.place),
        }
    }

    /// It is pickled by its name in its namespace.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (String,))> {
        let namespace = match self.place {
            Place::Top => "faltung:",
            Place::Method => "faltung:Tensor.",
            Place::Functional => "faltung.nn.functional:",
            Place::Grad => "faltung.nn.grad:",
            Place::Fft => "faltung.fft:",
        };
        let resolve = py.import("pkgutil")?.getattr("resolve_name")?;
        Ok((resolve, (format!("{namespace}{}", self.operation.name),)))
    }

    fn __repr__(&self) -> String {
        format!("<faltung function {}>", self.operation.name)
    }
}

pub fn method_type(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static METHOD_TYPE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    METHOD_TYPE.import(py, "types", "MethodType")
}

/// Runs `work`, with the GIL released unless it `is_small`.
fn run<T: Send>(
    py: Python<'_>,
    is_small: bool,
    work: impl FnOnce() -> faltung::Result<T> + Send,
) -> PyResult<T> {
    reporting(py, || if is_small { work() } else { crate::fork::detach(py, work) })
}

fn is_array(object: &Bound<'_, PyAny>) -> bool {
    object.hasattr("__array_interface__").unwrap_or(false)
}

fn elements(value: &Value) -> usize {
    match value {
        Value::Tensor(tensor) => tensor.numel().min(SMALL),
        Value::List(items) => items.iter().map(elements).sum(),
        _ => 0,
    }
}

/// Adds Python's operator methods to the class, each from the operation of that name.
pub fn add_operators(class: &Bound<'_, PyType>) -> PyResult<()> {
    let add = |dunder: String, name: &str, role: Role| match operations()
        .find(|operation| operation.name == name)
    {
        Some(operation) => {
            class.setattr(dunder, Function { operation, place: Place::Method, role })
        }
        None => Err(raise(faltung::Error::new(
            ErrorKind::Unsupported,
            format!("no operation is called {name}"),
        ))),
    };
    for (dunder, name) in [("add", "add"), ("sub", "sub"), ("mul", "mul"), ("truediv", "div")] {
        add(format!("__{dunder}__"), name, Role::Operator)?;
        add(format!("__r{dunder}__"), name, Role::Reflected)?;
        add(format!("__i{dunder}__"), &format!("{name}_"), Role::Operator)?;
    }
    for (dunder, name) in [
        ("pow", "pow"),
        ("mod", "remainder"),
        ("floordiv", "floor_divide"),
        ("and", "bitwise_and"),
        ("or", "bitwise_or"),
        ("xor", "bitwise_xor"),
        ("lshift", "bitwise_left_shift"),
        ("rshift", "bitwise_right_shift"),
    ] {
        add(format!("__{dunder}__"), name, Role::Operator)?;
        add(format!("__r{dunder}__"), name, Role::Reflected)?;
    }
    for name in ["eq", "ne", "lt", "le", "gt", "ge", "matmul", "neg", "abs"] {
        add(format!("__{name}__"), name, Role::Operator)?;
    }
    add("__invert__".into(), "bitwise_not", Role::Operator)?;
    Ok(())
}
