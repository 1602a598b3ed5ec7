use faltung::{Create, Result, Stft, Tensor};

use super::shape::pad_mode as mode;
use super::{choice, invalid};
use crate::operation::table;

table! {
    Function [Fft] {
        /// The Fourier transform of real numbers, with a last dimension for the two parts.
        rfft(input: &Tensor, n: Option<usize> = None, dim: isize = -1, norm: Option<&str> = None)
            => {
            let signal = &n.map_or(Ok(input.clone()), |n| resized(input, n, dim))?;
            signal.rfft(dim)?.div(scale(signal.size(dim)?, norm)?)
        };
        /// The inverse of `rfft`. `dim` does not count the last dimension.
        irfft(input: &Tensor, n: Option<usize> = None, dim: isize = -1, norm: Option<&str> = None)
            => {
            let bins = input.size(dim.saturating_sub((dim < 0).into()))?;
            let n = n.unwrap_or(2 * bins.saturating_sub(1));
            input.irfft(n, dim)?.mul(scale(n, norm)?)
        };
    }
    Function [Top, Method] {
        /// The spectra of overlapping frames, as (..., bins, frames, 2).
        stft(input: &Tensor, n_fft: usize, hop_length: Option<usize> = None,
            win_length: Option<usize> = None, window: Option<&Tensor> = None, center: bool = true,
            pad_mode: &str = "reflect", normalized: bool = false, return_complex: bool = false) => {
            let options = frames(input, n_fft, hop_length, win_length, window, return_complex)?;
            input.stft(options.center(center).pad_mode(mode(pad_mode, None)?)
                .normalized(normalized))
        };
        /// The inverse of `stft`.
        istft(input: &Tensor, n_fft: usize, hop_length: Option<usize> = None,
            win_length: Option<usize> = None, window: Option<&Tensor> = None, center: bool = true,
            normalized: bool = false, length: Option<usize> = None) => {
            let options = frames(input, n_fft, hop_length, win_length, window, false)?;
            input.istft(options.center(center).normalized(normalized), length)
        };
    }
}

/// Cut or filled with zeros to `n` along `dim`.
fn resized(input: &Tensor, n: usize, dim: isize) -> Result<Tensor> {
    let missing = (n as i128 - input.size(dim)? as i128).try_into().unwrap_or(isize::MAX);
    input.transpose(dim, -1)?.pad([0, missing])?.transpose(dim, -1)
}

/// What the spectrum of `n` samples is divided by.
fn scale(n: usize, norm: Option<&str>) -> Result<f64> {
    choice(
        "norm",
        norm.unwrap_or("backward"),
        &[("backward", 1.0), ("ortho", (n as f64).sqrt()), ("forward", n as f64)],
    )
}

fn frames(
    input: &Tensor,
    n_fft: usize,
    hop: Option<usize>,
    len: Option<usize>,
    window: Option<&Tensor>,
    complex: bool,
) -> Result<Stft> {
    let (options, len) =
        (Stft::new(n_fft).hop_length(hop.unwrap_or(n_fft / 4)), len.unwrap_or(n_fft));
    match window {
        _ if complex => {
            invalid("there are no complex tensors; the last dimension holds both parts".into())
        }
        Some(window) if window.shape() == [len] => Ok(options.window(window)),
        Some(window) => invalid(format!(
            "the window must have win_length = {len} samples, but its shape is {:?}",
            window.shape()
        )),
        None => Ok(options.window(Tensor::ones_with([len], Create::like(input))?)),
    }
}
