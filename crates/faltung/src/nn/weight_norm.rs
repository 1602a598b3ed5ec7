//! Layers whose weight is computed from other parameters on every call.

use faltung_core::Result;
pub(super) use sealed::Weighted;

use super::{Buffer, Mode, Module, Param, Visitor, layer};
use crate::arguments::resolve_dim;
use crate::ops::named;
use crate::{Create, Dims, Tensor, context, keep, no_grad};

mod sealed {
    use super::*;

    /// A convolution or a linear layer.
    pub trait Weighted {
        /// The dimension of the weight that counts the outputs.
        const OUTPUT_DIM: isize;

        /// The weight and the bias.
        fn parts(&self) -> (&Param, &Option<Param>);
        fn forward_using(&self, input: &Tensor, weight: &Tensor) -> Result<Tensor>;
    }
}

/// A convolution or linear layer whose weight is `g v / |v|`, with `g` and `v` trained apart.
///
/// It is saved under the names of `torch.nn.utils.parametrizations.weight_norm`, and also loads
/// from the older `weight_g` and `weight_v`.
#[derive(Clone, Debug)]
pub struct WeightNorm<L> {
    /// The wrapped layer, whose weight is the direction `v`.
    layer: L,
    magnitude: Param,
    others: Dims,
}

impl<L: Weighted> WeightNorm<L> {
    /// Splits the weight of `layer`, with one norm for each index of its first dimension.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let state = nn::WeightNorm::new(nn::Linear::new(4, 2)?)?.state_dict();
    /// assert_eq!(state["parametrizations.weight.original0"].shape(), [2, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(layer: L) -> Result<Self> {
        WeightNorm::new_with(layer, Some(0))
    }

    /// With one norm for each index of `dim`, or one for the whole weight with `None` and, as in
    /// PyTorch, with -1.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let state = nn::WeightNorm::new_with(nn::Linear::new(4, 2)?, Some(1))?.state_dict();
    /// assert_eq!(state["parametrizations.weight.original0"].shape(), [1, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new_with(layer: L, dim: Option<isize>) -> Result<Self> {
        named("WeightNorm", || {
            let weight = layer.parts().0.get();
            let others = match dim
                .filter(|&dim| dim != -1)
                .map(|dim| resolve_dim(dim, weight.rank()))
                .transpose()?
            {
                Some(dim) => {
                    keep(Dims::from_mask(&Vec::from_iter((0..weight.rank()).map(|own| own != dim))))
                }
                None => (..).into(),
            };
            let magnitude = Param::new(weight.norm(2.0, others.clone())?)?;
            Ok(WeightNorm { layer, magnitude, others })
        })
    }

    /// Runs the layer with the weight that `g` and `v` give.
    ///
    /// ```
    /// # use faltung::*;
    /// let layer = nn::WeightNorm::new(nn::Linear::new(4, 2)?)?;
    /// assert_eq!(layer.forward(&Tensor::ones([4])?)?.shape(), [2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let direction = self.layer.parts().0.get();
        let scale = self.magnitude.get().div(direction.norm(2.0, self.others.clone())?)?;
        self.layer.forward_using(input, &direction.mul(scale)?)
    }
}

impl<L: Weighted> Module for WeightNorm<L> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let (direction, bias) = self.layer.parts();
        visitor.kind("WeightNorm");
        visitor.field("bias", bias);
        visitor
            .field_with_alias(["parametrizations.weight.original0", "weight_g"], &self.magnitude);
        visitor.field_with_alias(["parametrizations.weight.original1", "weight_v"], direction);
    }
}

layer!(impl[L: Weighted] for WeightNorm<L>);

/// A convolution or linear layer whose weight is divided by its largest singular value. Each call
/// in training refines the estimate of that by one power iteration.
///
/// It is saved under the names of `torch.nn.utils.parametrizations.spectral_norm`, and also loads
/// from the older `weight_orig`, `weight_u` and `weight_v`.
#[derive(Clone, Debug)]
pub struct SpectralNorm<L> {
    layer: L,
    left: Buffer,
    right: Buffer,
    mode: Mode,
}

impl<L: Weighted> SpectralNorm<L> {
    /// Wraps `layer`, with an estimate from 15 iterations.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let state = nn::SpectralNorm::new(nn::Linear::new(4, 2)?)?.state_dict();
    /// assert_eq!(state["parametrizations.weight.0._u"].shape(), [2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(layer: L) -> Result<Self> {
        named("SpectralNorm", || {
            let matrix = Self::matrix(&layer.parts().0.get().detach())?;
            let noise = |dim| Tensor::randn_with([matrix.size(dim)?], Create::like(&matrix));
            let (left, right) = (Buffer::new(noise(0)?), Buffer::new(noise(1)?));
            let wrapped = SpectralNorm { layer, left, right, mode: Mode::default() };
            (0..15).try_for_each(|_| wrapped.iterate(&matrix))?;
            Ok(wrapped)
        })
    }

    /// Runs the layer with the normalised weight.
    ///
    /// ```
    /// # use faltung::*;
    /// let layer = nn::SpectralNorm::new(nn::Linear::new(1, 1)?.without_bias())?;
    /// assert_eq!(layer.forward(&Tensor::new([3f32])?)?.abs()?.round()?, [3.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let weight = self.layer.parts().0.get();
        let matrix = Self::matrix(&weight)?;
        if self.mode.is_training() && !context::is_replaying() {
            no_grad(|| self.iterate(&matrix))?;
        }
        let largest = matrix.matmul(&self.right.get())?.mul(&self.left)?.sum(..)?;
        self.layer.forward_using(input, &weight.div(largest)?)
    }

    /// The weight as a matrix with one row for each output.
    fn matrix(weight: &Tensor) -> Result<Tensor> {
        weight.transpose(0, L::OUTPUT_DIM)?.flatten(1, -1)
    }

    fn iterate(&self, matrix: &Tensor) -> Result<()> {
        self.left.set(&matrix.matmul(&self.right.get())?.normalize(0)?)?;
        self.right.set(&self.left.get().matmul(matrix)?.normalize(0)?)
    }
}

impl<L: Weighted> Module for SpectralNorm<L> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let (weight, bias) = self.layer.parts();
        visitor.kind("SpectralNorm");
        visitor.field("bias", bias);
        visitor.field_with_alias(["parametrizations.weight.original", "weight_orig"], weight);
        visitor.field_with_alias(["parametrizations.weight.0._u", "weight_u"], &self.left);
        visitor.field_with_alias(["parametrizations.weight.0._v", "weight_v"], &self.right);
        self.mode.visit(visitor);
    }
}

layer!(impl[L: Weighted] for SpectralNorm<L>);
