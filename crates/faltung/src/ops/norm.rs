//! Batch, instance, group and layer normalisation.

use faltung_core::{DType, Fused, Map, PerDim, Result, bail, ensure};
use smallvec::smallvec;

use super::elementwise::{fused_into, map};
use super::lines::fused;
use super::statistics::{Folded, composed_moments, moments};
use super::{named, same_floats};
use crate::autograd::{Few, Record};
use crate::{Create, Dims, Tensor, context, is_grad_enabled, keep, no_grad};

/// The options of a normalisation.
#[derive(Clone, Debug)]
#[must_use]
pub struct Norm {
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    eps: f64,
    momentum: f64,
}

impl Default for Norm {
    fn default() -> Norm {
        Norm { weight: None, bias: None, eps: 1e-5, momentum: 0.1 }
    }
}

impl Norm {
    /// No weight or bias, an `eps` of 1e-5 and a momentum of 0.1.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([5., 5.])?.layer_norm([2], Norm::new())?, [0., 0.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new() -> Norm {
        Norm::default()
    }

    /// Multiplies the result by `weight`.
    ///
    /// ```
    /// # use faltung::*;
    /// let options = Norm::new().eps(0.).weight(Tensor::new([2., 3.])?);
    /// assert_eq!(Tensor::new([1., 5.])?.layer_norm([2], options)?, [-2., 3.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn weight(self, weight: impl Into<Tensor>) -> Norm {
        Norm { weight: Some(weight.into()), ..self }
    }

    /// Adds `bias` to the result.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([5., 5.])?.layer_norm([2], Norm::new().bias(Tensor::new([2., 3.])?))?,
    ///     [2., 3.]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bias(self, bias: impl Into<Tensor>) -> Norm {
        Norm { bias: Some(bias.into()), ..self }
    }

    /// Sets what is added to the variance.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 2.])?.layer_norm([2], Norm::new().eps(3.))?, [-0.5, 0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn eps(self, eps: f64) -> Norm {
        Norm { eps, ..self }
    }

    /// Sets how far running statistics move toward those of a batch.
    ///
    /// ```
    /// # use faltung::*;
    /// let (mut mean, mut var) = (Tensor::new([0.])?, Tensor::new([1.])?);
    /// Tensor::new([[2.], [6.]])?
    ///     .batch_norm_training(Some([&mut mean, &mut var]), Norm::new().momentum(0.5))?;
    /// assert!(mean == [2.] && var == [4.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn momentum(self, momentum: f64) -> Norm {
        Norm { momentum, ..self }
    }

    /// The weight and the bias, or ones and zeros, which must have `shape`, in the dtype of `wide`.
    fn affine(&self, input: &Tensor, wide: &Tensor, shape: &[usize]) -> Result<[Tensor; 2]> {
        same_floats([("input", input)])?;
        let get = |role: &str, given: &Option<Tensor>, default: f64| match given {
            Some(given) => parameter(role, given, input, shape),
            None => Tensor::full_with([], default, Create::like(wide))?.expanded(shape),
        };
        Ok([get("weight", &self.weight, 1.0)?, get("bias", &self.bias, 0.0)?])
    }
}

/// A checked parameter, widened. With sixteen-bit input it may be `f32` already.
fn parameter(role: &str, given: &Tensor, input: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if input.dtype().size() > 2 || given.dtype() != DType::F32 {
        same_floats([("input", input), (role, given)])?;
    }
    ensure!(
        given.shape() == shape,
        Shape,
        "the {role} must have the shape {shape:?}, but has {:?}",
        given.shape()
    );
    given.widened()
}

impl Tensor {
    /// Normalises each channel of `[batch, channel, ..]` by given statistics, as in evaluation.
    ///
    /// ```
    /// # use faltung::*;
    /// let (mean, var) = (Tensor::new([1.])?, Tensor::new([4.])?);
    /// assert_eq!(
    ///     Tensor::new([[3.], [7.]])?.batch_norm(&mean, &var, Norm::new().eps(0.))?,
    ///     [[1.], [3.]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn batch_norm(&self, mean: &Tensor, var: &Tensor, options: Norm) -> Result<Tensor> {
        named("batch_norm", || {
            let (input, channels) = (&self.widened()?, &[self.channels()?]);
            let [weight, bias] = options.affine(self, input, channels)?;
            let scale = parameter("variance", var, self, channels)?
                .add(options.eps)?
                .rsqrt()?
                .mul(weight)?;
            let shift = bias.sub(parameter("mean", mean, self, channels)?.mul(&scale)?)?;
            mul_add(
                input,
                &scale.along_channels(self.rank())?,
                &shift.along_channels(self.rank())?,
            )?
            .to_dtype(self.dtype())
        })
    }

    /// Normalises each channel of `[batch, channel, ..]` by its own mean and variance, and moves
    /// the `running` `[mean, variance]` toward those.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([[3.], [7.]])?.batch_norm_training(None, Norm::new().eps(0.))?,
    ///     [[-1.], [1.]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn batch_norm_training(
        &self,
        running: Option<[&mut Tensor; 2]>,
        options: Norm,
    ) -> Result<Tensor> {
        named("batch_norm", || self.normalise_channels(true, running, &options))
    }

    /// Normalises each channel of each sample of `[batch, channel, ..]` over its pixels, and moves
    /// the `running` `[mean, variance]` toward the batch's average of those.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([[[3., 7.]]])?.instance_norm(None, Norm::new().eps(0.))?,
    ///     [[[-1., 1.]]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn instance_norm(
        &self,
        running: Option<[&mut Tensor; 2]>,
        options: Norm,
    ) -> Result<Tensor> {
        named("instance_norm", || self.normalise_channels(false, running, &options))
    }

    fn normalise_channels(
        &self,
        over_batch: bool,
        running: Option<[&mut Tensor; 2]>,
        options: &Norm,
    ) -> Result<Tensor> {
        let (input, channels) = (&self.widened()?, &[self.channels()?]);
        let [weight, bias] =
            options.affine(self, input, channels)?.map(|value| value.along_channels(self.rank()));
        let reduced: PerDim<bool> =
            (0..self.rank()).map(|dim| dim > 1 || (dim == 0 && over_batch)).collect();
        let count: usize = self
            .shape()
            .iter()
            .zip(&reduced)
            .map(|(&size, &reduced)| if reduced { size } else { 1 })
            .product();
        ensure!(
            count != 1,
            Shape,
            "a variance needs more than one value, but the input's shape is {:?}",
            self.shape()
        );
        for (role, statistic) in ["mean", "variance"].into_iter().zip(running.iter().flatten()) {
            parameter(role, statistic, self, channels)?;
        }
        let (output, [mean, variance]) = standardise(
            if over_batch { "batch_norm" } else { "instance_norm" },
            input,
            reduced,
            [&weight?, &bias?],
            options.eps,
        )?;
        if let Some(running) = running.filter(|_| self.numel() > 0 && !context::is_replaying()) {
            let unbiased = variance.mul(count as f64 / (count as f64 - 1.0))?;
            for (running, own) in running.into_iter().zip([mean, unbiased]) {
                no_grad(|| {
                    running.mul_(1.0 - options.momentum)?;
                    running.add_scaled_(own.mean(0)?.reshaped(channels)?, options.momentum)
                })?;
            }
        }
        output.to_dtype(self.dtype())
    }

    /// Normalises each of `groups` runs of channels in each sample of `[batch, channel, ..]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([[1., 3., 10., 30.]])?.group_norm(2, Norm::new().eps(0.))?,
    ///     [[-1., 1., -1., 1.]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn group_norm(&self, groups: usize, options: Norm) -> Result<Tensor> {
        named("group_norm", || {
            let (input, channels, shape) = (&self.widened()?, self.channels()?, self.shape());
            ensure!(
                groups > 0 && channels.is_multiple_of(groups),
                Argument,
                "groups must divide the {channels} channels, but it is {groups}"
            );
            let grouped = [shape[0], groups, channels / groups, shape[2..].iter().product()];
            let [weight, bias] = options
                .affine(self, input, &[channels])?
                .map(|value| value.reshaped(&[groups, channels / groups, 1]));
            let (output, _) = standardise(
                "group_norm",
                &input.reshaped(&grouped)?,
                smallvec![false, false, true, true],
                [&weight?, &bias?],
                options.eps,
            )?;
            output.reshaped(shape)?.to_dtype(self.dtype())
        })
    }

    /// Normalises over the last dimensions, which must have `shape`, as must the weight and the
    /// bias.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([[1., 3.], [10., 30.]])?.layer_norm([2], Norm::new().eps(0.))?,
    ///     [[-1., 1.]; 2]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn layer_norm(&self, shape: impl AsRef<[usize]>, options: Norm) -> Result<Tensor> {
        named("layer_norm", || {
            let (input, shape, own) = (&self.widened()?, shape.as_ref(), self.shape());
            ensure!(
                !shape.is_empty() && own.ends_with(shape),
                Shape,
                "the input {own:?} must end in the shape {shape:?}, which has a dimension"
            );
            let size = [own[..own.len() - shape.len()].iter().product(), shape.iter().product()];
            let [weight, bias] =
                options.affine(self, input, shape)?.map(|value| value.reshaped(&size[1..]));
            normalise_rows(&input.reshaped(&size)?, [&weight?, &bias?], options.eps)?
                .reshaped(own)?
                .to_dtype(self.dtype())
        })
    }

    fn channels(&self) -> Result<usize> {
        match self.shape() {
            &[_, channels, ..] => Ok(channels),
            shape => {
                bail!(Shape, "the input must be [batch, channel, ..], but its shape is {shape:?}")
            }
        }
    }
}

fn mul_add(input: &Tensor, scale: &Tensor, shift: &Tensor) -> Result<Tensor> {
    Record::new("mul_add", &map(Map::MulAdd, &[input, scale, shift])?)
        .input(input, [scale], |grad, [scale]| grad.mul(scale))
        .input(scale, [input], |grad, [input]| grad.mul(input))
        .input(shift, [], |grad, []| Ok(grad.clone()))
        .finish()
}

/// The gradients of the input, weight and bias of any normalisation over `dims`, by their
/// definition.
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
fn standardise(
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
        move |mut given| {
            let (grad, [input, weight, mean, scale], dims) =
                (given.take(), given.saved(), Dims::from_mask(&reduced));
            // Where the weight is constant too, two sums stand for all of the gradient.
            let is_constant = |dim: usize| {
                (dim + weight.rank())
                    .checked_sub(input.rank())
                    .is_none_or(|dim| weight.shape()[dim] == 1)
            };
            let folded = Folded::new(
                input,
                &(0..input.rank())
                    .map(|dim| reduced[dim] && is_constant(dim))
                    .collect::<PerDim<_>>(),
            )?;
            let sums = if is_grad_enabled() {
                None
            } else {
                folded.run(Fused::CentredSums, &[&grad, input], Some(mean))?
            };
            let Some([of_bias, centred]) = sums else {
                return gradients(&grad, input, weight, &dims, eps);
            };
            let (of_weight, count) = (centred.mul(scale)?, (input.numel() / mean.numel()) as f64);
            let average =
                |sums: &Tensor| sums.mul(weight)?.sum(keep(dims.clone()))?.mul(scale)?.div(-count);
            let of_input = given.needed[0].then(|| {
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
fn normalise_rows(input: &Tensor, [weight, bias]: [&Tensor; 2], eps: f64) -> Result<Tensor> {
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
        move |given| {
            let (grad, [input, weight, statistics]) = (given.only(), given.saved());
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
