//! `faltung._native`: the table of operations, as Python functions and methods.

mod autograd;
mod convert;
mod dtype;
mod error;
mod exchange;
mod files;
mod fork;
mod function;
mod generator;
mod onnx;
mod optim;
mod profile;
mod signature;
mod tensor;
mod torch;

use std::num::NonZero;

use faltung_bindings::{Place, operations};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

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
fn _replace_grad_enabled(enabled: bool) -> bool {
    let before = faltung::is_grad_enabled();
    faltung::set_grad_enabled(enabled);
    before
}

/// Makes all convolutions of the process plain sums of products, or takes that back.
#[pyfunction]
fn set_direct_conv(direct: bool) {
    faltung::set_direct_conv(direct);
}

#[pyfunction]
fn _is_direct_conv() -> bool {
    faltung::internal::is_direct_conv()
}

/// Whether a checkpoint's function is running for the second time.
#[pyfunction]
fn _is_replaying() -> bool {
    faltung::internal::is_replaying()
}

#[pyfunction]
fn _replace_direct_conv(enabled: bool) -> bool {
    faltung::internal::replace_direct_conv(enabled)
}

/// Returns the memory of dropped tensors to the system, without waiting for two idle seconds.
#[pyfunction]
fn empty_cache() {
    faltung::empty_cache();
}

#[pymodule]
#[pyo3(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Tensor>()?;
    module.add_class::<generator::Generator>()?;
    module.add_class::<profile::Profiler>()?;
    dtype::add_all(module)?;
    module.add_function(wrap_pyfunction!(set_num_threads, module)?)?;
    module.add_function(wrap_pyfunction!(get_num_threads, module)?)?;
    module.add_function(wrap_pyfunction!(manual_seed, module)?)?;
    module.add_function(wrap_pyfunction!(is_grad_enabled, module)?)?;
    module.add_function(wrap_pyfunction!(set_direct_conv, module)?)?;
    module.add_function(wrap_pyfunction!(empty_cache, module)?)?;

    // `setattr` keeps these out of `__all__`.
    let [functional, grad, fft] = [(); 3].map(|()| PyDict::new(py));
    module.setattr(
        "_modules",
        [("nn.functional", &functional), ("nn.grad", &grad), ("fft", &fft)].into_py_dict(py)?,
    )?;
    module.setattr("_OptimizerState", py.get_type::<optim::State>())?;
    module.setattr("_Graph", py.get_type::<onnx::Graph>())?;
    module.setattr("_Session", py.get_type::<onnx::Session>())?;
    module.setattr("_Builder", py.get_type::<torch::Builder>())?;
    module.setattr("_Slot", py.get_type::<torch::Slot>())?;
    module.setattr("_Program", py.get_type::<torch::Program>())?;
    module.setattr("_Tape", py.get_type::<torch::Tape>())?;
    module.setattr("_Indexed", convert::indexed(py)?)?;
    for function in [
        wrap_pyfunction!(_replace_grad_enabled, module)?,
        wrap_pyfunction!(_is_direct_conv, module)?,
        wrap_pyfunction!(_is_replaying, module)?,
        wrap_pyfunction!(_replace_direct_conv, module)?,
        wrap_pyfunction!(files::save, module)?,
        wrap_pyfunction!(files::_save_bytes, module)?,
        wrap_pyfunction!(files::load, module)?,
        wrap_pyfunction!(autograd::_grad, module)?,
        wrap_pyfunction!(autograd::_backward, module)?,
        wrap_pyfunction!(autograd::_custom, module)?,
        wrap_pyfunction!(autograd::_add_hook, module)?,
        wrap_pyfunction!(autograd::_checkpoint, module)?,
        wrap_pyfunction!(exchange::dlpack::_from_capsule, module)?,
        wrap_pyfunction!(exchange::numpy::_from_array, module)?,
        wrap_pyfunction!(torch::_convolve, module)?,
        wrap_pyfunction!(torch::_use_torch_threads, module)?,
    ] {
        module.setattr(function.getattr("__name__")?.str()?, &function)?;
    }

    // Fill every `PyOnceLock` on import. A forked child would wait forever for one that another
    // thread was filling at the time of the fork.
    function::method_type(py)?;
    let class = py.get_type::<Tensor>();
    for operation in operations() {
        for &place in operation.places {
            let function = Function::new(operation, place);
            match place {
                Place::Top => module.add(operation.name, function)?,
                Place::Method => class.setattr(operation.name, function)?,
                Place::Functional => functional.set_item(operation.name, function)?,
                Place::Grad => grad.set_item(operation.name, function)?,
                Place::Fft => fft.set_item(operation.name, function)?,
            }
        }
    }
    function::add_operators(&class)
}
