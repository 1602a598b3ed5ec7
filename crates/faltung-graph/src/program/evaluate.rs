//! What each operation computes.

use faltung::internal::is_broadcast_to;
use faltung::{DType, Norm, PadMode, Result, Tensor, keep};
use faltung_core::{PerDim, ensure};

use super::{Args, IntoResults, Operand, Results, Value, layers};
use crate::graph::{Binary, Op, Reduction, Unary};

/// Runs one operation that has no blocks, outside any program.
pub(crate) fn evaluate_constant(op: &Op, inputs: &[Value]) -> Result<Results> {
    let operands = Vec::from_iter((0..inputs.len()).map(Operand::Constant));
    op.evaluate(&mut Args::new(&operands, &mut [], inputs, None))
}

impl Op {
    pub(super) fn evaluate(&self, args: &mut Args<'_>) -> Result<Results> {
        let result = match *self {
            Op::Call { ref function, .. } => return function(args),
            Op::If(_) | Op::Loop(_) => unreachable!("a program compiles blocks into routines"),
            Op::Unary(op) => unary(op, args.take(0)?),
            Op::Binary(op) => binary(op, args),
            Op::Equal => args.tensor(0)?.eq(args.tensor(1)?),
            Op::ToFloat => args.tensor(0)?.to_dtype(DType::F32),
            Op::Clamp => clamp(args),
            Op::Conv(ref convolution) => layers::conv(convolution, args),
            Op::MatMul => args.tensor(0)?.matmul(args.tensor(1)?),
            Op::Linear(activation) => layers::linear(activation, args),
            Op::Norm { statistics, eps, activation } => {
                return layers::norm(statistics, Norm::new().eps(eps).activation(activation), args);
            }
            Op::LayerNorm { axis, is_single, eps } => {
                layers::layer_norm(axis, is_single, eps, args)
            }
            Op::GlobalMean => args.tensor(0).and_then(|x| x.mean(keep(&*super::spatial_dims(x)?))),
            Op::Reduce { kind, keep, empty_is_all } => reduce(kind, keep, empty_is_all, args),
            Op::Reshape { zero_copies } => reshape(zero_copies, args),
            Op::Permute(Some(ref order)) => args.tensor(0)?.permute(order),
            Op::Permute(None) => {
                let x = args.tensor(0)?;
                x.permute(PerDim::from_iter((0..x.rank() as isize).rev()))
            }
            Op::Concat { axis } => Tensor::cat(&args.tensors()?, axis),
            Op::Pad(mode) => pad(mode, args),
        };
        Ok(result?.into_results())
    }
}

fn unary(op: Unary, x: Tensor) -> Result<Tensor> {
    match op {
        Unary::Activation(activation) => layers::activate(x, activation),
        Unary::Erf => x.erf()?.to_dtype(x.dtype()),
        Unary::Softplus => x.softplus(),
        Unary::Neg => x.neg(),
        Unary::Sqrt => x.sqrt(),
    }
}

fn binary(op: Binary, args: &mut Args<'_>) -> Result<Tensor> {
    let commutes = matches!(op, Binary::Add | Binary::Mul);
    let update: Option<fn(&mut Tensor, Tensor) -> Result<()>> = match op {
        Binary::Add => Some(Tensor::add_),
        Binary::Sub => Some(Tensor::sub_),
        Binary::Mul => Some(Tensor::mul_),
        Binary::Div if args.tensor(0)?.dtype().is_float() => Some(Tensor::div_),
        _ => None,
    };
    for [target, other] in [[0, 1], [1, 0]].into_iter().take(1 + usize::from(commutes)) {
        if let Some(update) = update
            && args.is_last_use(target)
            && can_absorb(args.tensor(target)?, args.tensor(other)?)
        {
            let mut result = args.take(target)?;
            update(&mut result, args.take(other)?)?;
            return Ok(result);
        }
    }
    let (a, b) = (args.tensor(0)?, args.tensor(1)?);
    match op {
        Binary::Add => a.add(b),
        Binary::Sub => a.sub(b),
        Binary::Mul => a.mul(b),
        Binary::Div if a.dtype().is_float() => a.div(b),
        Binary::Div => a.div_trunc(b),
        Binary::Pow if b.dtype().is_float() && !a.dtype().is_float() => {
            a.to_dtype(DType::F64)?.pow(b)?.to_dtype(a.dtype())
        }
        Binary::Pow => a.pow(b)?.to_dtype(a.dtype()),
        Binary::Max => a.maximum(b),
        Binary::Min => a.minimum(b),
    }
}

/// Whether `target` has the shape and the memory order that its sum with `other` should get.
fn can_absorb(target: &Tensor, other: &Tensor) -> bool {
    let is_alike = target.shape() == other.shape() && target.strides() == other.strides();
    let is_smaller = other.numel() < target.numel() && is_broadcast_to(other, target);
    !target.is_tracked() && !other.is_tracked() && (is_alike || is_smaller)
}

fn clamp(args: &Args<'_>) -> Result<Tensor> {
    let x = args.tensor(0)?;
    let bound = |index| args.optional(index)?.map(|own| own.reshape([0usize; 0])).transpose();
    match (bound(1)?, bound(2)?) {
        (Some(min), Some(max)) => x.clamp(min, max),
        (Some(min), None) => x.clamp_min(min),
        (None, Some(max)) => x.clamp_max(max),
        (None, None) => Ok(x.clone()),
    }
}

fn reduce(kind: Reduction, keeps: bool, empty_is_all: bool, args: &Args<'_>) -> Result<Tensor> {
    let x = args.tensor(0)?;
    let mut axes = PerDim::new();
    for axis in args.optional_ints(1)?.unwrap_or_default() {
        axes.push(super::axis(axis, x.rank())? as isize);
    }
    if axes.is_empty() && empty_is_all {
        axes.extend(0..x.rank() as isize);
    }
    if axes.is_empty() {
        return Ok(x.clone());
    }
    axes.sort_unstable();
    axes.dedup();
    let dims = if keeps { keep(&*axes) } else { (*axes).into() };
    let count: usize = axes.iter().map(|&axis| x.shape()[axis as usize]).product();
    let result = match kind {
        Reduction::Max | Reduction::Min | Reduction::LogSumExp if count == 0 => {
            let end = if kind == Reduction::Min { 1 } else { 0 };
            x.sum(dims)?.to_dtype(x.dtype())?.full_like(&range_of(x.dtype())[end])
        }
        Reduction::Sum => x.sum(dims),
        Reduction::Mean if x.dtype().is_float() => x.mean(dims),
        Reduction::Mean => x.sum(dims)?.div_trunc(count.max(1) as i64),
        Reduction::Prod => x.prod(dims),
        Reduction::Max => x.amax(dims),
        Reduction::Min => x.amin(dims),
        Reduction::LogSumExp => x.logsumexp(dims),
    };
    result?.to_dtype(x.dtype())
}

/// The lowest and the highest value of a dtype.
fn range_of(dtype: DType) -> [Tensor; 2] {
    match dtype {
        DType::Bool => [false, true].map(Tensor::from),
        DType::U8 => [0, 255].map(Tensor::from),
        DType::I32 => [i32::MIN, i32::MAX].map(Tensor::from),
        DType::I64 => [i64::MIN, i64::MAX].map(Tensor::from),
        _ => [f64::NEG_INFINITY, f64::INFINITY].map(Tensor::from),
    }
}

fn reshape(zero_copies: bool, args: &Args<'_>) -> Result<Tensor> {
    let (x, mut shape) = (args.tensor(0)?, args.ints(1)?);
    for (dim, size) in shape.iter_mut().enumerate() {
        if *size == 0 && zero_copies {
            *size = x.shape()[super::axis(dim as i64, x.rank())?] as i64;
        }
    }
    x.reshape(shape)
}

fn pad(mode: PadMode, args: &Args<'_>) -> Result<Tensor> {
    let (x, pads) = (args.tensor(0)?, args.ints(1)?);
    let axes = args.optional_ints(3)?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    let count = axes.len();
    ensure!(
        pads.len() == 2 * count,
        Shape,
        "the pads {pads:?} are not two for each of {count} axes"
    );
    let mut ends = PerDim::from_elem([0; 2], x.rank());
    for (index, &axis) in axes.iter().enumerate() {
        ends[super::axis(axis, x.rank())?] = [pads[index], pads[count + index]];
    }
    let PadMode::Constant(_) = mode else {
        let mut axes = ends.into_iter().enumerate().filter(|(_, ends)| *ends != [0; 2]);
        return axes.try_fold(x.clone(), |x, (axis, ends)| extend(&x, axis as isize, ends, mode));
    };
    let last_first = Vec::from_iter(ends.iter().rev().flatten().map(|&end| end.max(0)));
    let padded = match args.optional(2)?.filter(|value| value.numel() > 0) {
        _ if last_first.iter().all(|&end| end == 0) => x.clone(),
        None => x.pad(last_first)?,
        Some(value) if x.dtype() != DType::I64 && !value.is_tracked() => {
            x.pad_with(last_first, PadMode::Constant(args.float(2)?))?
        }
        Some(value) => {
            let inside = x.ones_like()?.to_dtype(DType::Bool)?.pad(last_first.clone())?;
            x.pad(last_first)?.where_or(&inside, value.reshape([0usize; 0])?)?
        }
    };
    (0..).zip(ends).try_fold(padded, |x, (axis, ends)| cut(&x, axis, ends))
}

/// Cuts off as much at each end of an axis as its padding is negative.
fn cut(x: &Tensor, axis: isize, ends: [i64; 2]) -> Result<Tensor> {
    let [low, high] = ends.map(|end| end.min(0).saturating_neg());
    let size = (x.size(axis)? as i64).saturating_sub(low).saturating_sub(high);
    ensure!(size >= 0, Shape, "the pads {ends:?} cut more than all of axis {axis}");
    x.narrow(axis, low, size as usize)
}

/// Pads one axis with elements of the input, however far, after cutting what is negative.
fn extend(x: &Tensor, axis: isize, ends: [i64; 2], mode: PadMode) -> Result<Tensor> {
    let x = cut(x, axis, ends)?;
    let ends = ends.map(|end| end.max(0));
    let size = x.size(axis)? as i64;
    ensure!(size > 0, Shape, "axis {axis} has no elements to pad with");
    let [low, high] = ends;
    if low < size && high < size {
        return x.transpose(axis, -1)?.pad_with(ends, mode)?.transpose(axis, -1);
    }
    let positions = Tensor::arange(-low, size.saturating_add(high), 1)?;
    let sources = match mode {
        PadMode::Circular => positions.remainder(size)?,
        PadMode::Reflect if size > 1 => {
            let phase = positions.remainder(2 * (size - 1))?;
            phase.minimum(phase.neg()?.add(2 * (size - 1))?)?
        }
        _ => positions.clamp(0, size - 1)?,
    };
    x.index_select(axis, &sources.to_device(x.device())?)
}
