//! The three passes of convolution.
//!
//! A call becomes a [`Problem`], [`plan`] picks an algorithm for it, and that runs on blocks sized
//! for the cache. Most algorithms have only a forward pass and a weight gradient, since an input
//! gradient is a few forward passes: see [`Problem::phases`].

mod blocks;
mod direct;
mod lanes;
mod partial;
mod plan;
mod problem;
#[cfg(test)]
mod tests;
mod window;

use faltung_core::{Array, Buffer, ConvCall, DType, Layout, Pass, Result};
use plan::Algorithm;
use problem::Problem;
use smallvec::SmallVec;

use crate::Cpu;
use crate::address::Address;
use crate::copy;
use crate::memory::Output;
use crate::number::{wide, with_float};
use crate::simd::Float;

/// One value of the kernel's type for each channel of the result, or none.
#[derive(Clone, Copy)]
struct Bias(Option<Address>);

impl Bias {
    fn from<T>(self, channel: usize) -> Option<*const T> {
        self.0.map(|start| start.cast::<T>().wrapping_add(channel).cast_const())
    }
}

pub(crate) fn conv(cpu: Cpu, call: &ConvCall, layout: &Layout) -> Result<Buffer> {
    conv_by(cpu, call, layout, |problem| plan::choose(cpu, call, problem))
}

fn conv_by(
    cpu: Cpu,
    call: &ConvCall,
    layout: &Layout,
    choose: impl Fn(&Problem) -> (Cpu, Algorithm),
) -> Result<Buffer> {
    let ConvCall { pass, geometry, operands: [a, b], .. } = *call;
    assert!(
        geometry.operand_shapes(pass).iter().map(|shape| &shape[..]).eq([a.shape(), b.shape()])
    );
    assert!(*geometry.result_shape(pass) == *layout.shape());
    let dtype = a.dtype;
    let bias = call.bias.map(|bias| {
        assert!(bias.shape() == &layout.shape()[1..2]);
        copy::arranged(cpu, bias, wide(dtype), &Layout::contiguous(bias.shape())?)
    });
    let bias = bias.transpose()?;
    if [&a.layout, &b.layout, layout].iter().any(|layout| layout.numel() == 0) {
        return without_terms(cpu, bias.as_deref(), dtype, layout);
    }

    let output = Output::new(dtype, layout)?;
    let (a, b, result) =
        ((Address::of(a), &a.layout), (Address::of(b), &b.layout), (output.address(), layout));
    let problem = Problem::new(
        geometry,
        match pass {
            Pass::Forward => [a, b, result],
            Pass::InputGrad => [result, b, a],
            Pass::WeightGrad => [a, result, b],
        },
    );
    let bias = Bias(bias.as_deref().map(Address::of));
    let (cpu, algorithm) = choose(&problem);
    // SAFETY: the shapes are the geometry's, and each algorithm writes all of the new output.
    unsafe {
        with_float!(dtype, |T| run::<T>(cpu, pass, algorithm, &problem, bias)?);
        Ok(output.finish())
    }
}

/// The result when every sum is empty: the bias, or zeros.
fn without_terms(cpu: Cpu, bias: Option<&Array>, dtype: DType, layout: &Layout) -> Result<Buffer> {
    let Some(bias) = bias else {
        // SAFETY: zeros are written everywhere.
        return Ok(unsafe { copy::zeroed(cpu, dtype, layout)?.finish() });
    };
    let mut shape = vec![1; layout.rank() - 1];
    shape[0] = bias.shape()[0];
    let column = bias.layout.reshape(&shape)?.expect("adding axes of size 1 takes no copy");
    Ok(copy::copied(cpu, &bias.view(column), dtype, layout)?.buffer)
}

/// # Safety
/// The pass's two operands are readable, and its result is writable.
unsafe fn run<T: Float>(
    cpu: Cpu,
    pass: Pass,
    algorithm: Algorithm,
    problem: &Problem,
    bias: Bias,
) -> Result<()> {
    let mirror = || problem.mirror().expect("the planner checks the strides");
    // SAFETY: the caller's promise; phases and mirrors are views of the same elements.
    unsafe {
        match (pass, algorithm) {
            (Pass::Forward, Algorithm::Scatter) => direct::input_grad::<T>(cpu, &mirror(), bias),
            (Pass::InputGrad, Algorithm::Scatter) => direct::input_grad::<T>(cpu, problem, bias),
            (Pass::WeightGrad, Algorithm::Scatter) => direct::weight_grad::<T>(cpu, &mirror()),
            (Pass::WeightGrad, Algorithm::Direct) => direct::weight_grad::<T>(cpu, problem),
            (Pass::WeightGrad, Algorithm::Lanes) => lanes::weight_grad::<T>(cpu, problem),
            (_, algorithm) => {
                let problems: SmallVec<[Problem; 1]> = if pass == Pass::Forward {
                    [*problem].into()
                } else {
                    problem.phases().collect()
                };
                match algorithm {
                    Algorithm::Lanes => lanes::forward::<T>(cpu, &problems, bias),
                    _ => direct::forward::<T>(cpu, &problems, bias),
                }
            }
        }
    }
}
