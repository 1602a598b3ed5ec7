//! Batch, instance, group and layer normalisation.

mod standardise;
mod traced;

use faltung_core::{DType, PerDim, Result, bail, ensure};
use smallvec::smallvec;
use standardise::{normalise_rows, scale_and_shift, standardise, standardise_across_ranks};

use super::epilogue::Epilogue;
use super::{named, same_floats};
use crate::trace::{self, Statistics};
use crate::{Activation, Create, Tensor, context, no_grad};

/// The options of a normalisation.
#[derive(Clone, Debug)]
#[must_use]
pub struct Norm {
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    eps: f64,
    momentum: f64,
    all_reduce: Option<AllReduce>,
    residual: Option<Tensor>,
    activation: Activation,
}

/// A differentiable sum of a tensor over all ranks, for synchronised batch norm.
pub(crate) type AllReduce = fn(&Tensor) -> Result<Tensor>;

impl Default for Norm {
    fn default() -> Norm {
        Norm {
            weight: None,
            bias: None,
            eps: 1e-5,
            momentum: 0.1,
            all_reduce: None,
            residual: None,
            activation: Activation::Identity,
        }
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

    pub(crate) fn all_reduce(self, all_reduce: Option<AllReduce>) -> Norm {
        Norm { all_reduce, ..self }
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

    /// Adds `residual` after the bias.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([5., 5.])?;
    /// assert_eq!(x.layer_norm([2], Norm::new().residual(&x))?, [5., 5.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn residual(self, residual: impl Into<Tensor>) -> Norm {
        Norm { residual: Some(residual.into()), ..self }
    }

    /// Applies `activation` last. In batch and instance norm on the CPU, it and the
    /// [`residual`](Norm::residual) take no pass over memory of their own, forward or backward.
    ///
    /// ```
    /// # use faltung::*;
    /// let options = Norm::new().eps(0.).activation(Activation::Relu);
    /// assert_eq!(Tensor::new([[1.], [5.]])?.batch_norm_training(None, options)?, [[0.], [1.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn activation(self, activation: Activation) -> Norm {
        Norm { activation, ..self }
    }

    fn epilogue(&self) -> Epilogue<'_> {
        Epilogue { residual: self.residual.as_ref(), activation: self.activation }
    }

    /// The weight and the bias, which must have `shape`, in the dtype of `wide`. They default to
    /// ones and zeros.
    fn affine(&self, input: &Tensor, wide: &Tensor, shape: &[usize]) -> Result<[Tensor; 2]> {
        same_floats([("input", input)])?;
        let get = |role: &str, given: &Option<Tensor>, default: f64| match given {
            Some(given) => parameter(role, given, input, shape),
            None => Tensor::full_with([], default, Create::like(wide))?.expanded(shape),
        };
        Ok([get("weight", &self.weight, 1.0)?, get("bias", &self.bias, 0.0)?])
    }
}

/// Checks a parameter's shape and dtype, and widens it from 16 bits to `f32`. It must have the
/// input's dtype, or for a 16-bit input, may be `f32`.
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
            if options.is_traced([self, mean, var]) {
                let running = [
                    parameter("mean", mean, self, channels)?,
                    parameter("variance", var, self, channels)?,
                ];
                return options.record(Statistics::Running, self, channels, &running);
            }
            let [weight, bias] = options.affine(self, input, channels)?;
            let scale = parameter("variance", var, self, channels)?
                .add(options.eps)?
                .rsqrt()?
                .mul(weight)?;
            let shift = bias.sub(parameter("mean", mean, self, channels)?.mul(&scale)?)?;
            let [scale, shift] = [scale, shift].map(|factor| factor.along_channels(self.rank()));
            scale_and_shift(input, [&scale?, &shift?], options.epilogue())?.to_dtype(self.dtype())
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
        let count = match options.all_reduce {
            Some(sum) => sum(&Tensor::new(count as i64)?)?.item::<i64>()? as usize,
            None => count,
        };
        ensure!(
            count != 1,
            Shape,
            "a variance needs more than one value, but the input's shape is {:?}",
            self.shape()
        );
        for (role, statistic) in ["mean", "variance"].into_iter().zip(running.iter().flatten()) {
            parameter(role, statistic, self, channels)?;
        }
        if options.is_traced([self]) {
            if running.is_some() || options.all_reduce.is_some() {
                trace::refuse_training(self)?;
            }
            return match over_batch {
                true => options.record_composed(self, &reduced, [&weight?, &bias?]),
                false => options.record(Statistics::OfInstance, self, channels, &[]),
            };
        }
        let (name, affine) =
            (if over_batch { "batch_norm" } else { "instance_norm" }, [&weight?, &bias?]);
        let (output, [mean, variance]) = match options.all_reduce {
            Some(sum) => {
                let (output, statistics) =
                    standardise_across_ranks(sum, count, input, &reduced, affine, options.eps)?;
                (options.epilogue().apply(output)?, statistics)
            }
            None => standardise(name, input, reduced, affine, options.eps, options.epilogue())?,
        };
        if let Some(running) =
            running.filter(|_| count > 0 && variance.numel() > 0 && !context::is_replaying())
        {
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
            if options.is_traced([self]) {
                return options.record(Statistics::OfGroups(groups), self, &[channels], &[]);
            }
            let grouped = [shape[0], groups, channels / groups, shape[2..].iter().product()];
            let [weight, bias] = options
                .affine(self, input, &[channels])?
                .map(|value| value.reshaped(&[groups, channels / groups, 1]));
            // A residual has the shape of the result, and not that of the groups.
            let mut parts = [options.epilogue(), Epilogue::default()];
            parts.rotate_left(usize::from(options.residual.is_some()));
            let (output, _) = standardise(
                "group_norm",
                &input.reshaped(&grouped)?,
                smallvec![false, false, true, true],
                [&weight?, &bias?],
                options.eps,
                parts[0],
            )?;
            parts[1].apply(output.reshaped(shape)?)?.to_dtype(self.dtype())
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
            if options.is_traced([self]) {
                return options.record(Statistics::OfLayer(shape.len()), self, shape, &[]);
            }
            let size = [own[..own.len() - shape.len()].iter().product(), shape.iter().product()];
            let [weight, bias] =
                options.affine(self, input, shape)?.map(|value| value.reshaped(&size[1..]));
            let rows = normalise_rows(&input.reshaped(&size)?, [&weight?, &bias?], options.eps)?;
            options.epilogue().apply(rows.reshaped(own)?)?.to_dtype(self.dtype())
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
