//! The native functions behind `faltung.autograd`.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use faltung::autograd::{self, Backward, Upstream};
use faltung::internal::headroom;
use faltung::{Error, ErrorKind};
use pyo3::prelude::*;

use crate::error::raise;
use crate::fork::{attach, detach};
use crate::tensor::{GradSlot, Tensor};

type Objects<'py> = Vec<Bound<'py, Tensor>>;

thread_local! {
    /// The exception that a Python callback raised. It waits here while a faltung error passes up
    /// through the Rust code, and is then raised again.
    static PENDING: Cell<Option<PyErr>> = const { Cell::new(None) };
}

fn call_back<R>(call: impl for<'py> FnOnce(Python<'py>) -> PyResult<R>) -> faltung::Result<R> {
    attach(call).map_err(|exception| {
        let error = Error::new(ErrorKind::Autograd, exception.to_string());
        PENDING.set(Some(exception));
        error
    })
}

fn reraise(error: Error) -> PyErr {
    PENDING.take().unwrap_or_else(|| raise(error))
}

fn values(objects: &Objects<'_>) -> PyResult<Vec<faltung::Tensor>> {
    objects.iter().map(|object| object.get().value()).collect()
}

fn objects(tensors: &[faltung::Tensor]) -> Vec<Tensor> {
    tensors.iter().cloned().map(Tensor::new).collect()
}

fn options(upstream: &Objects<'_>, retain_graph: bool, create_graph: bool) -> PyResult<Backward> {
    Ok(values(upstream)?.into_iter().fold(
        Backward::new().retain_graph(retain_graph).create_graph(create_graph),
        Backward::upstream,
    ))
}

#[pyfunction]
pub fn _grad(
    py: Python<'_>,
    outputs: Objects<'_>,
    inputs: Objects<'_>,
    upstream: Objects<'_>,
    retain_graph: bool,
    create_graph: bool,
) -> PyResult<Vec<Option<Tensor>>> {
    let (outputs, inputs, options) =
        (values(&outputs)?, values(&inputs)?, options(&upstream, retain_graph, create_graph)?);
    let gradients = detach(py, || {
        autograd::grad_with(&Vec::from_iter(&outputs), &Vec::from_iter(&inputs), options)
    });
    Ok(gradients.map_err(reraise)?.into_iter().map(|gradient| gradient.map(Tensor::new)).collect())
}

#[pyfunction]
pub fn _backward(
    py: Python<'_>,
    output: &Tensor,
    upstream: Objects<'_>,
    retain_graph: bool,
    create_graph: bool,
) -> PyResult<()> {
    let (output, options, mut found) =
        (output.value()?, options(&upstream, retain_graph, create_graph)?, Vec::new());
    let keep = |leaf, gradient| {
        let slot = GradSlot::of(leaf);
        found.try_reserve(1).map_err(headroom::exhausted)?;
        found.extend(slot.map(|slot| (slot, gradient)));
        Ok(())
    };
    detach(py, || output.backward_each(options, keep)).map_err(reraise)?;
    found.into_iter().try_for_each(|(slot, gradient)| slot.add(py, gradient))
}

#[pyfunction]
pub fn _custom(
    name: &str,
    inputs: Objects<'_>,
    outputs: Objects<'_>,
    saved: Objects<'_>,
    backward: Py<PyAny>,
) -> PyResult<Vec<Tensor>> {
    let [inputs, outputs, saved] = [values(&inputs)?, values(&outputs)?, values(&saved)?];
    let backward = move |upstream: Upstream<'_>| {
        call_back(|py| {
            let results = backward.bind(py).call1((
                objects(upstream.gradients),
                objects(upstream.saved),
                upstream.needed,
            ))?;
            let results: Vec<Option<Bound<'_, Tensor>>> = results.extract()?;
            results.into_iter().map(|own| own.map(|own| own.get().value()).transpose()).collect()
        })
    };
    let [inputs, outputs, saved] = [&inputs, &outputs, &saved].map(Vec::from_iter);
    Ok(objects(
        &autograd::custom(interned(name), &inputs, &outputs, &saved, backward).map_err(raise)?,
    ))
}

/// Has each backward pass call `hook` with the gradient of `tensor`, and go on with its result.
#[pyfunction]
pub fn _add_hook(tensor: &Tensor, hook: Py<PyAny>) -> PyResult<()> {
    let hook = move |gradient| {
        call_back(|py| {
            hook.bind(py).call1((Tensor::new(gradient),))?.cast::<Tensor>()?.get().value()
        })
    };
    faltung::internal::add_hook(&tensor.value()?, hook)
        .map_err(|error| raise(error.during("register_hook")))
}

/// A static copy of a `Function` subclass's name. Each distinct name is leaked once.
fn interned(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let name = names.get(name).copied().unwrap_or_else(|| name.to_owned().leak());
    names.insert(name);
    name
}

/// Runs `function` under a checkpoint. Its result may be any object, so the Python caller captures
/// that itself.
#[pyfunction]
pub fn _checkpoint(inputs: Objects<'_>, function: Py<PyAny>) -> PyResult<()> {
    let function = move |inputs: &[faltung::Tensor]| {
        call_back(|py| function.call1(py, (objects(inputs),)).map(|_| Vec::new()))
    };
    autograd::checkpoint(&Vec::from_iter(&values(&inputs)?), function).map(drop).map_err(reraise)
}
