//! Padding, with a constant or with the tensor's own elements.

use faltung_core::{Array, Border, PerDim, Result, bail, ensure};

use super::named;
use crate::device::dispatch_without_fallback;
use crate::trace::{self, Op};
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

impl PadMode {
    /// The most padding at one end of a dimension of this size.
    fn widest(self, size: isize) -> isize {
        match self {
            PadMode::Reflect => size - 1,
            PadMode::Circular => size,
            _ => isize::MAX,
        }
    }
}

impl Tensor {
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
            let cuts = padding.iter().any(|&end| end < 0);
            if trace::is_traced(self) && !cuts && rank > 0 {
                let pad = |x: &[Tensor]| x[0].pad_with(&*padding, mode);
                return trace::record(Op::Pad(mode, pairs.into()), &[self], &pad);
            }
            if let Some(padded) = self.try_pad_at_once(pairs, mode)? {
                return Ok(padded);
            }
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

    /// All dimensions in one pass, if the device can, nothing is cut and no gradient is needed.
    /// Padding that is too wide is left to the general path, which reports it.
    fn try_pad_at_once(&self, pairs: &[[isize; 2]], mode: PadMode) -> Result<Option<Tensor>> {
        let (mut shape, mut starts) =
            (PerDim::from_slice(self.shape()), PerDim::from_elem(0, self.rank()));
        for (dim, &[low, high]) in (0..self.rank()).rev().zip(pairs) {
            if low.min(high) < 0 || low.max(high) > mode.widest(shape[dim] as isize) {
                return Ok(None);
            }
            starts[dim] = low as usize;
            shape[dim] = shape[dim].saturating_add(low as usize + high as usize);
        }
        let layout = self.layout().dense_like(&shape).ok();
        let is_plain = self.numel() > 0 && *shape != *self.shape() && !self.needs_rule();
        let Some(layout) = layout.filter(|_| is_plain) else { return Ok(None) };
        let value = match mode {
            PadMode::Constant(value) => Tensor::full_with([], value, Create::like(self))?,
            _ => self.clone(),
        };
        let result = dispatch_without_fallback(&[self, &value], |backend, arrays| {
            let border = match mode {
                PadMode::Constant(_) => Border::Constant(arrays[1]),
                PadMode::Reflect => Border::Reflect,
                PadMode::Replicate => Border::Replicate,
                PadMode::Circular => Border::Circular,
            };
            let buffer = backend.pad(arrays[0], &starts, border, &layout)?;
            Ok([Array::new(buffer, self.dtype(), layout.clone())])
        })?;
        Ok(result.map(|[padded]| padded))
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
}

/// For each position of a padded dimension, the index of the input element that it copies.
fn sources(size: isize, [low, high]: [isize; 2], mode: PadMode, options: Create) -> Result<Tensor> {
    // Circular padding wraps around what is left after cutting.
    let (first, kept) = ((-low).max(0), size + low.min(0) + high.min(0));
    let most = mode.widest(if mode == PadMode::Circular { kept } else { size });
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
