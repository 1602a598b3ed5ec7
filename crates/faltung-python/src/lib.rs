//! `faltung._native`: the table of operations, as Python functions and methods.

mod convert;
mod dtype;
mod function;
mod signature;
mod tensor;

use std::num::NonZero;

use faltung::autograd::{self, Backward};
use faltung_bindings::{Place, operations};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert::raise;
use crate::function::Function;
use crate::tensor::Tensor;

/// Sets the most threads that one operation uses.
#[pyfunction]
fn set_num_threads(threads: NonZero<usize>) {
    faltung::set_num_threads(threads.get());
}

/// The most threads that one operation uses.
#[pyfunction]
fn get_num_threads() -> usize {
    faltung::num_threads()
}

/// Seeds the random numbers of this thread.
#[pyfunction]
fn manual_seed(seed: i128) {
    faltung::manual_seed(seed as u64);
}

/// Whether operations on this thread record what gradients need.
#[pyfunction]
fn is_grad_enabled() -> bool {
    faltung::is_grad_enabled()
}

#[pyfunction]
fn _set_grad_enabled(enabled: bool) {
    faltung::set_grad_enabled(enabled);
}

#[pyfunction]
fn _grad(
    py: Python<'_>,
    outputs: Vec<Bound<'_, Tensor>>,
    inputs: Vec<Bound<'_, Tensor>>,
    upstream: Vec<Bound<'_, Tensor>>,
    retain_graph: bool,
    create_graph: bool,
) -> PyResult<Vec<Option<Tensor>>> {
    let [outputs, inputs, upstream] = [outputs, inputs, upstream]
        .map(|all| Vec::from_iter(all.iter().map(|tensor| tensor.get().value())));
    let options = Backward::new().retain_graph(retain_graph).create_graph(create_graph);
    let options = upstream.into_iter().fold(options, Backward::upstream);
    let gradients = py.detach(|| {
        autograd::grad_with(&Vec::from_iter(&outputs), &Vec::from_iter(&inputs), options)
    });
    Ok(gradients.map_err(raise)?.into_iter().map(|gradient| gradient.map(Tensor::new)).collect())
}

#[pymodule]
#[pyo3(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Tensor>()?;
    dtype::add_all(module)?;
    module.add_function(wrap_pyfunction!(set_num_threads, module)?)?;
    module.add_function(wrap_pyfunction!(get_num_threads, module)?)?;
    module.add_function(wrap_pyfunction!(manual_seed, module)?)?;
    module.add_function(wrap_pyfunction!(is_grad_enabled, module)?)?;

    // `setattr` keeps these out of `__all__`.
    let functional = PyDict::new(py);
    module.setattr("_functional", &functional)?;
    module.setattr("_set_grad_enabled", wrap_pyfunction!(_set_grad_enabled, module)?)?;
    module.setattr("_grad", wrap_pyfunction!(_grad, module)?)?;

    let class = py.get_type::<Tensor>();
    for operation in operations() {
        for &place in operation.places {
            let function = Function::new(operation, place);
            match place {
                Place::Top => module.add(operation.name, function)?,
                Place::Method => class.setattr(operation.name, function)?,
                Place::Functional => functional.set_item(operation.name, function)?,
            }
        }
    }
    function::add_operators(&class)
}
