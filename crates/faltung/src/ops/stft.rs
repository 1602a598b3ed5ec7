//! The short-time Fourier transform, its inverse and its window.

use std::f64::consts::TAU;

use faltung_core::{DType, Result, bail, ensure};

use super::spectrum::rfft_last_dim;
use super::{named, same_floats};
use crate::autograd::Record;
use crate::{Create, PadMode, Tensor, trace};

/// The options of a short-time Fourier transform and of its inverse.
#[derive(Clone, Debug)]
#[must_use]
pub struct Stft {
    n_fft: usize,
    hop_length: usize,
    window: Option<Tensor>,
    center: bool,
    pad_mode: PadMode,
    normalized: bool,
}

impl Stft {
    /// Centred frames of `n_fft` samples, a quarter of that apart, with no window.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([32])?.stft(Stft::new(8))?.shape(), [5, 17, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(n_fft: usize) -> Stft {
        Stft {
            n_fft,
            hop_length: n_fft / 4,
            window: None,
            center: true,
            pad_mode: PadMode::Reflect,
            normalized: false,
        }
    }

    /// Sets the distance between frames.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([32])?.stft(Stft::new(8).hop_length(8))?.shape(), [5, 5, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn hop_length(self, hop_length: usize) -> Stft {
        Stft { hop_length, ..self }
    }

    /// Multiplies each frame by `window`. A shorter one than `n_fft` is centred between zeros.
    ///
    /// ```
    /// # use faltung::*;
    /// let spectra = Tensor::ones([32])?.stft(Stft::new(8).window(Tensor::hann_window(8)?))?;
    /// assert_eq!(spectra.amax(..)?.round()?, 4.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn window(self, window: impl Into<Tensor>) -> Stft {
        Stft { window: Some(window.into()), ..self }
    }

    /// Whether the signal is padded so that frame `t` is centred on sample `t * hop_length`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([32])?.stft(Stft::new(8).center(false))?.shape(), [5, 13, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn center(self, center: bool) -> Stft {
        Stft { center, ..self }
    }

    /// Sets what that padding is. By default it reflects.
    ///
    /// ```
    /// # use faltung::*;
    /// assert!(Tensor::ones([2])?.stft(Stft::new(8).pad_mode(PadMode::Constant(0.))).is_ok());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pad_mode(self, pad_mode: PadMode) -> Stft {
        Stft { pad_mode, ..self }
    }

    /// Divides the spectra by `√n_fft`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([32])?.stft(Stft::new(16).normalized(true))?.amax(..)?, 4.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn normalized(self, normalized: bool) -> Stft {
        Stft { normalized, ..self }
    }

    /// The window, padded with zeros to `n_fft`, in the dtype of `input`.
    fn full_window(&self, input: &Tensor) -> Result<Tensor> {
        let Stft { n_fft, hop_length, .. } = *self;
        ensure!(
            n_fft > 0 && hop_length > 0,
            Argument,
            "n_fft and hop_length must be positive, but they are {n_fft} and {hop_length}"
        );
        let Some(window) = &self.window else {
            return Tensor::ones_with([n_fft], Create::like(input));
        };
        let shape = window.shape();
        ensure!(
            matches!(*shape, [len @ (1..)] if len <= n_fft),
            Shape,
            "the window must have 1 to {n_fft} samples, but its shape is {shape:?}"
        );
        let rest = super::conv::signed(n_fft - shape[0])?;
        window.to_dtype(input.dtype())?.pad([rest / 2, rest - rest / 2])
    }

    fn scale(&self) -> f64 {
        if self.normalized { (self.n_fft as f64).sqrt() } else { 1.0 }
    }
}

impl Tensor {
    /// The spectra of overlapping frames of `[.., samples]`, as `[.., bins, frames, 2]`. Their
    /// magnitudes are `norm(2., -1)`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::randn([3, 1600])?.stft(Stft::new(400).hop_length(160))?.shape(),
    ///     [3, 201, 11, 2]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn stft(&self, options: Stft) -> Result<Tensor> {
        named("stft", || {
            same_floats([("input", self)])?;
            self.existing_dim(-1)?;
            let (mut signal, n_fft) = (self.widened()?, options.n_fft);
            let window = options.full_window(&signal)?.div(options.scale())?;
            if options.center {
                signal = signal.pad_with([n_fft as isize / 2; 2], options.pad_mode)?;
            }
            ensure!(
                n_fft <= signal.size(-1)?,
                Shape,
                "a frame of {n_fft} does not fit {} samples",
                signal.size(-1)?
            );
            rfft_last_dim(&signal.windows(n_fft, options.hop_length)?.mul(window)?)?
                .transpose(-3, -2)?
                .to_dtype(self.dtype())
        })
    }

    /// The signal whose [`stft`](Tensor::stft) is nearest to `[.., bins, frames, 2]`, cut or filled
    /// with zeros to `length` if that is given.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, options) = (Tensor::randn([100])?, Stft::new(16).window(Tensor::hann_window(16)?));
    /// let back = x.stft(options.clone())?.istft(options, Some(100))?;
    /// assert!(back.sub(&x)?.abs()?.amax(..)?.item::<f32>()? < 1e-5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn istft(&self, options: Stft, length: Option<usize>) -> Result<Tensor> {
        named("istft", || {
            same_floats([("input", self)])?;
            let (Stft { n_fft, hop_length: hop, .. }, spectra, shape) =
                (options.clone(), self.widened()?, self.shape());
            let (window, bins) = (options.full_window(&spectra)?, n_fft / 2 + 1);
            let frames = match *shape {
                [.., own, frames @ (1..), 2] if own == bins => frames,
                _ => bail!(
                    Shape,
                    "the input must end in {bins} bins, frames and 2 parts, but its shape is \
                     {shape:?}"
                ),
            };
            ensure!(hop <= n_fft, Argument, "frames of {n_fft} that are {hop} apart leave gaps");
            let (covered, margin) =
                (n_fft + hop * (frames - 1), if options.center { n_fft / 2 } else { 0 });
            let length = length.unwrap_or(covered - 2 * margin);
            let overlap = |frames: Tensor| {
                frames.overlap_add(hop, covered)?.narrow(
                    -1,
                    margin as isize,
                    length.min(covered - margin),
                )
            };
            let envelope = overlap(window.square()?.expanded(&[frames, n_fft])?)?;
            ensure!(
                !envelope.lt(1e-11)?.any(..)?.item()?,
                Argument,
                "the windows leave samples uncovered at a hop_length of {hop}"
            );
            let signal = overlap(
                spectra.transpose(-3, -2)?.irfft(n_fft, -1)?.mul(window.mul(options.scale())?)?,
            )?
            .div(&envelope)?;
            signal.pad([0, super::conv::signed(length - envelope.numel())?])?.to_dtype(self.dtype())
        })
    }

    /// The periodic Hann window, in `f32`, which is the one that suits an [`stft`](Tensor::stft).
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::hann_window(4)?, [0., 0.5, 1., 0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn hann_window(len: usize) -> Result<Tensor> {
        Tensor::hann_window_with(len, true, Create::new())
    }

    /// [`hann_window`](Tensor::hann_window) with options. One that is not periodic is symmetric.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::hann_window_with(3, false, Create::new())?, [0., 1., 0.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn hann_window_with(len: usize, periodic: bool, options: Create) -> Result<Tensor> {
        named("hann_window", || {
            let dtype = options.float_dtype()?;
            if len <= 1 {
                return Tensor::ones_with([len], options);
            }
            let angles = Tensor::arange_with(0, len, 1, Create::new().dtype(DType::F64))?
                .mul(TAU / (len - usize::from(!periodic)) as f64)?;
            angles.cos()?.subtracted_from(1)?.mul(0.5)?.to_dtype(dtype)?.to_device(options.device)
        })
    }

    /// The view `[.., windows, size]` of the last dimension, with windows `step` apart.
    pub(super) fn windows(&self, size: usize, step: usize) -> Result<Tensor> {
        let len = self.size(-1)?;
        if trace::is_traced(self) {
            let numbers = Tensor::arange_with(0, len, 1, Create::new().device(self.device()))?;
            let places = numbers.windows(size, step)?;
            let shape = [&self.shape()[..self.rank() - 1], places.shape()].concat();
            return self.index_select(-1, &places.flatten(0, 1)?)?.reshaped(&shape);
        }
        Record::new(
            "windows",
            &self.with_layout(self.layout().windows(self.rank() - 1, size, step)?),
        )
        .input(self, [], move |grad, []| grad.overlap_add(step, len))
        .finish()
    }

    /// The adjoint of [`windows`](Tensor::windows) of a dimension of `len`.
    fn overlap_add(&self, step: usize, len: usize) -> Result<Tensor> {
        let places = Tensor::arange_with(0, len, 1, Create::new().device(self.device()))?
            .windows(self.size(-1)?, step)?;
        let flat = self.flatten(-2, -1)?;
        super::index::scatter_sum(
            &flat,
            flat.rank() - 1,
            &places.flatten(0, 1)?.expanded(flat.shape())?,
            len,
        )
    }
}
