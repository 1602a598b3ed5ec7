//! Convolution, plain and transposed, in one to three dimensions.

mod deformable;
mod fused;
mod general;
mod gradients;
mod options;
mod primitive;

use faltung_core::{ConvGeometry, Pass, Result, ensure};
pub use fused::{FusedConv, FusedInput};
pub use options::Conv;
pub(super) use options::signed;
pub(super) use primitive::Convolution;

use super::{batched, named, same_floats};
use crate::context::is_direct_conv;
use crate::{Create, Tensor, is_grad_enabled};

impl Tensor {
    /// Convolves `[batch, in, length]` with a weight `[out, in / groups, taps]`, and adds a bias
    /// `[out]`. The batch may be left out. As in all deep learning, the kernel is not flipped.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[[1., 2., 4.]]])?, Tensor::new([[[-1., 1.]]])?);
    /// assert_eq!(x.conv1d(&w, None, Conv::new())?, [[[1., 2.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn conv1d(&self, weight: &Tensor, bias: Option<&Tensor>, options: Conv) -> Result<Tensor> {
        named("conv1d", || self.convolve(1, Pass::Forward, weight, bias, &options))
    }

    /// [`conv1d`](Tensor::conv1d) on `[batch, in, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::randn([8, 3, 32, 32])?, Tensor::randn([16, 3, 3, 3])?);
    /// assert_eq!(x.conv2d(&w, None, Conv::new().stride(2).padding(1))?.shape(), [8, 16, 16, 16]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn conv2d(&self, weight: &Tensor, bias: Option<&Tensor>, options: Conv) -> Result<Tensor> {
        named("conv2d", || self.convolve(2, Pass::Forward, weight, bias, &options))
    }

    /// [`conv1d`](Tensor::conv1d) on `[batch, in, depth, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::randn([1, 2, 8, 8, 8])?, Tensor::randn([4, 2, 3, 3, 3])?);
    /// assert_eq!(x.conv3d(&w, None, Conv::new())?.shape(), [1, 4, 6, 6, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn conv3d(&self, weight: &Tensor, bias: Option<&Tensor>, options: Conv) -> Result<Tensor> {
        named("conv3d", || self.convolve(3, Pass::Forward, weight, bias, &options))
    }

    /// The adjoint of [`conv1d`](Tensor::conv1d): each input adds a scaled copy of the kernel to
    /// the result. The weight is `[in, out / groups, taps]`.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[[1., 10.]]])?, Tensor::new([[[1., 2.]]])?);
    /// assert_eq!(x.conv_transpose1d(&w, None, Conv::new().stride(2))?, [[[1., 2., 10., 20.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn conv_transpose1d(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: Conv,
    ) -> Result<Tensor> {
        named("conv_transpose1d", || self.convolve(1, Pass::InputGrad, weight, bias, &options))
    }

    /// [`conv_transpose1d`](Tensor::conv_transpose1d) on `[batch, in, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::randn([1, 8, 5, 5])?, Tensor::randn([8, 3, 4, 4])?);
    /// assert_eq!(
    ///     x.conv_transpose2d(&w, None, Conv::new().stride(2).padding(1))?.shape(),
    ///     [1, 3, 10, 10]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn conv_transpose2d(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: Conv,
    ) -> Result<Tensor> {
        named("conv_transpose2d", || self.convolve(2, Pass::InputGrad, weight, bias, &options))
    }

    /// [`conv_transpose1d`](Tensor::conv_transpose1d) on `[batch, in, depth, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::randn([1, 8, 4, 4, 4])?, Tensor::randn([8, 2, 2, 2, 2])?);
    /// assert_eq!(x.conv_transpose3d(&w, None, Conv::new().stride(2))?.shape(), [1, 2, 8, 8, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn conv_transpose3d(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: Conv,
    ) -> Result<Tensor> {
        named("conv_transpose3d", || self.convolve(3, Pass::InputGrad, weight, bias, &options))
    }

    pub(crate) fn convolve(
        &self,
        rank: usize,
        pass: Pass,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &Conv,
    ) -> Result<Tensor> {
        let in_order = |[input, weight]: [&Tensor; 2]| {
            let [result] = batched(input, rank, |input| {
                if options.is_plain() {
                    return Ok([checked(pass, input, weight, bias, options)?.run(
                        pass,
                        [input, weight],
                        bias,
                    )?]);
                }
                Ok([general::convolve(pass, [input, weight], bias, options)?])
            })?;
            Ok(result)
        };
        match &options.dimensions {
            Some(specs) => general::reordered(specs, rank, [self, weight], in_order),
            None => in_order([self, weight]),
        }
    }

    /// [`linear`](Tensor::linear) of a matrix, as a convolution with one tap.
    pub(super) fn pointwise(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let (pixels, weight) = (&self.transpose(0, 1)?.unsqueeze(0)?, &weight.unsqueeze(2)?);
        let own = checked(Pass::Forward, pixels, weight, bias, &Conv::new())?;
        let convolution = Convolution { name: Some("linear"), ..own };
        convolution.run(Pass::Forward, [pixels, weight], bias)?.squeeze(0)?.transpose(0, 1)
    }
}

impl Conv {
    /// The names of the algorithms that the result, the input's gradient and the weight's gradient
    /// of this convolution would use here. They are for people to read, and may change.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::randn([8, 64, 56, 56])?, Tensor::randn([64, 64, 3, 3])?);
    /// assert!(Conv::new().algorithms(&x, &w)?[0].starts_with("winograd"));
    /// assert_eq!(Conv::new().algorithms(&x, &w.abs()?)?[0], "direct");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn algorithms(&self, input: &Tensor, weight: &Tensor) -> Result<[String; 3]> {
        named("algorithms", || self.describe([Pass::Forward, Pass::InputGrad], input, weight))
    }

    /// [`algorithms`](Conv::algorithms) for a transposed convolution.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::zeros([1, 64, 56, 56])?, Tensor::zeros([64, 3, 4, 4])?);
    /// assert_eq!(Conv::new().stride(2).transposed_algorithms(&x, &w)?[0], "scatter");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn transposed_algorithms(&self, input: &Tensor, weight: &Tensor) -> Result<[String; 3]> {
        named("transposed_algorithms", || {
            self.describe([Pass::InputGrad, Pass::Forward], input, weight)
        })
    }

    fn describe(
        &self,
        [forward, backward]: [Pass; 2],
        input: &Tensor,
        weight: &Tensor,
    ) -> Result<[String; 3]> {
        spatial_rank(weight.shape())?;
        ensure!(
            self.is_plain(),
            Argument,
            "it takes no input_dilation, batch_groups or dimensions"
        );
        let input =
            &if input.rank() == weight.rank() - 1 { input.unsqueeze(0)? } else { input.clone() };
        let convolution = checked(forward, input, weight, None, self)?;
        let grad = &Tensor::zeros_with([], Create::like(input))?
            .expanded(&convolution.geometry.result_shape(forward))?;
        let images = if forward == Pass::Forward { [input, grad] } else { [grad, input] };
        Ok([
            convolution.algorithm(forward, [input, weight])?,
            convolution.algorithm(backward, [grad, weight])?,
            convolution.algorithm(Pass::WeightGrad, images)?,
        ])
    }
}

fn spatial_rank(weight: &[usize]) -> Result<usize> {
    ensure!(
        (3..=5).contains(&weight.len()),
        Shape,
        "the weight must have 3 to 5 dimensions, but its shape is {weight:?}"
    );
    Ok(weight.len() - 2)
}

/// The convolution whose `pass` takes the batch `input` and `weight`.
fn checked(
    pass: Pass,
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: &Conv,
) -> Result<Convolution> {
    same_floats(
        [("input", input), ("weight", weight)].into_iter().chain(bias.map(|bias| ("bias", bias))),
    )?;
    let geometry = geometry(input.shape(), weight.shape(), options, pass == Pass::InputGrad)?;
    if let Some(bias) = bias {
        let (shape, channels) = (bias.shape(), geometry.result_shape(pass)[1]);
        ensure!(
            shape == [channels],
            Shape,
            "the result has {channels} channels, but the bias has the shape {shape:?}"
        );
    }
    Ok(Convolution {
        geometry,
        weight_layout: weight.layout().clone(),
        direct: options.direct || is_direct_conv(),
        lasting_weight: is_inference(input, weight),
        name: None,
    })
}

/// Whether no gradient is recorded for either operand. The weight is then expected to meet more inputs
/// before it changes, so its packed copy is cached.
pub(super) fn is_inference(input: &Tensor, weight: &Tensor) -> bool {
    !is_grad_enabled() || (!input.is_tracked() && !weight.is_tracked())
}

/// The geometry in which the batch `input` meets `weight`: as its input, or its output if
/// `transposed`.
fn geometry(
    input: &[usize],
    weight: &[usize],
    options: &Conv,
    transposed: bool,
) -> Result<ConvGeometry> {
    let (groups, dims) = (options.groups, input.len());
    ensure!(
        weight.len() == dims,
        Shape,
        "the weight must have {dims} dimensions, but its shape is {weight:?}"
    );
    ensure!(groups > 0, Argument, "groups must be positive, but it is 0");
    let divides = weight[0] >= groups && weight[0].is_multiple_of(groups);
    ensure!(
        divides,
        Shape,
        "the first size of the weight {weight:?} must be a positive multiple of groups = {groups}"
    );
    let needed = if transposed { weight[0] } else { weight[1] * groups };
    ensure!(
        input[1] == needed,
        Shape,
        "the input has {} channels, but the weight {weight:?} with groups = {groups} needs \
         {needed}",
        input[1]
    );
    let has_pixels = !input[2..].contains(&0) || input[..2].contains(&0);
    ensure!(
        has_pixels,
        Shape,
        "only the batch or the channels may be empty, but the input's shape is {input:?}"
    );
    let axes = options.axes(&input[2..], &weight[2..], transposed)?;
    Ok(ConvGeometry::new(input[0], groups, [weight[1], weight[0] / groups], &axes))
}
