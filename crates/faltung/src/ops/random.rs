//! Random tensors. They are drawn on the CPU, so a seed gives the same ones on every device.

use faltung_core::{DType, Result, ensure};
use faltung_cpu::Distribution;

use super::named;
use crate::{Create, Device, Generator, Tensor, context};

impl Tensor {
    /// Numbers drawn evenly from 0 up to but without 1, in `f32`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::rand([100])?.lt(1)?.sum(..)?, 100);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn rand(shape: impl AsRef<[usize]>) -> Result<Tensor> {
        Tensor::rand_with(shape, Create::new())
    }

    /// [`rand`](Tensor::rand) with options.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::rand_with([2], Create::new().dtype(DType::F64))?.dtype(), DType::F64);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn rand_with(shape: impl AsRef<[usize]>, options: Create) -> Result<Tensor> {
        named("rand", || draw_floats(Distribution::Uniform, shape.as_ref(), options))
    }

    /// Normal numbers with mean 0 and variance 1, in `f32`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert!(Tensor::randn([10_000])?.mean(..)?.item::<f32>()?.abs() < 0.1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn randn(shape: impl AsRef<[usize]>) -> Result<Tensor> {
        Tensor::randn_with(shape, Create::new())
    }

    /// [`randn`](Tensor::randn) with options.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::randn_with([2], Create::new().dtype(DType::F64))?.dtype(), DType::F64);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn randn_with(shape: impl AsRef<[usize]>, options: Create) -> Result<Tensor> {
        named("randn", || draw_floats(Distribution::Normal, shape.as_ref(), options))
    }

    /// Integers drawn evenly from `low` up to but without `high`, in `i64`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::randint(3, 4, [2])?, [3, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn randint(low: i64, high: i64, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        Tensor::randint_with(low, high, shape, Create::new())
    }

    /// [`randint`](Tensor::randint) with options.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::randint_with(3, 4, [1], Create::new().dtype(DType::F32))?, [3.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn randint_with(
        low: i64,
        high: i64,
        shape: impl AsRef<[usize]>,
        options: Create,
    ) -> Result<Tensor> {
        named("randint", || {
            ensure!(low < high, Argument, "there is no integer from {low} up to {high}");
            let dtype = options.dtype.unwrap_or(DType::I64);
            let ends = Tensor::new([low, high - 1])?;
            let fits = ends.to_dtype(dtype)?.to_dtype(DType::I64)? == ends;
            ensure!(fits, Argument, "{dtype} cannot hold the integers from {low} up to {high}");
            draw(Distribution::Integer { low, high }, dtype, shape.as_ref())?
                .to_device(options.device)
        })
    }

    /// [`rand`](Tensor::rand) with this tensor's shape, dtype and device.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 2.])?.rand_like()?.dtype(), DType::F64);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn rand_like(&self) -> Result<Tensor> {
        named("rand_like", || Tensor::rand_with(self.shape(), Create::like(self)))
    }

    /// [`randn`](Tensor::randn) with this tensor's shape, dtype and device.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 2.])?.randn_like()?.shape(), [2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn randn_like(&self) -> Result<Tensor> {
        named("randn_like", || Tensor::randn_with(self.shape(), Create::like(self)))
    }

    /// [`randint`](Tensor::randint) with this tensor's shape, dtype and device.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 2.])?.randint_like(3, 4)?, [3., 3.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn randint_like(&self, low: i64, high: i64) -> Result<Tensor> {
        named("randint_like", || Tensor::randint_with(low, high, self.shape(), Create::like(self)))
    }

    /// Draws indices of the last dimension of a vector or matrix, with chances in proportion to its
    /// elements. Without `replacement`, none is drawn twice for a row.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 5., 0.])?.multinomial(2, true)?, [1, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn multinomial(&self, samples: usize, replacement: bool) -> Result<Tensor> {
        named("multinomial", || {
            super::same_floats([("input", self)])?;
            ensure!(
                matches!(self.rank(), 1 | 2),
                Shape,
                "the weights must be a vector or a matrix, but their shape is {:?}",
                self.shape()
            );
            ensure!(samples > 0, Argument, "the number of samples must be positive, but it is 0");
            let (weights, len) =
                (self.detach().to_device(Device::cpu())?.to_dtype(DType::F64)?, self.size(-1)?);
            let is_valid = weights.ge(0)?.logical_and(&weights.isfinite()?)?.all(..)?.item()?
                && weights.any(-1)?.all(..)?.item()?;
            ensure!(
                is_valid,
                Argument,
                "the weights must be finite and not negative, and not all zero in any row"
            );
            if !replacement {
                // Divide each weight by an exponential variate, and take the largest results. That
                // is equivalent to drawing without replacement (Efraimidis and Spirakis).
                ensure!(
                    samples <= len,
                    Argument,
                    "{samples} samples cannot be drawn from {len} without replacement"
                );
                return weights
                    .div(weights.rand_like()?.log()?.neg()?)?
                    .topk(samples, -1, true)?
                    .1
                    .to_device(self.device());
            }
            let (shape, totals) =
                (self.shape_with(self.rank() - 1, samples), weights.cumsum(-1)?.to_vec::<f64>()?);
            let draws = Tensor::rand_with(&shape, Create::like(&weights))?.to_vec::<f64>()?;
            let index = |(place, draw): (usize, f64)| {
                let totals = &totals[place / samples * len..][..len];
                totals.partition_point(|&total| total / totals[len - 1] <= draw) as i64
            };
            Tensor::from_slice(&Vec::from_iter(draws.into_iter().enumerate().map(index)), shape)?
                .to_device(self.device())
        })
    }

    /// The numbers below `len` in a random order, in `i64`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::randperm(4)?.sum(..)?, 6);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn randperm(len: usize) -> Result<Tensor> {
        named("randperm", || {
            // The inside-out Fisher-Yates shuffle. Each entry starts as the random number for its
            // own step. That has 63 bits, so the modulo bias is negligible.
            let mut order = Tensor::randint(0, i64::MAX, [len])?.to_vec::<i64>()?;
            for index in 0..len {
                let other = (order[index] % (index as i64 + 1)) as usize;
                order[index] = order[other];
                order[other] = index as i64;
            }
            Tensor::from_slice(&order, [len])
        })
    }
}

fn draw_floats(distribution: Distribution, shape: &[usize], options: Create) -> Result<Tensor> {
    draw(distribution, options.float_dtype()?, shape)?.to_device(options.device)
}

pub(super) fn draw(distribution: Distribution, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    crate::trace::note_draw();
    let key = context::generator(Generator::next_key);
    Ok(Tensor::from_array(context::cpu()?.random(distribution, key, dtype, shape)?, Device::cpu()))
}
