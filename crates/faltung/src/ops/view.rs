//! Other shapes for the same memory.

use faltung_core::{Layout, Map, PerDim, Result, bail, ensure};

use super::elementwise::map_into;
use super::named;
use crate::arguments::resolve_dim;
use crate::autograd::Record;
use crate::trace::{self, Op};
use crate::{Dims, Sizes, Tensor};

impl Tensor {
    /// The elements, in row-major order, in another shape. One size may be -1, for what is left.
    /// This copies only if no view can have that shape.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2, 3, 4])?.reshape([-1, 2])?, [[1, 2], [3, 4]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reshape(&self, shape: impl Into<Sizes>) -> Result<Tensor> {
        named("reshape", || self.reshaped(&infer_size(&shape.into().0, self.shape())?))
    }

    pub(super) fn reshaped(&self, shape: &[usize]) -> Result<Tensor> {
        if trace::is_traced(self) {
            return trace::record(Op::Reshape, &[self], &|x| x[0].reshaped(shape));
        }
        if shape == self.shape() && !self.is_tracked() {
            return Ok(self.clone());
        }
        let result = match self.layout().reshape(shape)? {
            Some(layout) => self.with_layout(layout),
            None => {
                let copy =
                    map_into(Map::Copy, &[self], self.dtype(), &Layout::contiguous(self.shape())?)?;
                copy.with_layout(Layout::contiguous(shape)?)
            }
        };
        let before = PerDim::from_slice(self.shape());
        Record::new("reshape", &result)
            .input(self, [], move |grad, []| grad.reshaped(&before))
            .finish()
    }

    /// The dimensions from `first` to `last`, both included, as one.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::zeros([2, 3, 4])?.flatten(1, -1)?.shape(), [2, 12]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn flatten(&self, first: isize, last: isize) -> Result<Tensor> {
        named("flatten", || {
            let (start, end) = (resolve_dim(first, self.rank())?, resolve_dim(last, self.rank())?);
            ensure!(start <= end, Argument, "dimension {first} comes after dimension {last}");
            if start == end && self.rank() > 0 {
                return Ok(self.clone());
            }
            let mut shape = PerDim::from_slice(self.shape());
            let size = shape.drain(start..self.rank().min(end + 1)).product();
            shape.insert(start, size);
            self.reshaped(&shape)
        })
    }

    /// The view without those of `dims` that have size 1.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::zeros([1, 3, 1])?.squeeze(..)?.shape(), [3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn squeeze(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        named("squeeze", || {
            let sizes = self.shape().iter().zip(dims.into().mask(self.rank())?);
            let kept = sizes.filter(|&(&size, chosen)| !chosen || size != 1).map(|(&size, _)| size);
            self.reshaped(&kept.collect::<PerDim<_>>())
        })
    }

    /// The view with a new dimension of size 1 at `dim`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2])?.unsqueeze(-1)?, [[1], [2]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn unsqueeze(&self, dim: isize) -> Result<Tensor> {
        named("unsqueeze", || {
            let mut shape = PerDim::from_slice(self.shape());
            shape.insert(resolve_dim(dim, self.rank() + 1)?, 1);
            self.reshaped(&shape)
        })
    }

    /// The view that repeats dimensions of size 1, and new leading ones, to fill `shape`. A size of
    /// -1 stays as it is.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 2])?.expand([2, -1])?, [[1, 2], [1, 2]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn expand(&self, shape: impl Into<Sizes>) -> Result<Tensor> {
        named("expand", || {
            let Sizes(sizes) = shape.into();
            let own = |dim: usize| self.shape().get((dim + self.rank()).checked_sub(sizes.len())?);
            let size = |dim: usize| match (usize::try_from(sizes[dim]), own(dim)) {
                (Ok(size), _) => Ok(size),
                (_, Some(&size)) if sizes[dim] == -1 => Ok(size),
                _ => bail!(Shape, "the shape {:?} cannot be expanded to {sizes:?}", self.shape()),
            };
            self.expanded(&(0..sizes.len()).map(size).collect::<Result<PerDim<_>>>()?)
        })
    }

    pub(super) fn expanded(&self, shape: &[usize]) -> Result<Tensor> {
        if trace::is_traced(self) {
            return trace::record(Op::Expand, &[self], &|x| x[0].expanded(shape));
        }
        if shape == self.shape() && !self.is_tracked() {
            return Ok(self.clone());
        }
        Record::new("expand", &self.with_layout(self.layout().expand(shape)?))
            .input(self, [], |grad, []| Ok(grad.clone()))
            .finish()
    }

    /// The view whose dimension `i` is dimension `dims[i]` of this tensor.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::zeros([2, 3, 4])?.permute([2, 0, 1])?.shape(), [4, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn permute(&self, dims: impl AsRef<[isize]>) -> Result<Tensor> {
        let (dims, rank) = (dims.as_ref(), self.rank());
        named("permute", || {
            let order =
                dims.iter().map(|&dim| resolve_dim(dim, rank)).collect::<Result<PerDim<_>>>()?;
            let complete = order.len() == rank && (0..rank).all(|dim| order.contains(&dim));
            ensure!(
                complete,
                Argument,
                "{dims:?} must name each dimension of {:?} once",
                self.shape()
            );
            self.permuted(&order)
        })
    }

    pub(super) fn permuted(&self, order: &[usize]) -> Result<Tensor> {
        if trace::is_traced(self) {
            return trace::record(Op::Permute(order.into()), &[self], &|x| x[0].permuted(order));
        }
        let inverse = super::along_dim::inverse(order);
        Record::new("permute", &self.with_layout(self.layout().permute(order)))
            .input(self, [], move |grad, []| grad.permuted(&inverse))
            .finish()
    }

    /// The view with two dimensions swapped.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.transpose(0, 1)?, [[1, 3], [2, 4]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn transpose(&self, dim0: isize, dim1: isize) -> Result<Tensor> {
        named("transpose", || {
            let (a, b) = (resolve_dim(dim0, self.rank())?, resolve_dim(dim1, self.rank())?);
            let mut order: PerDim<usize> = (0..self.rank()).collect();
            if a != b {
                order.swap(a, b);
            }
            self.permuted(&order)
        })
    }
}

/// `sizes` with its -1 replaced by what gives it as many elements as `old`.
fn infer_size(sizes: &[i128], old: &[usize]) -> Result<PerDim<usize>> {
    let open = sizes.iter().position(|&size| size == -1);
    let known = |dim: usize| match usize::try_from(sizes[dim]) {
        _ if open == Some(dim) => Ok(1),
        Ok(size) => Ok(size),
        Err(_) => bail!(Shape, "the shape {sizes:?} may have one -1, and no other negative size"),
    };
    let mut shape = (0..sizes.len()).map(known).collect::<Result<PerDim<_>>>()?;
    if let Some(dim) = open {
        let (total, rest) = (old.iter().product::<usize>(), Layout::contiguous(&shape)?.numel());
        let fits = rest > 0 && total.is_multiple_of(rest);
        ensure!(
            fits,
            Shape,
            "no one size for the -1 in {sizes:?} gives the {total} elements of {old:?}"
        );
        shape[dim] = total / rest;
    }
    Ok(shape)
}
