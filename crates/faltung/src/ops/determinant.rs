//! The determinant, by Gaussian elimination on all matrices of a batch at once.

use faltung_core::{Result, ensure};

use super::{named, same_floats};
use crate::{Tensor, keep};

impl Tensor {
    /// The determinant of each square matrix in the last two dimensions. It takes a few operations
    /// for each row, and so suits small matrices.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1., 2.], [3., 4.]])?.det()?, -2.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn det(&self) -> Result<Tensor> {
        named("det", || {
            same_floats([("input", self)])?;
            let shape = self.shape();
            ensure!(
                matches!(shape, [.., rows, columns] if rows == columns),
                Shape,
                "the input must hold square matrices, but its shape is {shape:?}"
            );
            let (batch, size) = (&shape[..shape.len() - 2], shape[shape.len() - 1]);
            if self.numel() == 0 {
                return self.sum([-2, -1])?.add(1);
            }
            let mut rest = self.widened()?.reshaped(&[batch.iter().product(), size, size])?;
            let mut product = Tensor::from(1);
            for size in (2..=size).rev() {
                // The pivot is the largest of all elements. So one before the last is zero only if
                // the gradient is too, and the gradient is right for singular matrices.
                let place = rest.detach().abs()?.flatten(1, 2)?.argmax(keep(1))?.unsqueeze(2)?;
                let (row, column) = (place.div_floor(size as i64)?, place.remainder(size as i64)?);
                let swapped = swap_with_first(&swap_with_first(&rest, 1, &row)?, 2, &column)?;
                let (top, below) = (swapped.slice(1, ..1)?, swapped.slice(1, 1..)?);
                let pivot = &top.slice(2, ..1)?;
                let ratios = below.slice(2, ..1)?.div(pivot.masked_fill(&pivot.eq(0)?, 1)?)?;
                rest = below.slice(2, 1..)?.sub(ratios.mul(top.slice(2, 1..)?)?)?;
                let is_even = row.eq(0)?.eq(column.eq(0)?)?;
                product = pivot.where_or(&is_even, pivot.neg()?)?.mul(product)?;
            }
            rest.mul(product)?.reshaped(batch)?.to_dtype(self.dtype())
        })
    }
}

/// Swaps the first row or column of each matrix with the one that `chosen[batch, 1, 1]` names.
fn swap_with_first(matrices: &Tensor, dim: isize, chosen: &Tensor) -> Result<Tensor> {
    let places = matrices.positions(dim)?.unsqueeze(2 - dim)?;
    let order = chosen.where_or(&places.eq(0)?, places.masked_fill(&places.eq(chosen)?, 0)?)?;
    matrices.gather(dim, &order.expanded(matrices.shape())?)
}
