//! Reading and adding at the positions that a tensor of indices gives.

use faltung_core::{Array, DType, Layout, PerDim, Result, ensure};

use super::named;
use crate::arguments::resolve_dim;
use crate::autograd::Record;
use crate::device::dispatch;
use crate::trace::{self, Op};
use crate::{Create, Tensor};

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
            if trace::any([self, index]) {
                let select = |x: &[Tensor]| x[0].index_select(dim as isize, &x[1]);
                return trace::record(
                    Op::IndexSelect(dim),
                    &[self, &index.at_least_1d()?],
                    &select,
                );
            }
            gather(self, dim, &expand_along(index, dim, self.shape())?)
        })
    }

    /// `result[.., i, ..] = self[.., index[.., i, ..], ..]` along `dim`. The index has as many
    /// dimensions, and is no larger on the others.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([[1, 2], [3, 4]])?.gather(1, &Tensor::new([[1], [0]])?)?,
    ///     [[2], [3]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn gather(&self, dim: isize, index: &Tensor) -> Result<Tensor> {
        named("gather", || {
            let dim = resolve_dim(dim, self.rank())?;
            gather(&self.narrow_to(index, Some(dim), "input")?, dim, &index.at_least_1d()?)?
                .reshaped(index.shape())
        })
    }

    /// This tensor with each `source[.., i, ..]` added at `index[.., i, ..]` along `dim`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([0, 0])?.scatter_add(0, &Tensor::new([1, 1])?, &Tensor::new([3, 4])?)?,
    ///     [0, 7]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scatter_add(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        named("scatter_add", || {
            let (dim, own, theirs) = (resolve_dim(dim, self.rank())?, self.dtype(), source.dtype());
            ensure!(own == theirs, DType, "the input is {own}, but the source is {theirs}");
            let (whole, part) =
                (self.at_least_1d()?, self.detach().narrow_to(index, Some(dim), "input")?);
            let mut sums = scatter_sum(
                &source.narrow_to(index, None, "source")?,
                dim,
                &index.at_least_1d()?,
                whole.shape()[dim],
            )?;
            if part.shape() != whole.shape() {
                sums = sums.pad(Vec::from_iter(
                    (0..whole.rank())
                        .rev()
                        .flat_map(|dim| [0, (whole.shape()[dim] - part.shape()[dim]) as isize]),
                ))?;
            }
            self.add(sums.reshaped(self.shape())?)
        })
    }

    /// This tensor with each slice of `source` along `dim` added to the slice that the vector
    /// `index` names.
    ///
    /// ```
    /// # use faltung::*;
    /// let (index, source) = (Tensor::new([1, 1])?, Tensor::new([[1, 2], [10, 20]])?);
    /// assert_eq!(
    ///     Tensor::new([[0, 0], [0, 0]])?.index_add(0, &index, &source)?,
    ///     [[0, 0], [11, 22]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn index_add(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        named("index_add", || {
            let (at, terms) = (resolve_dim(dim, self.rank())?, source.at_least_1d()?);
            ensure!(
                index.rank() <= 1,
                Shape,
                "the index must be a vector, but its shape is {:?}",
                index.shape()
            );
            let (shape, own) = (self.at_least_1d()?.shape_with(at, index.numel()), source.shape());
            ensure!(
                *terms.shape() == *shape,
                Shape,
                "the source must have the shape {shape:?}, but has {own:?}"
            );
            self.scatter_add(dim, &expand_along(index, at, &shape)?, &terms)
        })
    }

    /// The indices of the elements that are not zero, as `[count, dimensions]`, in row-major order.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[0, 5], [6, 0]])?.nonzero()?, [[0, 1], [1, 0]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn nonzero(&self) -> Result<Tensor> {
        named("nonzero", || {
            let flags = self.to_vec::<bool>()?;
            let (count, rank) = (flags.iter().filter(|&&flag| flag).count(), self.rank());
            let Some((&width, outer)) = self.shape().split_last().filter(|_| count > 0) else {
                return Tensor::zeros_with([count, rank], Create::like(self).dtype(DType::I64));
            };
            // Each column is written and then kept or not, so there is no branch to mispredict.
            let mut indices = crate::headroom::zeroed_vec::<i64>((count + 1).saturating_mul(rank))?;
            let mut end = 0;
            for (mut row, flags) in flags.chunks(width).enumerate() {
                let start = end;
                for (column, &flag) in (0..).zip(flags) {
                    indices[end + outer.len()] = column;
                    end += usize::from(flag) * rank;
                }
                for (dim, &size) in outer.iter().enumerate().rev().filter(|_| end > start) {
                    let index = (row % size) as i64;
                    indices[start + dim..end].iter_mut().step_by(rank).for_each(|own| *own = index);
                    row /= size;
                }
            }
            Tensor::from_slice(&indices[..end], [count, rank])?.to_device(self.device())
        })
    }

    /// The elements where `mask` holds, as a vector. Both broadcast.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([[1, 2], [3, 4]])?.masked_select(&Tensor::new([false, true])?)?,
    ///     [2, 4]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn masked_select(&self, mask: &Tensor) -> Result<Tensor> {
        named("masked_select", || {
            ensure!(
                mask.dtype() == DType::Bool,
                DType,
                "the mask must be bool, but it is {}",
                mask.dtype()
            );
            let shape = faltung_core::broadcast_shapes(self.shape(), mask.shape())?;
            self.expanded(&shape)?
                .flatten(0, -1)?
                .index_select(0, &mask.expanded(&shape)?.flatten(0, -1)?.nonzero()?.squeeze(1)?)
        })
    }

    /// For each of these labels, a new last dimension of `classes` zeros with a one at the label.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([2, 0])?.one_hot(3)?, [[0, 0, 1], [1, 0, 0]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn one_hot(&self, classes: usize) -> Result<Tensor> {
        named("one_hot", || {
            let dtype = if self.dtype() == DType::U8 { DType::I32 } else { self.dtype() };
            let index = &self.to_dtype(dtype)?.unsqueeze(-1)?;
            scatter_sum(
                &Tensor::ones_with([], Create::like(self).dtype(DType::I64))?
                    .expanded(index.shape())?,
                self.rank(),
                index,
                classes,
            )
        })
    }

    /// A matrix of `len` rows of zeros, with each row `i` of this matrix added to the row `ids[i]`.
    pub(crate) fn scatter_add_rows(&self, ids: &Tensor, len: usize) -> Result<Tensor> {
        scatter_sum(&self.contiguous()?, 0, &expand_along(ids, 0, self.shape())?, len)
    }

    /// Replaces the rows `ids` of this matrix, without gradients, in its own memory if it can.
    pub(crate) fn set_rows(&mut self, ids: &Tensor, rows: &Tensor) -> Result<()> {
        self.write_or_copy(&[&expand_along(ids, 0, rows.shape())?, rows], |target, others| {
            target.try_write(others, |backend, target, others| {
                backend.scatter(target, 0, others[0], others[1])
            })
        })
    }

    pub(super) fn at_least_1d(&self) -> Result<Tensor> {
        if self.rank() == 0 { self.unsqueeze(0) } else { Ok(self.clone()) }
    }

    /// Narrows each dimension other than `except` to the size that `index` has there. Errors call
    /// this tensor `role`.
    pub(super) fn narrow_to(
        &self,
        index: &Tensor,
        except: Option<usize>,
        role: &str,
    ) -> Result<Tensor> {
        let (mut corner, sizes) = (self.at_least_1d()?, index.at_least_1d()?);
        let others = || (0..sizes.rank()).filter(|&dim| Some(dim) != except);
        let fits = sizes.rank() == corner.rank()
            && others().all(|dim| sizes.shape()[dim] <= corner.shape()[dim]);
        ensure!(
            fits,
            Shape,
            "an index of the shape {:?} does not fit the {role} {:?}",
            index.shape(),
            self.shape()
        );
        for dim in
            others().filter(|&dim| sizes.shape()[dim] < self.shape().get(dim).copied().unwrap_or(1))
        {
            corner = corner.narrow(dim as isize, 0, sizes.shape()[dim])?;
        }
        Ok(corner)
    }
}

/// The vector `index` along `dim`, repeated to the sizes that `shape` has on the other dimensions.
pub(super) fn expand_along(index: &Tensor, dim: usize, shape: &[usize]) -> Result<Tensor> {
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

/// The layout for a result of `shape`. It has the memory order of `index`, or that of `values` if
/// `index` is row-major or broadcast.
fn layout_like(index: &Tensor, values: &Tensor, shape: &[usize]) -> Result<Layout> {
    if index.layout().is_broadcast() || index.layout().is_contiguous() { values } else { index }
        .layout()
        .dense_like(shape)
}

/// `result[.., i, ..] = input[.., index[.., i, ..], ..]`, where all other sizes agree.
pub(super) fn gather(input: &Tensor, dim: usize, index: &Tensor) -> Result<Tensor> {
    check_indices("index", index)?;
    if trace::any([input, index]) {
        return trace::record(Op::Gather(dim), &[input, index], &|x| gather(&x[0], dim, &x[1]));
    }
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

/// The adjoint of [`gather`]: scatter-adds `source` into zeros that have `size` entries along
/// `dim`.
pub(super) fn scatter_sum(
    source: &Tensor,
    dim: usize,
    index: &Tensor,
    size: usize,
) -> Result<Tensor> {
    check_indices("index", index)?;
    let mut shape = PerDim::from_slice(source.shape());
    shape[dim] = size;
    if trace::any([source, index]) {
        let zeros = Tensor::zeros_with([], Create::like(source))?.expanded(&shape)?;
        let sum = |x: &[Tensor]| scatter_sum(&x[2], dim, &x[1], size);
        return trace::record(Op::Scatter { dim, sums: true }, &[&zeros, index, source], &sum);
    }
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
