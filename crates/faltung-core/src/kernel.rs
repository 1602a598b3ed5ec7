//! What a device is asked to compute.

use crate::{Array, ConvGeometry, DType, Pass, SparseRows};

/// A function applied element by element. The operands are called `a`, `b`, `c` and so on.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Map {
    /// The last operand, converted to the result's dtype.
    Copy,
    /// `-a`
    Neg,
    /// `|a|`
    Abs,
    /// -1, 0 or 1. That of NaN is 0.
    Sign,
    /// `√a`
    Sqrt,
    /// `1 / √a`
    Rsqrt,
    /// `eᵃ`
    Exp,
    /// `eᵃ - 1`
    Expm1,
    /// The natural logarithm of `a`.
    Log,
    /// The natural logarithm of `1 + a`.
    Log1p,
    /// `sin a`
    Sin,
    /// `cos a`
    Cos,
    /// `tan a`
    Tan,
    /// `arctan a`
    Atan,
    /// `tanh a`
    Tanh,
    /// `1 / (1 + e⁻ᵃ)`
    Sigmoid,
    /// The error function of `a`.
    Erf,
    /// `a` rounded down.
    Floor,
    /// `a` rounded up.
    Ceil,
    /// `a` rounded to the nearest whole number, or the even one of two.
    Round,
    /// `max(a, 0)`, keeping NaN.
    Relu,
    /// `a` held between 0 and 6, keeping NaN.
    Relu6,
    /// `alpha (eᵃ - 1)` where `a <= 0`, and `a` elsewhere.
    Elu(f64),
    /// `a Φ(a)`, with the standard normal distribution.
    Gelu,
    /// `a (1 + tanh(√(2 / π) (a + 0.044715 a³))) / 2`
    GeluTanh,
    /// `a sigmoid(a)`
    Silu,
    /// `a clamp(a + 3, 0, 6) / 6`
    Hardswish,
    /// `clamp(a / 6 + 1 / 2, 0, 1)`
    Hardsigmoid,
    /// `a tanh(ln(1 + eᵃ))`
    Mish,
    /// `a` where it is positive, and otherwise `a * b`.
    Prelu,
    /// `a` where it is positive, and `slope * a` elsewhere.
    LeakyRelu(f64),
    /// `a + b`
    Add,
    /// `a + factor * b`
    AddScaled(f64),
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a * b * factor`
    MulScaled(f64),
    /// `a * b + c`
    MulAdd,
    /// `a * b + c * d + e`
    MulAddMulAdd,
    /// `a / b`, on floats.
    Div,
    /// `a / b` rounded toward zero. For this and the next three, an integer `b` of 0 is an error.
    TruncDiv,
    /// `a / b` rounded down.
    FloorDiv,
    /// The remainder of [`TruncDiv`](Map::TruncDiv).
    Fmod,
    /// The remainder of [`FloorDiv`](Map::FloorDiv).
    Remainder,
    /// `aᵇ`
    Pow,
    /// `a & b`. This and the next four take integers.
    BitAnd,
    /// `a | b`
    BitOr,
    /// `a ^ b`
    BitXor,
    /// `a << b`. A `b` that is negative or too large shifts every bit out.
    ShiftLeft,
    /// `a >> b`, keeping the sign. A `b` that is negative or too large shifts every bit out.
    ShiftRight,
    /// The larger one, or NaN if either is.
    Maximum,
    /// The smaller one, or NaN if either is.
    Minimum,
    /// `minimum(maximum(a, b), c)`
    Clamp,
    /// `a == b`
    Eq,
    /// `a != b`
    Ne,
    /// `a < b`
    Lt,
    /// `a <= b`
    Le,
    /// `b` where `a` is not zero, and `c` elsewhere.
    Where,
    /// 0 where `b <= 0`, and `a` elsewhere.
    ReluGrad,
    /// 0 where `b <= 0` or `b >= 6`, and `a` elsewhere.
    Relu6Grad,
    /// `a` where `b > 0`, and `slope * a` elsewhere.
    LeakyReluGrad(f64),
    /// `a (1 - b²)`
    TanhGrad,
    /// `a b (1 - b)`
    SigmoidGrad,
    /// `a` times the slope of [`Gelu`](Map::Gelu) at `b`.
    GeluGrad,
    /// `a` times the slope of [`GeluTanh`](Map::GeluTanh) at `b`.
    GeluTanhGrad,
    /// `a` times the slope of [`Silu`](Map::Silu) at `b`.
    SiluGrad,
    /// `a` times the slope of [`Hardswish`](Map::Hardswish) at `b`.
    HardswishGrad,
    /// `b` where `a` is NaN, `c` where it is ∞, `d` where it is -∞, and `a` elsewhere.
    NanToNum,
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
    /// The product.
    Prod,
    /// The sum of the squares.
    SumOfSquares,
}

impl Reduce {
    /// The dtype of the result for an input of `dtype`.
    pub fn result_dtype(self, dtype: DType) -> DType {
        match self {
            Reduce::ArgMax | Reduce::ArgMin => DType::I64,
            Reduce::Sum | Reduce::Prod | Reduce::SumOfSquares if !dtype.is_float() => DType::I64,
            _ => dtype,
        }
    }
}

/// An operation along the middle dimension of `[outer, length, inner]`. It maps each *line*, the
/// `length` elements at one outer and inner index, to a line of the output.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Line<'a> {
    /// The running sum.
    CumSum,
    /// The running product.
    CumProd,
    /// The logarithm of the running sum of exponentials, on floats.
    LogCumSumExp,
    /// Top-k: the indices of the k smallest or largest elements, where k is the output's length.
    /// NaN counts as largest, and of equal elements the earlier wins.
    Select {
        /// Whether to take the largest elements, and not the smallest.
        largest: bool,
        /// Whether the indices are sorted by their elements' values. Otherwise they ascend.
        sorted: bool,
    },
    /// The real FFT: the bins from 0 to `length / 2`, with real and imaginary parts interleaved.
    Rfft,
    /// The inverse of [`Rfft`](Line::Rfft), without the division by the output's length. Imaginary
    /// parts that must be zero for a real signal are ignored.
    Irfft,
    /// The product of this matrix and the line.
    Resample(&'a SparseRows),
}

impl Line<'_> {
    /// The dtype of the result for an input of `dtype`.
    pub fn result_dtype(self, dtype: DType) -> DType {
        if matches!(self, Line::Select { .. }) || !dtype.is_float() { DType::I64 } else { dtype }
    }
}

/// What padding puts beyond the ends of `a b c`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Border<'a> {
    /// The only element of this array, which has the input's dtype.
    Constant(&'a Array),
    /// `c b | a b c | b a`, for less padding than the size.
    Reflect,
    /// `a a | a b c | c c`
    Replicate,
    /// `b c | a b c | a b`, for no more padding than the size.
    Circular,
}

/// A fused kernel, which saves passes over memory. On a device that lacks one, the same result is
/// composed of other operations. All inputs and outputs have one floating-point dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fused {
    /// From `x[rows, len]`, the softmax of each row.
    Softmax {
        /// Whether its logarithm is wanted.
        log: bool,
    },
    /// From the gradient and the output of a softmax, its input's gradient.
    SoftmaxGrad {
        /// Whether the output is the logarithm.
        log: bool,
    },
    /// From `x[rows, len]`, `weight[len]` and `bias[len]`, the normalised rows, and `[rows, 2]`
    /// with the mean and `1 / √(variance + eps)` of each.
    LayerNorm {
        /// What is added to the variance.
        eps: f64,
    },
    /// The backward pass of [`LayerNorm`](Fused::LayerNorm). Its inputs are the output's gradient,
    /// `x`, the weight and the `[rows, 2]` statistics. Its outputs are the gradient of `x`, and
    /// partial sums `[parts, 2, len]`, which add up to the gradients of the weight and the bias.
    LayerNormGrad,
    /// From `x[outer, length, inner]`, the mean and the uncorrected variance along the middle.
    Moments,
    /// The two sums in the backward pass of batch norm: `Σ a` and `Σ a (b - centre)` along the
    /// middle of `a` and `b`, which are `[outer, length, inner]`. `centre` is `[outer, inner]`.
    CentredSums,
    /// Bilinear or trilinear interpolation of `image[batch, .., channel]`, with zeros around it.
    /// Each spatial axis has another input `[batch, points]`, with the points' positions in pixels.
    /// The output is `[batch, points, channel]`.
    GridSample,
}

/// An optimizer's step on a value `p` with the gradient `g`, to which `weight_decay * p` is added
/// first.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the formulas tell what the fields are")]
pub enum Descent {
    /// `p -= lr g`. With a velocity, `v = momentum v + g`, and `g` is then `v`, or for `nesterov`,
    /// `g + momentum v`.
    Sgd { lr: f64, weight_decay: f64, momentum: f64, nesterov: bool },
    /// `m` and `v` move by `1 - betas` toward `g` and `g²`. Then
    /// `p = shrink p - lr m / (√v + eps)`.
    Adam { lr: f64, weight_decay: f64, shrink: f64, betas: [f64; 2], eps: f64 },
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
    /// Whether only direct algorithms may be used, and not Winograd's or an FFT, which round
    /// differently.
    pub direct: bool,
    /// A tensor of the result's shape, which is added after the bias.
    pub residual: Option<&'a Array>,
    /// The unary activation, which is applied last.
    pub activation: Option<Map>,
    /// Whether the weight is expected to stay constant over many calls. A device may then cache its
    /// packed or transformed copy with the weight's buffer, until that buffer is written to.
    pub lasting_weight: bool,
}

impl<'a> ConvCall<'a> {
    /// A call without a bias, a residual or an activation.
    pub fn new(pass: Pass, geometry: &'a ConvGeometry, operands: [&'a Array; 2]) -> Self {
        ConvCall {
            pass,
            geometry,
            operands,
            bias: None,
            direct: false,
            residual: None,
            activation: None,
            lasting_weight: false,
        }
    }
}
