//! The tensor type. Its operations are in [`crate::ops`].

mod data;
mod operators;
mod print;

use std::sync::Arc;

pub use data::Data;
use faltung_core::{Array, DType, Layout, Result};

use crate::Device;
use crate::arguments::resolve_dim;
use crate::autograd::Edge;
use crate::trace::{self, Mark};

/// An array of numbers with any shape, dtype and device, which may be tracked for gradients.
///
/// A tensor is a strided view of shared memory, and a clone is as cheap as an `Arc`'s. Any view is
/// valid input to any operation, and nothing writes through one.
///
/// Where a method takes `impl Into<Tensor>`, a plain number will do. As in PyTorch, a number takes
/// on the dtype of the tensor that it meets.
///
/// ```
/// # use faltung::*;
/// let x = Tensor::new([[1f32, 2.], [3., 4.]])?;
/// assert_eq!(x.mul(2)?.sum(0)?, [8., 12.]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    array: Array,
    device: Device,
    /// Where the gradient goes, if it is tracked.
    edge: Option<Edge>,
    /// Whether it was made from a plain number, which has the lowest priority in type promotion.
    /// PyTorch calls this a wrapped number.
    is_number: bool,
    /// Its place in a trace.
    mark: Option<Arc<Mark>>,
}

impl Tensor {
    /// The size of each dimension.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::zeros([2, 3])?.shape(), [2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout().shape()
    }

    /// The size of one dimension, which counts from the end if negative.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::zeros([2, 3])?.size(-1)?, 3);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn size(&self, dim: isize) -> Result<usize> {
        let dim = resolve_dim(dim, self.rank()).map_err(|error| error.during("size"))?;
        Ok(self.shape().get(dim).copied().unwrap_or(1))
    }

    /// The distance in memory between neighbours along each dimension, in elements. Which order an
    /// operation gives its result is no promise.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::zeros([2, 3])?.transpose(0, 1)?.strides(), [1, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn strides(&self) -> &[isize] {
        self.layout().strides()
    }

    /// The number of dimensions.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::zeros([2, 3])?.rank(), 2);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn rank(&self) -> usize {
        self.layout().rank()
    }

    /// The number of elements.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::zeros([2, 3])?.numel(), 6);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn numel(&self) -> usize {
        self.layout().numel()
    }

    /// The type of the elements.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::zeros([2])?.dtype(), DType::F32);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.array.dtype
    }

    /// Where the elements are.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::zeros([2])?.device(), Device::cpu());
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// Whether both are views of the same memory.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::zeros([2, 3])?;
    /// assert!(x.transpose(0, 1)?.shares_memory(&x) && !x.neg()?.shares_memory(&x));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn shares_memory(&self, other: &Tensor) -> bool {
        self.memory().buffer.same(&other.memory().buffer)
    }

    #[inline]
    pub(crate) fn from_array(array: Array, device: Device) -> Tensor {
        Tensor(Arc::new(Inner { array, device, edge: None, is_number: false, mark: None }))
    }

    #[inline]
    pub(crate) fn array(&self) -> &Array {
        trace::note_access(self);
        &self.0.array
    }

    /// The array, for code that reads none of its elements.
    #[inline]
    pub(crate) fn memory(&self) -> &Array {
        &self.0.array
    }

    /// The array for writing, if no other tensor shares its memory and no two of its elements
    /// overlap.
    #[inline]
    pub(crate) fn array_mut(&mut self) -> Option<&mut Array> {
        trace::note_access(self);
        let array = &mut Arc::get_mut(&mut self.0)?.array;
        (array.buffer.is_unique() && !array.layout.may_overlap()).then_some(array)
    }

    /// Whether a clone or a view of this tensor exists.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1 || self.0.array.buffer.holders() > 1
    }

    /// The array, for a kernel that replaces it. Its buffer may be shared, which the kernel must
    /// check before it writes there.
    pub(crate) fn array_to_replace(&mut self) -> &mut Array {
        trace::note_access(self);
        &mut Arc::make_mut(&mut self.0).array
    }

    /// A scalar with this tensor's autograd edge, to record as an input. Unlike a clone it does not
    /// share the memory, so this tensor can still be overwritten.
    pub(crate) fn graph_proxy(&self) -> Tensor {
        Tensor::from(0).with_edge(self.edge().cloned())
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        &self.0.array.layout
    }

    /// An untracked view of the same memory.
    #[inline]
    pub(crate) fn with_layout(&self, layout: Layout) -> Tensor {
        Tensor::from_array(self.array().view(layout), self.device())
    }

    #[inline]
    pub(crate) fn edge(&self) -> Option<&Edge> {
        self.0.edge.as_ref()
    }

    /// The same elements with another autograd edge, or untracked.
    #[inline]
    pub(crate) fn with_edge(mut self, edge: Option<Edge>) -> Tensor {
        if edge.is_some() || self.edge().is_some() {
            let inner = Arc::make_mut(&mut self.0);
            (inner.edge, inner.is_number) = (edge, false);
        }
        self
    }

    #[inline]
    pub(crate) fn mark(&self) -> Option<&Arc<Mark>> {
        self.0.mark.as_ref()
    }

    pub(crate) fn with_mark(mut self, mark: Option<Arc<Mark>>) -> Tensor {
        if mark.is_some() || self.mark().is_some() {
            Arc::make_mut(&mut self.0).mark = mark;
        }
        self
    }

    #[inline]
    pub(crate) fn is_number(&self) -> bool {
        self.0.is_number
    }

    /// Makes a plain number an ordinary tensor of its dtype.
    pub(crate) fn fix_dtype(&mut self) {
        if self.is_number() {
            Arc::make_mut(&mut self.0).is_number = false;
        }
    }

    /// Whether one is a clone of the other.
    #[inline]
    pub(crate) fn is(&self, other: &Tensor) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl From<&Tensor> for Tensor {
    #[inline]
    fn from(tensor: &Tensor) -> Tensor {
        tensor.clone()
    }
}
