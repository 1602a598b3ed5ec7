//! What all elementwise operations share: the result's dtype, shape and memory order.

use faltung_core::{Array, DType, Layout, Map, PerDim, Result, broadcast_shapes};

use crate::device::{dispatch, dispatch_without_fallback};
use crate::trace::{self, Op};
use crate::{Tensor, is_grad_enabled};

/// The dtype that operands are combined in, as `torch.result_type`. Tensors with dimensions decide
/// it. Tensors without dimensions, and after them plain numbers, count only if they are of a higher
/// [`kind`].
#[inline]
pub(super) fn promoted(operands: &[&Tensor]) -> DType {
    let first = operands[0].dtype();
    if operands.iter().all(|operand| operand.dtype() == first && !operand.is_number()) {
        return first;
    }
    let mut classes: [Option<DType>; 3] = [None; 3];
    for operand in operands {
        let (class, dtype) = match operand.dtype() {
            dtype if !operand.is_number() => (usize::from(operand.rank() == 0), dtype),
            dtype => (2, [DType::Bool, DType::I64, DType::F32][kind(dtype)]),
        };
        classes[class] = Some(classes[class].map_or(dtype, |other| other.promote(dtype)));
    }
    let stronger = |dtype, weaker| if kind(weaker) > kind(dtype) { weaker } else { dtype };
    classes.into_iter().flatten().reduce(stronger).unwrap_or(first)
}

/// 0 for `bool`, 1 for integers and 2 for floats.
pub(super) fn kind(dtype: DType) -> usize {
    usize::from(dtype != DType::Bool) + usize::from(dtype.is_float())
}

/// The dtype of an operation that gives floats.
#[inline]
pub(super) fn as_float(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::F32 }
}

/// `op` of the broadcast operands in their common dtype, untracked.
#[inline]
pub(super) fn map(op: Map, operands: &[&Tensor]) -> Result<Tensor> {
    map_as(op, operands, promoted(operands))
}

/// [`map`] in a given dtype.
pub(super) fn map_as(op: Map, operands: &[&Tensor], dtype: DType) -> Result<Tensor> {
    map_into(op, operands, dtype, &result_layout(operands)?)
}

/// [`map_as`] with the result in a given layout.
pub(super) fn map_into(
    op: Map,
    operands: &[&Tensor],
    dtype: DType,
    layout: &Layout,
) -> Result<Tensor> {
    if trace::any(operands.iter().copied()) {
        let compute = |x: &[Tensor]| map_into(op, &Vec::from_iter(x), dtype, layout);
        return match (op, operands) {
            (Map::Copy, [.., last]) => {
                trace::record(Op::Expand, &[&last.to_dtype(dtype)?], &compute)
            }
            _ => trace::record(Op::Map(op, dtype), operands, &compute),
        };
    }
    let [result] = dispatch(operands, |backend, arrays| {
        Ok([Array::new(
            backend.map(op, arrays, dtype, layout)?,
            op.result_dtype(dtype),
            layout.clone(),
        )])
    })?;
    Ok(result)
}

/// Runs the fused kernel `op`. If gradients are being recorded, or the device lacks the kernel, it
/// runs `definition` instead, which gives the same from differentiable operations.
pub(super) fn fused_or(
    op: Map,
    operands: &[&Tensor],
    definition: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    if is_grad_enabled() {
        return definition();
    }
    try_map(op, operands)?.map_or_else(definition, Ok)
}

/// [`map`], or `None` if the device lacks the kernel.
pub(super) fn try_map(op: Map, operands: &[&Tensor]) -> Result<Option<Tensor>> {
    let (dtype, layout) = (promoted(operands), &result_layout(operands)?);
    let result = dispatch_without_fallback(operands, |backend, arrays| {
        Ok([Array::new(backend.map(op, arrays, dtype, layout)?, dtype, layout.clone())])
    })?;
    Ok(result.map(|[result]| result))
}

/// Like [`fused_or`] on `first` and `others`, but overwrites `first` if its memory is not shared
/// and it has the layout and dtype of `like`.
pub(super) fn fused_into(
    op: Map,
    mut first: Tensor,
    like: &Tensor,
    others: &[&Tensor],
    definition: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let fits = first.layout().lies_as(like.layout()) && first.dtype() == like.dtype();
    if fits && !is_grad_enabled() && first.try_update_view(op, others, Layout::clone)? {
        return Ok(first);
    }
    fused_or(op, &[&[&first], others].concat(), || definition(&first))
}

/// The result's layout: the broadcast shape, in the memory order of an operand that is not
/// broadcast. A channels-last operand is preferred, so that a network stays channels-last once it
/// is.
#[inline]
fn result_layout(operands: &[&Tensor]) -> Result<Layout> {
    let first = operands[0].layout();
    let is_alike = |other: &&Tensor| other.rank() == 0 || other.layout() == first;
    if first.offset() == 0
        && first.is_contiguous()
        && first.numel() > 0
        && operands[1..].iter().all(is_alike)
    {
        return Ok(first.clone());
    }
    let mut shape = PerDim::from_slice(operands[0].shape());
    for operand in &operands[1..] {
        if operand.rank() > 0 && *operand.shape() != *shape {
            shape = broadcast_shapes(&shape, operand.shape())?;
        }
    }
    let full = operands.iter().map(|operand| operand.layout());
    let mut full = full.filter(|layout| *layout.shape() == *shape && !layout.is_broadcast());
    match full.clone().find(|layout| layout.has_channels_last()).or_else(|| full.next()) {
        Some(layout) => layout.dense_like(&shape),
        None => Layout::contiguous(&shape),
    }
}
