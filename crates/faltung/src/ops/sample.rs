//! Reading images at positions between their pixels.

use faltung_core::{DType, Fused, Layout, PerDim, Result, ensure};

use super::along_dim::fused;
use super::index::gather;
use super::{named, same_floats};
use crate::trace::{self, Op};
use crate::{Create, Interpolation, Tensor};

/// What [`Tensor::grid_sample`] finds outside the input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GridPadding {
    /// Zeros.
    #[default]
    Zeros,
    /// The nearest pixel of the border.
    Border,
    /// The input, mirrored at -1 and 1 as often as it takes.
    Reflection,
}

/// The options of [`Tensor::grid_sample`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GridSample {
    mode: Interpolation,
    padding: GridPadding,
    align_corners: bool,
}

impl Default for GridSample {
    fn default() -> GridSample {
        GridSample {
            mode: Interpolation::Linear,
            padding: GridPadding::Zeros,
            align_corners: false,
        }
    }
}

impl GridSample {
    /// Linear interpolation, with zeros outside the input.
    pub fn new() -> GridSample {
        GridSample::default()
    }

    /// Sets how the values between pixels are found: `Nearest`, `Linear` or `Cubic`.
    pub fn mode(self, mode: Interpolation) -> GridSample {
        GridSample { mode, ..self }
    }

    /// Sets what lies outside the input.
    pub fn padding_mode(self, padding: GridPadding) -> GridSample {
        GridSample { padding, ..self }
    }

    /// Puts -1 and 1 at the centres of the corner pixels, and not at their outer edges.
    pub fn align_corners(self, align_corners: bool) -> GridSample {
        GridSample { align_corners, ..self }
    }

    /// Turns coordinates from -1 to 1 into pixels, on an axis of `size`.
    fn in_pixels(self, coordinates: &Tensor, size: f64) -> Result<Tensor> {
        if self.align_corners {
            return coordinates.add(1)?.mul((size - 1.0) / 2.0);
        }
        coordinates.add(1)?.mul(size / 2.0)?.sub(0.5)
    }

    /// Moves positions outside an axis of `size` to those that the padding copies.
    fn folded(self, positions: &Tensor, size: f64) -> Result<Tensor> {
        let (low, span) = if self.align_corners { (0.0, size - 1.0) } else { (-0.5, size) };
        match self.padding {
            GridPadding::Zeros => Ok(positions.clone()),
            GridPadding::Reflection if span > 0.0 => {
                let phase = &positions.sub(low)?.abs()?.fmod(2.0 * span)?;
                let mirrored = phase.where_or(&phase.lt(span)?, phase.subtracted_from(2.0 * span)?);
                mirrored?.add(low)?.clamp(0, size - 1.0)
            }
            _ => positions.clamp(0, size - 1.0),
        }
    }

    /// The pixels that count for each position on an axis of `size`, and their weights.
    fn taps(self, positions: &Tensor, size: f64) -> Result<Vec<(Tensor, Tensor)>> {
        if self.mode == Interpolation::Cubic {
            let below = &positions.detach().floor()?;
            let fraction = &positions.sub(below)?;
            // Keys' kernel with a = -0.75, at distances of up to 1, and from 1 to 2.
            let near = |d: Tensor| d.mul(1.25)?.sub(2.25)?.mul(d.square()?)?.add(1);
            let far = |d: Tensor| d.mul(-0.75)?.add(3.75)?.mul(&d)?.sub(6)?.mul(&d)?.add(3);
            let weights = [
                far(fraction.add(1)?)?,
                near(fraction.clone())?,
                near(fraction.subtracted_from(1)?)?,
                far(fraction.subtracted_from(2)?)?,
            ];
            let tap = |(offset, weight)| Ok((self.folded(&below.add(offset)?, size)?, weight));
            return (-1..3).zip(weights).map(tap).collect();
        }
        let positions = &self.folded(positions, size)?;
        if self.mode == Interpolation::Nearest {
            // The weight is 1, but is made from the positions so that they get a gradient of zero.
            return Ok(vec![(positions.detach().round()?, positions.sign()?.mul(0)?.add(1)?)]);
        }
        let below = positions.detach().floor()?;
        let (above, fraction) = (below.add(1)?, positions.sub(&below)?);
        Ok(vec![(below, fraction.subtracted_from(1)?), (above, fraction)])
    }

    /// The values of `input[batch, channel, ..]` at some points, as `[batch, channel, points]`.
    /// For each spatial axis, `positions` has their places in pixels, as `[batch, 1, points]`.
    pub(super) fn sample(self, input: &Tensor, positions: &[Tensor]) -> Result<Tensor> {
        if let Some(values) = self.try_fused(input, positions)? {
            return Ok(values);
        }
        // All that is outside reads a frame of zeros. A weight of zero would let NaN through.
        let framed = input.pad(vec![1; 2 * positions.len()])?.flatten(2, -1)?;
        let mut corners = vec![(Tensor::from(0), Tensor::from(1))];
        for (positions, &size) in positions.iter().zip(&input.shape()[2..]) {
            let mut extended = Vec::new();
            for (pixel, weight) in self.taps(positions, size as f64)? {
                let pixel = pixel.nan_to_num()?.clamp(-1, size as f64)?.to_dtype(DType::I64)?;
                let pixel = pixel.clamp_max(size as i64)?.add(1)?;
                for (outer, product) in &corners {
                    extended.push((outer.mul(size as i64 + 2)?.add(&pixel)?, weight.mul(product)?));
                }
            }
            corners = extended;
        }
        let shape = framed.shape_with(2, positions[0].shape()[2]);
        let mut terms = (corners.iter())
            .map(|(index, weight)| gather(&framed, 2, &index.expanded(&shape)?)?.mul(weight));
        let mut sum = terms.next().expect("each axis has a tap")?;
        terms.try_for_each(|term| sum.add_(term?))?;
        Ok(sum)
    }

    /// Linear [`sample`](Self::sample) in one pass, if no gradient is needed and the device can.
    fn try_fused(self, input: &Tensor, positions: &[Tensor]) -> Result<Option<Tensor>> {
        let needs_rule = positions.iter().chain([input]).any(Tensor::needs_rule);
        if self.mode != Interpolation::Linear || needs_rule {
            return Ok(None);
        }
        let (batch, channels, points) =
            (input.shape()[0], input.shape()[1], positions[0].shape()[2]);
        let order: PerDim<usize> = [0].into_iter().chain(2..input.rank()).chain([1]).collect();
        let mut inputs = vec![input.permuted(&order)?];
        for (positions, &size) in positions.iter().zip(&input.shape()[2..]) {
            inputs.push(self.folded(positions, size as f64)?.reshaped(&[batch, points])?);
        }
        let values =
            fused(Fused::GridSample, &Vec::from_iter(&inputs), [&[batch, points, channels]])?;
        values.map(|[values]| values.permuted(&[0, 2, 1])).transpose()
    }
}

impl Tensor {
    /// The values of `[batch, channel, height, width]` at the points of a grid
    /// `[batch, rows, columns, 2]`, as `[batch, channel, rows, columns]`. A point is `(x, y)`, and
    /// the input spans -1 to 1. With a depth before the height, the grid has a third spatial axis
    /// and its points are `(x, y, z)`.
    ///
    /// ```
    /// # use faltung::*;
    /// let (image, grid) = (Tensor::new([[[[2., 4.]]]])?, Tensor::new([[[[0., 0.], [1., 0.]]]])?);
    /// assert_eq!(image.grid_sample(&grid, GridSample::new())?, [[[[3., 2.]]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn grid_sample(&self, grid: &Tensor, options: GridSample) -> Result<Tensor> {
        named("grid_sample", || {
            same_floats([("input", self), ("grid", grid)])?;
            let (shape, points, mode) = (self.shape(), grid.shape(), options.mode);
            ensure!(
                matches!(
                    mode,
                    Interpolation::Nearest | Interpolation::Linear | Interpolation::Cubic
                ),
                Argument,
                "the mode must be Nearest, Linear or Cubic, but it is {mode:?}"
            );
            ensure!(
                matches!(self.rank(), 4 | 5),
                Shape,
                "the input must have 4 or 5 dimensions, but its shape is {shape:?}"
            );
            ensure!(!shape[2..].contains(&0), Shape, "the input {shape:?} has no pixels");
            let (batch, axes) = (shape[0], self.rank() - 2);
            ensure!(
                grid.rank() == self.rank() && points[0] == batch && points[axes + 1] == axes,
                Shape,
                "the input {shape:?} needs a grid [{batch}, .., {axes}] with as many dimensions, \
                 but it is {points:?}"
            );
            // ONNX Runtime lacks cubic sampling in three dimensions, and pads it differently in two.
            if trace::any([self, grid]) && mode != Interpolation::Cubic {
                let GridSample { padding, align_corners, .. } = options;
                let op = Op::GridSample { mode, padding, align_corners };
                return trace::record(op, &[self, grid], &|x| x[0].grid_sample(&x[1], options));
            }
            let coordinates = grid.widened()?.flatten(1, -2)?.unsqueeze(1)?.unbind(3)?;
            let positions = (coordinates.iter().rev().zip(&shape[2..]))
                .map(|(coordinates, &size)| options.in_pixels(coordinates, size as f64))
                .collect::<Result<Vec<_>>>()?;
            let values = options.sample(&self.widened()?, &positions)?;
            values.reshaped(&[&shape[..2], &points[1..=axes]].concat())?.to_dtype(self.dtype())
        })
    }

    /// The grid for [`grid_sample`](Tensor::grid_sample) that these affine matrices `[batch, 2, 3]`
    /// make of the pixels of a result of the size `[batch, channel, height, width]`. With a depth,
    /// the matrices are `[batch, 3, 4]`.
    ///
    /// ```
    /// # use faltung::*;
    /// let identity = Tensor::new([[[1., 0., 0.], [0., 1., 0.]]])?;
    /// assert_eq!(identity.affine_grid([1, 1, 1, 2], false)?, [[[[-0.5, 0.], [0.5, 0.]]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn affine_grid(&self, size: impl AsRef<[usize]>, align_corners: bool) -> Result<Tensor> {
        let size = size.as_ref();
        named("affine_grid", || {
            same_floats([("theta", self)])?;
            ensure!(
                matches!(size.len(), 4 | 5),
                Shape,
                "the size must have 4 or 5 dimensions, but it is {size:?}"
            );
            let (shape, axes) = (self.shape(), size.len() - 2);
            let needed = [size[0], axes, axes + 1];
            ensure!(
                shape == needed,
                Shape,
                "the size {size:?} needs a theta of the shape {needed:?}, but it is {shape:?}"
            );
            let whole = [&size[..1], &size[2..], &[axes]].concat();
            Layout::contiguous(&whole)?;
            let theta = self.widened()?;
            let mut per_sample = PerDim::from_elem(1, size.len());
            (per_sample[0], per_sample[axes + 1]) = (size[0], axes);
            let column = |column: usize| theta.select(2, column)?.reshaped(&per_sample);
            let mut grid = column(axes)?;
            for (axis, &len) in size[2..].iter().enumerate() {
                let end = match len {
                    0 | 1 => 0.0,
                    _ if align_corners => 1.0,
                    _ => 1.0 - 1.0 / len as f64,
                };
                let mut along = PerDim::from_elem(1, size.len());
                along[axis + 1] = len;
                let centres = Tensor::linspace_with(-end, end, len, Create::like(&theta))?;
                grid = grid.add(centres.reshaped(&along)?.mul(column(axes - 1 - axis)?)?)?;
            }
            grid.contiguous()?.to_dtype(self.dtype())
        })
    }
}
