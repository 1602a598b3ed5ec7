//! In-place operations. They overwrite a tensor's memory if it is not shared, and otherwise give
//! the tensor new memory.

use faltung_core::{Array, Backend, DType, Descent, Layout, Map, Result, bail, ensure};
use smallvec::SmallVec;

use super::arithmetic::{check_factor, check_subtraction};
use super::elementwise::{as_float, kind, map_into, promoted};
use super::named;
use crate::autograd::Record;
use crate::device::{if_supported, moved_to};
use crate::trace;
use crate::{Device, Tensor, is_grad_enabled, profile};

impl Tensor {
    /// `self = self + other`, keeping the shape and dtype.
    ///
    /// Like all methods that end in `_`, this changes no clone or view of the tensor. A leaf can be
    /// changed only under [`no_grad`](crate::no_grad), and stays the same leaf, which its clones
    /// are too; [`detach`](Tensor::detach) and `requires_grad` make another.
    ///
    /// ```
    /// # use faltung::*;
    /// let mut x = Tensor::new([1., 2.])?;
    /// let before = x.clone();
    /// x.add_(1)?;
    /// assert!(x == [2., 3.] && before == [1., 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn add_(&mut self, other: impl Into<Tensor>) -> Result<()> {
        named("add_", || self.update(Map::Add, &other.into(), |a, b| a.add(b)))
    }

    /// `self = self + factor * other`
    ///
    /// ```
    /// # use faltung::*;
    /// let mut x = Tensor::new([1., 2.])?;
    /// x.add_scaled_(Tensor::new([10., 20.])?, 0.5)?;
    /// assert_eq!(x, [6., 12.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn add_scaled_(&mut self, other: impl Into<Tensor>, factor: f64) -> Result<()> {
        named("add_scaled_", || {
            check_factor(factor, self.dtype())?;
            self.update(Map::AddScaled(factor), &other.into(), |a, b| a.add_scaled(b, factor))
        })
    }

    /// `self = self - other`
    ///
    /// ```
    /// # use faltung::*;
    /// let mut x = Tensor::new([1., 2.])?;
    /// x.sub_(1)?;
    /// assert_eq!(x, [0., 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn sub_(&mut self, other: impl Into<Tensor>) -> Result<()> {
        let other = &other.into();
        named("sub_", || {
            check_subtraction(self, other)?;
            self.update(Map::Sub, other, |a, b| a.sub(b))
        })
    }

    /// `self = self * other`
    ///
    /// ```
    /// # use faltung::*;
    /// let mut x = Tensor::new([1., 2.])?;
    /// x.mul_(3)?;
    /// assert_eq!(x, [3., 6.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn mul_(&mut self, other: impl Into<Tensor>) -> Result<()> {
        named("mul_", || self.update(Map::Mul, &other.into(), |a, b| a.mul(b)))
    }

    /// `self = self / other`
    ///
    /// ```
    /// # use faltung::*;
    /// let mut x = Tensor::new([1., 2.])?;
    /// x.div_(2)?;
    /// assert_eq!(x, [0.5, 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn div_(&mut self, other: impl Into<Tensor>) -> Result<()> {
        named("div_", || {
            self.check_can_cast(as_float(self.dtype()))?;
            self.update(Map::Div, &other.into(), |a, b| a.div(b))
        })
    }

    /// Takes the elements of `source`, broadcast to this shape and converted to this dtype and
    /// device.
    ///
    /// ```
    /// # use faltung::*;
    /// let mut x = Tensor::zeros([2])?;
    /// x.copy_(7)?;
    /// assert_eq!(x, [7., 7.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn copy_(&mut self, source: impl Into<Tensor>) -> Result<()> {
        named("copy_", || {
            let source = &source.into().to_device(self.device())?;
            self.update(Map::Copy, source, |old, source| {
                let layout = &old.layout().dense_like(old.shape())?;
                Record::new("copy", &map_into(Map::Copy, &[source], old.dtype(), layout)?)
                    .input(old, [], |grad, []| grad.zeros_like())
                    .input(source, [], |grad, []| Ok(grad.clone()))
                    .finish()
            })
        })
    }

    /// Replaces this tensor by `op` of it and `other`. `functional` is the out-of-place version,
    /// for when the memory cannot be overwritten.
    fn update(
        &mut self,
        op: Map,
        other: &Tensor,
        functional: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        self.fix_dtype();
        let dtype = if op == Map::Copy { self.dtype() } else { promoted(&[self, other]) };
        self.check_can_cast(dtype)?;
        if other.rank() > 0 && other.shape() != self.shape() {
            other.layout().expand(self.shape())?;
        }
        self.check_not_leaf()?;
        let recording = is_grad_enabled() && (self.is_tracked() || other.is_tracked());

        if !recording
            && dtype == self.dtype()
            && self.try_update_view(op, &[other], Layout::clone)?
        {
            return Ok(());
        }
        // Addition saves no tensors for its backward pass, so it can run in place on a tracked
        // tensor too.
        if recording && op == Map::Add && dtype == self.dtype() {
            let before = self.graph_proxy();
            if self.try_update_view(op, &[other], Layout::clone)? {
                let same = |grad: &Tensor, []: &[Tensor; 0]| Ok(grad.clone());
                *self = Record::new("add", self)
                    .input(&before, [], same)
                    .input(other, [], same)
                    .finish()?;
                return Ok(());
            }
        }
        let result = functional(self, other)?.to_dtype(self.dtype())?;
        *self = if recording { result } else { result.with_edge(self.edge().cloned()) };
        Ok(())
    }

    pub(crate) fn copy_in_layout(&self, layout: &Layout) -> Result<Tensor> {
        super::elementwise::map_into(Map::Copy, &[self], self.dtype(), layout)
    }

    pub(crate) fn write_window(&mut self, window: &Layout, source: &Tensor) -> Result<()> {
        // A copy of a dense tensor has its strides, but starts at the beginning of its buffer.
        let (shape, start) = (window.shape(), window.offset() - self.layout().offset());
        let strides = Vec::from_iter(window.strides().iter().map(|stride| stride.unsigned_abs()));
        let moved = |own: &Layout| {
            Layout::strided(shape, &strides, own.offset() + start, usize::MAX)
                .expect("it is a view")
        };
        self.write_or_copy(&[source], |target, source| {
            target.try_update_view(Map::Copy, source, moved)
        })
    }

    /// Applies `op` in place to the view of this tensor that `window` selects. Returns `false` in
    /// the same cases as [`try_write`](Tensor::try_write).
    pub(super) fn try_update_view(
        &mut self,
        op: Map,
        others: &[&Tensor],
        window: impl Fn(&Layout) -> Layout,
    ) -> Result<bool> {
        self.try_write(others, |backend, target, others| {
            let window = window(&target.layout);
            let whole = std::mem::replace(&mut target.layout, window);
            let result = backend.update(op, target, others);
            target.layout = whole;
            result
        })
    }

    /// Lets `kernel` overwrite this tensor's memory. Returns `false`, with nothing changed, if that
    /// memory is shared, an operand is on another device, or the device lacks the kernel.
    pub(super) fn try_write(
        &mut self,
        others: &[&Tensor],
        kernel: impl FnOnce(&dyn Backend, &mut Array, &[&Array]) -> Result<()>,
    ) -> Result<bool> {
        if trace::any(others.iter().copied().chain([&*self])) {
            return Ok(false);
        }
        let device = self.device();
        let is_at_hand = |other: &&Tensor| other.device() == device || other.is_cpu_scalar();
        let Some(target) = self.array_mut().filter(|_| others.iter().all(is_at_hand)) else {
            return Ok(false);
        };
        let moved: Vec<Array>;
        let arrays: SmallVec<[_; 2]> = if device == Device::cpu() {
            others.iter().map(|other| other.array()).collect()
        } else {
            moved = moved_to(device, others)?;
            moved.iter().collect()
        };
        Ok(if_supported(device.with_backend(|backend| kernel(backend, target, &arrays)))?.is_some())
    }

    /// Lets `kernel` replace this tensor's array, and keeps its autograd edge. Returns `None` if
    /// the device lacks the kernel.
    pub(super) fn try_replace<R>(
        &mut self,
        kernel: impl FnOnce(&dyn Backend, &mut Array) -> Result<R>,
    ) -> Result<Option<R>> {
        let (device, array) = (self.device(), self.array_to_replace());
        if !array.buffer.is_unique() {
            profile::allocated(std::slice::from_ref(array));
        }
        if_supported(device.with_backend(|backend| kernel(backend, array)))
    }

    /// Copies the elements to new memory, unless they are already dense and not shared.
    pub(crate) fn make_writable(&mut self) -> Result<()> {
        if !self.layout().is_dense() || self.array_mut().is_none() {
            *self = self.detach().deep_clone()?.with_edge(self.edge().cloned());
        }
        Ok(())
    }

    /// Runs an optimizer's fused kernel on this parameter and its running averages. Returns `false`
    /// if the device lacks it. Shared tensors are copied first, and not left to the unfused path,
    /// so that the rounding never depends on sharing.
    pub(crate) fn try_fused_step(
        &mut self,
        op: Descent,
        moments: &mut [Tensor],
        gradient: &Tensor,
    ) -> Result<bool> {
        let (device, mut targets) = (self.device(), SmallVec::<[&mut Array; 3]>::new());
        for target in [self].into_iter().chain(moments) {
            target.make_writable()?;
            targets.push(target.array_mut().expect("a copy has one owner"));
        }
        let result =
            device.with_backend(|backend| backend.descend(op, &mut targets, gradient.array()));
        Ok(if_supported(result)?.is_some())
    }

    /// Runs an in-place `write` that has no out-of-place version. It tries this tensor's own
    /// memory, then a copy on the same device, and then a copy on the CPU.
    pub(super) fn write_or_copy(
        &mut self,
        others: &[&Tensor],
        write: impl Fn(&mut Tensor, &[&Tensor]) -> Result<bool>,
    ) -> Result<()> {
        if write(self, others)? {
            return Ok(());
        }
        trace::refuse(&[&[&*self], others].concat())?;
        for device in [self.device(), Device::cpu()] {
            let others = others
                .iter()
                .map(|other| other.detach().to_device(device))
                .collect::<Result<Vec<_>>>()?;
            let mut copy = self.detach().to_device(device)?.deep_clone()?;
            if write(&mut copy, &Vec::from_iter(&others))? {
                if device != self.device() {
                    profile::fell_back();
                }
                *self = copy.to_device(self.device())?.with_edge(self.edge().cloned());
                return Ok(());
            }
        }
        bail!(Unsupported, "the CPU has no kernel for this")
    }

    pub(super) fn check_not_leaf(&self) -> Result<()> {
        ensure!(
            !is_grad_enabled() || self.leaf().is_none(),
            Autograd,
            "a leaf can be changed only under no_grad"
        );
        Ok(())
    }

    pub(super) fn check_can_cast(&self, result: DType) -> Result<()> {
        let own = self.dtype();
        ensure!(
            kind(result) <= kind(own),
            DType,
            "the result is {result}, which a tensor of {own} cannot hold"
        );
        Ok(())
    }
}
