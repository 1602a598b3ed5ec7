//! Views of part of a dimension, and writing to such a part.

use faltung_core::{Layout, Map, PerDim, Result, ensure};

use super::elementwise::promoted;
use super::named;
use crate::arguments::resolve_dim;
use crate::arguments::{Integer, position};
use crate::autograd::Record;
use crate::trace;
use crate::{Create, Dims, Slice, Tensor, is_grad_enabled};

/// The `len` indices `start`, `start + step`, .. of a dimension.
#[derive(Clone, Copy)]
struct Part {
    dim: usize,
    start: usize,
    len: usize,
    step: isize,
}

impl Part {
    fn new(tensor: &Tensor, dim: isize, slice: Slice) -> Result<Part> {
        let dim = tensor.existing_dim(dim)?;
        let (start, len, step) = slice.resolve(tensor.shape()[dim])?;
        Ok(Part { dim, start, len, step })
    }

    fn of(self, layout: &Layout) -> Layout {
        layout.slice(self.dim, self.start, self.len, self.step)
    }
}

impl Tensor {
    /// The view of a range of `dim`, as Python slices: negative ends count from the back, and those
    /// out of range are clipped.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([0, 1, 2, 3, 4])?;
    /// assert!(x.slice(0, -2..)? == [3, 4] && x.slice(0, step(1.., 2))? == [1, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn slice(&self, dim: isize, range: impl Into<Slice>) -> Result<Tensor> {
        named("slice", || {
            let range = range.into();
            let part = Part::new(self, dim, range)?;
            if trace::is_traced(self) {
                // The range as it was given also holds where a larger batch reaches its end.
                return self.traced_slice(part.dim, range.ends(), range.step(), &|x| x.part(part));
            }
            self.part(part)
        })
    }

    /// The view of `len` indices of `dim` from `start` on, which must all exist.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0, 1, 2, 3])?.narrow(0, 1, 2)?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn narrow(&self, dim: isize, start: impl Integer, len: usize) -> Result<Tensor> {
        let start = position(start);
        named("narrow", || {
            let dim = self.existing_dim(dim)?;
            let size = self.shape()[dim];
            let first =
                if start < 0 { size.checked_add_signed(start) } else { Some(start as usize) };
            let first = first.filter(|&first| first <= size && len <= size - first);
            ensure!(
                first.is_some(),
                Index,
                "{len} indices from {start} on do not fit a size of {size}"
            );
            self.part(Part { dim, start: first.unwrap_or(0), len, step: 1 })
        })
    }

    /// The view of one index of `dim`, without that dimension.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.select(1, -1)?, [2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn select(&self, dim: isize, index: impl Integer) -> Result<Tensor> {
        let index = position(index);
        named("select", || {
            let size = self.shape()[self.existing_dim(dim)?] as isize;
            ensure!(
                (-size..size).contains(&index),
                Index,
                "the index {index} is out of range for a size of {size}"
            );
            self.narrow(dim, index, 1)?.squeeze(dim)
        })
    }

    /// The view of a diagonal of two dimensions, as the last dimension. A positive `offset` picks one
    /// above the main diagonal.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2, 3], [4, 5, 6]])?.diagonal(1, [0, 1])?, [2, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn diagonal(&self, offset: isize, dims: [isize; 2]) -> Result<Tensor> {
        named("diagonal", || {
            let [first, second] = [self.existing_dim(dims[0])?, self.existing_dim(dims[1])?];
            ensure!(first != second, Argument, "the dimensions {dims:?} must differ");
            let others = (0..self.rank()).filter(|&dim| dim != first && dim != second);
            let mut matrices = self.permuted(&PerDim::from_iter(others.chain([first, second])))?;
            if matrices.strides().iter().any(|&stride| stride < 0) {
                matrices = matrices.contiguous()?;
            }
            let corner =
                matrices.slice(-2, offset.min(0).saturating_neg()..)?.slice(-1, offset.max(0)..)?;
            let len = corner.size(-2)?.min(corner.size(-1)?);
            let square = corner.narrow(-2, 0, len)?.narrow(-1, 0, len)?;

            if trace::is_traced(self) {
                return square.flatten(-2, -1)?.slice(-1, crate::step(.., len + 1));
            }
            let last = self.rank() - 1;
            let mut strides =
                PerDim::from_iter(square.strides().iter().map(|own| own.unsigned_abs()));
            strides[last - 1] = strides[last - 1].saturating_add(strides[last]);
            let (shape, start) = (&square.shape()[..last], square.layout().offset());
            let layout = Layout::strided(shape, &strides[..last], start, usize::MAX)?;
            Record::new("diagonal", &square.with_layout(layout))
                .input(&square, [], move |grad, []| {
                    let is_diagonal = Tensor::eye_with(len, len, Create::like(grad))?.ne(0)?;
                    grad.unsqueeze(-1)?.where_or(&is_diagonal, 0)
                })
                .finish()
        })
    }

    /// The elements in reverse order along `dims`, as a view.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.flip(1)?, [[2, 1], [4, 3]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn flip(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        named("flip", || {
            let (dims, mut layout) = (dims.into(), self.layout().clone());
            if trace::is_traced(self) {
                return self.traced_flip(&dims.mask(self.rank())?);
            }
            for (dim, _) in
                dims.mask(self.rank())?.into_iter().enumerate().filter(|&(_, flipped)| flipped)
            {
                layout =
                    layout.slice(dim, self.shape()[dim].saturating_sub(1), self.shape()[dim], -1);
            }
            Record::new("flip", &self.with_layout(layout))
                .input(self, [], move |grad, []| grad.flip(dims.clone()))
                .finish()
        })
    }

    /// This tensor with a [`slice`](Tensor::slice) replaced by `source`, which has the slice's
    /// shape.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([0, 1, 2])?.slice_scatter(&Tensor::new([7, 8])?, 0, 1..)?,
    ///     [0, 7, 8]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn slice_scatter(
        &self,
        source: &Tensor,
        dim: isize,
        range: impl Into<Slice>,
    ) -> Result<Tensor> {
        named("slice_scatter", || {
            let (mut result, part) = (self.clone(), Part::new(self, dim, range.into())?);
            let (own, shape) = (source.shape(), part.of(self.layout()));
            ensure!(
                own == shape.shape(),
                Shape,
                "the slice has the shape {:?}, but the source has {own:?}",
                shape.shape()
            );
            result.write_part(Map::Copy, source, part)?;
            Ok(if is_grad_enabled() { result } else { result.detach() })
        })
    }

    /// Replaces a slice by `source`, which broadcasts to it. If nothing else shares this tensor's
    /// memory, that takes time in proportion to the slice.
    ///
    /// ```
    /// # use faltung::*;
    /// let mut x = Tensor::new([0, 1, 2])?;
    /// x.slice_scatter_(7, 0, 1..)?;
    /// assert_eq!(x, [0, 7, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn slice_scatter_(
        &mut self,
        source: impl Into<Tensor>,
        dim: isize,
        range: impl Into<Slice>,
    ) -> Result<()> {
        named("slice_scatter_", || self.update_part(Map::Copy, &source.into(), dim, range.into()))
    }

    /// Like [`slice_scatter_`](Tensor::slice_scatter_), but adds `source` to the slice.
    ///
    /// ```
    /// # use faltung::*;
    /// let mut x = Tensor::new([0, 1, 2])?;
    /// x.slice_add_(7, 0, 1..)?;
    /// assert_eq!(x, [0, 8, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn slice_add_(
        &mut self,
        source: impl Into<Tensor>,
        dim: isize,
        range: impl Into<Slice>,
    ) -> Result<()> {
        let source = &source.into();
        named("slice_add_", || {
            self.check_can_cast(promoted(&[self, source]))?;
            self.update_part(Map::Add, source, dim, range.into())
        })
    }

    fn update_part(&mut self, op: Map, source: &Tensor, dim: isize, slice: Slice) -> Result<()> {
        self.check_not_leaf()?;
        self.write_part(op, source, Part::new(self, dim, slice)?)
    }

    /// Applies `op`, which copies or adds, to a part of this tensor.
    fn write_part(&mut self, op: Map, source: &Tensor, part: Part) -> Result<()> {
        source.layout().expand(part.of(self.layout()).shape())?;
        if trace::any([&*self, source]) {
            let new = if op == Map::Add { &self.part(part)?.add(source)? } else { source };
            let places = trace::positions(self, new)?;
            *self = self.traced_write(&places.part(part)?, new)?;
            return Ok(());
        }
        // The graph needs only the old value's edge. A clone would share its memory, and force a
        // copy.
        let before = Tensor::from(0).with_edge(self.edge().cloned());
        self.write_or_copy(&[source], |target, source| {
            target.try_update_view(op, source, |layout| part.of(layout))
        })?;
        if is_grad_enabled() && (self.is_tracked() || source.is_tracked()) {
            let output = &self.detach();
            let outside = move |grad: &Tensor, []: &[Tensor; 0]| {
                let mut grad = if is_grad_enabled() { grad.clone() } else { grad.detach() };
                if op == Map::Copy {
                    grad.write_part(op, &0.into(), part)?;
                }
                Ok(grad)
            };
            *self = Record::new("slice_scatter", output)
                .input(&before, [], outside)
                .input(source, [], move |grad, []| grad.part(part))
                .finish()?;
        }
        Ok(())
    }

    fn part(&self, part: Part) -> Result<Tensor> {
        if trace::is_traced(self) {
            let Part { dim, start, len, step } = part;
            let ends = [start as isize, start as isize + len as isize * step];
            return self.traced_slice(dim, ends, step, &|x| x.part(part));
        }
        let whole = self.layout().clone();
        let rule = move |grad: &Tensor, []: &[Tensor; 0]| {
            let mut zeros =
                Create::like(grad).fill(&whole.dense_like(whole.shape())?, &0.into())?;
            zeros.write_part(Map::Copy, grad, part)?;
            Ok(zeros)
        };
        Record::new("slice", &self.with_layout(part.of(self.layout())))
            .input(self, [], rule)
            .finish()
    }

    /// The index of `dim`, for an operation that needs that dimension to be there.
    pub(super) fn existing_dim(&self, dim: isize) -> Result<usize> {
        ensure!(self.rank() > 0, Index, "the tensor has no dimensions");
        resolve_dim(dim, self.rank())
    }

    /// This tensor's shape with another size on `dim`.
    pub(super) fn shape_with(&self, dim: usize, size: usize) -> PerDim<usize> {
        let mut shape = PerDim::from_slice(self.shape());
        shape[dim] = size;
        shape
    }
}
