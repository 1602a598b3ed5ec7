//! Joining tensors along a dimension, and cutting one into pieces.

use std::borrow::Borrow;

use faltung_core::{Array, DType, Layout, PerDim, Result, bail, ensure};

use super::named;
use crate::autograd::Record;
use crate::device::dispatch;
use crate::trace::{self, Op};
use crate::{Create, Tensor};

/// More pieces than this would take gigabytes for their handles alone.
const MAX_PIECES: usize = 1 << 24;

impl Tensor {
    /// The tensors one after the other along `dim`. All their other sizes must agree.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::cat(&[Tensor::new([1, 2])?, Tensor::new([3])?], 0)?, [1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cat(tensors: &[impl Borrow<Tensor>], dim: isize) -> Result<Tensor> {
        named("cat", || cat(&tensors.iter().map(Borrow::borrow).collect::<Vec<_>>(), dim))
    }

    /// Tensors of one shape, along a new dimension at `dim`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::stack(&[Tensor::new([1, 2])?, Tensor::new([3, 4])?], 1)?,
    ///     [[1, 3], [2, 4]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn stack(tensors: &[impl Borrow<Tensor>], dim: isize) -> Result<Tensor> {
        named("stack", || {
            let widened = |tensor: &Tensor| {
                let (first, own) = (tensors[0].borrow().shape(), tensor.shape());
                ensure!(
                    first == own,
                    Shape,
                    "the first tensor has the shape {first:?}, but another has {own:?}"
                );
                tensor.unsqueeze(dim)
            };
            Tensor::cat(
                &tensors.iter().map(Borrow::borrow).map(widened).collect::<Result<Vec<_>>>()?,
                dim,
            )
        })
    }

    /// Views of `size` indices of `dim` each. The last may be shorter.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.split(2, 0)?, [vec![1, 2], vec![3]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn split(&self, size: usize, dim: isize) -> Result<Vec<Tensor>> {
        named("split", || {
            let total = self.shape()[self.existing_dim(dim)?];
            ensure!(
                size > 0 || total == 0,
                Argument,
                "the size of a piece must be positive, but it is 0"
            );
            self.split_evenly(size, total.div_ceil(size.max(1)).max(1), dim)
        })
    }

    /// At most `chunks` views along `dim`, all as long but the last.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.chunk(2, 0)?, [vec![1, 2], vec![3]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn chunk(&self, chunks: usize, dim: isize) -> Result<Vec<Tensor>> {
        named("chunk", || {
            ensure!(chunks > 0, Argument, "the number of chunks must be positive, but it is 0");
            match self.shape()[self.existing_dim(dim)?] {
                0 => self.split_evenly(0, chunks, dim),
                total => self.split(total.div_ceil(chunks), dim),
            }
        })
    }

    /// A view of each index of `dim`, without that dimension.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.unbind(1)?, [[1, 3], [2, 4]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn unbind(&self, dim: isize) -> Result<Vec<Tensor>> {
        named("unbind", || {
            self.split_evenly(1, self.shape()[self.existing_dim(dim)?], dim)?
                .iter()
                .map(|piece| piece.squeeze(dim))
                .collect()
        })
    }

    fn split_evenly(&self, size: usize, count: usize, dim: isize) -> Result<Vec<Tensor>> {
        ensure!(count <= MAX_PIECES, Argument, "it gives at most {MAX_PIECES} pieces, not {count}");
        if trace::is_traced(self) {
            // Slices keep the size of a piece as it was given, even where this batch is smaller.
            return (0..count)
                .map(|piece| self.slice(dim, piece * size..(piece + 1) * size))
                .collect();
        }
        let total = self.size(dim)?;
        self.split_sizes(
            Vec::from_iter((0..count).map(|piece| size.min(total - piece * size))),
            dim,
        )
    }

    /// Views of these sizes along `dim`, which must add up to its size.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.split_sizes([1, 2], 0)?, [vec![1], vec![2, 3]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn split_sizes(&self, sizes: impl AsRef<[usize]>, dim: isize) -> Result<Vec<Tensor>> {
        named("split", || {
            let (sizes, dim) = (sizes.as_ref(), self.existing_dim(dim)?);
            let total = self.shape()[dim];
            let fits =
                sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size)) == Some(total);
            ensure!(fits, Shape, "the sizes {sizes:?} do not add up to {total}");
            let mut start = 0;
            if trace::is_traced(self) {
                let piece = |&len: &usize| {
                    start += len;
                    self.narrow(dim as isize, start - len, len)
                };
                return sizes.iter().map(piece).collect();
            }
            let view = |&len: &usize| {
                start += len;
                self.with_layout(self.layout().slice(dim, start - len, len, 1))
            };
            let (pieces, sizes): (Vec<Tensor>, _) =
                (sizes.iter().map(view).collect(), sizes.to_vec());
            let record = Record::with_outputs("split", &pieces).inputs(&[self], &[], move |ctx| {
                let some = ctx.gradients.iter().flatten().next().expect("one gradient is given");
                let zeros = |size: usize| {
                    Tensor::zeros_with([], Create::like(some))?
                        .expanded(&some.shape_with(dim, size))
                };
                let all = ctx
                    .gradients
                    .iter()
                    .zip(&sizes)
                    .map(|(grad, &size)| grad.clone().map_or_else(|| zeros(size), Ok));
                Ok([Some(Tensor::cat(&all.collect::<Result<Vec<_>>>()?, dim as isize)?)]
                    .into_iter()
                    .collect())
            });
            Ok(record.finish_all().collect())
        })
    }
}

fn cat(all: &[&Tensor], dim: isize) -> Result<Tensor> {
    let Some(dtype) = all.iter().map(|tensor| tensor.dtype()).reduce(DType::promote) else {
        bail!(Argument, "it needs at least one tensor");
    };
    // As in PyTorch, a tensor of the shape `[0]` is skipped, whatever shape the others have.
    let (mut tensors, mut empty): (Vec<&Tensor>, Vec<_>) =
        all.iter().partition(|tensor| tensor.shape() != [0]);
    if tensors.is_empty() {
        tensors.append(&mut empty);
    }
    let (first, dim) = (tensors[0], tensors[0].existing_dim(dim)?);
    for tensor in &tensors {
        let fits =
            tensor.rank() == first.rank() && tensor.shape_with(dim, 0) == first.shape_with(dim, 0);
        ensure!(
            fits,
            Shape,
            "the shapes {:?} and {:?} may differ only on dimension {dim}",
            first.shape(),
            tensor.shape()
        );
    }
    if trace::any(tensors.iter().copied()) {
        let join = |x: &[Tensor]| Tensor::cat(x, dim as isize)?.to_dtype(dtype);
        return trace::record(Op::Concat(dim), &tensors, &join);
    }
    let sizes: PerDim<usize> = tensors.iter().map(|tensor| tensor.shape()[dim]).collect();
    let shape = first.shape_with(dim, sizes.iter().copied().fold(0, usize::saturating_add));
    let layout = &match tensors.iter().any(|tensor| tensor.layout().has_channels_last()) {
        true => Layout::channels_last(&shape)?,
        false => Layout::contiguous(&shape)?,
    };
    let [result] = dispatch(&tensors, |backend, arrays| {
        Ok([Array::new(backend.concat(arrays, dim, dtype, layout)?, dtype, layout.clone())])
    })?;
    let record = Record::new("cat", &result).inputs(&tensors, &[], move |ctx| {
        Ok(ctx.gradient().split_sizes(&sizes, dim as isize)?.into_iter().map(Some).collect())
    });
    let nothing = |grad: &Tensor, []: &[Tensor; 0]| Tensor::zeros_with([0], Create::like(grad));
    empty.into_iter().fold(record, |record, vector| record.input(vector, [], nothing)).finish()
}
