//! Runs a compiled part of a graph on PyTorch's tensors, forward and backward.

use faltung::autograd::{Backward, grad_with};
use faltung::{Device, Result, Tensor, internal};
use faltung_core::{Array, Layout};
use faltung_graph::torch::Compiled;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};

use super::threads;
use crate::exchange::dlpack;

type Object<'py> = Bound<'py, PyAny>;
/// The dimensions of a tensor from the outermost in memory to the innermost.
type Order = Vec<isize>;

#[pyclass(module = "faltung._native", name = "_Program", frozen)]
pub struct Program {
    compiled: Compiled,
    input_orders: Vec<Order>,
    output_orders: Vec<Order>,
}

/// The autograd graph of one run.
#[pyclass(module = "faltung._native", name = "_Tape", frozen)]
pub struct Tape {
    /// The inputs that need gradients, without their data.
    leaves: Vec<(Tensor, Order)>,
    /// The outputs, without their data.
    outputs: Vec<Tensor>,
    /// For each input, whether the backward pass reads it.
    #[pyo3(get)]
    reads: Vec<bool>,
}

/// A view of the tensor in a DLPack capsule. No operation writes to such borrowed memory.
pub fn borrow(capsule: &Object<'_>) -> PyResult<Tensor> {
    Ok(internal::tensor(dlpack::consume(capsule)?.array()?, Device::cpu()))
}

/// The elements in this order, in memory that nothing else has, so that PyTorch may write there.
fn arrange(tensor: Tensor, order: &[isize]) -> Result<Array> {
    let (shape, permuted) = (tensor.shape().to_vec(), tensor.detach().permute(order)?);
    drop(tensor);
    let dense = permuted.contiguous()?;
    drop(permuted);
    let array = internal::array(&internal::owned(dense)?).clone();
    // PyTorch looks at the strides of dimensions of size 1 too.
    let (mut strides, mut stride) = (vec![0; shape.len()], 1);
    for &dim in order.iter().rev() {
        strides[dim as usize] = stride;
        stride *= shape[dim as usize];
    }
    let offset = array.layout.offset();
    Ok(array.view(Layout::strided(&shape, &strides, offset, offset + stride)?))
}

impl Program {
    pub fn new(compiled: Compiled, [input_orders, output_orders]: [Vec<Order>; 2]) -> Program {
        Program { compiled, input_orders, output_orders }
    }

    fn compute(&self, inputs: &[Tensor], tracked: &[bool]) -> Result<(Vec<Array>, Tape)> {
        let (mut own, mut leaves) = (inputs.to_vec(), Vec::new());
        for (index, _) in tracked.iter().enumerate().filter(|(_, is_tracked)| **is_tracked) {
            own[index] = own[index].requires_grad()?;
            leaves.push((internal::without_data(&own[index])?, self.input_orders[index].clone()));
        }
        let results = internal::with_grad_enabled(!leaves.is_empty(), || self.compiled.run(own))?;
        let mut tape = Tape { leaves, outputs: Vec::new(), reads: Vec::new() };
        if !tracked.is_empty() {
            tape.outputs = results.iter().map(internal::without_data).collect::<Result<_>>()?;
        }
        let arrays = results.into_iter().zip(&self.output_orders);
        let arrays = arrays.map(|(result, order)| arrange(result, order)).collect::<Result<_>>()?;
        tape.reads = inputs.iter().map(internal::is_shared).collect();
        Ok((arrays, tape))
    }
}

#[pymethods]
impl Program {
    /// The outputs' capsules, for inputs that are capsules or numbers. `tracked` says which inputs
    /// need gradients, and is empty if none does.
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Object<'py>>,
        tracked: Vec<bool>,
        threads: usize,
    ) -> PyResult<(Vec<Object<'py>>, Tape)> {
        let input = |object: &Object<'_>| match object {
            int if int.is_instance_of::<PyInt>() => Ok(Tensor::from(int.extract::<i64>()?)),
            float if float.is_instance_of::<PyFloat>() => Ok(Tensor::from(float.extract::<f64>()?)),
            capsule => borrow(capsule),
        };
        let inputs = inputs.iter().map(input).collect::<PyResult<Vec<_>>>()?;
        let (arrays, tape) = threads::run(py, threads, || self.compute(&inputs, &tracked))?;
        let capsules = arrays.into_iter().map(|array| dlpack::export_owned(py, array));
        Ok((capsules.collect::<PyResult<_>>()?, tape))
    }
}

impl Tape {
    fn gradients(&self, upstream: &[Option<Tensor>], retain: bool) -> Result<Vec<Option<Array>>> {
        let (mut outputs, mut options) = (Vec::new(), Backward::new().retain_graph(retain));
        for (output, gradient) in self.outputs.iter().zip(upstream) {
            if let Some(gradient) = gradient.as_ref().filter(|_| output.is_tracked()) {
                outputs.push(output);
                options = options.upstream(gradient);
            }
        }
        let leaves = Vec::from_iter(self.leaves.iter().map(|(leaf, _)| leaf));
        let gradients = grad_with(&outputs, &leaves, options)?.into_iter().zip(&self.leaves);
        gradients.map(|(own, (_, order))| own.map(|own| arrange(own, order)).transpose()).collect()
    }
}

#[pymethods]
impl Tape {
    /// For each output, whether it depends on an input that needs a gradient.
    #[getter]
    fn is_tracked(&self) -> Vec<bool> {
        self.outputs.iter().map(Tensor::is_tracked).collect()
    }

    /// The gradients of the tracked inputs, from those of the outputs, as capsules. Unless it is to
    /// `retain` the graph, it frees what the run has saved.
    fn backward<'py>(
        &self,
        py: Python<'py>,
        upstream: Vec<Option<Object<'py>>>,
        retain: bool,
        threads: usize,
    ) -> PyResult<Vec<Option<Object<'py>>>> {
        let upstream = upstream.iter().map(|own| own.as_ref().map(borrow).transpose());
        let upstream = upstream.collect::<PyResult<Vec<_>>>()?;
        let arrays = threads::run(py, threads, || self.gradients(&upstream, retain))?;
        let export = |array| dlpack::export_owned(py, array);
        arrays.into_iter().map(|own| own.map(export).transpose()).collect()
    }
}
