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
mod rounding;
#[cfg(test)]
mod tests;
mod weights;
mod window;
mod winograd;

use epilogue::Epilogue;
use faltung_core::{Array, Buffer, ConvCall, DType, Layout, Pass, Result};
use plan::{Algorithm, Planner};
use problem::Problem;
use rounding::{Doubt, FILL};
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
    let Some((pass, problem)) = restate(call, (Address::zero(call.operands[0].dtype), layout))
    else {
        return "none".into();
    };
    // SAFETY: the problem is the call's.
    match unsafe { plan(cpu, call, pass, &problem, Planner::choose) } {
        Ok((planner, _)) => planner.describe(pass, &problem),
        Err(error) => error.to_string(),
    }
}

/// What `choose` picks, unless that is a transform and the kernel needs a plain sum.
///
/// # Safety
/// [`restate`] gave the pass and the problem for this call.
unsafe fn plan(
    cpu: Cpu,
    call: &ConvCall,
    pass: Pass,
    problem: &Problem,
    choose: impl Fn(Planner, Pass, &Problem) -> (Cpu, Algorithm),
) -> Result<(Planner, (Cpu, Algorithm))> {
    let planner = planner(cpu, call);
    let plan = choose(planner, pass, problem);
    // SAFETY: the caller's promise.
    if plan.1.may_transform()
        && unsafe { rounding::is_structured(cpu, pass, problem, call.operands[1])? }
    {
        let planner = Planner { transforms: false, ..planner };
        return Ok((planner, planner.choose(pass, problem)));
    }
    Ok((planner, plan))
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
    // SAFETY: the problem is the call's.
    let (planner, plan) = unsafe { plan(cpu, call, pass, &problem, choose)? };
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
        with_float!(dtype, |T| {
            let doubt = run::<T>(planner, pass, plan, &problem, epilogue)?;
            repair::<T>(plan.0, doubt, call, (output.address(), layout), epilogue)?;
        });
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

/// Computes those parts of a result again that the doubt turns out to be right about. Samples are
/// redone one by one, so that the values of one never change how another rounds.
///
/// # Safety
/// The result is the call's, and is writable.
unsafe fn repair<T: Float>(
    cpu: Cpu,
    doubt: Doubt,
    call: &ConvCall,
    result @ (start, layout): (Address, &Layout),
    epilogue: Epilogue,
) -> Result<()> {
    let ([input, kernel], is_weight_grad) = (call.operands, call.pass == Pass::WeightGrad);
    let reaches = |array: &Array, limit| rounding::reaches(cpu, array, limit);
    let redo = |call: &ConvCall, result: (Address, &Layout), skips_padding: bool| {
        let (pass, mut problem) = restate(call, result).expect("the sums are not empty");
        problem.w.home = None;
        let planner = Planner { cpu, lanes: cpu.isa.lanes::<T>(), transforms: false };
        let algorithm = match lanes::Packing::new(planner.lanes, &problem) {
            Some(_) => Algorithm::Lanes,
            None if skips_padding => Algorithm::Cropped,
            None => Algorithm::Direct,
        };
        // SAFETY: the problem is all of the call or one sample of it.
        unsafe { run::<T>(planner, pass, (cpu, algorithm), &problem, epilogue).map(drop) }
    };
    match doubt {
        Doubt::None => Ok(()),
        _ if reaches(kernel, f32::INFINITY) => redo(call, result, true),
        // The mirrored weight gradient pads the other operand.
        _ if is_weight_grad && reaches(input, FILL) => redo(call, result, false),
        Doubt::Padding => Ok(()),
        Doubt::Fill if reaches(kernel, FILL) => redo(call, result, false),
        Doubt::Fill if is_weight_grad => Ok(()),
        Doubt::Fill => (0..call.geometry.batch).try_for_each(|index| {
            let sample = input.view(input.layout.slice(0, index, 1, 1));
            if !reaches(&sample, FILL) {
                return Ok(());
            }
            let (mut geometry, own) = (*call.geometry, layout.slice(0, index, 1, 1));
            geometry.batch = 1;
            let call = ConvCall::new(call.pass, &geometry, [&sample, kernel]);
            redo(&call, (start.offset(own.offset() as isize), &own), false)
        }),
    }
}

/// # Safety
/// The pass's two operands are readable, and its result is writable.
unsafe fn run<T: Float>(
    planner: Planner,
    pass: Pass,
    (cpu, algorithm): (Cpu, Algorithm),
    problem: &Problem,
    epilogue: Epilogue,
) -> Result<Doubt> {
    use Algorithm::*;
    use Pass::*;

    let mirror = || problem.mirror().expect("the planner checks the strides");
    let forwards = || -> SmallVec<[Problem; 1]> {
        if pass == Forward { [*problem].into() } else { problem.phases().collect() }
    };
    let sure = |()| Doubt::None;
    // SAFETY: the caller's promise; phases, mirrors and crops are views of the same elements.
    unsafe {
        match (pass, algorithm) {
            (WeightGrad, Direct) => direct::weight_grad::<T>(cpu, problem),
            (WeightGrad, Scatter) => direct::weight_grad::<T>(cpu, &mirror()),
            (WeightGrad, Lanes) => lanes::weight_grad::<T>(cpu, problem).map(sure),
            (WeightGrad, Winograd(schemes)) => winograd::weight_grad(cpu, problem, schemes),
            (WeightGrad, Fourier(size)) => lanes::fourier::weight_grad(cpu, problem, size),
            (WeightGrad, Cropped) => problem
                .crops(pass)
                .try_for_each(|crop| direct::weight_grad::<T>(cpu, &crop).map(drop))
                .map(sure),
            (_, Direct) => {
                let problems = forwards();
                direct::forward::<T>(cpu, &problems, epilogue)?;
                let doubts = problems.iter().map(|problem| rounding::check_corners(problem));
                Ok(doubts.fold(Doubt::None, Doubt::max))
            }
            (Forward, Scatter) => direct::input_grad::<T>(cpu, &mirror(), epilogue).map(sure),
            (_, Scatter) => direct::input_grad::<T>(cpu, problem, epilogue).map(sure),
            (_, Lanes) => lanes::forward::<T>(cpu, &forwards(), epilogue).map(sure),
            (_, Winograd(schemes)) => winograd::forward(cpu, problem, schemes, epilogue),
            (_, Fourier(size)) => lanes::fourier::forward(cpu, problem, size, epilogue),
            (_, Cropped) => (forwards().iter().flat_map(|problem| problem.crops(Forward)))
                .try_for_each(|crop| direct::forward::<T>(cpu, &[crop], epilogue))
                .map(sure),
            (_, Phases) => problem.phases().try_fold(Doubt::None, |doubt, phase| {
                let plan = planner.choose(Forward, &phase);
                Ok(doubt.max(run::<T>(planner, Forward, plan, &phase, epilogue)?))
            }),
        }
    }
}
