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
        if a.dtype() != b.dtype() && dtype.is_float() && dtype.size() == 2 {
            // Kernels keep 16-bit floats in `f32`, in which 0.1 is another number.
            return map_as(
                op,
                &[&a.detach().to_dtype(dtype)?, &b.detach().to_dtype(dtype)?],
                dtype,
            );
        }
        map_as(op, &[a, b], dtype)
    })
}
