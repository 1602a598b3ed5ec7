//! Interpolation: one sparse matrix for each spatial axis.

mod matrix;

use std::sync::Arc;

use faltung_core::{DType, Layout, Line, PerDim, Result, SparseRows, ensure};

use self::matrix::matrix;
pub(super) use self::matrix::window;
use super::along_dim::map_lines;
use super::{named, same_floats};
use crate::arguments::for_each_axis;
use crate::autograd::Record;
use crate::headroom::check_room;
use crate::trace::{self, Op};
use crate::{PerAxis, Tensor};

/// The longest axis that can be resized. Its matrix takes tens of bytes for each pixel.
const MAX_SIZE: usize = 1 << 28;

/// How [`Tensor::interpolate`] finds the values between pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The pixel in which the new one starts.
    #[default]
    Nearest,
    /// The pixel in which the new one's centre lies.
    NearestExact,
    /// Linear along each axis: PyTorch's `linear`, `bilinear` and `trilinear`.
    Linear,
    /// Cubic along each axis: PyTorch's `bicubic`.
    Cubic,
    /// The mean of the pixels that the new one touches.
    Area,
    /// A windowed sinc filter with three lobes, as Pillow's. It needs
    /// [`antialias`](Resize::antialias).
    Lanczos,
    /// The mean of the pixels by how much of the new one each covers: PyTorch's `inter-area`, and
    /// OpenCV's `INTER_AREA`.
    InterArea,
}

impl Interpolation {
    /// Whether it is a filter that antialiasing can widen.
    pub(crate) fn is_smooth(self) -> bool {
        matches!(self, Interpolation::Linear | Interpolation::Cubic | Interpolation::Lanczos)
    }
}

/// The options of [`Tensor::interpolate`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Resize {
    target: Target,
    mode: Interpolation,
    align_corners: bool,
    antialias: bool,
}

#[derive(Clone, Debug)]
enum Target {
    Size(PerAxis),
    Factor(PerDim<f64>),
}

impl Resize {
    /// To this size, from the nearest pixel.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[[1., 2.]]])?.interpolate(Resize::to(4))?, [[[1., 1., 2., 2.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn to(size: impl Into<PerAxis>) -> Resize {
        Resize {
            target: Target::Size(size.into()),
            mode: Interpolation::Nearest,
            align_corners: false,
            antialias: false,
        }
    }

    /// By this factor on every axis, from the nearest pixel. Sizes are rounded down.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[[1., 2.]]])?.interpolate(Resize::by(1.5))?, [[[1., 1., 2.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn by(factor: f64) -> Resize {
        Resize::by_each([factor])
    }

    /// By a factor for each axis, from the nearest pixel.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::ones([1, 1, 2, 2])?.interpolate(Resize::by_each([2., 0.5]))?.shape(),
    ///     [1, 1, 4, 1]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn by_each(factors: impl AsRef<[f64]>) -> Resize {
        Resize { target: Target::Factor(factors.as_ref().into()), ..Resize::to(1) }
    }

    /// Sets how the values between pixels are found.
    ///
    /// ```
    /// # use faltung::*;
    /// let options = Resize::to(4).mode(Interpolation::Linear);
    /// assert_eq!(Tensor::new([[[0., 4.]]])?.interpolate(options)?, [[[0., 1., 3., 4.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn mode(self, mode: Interpolation) -> Resize {
        Resize { mode, ..self }
    }

    /// Lines up the centres of the corner pixels, and not their outer edges.
    ///
    /// ```
    /// # use faltung::*;
    /// let options = Resize::to(3).mode(Interpolation::Linear).align_corners(true);
    /// assert_eq!(Tensor::new([[[0., 4.]]])?.interpolate(options)?, [[[0., 2., 4.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn align_corners(self, align_corners: bool) -> Resize {
        Resize { align_corners, ..self }
    }

    /// Widens the filter when shrinking, as Pillow does, so that every pixel counts.
    ///
    /// ```
    /// # use faltung::*;
    /// let options = Resize::to(1).mode(Interpolation::Linear).antialias(true);
    /// assert_eq!(Tensor::new([[[7., 0., 0.]]])?.interpolate(options)?.round()?, [[[2.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn antialias(self, antialias: bool) -> Resize {
        Resize { antialias, ..self }
    }
}

impl Tensor {
    /// Resizes the spatial axes of `[batch, channel, ..]`. Bytes are rounded and kept in range.
    ///
    /// ```
    /// # use faltung::*;
    /// let options = Resize::to([6, 8]).mode(Interpolation::Cubic);
    /// assert_eq!(Tensor::randn([2, 3, 4, 4])?.interpolate(options)?.shape(), [2, 3, 6, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn interpolate(&self, options: Resize) -> Result<Tensor> {
        named("interpolate", || {
            let (shape, mode) = (self.shape(), options.mode);
            ensure!(
                (3..=5).contains(&self.rank()),
                Shape,
                "the input must have 3 to 5 dimensions, but its shape is {shape:?}"
            );
            ensure!(
                mode.is_smooth() || !(options.align_corners || options.antialias),
                Argument,
                "{mode:?} takes neither align_corners nor antialias"
            );
            ensure!(
                mode != Interpolation::Lanczos || (options.antialias && !options.align_corners),
                Argument,
                "Lanczos needs antialias, and does not take align_corners"
            );
            let targets: PerDim<(usize, Option<f64>)> = match &options.target {
                Target::Size(size) => size
                    .get("size", self.rank() - 2)?
                    .into_iter()
                    .map(|size| (size, None))
                    .collect(),
                Target::Factor(factors) => {
                    let scaled = |(factor, &size): (f64, &usize)| {
                        ((size as f64 * factor) as usize, Some(factor))
                    };
                    for_each_axis("factor", factors, self.rank() - 2)?
                        .into_iter()
                        .zip(&shape[2..])
                        .map(scaled)
                        .collect()
                }
            };
            ensure!(
                targets.iter().all(|target| target.0 > 0),
                Argument,
                "nothing would be left of the shape {shape:?}"
            );
            match self.dtype() {
                DType::U8 => self.resized_bytes(&options, &targets),
                _ => self.resized(&options, &targets),
            }
        })
    }

    /// The product of `matrix` and each line of floats along `dim`. It is fastest if the
    /// dimensions that are not resampled lie innermost in memory.
    pub(crate) fn resample(&self, dim: isize, matrix: SparseRows) -> Result<Tensor> {
        same_floats([("input", self)])?;
        let size = self.size(dim)?;
        let columns = matrix.columns();
        ensure!(size == columns, Shape, "a matrix of {columns} columns meets a size of {size}");
        if trace::is_traced(self) {
            return self.traced_resample(dim, &matrix);
        }
        self.along(dim, |lines| resample(lines, Arc::new(matrix)))
    }

    pub(super) fn check_resizable(&self, sizes: impl Iterator<Item = usize>) -> Result<()> {
        same_floats([("input", self)])?;
        ensure!(
            !self.shape()[2..].contains(&0),
            Shape,
            "the input has no pixels: its shape is {:?}",
            self.shape()
        );
        let shape: PerDim<usize> = self.shape()[..2].iter().copied().chain(sizes).collect();
        let fits = shape[2..].iter().chain(&self.shape()[2..]).all(|&size| size <= MAX_SIZE);
        ensure!(
            fits,
            Shape,
            "an axis may have 2^28 pixels, but {:?} would become {shape:?}",
            self.shape()
        );
        // Building an axis's matrix allocates a few entries for each input and output pixel, and
        // would abort if memory ran out.
        let longest = shape[2..].iter().zip(&self.shape()[2..]).map(|(to, from)| to + from).max();
        check_room(longest.unwrap_or(0).saturating_mul(160))?;
        Layout::contiguous(&shape).map(drop)
    }

    pub(super) fn resized(
        &self,
        options: &Resize,
        targets: &[(usize, Option<f64>)],
    ) -> Result<Tensor> {
        self.check_resizable(targets.iter().map(|target| target.0))?;
        if trace::is_traced(self) {
            return self.traced_resize(options, targets);
        }
        let (mut result, place) =
            (self.widened()?, super::along_dim::inverse(&self.memory_order()?));
        // The innermost axis is the slowest to resample, so do it when the tensor is smallest: last
        // of the axes that shrink, and first of those that grow.
        let mut dims: PerDim<usize> = (2..self.rank()).collect();
        dims.sort_by_key(|&dim| {
            if targets[dim - 2].0 > self.shape()[dim] {
                2 * self.rank() - place[dim]
            } else {
                place[dim]
            }
        });
        for dim in dims {
            let matrix = matrix(options, &self.shape()[2..], targets, dim - 2, self.dtype());
            result = result.resample(dim as isize, matrix)?;
        }
        result.to_dtype(self.dtype())
    }

    /// Records one operation where every runtime agrees on its meaning, and otherwise the matrices.
    fn traced_resize(&self, options: &Resize, targets: &[(usize, Option<f64>)]) -> Result<Tensor> {
        let (Resize { mode, align_corners, antialias, .. }, sizes) =
            (options.clone(), &self.shape()[2..]);
        // For some whole factors, such as 41, PyTorch's rounding moves the edges between pixels.
        let repeats_evenly = |axis: usize, times: usize| {
            let rows = matrix(options, sizes, targets, axis, self.dtype());
            (0..rows.rows()).all(|row| rows.row(row)[0].0 == row / times)
        };
        let is_usual =
            |(axis, (&(to, factor), &from)): (usize, (&(usize, Option<f64>), &usize))| {
                factor.is_none_or(|factor| from as f64 * factor == to as f64)
                    && match mode {
                        Interpolation::Nearest => {
                            to.is_multiple_of(from) && repeats_evenly(axis, to / from)
                        }
                        Interpolation::Linear => !antialias && to > 1,
                        _ => false,
                    }
            };
        if targets.iter().zip(sizes).enumerate().all(is_usual) {
            let resize = |x: &[Tensor]| x[0].resized(options, targets);
            return trace::record(Op::Resize { mode, align_corners }, &[self], &resize);
        }
        let along = |x: Tensor, axis: usize| {
            x.resample(2 + axis as isize, matrix(options, sizes, targets, axis, self.dtype()))
        };
        (0..sizes.len()).try_fold(self.widened()?, along)?.to_dtype(self.dtype())
    }

    /// Resizes `u8` as PyTorch and Pillow do: the last axis first, with the result rounded and
    /// clamped to bytes after each axis. The overshoot at sharp edges is thus clipped each time.
    fn resized_bytes(&self, options: &Resize, targets: &[(usize, Option<f64>)]) -> Result<Tensor> {
        let mut result = self.to_dtype(DType::F32)?;
        if !options.mode.is_smooth() {
            return result.resized(options, targets)?.round()?.to_dtype(DType::U8);
        }
        result.check_resizable(targets.iter().map(|target| target.0))?;
        for dim in (2..self.rank()).rev().filter(|&dim| targets[dim - 2].0 != self.shape()[dim]) {
            let matrix = matrix(options, &self.shape()[2..], targets, dim - 2, DType::U8);
            result = result.resample(dim as isize, matrix)?;
            result = result.add(0.5)?.floor()?.clamp(0, 255)?;
        }
        result.to_dtype(DType::U8)
    }
}

fn resample(lines: &Tensor, matrix: Arc<SparseRows>) -> Result<Tensor> {
    Record::new("resample", &map_lines(Line::Resample(&matrix), lines, matrix.rows())?)
        .input(lines, [], move |grad, []| {
            // Transposing allocates a list for each column, and would abort if memory ran out.
            check_room(matrix.columns().saturating_add(matrix.entries()).saturating_mul(64))?;
            resample(grad, Arc::new(matrix.transposed()))
        })
        .finish()
}
