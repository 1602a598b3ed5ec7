//! The two gradients of a convolution, as operations of their own.

use faltung_core::{Pass, Result, ensure};

use super::{Conv, Convolution, checked, spatial_rank};
use crate::ops::{named, same_floats};
use crate::{Create, Tensor};

impl Tensor {
    /// The gradient of a convolution's input of `shape`, from this gradient of its result, as in
    /// `torch.nn.grad`. The weight tells the rank.
    ///
    /// ```
    /// # use faltung::*;
    /// let (grad, w) = (Tensor::new([[[1.]]])?, Tensor::new([[[3., 4.]]])?);
    /// assert_eq!(grad.conv_input_grad(&w, [1, 1, 3], Conv::new().stride(2))?, [[[3., 4., 0.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn conv_input_grad(
        &self,
        weight: &Tensor,
        shape: impl AsRef<[usize]>,
        options: Conv,
    ) -> Result<Tensor> {
        named("conv_input_grad", || {
            self.forward_convolution(&self.placeholder(shape.as_ref())?, weight, &options)?.run(
                Pass::InputGrad,
                [self, weight],
                None,
            )
        })
    }

    /// The gradient of a convolution's weight of `shape`, from this gradient of its result.
    ///
    /// ```
    /// # use faltung::*;
    /// let (grad, x) = (Tensor::new([[[1., 10.]]])?, Tensor::new([[[1., 2., 3.]]])?);
    /// assert_eq!(grad.conv_weight_grad(&x, [1, 1, 2], Conv::new())?, [[[21., 32.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn conv_weight_grad(
        &self,
        input: &Tensor,
        shape: impl AsRef<[usize]>,
        options: Conv,
    ) -> Result<Tensor> {
        named("conv_weight_grad", || {
            self.forward_convolution(input, &self.placeholder(shape.as_ref())?, &options)?.run(
                Pass::WeightGrad,
                [input, self],
                None,
            )
        })
    }

    /// A tensor of `shape` that takes no memory.
    fn placeholder(&self, shape: &[usize]) -> Result<Tensor> {
        Tensor::zeros_with([], Create::like(self))?.expanded(shape)
    }

    /// Checks the operands, and returns the forward convolution whose output has this gradient.
    fn forward_convolution(
        &self,
        input: &Tensor,
        weight: &Tensor,
        options: &Conv,
    ) -> Result<Convolution> {
        same_floats([("gradient", self), ("input", input), ("weight", weight)])?;
        ensure!(
            options.is_plain(),
            Argument,
            "it takes no input_dilation, batch_groups or dimensions"
        );
        let dims = spatial_rank(weight.shape())? + 2;
        ensure!(
            input.rank() == dims,
            Shape,
            "the input must have {dims} dimensions, but its shape is {:?}",
            input.shape()
        );
        let convolution = checked(Pass::Forward, input, weight, None, options)?;
        let (shape, own) = (convolution.geometry.result_shape(Pass::Forward), self.shape());
        ensure!(
            *shape == *own,
            Shape,
            "the convolution gives the shape {shape:?}, but the gradient has {own:?}"
        );
        Ok(convolution)
    }
}
