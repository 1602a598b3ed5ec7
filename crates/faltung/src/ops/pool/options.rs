use faltung_core::{Axis, ConvGeometry, Pass, PerDim, Result, ensure};

use crate::headroom::zeroed_vec;
use crate::ops::conv::{Convolution, signed};
use crate::ops::{named, same_floats};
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
    stride: Option<PerAxis>,
    /// At the low and at the high ends.
    padding: [PerAxis; 2],
    /// Whether the padding is held to half the kernel, as in PyTorch.
    is_padding_limited: bool,
    dilation: PerAxis,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: Option<f64>,
}

impl Pool {
    /// Windows of this size. A pooling puts them side by side.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1., 2., 3., 4.]])?.max_pool1d(Pool::new(2))?, [[2., 4.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(kernel: impl Into<PerAxis>) -> Pool {
        Pool {
            kernel: kernel.into(),
            stride: None,
            padding: [0.into(), 0.into()],
            is_padding_limited: true,
            dilation: 1.into(),
            ceil_mode: false,
            count_include_pad: true,
            divisor: None,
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
        Pool { stride: Some(stride.into()), ..self }
    }

    /// Lets windows reach so far beyond both ends, which is at most half the kernel.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[-1., -2.]])?.max_pool1d(Pool::new(2).padding(1))?, [[-1., -2.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn padding(self, padding: impl Into<PerAxis>) -> Pool {
        let padding = padding.into();
        Pool { padding: [padding.clone(), padding], is_padding_limited: true, ..self }
    }

    /// Sets the padding at the `[low, high]` ends of each axis, which may be of any size.
    pub fn uneven_padding(self, padding: impl AsRef<[[usize; 2]]>) -> Pool {
        let ends = |end: usize| PerAxis(padding.as_ref().iter().map(|own| own[end]).collect());
        Pool { padding: [ends(0), ends(1)], is_padding_limited: false, ..self }
    }

    /// Sets the distance between the elements of a window.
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
    /// assert_eq!(
    ///     Tensor::new([[1., 2., 3.]])?.max_pool1d(Pool::new(2).ceil_mode(true))?,
    ///     [[2., 3.]]
    /// );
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

    /// Divides each window's sum by this number, and not by its count.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[2., 4.]])?.avg_pool1d(Pool::new(2).divisor_override(1.))?, [[6.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn divisor_override(self, divisor: f64) -> Pool {
        Pool { divisor: Some(divisor), ..self }
    }

    /// The axes for an input of `[batch, channel, ..]`.
    pub(super) fn axes(&self, shape: &[usize]) -> Result<PerDim<Axis>> {
        ensure!(
            !shape[1..].contains(&0),
            Shape,
            "only the batch may be empty, but the input's shape is {shape:?}"
        );
        let rank = shape.len() - 2;
        let [kernels, strides, paddings, highs, dilations] = self.per_axis(rank)?;
        let axis = |axis: usize| {
            let (size, kernel, stride, padding) =
                (shape[2 + axis], kernels[axis], strides[axis], paddings[axis]);
            ensure!(
                padding <= kernel / 2 || !self.is_padding_limited,
                Argument,
                "the padding {padding} is more than half the kernel size {kernel}"
            );
            let overhang = if self.ceil_mode { stride.saturating_sub(1) } else { 0 };
            let ends = [signed(padding)?, signed(highs[axis].saturating_add(overhang))?];
            let mut axis = Axis::new(size, kernel, stride, dilations[axis], ends)?;
            if self.ceil_mode && axis.source(axis.output - 1, 0) >= size as isize {
                axis.output -= 1;
            }
            Ok(axis)
        };
        (0..rank).map(axis).collect()
    }

    /// The two axes of a picture for `unfold`, whose stride is 1 by default, and whose windows may
    /// lie wholly in the padding.
    pub(in crate::ops) fn patch_axes(&self, [height, width]: [usize; 2]) -> Result<Vec<Axis>> {
        let stride = self.stride.clone().or(Some(1.into()));
        Ok(Pool { stride, is_padding_limited: false, ..self.clone() }
            .axes(&[1, 1, height, width])?
            .to_vec())
    }

    /// The least spatial size that this pooling turns into `pooled`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Pool::new(3).stride(2).unpooled_size(&[4, 1])?, [9, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn unpooled_size(&self, pooled: &[usize]) -> Result<Vec<usize>> {
        named("unpooled_size", || {
            let [kernels, strides, lows, highs, dilations] = self.per_axis(pooled.len())?;
            let size = |axis: usize| {
                Ok(Axis::transposed(
                    pooled[axis],
                    kernels[axis],
                    strides[axis],
                    dilations[axis],
                    [signed(lows[axis])?, signed(highs[axis])?],
                    0,
                )?
                .input)
            };
            (0..pooled.len()).map(size).collect()
        })
    }

    fn per_axis(&self, rank: usize) -> Result<[PerDim<usize>; 5]> {
        Ok([
            self.kernel.get("kernel size", rank)?,
            self.stride.as_ref().unwrap_or(&self.kernel).get("stride", rank)?,
            self.padding[0].get("padding", rank)?,
            self.padding[1].get("padding", rank)?,
            self.dilation.get("dilation", rank)?,
        ])
    }

    /// Average pooling as a depthwise convolution, for an input of `shape` with the dtype and
    /// device of `like`. Returns the convolution, its weight of ones, and the divisor of each
    /// window.
    pub(super) fn averaging(
        &self,
        shape: &[usize],
        like: &Tensor,
    ) -> Result<(Convolution, Tensor, Tensor)> {
        same_floats([("input", like)])?;
        let (axes, one) =
            (self.axes(shape)?, Tensor::ones_with([], Create::like(like))?.widened()?);
        let geometry = ConvGeometry::new(shape[0], shape[1], [1, 1], &axes);
        let (ones, mut counts) =
            (one.expanded(&geometry.result_shape(Pass::WeightGrad))?, Tensor::new(1.0)?);
        let highs = self.padding[1].get("padding", axes.len())?;
        for (axis, high) in axes.iter().zip(highs).filter(|_| like.numel() > 0) {
            counts = counts.unsqueeze(-1)?.mul(self.counts(axis, high)?)?;
        }
        let counts = self
            .divisor
            .map_or(Ok(counts), Tensor::new)?
            .to_dtype(one.dtype())?
            .to_device(like.device())?;
        ensure!(self.divisor != Some(0.0), Argument, "the divisor must not be 0");
        Ok((
            Convolution {
                geometry,
                weight_layout: ones.layout().clone(),
                direct: true,
                lasting_weight: false,
                name: Some("avg_pool"),
            },
            ones,
            counts,
        ))
    }

    /// The divisor of each window on one axis, or a single one if no window is cut short.
    fn counts(&self, axis: &Axis, high_padding: usize) -> Result<Tensor> {
        let padded_end = (axis.input + high_padding) as isize;
        let taps_from = |start: isize| ((padded_end - start) as usize).div_ceil(axis.dilation);
        let count = |output: usize| match self.count_include_pad {
            true => axis.kernel.min(taps_from(axis.source(output, 0))),
            false => axis.taps_inside(output).len(),
        };
        let are_whole = [0, axis.output - 1].map(count) == [axis.kernel; 2];
        let mut counts = zeroed_vec(if are_whole { 1 } else { axis.output })?;
        counts.iter_mut().enumerate().for_each(|(output, own)| *own = count(output) as f64);
        Tensor::new(counts)
    }
}
