//! Comparisons, which give `bool`, and choosing by their results.

use faltung_core::{DType, Map, Result, ensure};

use super::elementwise::{map_as, promoted};
use super::named;
use crate::Tensor;
use crate::autograd::Record;

impl Tensor {
    /// Whether the elements of each pair are equal.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2])?.eq(2)?, [false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn eq(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        compare("eq", Map::Eq, self, &other.into())
    }

    /// Whether the elements of each pair differ.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2])?.ne(2)?, [true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn ne(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        compare("ne", Map::Ne, self, &other.into())
    }

    /// Whether each element is less than the other.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.lt(2)?, [true, false, false]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn lt(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        compare("lt", Map::Lt, self, &other.into())
    }

    /// Whether each element is less than or equal to the other.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.le(2)?, [true, true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn le(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        compare("le", Map::Le, self, &other.into())
    }

    /// Whether each element is greater than the other.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.gt(2)?, [false, false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn gt(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        compare("gt", Map::Lt, &other.into(), self)
    }

    /// Whether each element is greater than or equal to the other.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.ge(2)?, [false, true, true]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn ge(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        compare("ge", Map::Le, &other.into(), self)
    }

    /// Whether both elements of each pair are not zero.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([0, 1, 2])?.logical_and(&Tensor::new([true, false, true])?)?,
    ///     [false, false, true]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn logical_and(&self, other: &Tensor) -> Result<Tensor> {
        logical("logical_and", Map::Minimum, self, other)
    }

    /// Whether either element of each pair is not zero.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([0, 0, 2])?.logical_or(&Tensor::new([true, false, false])?)?,
    ///     [true, false, true]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn logical_or(&self, other: &Tensor) -> Result<Tensor> {
        logical("logical_or", Map::Maximum, self, other)
    }

    /// Whether exactly one element of each pair is not zero.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0, 2])?.logical_xor(&Tensor::new([true, true])?)?, [true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn logical_xor(&self, other: &Tensor) -> Result<Tensor> {
        logical("logical_xor", Map::Ne, self, other)
    }

    /// Whether each element is zero.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0, 2])?.logical_not()?, [true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn logical_not(&self) -> Result<Tensor> {
        compare("logical_not", Map::Eq, self, &false.into())
    }

    /// Whether each element is NaN.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([f32::NAN, f32::INFINITY])?.isnan()?, [true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn isnan(&self) -> Result<Tensor> {
        compare("isnan", Map::Ne, self, self)
    }

    /// Whether each element is neither infinite nor NaN.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([f32::NAN, f32::INFINITY, 1.])?.isfinite()?, [false, false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn isfinite(&self) -> Result<Tensor> {
        named("isfinite", || self.detach().mul(false)?.eq(false))
    }

    /// This tensor with `value` wherever `mask` holds. The dtype stays.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2])?.masked_fill(&Tensor::new([true, false])?, 9)?, [9, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn masked_fill(&self, mask: &Tensor, value: impl Into<Tensor>) -> Result<Tensor> {
        let value = value.into();
        named("masked_fill", || {
            ensure!(
                value.rank() == 0,
                Shape,
                "the value must be one number, but its shape is {:?}",
                value.shape()
            );
            super::create::check_fits(&value, self.dtype())?;
            value.to_dtype(self.dtype())?.where_or(mask, self)
        })
    }

    /// Each element of this tensor where `condition` holds, and of `other` elsewhere. PyTorch calls
    /// this `where`, which is a keyword of Rust.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([1, 2, 3])?;
    /// assert_eq!(x.where_or(&x.gt(1)?, 0)?, [0, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn where_or(&self, condition: &Tensor, other: impl Into<Tensor>) -> Result<Tensor> {
        let other = &other.into();
        named("where", || {
            let dtype = condition.dtype();
            ensure!(dtype == DType::Bool, DType, "the condition must be bool, but it is {dtype}");
            Record::new(
                "where",
                &map_as(Map::Where, &[condition, self, other], promoted(&[self, other]))?,
            )
            .input(self, [condition], |grad, [condition]| grad.where_or(condition, 0))
            .input(other, [condition], |grad, [condition]| {
                Tensor::from(0).where_or(condition, grad)
            })
            .finish()
        })
    }
}

fn compare(name: &'static str, op: Map, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    named(name, || {
        let dtype = promoted(&[a, b]);
        if a.dtype() != b.dtype() && dtype.size() < 8 && dtype != DType::F32 {
            // Round both operands to the common dtype first. Kernels compare in a wider type, where
            // 0.1 differs from 0.1 as an `f16`, and -1 from -1 as a `u8`.
            return map_as(
                op,
                &[&a.detach().to_dtype(dtype)?, &b.detach().to_dtype(dtype)?],
                dtype,
            );
        }
        map_as(op, &[a, b], dtype)
    })
}

/// Applies `op` to the operands as truth values.
fn logical(name: &'static str, op: Map, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    named(name, || {
        map_as(
            op,
            &[&a.detach().to_dtype(DType::Bool)?, &b.detach().to_dtype(DType::Bool)?],
            DType::Bool,
        )
    })
}
