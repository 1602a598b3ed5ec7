//! The same elements in other places: rolled, repeated, padded or shuffled.

use faltung_core::{Layout, PerDim, Result, bail, ensure};

use super::named;
use crate::arguments::resolve_dim;
use crate::{Create, DType, Tensor};

/// What [`Tensor::pad_with`] puts beyond the ends of `a b c`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PadMode {
    /// One value.
    Constant(f64),
    /// `c b | a b c | b a`
    Reflect,
    /// `a a | a b c | c c`
    Replicate,
    /// `b c | a b c | a b`
    Circular,
}

impl Tensor {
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

    /// Adds zeros at both ends of the last dimensions. As in PyTorch, `padding` is `[low, high]`
    /// for the last dimension, then for the one before it, and so on. A negative one cuts.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2]])?.pad([1, -1, 0, 1])?, [[0, 1], [0, 0]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pad(&self, padding: impl Into<crate::Sizes>) -> Result<Tensor> {
        self.pad_with(padding, PadMode::Constant(0.0))
    }

    /// [`pad`](Tensor::pad) with something else than zeros.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.pad_with([2, 1], PadMode::Reflect)?, [3, 2, 1, 2, 3, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pad_with(&self, padding: impl Into<crate::Sizes>, mode: PadMode) -> Result<Tensor> {
        let narrowed = |&size: &i128| size.min(isize::MAX as i128) as isize;
        let (padding, rank) = (Vec::from_iter(padding.into().0.iter().map(narrowed)), self.rank());
        named("pad", || {
            let (pairs, rest) = padding.as_chunks();
            ensure!(
                rest.is_empty() && pairs.len() <= rank,
                Argument,
                "the padding takes two numbers for each of at most {rank} dimensions, but is \
                 {padding:?}"
            );
            let mut result = self.clone();
            for (dim, &[low, high]) in
                (0..rank).rev().zip(pairs).filter(|(_, pair)| **pair != [0, 0])
            {
                let size = self.shape()[dim];
                let Ok(len) = isize::try_from(size as i128 + low as i128 + high as i128)
                    .map(|len| len.max(-1))
                else {
                    bail!(Shape, "the size {size} with padding {low} and {high} overflows");
                };
                ensure!(
                    len >= 0,
                    Shape,
                    "the padding {low} and {high} cuts more than the size {size}"
                );
                result = match mode {
                    PadMode::Constant(value) => {
                        result.pad_constant(dim as isize, [low, high], value)?
                    }
                    _ => result.index_select(
                        dim as isize,
                        &sources(size as isize, [low, high], mode, Create::like(self))?,
                    )?,
                };
            }
            if result.is(self) { self.deep_clone() } else { Ok(result) }
        })
    }

    fn pad_constant(&self, dim: isize, [low, high]: [isize; 2], value: f64) -> Result<Tensor> {
        let [cut_low, cut_high] = [low, high].map(|amount| amount.min(0).unsigned_abs());
        let Some(len) = self.size(dim)?.checked_sub(cut_low.saturating_add(cut_high)) else {
            bail!(
                Shape,
                "the padding {low} and {high} cuts more than the size {}",
                self.size(dim)?
            );
        };
        let filler = Tensor::full_with([], value, Create::like(self))?;
        let [low, high] = [low, high]
            .map(|amount| filler.expanded(&self.shape_with(dim as usize, amount.max(0) as usize)));
        Tensor::cat(&[low?, self.narrow(dim, cut_low, len)?, high?], dim)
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
            let shape = self.shape();
            let Some((batch, &[channels, height, width])) = shape.split_last_chunk() else {
                bail!(
                    Shape,
                    "the input must end in channels, height and width, but its shape is {shape:?}"
                );
            };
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
        named("tril", || self.masked_fill(&self.diagonals()?.gt(diagonal)?, false))
    }

    /// The matrices with zeros below a diagonal: the main one for 0, and a higher one if positive.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.triu(0)?, [[1, 2], [0, 4]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn triu(&self, diagonal: i64) -> Result<Tensor> {
        named("triu", || self.masked_fill(&self.diagonals()?.lt(diagonal)?, false))
    }

    /// The column index minus the row index, for each element of a matrix.
    fn diagonals(&self) -> Result<Tensor> {
        ensure!(
            self.rank() >= 2,
            Shape,
            "the input must hold matrices, but its shape is {:?}",
            self.shape()
        );
        if self.numel() == 0 {
            return Tensor::zeros_with([], Create::like(self));
        }
        self.positions(-1)?.sub(self.positions(-2)?.unsqueeze(1)?)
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

/// For each position of a padded dimension, the index of the input element that it copies.
fn sources(size: isize, [low, high]: [isize; 2], mode: PadMode, options: Create) -> Result<Tensor> {
    // Circular padding wraps around what is left after cutting.
    let (first, kept) = ((-low).max(0), size + low.min(0) + high.min(0));
    let most = match mode {
        PadMode::Reflect => size - 1,
        PadMode::Circular => kept,
        _ => isize::MAX,
    };
    ensure!(
        size > 0 && low.max(high) <= most,
        Argument,
        "a size of {size} is too small for {mode:?} padding of {low} and {high}"
    );
    let places =
        Tensor::arange_with(-low as i64, (size + high) as i64, 1, options.dtype(DType::I64))?;
    let last = size as i64 - 1;
    match mode {
        PadMode::Reflect => places.abs()?.subtracted_from(last)?.abs()?.subtracted_from(last),
        PadMode::Circular => places.sub(first as i64)?.remainder(kept as i64)?.add(first as i64),
        _ => places.clamp(0, last),
    }
}
