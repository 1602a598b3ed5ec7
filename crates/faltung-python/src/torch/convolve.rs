//! The kernel behind `accelerate`: one pass of a convolution, on PyTorch's memory and threads.

use faltung_core::{
    Array, Axis, Backend, ConvCall, ConvGeometry, Layout, Pass, Result, bail, ensure,
};
use faltung_cpu::Cpu;
use pyo3::prelude::*;

use crate::error::raise;
use crate::exchange::dlpack;

/// The geometry that relates an input, a weight and an output of these shapes.
fn geometry([x, w, y]: [&[usize]; 3], steps: &[[usize; 3]], groups: usize) -> Result<ConvGeometry> {
    let fit = (1..=3).contains(&steps.len())
        && [x, w, y].iter().all(|shape| shape.len() == steps.len() + 2)
        && w[1].checked_mul(groups) == Some(x[1])
        && w[0].checked_rem(groups) == Some(0)
        && [x[0], w[0]] == y[..2];
    ensure!(fit, Shape, "no convolution has the shapes {x:?}, {w:?} and {y:?}");
    let axes = steps.iter().zip(2..).map(|(&[stride, padding, dilation], dim)| {
        let mut axis = Axis::transposed(y[dim], w[dim], stride, dilation, [0, 0], padding)?;
        (axis.input, axis.padding) = (x[dim], padding as isize);
        Ok(axis)
    });
    Ok(ConvGeometry::new(x[0], groups, [w[1], w[0] / groups], &axes.collect::<Result<Vec<_>>>()?))
}

/// Each axis's stride, low padding and dilation, and the number of groups.
type Options = (Vec<usize>, Vec<usize>, Vec<usize>, usize);

/// Computes a convolution's "input" gradient, "weight" gradient or "output". `capsules` holds the
/// two other tensors, and a bias if there is one. `wanted` is the result's name, its shape, and
/// whether it is channels-last.
#[pyfunction]
pub fn _convolve<'py>(
    py: Python<'py>,
    capsules: [Option<Bound<'py, PyAny>>; 3],
    wanted: (String, Vec<usize>, bool),
    options: Options,
    threads: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let ((result, shape, channels_last), (stride, padding, dilation, groups)) = (wanted, options);
    let steps = stride.into_iter().zip(padding).zip(dilation);
    let steps = Vec::from_iter(steps.map(|((stride, low), dilation)| [stride, low, dilation]));
    let arrays = capsules.iter().flatten().map(|capsule| dlpack::consume(capsule)?.array());
    let arrays = arrays.collect::<PyResult<Vec<Array>>>()?;
    let convolve = || {
        let _span = faltung::internal::profile("convolve", &result);
        let [a, b, bias @ ..] = &arrays[..] else { bail!(Argument, "it needs two operands") };
        let (pass, shapes) = match &*result {
            "input" => (Pass::InputGrad, [&shape, b.shape(), a.shape()]),
            "weight" => (Pass::WeightGrad, [a.shape(), &shape, b.shape()]),
            _ => (Pass::Forward, [a.shape(), b.shape(), &shape]),
        };
        let geometry = geometry(shapes, &steps, groups)?;
        let agree = arrays.iter().all(|array| array.dtype == a.dtype && array.dtype.is_float());
        ensure!(agree, DType, "the operands must have one floating-point dtype");
        let layout =
            if channels_last { Layout::channels_last(&shape) } else { Layout::contiguous(&shape) }?;
        let mut call = ConvCall::new(pass, &geometry, [a, b]);
        (call.bias, call.direct) = (bias.first(), faltung::internal::is_direct_conv());
        let cpu = super::threads::pool().into_iter().fold(Cpu::detect()?, Cpu::with_pool);
        let cpu = cpu.with_threads(threads);
        Ok(Array::new(cpu.conv(&call, &layout)?, a.dtype, layout))
    };
    dlpack::export_owned(py, py.detach(convolve).map_err(|error| raise(error.during("convolve")))?)
}
