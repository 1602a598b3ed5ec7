use faltung_core::{Result, ensure};

use super::Param;
use crate::ops::named;
use crate::{Conv, PerAxis, Tensor};

/// A convolution over height and width: see [`Tensor::conv2d`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conv2d {
    /// `[out_channels, in_channels / groups, height, width]`
    pub weight: Param,
    /// `[out_channels]`
    pub bias: Option<Param>,
    options: Conv,
}

crate::module!(Conv2d { weight, bias });

impl Conv2d {
    /// A layer with a bias, and PyTorch's initial values.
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
    ) -> Result<Conv2d> {
        named("Conv2d::new", || {
            let groups = options.groups;
            ensure!(groups > 0, Argument, "groups must be positive, but it is 0");
            let divides = in_channels.is_multiple_of(groups) && out_channels.is_multiple_of(groups);
            ensure!(
                divides,
                Argument,
                "groups = {groups} must divide both {in_channels} and {out_channels} channels"
            );
            let shape =
                [&[out_channels, in_channels / groups], &kernel.into().get("kernel size", 2)?[..]]
                    .concat();
            let fan_in = shape[1..].iter().copied().fold(1, usize::saturating_mul);
            let weight = Param::uniform(&shape, fan_in)?;
            Ok(Conv2d { weight, bias: Some(Param::uniform(&[out_channels], fan_in)?), options })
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
    pub fn without_bias(self) -> Conv2d {
        Conv2d { bias: None, ..self }
    }

    /// Convolves `[batch, in_channels, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// let layer = nn::Conv2d::new(3, 8, 3, Conv::new().padding(1))?;
    /// assert_eq!(layer.forward(&Tensor::ones([2, 3, 9, 9])?)?.shape(), [2, 8, 9, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.conv2d(
            &self.weight.get(),
            self.bias.as_ref().map(Param::get).as_ref(),
            self.options.clone(),
        )
    }
}
