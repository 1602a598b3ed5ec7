//! The operations of a graph.

use std::sync::Arc;

use faltung::{Activation, PadMode, Result};
use faltung_core::PerDim;

use super::{Block, Window};
use crate::program::{Args, Results};

/// An operation has a variant of its own if some pass looks for it. All others are a
/// [`Call`](Op::Call). The comments list the inputs; those with a question mark may be absent.
#[derive(Clone)]
pub(crate) enum Op {
    /// `x`
    Unary(Unary),
    /// `a, b`, which broadcast.
    Binary(Binary),
    /// `a, b`, which broadcast.
    Equal,
    /// `x`, of any dtype, as `f32`.
    ToFloat,
    /// `x, min?, max?`
    Clamp,
    /// `x, weight, bias?, residual?, scale?, shift?, part..`
    Conv(Box<Convolution>),
    /// `a, b`
    MatMul,
    /// `x, weight, bias?, residual?`, with a weight of `[outputs, inputs]`.
    Linear(Activation),
    /// `x, weight?, bias?, residual?, mean?, variance?, momentum?`. If it computes statistics and
    /// has running ones, their new values are its second and third outputs.
    Norm { statistics: Statistics, eps: f64, activation: Activation },
    /// `x, scale?, bias?`, over the dimension `axis`, and unless `is_single` over all later ones.
    LayerNorm { axis: isize, is_single: bool, eps: f64 },
    /// `x, axes?`. No axes stand for all if `empty_is_all`, and otherwise for none.
    Reduce { kind: Reduction, keep: bool, empty_is_all: bool },
    /// `x`, whose spatial axes become one pixel.
    GlobalMean,
    /// `x, shape`. A size of 0 copies that of `x` if `zero_copies`.
    Reshape { zero_copies: bool },
    /// `x`. Without an order, it reverses the dimensions.
    Permute(Option<PerDim<isize>>),
    /// Any number of tensors.
    Concat { axis: isize },
    /// `x, pads, value?, axes?`, with the low ends of all axes before the high ends.
    Pad(PadMode),
    /// `condition`. It runs the first block if that is true, and otherwise the second.
    If(Box<[Block; 2]>),
    /// `count?, condition?, state..`. The body maps `iteration, condition, state..` to
    /// `condition, state.., item..`. The outputs are the last state, and a sequence for each item.
    Loop(Box<Block>),
    /// Whatever `function` takes. One that is not pure draws random numbers.
    Call { function: Function, is_pure: bool },
}

type Function = Arc<dyn Fn(&mut Args<'_>) -> Result<Results> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unary {
    Activation(Activation),
    Erf,
    Neg,
    Softplus,
    Sqrt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    /// Rounds towards zero on integers.
    Div,
    Pow,
    Max,
    Min,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reduction {
    Sum,
    Mean,
    Prod,
    Max,
    Min,
    LogSumExp,
}

/// Where a norm gets its mean and its variance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Statistics {
    Running,
    OfBatch,
    OfInstance,
    OfGroups(usize),
}

/// `activation(convolution + bias + residual)` of the input
/// `input_activation(cat(x, part.., 1) * scale + shift)`.
#[derive(Clone, Debug)]
pub(crate) struct Convolution {
    pub window: Window,
    pub groups: usize,
    pub transposed: Option<Transposed>,
    pub input_activation: Activation,
    pub activation: Activation,
}

/// The places of the prologue's inputs.
impl Convolution {
    pub const SCALE: usize = 4;
    pub const SHIFT: usize = 5;
    pub const PARTS: usize = 6;
}

/// What only a transposed convolution has. Each list is empty, or has a value for each axis.
#[derive(Clone, Debug)]
pub(crate) struct Transposed {
    pub output_padding: PerDim<usize>,
    /// It takes precedence over the window's padding.
    pub output_size: PerDim<usize>,
}

impl Op {
    /// The activation of a layer that has an epilogue. Its residual is its fourth input.
    pub fn activation_mut(&mut self) -> Option<&mut Activation> {
        match self {
            Op::Conv(conv) => Some(&mut conv.activation),
            Op::Linear(activation) | Op::Norm { activation, .. } => Some(activation),
            _ => None,
        }
    }

    pub fn blocks(&self) -> &[Block] {
        match self {
            Op::If(branches) => &**branches,
            Op::Loop(body) => std::slice::from_ref(body),
            _ => &[],
        }
    }

    pub fn blocks_mut(&mut self) -> &mut [Block] {
        match self {
            Op::If(branches) => &mut **branches,
            Op::Loop(body) => std::slice::from_mut(body),
            _ => &mut [],
        }
    }
}
