//! Sorting and selection. NaN counts as largest, and of equal elements the earlier comes first.

use faltung_core::{Line, Result, ensure};

use super::along_dim::map_lines;
use super::named;
use crate::trace::{self, Op};
use crate::{Dims, Tensor, keep};

impl Tensor {
    /// The largest element along one dimension, and its index, which alone gets the gradient.
    ///
    /// ```
    /// # use faltung::*;
    /// let (values, indices) = Tensor::new([[1, 5], [4, 3]])?.max_with_indices(1)?;
    /// assert!(values == [5, 4] && indices == [1, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn max_with_indices(&self, dim: impl Into<Dims>) -> Result<(Tensor, Tensor)> {
        named("max", || self.values_and_indices(dim.into(), |dim| self.argmax(dim)))
    }

    /// The smallest element along one dimension, and its index, which alone gets the gradient.
    ///
    /// ```
    /// # use faltung::*;
    /// let (values, indices) = Tensor::new([[1, 5], [4, 3]])?.min_with_indices(keep(0))?;
    /// assert!(values == [[1, 3]] && indices == [[0, 1]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn min_with_indices(&self, dim: impl Into<Dims>) -> Result<(Tensor, Tensor)> {
        named("min", || self.values_and_indices(dim.into(), |dim| self.argmin(dim)))
    }

    fn values_and_indices(
        &self,
        dims: Dims,
        search: impl Fn(Dims) -> Result<Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        let dim = dims.only()?;
        let indices = search(keep(dim))?;
        let values = self.gather(dim, &indices)?;
        if dims.keep {
            Ok((values, indices))
        } else {
            Ok((values.squeeze(dim)?, indices.squeeze(dim)?))
        }
    }

    /// The elements in order along `dim`, and the indices that they came from. The sort is stable.
    ///
    /// ```
    /// # use faltung::*;
    /// let (values, indices) = Tensor::new([3, 1, 2])?.sort(0, false)?;
    /// assert!(values == [1, 2, 3] && indices == [1, 2, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn sort(&self, dim: isize, descending: bool) -> Result<(Tensor, Tensor)> {
        named("sort", || self.topk(self.size(dim)?, dim, descending))
    }

    /// The indices of [`sort`](Tensor::sort).
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([3, 1, 2])?.argsort(0, true)?, [0, 2, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn argsort(&self, dim: isize, descending: bool) -> Result<Tensor> {
        named("argsort", || self.selection(self.size(dim)?, dim, descending, true))
    }

    /// The `k` largest or smallest elements along `dim` in order, and their indices.
    ///
    /// ```
    /// # use faltung::*;
    /// let (values, indices) = Tensor::new([3, 1, 5])?.topk(2, 0, true)?;
    /// assert!(values == [5, 3] && indices == [2, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn topk(&self, k: usize, dim: isize, largest: bool) -> Result<(Tensor, Tensor)> {
        named("topk", || {
            let indices = self.selection(k, dim, largest, true)?;
            Ok((self.gather(dim, &indices)?, indices))
        })
    }

    /// The `k` largest elements along `dim` in their own order, in time linear in the length.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([3, 1, 5])?.kmax_pool(2, 0)?, [3, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn kmax_pool(&self, k: usize, dim: isize) -> Result<Tensor> {
        named("kmax_pool", || {
            ensure!(k > 0, Argument, "k must be positive, but it is 0");
            self.gather(dim, &self.selection(k, dim, true, false)?)
        })
    }

    fn selection(&self, k: usize, dim: isize, largest: bool, sorted: bool) -> Result<Tensor> {
        let size = self.size(dim)?;
        ensure!(k <= size, Argument, "k is {k}, but dimension {dim} has only {size} elements");
        if trace::is_traced(self) {
            let select = |x: &Tensor| x.selection(k, dim, largest, true);
            let indices = self.traced_along(dim, |dim| Op::TopK { dim, largest }, &select)?;
            return if sorted { Ok(indices) } else { Ok(indices.sort(dim, false)?.0) };
        }
        self.detach().along(dim, |lines| {
            map_lines(Line::Select { largest, sorted }, lines, if self.rank() == 0 { 1 } else { k })
        })
    }
}
