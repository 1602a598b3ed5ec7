use faltung_core::{Pass, Result, ensure};

use super::weight_norm::Weighted;
use super::{ChannelNorm, Module, Param, Visitor, layer};
use crate::ops::named;
use crate::{Activation, Conv, PadMode, PerAxis, Tensor};

/// A convolution over `RANK` axes, plain or transposed. Name it by an alias such as [`Conv2d`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Convolution<const RANK: usize, const TRANSPOSED: bool = false> {
    /// `[out_channels, in_channels / groups, ..kernel]`, or if it is transposed,
    /// `[in_channels, out_channels / groups, ..kernel]`.
    pub weight: Param,
    /// `[out_channels]`
    pub bias: Option<Param>,
    options: Conv,
    padding_mode: PadMode,
}

/// A convolution over length: see [`Tensor::conv1d`].
pub type Conv1d = Convolution<1>;
/// A convolution over height and width: see [`Tensor::conv2d`].
pub type Conv2d = Convolution<2>;
/// A convolution over depth, height and width: see [`Tensor::conv3d`].
pub type Conv3d = Convolution<3>;
/// A transposed convolution over length: see [`Tensor::conv_transpose1d`].
pub type ConvTranspose1d = Convolution<1, true>;
/// A transposed convolution over height and width: see [`Tensor::conv_transpose2d`].
pub type ConvTranspose2d = Convolution<2, true>;
/// A transposed convolution over depth, height and width: see [`Tensor::conv_transpose3d`].
pub type ConvTranspose3d = Convolution<3, true>;

const ZEROS: PadMode = PadMode::Constant(0.0);

impl<const RANK: usize, const TRANSPOSED: bool> Convolution<RANK, TRANSPOSED> {
    const NAME: &str = match TRANSPOSED {
        false => ["Conv1d", "Conv2d", "Conv3d"][RANK - 1],
        true => ["ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"][RANK - 1],
    };

    /// A layer with a bias.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Conv2d::new(3, 8, 5, Conv::new())?.weight.get().shape(), [8, 3, 5, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(
        in_channels: usize,
        out_channels: usize,
        kernel: impl Into<PerAxis>,
        options: Conv,
    ) -> Result<Self> {
        named(Self::NAME, || {
            let groups = options.groups;
            ensure!(groups > 0, Argument, "groups must be positive, but it is 0");
            let divides = in_channels.is_multiple_of(groups) && out_channels.is_multiple_of(groups);
            ensure!(
                divides,
                Argument,
                "groups = {groups} must divide both {in_channels} and {out_channels} channels"
            );
            let channels = match TRANSPOSED {
                false => [out_channels, in_channels / groups],
                true => [in_channels, out_channels / groups],
            };
            let shape = [&channels, &kernel.into().get("kernel size", RANK)?[..]].concat();
            let fan_in = shape[1..].iter().map(|&size| size as f64).product();
            let weight = Param::uniform(&shape, fan_in)?;
            let bias = Some(Param::uniform(&[out_channels], fan_in)?);
            Ok(Convolution { weight, bias, options, padding_mode: ZEROS })
        })
    }

    /// The same layer without its bias.
    ///
    /// ```
    /// # use faltung::*;
    /// assert!(nn::Conv2d::new(3, 8, 5, Conv::new())?.without_bias().bias.is_none());
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn without_bias(self) -> Self {
        Convolution { bias: None, ..self }
    }

    /// Convolves `[batch, in_channels, ..]`. The batch may be left out.
    ///
    /// ```
    /// # use faltung::*;
    /// let layer = nn::ConvTranspose2d::new(3, 8, 2, Conv::new().stride(2))?;
    /// assert_eq!(layer.forward(&Tensor::ones([2, 3, 9, 9])?)?.shape(), [2, 8, 18, 18]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_using(input, &self.weight.get())
    }

    /// A frozen layer that gives what this one and then `norm` give under evaluation, in one step.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let (conv, norm) = (nn::Conv1d::new(2, 4, 3, Conv::new())?, nn::BatchNorm1d::new(4)?);
    /// let x = Tensor::randn([8, 2, 10])?;
    /// norm.forward(&conv.forward(&x)?)?;
    /// norm.eval();
    /// let error = conv.fold_batch_norm(&norm)?.forward(&x)? - norm.forward(&conv.forward(&x)?)?;
    /// assert!(error.abs()?.amax(..)?.item::<f32>()? < 1e-5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn fold_batch_norm(&self, norm: &ChannelNorm<RANK>) -> Result<Self> {
        named("fold_batch_norm", || {
            let (weight, [scale, shift]) = (self.weight.get().detach(), norm.scale_and_shift()?);
            let (shape, groups) = (weight.shape(), self.options.groups);
            let (channels, own) =
                (scale.numel(), if TRANSPOSED { shape[1] * groups } else { shape[0] });
            ensure!(
                channels == own,
                Shape,
                "the convolution gives {own} channels, but the norm takes {channels}"
            );
            let grouped = [groups, shape[0] / groups, shape[1], shape[2..].iter().product()];
            let per_output =
                if TRANSPOSED { [groups, 1, shape[1], 1] } else { [groups, grouped[1], 1, 1] };
            let scaled =
                weight.reshape(grouped)?.mul(scale.reshape(per_output)?)?.reshape(shape)?;
            let bias = match &self.bias {
                Some(bias) => bias.get().mul(scale)?.add(shift)?,
                None => shift,
            };
            let param = |value: Tensor| Param::new(value.to_dtype(weight.dtype())?);
            let folded =
                Convolution { weight: param(scaled)?, bias: Some(param(bias)?), ..self.clone() };
            folded.freeze();
            Ok(folded)
        })
    }

    /// Applies reflect, replicate or any other padding that is not zeros to the input. Returns that
    /// input with the options to convolve it with.
    fn padded(&self, input: &Tensor) -> Result<(Tensor, Conv)> {
        if self.padding_mode == ZEROS || input.rank() <= RANK {
            return Ok((input.clone(), self.options.clone()));
        }
        let (sizes, weight) = (&input.shape()[input.rank() - RANK..], self.weight.get());
        let ends =
            |axis| self.options.padding_of(axis, RANK, sizes[axis], weight.shape()[2 + axis]);
        let padding = (0..RANK).rev().map(ends).collect::<Result<Vec<_>>>()?.concat();
        Ok((input.pad_with(padding, self.padding_mode)?, self.options.clone().padding(0)))
    }
}

impl<const RANK: usize> Convolution<RANK> {
    /// Sets what fills the padding, in place of zeros.
    ///
    /// ```
    /// # use faltung::*;
    /// let layer = nn::Conv1d::new(1, 1, 3, Conv::new().padding(1))?;
    /// let y = layer.padding_mode(PadMode::Replicate).forward(&Tensor::ones([1, 4])?)?;
    /// assert!(y.std(..)?.item::<f32>()? < 1e-6);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn padding_mode(self, padding_mode: PadMode) -> Self {
        Convolution { padding_mode, ..self }
    }

    /// `activation(forward(input) + residual)`: see [`Tensor::fused_conv`].
    ///
    /// ```
    /// # use faltung::*;
    /// let (layer, x) = (nn::Conv1d::new(2, 2, 1, Conv::new())?, Tensor::randn([1, 2, 5])?);
    /// let y = layer.forward_fused(&x, Some(&x), Activation::Relu)?;
    /// assert!(y.amin(..)?.item::<f32>()? >= 0.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward_fused(
        &self,
        input: &Tensor,
        residual: Option<&Tensor>,
        activation: Activation,
    ) -> Result<Tensor> {
        named(Self::NAME, || {
            let ((input, options), bias) =
                (self.padded(input)?, self.bias.as_ref().map(Param::get));
            input.fused_conv(&self.weight.get(), bias.as_ref(), options, residual, activation)
        })
    }
}

impl<const RANK: usize, const TRANSPOSED: bool> Weighted for Convolution<RANK, TRANSPOSED> {
    const OUTPUT_DIM: isize = TRANSPOSED as isize;

    fn parts(&self) -> (&Param, &Option<Param>) {
        (&self.weight, &self.bias)
    }

    fn forward_using(&self, input: &Tensor, weight: &Tensor) -> Result<Tensor> {
        named(Self::NAME, || {
            let pass = if TRANSPOSED { Pass::InputGrad } else { Pass::Forward };
            let (input, options) = self.padded(input)?;
            input.convolve(
                RANK,
                pass,
                weight,
                self.bias.as_ref().map(Param::get).as_ref(),
                &options,
            )
        })
    }
}

impl<const RANK: usize, const TRANSPOSED: bool> Module for Convolution<RANK, TRANSPOSED> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.kind(Self::NAME);
        visitor.field("weight", &self.weight);
        visitor.field("bias", &self.bias);
    }
}

layer!(impl[const RANK: usize, const TRANSPOSED: bool] for Convolution<RANK, TRANSPOSED>);
