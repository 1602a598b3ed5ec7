//! Operations that move the patches of a picture into its channels, and back.

use faltung_core::{Result, bail, ensure};

use super::named;
use crate::{Create, Pool, Tensor};

impl Tensor {
    /// Undoes [`pixel_shuffle`](Tensor::pixel_shuffle).
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[[1, 2], [3, 4]]])?.pixel_unshuffle(2)?, [[[1]], [[2]], [[3]], [[4]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pixel_unshuffle(&self, factor: usize) -> Result<Tensor> {
        named("pixel_unshuffle", || {
            let (batch, [channels, height, width]) = self.picture_shape()?;
            ensure!(
                factor > 0 && height.is_multiple_of(factor) && width.is_multiple_of(factor),
                Argument,
                "the factor must divide the size {height}x{width}, but it is {factor}"
            );
            let (planes, rows, columns) =
                (batch.iter().product::<usize>() * channels, height / factor, width / factor);
            let blocks = self.reshaped(&[planes, rows, factor, columns, factor])?;
            let shape = [channels * factor * factor, rows, columns];
            blocks.permute([0, 2, 4, 1, 3])?.reshaped(&[batch, &shape].concat())
        })
    }

    /// The im2col matrix `[.., channels * taps, windows]` of `[.., channels, height, width]`. The
    /// options give the windows. Their stride is 1 by default, as in PyTorch's `F.unfold`.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([[[1, 2, 3]]])?;
    /// assert_eq!(x.unfold(Pool::new([1, 2]))?, [[1, 2], [2, 3]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn unfold(&self, windows: Pool) -> Result<Tensor> {
        named("unfold", || {
            let (batch, [channels, height, width]) = self.picture_shape()?;
            let pixels = window_pixels(&windows, [height, width])?.to_device(self.device())?;
            let (taps, count) = (pixels.shape()[0], pixels.shape()[1]);
            let lines = self.flatten(-2, -1)?.pad([0, 1])?;
            let columns = lines.index_select(-1, &pixels.flatten(0, 1)?)?;
            columns.reshaped(&[batch, &[channels * taps, count]].concat())
        })
    }

    /// Adds up the columns of an im2col matrix into a picture of this `size`. It is the adjoint of
    /// [`unfold`](Tensor::unfold).
    ///
    /// ```
    /// # use faltung::*;
    /// let columns = Tensor::new([[1, 2], [2, 3]])?;
    /// assert_eq!(columns.fold([1, 3], Pool::new([1, 2]))?, [[[1, 4, 3]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn fold(&self, size: [usize; 2], windows: Pool) -> Result<Tensor> {
        named("fold", || {
            let pixels = window_pixels(&windows, size)?.to_device(self.device())?;
            let (taps, count, shape) = (pixels.shape()[0], pixels.shape()[1], self.shape());
            let fits =
                |(_, [rows, own]): &(_, &[usize; 2])| rows.is_multiple_of(taps) && *own == count;
            let Some((batch, &[rows, _])) = shape.split_last_chunk().filter(fits) else {
                bail!(Shape, "the input {shape:?} must end in a multiple of {taps}, and {count}")
            };
            let shape = |last: &[usize]| [batch, &[rows / taps], last].concat();
            let (area, columns) = (size[0] * size[1], self.reshaped(&shape(&[taps * count]))?);
            let zeros = Tensor::zeros_with(shape(&[area + 1]), Create::like(self))?;
            let sums = zeros.index_add(-1, &pixels.flatten(0, 1)?, &columns)?;
            sums.narrow(-1, 0, area)?.reshaped(&shape(&size))
        })
    }

    /// The leading dimensions, and the channels, the height and the width.
    pub(super) fn picture_shape(&self) -> Result<(&[usize], [usize; 3])> {
        let shape = self.shape();
        let Some((batch, &picture)) = shape.split_last_chunk() else {
            bail!(
                Shape,
                "the input must end in channels, height and width, but its shape is {shape:?}"
            )
        };
        Ok((batch, picture))
    }
}

/// The number of the pixel under each `[tap, window]`. The padding has the one after the last.
fn window_pixels(windows: &Pool, size @ [height, width]: [usize; 2]) -> Result<Tensor> {
    let axes = windows.patch_axes(size)?;
    // The position along one axis, as `[tap, window]`, and whether it lies in the padding.
    let along = |index: usize, shape: fn(usize, usize) -> [usize; 4]| {
        let axis = axes[index];
        let taps = Tensor::arange(0, axis.kernel as i64, 1)?.mul(axis.dilation as i64)?;
        let starts = Tensor::arange(0, axis.output as i64, 1)?.mul(axis.stride as i64)?;
        let at = taps.unsqueeze(1)?.add(starts)?.sub(axis.padding as i64)?;
        let at = at.reshaped(&shape(axis.kernel, axis.output))?;
        Result::Ok((at.lt(0)?.logical_or(&at.ge(size[index] as i64)?)?, at))
    };
    let (above_or_below, row) = along(0, |taps, count| [taps, 1, count, 1])?;
    let (beside, column) = along(1, |taps, count| [1, taps, 1, count])?;
    let is_padding = above_or_below.logical_or(&beside)?;
    let pixels =
        row.mul(width as i64)?.add(column)?.masked_fill(&is_padding, (height * width) as i64)?;
    pixels.flatten(2, 3)?.flatten(0, 1)
}
