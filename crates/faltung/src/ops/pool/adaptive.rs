//! Pooling to a given size.

use faltung_core::{PerDim, Result, ensure};

use crate::ops::resize::window;
use crate::ops::{batched, named};
use crate::{Interpolation, PerAxis, Pool, Resize, Tensor, keep};

/// Up to so many windows on an axis are reduced one at a time.
const FEW_WINDOWS: usize = 16;
/// From this length on, a window's mean is faster than its product with a sparse matrix.
const LONG_WINDOW: usize = 256;

macro_rules! adaptive_pooling {
    ($($rank:literal $axes:literal $shape:literal: $average:ident $max:ident
        $with_indices:ident;)*) => {$(
        #[doc = concat!("The means of equal parts of `[batch, channel, ", $axes,
            "]`, to this size. The batch may be left out.\n\n```\n# use faltung::*;")]
        #[doc = concat!("assert_eq!(Tensor::ones(", $shape, ")?.", stringify!($average),
            "(1)?.numel(), 3);\n# Ok::<(), Error>(())\n```")]
        pub fn $average(&self, size: impl Into<PerAxis>) -> Result<Tensor> {
            named(stringify!($average), || self.adaptive_avg_pool($rank, size.into()))
        }

        #[doc = concat!("The maxima of equal parts of `[batch, channel, ", $axes,
            "]`, to this size. The batch may be left out.\n\n```\n# use faltung::*;")]
        #[doc = concat!("assert_eq!(Tensor::ones(", $shape, ")?.", stringify!($max),
            "(1)?.numel(), 3);\n# Ok::<(), Error>(())\n```")]
        pub fn $max(&self, size: impl Into<PerAxis>) -> Result<Tensor> {
            named(stringify!($max), || self.adaptive_max_pool_values($rank, size.into()))
        }

        #[doc = concat!("Also gives the position of each maximum among its channel's pixels.\n\n```\n# use faltung::*;")]
        #[doc = concat!("assert_eq!(Tensor::ones(", $shape, ")?.", stringify!($with_indices),
            "(1)?.1.sum(..)?, 0);\n# Ok::<(), Error>(())\n```")]
        pub fn $with_indices(&self, size: impl Into<PerAxis>) -> Result<(Tensor, Tensor)> {
            named(stringify!($max), || self.adaptive_max_pool($rank, size.into()))
        }
    )*};
}

impl Tensor {
    adaptive_pooling! {
        1 "length" "[1, 3, 5]": adaptive_avg_pool1d adaptive_max_pool1d adaptive_max_pool1d_with_indices;
        2 "height, width" "[1, 3, 5, 5]": adaptive_avg_pool2d adaptive_max_pool2d adaptive_max_pool2d_with_indices;
        3 "depth, height, width" "[1, 3, 5, 5, 5]": adaptive_avg_pool3d adaptive_max_pool3d adaptive_max_pool3d_with_indices;
    }

    fn adaptive_avg_pool(&self, rank: usize, size: PerAxis) -> Result<Tensor> {
        let targets: PerDim<_> =
            size.get("size", rank)?.into_iter().map(|size| (size, None)).collect();
        let [means] = batched(self, rank, |input| {
            input.check_resizable(targets.iter().map(|target| target.0))?;
            if targets.iter().all(|target| target.0 == 1) {
                return Ok([input.mean(keep(&[2, 3, 4][..rank]))?]);
            }
            if let (&[(to @ 1..=FEW_WINDOWS, _)], false) = (&targets[..], input.needs_rule())
                && input.size(2)? >= LONG_WINDOW * to
            {
                return Ok([input.reduce_windows(2, to, |window| window.mean(keep(2)))?]);
            }
            Ok([input.resized(&Resize::to(1).mode(Interpolation::Area), &targets)?])
        })?;
        Ok(means)
    }

    /// Replaces each of `count` windows along `dim` by what `reduce` makes of it.
    fn reduce_windows(
        &self,
        dim: isize,
        count: usize,
        reduce: impl Fn(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let size = self.size(dim)?;
        let windows = (0..count).map(|index| window(index, size, count));
        let parts = windows.map(|window| reduce(self.narrow(dim, window.start, window.len())?));
        Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, dim)
    }

    /// Without a gradient, the maximum can be taken along one axis after the other.
    fn adaptive_max_pool_values(&self, rank: usize, size: PerAxis) -> Result<Tensor> {
        let sizes = size.get("size", rank)?;
        if self.needs_rule() || !sizes.iter().all(|size| (1..=FEW_WINDOWS).contains(size)) {
            return Ok(self.adaptive_max_pool(rank, size)?.0);
        }
        let [maxima] = batched(self, rank, |input| {
            input.check_resizable(sizes.iter().copied())?;
            let mut maxima = input.clone();
            for (dim, &to) in (2..).zip(&sizes) {
                maxima = maxima.reduce_windows(dim, to, |window| window.amax(keep(dim)))?;
            }
            Ok([maxima])
        })?;
        Ok(maxima)
    }

    /// Adaptive windows differ in length. So each axis is gathered into windows of the longest
    /// length, where a shorter one repeats its last pixel, and plain max pooling runs on those.
    fn adaptive_max_pool(&self, rank: usize, size: PerAxis) -> Result<(Tensor, Tensor)> {
        let sizes = size.get("size", rank)?;
        let [maxima, positions] = batched(self, rank, |input| {
            input.check_resizable(sizes.iter().copied())?;
            ensure!(
                !sizes.contains(&0),
                Argument,
                "the size must be positive, but it is {sizes:?}"
            );
            let (mut spread, mut origins, mut kernel) =
                (input.detach(), Tensor::new(0i64)?.to_device(input.device())?, Vec::new());
            for (dim, &to) in (2..).zip(&sizes) {
                let from = input.size(dim)?;
                let windows = || (0..to).map(|index| window(index, from, to));
                let longest = windows().map(|window| window.len()).max().unwrap_or(1);
                let pixels = windows().flat_map(|window| {
                    (0..longest).map(move |tap| (window.start + tap).min(window.end - 1) as i64)
                });
                let pixels = Tensor::new(Vec::from_iter(pixels))?.to_device(input.device())?;
                (spread, origins) = (
                    spread.index_select(dim, &pixels)?,
                    origins.mul(from)?.unsqueeze(-1)?.add(&pixels)?,
                );
                kernel.push(longest);
            }
            let [_, winners] = spread.max_pool(rank, &Pool::new(kernel))?;
            let positions = origins
                .flatten(0, -1)?
                .index_select(0, &winners.flatten(0, -1)?)?
                .reshaped(winners.shape())?;
            Ok([
                input
                    .flatten(2, -1)?
                    .gather(2, &positions.flatten(2, -1)?)?
                    .reshaped(winners.shape())?,
                positions,
            ])
        })?;
        Ok((maxima, positions))
    }
}
