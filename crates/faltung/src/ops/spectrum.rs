//! Fourier transforms of real signals. A spectrum has a last dimension of 2, for its real and
//! imaginary parts, which a `dim` does not count.

use faltung_core::{Layout, Line, Result, ensure};

use super::along_dim::map_lines;
use super::{named, same_floats};
use crate::Tensor;
use crate::arguments::resolve_dim;
use crate::autograd::Record;
use crate::headroom::zeroed_vec;
use crate::trace::{self, Op};

impl Tensor {
    /// The Fourier transform along `dim`, of any length `n`. The result has the `n / 2 + 1` bins
    /// that are not redundant there, and a new last dimension for their real and imaginary
    /// parts.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 2., 3., 4.])?.rfft(0)?, [[10., 0.], [-2., 2.], [-2., 0.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn rfft(&self, dim: isize) -> Result<Tensor> {
        named("rfft", || {
            let (dim, dtype) =
                (self.existing_dim(dim)?, super::elementwise::as_float(self.dtype()));
            ensure!(self.shape()[dim] > 0, Shape, "dimension {dim} is empty");
            let signals = self.to_dtype(dtype)?.widened()?.transpose(dim as isize, -1)?;
            rfft_last_dim(&signals)?.transpose(dim as isize, -2)?.to_dtype(dtype)
        })
    }

    /// The signal of `n` samples whose [`rfft`](Tensor::rfft) along `dim` this is. Bins are cut off
    /// or filled with zeros to fit.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[10., 0.], [-2., 2.], [-2., 0.]])?.irfft(4, 0)?, [1., 2., 3., 4.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn irfft(&self, n: usize, dim: isize) -> Result<Tensor> {
        named("irfft", || {
            same_floats([("input", self)])?;
            let shape = self.shape();
            ensure!(
                matches!(shape, [.., _, 2]),
                Shape,
                "a spectrum must end in bins and 2 parts, but the shape is {shape:?}"
            );
            ensure!(n > 0, Argument, "the length must be positive, but it is 0");
            let dim = resolve_dim(dim, self.rank() - 1)? as isize;
            let mut spectra = self.widened()?.transpose(dim, -2)?;
            let missing = (n / 2 + 1) as i128 - spectra.size(-2)? as i128;
            if missing != 0 {
                spectra = spectra.pad([0, 0, 0, missing.try_into().unwrap_or(isize::MAX)])?;
            }
            unscaled_irfft(&spectra, n)?.div(n as f64)?.transpose(dim, -1)?.to_dtype(self.dtype())
        })
    }
}

/// The real FFT of the last dimension, from `[.., n]` to `[.., n / 2 + 1, 2]`.
pub(super) fn rfft_last_dim(signals: &Tensor) -> Result<Tensor> {
    if trace::is_traced(signals) {
        return trace::record(Op::Rfft, &[signals], &|x| rfft_last_dim(&x[0]));
    }
    let (&n, batch) = signals.shape().split_last().expect("a signal has a dimension");
    let spectra = map_lines(
        Line::Rfft,
        &signals.detach().reshaped(&[batch.iter().product(), n, 1])?,
        2 * (n / 2 + 1),
    )?;
    Record::new(
        "rfft",
        &spectra.with_layout(Layout::contiguous(&[batch, &[n / 2 + 1, 2]].concat())?),
    )
    .input(signals, [], move |grad, []| unscaled_irfft(&grad.div(multiplicities(n, grad)?)?, n))
    .finish()
}

/// `n` times the inverse of [`rfft_last_dim`].
fn unscaled_irfft(spectra: &Tensor, n: usize) -> Result<Tensor> {
    let batch = &spectra.shape()[..spectra.rank() - 2];
    let signals = map_lines(
        Line::Irfft,
        &spectra.detach().reshaped(&[batch.iter().product(), 2 * (n / 2 + 1), 1])?,
        n,
    )?;
    Record::new("irfft", &signals.with_layout(Layout::contiguous(&[batch, &[n]].concat())?))
        .input(spectra, [], move |grad, []| rfft_last_dim(grad)?.mul(multiplicities(n, grad)?))
        .finish()
}

/// How often each bin occurs in the full spectrum, as `[bins, 1]`: once for the DC and Nyquist
/// bins, and twice for the others.
fn multiplicities(n: usize, like: &Tensor) -> Result<Tensor> {
    let mut counts = zeroed_vec::<[f32; 1]>(if like.numel() == 0 { 1 } else { n / 2 + 1 })?;
    for (bin, count) in counts.iter_mut().enumerate() {
        *count = [if bin == 0 || 2 * bin == n { 1.0 } else { 2.0 }];
    }
    Tensor::new(counts)?.to_dtype(like.dtype())?.to_device(like.device())
}
