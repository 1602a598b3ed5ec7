//! The operations of convolutional sentence models and holographic embeddings.
//!
//! All take any leading batch dimensions. [`Tensor::kmax_pool`] is with the other selections.

use faltung_core::{PerDim, Result, bail, ensure};

use super::{named, same_floats};
use crate::{Conv, Tensor};

/// Up to this length, a circulant matrix is cheaper than three FFTs.
const SHORT: usize = 4;

impl Tensor {
    /// Slides filters `[filters, rows, width]`, or a single `[rows, width]`, along the columns of
    /// `[.., rows, columns]`. The result is `[.., filters, columns - width + 1]`.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([[1., 2., 3.], [10., 20., 30.]])?;
    /// assert_eq!(x.filter1d_narrow(&Tensor::new([[1., 0.], [0., 1.]])?)?, [[21., 32.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn filter1d_narrow(&self, filters: &Tensor) -> Result<Tensor> {
        named("filter1d_narrow", || {
            let (batch, [rows, columns]) = self.matrices()?;
            let shape = filters.shape();
            let fits = matches!(*shape, [own, _] | [_, own, _] if own == rows);
            ensure!(
                fits,
                Shape,
                "the filters must be [filters, {rows}, width] or [{rows}, width], but their shape \
                 is {shape:?}"
            );
            let filters = if filters.rank() == 2 { filters.unsqueeze(0)? } else { filters.clone() };
            let result = self.reshaped(&[batch.iter().product(), rows, columns])?.conv1d(
                &filters,
                None,
                Conv::new(),
            )?;
            result.reshaped(&[batch, &result.shape()[1..]].concat())
        })
    }

    /// Adds each `n` adjacent rows of `[.., rows, columns]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1], [2], [3], [4]])?.fold_rows(2)?, [[3], [7]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn fold_rows(&self, n: usize) -> Result<Tensor> {
        named("fold_rows", || {
            let (batch, [rows, columns]) = self.matrices()?;
            ensure!(
                n > 0 && rows.is_multiple_of(n),
                Argument,
                "n must divide the {rows} rows, but it is {n}"
            );
            self.reshaped(&[batch, &[rows / n, n, columns]].concat())?.sum(-2)
        })
    }

    /// Adds each run of `n` adjacent columns of `[.., rows, columns]`, which leaves
    /// `columns - n + 1`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2, 4]])?.kmh_ngram(2)?, [[3, 6]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn kmh_ngram(&self, n: usize) -> Result<Tensor> {
        named("kmh_ngram", || {
            let (_, [_, columns]) = self.matrices()?;
            ensure!(
                (1..=columns).contains(&n),
                Argument,
                "n must be from 1 to the {columns} columns, but it is {n}"
            );
            self.windows(n, 1)?.sum(-1)
        })
    }

    /// `out[k] = Σ self[i] other[(k - i) mod d]` along the last dimension. The others broadcast.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([1., 2., 3.])?.circular_conv(&Tensor::new([0., 1., 0.])?)?,
    ///     [3., 1., 2.]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn circular_conv(&self, other: &Tensor) -> Result<Tensor> {
        named("circular_conv", || self.circular(other, -1))
    }

    /// `out[k] = Σ self[i] other[(k + i) mod d]` along the last dimension. The others broadcast.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([0., 1., 0.])?.circular_corr(&Tensor::new([1., 2., 3.])?)?,
    ///     [2., 3., 1.]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn circular_corr(&self, other: &Tensor) -> Result<Tensor> {
        named("circular_corr", || self.circular(other, 1))
    }

    /// `out[k] = Σ self[i] other[(k + sign * i) mod d]`
    fn circular(&self, other: &Tensor, sign: i64) -> Result<Tensor> {
        same_floats([("first operand", self), ("second operand", other)])?;
        let (own, theirs) = (self.shape(), other.shape());
        let len = match (own.last(), theirs.last()) {
            (Some(&len @ 1..), Some(&other)) if len == other => len,
            _ => bail!(
                Shape,
                "the shapes {own:?} and {theirs:?} must end in the same positive length"
            ),
        };
        let (a, b) = (self.widened()?, other.widened()?);
        let result = if len <= SHORT {
            let places = a.positions(-1)?;
            let index =
                places.unsqueeze(1)?.add(places.mul(sign)?)?.remainder(len)?.flatten(0, 1)?;
            let shape: PerDim<usize> = theirs.iter().copied().chain([len]).collect();
            b.index_select(-1, &index)?.reshaped(&shape)?.mul(a.unsqueeze(-2)?)?.sum(-1)?
        } else {
            let (a, b, sign) = (a.rfft(-1)?.unbind(-1)?, b.rfft(-1)?.unbind(-1)?, sign as f64);
            let real = a[0].mul(&b[0])?.add_scaled(a[1].mul(&b[1])?, sign)?;
            let imaginary = a[0].mul(&b[1])?.add_scaled(a[1].mul(&b[0])?, -sign)?;
            Tensor::stack(&[real, imaginary], -1)?.irfft(len, -1)?
        };
        result.to_dtype(self.dtype())
    }

    fn matrices(&self) -> Result<(&[usize], [usize; 2])> {
        match self.shape().split_last_chunk() {
            Some((batch, &matrix)) => Ok((batch, matrix)),
            None => bail!(
                Shape,
                "the input must end in rows and columns, but its shape is {:?}",
                self.shape()
            ),
        }
    }
}
