//! What a trace records.

#![expect(missing_docs, reason = "fields are named as the arguments of their operations are")]

use faltung_core::{Axis, DType, Map, PerDim, Reduce};

use crate::{GridPadding, Interpolation, PadMode, Tensor};

/// One call. Sizes that follow from the shape of its result are not repeated in its [`Op`], so that
/// calls at different batch sizes have equal operations.
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Operand>,
    pub shape: PerDim<usize>,
    pub dtype: DType,
}

#[derive(Clone)]
pub enum Operand {
    /// The result of the node with this index.
    Node(usize),
    /// A tensor that was not computed from an input.
    Constant(Tensor),
}

/// The comments list the inputs. Those with a question mark may be left out.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The input of the trace with this index.
    Input(usize),
    /// The operands of the function, which are combined in the dtype.
    Map(Map, DType),
    /// `x`
    Cast,
    /// `x`
    Softplus,
    /// `x`
    Reshape,
    /// `x`
    Expand,
    /// `x`
    Permute(PerDim<usize>),
    /// `x, start, end`. The ends count as in Python.
    Slice { dim: usize, step: isize },
    /// Any number of tensors.
    Concat(usize),
    /// `x`, with the low and the high end of each dimension from the last on.
    Pad(PadMode, Vec<[isize; 2]>),
    /// No input. The result counts its own elements from 0.
    Positions,
    /// `x, index`
    IndexSelect(usize),
    /// `x, index`
    Gather(usize),
    /// `x, index, source`. It adds the source if `sums`, and otherwise overwrites.
    Scatter { dim: usize, sums: bool },
    /// `x`
    Reduce { kind: Reduce, dims: PerDim<usize>, keep: bool },
    /// `x`
    CumSum(usize),
    /// `x`. The result is the indices, sorted by their elements.
    TopK { dim: usize, largest: bool },
    /// `x`
    Softmax { dim: usize, log: bool },
    /// `x`, whose last dimension becomes the bins and their two parts.
    Rfft,
    /// `a, b`
    MatMul,
    /// `x, weight, bias?`
    Linear,
    /// `x, weight, bias?`
    Conv { axes: PerDim<Axis>, groups: usize, is_transposed: bool },
    /// `x`
    MaxPool(PerDim<Axis>),
    /// `x`. The padding counts.
    AvgPool(PerDim<Axis>),
    /// `x`
    Resize { mode: Interpolation, align_corners: bool },
    /// `x, grid`
    GridSample { mode: Interpolation, padding: GridPadding, align_corners: bool },
    /// `x, weight, bias`, and for [`Statistics::Running`] also `mean, variance`.
    Norm { statistics: Statistics, eps: f64 },
}

/// Where a norm gets its mean and its variance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistics {
    Running,
    OfInstance,
    OfGroups(usize),
    /// Of so many last dimensions.
    OfLayer(usize),
}
