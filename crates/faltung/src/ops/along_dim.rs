//! Operations along one dimension. Their kernels see the tensor as `[outer, length, inner]`. A
//! *line* is the `length` elements at one outer and inner index.

use faltung_core::{Array, Fused, Layout, Line, PerDim, Result};

use crate::Tensor;
use crate::arguments::resolve_dim;
use crate::device::{dispatch, dispatch_without_fallback};

impl Tensor {
    /// The dimensions from the outermost in memory to the innermost, as a dense copy would have
    /// them.
    pub(super) fn memory_order(&self) -> Result<PerDim<usize>> {
        Ok(self.layout().dense_like(self.shape())?.order())
    }

    /// Runs `op` on this tensor as `[outer, length, inner]`, with `dim` in the middle and the
    /// memory order kept. The result gets the other dimensions back, and `dim` may have another
    /// length.
    pub(super) fn along(
        &self,
        dim: isize,
        op: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let dim = resolve_dim(dim, self.rank())?;
        if self.rank() == 0 {
            return op(&self.reshaped(&[1, 1, 1])?)?.reshaped(&[]);
        }
        let order = self.memory_order()?;
        let mut shape: PerDim<usize> = order.iter().map(|&dim| self.shape()[dim]).collect();
        let place =
            order.iter().position(|&other| other == dim).expect("an order has every dimension");
        let sizes =
            [shape[..place].iter().product(), shape[place], shape[place + 1..].iter().product()];
        let result = op(&self.permuted(&order)?.reshaped(&sizes)?)?;
        shape[place] = result.shape()[1];
        result.reshaped(&shape)?.permuted(&inverse(&order))
    }
}

/// The permutation that undoes `order`.
pub(super) fn inverse(order: &[usize]) -> PerDim<usize> {
    let mut inverse = PerDim::from_slice(order);
    order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}

/// Runs the kernel `op` on `[outer, length, inner]`, and returns `[outer, len, inner]`, untracked.
pub(super) fn map_lines(op: Line, lines: &Tensor, len: usize) -> Result<Tensor> {
    let layout = &Layout::contiguous(&[lines.shape()[0], len, lines.shape()[2]])?;
    let [result] = dispatch(&[lines], |backend, arrays| {
        Ok([Array::new(
            backend.along(op, arrays[0], layout)?,
            op.result_dtype(lines.dtype()),
            layout.clone(),
        )])
    })?;
    Ok(result)
}

/// The untracked results of `op` in these shapes, or `None` if the device lacks it.
pub(super) fn fused<const N: usize>(
    op: Fused,
    inputs: &[&Tensor],
    shapes: [&[usize]; N],
) -> Result<Option<[Tensor; N]>> {
    let layouts =
        shapes.iter().map(|shape| Layout::contiguous(shape)).collect::<Result<Vec<_>>>()?;
    dispatch_without_fallback(inputs, |backend, arrays| {
        let mut buffers = backend.fused(op, arrays, &layouts)?.into_iter();
        let mut buffer = || buffers.next().expect("a kernel returns a buffer for each output");
        Ok(std::array::from_fn(|index| {
            Array::new(buffer(), inputs[0].dtype(), layouts[index].clone())
        }))
    })
}
