//! Reading and adding at the positions that a tensor of indices gives.

use faltung_core::{Array, DType, Layout, PerDim, Result, ensure};

use super::named;
use crate::Tensor;
use crate::arguments::resolve_dim;
use crate::autograd::Record;
use crate::device::dispatch;

impl Tensor {
    /// The slices along `dim` that the vector `index` names, in its order.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([[1, 2], [3, 4]])?;
    /// assert_eq!(x.index_select(0, &Tensor::new([1, 1, 0])?)?, [[3, 4], [3, 4], [1, 2]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn index_select(&self, dim: isize, index: &Tensor) -> Result<Tensor> {
        named("index_select", || {
            let dim = resolve_dim(dim, self.rank())?;
            ensure!(
                index.rank() <= 1,
                Shape,
                "the index must be a vector, but its shape is {:?}",
                index.shape()
            );
            if self.rank() == 0 {
                return self.unsqueeze(0)?.index_select(0, index)?.reshaped(&[]);
            }
            gather(self, dim, &spread_along(index, dim, self.shape())?)
        })
    }
}

/// The vector `index` along `dim`, repeated to the sizes that `shape` has on the other dimensions.
fn spread_along(index: &Tensor, dim: usize, shape: &[usize]) -> Result<Tensor> {
    let (mut column, mut full) = (PerDim::from_elem(1, shape.len()), PerDim::from_slice(shape));
    (column[dim], full[dim]) = (index.numel(), index.numel());
    index.reshaped(&column)?.expanded(&full)
}

pub(super) fn check_indices(role: &str, index: &Tensor) -> Result<()> {
    let dtype = index.dtype();
    ensure!(
        matches!(dtype, DType::I32 | DType::I64),
        DType,
        "the {role} must be i64 or i32, but it is {dtype}"
    );
    Ok(())
}

/// A layout of `shape` in the memory order of `index`, unless that only repeats a vector.
fn layout_like(index: &Tensor, values: &Tensor, shape: &[usize]) -> Result<Layout> {
    if index.layout().is_broadcast() { values } else { index }.layout().dense_like(shape)
}

/// `result[.., i, ..] = input[.., index[.., i, ..], ..]`, where all other sizes agree.
pub(super) fn gather(input: &Tensor, dim: usize, index: &Tensor) -> Result<Tensor> {
    check_indices("index", index)?;
    let (layout, size) = (&layout_like(index, input, index.shape())?, input.shape()[dim]);
    let [result] = dispatch(&[input, index], |backend, arrays| {
        Ok([Array::new(
            backend.gather(arrays[0], dim, arrays[1], layout)?,
            input.dtype(),
            layout.clone(),
        )])
    })?;
    Record::new("gather", &result)
        .input(input, [index], move |grad, [index]| scatter_sum(grad, dim, index, size))
        .finish()
}

/// The adjoint of [`gather`] from `size` entries along `dim`.
pub(super) fn scatter_sum(
    source: &Tensor,
    dim: usize,
    index: &Tensor,
    size: usize,
) -> Result<Tensor> {
    check_indices("index", index)?;
    let mut shape = PerDim::from_slice(source.shape());
    shape[dim] = size;
    let layout = &layout_like(index, source, &shape)?;
    let [result] = dispatch(&[source, index], |backend, arrays| {
        Ok([Array::new(
            backend.scatter_sum(arrays[0], dim, arrays[1], layout)?,
            source.dtype(),
            layout.clone(),
        )])
    })?;
    Record::new("scatter_sum", &result)
        .input(source, [index], move |grad, [index]| gather(grad, dim, index))
        .finish()
}
