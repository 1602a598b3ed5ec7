//! The maximum or the mean of sliding windows.

use faltung_core::{Array, Axis, ConvGeometry, DType, Layout, Pass, PerDim, Result, ensure};

use super::conv::{Convolution, signed};
use super::index::scatter_sum;
use super::{batched, named, same_floats};
use crate::autograd::Record;
use crate::device::dispatch;
use crate::{Create, PerAxis, Tensor};

/// The options of a pooling. Each takes one number for all spatial axes, or one for each.
///
/// ```
/// # use faltung::*;
/// let x = Tensor::ones([1, 3, 8, 8])?;
/// assert_eq!(x.max_pool2d(Pool::new(3).stride(2).padding(1))?.shape(), [1, 3, 4, 4]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Pool {
    kernel: PerAxis,
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
    count_include_pad: bool,
}

impl Pool {
    /// Windows of this size, side by side.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1., 2., 3., 4.]])?.max_pool1d(Pool::new(2))?, [[2., 4.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(kernel: impl Into<PerAxis>) -> Pool {
        let kernel = kernel.into();
        Pool {
            stride: kernel.clone(),
            kernel,
            padding: 0.into(),
            dilation: 1.into(),
            ceil_mode: false,
            count_include_pad: true,
        }
    }

    /// Sets the distance between windows.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1., 2., 3.]])?.max_pool1d(Pool::new(2).stride(1))?, [[2., 3.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn stride(self, stride: impl Into<PerAxis>) -> Pool {
        Pool { stride: stride.into(), ..self }
    }

    /// Lets windows reach so far beyond both ends, which is at most half the kernel.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[-1., -2.]])?.max_pool1d(Pool::new(2).padding(1))?, [[-1., -2.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn padding(self, padding: impl Into<PerAxis>) -> Pool {
        Pool { padding: padding.into(), ..self }
    }

    /// Sets the distance between the elements of a window. Only max pooling takes it.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1., 9., 3.]])?.max_pool1d(Pool::new(2).dilation(2))?, [[3.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn dilation(self, dilation: impl Into<PerAxis>) -> Pool {
        Pool { dilation: dilation.into(), ..self }
    }

    /// Also takes a last window that hangs over the end.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1., 2., 3.]])?.max_pool1d(Pool::new(2).ceil_mode(true))?, [[2., 3.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn ceil_mode(self, ceil_mode: bool) -> Pool {
        Pool { ceil_mode, ..self }
    }

    /// Whether a mean counts the padding as zeros, as it does by default.
    ///
    /// ```
    /// # use faltung::*;
    /// let options = Pool::new(2).padding(1).count_include_pad(false);
    /// assert_eq!(Tensor::new([[2., 4.]])?.avg_pool1d(options)?, [[2., 4.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn count_include_pad(self, count_include_pad: bool) -> Pool {
        Pool { count_include_pad, ..self }
    }

    /// The axes for an input of `[batch, channel, ..]`.
    fn axes(&self, shape: &[usize]) -> Result<PerDim<Axis>> {
        ensure!(
            !shape[1..].contains(&0),
            Shape,
            "only the batch may be empty, but the input's shape is {shape:?}"
        );
        let rank = shape.len() - 2;
        let (kernels, strides) =
            (self.kernel.get("kernel size", rank)?, self.stride.get("stride", rank)?);
        let (paddings, dilations) =
            (self.padding.get("padding", rank)?, self.dilation.get("dilation", rank)?);
        let axis = |axis: usize| {
            let (size, kernel, stride, padding) =
                (shape[2 + axis], kernels[axis], strides[axis], paddings[axis]);
            ensure!(
                padding <= kernel / 2,
                Argument,
                "the padding {padding} is more than half the kernel size {kernel}"
            );
            let overhang = if self.ceil_mode { stride.saturating_sub(1) } else { 0 };
            let ends = [signed(padding)?, signed(padding.saturating_add(overhang))?];
            let mut axis = Axis::new(size, kernel, stride, dilations[axis], ends)?;
            if self.ceil_mode && axis.source(axis.output - 1, 0) >= size as isize {
                axis.output -= 1;
            }
            Ok(axis)
        };
        (0..rank).map(axis).collect()
    }

    /// What the sum of each window on one axis is divided by.
    fn counts(&self, axis: &Axis) -> Vec<f64> {
        let padded_end = axis.input as isize + axis.padding;
        let count = |output: usize| match self.count_include_pad {
            true => axis.kernel.min((padded_end - axis.source(output, 0)) as usize),
            false => axis.taps_inside(output).len(),
        };
        (0..axis.output).map(|output| count(output) as f64).collect()
    }
}

impl Tensor {
    /// The maximum of each window of `[batch, channel, length]`; the batch may be left out. NaN
    /// counts as largest. Of equal elements, the first gets the gradient.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1., 5., 3., 2.]])?.max_pool1d(Pool::new(2))?, [[5., 3.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn max_pool1d(&self, options: Pool) -> Result<Tensor> {
        named("max_pool1d", || self.max_pool(1, &options).map(|[maxima, _]| maxima))
    }

    /// [`max_pool1d`](Tensor::max_pool1d) on `[batch, channel, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[[1., 5.], [3., 2.]]])?.max_pool2d(Pool::new(2))?, [[[5.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn max_pool2d(&self, options: Pool) -> Result<Tensor> {
        named("max_pool2d", || self.max_pool(2, &options).map(|[maxima, _]| maxima))
    }

    /// [`max_pool1d`](Tensor::max_pool1d) on `[batch, channel, depth, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([1, 2, 4, 4, 4])?.max_pool3d(Pool::new(2))?.shape(), [1, 2, 2, 2, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn max_pool3d(&self, options: Pool) -> Result<Tensor> {
        named("max_pool3d", || self.max_pool(3, &options).map(|[maxima, _]| maxima))
    }

    /// The mean of each window of `[batch, channel, length]`; the batch may be left out.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1., 5., 3., 2.]])?.avg_pool1d(Pool::new(2))?, [[3., 2.5]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn avg_pool1d(&self, options: Pool) -> Result<Tensor> {
        named("avg_pool1d", || self.avg_pool(1, &options))
    }

    /// [`avg_pool1d`](Tensor::avg_pool1d) on `[batch, channel, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[[1., 5.], [4., 2.]]])?.avg_pool2d(Pool::new(2))?, [[[3.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn avg_pool2d(&self, options: Pool) -> Result<Tensor> {
        named("avg_pool2d", || self.avg_pool(2, &options))
    }

    /// [`avg_pool1d`](Tensor::avg_pool1d) on `[batch, channel, depth, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([1, 2, 4, 4, 4])?.avg_pool3d(Pool::new(2))?.shape(), [1, 2, 2, 2, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn avg_pool3d(&self, options: Pool) -> Result<Tensor> {
        named("avg_pool3d", || self.avg_pool(3, &options))
    }

    /// The maxima, and their positions among a channel's pixels as `i32`.
    fn max_pool(&self, rank: usize, options: &Pool) -> Result<[Tensor; 2]> {
        batched(self, rank, |input| {
            let (axes, shape) = (options.axes(input.shape())?, PerDim::from_slice(input.shape()));
            let pixels: usize = shape[2..].iter().product();
            ensure!(
                pixels <= i32::MAX as usize,
                Shape,
                "a channel may have 2^31 - 1 pixels, but has {pixels}"
            );
            let pooled: PerDim<usize> =
                shape[..2].iter().copied().chain(axes.iter().map(|axis| axis.output)).collect();
            let layout = &match input.layout().has_channels_last() {
                true => Layout::channels_last(&pooled)?,
                false => Layout::contiguous(&pooled)?,
            };
            let [maxima, positions] = dispatch(&[input], |backend, arrays| {
                let [maxima, positions] = backend.max_pool(arrays[0], &axes, layout)?;
                Ok([
                    Array::new(maxima, input.dtype(), layout.clone()),
                    Array::new(positions, DType::I32, layout.clone()),
                ])
            })?;
            let rule = move |grad: &Tensor, [positions]: &[Tensor; 1]| {
                scatter_sum(&grad.flatten(2, -1)?, 2, &positions.flatten(2, -1)?, pixels)?
                    .reshaped(&shape)
            };
            Ok([
                Record::new("max_pool", &maxima).input(input, [&positions], rule).finish()?,
                positions,
            ])
        })
    }

    /// A depthwise convolution with ones, over the count of each window.
    fn avg_pool(&self, rank: usize, options: &Pool) -> Result<Tensor> {
        let [means] = batched(self, rank, |input| {
            same_floats([("input", input)])?;
            let (axes, input) = (options.axes(input.shape())?, &input.widened()?);
            ensure!(
                axes.iter().all(|axis| axis.dilation == 1),
                Argument,
                "average pooling takes no dilation"
            );
            let geometry = ConvGeometry::new(input.shape()[0], input.shape()[1], [1, 1], &axes);
            let ones = Tensor::ones_with([], Create::like(input))?
                .expanded(&geometry.result_shape(Pass::WeightGrad))?;
            let convolution =
                Convolution { geometry, weight_layout: ones.layout().clone(), direct: true };
            let sums = convolution.run(Pass::Forward, [input, &ones], None)?;
            let mut counts = Tensor::new(1.0)?;
            for axis in &axes {
                counts = counts.unsqueeze(-1)?.mul(Tensor::new(options.counts(axis))?)?;
            }
            Ok([sums
                .div(counts.to_dtype(input.dtype())?.to_device(input.device())?)?
                .to_dtype(self.dtype())?])
        })?;
        Ok(means)
    }
}
