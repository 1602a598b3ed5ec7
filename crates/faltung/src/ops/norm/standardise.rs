//! What the norms share: the step to mean 0 and variance 1, and its gradient.

use faltung_core::{Fused, Map, PerDim, Result};
use smallvec::smallvec;

use super::AllReduce;
use crate::autograd::{Few, Record};
use crate::ops::along_dim::fused;
use crate::ops::collapsed::{Collapsed, broadcast_dims};
use crate::ops::elementwise::fused_into;
use crate::ops::epilogue::{Epilogue, Point, gradient_and_sums};
use crate::ops::statistics::{composed_moments, moments};
use crate::{Activation, Dims, Tensor, is_grad_enabled, keep};

fn mul_add(input: &Tensor, scale: &Tensor, shift: &Tensor) -> Result<Tensor> {
    scale_and_shift(input, [scale, shift], Epilogue::default())
}

/// The `epilogue` of `input * scale + shift`, where the two factors have one shape.
pub(super) fn scale_and_shift(
    input: &Tensor,
    [scale, shift]: [&Tensor; 2],
    epilogue: Epilogue<'_>,
) -> Result<Tensor> {
    let lines = Collapsed::along(input, scale.shape())?;
    let [fused, rest] = epilogue.split(input, &lines);
    let output = fused.after_affine(input, &lines, [scale, shift])?;
    let (activation, has_residual) = (fused.activation, fused.residual.is_some());
    // The input is only saved for the gradient of the scale, or for the activation's.
    let needs_input = scale.is_tracked() || activation != Activation::Identity;
    let saved = [if needs_input { input } else { scale }, scale, shift];
    let record = Record::new("mul_add", &output).inputs(
        &Few::from_iter([input, scale, shift].into_iter().chain(fused.residual)),
        &Few::from_iter(saved.into_iter().chain(saved_output(fused, &output))),
        move |mut ctx| {
            let (grad, [input, scale, shift]) = (ctx.take(), ctx.saved());
            let point = slope_point(ctx.saved.get(3), input, [scale, shift]);
            let zero = ctx.needed[1].then(|| scale.detach().zeros_like()).transpose()?;
            let centred = zero.as_ref().map(|zero| [input, zero]);
            let (grad, sums) = gradient_and_sums(activation, grad, point, &lines, centred)?;
            let [of_shift, of_scale] = match sums {
                Some(sums) => sums.map(Some),
                None => [Some(grad.clone()), ctx.needed[1].then(|| grad.mul(input)).transpose()?],
            };
            let of_input = ctx.needed[0].then(|| grad.mul(scale)).transpose()?;
            let of_residual = has_residual.then_some(Some(grad));
            Ok([of_input, of_scale, of_shift].into_iter().chain(of_residual).collect())
        },
    );
    let recorded = record.finish()?;
    drop(output);
    rest.apply(recorded)
}

/// The output, if the activation's slope must be taken there.
fn saved_output<'a>(fused: Epilogue<'_>, output: &'a Tensor) -> Option<&'a Tensor> {
    (fused.residual.is_some() && fused.activation != Activation::Identity).then_some(output)
}

fn slope_point<'a>(
    saved_output: Option<&'a Tensor>,
    input: &'a Tensor,
    factors: [&'a Tensor; 2],
) -> Point<'a> {
    match saved_output {
        Some(value) => Point { value, factors: None },
        None => Point { value: input, factors: Some(factors) },
    }
}

/// The gradients of the input, weight and bias of any normalisation over `dims`, composed of
/// differentiable operations. This is the path for second derivatives, and for devices without the
/// fused kernels.
fn gradients(
    grad: &Tensor,
    input: &Tensor,
    weight: &Tensor,
    dims: &Dims,
    eps: f64,
) -> Result<Few<Option<Tensor>>> {
    let [mean, variance] = composed_moments(input, dims)?;
    let (scale, weighted) = (variance.add(eps)?.rsqrt()?, grad.mul(weight)?);
    let unit = input.sub(mean)?.mul(&scale)?;
    let explained = unit
        .mul(weighted.mul(&unit)?.mean(keep(dims.clone()))?)?
        .add(weighted.mean(keep(dims.clone()))?)?;
    Ok(smallvec![
        Some(weighted.sub(explained)?.mul(scale)?),
        Some(grad.mul(unit)?),
        Some(grad.clone())
    ])
}

/// Normalises over the `reduced` dimensions, with a weight and a bias that are constant over the
/// pixels. Also returns the mean and the variance.
pub(super) fn standardise(
    name: &'static str,
    input: &Tensor,
    reduced: PerDim<bool>,
    [weight, bias]: [&Tensor; 2],
    eps: f64,
    epilogue: Epilogue<'_>,
) -> Result<(Tensor, [Tensor; 2])> {
    let [mean, variance] = moments(input, &reduced)?;
    let scale = variance.add(eps)?.rsqrt()?;
    let slope = scale.mul(weight.detach())?;
    let shift = bias.detach().sub(mean.mul(&slope)?)?;
    // Along the reduced dimensions on which the weight is constant, all three gradients need only
    // two sums: `Σ grad` and `Σ grad (input - mean)`.
    let summed = reduced.iter().zip(broadcast_dims(input, weight.shape())).map(|(&a, b)| a && b);
    let lines = Collapsed::new(input, &PerDim::from_iter(summed))?;
    let [fused, rest] = epilogue.split(input, &lines);
    let output = fused.after_affine(input, &lines, [&slope, &shift])?;
    let (activation, has_residual) = (fused.activation, fused.residual.is_some());
    let saved = [input, weight, bias, &mean, &scale, &slope, &shift];
    let record = Record::new(name, &output).inputs(
        &Few::from_iter([input, weight, bias].into_iter().chain(fused.residual)),
        &Few::from_iter(saved.into_iter().chain(saved_output(fused, &output))),
        move |mut ctx| {
            let (grad, [input, weight, bias, mean, scale, slope, shift]) =
                (ctx.take(), ctx.saved());
            let dims = Dims::from_mask(&reduced);
            let mut factors = [slope.clone(), shift.clone()];
            if is_grad_enabled() && !activation.has_slope_of_output() {
                // The activation's slope depends on the input through the statistics too.
                let [mean, variance] = composed_moments(input, &dims)?;
                let slope = variance.add(eps)?.rsqrt()?.mul(weight)?;
                factors = [slope.clone(), bias.sub(mean.mul(slope)?)?];
            }
            let point = slope_point(ctx.saved.get(7), input, factors.each_ref());
            let (grad, sums) =
                gradient_and_sums(activation, grad, point, &lines, Some([input, mean]))?;
            let of_residual = has_residual.then(|| ctx.needed[3].then(|| grad.clone()));
            let Some([of_bias, centred]) = sums else {
                let own = gradients(&grad, input, weight, &dims, eps)?;
                return Ok(own.into_iter().chain(of_residual).collect());
            };
            let (of_weight, count) = (centred.mul(scale)?, (input.numel() / mean.numel()) as f64);
            let average =
                |sums: &Tensor| sums.mul(weight)?.sum(keep(dims.clone()))?.mul(scale)?.div(-count);
            let of_input = ctx.needed[0].then(|| {
                let of_input = &average(&of_weight)?.mul(scale)?;
                let constant = &average(&of_bias)?.sub(of_input.mul(mean)?)?;
                let others = [slope, input, of_input, constant];
                fused_into(Map::MulAddMulAdd, grad, input, &others, |grad| {
                    grad.mul(slope)?.add(mul_add(input, of_input, constant)?)
                })
            });
            let own = [of_input.transpose()?, Some(of_weight), Some(of_bias)];
            Ok(own.into_iter().chain(of_residual).collect())
        },
    );
    let recorded = record.finish()?;
    drop(output);
    Ok((rest.apply(recorded)?, [mean, variance]))
}

/// Normalises each row of a matrix.
pub(super) fn normalise_rows(
    input: &Tensor,
    [weight, bias]: [&Tensor; 2],
    eps: f64,
) -> Result<Tensor> {
    let (rows, len) = (input.shape()[0], input.shape()[1]);
    let Some([output, statistics]) =
        fused(Fused::LayerNorm { eps }, &[input, weight, bias], [&[rows, len], &[rows, 2]])?
    else {
        let [mean, variance] = composed_moments(input, &1.into())?;
        return mul_add(&input.sub(mean)?.mul(variance.add(eps)?.rsqrt()?)?, weight, bias);
    };
    let record = Record::new("layer_norm", &output).inputs(
        &[input, weight, bias],
        &[input, weight, &statistics],
        move |ctx| {
            let (grad, [input, weight, statistics]) = (ctx.gradient(), ctx.saved());
            let shapes: [&[usize]; 2] = [&[rows, len], &[rows.div_ceil(64), 2, len]];
            let results = if is_grad_enabled() {
                None
            } else {
                fused(Fused::LayerNormGrad, &[grad, input, weight, statistics], shapes)?
            };
            let Some([of_input, parts]) = results else {
                return gradients(grad, input, weight, &1.into(), eps);
            };
            Ok([of_input].into_iter().chain(parts.sum(0)?.unbind(0)?).map(Some).collect())
        },
    );
    record.finish()
}

/// Like [`standardise`], with the statistics of all ranks, which together have `count` values for
/// each channel. A rank with an empty batch must still call the same collectives.
pub(super) fn standardise_across_ranks(
    sum: AllReduce,
    count: usize,
    input: &Tensor,
    reduced: &[bool],
    [weight, bias]: [&Tensor; 2],
    eps: f64,
) -> Result<(Tensor, [Tensor; 2])> {
    let (dims, share) = (
        keep(Dims::from_mask(reduced)),
        (input.numel() / weight.numel().max(1)) as f64 / count as f64,
    );
    let or_zero = |own: Tensor| own.where_or(&(input.numel() > 0).into(), 0);
    let own_mean = or_zero(input.mean(dims.clone())?)?;
    let mean = sum(&own_mean.mul(share)?)?;
    let spread = or_zero(input.var_with(dims, 0.0)?)?.add(own_mean.sub(&mean)?.square()?)?;
    let variance = sum(&spread.mul(share)?)?;
    let slope = variance.add(eps)?.rsqrt()?.mul(weight)?;
    Ok((mul_add(input, &slope, &bias.sub(mean.mul(&slope)?)?)?, [mean.detach(), variance.detach()]))
}
