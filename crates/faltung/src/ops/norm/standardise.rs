//! What the norms share: the step to mean 0 and variance 1, and its gradient.

use faltung_core::{Fused, Map, PerDim, Result};
use smallvec::smallvec;

use super::AllReduce;
use crate::autograd::{Few, Record};
use crate::ops::along_dim::fused;
use crate::ops::elementwise::{fused_into, map};
use crate::ops::statistics::{Collapsed, composed_moments, moments};
use crate::{Dims, Tensor, is_grad_enabled, keep};

pub(super) fn mul_add(input: &Tensor, scale: &Tensor, shift: &Tensor) -> Result<Tensor> {
    Record::new("mul_add", &map(Map::MulAdd, &[input, scale, shift])?)
        .input(input, [scale], |grad, [scale]| grad.mul(scale))
        .input(scale, [input], |grad, [input]| grad.mul(input))
        .input(shift, [], |grad, []| Ok(grad.clone()))
        .finish()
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
) -> Result<(Tensor, [Tensor; 2])> {
    let [mean, variance] = moments(input, &reduced)?;
    let scale = variance.add(eps)?.rsqrt()?;
    let slope = scale.mul(weight.detach())?;
    let output = &map(Map::MulAdd, &[input, &slope, &bias.detach().sub(mean.mul(&slope)?)?])?;
    let record = Record::new(name, output).inputs(
        &[input, weight, bias],
        &[input, weight, &mean, &scale],
        move |mut ctx| {
            let (grad, [input, weight, mean, scale], dims) =
                (ctx.take(), ctx.saved(), Dims::from_mask(&reduced));
            // Along the reduced dimensions on which the weight is constant, all three gradients
            // need only two sums: `Σ grad` and `Σ grad (input - mean)`.
            let is_constant = |dim: usize| {
                (dim + weight.rank())
                    .checked_sub(input.rank())
                    .is_none_or(|dim| weight.shape()[dim] == 1)
            };
            let collapsed = Collapsed::new(
                input,
                &(0..input.rank())
                    .map(|dim| reduced[dim] && is_constant(dim))
                    .collect::<PerDim<_>>(),
            )?;
            let sums = if is_grad_enabled() {
                None
            } else {
                collapsed.run(Fused::CentredSums, &[&grad, input], Some(mean))?
            };
            let Some([of_bias, centred]) = sums else {
                return gradients(&grad, input, weight, &dims, eps);
            };
            let (of_weight, count) = (centred.mul(scale)?, (input.numel() / mean.numel()) as f64);
            let average =
                |sums: &Tensor| sums.mul(weight)?.sum(keep(dims.clone()))?.mul(scale)?.div(-count);
            let of_input = ctx.needed[0].then(|| {
                let (of_grad, of_input) = (&scale.mul(weight)?, &average(&of_weight)?.mul(scale)?);
                let constant = &average(&of_bias)?.sub(of_input.mul(mean)?)?;
                fused_into(
                    Map::MulAddMulAdd,
                    grad,
                    input,
                    &[of_grad, input, of_input, constant],
                    |grad| grad.mul(of_grad)?.add(mul_add(input, of_input, constant)?),
                )
            });
            Ok(smallvec![of_input.transpose()?, Some(of_weight), Some(of_bias)])
        },
    );
    Ok((record.finish()?, [mean, variance]))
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
