use std::sync::Arc;

use faltung_core::{Axis, PerDim, Result, bail, ensure};

use crate::PerAxis;
use crate::arguments::for_each_axis;

/// The options of a convolution. Each takes one number for all spatial axes, or one for each.
///
/// ```
/// # use faltung::*;
/// let (x, w) = (Tensor::ones([1, 4, 8, 8])?, Tensor::ones([6, 2, 3, 3])?);
/// let options = Conv::new().stride([1, 2]).padding(1).groups(2);
/// assert_eq!(x.conv2d(&w, None, options)?.shape(), [1, 6, 8, 4]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Conv {
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    output_padding: PerAxis,
    pub(crate) groups: usize,
    pub(super) direct: bool,
    pub(super) input_dilation: PerAxis,
    pub(super) batch_groups: usize,
    pub(super) dimensions: Option<Arc<[String; 3]>>,
}

#[derive(Clone, Debug)]
enum Padding {
    Even(PerAxis),
    Uneven(PerDim<[isize; 2]>),
    Same,
}

impl Default for Conv {
    fn default() -> Conv {
        Conv {
            stride: 1.into(),
            padding: Padding::Even(0.into()),
            dilation: 1.into(),
            output_padding: 0.into(),
            groups: 1,
            direct: false,
            input_dilation: 1.into(),
            batch_groups: 1,
            dimensions: None,
        }
    }
}

impl Conv {
    /// A stride and dilation of 1, no padding, and one group.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[1., 2., 3.]])?, Tensor::new([[[1., 1.]]])?);
    /// assert_eq!(x.conv1d(&w, None, Conv::new())?, [[3., 5.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new() -> Conv {
        Conv::default()
    }

    /// Sets the distance between windows.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[1., 2., 3., 4.]])?, Tensor::new([[[1., 1.]]])?);
    /// assert_eq!(x.conv1d(&w, None, Conv::new().stride(2))?, [[3., 7.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn stride(self, stride: impl Into<PerAxis>) -> Conv {
        Conv { stride: stride.into(), ..self }
    }

    /// Adds so many zeros at both ends of the input. A transposed convolution cuts as much off its
    /// result instead.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[1., 2.]])?, Tensor::new([[[1., 1.]]])?);
    /// assert_eq!(x.conv1d(&w, None, Conv::new().padding(1))?, [[1., 3., 2.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn padding(self, padding: impl Into<PerAxis>) -> Conv {
        Conv { padding: Padding::Even(padding.into()), ..self }
    }

    /// Sets the padding at the `[low, high]` ends of each axis, in the order of the shape and so
    /// unlike [`pad`](crate::Tensor::pad). A negative one cuts the input.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[1., 2., 3.]])?, Tensor::new([[[1., 1.]]])?);
    /// assert_eq!(x.conv1d(&w, None, Conv::new().uneven_padding([[1, 0]]))?, [[1., 3., 5.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn uneven_padding(self, padding: impl AsRef<[[isize; 2]]>) -> Conv {
        Conv { padding: Padding::Uneven(padding.as_ref().into()), ..self }
    }

    /// Pads so that the output is the input's size over the stride, rounded up. Of an odd number of
    /// zeros, the high end gets the greater part. A transposed convolution does not take this.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[1., 2., 3.]])?, Tensor::new([[[1., 1.]]])?);
    /// assert_eq!(x.conv1d(&w, None, Conv::new().same_padding())?, [[3., 5., 3.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn same_padding(self) -> Conv {
        Conv { padding: Padding::Same, ..self }
    }

    /// Sets the distance between the kernel's taps.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[1., 2., 3., 4.]])?, Tensor::new([[[1., 1.]]])?);
    /// assert_eq!(x.conv1d(&w, None, Conv::new().dilation(2))?, [[4., 6.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn dilation(self, dilation: impl Into<PerAxis>) -> Conv {
        Conv { dilation: dilation.into(), ..self }
    }

    /// Splits the channels into so many groups, which do not see each other.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[1.], [2.]])?, Tensor::new([[[10.]], [[100.]]])?);
    /// assert_eq!(x.conv1d(&w, None, Conv::new().groups(2))?, [[10.], [200.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn groups(self, groups: usize) -> Conv {
        Conv { groups, ..self }
    }

    /// Lengthens the result of a transposed convolution at its high end. It must be less than the
    /// stride or the dilation.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[1., 2.]])?, Tensor::new([[[1.]]])?);
    /// let options = Conv::new().stride(2).output_padding(1);
    /// assert_eq!(x.conv_transpose1d(&w, None, options)?, [[1., 0., 2., 0.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn output_padding(self, output_padding: impl Into<PerAxis>) -> Conv {
        Conv { output_padding: output_padding.into(), ..self }
    }

    /// Sets the distance between the input's pixels, as XLA's `lhs_dilation` does. The zeros that
    /// this stands for are never multiplied.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[1., 2.]])?, Tensor::new([[[1., 10.]]])?);
    /// assert_eq!(x.conv1d(&w, None, Conv::new().input_dilation(2))?, [[1., 20.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn input_dilation(self, dilation: impl Into<PerAxis>) -> Conv {
        Conv { input_dilation: dilation.into(), ..self }
    }

    /// Splits the batch and the output channels into so many groups, as XLA's `batch_group_count`
    /// does. Each group of samples gives only its own group of channels.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[[1.]], [[2.]]])?, Tensor::new([[[10.]], [[100.]]])?);
    /// assert_eq!(x.conv1d(&w, None, Conv::new().batch_groups(2))?, [[[10.], [200.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn batch_groups(self, batch_groups: usize) -> Conv {
        Conv { batch_groups, ..self }
    }

    /// Names the dimensions of the input, the weight and the result, which then take no copy in any
    /// order. `N` is the batch, `C` the channels, `O` and `I` the weight's first two dimensions
    /// in PyTorch, and any other letters are spatial. Other options follow their order in the
    /// weight.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::ones([1, 8, 8, 3])?, Tensor::ones([3, 3, 3, 16])?);
    /// assert_eq!(
    ///     x.conv2d(&w, None, Conv::new().dimensions("NHWC", "HWIO", "NHWC"))?.shape(),
    ///     [1, 6, 6, 16]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn dimensions(self, input: &str, weight: &str, output: &str) -> Conv {
        Conv { dimensions: Some(Arc::new([input, weight, output].map(String::from))), ..self }
    }

    /// Whether it has none of the options that only XLA has.
    pub(super) fn is_plain(&self) -> bool {
        self.batch_groups == 1
            && self.dimensions.is_none()
            && self.input_dilation.0.iter().all(|&gap| gap == 1)
    }

    /// Makes each result, and each gradient, a plain sum of products, so that small integers stay
    /// exact. Otherwise learned weights get Winograd's algorithm or an FFT where that is faster,
    /// whose error is relative to the largest input in a tile, and not in the window. Kernels of
    /// one sign or with a masked tap get a plain sum anyway.
    ///
    /// [`with_direct_conv`](crate::with_direct_conv) and
    /// [`set_direct_conv`](crate::set_direct_conv) do the same for a scope and for the process.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::ones([1, 64, 16, 16])?, Tensor::randn([64, 64, 3, 3])?.sign()?);
    /// let y = x.conv2d(&w, None, Conv::new().direct(true))?;
    /// assert_eq!(y, y.round()?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn direct(self, direct: bool) -> Conv {
        Conv { direct, ..self }
    }

    /// The padding at both ends of one of `rank` axes, which has this size and kernel size.
    pub(crate) fn padding_of(
        &self,
        axis: usize,
        rank: usize,
        size: usize,
        kernel: usize,
    ) -> Result<[isize; 2]> {
        match &self.padding {
            Padding::Even(padding) => Ok([signed(padding.get("padding", rank)?[axis])?; 2]),
            Padding::Uneven(padding) => Ok(for_each_axis("padding", padding, rank)?[axis]),
            Padding::Same => {
                let stride = self.stride.get("stride", rank)?[axis];
                same_padding(size, kernel, stride, self.dilation.get("dilation", rank)?[axis])
            }
        }
    }

    /// The axes of a convolution of an input with these `sizes`.
    pub(super) fn axes(
        &self,
        sizes: &[usize],
        kernel: &[usize],
        transposed: bool,
    ) -> Result<PerDim<Axis>> {
        let rank = sizes.len();
        let (strides, dilations) =
            (self.stride.get("stride", rank)?, self.dilation.get("dilation", rank)?);
        let extras = self.output_padding.get("output_padding", rank)?;
        let gaps = self.input_dilation.get("input dilation", rank)?;
        let axis = |axis: usize| {
            let (size, kernel, stride, dilation, extra) =
                (sizes[axis], kernel[axis], strides[axis], dilations[axis], extras[axis]);
            ensure!(gaps[axis] > 0, Argument, "the input dilation must be positive, but it is 0");
            let size = size
                .checked_sub(1)
                .map_or(0, |last| last.saturating_mul(gaps[axis]).saturating_add(1));
            ensure!(
                !transposed || !matches!(self.padding, Padding::Same),
                Argument,
                "a transposed convolution takes no same padding"
            );
            let padding = self.padding_of(axis, rank, size, kernel)?;
            if !transposed {
                ensure!(
                    extra == 0,
                    Argument,
                    "only a transposed convolution takes an output_padding"
                );
                return Axis::new(size, kernel, stride, dilation, padding);
            }
            let axis = Axis::transposed(size, kernel, stride, dilation, padding, extra)?;
            ensure!(
                extra < stride.max(dilation),
                Argument,
                "the output_padding {extra} must be less than the stride {stride} or the dilation \
                 {dilation}"
            );
            Ok(axis)
        };
        (0..rank).map(axis).collect()
    }
}

pub(in crate::ops) fn signed(padding: usize) -> Result<isize> {
    match padding.try_into() {
        Ok(padding) => Ok(padding),
        Err(_) => bail!(Shape, "the padding {padding} overflows"),
    }
}

fn same_padding(size: usize, kernel: usize, stride: usize, dilation: usize) -> Result<[isize; 2]> {
    let last_window = size.div_ceil(stride.max(1)).saturating_sub(1) * stride;
    let last_tap = last_window.saturating_add(kernel.saturating_sub(1).saturating_mul(dilation));
    let total = signed(last_tap.saturating_add(1).saturating_sub(size))?;
    Ok([total / 2, total - total / 2])
}
