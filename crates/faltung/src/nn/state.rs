//! The cells in which modules keep what changes: parameters, buffers and the mode.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use faltung_core::{Result, ensure};

use crate::ops::named;
use crate::{Tensor, no_grad};
use faltung_cpu::fork::Lock;

/// A shared, mutable value: all clones of a cell see the same one. The outer lock is for
/// `Module::snapshot`, which must point a cell at a new value, but visits it only through `&self`.
pub(super) struct Cell<T>(Lock<Arc<Lock<T>>>);

impl<T: Clone> Cell<T> {
    pub fn new(value: T) -> Cell<T> {
        Cell(Lock::new(Arc::new(Lock::new(value))))
    }

    fn shared(&self) -> Arc<Lock<T>> {
        self.0.lock().clone()
    }

    pub fn get(&self) -> T {
        self.shared().lock().clone()
    }

    pub fn with<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        change(&mut self.shared().lock())
    }

    /// Locks several cells at once, and gives `work` their values by [`address`](Cell::address). No
    /// other thread can then see or change only some of them.
    pub fn with_all<'a, R>(
        cells: impl IntoIterator<Item = &'a Cell<T>>,
        work: impl FnOnce(BTreeMap<usize, &mut T>) -> R,
    ) -> R
    where
        T: 'a,
    {
        // Locking in the order of the addresses rules out a deadlock.
        let all =
            BTreeMap::from_iter(cells.into_iter().map(|cell| (cell.address(), cell.shared())));
        let mut guards = Vec::from_iter(all.values().map(|shared| shared.lock()));
        work(all.keys().copied().zip(guards.iter_mut().map(|guard| &mut **guard)).collect())
    }

    /// The address of the shared value, which identifies a cell and its clones.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.shared()).addr()
    }

    /// Makes this handle share the value of `other`.
    pub fn point_at(&self, other: &Cell<T>) {
        *self.0.lock() = other.shared();
    }
}

impl<T: Clone> Clone for Cell<T> {
    fn clone(&self) -> Cell<T> {
        Cell(Lock::new(self.shared()))
    }
}

impl<T: Clone + fmt::Debug> fmt::Debug for Cell<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

impl Cell<Tensor> {
    pub fn set(&self, value: &Tensor) -> Result<()> {
        self.with(|own| {
            let (shape, new) = (own.shape(), value.shape());
            ensure!(shape == new, Shape, "it has the shape {shape:?}, but the value has {new:?}");
            no_grad(|| own.copy_(value))
        })
    }
}

/// `value` as a new leaf, or untracked.
pub(super) fn with_tracking(value: &Tensor, tracked: bool) -> Result<Tensor> {
    if tracked { value.detach().requires_grad() } else { Ok(value.detach()) }
}

/// A cell with a tensor that is trained. Clones share the cell, which is how weights are tied.
#[derive(Clone, Debug)]
pub struct Param {
    pub(super) cell: Cell<Tensor>,
    /// Whether this is one rank's rows of a table that is sharded over all ranks.
    pub(crate) is_shard: bool,
}

impl Param {
    /// A parameter that starts as `value`, and is a new leaf.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(3.)?)?;
    /// assert_eq!(w.get().square()?.backward()?.get(&w)?, 6.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(value: Tensor) -> Result<Param> {
        named("Param::new", || {
            Ok(Param { cell: Cell::new(with_tracking(&value, true)?), is_shard: false })
        })
    }

    /// A parameter drawn uniformly from `±1 / √fan_in`, PyTorch's default for most layers.
    pub(super) fn uniform(shape: &[usize], fan_in: f64) -> Result<Param> {
        let bound = if fan_in == 0.0 { 0.0 } else { fan_in.powf(-0.5) };
        Param::new(Tensor::rand(shape)?.mul(2.0 * bound)?.sub(bound)?)
    }

    /// The current value, which is untracked while it is [frozen](super::Module::freeze). Later
    /// updates do not change it.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Param::new(Tensor::new([1., 2.])?)?.get(), [1., 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn get(&self) -> Tensor {
        self.cell.get()
    }

    /// Takes the elements of `value`, which must have the same shape. The dtype and device stay.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::zeros([2])?)?;
    /// w.set(&Tensor::new([1, 2])?)?;
    /// assert_eq!(w.get(), [1., 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn set(&self, value: &Tensor) -> Result<()> {
        named("Param::set", || self.cell.set(value))
    }

    /// Lets `change` work on the value in place, without gradients.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Tensor) -> R) -> R {
        no_grad(|| self.cell.with(change))
    }

    /// Locks distinct parameters all at once, and lets `change` work on their values in place.
    pub(crate) fn update_all<R>(params: &[Param], change: impl FnOnce(Vec<&mut Tensor>) -> R) -> R {
        Cell::with_all(params.iter().map(|param| &param.cell), |mut values| {
            let value = |param: &Param| values.remove(&param.address()).expect("they are distinct");
            change(params.iter().map(value).collect())
        })
    }

    /// The address of the shared value, which identifies a parameter and its clones.
    pub(crate) fn address(&self) -> usize {
        self.cell.address()
    }
}

impl From<&Param> for Tensor {
    fn from(param: &Param) -> Tensor {
        param.get()
    }
}

/// A cell with a tensor that is saved but not trained, such as a running mean. Clones share it.
#[derive(Clone, Debug)]
pub struct Buffer(pub(super) Cell<Tensor>);

impl Buffer {
    /// A buffer that starts as `value`.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// assert!(nn::Buffer::new(Tensor::ones([2])?).parameters().is_empty());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(value: Tensor) -> Buffer {
        Buffer(Cell::new(value.detach()))
    }

    /// The current value. Later updates do not change it.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Buffer::new(Tensor::new([1, 2])?).get(), [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn get(&self) -> Tensor {
        self.0.get()
    }

    /// Takes the elements of `value`, which must have the same shape. The dtype and device stay.
    ///
    /// ```
    /// # use faltung::*;
    /// let count = nn::Buffer::new(Tensor::new(0)?);
    /// count.set(&count.get().add(1)?)?;
    /// assert_eq!(count.get(), 1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn set(&self, value: &Tensor) -> Result<()> {
        named("Buffer::set", || self.0.set(value))
    }
}

impl From<&Buffer> for Tensor {
    fn from(buffer: &Buffer) -> Tensor {
        buffer.get()
    }
}

/// Whether a module is training, as it is at first, or being evaluated. A module that acts on the
/// difference lists one among its fields. Clones share it.
#[derive(Clone, Debug)]
pub struct Mode(pub(super) Cell<bool>);

impl Default for Mode {
    fn default() -> Mode {
        Mode(Cell::new(true))
    }
}

impl Mode {
    /// Whether [`train`](super::Module::train) and not [`eval`](super::Module::eval) came last.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let mode = nn::Mode::default();
    /// mode.eval();
    /// assert!(!mode.is_training());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn is_training(&self) -> bool {
        self.0.get()
    }
}
