//! Convolutions, linear layers and norms, with what passes have fused into them.

use faltung::{Activation, Conv, Norm, Result, Tensor};
use faltung_core::{PerDim, bail, ensure};

use super::Args;
use super::evaluate::broadcasts_to;
use crate::graph::{Convolution, Padding, Transposed, Window};

/// Applies `activation`, in place where that cannot be seen.
pub(super) fn activate(mut x: Tensor, activation: Activation) -> Result<Tensor> {
    if x.leaf().is_some() {
        // A leaf may not be changed, but a view of it may.
        x = x.reshape(x.shape())?;
    }
    x.activate_(activation)?;
    Ok(x)
}

/// `activation(sum + residual)`, with any broadcasting.
fn finish(mut sum: Tensor, residual: Option<&Tensor>, activation: Activation) -> Result<Tensor> {
    match residual {
        Some(residual) if broadcasts_to(residual, &sum) => sum.add_(residual)?,
        Some(residual) => sum = sum.add(residual)?,
        None => {}
    }
    activate(sum, activation)
}

pub(super) fn conv(convolution: &Convolution, args: &Args<'_>) -> Result<Tensor> {
    let Convolution { window, groups, transposed, activation } = convolution;
    let (x, weight) = (args.tensor(0)?, args.tensor(1)?);
    let (bias, residual) = (args.optional(2)?, args.optional(3)?);
    let (shape, rank) = (x.shape(), weight.rank());
    ensure!(
        (3..=5).contains(&rank) && x.rank() == rank,
        Shape,
        "the input {shape:?} and the weight {:?} must both have 3, 4 or 5 dimensions",
        weight.shape()
    );
    let (sizes, kernel) = (&shape[2..], &weight.shape()[2..]);
    let options = window.conv(sizes, kernel)?.groups(*groups);
    let Some(transposed) = transposed else {
        if residual.is_none_or(|own| is_result_of(own, window, x, weight)) {
            return x.fused_conv(weight, bias, options, residual, *activation);
        }
        let sum = x.fused_conv(weight, bias, options, None, Activation::Identity)?;
        return finish(sum, residual, *activation);
    };
    let options = with_cuts(options, window, transposed, sizes, kernel)?;
    let sum = match rank {
        3 => x.conv_transpose1d(weight, bias, options),
        4 => x.conv_transpose2d(weight, bias, options),
        _ => x.conv_transpose3d(weight, bias, options),
    };
    finish(sum?, residual, *activation)
}

/// Whether `tensor` has the shape of this convolution's result.
fn is_result_of(tensor: &Tensor, window: &Window, x: &Tensor, weight: &Tensor) -> bool {
    let (sizes, kernel) = (&x.shape()[2..], &weight.shape()[2..]);
    let Ok(padding) = window.padding(sizes, kernel) else { return false };
    let size = |axis: usize| {
        let padded = padding[axis].into_iter().fold(sizes[axis], usize::saturating_add);
        padded.saturating_sub(window.extent(axis, kernel[axis])) / window.stride(axis) + 1
    };
    let shape = [x.shape()[0], weight.shape()[0]].into_iter().chain((0..sizes.len()).map(size));
    shape.eq(tensor.shape().iter().copied())
}

/// Sets what a transposed convolution cuts off each end of its result. A negative cut extends it.
fn with_cuts(
    options: Conv,
    window: &Window,
    Transposed { output_padding, output_size }: &Transposed,
    sizes: &[usize],
    kernel: &[usize],
) -> Result<Conv> {
    let rank = sizes.len();
    // Some exporters put the batch and the channels in front of the size.
    let output_size = if output_size.len() == rank + 2 { &output_size[2..] } else { output_size };
    for list in [output_padding, output_size] {
        let fits = list.is_empty() || list.len() == rank;
        ensure!(fits, Argument, "{list:?} must have a value for each of {rank} axes");
    }
    let pads = window.padding(sizes, kernel)?;
    let upper = window.padding == Padding::Same { upper: true };
    let cuts = |axis: usize| {
        let (size, stride) = (sizes[axis] as i128, window.stride(axis) as i128);
        let extra = output_padding.get(axis).map_or(0, |&extra| extra as i128);
        let full = (size - 1) * stride + window.extent(axis, kernel[axis]) as i128 + extra;
        let excess = match (output_size.get(axis), &window.padding) {
            (Some(&wanted), _) => Some(full - wanted as i128),
            (None, Padding::Same { .. }) => Some(full - size * stride),
            (None, Padding::Explicit(_)) => None,
        };
        let [low, high] = match excess {
            Some(excess) if excess < 0 => [0, excess],
            Some(excess) => Padding::split(excess as usize, upper).map(|cut| cut as i128),
            None => pads[axis].map(|cut| cut as i128),
        };
        match [low, high - extra].map(isize::try_from) {
            [Ok(low), Ok(high)] => Ok([low, high]),
            _ => bail!(Shape, "the size of the result overflows"),
        }
    };
    Ok(options.uneven_padding((0..rank).map(cuts).collect::<Result<PerDim<_>>>()?))
}

pub(super) fn linear(activation: Activation, args: &Args<'_>) -> Result<Tensor> {
    let sum = args.tensor(0)?.linear(args.tensor(1)?, args.optional(2)?)?;
    finish(sum, args.optional(3)?, activation)
}

pub(super) fn batch_norm(eps: f64, args: &Args<'_>) -> Result<Tensor> {
    let x = args.tensor(0)?;
    let [scale, bias, mean, variance] =
        [1, 2, 3, 4].map(|index| args.tensor(index)?.to_dtype(x.dtype()));
    let options = Norm::new().eps(eps).weight(scale?).bias(bias?);
    match x.rank() {
        1 => x.unsqueeze(1)?.batch_norm(&mean?, &variance?, options)?.squeeze(1),
        _ => x.batch_norm(&mean?, &variance?, options),
    }
}

pub(super) fn layer_norm(axis: isize, eps: f64, args: &Args<'_>) -> Result<Tensor> {
    let (x, scale, bias) = (args.tensor(0)?, args.optional(1)?, args.optional(2)?);
    let first = super::axis(axis as i64, x.rank())?;
    let shape = &x.shape()[first..];
    if scale.iter().chain(&bias).all(|own| own.shape() == shape) {
        let options = scale.into_iter().fold(Norm::new().eps(eps), Norm::weight);
        return x.layer_norm(shape, bias.into_iter().fold(options, Norm::bias));
    }
    let normal = x.layer_norm(shape, Norm::new().eps(eps))?;
    bias.into_iter()
        .try_fold(scale.map_or(Ok(normal.clone()), |own| normal.mul(own))?, |y, b| y.add(b))
}
