//! Deformable convolution: im2col at shifted positions, and then a convolution with one tap.

use faltung_core::{Axis, Pass, Result, ensure};

use super::{Conv, checked};
use crate::ops::{named, same_floats};
use crate::{Create, GridSample, Tensor};

impl Tensor {
    /// [`conv2d`](Tensor::conv2d) in which each tap of each window reads the input at a shifted
    /// position, by bilinear interpolation, as torchvision's `deform_conv2d`.
    ///
    /// The `offset` is `[batch, offset groups × taps × 2, rows, columns]`, with the result's rows
    /// and columns, and holds `(y, x)` in pixels. Each offset group shifts its share of the input's
    /// channels. A `mask` of `[batch, offset groups × taps, rows, columns]` scales what is read.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, weight) = (Tensor::new([[[[2., 4.]]]])?, Tensor::new([[[[10.]]]])?);
    /// let offset = Tensor::new([[[[0., 0.]], [[0.5, -1.]]]])?;
    /// assert_eq!(x.deform_conv2d(&offset, &weight, None, None, Conv::new())?, [[[[30., 20.]]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn deform_conv2d(
        &self,
        offset: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        mask: Option<&Tensor>,
        options: Conv,
    ) -> Result<Tensor> {
        named("deform_conv2d", || {
            let operands = [("input", self), ("offset", offset)];
            same_floats(operands.into_iter().chain(mask.map(|mask| ("mask", mask))))?;
            let shape = self.shape();
            ensure!(
                self.rank() == 4,
                Shape,
                "the input must have 4 dimensions, but its shape is {shape:?}"
            );
            ensure!(
                options.is_plain(),
                Argument,
                "it takes no input_dilation, batch_groups or dimensions"
            );
            checked(Pass::Forward, self, weight, bias, &options)?;
            let axes = options.axes(&shape[2..], &weight.shape()[2..], false)?;
            let columns = deformed_columns(self, offset, mask, [axes[0], axes[1]])?;
            let flat = weight.flatten(1, 3)?.unsqueeze(2)?.unsqueeze(3)?;
            columns.conv2d(&flat, bias, Conv::new().groups(options.groups).direct(options.direct))
        })
    }
}

/// What each tap of each window reads, as `[batch, channels × taps, rows, columns]`.
fn deformed_columns(
    input: &Tensor,
    offset: &Tensor,
    mask: Option<&Tensor>,
    [y, x]: [Axis; 2],
) -> Result<Tensor> {
    let ([batch, channels], given) = ([input.shape()[0], input.shape()[1]], offset.shape());
    let (taps, rows, columns) = (y.kernel * x.kernel, y.output, x.output);
    let groups = given.get(1).map_or(0, |size| size / 2 / taps.max(1));
    ensure!(
        groups > 0 && given == [batch, groups * taps * 2, rows, columns],
        Shape,
        "the offset must be [{batch}, offset groups × {taps} × 2, {rows}, {columns}], but it is \
         {given:?}"
    );
    ensure!(
        channels.is_multiple_of(groups),
        Shape,
        "the input's {channels} channels do not divide into {groups} offset groups"
    );
    if let Some(mask) = mask {
        let (given, needed) = (mask.shape(), [batch, groups * taps, rows, columns]);
        ensure!(given == needed, Shape, "the mask must be {needed:?}, but it is {given:?}");
    }
    // Each offset group becomes a sample of its own.
    let (samples, points) = (batch * groups, taps * rows * columns);
    let shifts = offset.widened()?.reshaped(&[samples, y.kernel, x.kernel, 2, rows, columns])?;
    let shifted = |which: usize, axis: Axis, shape: [usize; 4]| {
        let count = |len: usize| Tensor::arange_with(0, len, 1, Create::like(&shifts));
        let starts = count(axis.output)?.mul(axis.stride as f64)?.sub(axis.padding as f64)?;
        let regular = count(axis.kernel)?.mul(axis.dilation as f64)?.unsqueeze(1)?.add(starts)?;
        shifts.select(3, which)?.add(regular.reshaped(&shape)?)?.reshaped(&[samples, 1, points])
    };
    let positions =
        [shifted(0, y, [y.kernel, 1, rows, 1])?, shifted(1, x, [1, x.kernel, 1, columns])?];
    let images = input.widened()?.reshaped(&[samples, channels / groups, y.input, x.input])?;
    let mut values = GridSample::new().sample(&images, &positions)?;
    if let Some(mask) = mask {
        values.mul_(mask.reshaped(&[samples, 1, points])?)?;
    }
    values.reshaped(&[batch, channels.saturating_mul(taps), rows, columns])?.to_dtype(input.dtype())
}
