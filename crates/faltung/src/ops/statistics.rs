//! Reductions that are made of others.

use faltung_core::{DType, Fused, Reduce, Result};

use super::collapsed::Collapsed;
use super::elementwise::as_float;
use super::reduce::Shapes;
use super::{named, same_floats};
use crate::autograd::Record;
use crate::{Dims, Tensor, keep};

impl Tensor {
    /// The product over `dims`. That of integers or `bool`s is `i64`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.prod(1)?, [2, 12]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn prod(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        named("prod", || {
            let (dims, dtype) =
                (dims.into(), if self.dtype().is_float() { self.dtype() } else { DType::I64 });
            let mut product = self.to_dtype(dtype)?.widened()?;
            let shapes = Shapes::new(self, dims.clone())?;
            if let Some(product) = shapes.try_reduce(Reduce::Prod, &product)? {
                return product.to_dtype(dtype);
            }
            // Multiply the two halves until one element is left. Unlike a gradient that divides the
            // product by each element, this is right at zeros too.
            for (dim, _) in (0..).zip(dims.mask(self.rank())?).filter(|&(_, reduced)| reduced) {
                while let size @ 2.. = product.size(dim)? {
                    let pieces = product.split_sizes([size / 2, size / 2, size % 2], dim)?;
                    product = Tensor::cat(&[&pieces[0].mul(&pieces[1])?, &pieces[2]], dim)?;
                }
            }
            product.sum(dims)?.add(i64::from(shapes.count == 0))?.to_dtype(dtype)
        })
    }

    /// Whether any element over `dims` is not zero.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[0, 2], [0, 0]])?.any(1)?, [true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn any(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        named("any", || self.as_truth(self.to_dtype(DType::Bool)?.sum(dims)?.ne(0)?))
    }

    /// Whether no element over `dims` is zero.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 0]])?.all(1)?, [true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn all(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        named("all", || self.as_truth(self.eq(0)?.sum(dims)?.eq(0)?))
    }

    /// As in PyTorch, `any` and `all` of a `u8` tensor give `u8`, and not `bool`.
    fn as_truth(&self, answer: Tensor) -> Result<Tensor> {
        if self.dtype() == DType::U8 { answer.to_dtype(DType::U8) } else { Ok(answer) }
    }

    /// The variance over `dims`, with Bessel's correction.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 3.])?.var(..)?, 2.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn var(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        self.var_with(dims, 1.0)
    }

    /// The sum of squared deviations over `dims`, divided by their number less `correction`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 3.])?.var_with(.., 0.)?, 1.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn var_with(&self, dims: impl Into<Dims>, correction: f64) -> Result<Tensor> {
        named("var", || self.wide_variance(dims.into(), correction)?.to_dtype(self.dtype()))
    }

    /// The square root of [`var`](Tensor::var).
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 3., 5.])?.std(..)?, 2.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn std(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        self.std_with(dims, 1.0)
    }

    /// The square root of [`var_with`](Tensor::var_with).
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 3.])?.std_with(.., 0.)?, 1.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn std_with(&self, dims: impl Into<Dims>, correction: f64) -> Result<Tensor> {
        named("std", || {
            root(&self.wide_variance(dims.into(), correction)?, 2.0)?.to_dtype(self.dtype())
        })
    }

    fn wide_variance(&self, dims: Dims, correction: f64) -> Result<Tensor> {
        same_floats([("input", self)])?;
        let (shapes, input) = (Shapes::new(self, dims.clone())?, &self.widened()?);
        let ([_, variance], count) =
            (moments(input, &dims.mask(self.rank())?)?, shapes.count as f64);
        let freedom = (count - correction).max(0.0);
        // A trace can follow whole numbers that grow with the batch size, but not their quotient.
        let corrected = match crate::trace::is_traced(self) {
            true => variance.mul(count)?.div(freedom)?,
            false => variance.mul(count / freedom)?,
        };
        Record::new("var", &shapes.shaped(&corrected)?)
            .input(input, [input], move |grad, [x]| {
                x.sub(x.mean(keep(dims.clone()))?)?.mul(shapes.spread(&grad.mul(2.0 / freedom)?)?)
            })
            .finish()
    }

    /// The logarithm of the sum of the exponentials over `dims`, without overflow.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1000., 1000.])?.logsumexp(0)?, 1000. + 2f64.ln());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn logsumexp(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        named("logsumexp", || {
            let (dims, dtype) = (dims.into(), as_float(self.dtype()));
            let (shapes, input) =
                (Shapes::new(self, dims.clone())?, &self.to_dtype(dtype)?.widened()?);
            let x = input.detach();
            let largest =
                if shapes.count == 0 { x.sum(dims.clone())? } else { x.amax(dims.clone())? };
            let shift = largest.where_or(&largest.isfinite()?, 0)?;
            let output = &x.sub(shapes.spread(&shift)?)?.exp()?.sum(dims)?.log()?.add(shift)?;
            Record::new("logsumexp", output)
                .input(input, [input, output], move |grad, [x, y]| {
                    x.sub(shapes.spread(y)?)?.exp()?.mul(shapes.spread(grad)?)
                })
                .finish()?
                .to_dtype(dtype)
        })
    }

    /// The `p`-norm over `dims`: `p` may be any number, infinite too, and 0 counts what is not
    /// zero.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([3., -4.])?.norm(2., ..)?, 5.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn norm(&self, p: f64, dims: impl Into<Dims>) -> Result<Tensor> {
        named("norm", || {
            same_floats([("input", self)])?;
            let (x, dims) = (self.widened()?, dims.into());
            let norm = match p {
                0.0 => x.sign()?.abs()?.where_or(&x.eq(&x)?, 1)?.sum(dims)?,
                1.0 => x.abs()?.sum(dims)?,
                2.0 => match Shapes::new(&x, dims.clone())?.try_reduce(Reduce::SumOfSquares, &x)? {
                    Some(squares) => squares.sqrt()?,
                    None => root(&x.square()?.sum(dims)?, p)?,
                },
                f64::INFINITY => x.abs()?.amax(dims)?,
                f64::NEG_INFINITY => x.abs()?.amin(dims)?,
                _ => {
                    // Mask the zeros, so that their gradient is 0 even where `|x|^p` has an
                    // infinite slope.
                    let zeros = &x.eq(0)?;
                    root(
                        &x.masked_fill(zeros, 1)?
                            .abs()?
                            .pow(p)?
                            .masked_fill(zeros, 0f64.powf(p))?
                            .sum(dims)?,
                        p,
                    )?
                }
            };
            norm.to_dtype(self.dtype())
        })
    }

    /// The cosine of the angle between the two tensors' lines along `dim`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([2., 0.])?.cosine_similarity(&Tensor::new([-3., 0.])?, 0)?, -1.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cosine_similarity(&self, other: &Tensor, dim: isize) -> Result<Tensor> {
        self.cosine_similarity_with(other, dim, 1e-8)
    }

    /// [`cosine_similarity`](Tensor::cosine_similarity) where a norm counts as at least `eps`, and
    /// not 1e-8.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([1., 0.])?;
    /// assert_eq!(x.cosine_similarity_with(&x, 0, 2.)?, 0.25);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cosine_similarity_with(&self, other: &Tensor, dim: isize, eps: f64) -> Result<Tensor> {
        named("cosine_similarity", || {
            let shape = faltung_core::broadcast_shapes(self.shape(), other.shape())?;
            let unit = |x: &Tensor| x.expanded(&shape)?.normalize_with(2.0, dim, eps);
            unit(self)?.mul(unit(other)?)?.sum(dim)
        })
    }

    /// The tensor over its 2-norm along `dims`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([3., -4.])?.normalize(0)?, [0.6, -0.8]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn normalize(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        self.normalize_with(2.0, dims, 1e-12)
    }

    /// The tensor over its `p`-norm along `dims`, or over `eps` where that is larger.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([3., -1.])?.normalize_with(1., 0, 1e-12)?, [0.75, -0.25]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn normalize_with(&self, p: f64, dims: impl Into<Dims>, eps: f64) -> Result<Tensor> {
        named("normalize", || self.div(self.norm(p, keep(dims))?.clamp_min(eps)?))
    }
}

/// The `p`-th root, whose gradient at zero is taken to be zero.
fn root(power: &Tensor, p: f64) -> Result<Tensor> {
    let zeros = &power.eq(0)?;
    power.masked_fill(zeros, 1)?.pow(1.0 / p)?.masked_fill(zeros, 0f64.powf(1.0 / p))
}

/// The mean and the uncorrected variance, untracked, with size 1 on the `reduced` dimensions.
pub(super) fn moments(input: &Tensor, reduced: &[bool]) -> Result<[Tensor; 2]> {
    let collapsed = Collapsed::new(input, reduced)?;
    match collapsed.run(Fused::Moments, &[input], None)? {
        Some(moments) if collapsed.rest.is_empty() => Ok(moments),
        Some([means, variances]) => {
            let [mean, spread] = moments(&means, reduced)?;
            Ok([mean, variances.mean(keep(&collapsed.rest[..]))?.add(spread)?])
        }
        None => composed_moments(&input.detach(), &Dims::from_mask(reduced)),
    }
}

/// [`moments`] composed of differentiable operations.
pub(super) fn composed_moments(input: &Tensor, dims: &Dims) -> Result<[Tensor; 2]> {
    let mean = input.mean(keep(dims.clone()))?;
    Ok([mean.clone(), input.sub(mean)?.square()?.mean(keep(dims.clone()))?])
}
