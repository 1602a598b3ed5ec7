//! Operations on the bits of integers and `bool`s.

use faltung_core::{DType, Map, Result, ensure};

use super::elementwise::{map_as, promoted};
use super::named;
use crate::Tensor;

impl Tensor {
    /// The bits that are set in both elements of each pair.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([5, 6])?.bitwise_and(3)?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bitwise_and(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        bitwise("bitwise_and", Map::BitAnd, self, &other.into())
    }

    /// The bits that are set in either element of each pair.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([4, 6])?.bitwise_or(1)?, [5, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bitwise_or(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        bitwise("bitwise_or", Map::BitOr, self, &other.into())
    }

    /// The bits that are set in exactly one element of each pair.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([5, 6])?.bitwise_xor(3)?, [6, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bitwise_xor(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        bitwise("bitwise_xor", Map::BitXor, self, &other.into())
    }

    /// Each element with all its bits flipped.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0u8, 15])?.bitwise_not()?, [255, 240]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bitwise_not(&self) -> Result<Tensor> {
        let ones = if self.dtype() == DType::Bool { true.into() } else { Tensor::from(-1) };
        bitwise("bitwise_not", Map::BitXor, self, &ones)
    }

    /// Each integer shifted left by `other` bits. A count that is negative or too large gives 0.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1u8, 65])?.bitwise_left_shift(2)?, [4, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bitwise_left_shift(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        bitwise("bitwise_left_shift", Map::ShiftLeft, self, &other.into())
    }

    /// Each integer shifted right by `other` bits, keeping its sign. A count that is negative or
    /// too large leaves only the sign: 0 or -1.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([9, -9])?.bitwise_right_shift(2)?, [2, -3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bitwise_right_shift(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        bitwise("bitwise_right_shift", Map::ShiftRight, self, &other.into())
    }
}

fn bitwise(name: &'static str, op: Map, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    named(name, || {
        let dtype = promoted(&[a, b]);
        ensure!(!dtype.is_float(), DType, "it takes no floats, but an operand is {dtype}");
        let is_shift = matches!(op, Map::ShiftLeft | Map::ShiftRight);
        ensure!(
            !is_shift || dtype != DType::Bool,
            DType,
            "it takes integers, but both operands are bool"
        );
        // Kernels work in a wider type, where a shift could bring in bits that `dtype` lacks.
        map_as(op, &[&a.to_dtype(dtype)?, &b.to_dtype(dtype)?], dtype)
    })
}
