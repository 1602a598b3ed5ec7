//! The kernel behind `faltung.torch`: one pass of a convolution, on PyTorch's memory and threads.

use std::ffi::c_void;
use std::sync::OnceLock;

use faltung_core::{
    Array, Axis, Backend, ConvCall, ConvGeometry, Layout, Pass, Result, bail, ensure,
};
use faltung_cpu::Cpu;
use pyo3::prelude::*;

use crate::error::raise;
use crate::exchange::dlpack;

type Work<'a> = &'a (dyn Fn(usize) + Sync);
type Callback = unsafe extern "C" fn(i64, i64, *mut c_void);
/// `torch_parallel_for(begin, end, grain, callback, context)` of PyTorch's stable C interface.
type ParallelFor = unsafe extern "C" fn(i64, i64, i64, Callback, *mut c_void) -> i32;

static PARALLEL_FOR: OnceLock<ParallelFor> = OnceLock::new();

/// Makes convolutions run on PyTorch's thread pool. `address` must be that of `torch_parallel_for`.
#[pyfunction]
pub fn _use_torch_threads(address: usize) {
    let function = std::ptr::with_exposed_provenance::<c_void>(address);
    // SAFETY: the one caller finds the address by the function's name.
    PARALLEL_FOR
        .get_or_init(|| unsafe { std::mem::transmute::<*const c_void, ParallelFor>(function) });
}

fn torch_threads(threads: usize, mut work: Work) {
    /// The callback for `torch_parallel_for`, which runs the tasks `begin..end`.
    ///
    /// # Safety
    /// `work` points at a `Work` that stays valid until this call returns.
    unsafe extern "C" fn each(begin: i64, end: i64, work: *mut c_void) {
        // SAFETY: the context is the address of `work`, which outlives the loop.
        (begin as usize..end as usize).for_each(unsafe { *work.cast::<Work>() });
    }
    if let Some(parallel_for) = PARALLEL_FOR.get() {
        // SAFETY: the context is a pointer to `work`, as `each` requires, and `parallel_for`
        // returns only after all its callbacks have.
        unsafe { parallel_for(0, threads as i64, 1, each, (&raw mut work).cast()) };
    }
}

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

/// Computes a convolution's "input" gradient, "weight" gradient or "output". `capsules` holds the
/// two other tensors, and then a bias if there is one. `wanted` is the result's name, its shape,
/// and whether it is channels-last. `steps` has each axis's stride, low padding and dilation.
#[pyfunction]
pub fn _convolve<'py>(
    py: Python<'py>,
    capsules: Vec<Bound<'py, PyAny>>,
    wanted: (String, Vec<usize>, bool),
    steps: Vec<[usize; 3]>,
    groups: usize,
    threads: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let (result, shape, channels_last) = wanted;
    let arrays = capsules.iter().map(|capsule| dlpack::consume(capsule)?.array());
    let arrays = arrays.collect::<PyResult<Vec<Array>>>()?;
    let convolve = || {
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
        let cpu = Cpu::detect()?.with_threads(threads);
        let cpu = if PARALLEL_FOR.get().is_some() { cpu.with_pool(torch_threads) } else { cpu };
        Ok(Array::new(cpu.conv(&call, &layout)?, a.dtype, layout))
    };
    dlpack::export_owned(py, py.detach(convolve).map_err(|error| raise(error.during("convolve")))?)
}
