//! Batch and instance normalisation, which may keep running statistics.

use faltung_core::{Result, bail, ensure};

use super::norm::{affine, options};
use super::state::Cell;
use super::{Buffer, Mode, Module, Param, Visitor, layer};
use crate::ops::{AllReduce, named};
use crate::{Activation, Norm, Tensor, context, no_grad};

/// Normalises each channel over `RANK` axes, and over the batch or not. Name it by an alias such as
/// [`BatchNorm2d`] or [`InstanceNorm2d`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChannelNorm<const RANK: usize, const OVER_BATCH: bool = true> {
    /// `[channels]`, if it is [`affine`](ChannelNorm::affine).
    pub weight: Option<Param>,
    /// `[channels]`, if it is [`affine`](ChannelNorm::affine).
    pub bias: Option<Param>,
    running: Option<Running>,
    channels: usize,
    eps: f64,
    momentum: Option<f64>,
    mode: Mode,
    all_reduce: Cell<Option<AllReduce>>,
}

#[derive(Clone, Debug)]
struct Running {
    mean: Buffer,
    var: Buffer,
    batches: Buffer,
}

/// Batch normalisation of `[batch, channel]` or `[batch, channel, length]`.
pub type BatchNorm1d = ChannelNorm<1>;
/// Batch normalisation of `[batch, channel, height, width]`.
pub type BatchNorm2d = ChannelNorm<2>;
/// Batch normalisation of `[batch, channel, depth, height, width]`.
pub type BatchNorm3d = ChannelNorm<3>;
/// Instance normalisation over length.
pub type InstanceNorm1d = ChannelNorm<1, false>;
/// Instance normalisation over height and width.
pub type InstanceNorm2d = ChannelNorm<2, false>;
/// Instance normalisation over depth, height and width.
pub type InstanceNorm3d = ChannelNorm<3, false>;

impl<const RANK: usize, const OVER_BATCH: bool> ChannelNorm<RANK, OVER_BATCH> {
    const NAME: &str = match OVER_BATCH {
        true => ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"][RANK - 1],
        false => ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"][RANK - 1],
    };

    /// A layer with PyTorch's defaults: batch normalisation is affine and tracks running
    /// statistics, and instance normalisation does neither.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// assert_eq!(nn::BatchNorm2d::new(2)?.state_dict()["running_var"], [1., 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(channels: usize) -> Result<Self> {
        let (eps, momentum, mode) = (1e-5, Some(0.1), Mode::default());
        ChannelNorm {
            weight: None,
            bias: None,
            running: None,
            channels,
            eps,
            momentum,
            mode,
            all_reduce: Cell::new(None),
        }
        .affine(OVER_BATCH)?
        .track_running_stats(OVER_BATCH)
    }

    /// Gives it a new weight and bias, or none.
    ///
    /// ```
    /// # use faltung::*;
    /// assert!(nn::InstanceNorm2d::new(2)?.affine(true)?.weight.is_some());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn affine(self, is_affine: bool) -> Result<Self> {
        let new = is_affine.then(|| named(Self::NAME, || affine(&[self.channels])));
        let [weight, bias] = new.transpose()?.unwrap_or_default();
        Ok(ChannelNorm { weight, bias, ..self })
    }

    /// Gives it new running statistics, or none. Without them, evaluation uses each batch's own
    /// statistics, as training does.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// assert_eq!(nn::BatchNorm2d::new(2)?.track_running_stats(false)?.state_dict().len(), 2);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn track_running_stats(self, track: bool) -> Result<Self> {
        let new = || {
            Ok(Running {
                mean: Buffer::new(Tensor::zeros([self.channels])?),
                var: Buffer::new(Tensor::ones([self.channels])?),
                batches: Buffer::new(Tensor::new(0i64)?),
            })
        };
        Ok(ChannelNorm { running: track.then(|| named(Self::NAME, new)).transpose()?, ..self })
    }

    /// Sets what is added to the variance, in place of 1e-5.
    ///
    /// ```
    /// # use faltung::*;
    /// let layer = nn::BatchNorm1d::new(1)?.eps(3.);
    /// assert_eq!(layer.forward(&Tensor::new([[0f32], [2.]])?)?, [[-0.5], [0.5]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        ChannelNorm { eps, ..self }
    }

    /// Sets the share of each batch in the running statistics, in place of 0.1. With `None`, those
    /// of batch normalisation are the plain mean over all batches.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let layer = nn::BatchNorm1d::new(1)?.momentum(0.5);
    /// layer.forward(&Tensor::new([[3f32], [5.]])?)?;
    /// assert_eq!(layer.state_dict()["running_mean"], [2.]);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn momentum(self, momentum: impl Into<Option<f64>>) -> Self {
        ChannelNorm { momentum: momentum.into(), ..self }
    }

    /// Normalises `[batch, channel, ..]`. For instance normalisation the batch may be left out.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::InstanceNorm1d::new(1)?.forward(&Tensor::zeros([1, 2])?)?, [[0., 0.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_fused(input, None, Activation::Identity)
    }

    /// `activation(forward(input) + residual)`. On the CPU that takes no more passes over memory
    /// than the norm alone, forward or backward.
    ///
    /// ```
    /// # use faltung::*;
    /// let (layer, x) = (nn::BatchNorm1d::new(1)?.eps(0.), Tensor::new([[0f32], [2.]])?);
    /// assert_eq!(layer.forward_fused(&x, Some(&x), Activation::Relu)?, [[0.], [3.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward_fused(
        &self,
        input: &Tensor,
        residual: Option<&Tensor>,
        activation: Activation,
    ) -> Result<Tensor> {
        if !OVER_BATCH && input.rank() == RANK + 1 {
            return self.forward_fused(&input.unsqueeze(0)?, residual, activation)?.squeeze(0);
        }
        named(Self::NAME, || {
            let (shape, channels, dims) = (input.shape(), self.channels, RANK + 2);
            ensure!(
                (shape.len() == dims || (RANK == 1 && shape.len() == 2)) && shape[1] == channels,
                Shape,
                "the input must have {dims} dimensions and {channels} channels, but its shape is \
                 {shape:?}"
            );
            let options = options([&self.weight, &self.bias], self.eps)
                .all_reduce(self.all_reduce.get().filter(|_| self.mode.is_training()));
            let options = residual.into_iter().fold(options.activation(activation), Norm::residual);
            let normalise =
                if OVER_BATCH { Tensor::batch_norm_training } else { Tensor::instance_norm };
            let Some(Running { mean, var, batches }) = &self.running else {
                return normalise(input, None, options);
            };
            if !self.mode.is_training() {
                return input.batch_norm(&mean.get(), &var.get(), options);
            }
            let momentum = match self.momentum {
                Some(momentum) => momentum,
                None if OVER_BATCH => 1.0 / (batches.get().item::<f64>()? + 1.0),
                None => 0.0,
            };
            let [mut new_mean, mut new_var] = [mean.get(), var.get()];
            let running = Some([&mut new_mean, &mut new_var]);
            let output = normalise(input, running, options.momentum(momentum))?;
            if !context::is_replaying() {
                mean.0.with(|own| *own = new_mean);
                var.0.with(|own| *own = new_var);
                batches.0.with(|count| count.add_(i64::from(OVER_BATCH)))?;
            }
            Ok(output)
        })
    }

    /// The scale and the shift for each channel that this layer applies in evaluation mode,
    /// untracked.
    pub(super) fn scale_and_shift(&self) -> Result<[Tensor; 2]> {
        let Some(Running { mean, var, .. }) = &self.running else {
            bail!(Argument, "the norm keeps no running statistics");
        };
        no_grad(|| {
            let mut scale = var.get().widened()?.add(self.eps)?.rsqrt()?;
            self.weight.iter().try_for_each(|weight| scale.mul_(weight))?;
            let mut shift = scale.mul(mean)?.neg()?;
            self.bias.iter().try_for_each(|bias| shift.add_(bias))?;
            Ok([scale, shift])
        })
    }
}

impl<const RANK: usize, const OVER_BATCH: bool> Module for ChannelNorm<RANK, OVER_BATCH> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.kind(Self::NAME);
        visitor.field("weight", &self.weight);
        visitor.field("bias", &self.bias);
        if let Some(running) = &self.running {
            visitor.field("running_mean", &running.mean);
            visitor.field("running_var", &running.var);
            // Many published weights predate this counter, so a file may lack it.
            visitor.optional_field("num_batches_tracked", &running.batches);
        }
        self.mode.visit(visitor);
        if OVER_BATCH {
            visitor.all_reduce(&self.all_reduce);
        }
    }
}

layer!(impl[const RANK: usize, const OVER_BATCH: bool] for ChannelNorm<RANK, OVER_BATCH>);
