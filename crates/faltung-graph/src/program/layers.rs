//! Convolutions, linear layers and norms, with what passes have fused into them.

use faltung::internal::{FusedConv, FusedInput};
use faltung::{Activation, Conv, Norm, Result, Tensor};
use faltung_core::{PerDim, bail, ensure};
use smallvec::SmallVec;

use super::{Args, Results, Value};
use crate::graph::{Convolution, Padding, Statistics, Transposed, Window};

/// Applies `activation`, in place where that cannot be seen.
pub(super) fn activate(mut x: Tensor, activation: Activation) -> Result<Tensor> {
    if x.leaf().is_some() {
        // A leaf may not be changed, but a view of it may.
        x = x.reshape(x.shape())?;
    }
    x.activate_(activation)?;
    Ok(x)
}

pub(super) fn conv(convolution: &Convolution, args: &Args<'_>) -> Result<Tensor> {
    let (activation, parts) = (convolution.input_activation, Convolution::PARTS..args.len());
    if args.len() <= Convolution::SCALE && activation == Activation::Identity {
        return layer(convolution, args.tensor(0)?, args)?.run(args.tensor(0)?);
    }
    let parts = [0].into_iter().chain(parts).map(|index| args.tensor(index));
    let parts = parts.collect::<Result<SmallVec<[_; 4]>>>()?;
    let (scale, shift) = (args.optional(Convolution::SCALE)?, args.optional(Convolution::SHIFT)?);
    let input = FusedInput { parts: &parts, scale, shift, activation };
    // If the first part does not fit the layer, broadcasting may yet make an input that does.
    if let Ok(layer) = layer(convolution, parts[0], args)
        && let Some(result) = layer.try_run_on(&input)?
    {
        return Ok(result);
    }
    let mut x = if parts.len() > 1 { Tensor::cat(&parts, 1)? } else { parts[0].clone() };
    x = scale.map_or(Ok(x.clone()), |scale| x.mul(scale))?;
    x = shift.map_or(Ok(x.clone()), |shift| x.add(shift))?;
    x = activate(x, activation)?;
    layer(convolution, &x, args)?.run(&x)
}

/// The layer for an input with the spatial sizes of `x`.
fn layer<'a>(convolution: &Convolution, x: &Tensor, args: &'a Args<'_>) -> Result<FusedConv<'a>> {
    let Convolution { ref window, groups, ref transposed, activation, .. } = *convolution;
    let (weight, bias, residual) = (args.tensor(1)?, args.optional(2)?, args.optional(3)?);
    let (shape, rank) = (x.shape(), weight.rank());
    ensure!(
        (3..=5).contains(&rank) && x.rank() == rank,
        Shape,
        "the input {shape:?} and the weight {:?} must both have 3, 4 or 5 dimensions",
        weight.shape()
    );
    let (sizes, kernel) = (&shape[2..], &weight.shape()[2..]);
    let mut options = window.conv(sizes, kernel)?.groups(groups);
    if let Some(transposed) = transposed {
        options = with_cuts(options, window, transposed, sizes, kernel)?;
    }
    Ok(FusedConv {
        weight,
        bias,
        options,
        is_transposed: transposed.is_some(),
        residual,
        activation,
    })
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
    args.tensor(0)?.fused_linear(args.tensor(1)?, args.optional(2)?, args.optional(3)?, activation)
}

pub(super) fn norm(statistics: Statistics, options: Norm, args: &Args<'_>) -> Result<Results> {
    let x = args.tensor(0)?;
    let cast = |index| args.optional(index)?.map(|own| own.to_dtype(x.dtype())).transpose();
    let options = cast(1)?.into_iter().fold(options, Norm::weight);
    let mut options = cast(2)?.into_iter().fold(options, Norm::bias);
    if let Some(residual) = args.optional(3)? {
        options = options.residual(if x.rank() == 1 {
            residual.unsqueeze(-1)?
        } else {
            residual.clone()
        });
    }
    if args.has(6) {
        options = options.momentum(args.float(6)?);
    }
    let mut running = cast(4)?.zip(cast(5)?).map(<[Tensor; 2]>::from);
    let result = match (statistics, &mut running) {
        (Statistics::Running, None) => bail!(Argument, "its mean or its variance is missing"),
        (Statistics::Running, Some([mean, variance])) if x.rank() == 1 => {
            x.unsqueeze(1)?.batch_norm(mean, variance, options)?.squeeze(-1)
        }
        (Statistics::Running, Some([mean, variance])) => x.batch_norm(mean, variance, options),
        (Statistics::OfBatch, own) => {
            x.batch_norm_training(own.as_mut().map(<[_; 2]>::each_mut), options)
        }
        (Statistics::OfInstance, own) => {
            x.instance_norm(own.as_mut().map(<[_; 2]>::each_mut), options)
        }
        (Statistics::OfGroups(groups), _) => x.group_norm(groups, options),
    };
    let updated = running.filter(|_| statistics != Statistics::Running).into_iter().flatten();
    Ok([result?].into_iter().chain(updated).map(Value::Tensor).collect())
}

pub(super) fn layer_norm(
    axis: isize,
    is_single: bool,
    eps: f64,
    args: &Args<'_>,
) -> Result<Tensor> {
    let (x, mut options) = (args.tensor(0)?, Norm::new().eps(eps));
    let first = super::axis(axis as i64, x.rank())?;
    let dims = first..if is_single { first + 1 } else { x.rank() };
    // A factor is fused if it has the sizes of those dimensions, and no others.
    let fitted = |factor: &Tensor| {
        let size = |dim: usize| {
            (dim + factor.rank()).checked_sub(x.rank()).map_or(1, |own| factor.shape()[own])
        };
        let fits = |dim| size(dim) == if dims.contains(&dim) { x.shape()[dim] } else { 1 };
        let is_valid = factor.rank() <= x.rank() && (0..x.rank()).all(fits);
        is_valid.then(|| factor.reshape(&x.shape()[dims.clone()]).ok())?
    };
    let (mut scale, mut bias) = (args.optional(1)?, args.optional(2)?);
    if let Some(weight) = scale.and_then(fitted) {
        (options, scale) = (options.weight(weight), None);
    }
    if let Some(own) = bias.filter(|_| scale.is_none()).and_then(fitted) {
        (options, bias) = (options.bias(own), None);
    }
    let last = dims.end as isize - 1;
    let normal =
        x.transpose(last, -1)?.layer_norm(&x.shape()[dims], options)?.transpose(last, -1)?;
    let scaled = scale.map_or(Ok(normal.clone()), |scale| normal.mul(scale))?;
    bias.map_or(Ok(scaled.clone()), |bias| scaled.add(bias))
}
