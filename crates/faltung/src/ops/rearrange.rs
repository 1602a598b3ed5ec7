//! The same elements in other places: rolled, repeated, shuffled or masked.

use faltung_core::{Layout, Map, PerDim, Result, bail, ensure};

use super::elementwise::map_into;
use super::named;
use crate::arguments::resolve_dim;
use crate::autograd::Record;
use crate::{Create, Tensor};

impl Tensor {
    /// Each slice of `dim` so many times in a row. `counts` has one number, or one for each slice.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2])?.repeat_interleave([2], 0)?, [1, 1, 2, 2]);
    /// assert_eq!(Tensor::new([1, 2])?.repeat_interleave([0, 3], 0)?, [2, 2, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn repeat_interleave(&self, counts: impl AsRef<[usize]>, dim: isize) -> Result<Tensor> {
        named("repeat_interleave", || {
            let (counts, dim) = (counts.as_ref(), self.existing_dim(dim)?);
            let (size, given, at) = (self.shape()[dim], counts.len(), dim as isize);
            if let &[count] = counts {
                let spread = self.unsqueeze(at + 1)?;
                return spread.expanded(&spread.shape_with(dim + 1, count))?.flatten(at, at + 1);
            }
            ensure!(given == size, Shape, "there are {size} slices, but {given} counts");
            let numbers = Tensor::arange(0, size as i64, 1)?.split(1, 0)?;
            let runs = numbers.iter().zip(counts).map(|(number, &count)| number.expanded(&[count]));
            let index = Tensor::cat(
                &runs.chain([Tensor::arange(0, 0, 1)]).collect::<Result<Vec<_>>>()?,
                0,
            )?;
            self.index_select(at, &index.to_device(self.device())?)
        })
    }

    /// The elements moved `shift` places along `dim`, with those that fall off put back at the
    /// start.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.roll(1, 0)?, [3, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn roll(&self, shift: isize, dim: isize) -> Result<Tensor> {
        named("roll", || {
            let size = self.shape()[self.existing_dim(dim)?];
            let moved = shift.rem_euclid(size.max(1) as isize) as usize;
            let pieces = self.split_sizes([size - moved, moved], dim)?;
            Tensor::cat(&[&pieces[1], &pieces[0]], dim)
        })
    }

    /// The whole tensor so many times along each dimension. More counts add leading dimensions.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2])?.repeat([2, 2])?, [[1, 2, 1, 2], [1, 2, 1, 2]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn repeat(&self, counts: impl AsRef<[usize]>) -> Result<Tensor> {
        let (counts, shape) = (counts.as_ref(), self.shape());
        named("repeat", || {
            ensure!(
                counts.len() >= self.rank(),
                Shape,
                "the shape {shape:?} needs a count for each dimension, but they are {counts:?}"
            );
            let sizes = || {
                std::iter::repeat_n(1, counts.len() - self.rank())
                    .chain(shape.iter().copied())
                    .zip(counts)
            };
            let spaced: PerDim<usize> = sizes().flat_map(|(size, _)| [1, size]).collect();
            let tiled: PerDim<usize> = sizes().flat_map(|(size, &count)| [count, size]).collect();
            let view = self.reshaped(&spaced)?.expanded(&tiled)?;
            let copy = view.copy_into("repeat", self.dtype(), &Layout::contiguous(&tiled)?)?;
            copy.reshaped(&sizes().map(|(size, count)| size * count).collect::<PerDim<_>>())
        })
    }

    /// Turns `[.., channels * factor², height, width]` into
    /// `[.., channels, height * factor, width * factor]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([[[1]], [[2]], [[3]], [[4]]])?.pixel_shuffle(2)?,
    ///     [[[1, 2], [3, 4]]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pixel_shuffle(&self, factor: usize) -> Result<Tensor> {
        named("pixel_shuffle", || {
            let (batch, [channels, height, width]) = self.picture_shape()?;
            let area = factor.saturating_mul(factor);
            ensure!(
                factor > 0 && channels.is_multiple_of(area),
                Argument,
                "the square of the factor {factor} must divide the {channels} channels"
            );
            let spread = self
                .reshaped(&[
                    batch.iter().product(),
                    channels / area,
                    factor,
                    factor,
                    height,
                    width,
                ])?
                .permuted(&[0, 1, 4, 2, 5, 3])?;
            let layout = if self.layout().has_channels_last() {
                Layout::channels_last
            } else {
                Layout::contiguous
            }(spread.shape())?;
            spread
                .copy_into("pixel_shuffle", self.dtype(), &layout)?
                .reshaped(&[batch, &[channels / area, height * factor, width * factor]].concat())
        })
    }

    /// The matrices with zeros above a diagonal: the main one for 0, and a higher one if positive.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.tril(0)?, [[1, 0], [3, 4]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn tril(&self, diagonal: i64) -> Result<Tensor> {
        named("tril", || self.triangle(i128::from(diagonal) + 1, true))
    }

    /// The matrices with zeros below a diagonal: the main one for 0, and a higher one if positive.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.triu(0)?, [[1, 2], [0, 4]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn triu(&self, diagonal: i64) -> Result<Tensor> {
        named("triu", || self.triangle(diagonal.into(), false))
    }

    /// Keeps the diagonals below `edge` if `lower`, or else all the others.
    fn triangle(&self, edge: i128, lower: bool) -> Result<Tensor> {
        let Some(&[rows, columns]) = self.shape().last_chunk() else {
            bail!(Shape, "the input must hold matrices, but its shape is {:?}", self.shape());
        };
        if self.numel() == 0 {
            return self.deep_clone();
        }
        // Each row of the mask is a window on one flag for each diagonal.
        let diagonals = rows + columns - 1;
        let below = (edge + rows as i128 - 1).clamp(0, diagonals as i128) as usize;
        let flags =
            |flag: bool, len| Tensor::full_with([], flag, Create::like(self))?.expanded(&[len]);
        let flags = Tensor::cat(&[flags(lower, below)?, flags(!lower, diagonals - below)?], 0)?;
        let mask = flags.with_layout(flags.layout().windows(0, columns, 1)?).flip(0)?;
        let layout = self.layout().dense_like(self.shape())?;
        let kept = map_into(Map::Where, &[&mask, self, &false.into()], self.dtype(), &layout)?;
        Record::new("triangle", &kept)
            .input(self, [], move |grad, []| grad.triangle(edge, lower))
            .finish()
    }

    /// The indices of `dim`, on this tensor's device.
    pub(super) fn positions(&self, dim: isize) -> Result<Tensor> {
        Tensor::arange_with(
            0,
            self.shape()[resolve_dim(dim, self.rank())?],
            1,
            Create::new().device(self.device()),
        )
    }
}
