//! What a device is asked to compute.

use crate::{Array, ConvGeometry, DType, Pass};

/// A function applied element by element. The operands are called `a`, `b` and `c`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Map {
    /// The last operand, converted to the result's dtype.
    Copy,
    /// `-a`
    Neg,
    /// `max(a, 0)`, keeping NaN.
    Relu,
    /// `√a`
    Sqrt,
    /// `eᵃ`
    Exp,
    /// The natural logarithm of `a`.
    Log,
    /// `a + b`
    Add,
    /// `a + factor * b`
    AddScaled(f64),
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`, on floats.
    Div,
    /// `a == b`
    Eq,
    /// `a != b`
    Ne,
    /// `a < b`
    Lt,
    /// `a <= b`
    Le,
    /// 0 where `b <= 0`, and `a` elsewhere.
    ReluGrad,
    /// `b` where `a` is not zero, and `c` elsewhere.
    Where,
}

impl Map {
    /// The dtype of the result when the operands are combined in `dtype`.
    #[inline]
    pub fn result_dtype(self, dtype: DType) -> DType {
        match self {
            Map::Eq | Map::Ne | Map::Lt | Map::Le => DType::Bool,
            _ => dtype,
        }
    }
}

/// A way to combine many elements into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduce {
    /// The sum, added in blocks or pairs so that long ones stay accurate.
    Sum,
    /// The sum over the count.
    Mean,
    /// The largest, or NaN if there is one.
    Max,
    /// The smallest, or NaN if there is one.
    Min,
    /// The index of the first largest element, or of the first NaN, along a single dimension.
    ArgMax,
    /// The index of the first smallest element, or of the first NaN, along a single dimension.
    ArgMin,
}

impl Reduce {
    /// The dtype of the result for an input of `dtype`.
    pub fn result_dtype(self, dtype: DType) -> DType {
        match self {
            Reduce::ArgMax | Reduce::ArgMin => DType::I64,
            Reduce::Sum if !dtype.is_float() => DType::I64,
            _ => dtype,
        }
    }
}

/// One pass of a convolution, with its operands. All have the same floating-point dtype.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ConvCall<'a> {
    /// What to compute.
    pub pass: Pass,
    /// The sizes.
    pub geometry: &'a ConvGeometry,
    /// The operands, in the order that [`Pass`] names them.
    pub operands: [&'a Array; 2],
    /// One value to add to each channel of the result. A weight gradient has none.
    pub bias: Option<&'a Array>,
    /// Whether each result must be a plain sum of products, with no transform that rounds.
    pub direct: bool,
}

impl<'a> ConvCall<'a> {
    /// The call without a bias.
    pub fn new(pass: Pass, geometry: &'a ConvGeometry, operands: [&'a Array; 2]) -> Self {
        ConvCall { pass, geometry, operands, bias: None, direct: false }
    }
}
