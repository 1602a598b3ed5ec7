//! The maximum or the mean of sliding windows.

mod adaptive;
mod options;

use faltung_core::{Array, Axis, DType, Layout, Pass, PerDim, Result, ensure};
pub use options::Pool;

use super::index::scatter_sum;
use super::{batched, named, same_floats};
use crate::autograd::Record;
use crate::device::{dispatch, dispatch_without_fallback};
use crate::trace::{self, Op};
use crate::{PerAxis, Tensor};

macro_rules! with_indices {
    ($($rank:literal $shape:literal: $pool:ident $unpool:ident;)*) => {$(
        #[doc = concat!("The maxima, and the position of each among its channel's pixels.\n\n```\n# use faltung::*;")]
        #[doc = concat!("assert_eq!(Tensor::ones(", $shape, ")?.", stringify!($pool),
            "(Pool::new(2))?.1.sum(..)?, 0);\n# Ok::<(), Error>(())\n```")]
        pub fn $pool(&self, options: Pool) -> Result<(Tensor, Tensor)> {
            named(stringify!($pool), || {
                let [maxima, positions] = self.max_pool($rank, &options)?;
                Ok((maxima, positions.to_dtype(DType::I64)?))
            })
        }

        /// Puts these maxima back at their `indices` among zeros, which have the spatial `size` of
        /// the pooling's input. [`Pool::unpooled_size`] gives the least such size.
        #[doc = concat!("\n```\n# use faltung::*;\nlet (maxima, indices) = Tensor::ones(", $shape,
            ")?.", stringify!($pool), "(Pool::new(2))?;")]
        #[doc = concat!("assert_eq!(maxima.", stringify!($unpool), "(&indices, 2)?.shape(), ",
            $shape, ");\n# Ok::<(), Error>(())\n```")]
        pub fn $unpool(&self, indices: &Tensor, size: impl Into<PerAxis>) -> Result<Tensor> {
            named(stringify!($unpool), || self.max_unpool($rank, indices, size.into()))
        }
    )*};
}

impl Tensor {
    with_indices! {
        1 "[1, 3, 2]": max_pool1d_with_indices max_unpool1d;
        2 "[1, 3, 2, 2]": max_pool2d_with_indices max_unpool2d;
        3 "[1, 3, 2, 2, 2]": max_pool3d_with_indices max_unpool3d;
    }

    /// With overlapping windows, an index may occur several times. That position gets the mean of
    /// the values, which are all equal if they come from max pooling. As in PyTorch, each of them
    /// gets the position's whole gradient.
    fn max_unpool(&self, rank: usize, indices: &Tensor, size: PerAxis) -> Result<Tensor> {
        let (shape, own, size) = (self.shape(), indices.shape(), size.get("size", rank)?);
        ensure!(
            shape == own,
            Shape,
            "the indices must have the input's shape {shape:?}, but have {own:?}"
        );
        let [result] = batched(self, rank, |input| {
            same_floats([("input", input)])?;
            let (pixels, flat) = (Layout::contiguous(&size)?.numel(), &input.flatten(2, -1)?);
            let indices = &indices.reshaped(flat.shape())?;
            let [sums, counts] = [flat.detach(), flat.ones_like()?]
                .map(|values| scatter_sum(&values, 2, indices, pixels));
            let spread = Record::new("max_unpool", &sums?.div(counts?.clamp_min(1)?)?)
                .input(flat, [indices], |grad, [indices]| grad.gather(2, indices))
                .finish()?;
            Ok([spread.reshaped(&[&input.shape()[..2], &size].concat())?])
        })?;
        Ok(result)
    }

    /// The gradient of a max pooling's input of spatial `size`, from this gradient of its result
    /// and the `indices` of the maxima.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([[1., 2.]])?.max_pool_grad(&Tensor::new([[1, 1]])?, [3])?,
    ///     [[0., 3., 0.]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn max_pool_grad(&self, indices: &Tensor, size: impl AsRef<[usize]>) -> Result<Tensor> {
        named("max_pool_grad", || {
            let (shape, own, size) = (self.shape(), indices.shape(), size.as_ref());
            ensure!(
                shape == own && (1..shape.len()).contains(&size.len()),
                Shape,
                "a gradient {shape:?} and indices {own:?} cannot come from the size {size:?}"
            );
            let (first, pixels) = (shape.len() - size.len(), Layout::contiguous(size)?.numel());
            let [grad, indices] = [self, indices].map(|tensor| tensor.flatten(first as isize, -1));
            scatter_sum(&grad?, first, &indices?, pixels)?
                .reshaped(&[&shape[..first], size].concat())
        })
    }

    /// The gradient of an average pooling's input of spatial `size`, from this gradient of its
    /// result.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[4.]])?.avg_pool_grad([3], Pool::new(2))?, [[2., 2., 0.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn avg_pool_grad(&self, size: impl AsRef<[usize]>, options: Pool) -> Result<Tensor> {
        named("avg_pool_grad", || {
            let size = size.as_ref();
            ensure!(
                (1..=3).contains(&size.len()),
                Shape,
                "the size must have 1 to 3 axes, but it is {size:?}"
            );
            let [result] = batched(self, size.len(), |grad| {
                let (shape, own) = ([&grad.shape()[..2], size].concat(), &grad.shape()[2..]);
                let pooled = Vec::from_iter(options.axes(&shape)?.iter().map(|axis| axis.output));
                ensure!(
                    pooled == own,
                    Shape,
                    "the pooling gives the size {pooled:?}, but the gradient has {own:?}"
                );
                let (convolution, ones, counts) = options.averaging(&shape, grad)?;
                Ok([convolution
                    .run(Pass::InputGrad, [&grad.widened()?.div(counts)?, &ones], None)?
                    .to_dtype(self.dtype())?])
            })?;
            Ok(result)
        })
    }

    /// The maximum of each window of `[batch, channel, length]`; the batch may be left out. NaN
    /// counts as largest. Of equal elements, the first gets the gradient.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1., 5., 3., 2.]])?.max_pool1d(Pool::new(2))?, [[5., 3.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn max_pool1d(&self, options: Pool) -> Result<Tensor> {
        named("max_pool1d", || self.max_pool_values(1, &options))
    }

    /// [`max_pool1d`](Tensor::max_pool1d) on `[batch, channel, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[[1., 5.], [3., 2.]]])?.max_pool2d(Pool::new(2))?, [[[5.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn max_pool2d(&self, options: Pool) -> Result<Tensor> {
        named("max_pool2d", || self.max_pool_values(2, &options))
    }

    /// [`max_pool1d`](Tensor::max_pool1d) on `[batch, channel, depth, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::ones([1, 2, 4, 4, 4])?.max_pool3d(Pool::new(2))?.shape(),
    ///     [1, 2, 2, 2, 2]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn max_pool3d(&self, options: Pool) -> Result<Tensor> {
        named("max_pool3d", || self.max_pool_values(3, &options))
    }

    /// The mean of each window of `[batch, channel, length]`; the batch may be left out.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1., 5., 3., 2.]])?.avg_pool1d(Pool::new(2))?, [[3., 2.5]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn avg_pool1d(&self, options: Pool) -> Result<Tensor> {
        named("avg_pool1d", || self.avg_pool(1, &options))
    }

    /// [`avg_pool1d`](Tensor::avg_pool1d) on `[batch, channel, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[[1., 5.], [4., 2.]]])?.avg_pool2d(Pool::new(2))?, [[[3.]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn avg_pool2d(&self, options: Pool) -> Result<Tensor> {
        named("avg_pool2d", || self.avg_pool(2, &options))
    }

    /// [`avg_pool1d`](Tensor::avg_pool1d) on `[batch, channel, depth, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::ones([1, 2, 4, 4, 4])?.avg_pool3d(Pool::new(2))?.shape(),
    ///     [1, 2, 2, 2, 2]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn avg_pool3d(&self, options: Pool) -> Result<Tensor> {
        named("avg_pool3d", || self.avg_pool(3, &options))
    }

    /// The maxima. Only a gradient needs their positions.
    fn max_pool_values(&self, rank: usize, options: &Pool) -> Result<Tensor> {
        let [maxima] = batched(self, rank, |input| {
            let axes = options.axes(input.shape())?;
            if trace::is_traced(input) {
                let pool = |x: &[Tensor]| x[0].max_pool_values(rank, options);
                return Ok([trace::record(Op::MaxPool(axes), &[input], &pool)?]);
            }
            let layout = &pooled_layout(input, &axes)?;
            if !input.needs_rule()
                && let Some(maxima) = dispatch_without_fallback(&[input], |backend, arrays| {
                    let maxima = backend.max_pool_values(arrays[0], &axes, layout)?;
                    Ok([Array::new(maxima, input.dtype(), layout.clone())])
                })?
            {
                return Ok(maxima);
            }
            input.max_pool(rank, options).map(|[maxima, _]| [maxima])
        })?;
        Ok(maxima)
    }

    /// The maxima, and their positions among a channel's pixels as `i32`.
    pub(super) fn max_pool(&self, rank: usize, options: &Pool) -> Result<[Tensor; 2]> {
        batched(self, rank, |input| {
            let (axes, shape) = (options.axes(input.shape())?, PerDim::from_slice(input.shape()));
            let layout = &pooled_layout(input, &axes)?;
            let [maxima, positions] = dispatch(&[input], |backend, arrays| {
                let [maxima, positions] = backend.max_pool(arrays[0], &axes, layout)?;
                Ok([
                    Array::new(maxima, input.dtype(), layout.clone()),
                    Array::new(positions, DType::I32, layout.clone()),
                ])
            })?;
            let rule = move |grad: &Tensor, [positions]: &[Tensor; 1]| {
                grad.max_pool_grad(positions, &shape[2..])
            };
            Ok([
                Record::new("max_pool", &maxima).input(input, [&positions], rule).finish()?,
                positions,
            ])
        })
    }

    fn avg_pool(&self, rank: usize, options: &Pool) -> Result<Tensor> {
        let [means] = batched(self, rank, |input| {
            let (convolution, ones, counts) = options.averaging(input.shape(), input)?;
            if trace::is_traced(input) {
                let axes = options.axes(input.shape())?;
                let taps = axes.iter().map(|axis| axis.kernel as f64).product::<f64>();
                let pool =
                    |x: &[Tensor]| convolution.run(Pass::Forward, [&x[0], &ones], None)?.div(taps);
                let mut means = trace::record(Op::AvgPool(axes), &[&input.widened()?], &pool)?;
                if counts.ne(taps)?.any(..)?.item()? {
                    means = means.mul(Tensor::from(taps).div(counts)?)?;
                }
                return Ok([means.to_dtype(self.dtype())?]);
            }
            let mut means = convolution.run(Pass::Forward, [&input.widened()?, &ones], None)?;
            means.div_(counts)?;
            Ok([means.to_dtype(self.dtype())?])
        })?;
        Ok(means)
    }
}

/// The layout of a max pooling's result.
fn pooled_layout(input: &Tensor, axes: &[Axis]) -> Result<Layout> {
    let (leading, sizes) = input.shape().split_at(2);
    let pixels: usize = sizes.iter().product();
    ensure!(
        pixels <= i32::MAX as usize,
        Shape,
        "a channel may have 2^31 - 1 pixels, but has {pixels}"
    );
    let pooled: PerDim<usize> =
        leading.iter().copied().chain(axes.iter().map(|axis| axis.output)).collect();
    match input.layout().has_channels_last() {
        true => Layout::channels_last(&pooled),
        false => Layout::contiguous(&pooled),
    }
}
