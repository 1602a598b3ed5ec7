//! Matrix products.

use faltung_core::{Array, DType, Layout, PerDim, Result, broadcast_shapes, ensure};

use super::conv::is_inference;
use super::{named, same_floats};
use crate::autograd::Record;
use crate::device::dispatch;
use crate::trace::{self, Op};
use crate::{Device, Tensor};

/// `linear` may run as a pointwise convolution from this many rows on, where the time to plan one
/// is negligible.
const MANY_ROWS: usize = 512;
/// From so many weights on, a cached packed copy saves more time than that planning takes.
const MANY_WEIGHTS: usize = 1 << 14;

impl Tensor {
    /// The matrix product over the last two dimensions; those before them broadcast. A vector on
    /// the left is a row, one on the right is a column, and that dimension is then dropped.
    ///
    /// ```
    /// # use faltung::*;
    /// let a = Tensor::new([[1., 2.], [3., 4.]])?;
    /// assert_eq!(a.matmul(&Tensor::new([10., 1.])?)?, [12., 34.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        named("matmul", || {
            self.check_not_bool()?;
            let (own, theirs) = (self.dtype(), other.dtype());
            ensure!(
                own == theirs,
                DType,
                "the left operand is {own}, but the right operand is {theirs}; convert one of them"
            );
            let (left, right) = (self.shape(), other.shape());
            ensure!(
                self.rank() > 0 && other.rank() > 0,
                Shape,
                "both operands need a dimension, but their shapes are {left:?} and {right:?}"
            );
            let (columns, rows) = (left[left.len() - 1], right[right.len().saturating_sub(2)]);
            ensure!(
                columns == rows,
                Shape,
                "{left:?} cannot be multiplied by {right:?}: {columns} columns meet {rows} rows"
            );
            if trace::any([self, other]) {
                return trace::record(Op::MatMul, &[self, other], &|x| x[0].matmul(&x[1]));
            }
            match (self.rank(), other.rank()) {
                (2, 2) => product(self, other, false),
                (_, 1) => self.matmul(&other.unsqueeze(1)?)?.squeeze(-1),
                (1, _) => self.unsqueeze(0)?.matmul(other)?.squeeze(-2),
                (rank, 2) => {
                    let shape: PerDim<usize> =
                        left[..rank - 1].iter().chain(&right[1..]).copied().collect();
                    product(&self.flatten(0, -2)?, other, false)?.reshaped(&shape)
                }
                _ => {
                    let batch =
                        broadcast_shapes(&left[..left.len() - 2], &right[..right.len() - 2])?;
                    let filled = |operand: &Tensor| {
                        let matrix = &operand.shape()[operand.rank() - 2..];
                        operand.expanded(&[&batch, matrix].concat())
                    };
                    product(&filled(self)?, &filled(other)?, false)
                }
            }
        })
    }

    /// `self · weightᵀ + bias`, over the last dimension. The weight is `[outputs, inputs]`.
    ///
    /// ```
    /// # use faltung::*;
    /// let (weight, bias) = (Tensor::new([[1., 2.], [3., 4.]])?, Tensor::new([0., 100.])?);
    /// assert_eq!(Tensor::new([10., 1.])?.linear(&weight, Some(&bias))?, [12., 134.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        named("linear", || {
            same_floats(
                [("input", self), ("weight", weight)]
                    .into_iter()
                    .chain(bias.map(|bias| ("bias", bias))),
            )?;
            let (input, shape) = (self.shape(), weight.shape());
            ensure!(
                matches!(weight.rank(), 1 | 2),
                Shape,
                "the weight must be [outputs, inputs], but its shape is {shape:?}"
            );
            let inputs = shape[shape.len() - 1];
            ensure!(
                input.last() == Some(&inputs),
                Shape,
                "the input {input:?} must end in {inputs} features for the weight {shape:?}"
            );
            let operands = || [self, weight].into_iter().chain(bias);
            if trace::any(operands()) {
                let linear = |x: &[Tensor]| x[0].linear(&x[1], x.get(2));
                return trace::record(Op::Linear, &Vec::from_iter(operands()), &linear);
            }
            // A pointwise convolution fuses the bias, and caches a constant weight's packed copy.
            let is_worth_caching = weight.numel() >= MANY_WEIGHTS
                && self.numel() > 0
                && self.device() == Device::cpu()
                && is_inference(self, weight);
            if let &[outputs, _] = shape
                && inputs > 0
                && let rows = self.numel() / inputs
                && outputs > 0
                && (is_worth_caching || rows >= inputs.max(outputs).max(MANY_ROWS))
                && bias.is_none_or(|bias| bias.shape() == [outputs])
            {
                let sums = self.reshaped(&[rows, inputs])?.pointwise(weight, bias)?;
                return sums.reshaped(&self.shape_with(self.rank() - 1, outputs));
            }
            let mut output = self.matmul(&weight.transpose(0, -1)?)?;
            if let Some(bias) = bias {
                output.add_(bias)?;
            }
            Ok(output)
        })
    }
}

/// Whether a product of integers is on the CPU, and none of its sums can be too large for `f64`.
fn is_exact_in_f64(a: &Tensor, b: &Tensor) -> Result<bool> {
    if a.device() != Device::cpu() || a.numel() == 0 || b.numel() == 0 {
        return Ok(false);
    }
    let largest = |x: &Tensor| Result::Ok(x.max()?.item::<f64>()?.max(-x.min()?.item::<f64>()?));
    Ok(largest(a)? * largest(b)? * (a.size(-1)? as f64) < (1u64 << 52) as f64)
}

/// Batched matrix multiplication of operands with the same leading dimensions. The result is
/// column-major if `transposed`.
fn product(a: &Tensor, b: &Tensor, transposed: bool) -> Result<Tensor> {
    let rank = a.rank();
    if !a.dtype().is_float() {
        if is_exact_in_f64(a, b)? {
            let sums = product(&a.to_dtype(DType::F64)?, &b.to_dtype(DType::F64)?, transposed)?;
            return sums.to_dtype(DType::I64)?.to_dtype(a.dtype());
        }
        // Other integers are rare enough here to go one term at a time.
        let term = |k: usize| a.narrow(-1, k, 1)?.mul(b.narrow(-2, k, 1)?);
        let zeros = Tensor::zeros_with(
            a.shape_with(rank - 1, b.shape()[rank - 1]),
            crate::Create::like(a),
        )?;
        return (0..a.shape()[rank - 1]).try_fold(zeros, |sum, k| sum.add(term(k)?));
    }
    let mut shape = PerDim::from_slice(a.shape());
    shape[rank - 1] = b.shape()[rank - 1];
    let mut order: PerDim<usize> = (0..rank).collect();
    if transposed {
        shape.swap(rank - 2, rank - 1);
        order.swap(rank - 2, rank - 1);
    }
    let layout = &Layout::contiguous(&shape)?.permute(&order);
    let [result] = dispatch(&[a, b], |backend, arrays| {
        Ok([Array::new(backend.matmul(arrays[0], arrays[1], layout)?, a.dtype(), layout.clone())])
    })?;
    // Each gradient gets its operand's memory order, in which an optimizer will add it.
    let [by_columns_a, by_columns_b] = [a, b].map(|operand| operand.strides()[rank - 2] == 1);
    Record::new("matmul", &result)
        .input(a, [b], move |grad, [b]| product(grad, &b.transpose(-2, -1)?, by_columns_a))
        .input(b, [a], move |grad, [a]| product(&a.transpose(-2, -1)?, grad, by_columns_b))
        .finish()
}
