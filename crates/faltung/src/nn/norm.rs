//! The normalisation layers that keep no statistics.

use faltung_core::{Result, ensure};

use super::{Param, layer};
use crate::ops::named;
use crate::{Norm, Tensor};

/// A weight of ones and a bias of zeros.
pub(super) fn affine(shape: &[usize]) -> Result<[Option<Param>; 2]> {
    Ok([Some(Param::new(Tensor::ones(shape)?)?), Some(Param::new(Tensor::zeros(shape)?)?)])
}

pub(super) fn options([weight, bias]: [&Option<Param>; 2], eps: f64) -> Norm {
    bias.iter().fold(weight.iter().fold(Norm::new().eps(eps), Norm::weight), Norm::bias)
}

/// Normalises the last dimensions: see [`Tensor::layer_norm`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerNorm {
    /// In the normalised shape. Set it to `None` for PyTorch's `elementwise_affine=False`.
    pub weight: Option<Param>,
    /// In the normalised shape. Set it to `None` for that, or for `bias=False`.
    pub bias: Option<Param>,
    shape: Vec<usize>,
    eps: f64,
}

crate::module!(LayerNorm { weight, bias, .. });
layer!(for LayerNorm);

impl LayerNorm {
    /// A layer for inputs that end in `shape`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::LayerNorm::new([2])?.weight.unwrap().get(), [1., 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(shape: impl AsRef<[usize]>) -> Result<LayerNorm> {
        let [weight, bias] = named("LayerNorm", || affine(shape.as_ref()))?;
        Ok(LayerNorm { weight, bias, shape: shape.as_ref().into(), eps: 1e-5 })
    }

    /// Sets what is added to the variance, in place of 1e-5.
    ///
    /// ```
    /// # use faltung::*;
    /// let layer = nn::LayerNorm::new([2])?.eps(3.);
    /// assert_eq!(layer.forward(&Tensor::new([0f32, 2.])?)?, [-0.5, 0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn eps(self, eps: f64) -> LayerNorm {
        LayerNorm { eps, ..self }
    }

    /// Normalises `[.., ..shape]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::LayerNorm::new([2])?.forward(&Tensor::ones([1, 2])?)?, [[0., 0.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.layer_norm(&self.shape, options([&self.weight, &self.bias], self.eps))
    }
}

/// Normalises groups of channels: see [`Tensor::group_norm`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupNorm {
    /// `[channels]`. Set it and the bias to `None` for PyTorch's `affine=False`.
    pub weight: Option<Param>,
    /// `[channels]`
    pub bias: Option<Param>,
    groups: usize,
    eps: f64,
}

crate::module!(GroupNorm { weight, bias, .. });
layer!(for GroupNorm);

impl GroupNorm {
    /// A layer that splits `channels` into `groups`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert!(nn::GroupNorm::new(2, 8).is_ok() && nn::GroupNorm::new(3, 8).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(groups: usize, channels: usize) -> Result<GroupNorm> {
        named("GroupNorm", || {
            ensure!(
                groups > 0 && channels.is_multiple_of(groups),
                Argument,
                "groups must divide the {channels} channels, but it is {groups}"
            );
            let [weight, bias] = affine(&[channels])?;
            Ok(GroupNorm { weight, bias, groups, eps: 1e-5 })
        })
    }

    /// Sets what is added to the variance, in place of 1e-5.
    ///
    /// ```
    /// # use faltung::*;
    /// let layer = nn::GroupNorm::new(1, 2)?.eps(3.);
    /// assert_eq!(layer.forward(&Tensor::new([[0f32, 2.]])?)?, [[-0.5, 0.5]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn eps(self, eps: f64) -> GroupNorm {
        GroupNorm { eps, ..self }
    }

    /// Normalises `[batch, channels, ..]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::GroupNorm::new(1, 2)?.forward(&Tensor::ones([1, 2])?)?, [[0., 0.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.group_norm(self.groups, options([&self.weight, &self.bias], self.eps))
    }
}
