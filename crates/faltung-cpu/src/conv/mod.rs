//! The three passes of convolution.
//!
//! A call becomes a [`Problem`], the [`Planner`] picks an algorithm for it, and that runs on blocks
//! sized for the cache. Most algorithms have only a forward pass and a weight gradient, since an
//! input gradient is a few forward passes: see [`Problem::phases`].

mod blocks;
mod direct;
mod epilogue;
mod lanes;
mod partial;
mod plan;
mod problem;
#[cfg(test)]
mod tests;
mod weights;
mod window;
mod winograd;

use epilogue::Epilogue;
use faltung_core::{Array, Buffer, ConvCall, DType, Layout, Pass, Result};
use plan::{Algorithm, Planner};
use problem::Problem;
use smallvec::SmallVec;

use crate::Cpu;
use crate::address::Address;
use crate::copy;
use crate::memory::{Output, Storage};
use crate::number::{wide, with_float};
use crate::simd::Float;

pub(crate) fn conv(cpu: Cpu, call: &ConvCall, layout: &Layout) -> Result<Buffer> {
    conv_by(cpu, call, layout, Planner::choose)
}

/// The name of the algorithm that [`conv`] would use.
pub(crate) fn describe(cpu: Cpu, call: &ConvCall, layout: &Layout) -> String {
    match restate(call, (Address::zero(call.operands[0].dtype), layout)) {
        Some((pass, problem)) => planner(cpu, call).describe(pass, &problem),
        None => "none".into(),
    }
}

fn planner(cpu: Cpu, call: &ConvCall) -> Planner {
    let dtype = wide(call.operands[0].dtype);
    // Those who ask for `f64` want its precision more than its speed.
    Planner {
        cpu,
        lanes: with_float!(dtype, |T| cpu.isa.lanes::<T>()),
        transforms: !call.direct && dtype == DType::F32,
    }
}

/// The pass and the problem that the kernels are given, or `None` if every sum is empty.
fn restate(call: &ConvCall, result: (Address, &Layout)) -> Option<(Pass, Problem)> {
    let ConvCall { pass, geometry, operands, .. } = *call;
    assert!(
        geometry.operand_shapes(pass).iter().map(|shape| &shape[..]).eq(operands.map(Array::shape))
    );
    assert!(*geometry.result_shape(pass) == *result.1.shape());
    let [a, b] = operands.map(|operand| (Address::of(operand), &operand.layout));
    if [a, b, result].iter().any(|(_, layout)| layout.numel() == 0) {
        return None;
    }
    let mut problem = Problem::new(
        geometry,
        match pass {
            Pass::Forward => [a, b, result],
            Pass::InputGrad => [result, b, a],
            Pass::WeightGrad => [a, result, b],
        },
    );
    let weight = Storage::of(&operands[1].buffer);
    if call.lasting_weight && pass != Pass::WeightGrad && !weight.is_shared() {
        problem.w.home = Some(weights::Home::new(weight));
    }
    let mirror = (pass == Pass::InputGrad).then(|| problem.mirror()).flatten();
    Some(mirror.map_or((pass, problem), |mirror| (Pass::Forward, mirror)))
}

fn conv_by(
    cpu: Cpu,
    call: &ConvCall,
    layout: &Layout,
    choose: impl Fn(Planner, Pass, &Problem) -> (Cpu, Algorithm),
) -> Result<Buffer> {
    let dtype = call.operands[0].dtype;
    let bias = call.bias.map(|bias| {
        assert!(bias.shape() == &layout.shape()[1..2]);
        copy::arranged(cpu, bias, wide(dtype), &Layout::contiguous(bias.shape())?)
    });
    let (bias, output) = (bias.transpose()?, Output::new(dtype, layout)?);
    let completed = |buffer| {
        let mut result = Array::new(buffer, dtype, layout.clone());
        epilogue::afterwards(cpu, &mut result, call.residual, call.activation)?;
        Ok(result.buffer)
    };
    let Some((pass, problem)) = restate(call, (output.address(), layout)) else {
        return completed(without_terms(cpu, bias.as_deref(), dtype, layout)?);
    };
    let planner = planner(cpu, call);
    let plan = choose(planner, pass, &problem);
    let fuses = plan.1.has_epilogue()
        && dtype == wide(dtype)
        && (problem.y.channel == 1 || layout.shape()[1] == 1)
        && pass == Pass::Forward;
    let residual = call
        .residual
        .filter(|_| fuses)
        .map(|residual| copy::arranged(cpu, residual, dtype, layout));
    let residual = residual.transpose()?;
    let epilogue = Epilogue {
        bias: bias.as_deref().map(Address::of),
        residual: residual.as_deref().map(|residual| [output.address(), Address::of(residual)]),
        activation: call.activation.filter(|_| fuses),
    };
    // SAFETY: the shapes are the geometry's, and each algorithm writes all of the new output.
    let buffer = unsafe {
        with_float!(dtype, |T| run::<T>(planner, pass, plan, &problem, epilogue)?);
        output.finish()
    };
    if fuses { Ok(buffer) } else { completed(buffer) }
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
    planner: Planner,
    pass: Pass,
    (cpu, algorithm): (Cpu, Algorithm),
    problem: &Problem,
    epilogue: Epilogue,
) -> Result<()> {
    use Algorithm::*;
    use Pass::*;

    let mirror = || problem.mirror().expect("the planner checks the strides");
    let forwards = || -> SmallVec<[Problem; 1]> {
        if pass == Forward { [*problem].into() } else { problem.phases().collect() }
    };
    // SAFETY: the caller's promise; phases, mirrors and crops are views of the same elements.
    unsafe {
        let planned = |planner: Planner, pass, problem: &Problem| {
            run::<T>(planner, pass, planner.choose(pass, problem), problem, epilogue)
        };
        let unless = |finite: bool| match finite {
            true => Ok(()),
            false if epilogue.is_plain() => {
                planned(Planner { transforms: false, ..planner }, pass, problem)
            }
            false => direct::forward::<T>(cpu, &forwards(), epilogue),
        };
        match (pass, algorithm) {
            (WeightGrad, Direct) => direct::weight_grad::<T>(cpu, problem).map(drop),
            // The mirror pads `y`, and an infinite input must not meet those zeros.
            (WeightGrad, Scatter) if direct::weight_grad::<T>(cpu, &mirror())? => Ok(()),
            (WeightGrad, Scatter) => direct::weight_grad::<T>(cpu, problem).map(drop),
            (WeightGrad, Lanes) => lanes::weight_grad::<T>(cpu, problem),
            (WeightGrad, Winograd(schemes)) => {
                unless(winograd::weight_grad(cpu, problem, schemes)?)
            }
            (WeightGrad, Fourier(size)) => unless(lanes::fourier::weight_grad(cpu, problem, size)?),
            (_, Direct) => direct::forward::<T>(cpu, &forwards(), epilogue),
            (Forward, Scatter) => direct::input_grad::<T>(cpu, &mirror(), epilogue),
            (_, Scatter) => direct::input_grad::<T>(cpu, problem, epilogue),
            (_, Lanes) => lanes::forward::<T>(cpu, &forwards(), epilogue),
            (_, Winograd(schemes)) => unless(winograd::forward(cpu, problem, schemes, epilogue)?),
            (_, Fourier(size)) => unless(lanes::fourier::forward(cpu, problem, size, epilogue)?),
            (_, Cropped) => problem
                .crops(pass)
                .try_for_each(|crop| run::<T>(planner, pass, (cpu, Direct), &crop, epilogue)),
            (_, Phases) => problem.phases().try_for_each(|phase| planned(planner, Forward, &phase)),
        }
    }
}
