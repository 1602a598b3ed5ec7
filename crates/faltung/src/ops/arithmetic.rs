//! Arithmetic on two operands, which broadcast and may be plain numbers.

use faltung_core::{DType, Fused, Map, PerDim, Result, ensure};

use super::collapsed::Collapsed;
use super::elementwise::{as_float, map, map_as, promoted};
use super::named;
use crate::autograd::Record;
use crate::{Create, Tensor, is_grad_enabled};

/// The gradient of a factor of this `shape`, or terms that the engine sums to it. For a factor that
/// is broadcast, as the gate of a squeeze-and-excite block is, the products are never stored.
fn factor_gradient(grad: &Tensor, other: &Tensor, shape: &[usize]) -> Result<Tensor> {
    const MIN_TERMS: usize = 16;
    let is_alike = other.shape() == grad.shape() && other.dtype() == grad.dtype();
    if is_alike && !is_grad_enabled() && grad.numel() >= MIN_TERMS * shape.iter().product::<usize>()
    {
        let (lines, zero) =
            (Collapsed::along(other, shape)?, Tensor::zeros_with([], Create::like(grad))?);
        if let Some([_, sums]) = lines.run(Fused::CentredSums, &[grad, other], Some(&zero))? {
            return Ok(sums);
        }
    }
    grad.mul(other)
}

impl Tensor {
    /// The sum of each pair of elements.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1], [2]])?.add(Tensor::new([10, 20])?)?, [[11, 21], [12, 22]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn add(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let other = &other.into();
        named("add", || {
            Record::new("add", &map(Map::Add, &[self, other])?)
                .input(self, [], |grad, []| Ok(grad.clone()))
                .input(other, [], |grad, []| Ok(grad.clone()))
                .finish()
        })
    }

    /// `self + factor * other`, in one pass. This is PyTorch's `add` with `alpha`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 2.])?.add_scaled(Tensor::new([10., 20.])?, 0.5)?, [6., 12.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn add_scaled(&self, other: impl Into<Tensor>, factor: f64) -> Result<Tensor> {
        let other = &other.into();
        named("add_scaled", || {
            check_factor(factor, promoted(&[self, other]))?;
            Record::new("add_scaled", &map(Map::AddScaled(factor), &[self, other])?)
                .input(self, [], |grad, []| Ok(grad.clone()))
                .input(other, [], move |grad, []| grad.mul(factor))
                .finish()
        })
    }

    /// The difference of each pair of elements.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([3, 5])?.sub(1)?, [2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn sub(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let other = &other.into();
        named("sub", || {
            check_subtraction(self, other)?;
            Record::new("sub", &map(Map::Sub, &[self, other])?)
                .input(self, [], |grad, []| Ok(grad.clone()))
                .input(other, [], |grad, []| grad.neg())
                .finish()
        })
    }

    /// The product of each pair of elements.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([3, 5])?.mul(0.5)?, [1.5, 2.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn mul(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let other = &other.into();
        named("mul", || {
            let rule = |factor: &Tensor| {
                let shape = PerDim::from_slice(factor.shape());
                move |grad: &Tensor, [other]: &[Tensor; 1]| factor_gradient(grad, other, &shape)
            };
            Record::new("mul", &map(Map::Mul, &[self, other])?)
                .input(self, [other], rule(self))
                .input(other, [self], rule(other))
                .finish()
        })
    }

    /// The quotient of each pair of elements. That of integers is `f32`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([3, 5])?.div(2)?, [1.5, 2.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn div(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let other = &other.into();
        named("div", || {
            let quotient = &map_as(Map::Div, &[self, other], as_float(promoted(&[self, other])))?;
            Record::new("div", quotient)
                .input(self, [other], |grad, [other]| grad.div(other))
                .input(other, [quotient, other], |grad, [quotient, other]| {
                    grad.mul(quotient.div(other)?)?.neg()
                })
                .finish()
        })
    }
}

pub(super) fn check_factor(factor: f64, dtype: DType) -> Result<()> {
    let is_exact = factor.fract() == 0.0 && factor.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
    ensure!(
        dtype.is_float() || is_exact,
        DType,
        "{dtype} takes a whole factor below 2^53, not {factor}"
    );
    Ok(())
}

pub(super) fn check_subtraction(a: &Tensor, b: &Tensor) -> Result<()> {
    let numbers = a.dtype() != DType::Bool && b.dtype() != DType::Bool;
    ensure!(numbers, DType, "bool cannot be subtracted or subtracted from; convert it first");
    Ok(())
}
