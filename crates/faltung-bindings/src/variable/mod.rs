//! Tensors that change in place and whose views write through, as PyTorch's do, on top of faltung's
//! immutable ones.
//!
//! A [`Memory`] holds the elements, untracked. A [`View`] is a chain of view operations on those,
//! which is replayed after each write. A [`Root`] holds the autograd history of a view and of all
//! that are made from it; `detach` starts a new one. A write goes to the elements in place, unless a
//! gradient rule still holds them, and then to a copy.

mod apply;
mod write;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

pub use apply::Outcome;
use faltung::autograd::Leaf;
use faltung::internal::{self, History};
use faltung::{Result, Tensor, is_grad_enabled};
use faltung_core::{Array, Layout, ensure};
use smallvec::SmallVec;

use crate::{Operation, Value};

/// A mutable tensor.
pub struct Variable(Mutex<Arc<View>>);

/// What wants to know of each write to a memory.
pub trait Observer: Send + Sync {
    /// It is called after the write, with no lock held.
    fn changed(&self) -> Result<()>;
}

/// Writes the second array's elements to the first, whose memory another library owns.
type Overwrite = fn(&Array, &Array) -> Result<()>;

struct Memory {
    state: Mutex<State>,
    /// The strides that PyTorch would have. Those of the elements are faltung's choice.
    layout: Layout,
    overwrite: Option<Overwrite>,
}

struct State {
    elements: Tensor,
    /// The views that may have a cached value.
    readers: SmallVec<[Weak<View>; 1]>,
    observers: Vec<Weak<dyn Observer>>,
}

struct Root {
    history: Mutex<History>,
    /// The leaf that it was before tracking was turned off, with its hooks.
    dormant: Mutex<History>,
    /// The number of steps from the memory to the view whose history this is.
    depth: usize,
}

struct View {
    memory: Arc<Memory>,
    root: Arc<Root>,
    steps: Vec<Step>,
    /// The strides that PyTorch would have.
    layout: Layout,
    /// The value since the last write.
    cached: Mutex<Option<Tensor>>,
    /// The history of its root and its own, from before that write. While the first stays, so does
    /// the second, with its hooks.
    earlier: Mutex<Option<[History; 2]>>,
}

/// One result of a view operation.
#[derive(Clone)]
struct Step {
    operation: &'static Operation,
    /// The arguments after the first.
    rest: Arc<[Value]>,
    index: usize,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn layout_of(tensor: &Tensor) -> &Layout {
    &internal::memory(tensor).layout
}

/// The tensor, or a copy if later writes by another library would change it.
fn unborrowed(value: Tensor) -> Result<Tensor> {
    if internal::memory(&value).buffer.is_borrowed() { value.deep_clone() } else { Ok(value) }
}

/// Adds to a list, from which it drops the dead whenever that is full.
fn enlist<T: ?Sized, L: Extend<Weak<T>> + FromIterator<Weak<T>> + AsRef<[Weak<T>]>>(
    list: &mut L,
    item: Weak<T>,
) {
    let len = list.as_ref().len();
    if len >= 8 && len.is_power_of_two() {
        let alive = list.as_ref().iter().filter(|own| own.strong_count() > 0);
        // Unless half are dead, the next sweep would come too soon.
        if 2 * alive.clone().count() <= len {
            *list = alive.cloned().collect();
        }
    }
    list.extend([item]);
}

impl Step {
    fn run(&self, input: Tensor) -> Result<Tensor> {
        let result = self.operation.call(&[&[input.into()], &*self.rest].concat())?;
        Ok(apply::tensors(result).swap_remove(self.index))
    }
}

fn replay(steps: &[Step], input: Tensor) -> Result<Tensor> {
    steps.iter().try_fold(input, |value, step| step.run(value))
}

impl Root {
    fn new(history: History, depth: usize) -> Arc<Root> {
        Arc::new(Root { history: Mutex::new(history), dormant: Mutex::default(), depth })
    }
}

impl State {
    /// Drops the cached values, which share the elements and would force a write to copy them.
    fn clear_caches(&mut self) {
        for view in self.readers.drain(..).filter_map(|view| view.upgrade()) {
            let stale = lock(&view.cached).take().filter(|_| view.root.depth < view.steps.len());
            let both = stale.map(|own| [lock(&view.root.history).clone(), History::of(&own)]);
            *lock(&view.earlier) = both;
        }
    }

    /// The value of a view's root.
    fn root_value(&self, view: &View) -> Result<Tensor> {
        let elements = replay(&view.steps[..view.root.depth], self.elements.clone())?;
        Ok(lock(&view.root.history).give(elements))
    }

    fn value(&self, view: &View) -> Result<Tensor> {
        let steps = &view.steps[view.root.depth..];
        internal::with_grad_enabled(true, || replay(steps, self.root_value(view)?))
    }
}

impl View {
    /// The only view of a new memory.
    fn fresh(value: Tensor, layout: Layout, overwrite: Option<Overwrite>) -> Arc<View> {
        Arc::new_cyclic(|this| {
            let (readers, observers) = (SmallVec::from_buf([this.clone()]), Vec::new());
            let state = Mutex::new(State { elements: value.detach(), readers, observers });
            let memory = Arc::new(Memory { state, layout: layout.clone(), overwrite });
            let root = Root::new(History::of(&value), 0);
            View {
                memory,
                root,
                steps: Vec::new(),
                layout,
                cached: Mutex::new(Some(value)),
                earlier: Mutex::default(),
            }
        })
    }

    /// Another view of this memory, which has no value cached.
    fn derive(&self, root: Arc<Root>, steps: Vec<Step>, layout: Layout) -> Arc<View> {
        Arc::new(View {
            memory: self.memory.clone(),
            root,
            steps,
            layout,
            cached: Mutex::default(),
            earlier: Mutex::default(),
        })
    }

    /// The same elements as the root of a history.
    fn with_history(&self, history: History) -> Arc<View> {
        let root = Root::new(history, self.steps.len());
        self.derive(root, self.steps.clone(), self.layout.clone())
    }

    fn value(self: &Arc<View>) -> Result<Tensor> {
        if let Some(value) = &*lock(&self.cached) {
            return Ok(value.clone());
        }
        let mut state = lock(&self.memory.state);
        let mut value = state.value(self)?;
        if let Some([of_root, own]) = lock(&self.earlier).take()
            && of_root.is(&lock(&self.root.history))
        {
            value = own.give(value);
        }
        enlist(&mut state.readers, Arc::downgrade(self));
        Ok(lock(&self.cached).get_or_insert(value).clone())
    }
}

impl Variable {
    /// A variable with memory of its own, which PyTorch would have in row-major order.
    pub fn new(value: Tensor) -> Variable {
        let layout = Layout::contiguous(value.shape()).expect("a tensor has this shape");
        Variable::of(View::fresh(value, layout, None))
    }

    /// [`new`](Variable::new) for the result of an operation, which may still lie in the memory of an
    /// operand from another library.
    pub fn result(value: Tensor) -> Result<Variable> {
        unborrowed(value).map(Variable::new)
    }

    /// A variable in another library's memory. Writes reach that through `overwrite`, and without it
    /// go to a copy.
    pub fn borrowed(value: Tensor, overwrite: Option<Overwrite>) -> Variable {
        let (layout, array) = (layout_of(&value).clone(), internal::memory(&value));
        let overwrite = overwrite.filter(|_| array.buffer.is_borrowed());
        Variable::of(View::fresh(value, layout, overwrite))
    }

    fn of(view: Arc<View>) -> Variable {
        Variable(Mutex::new(view))
    }

    fn view(&self) -> Arc<View> {
        lock(&self.0).clone()
    }

    /// The current value. It is an error only if memory runs out.
    pub fn value(&self) -> Result<Tensor> {
        self.view().value()
    }

    /// The shape, and the strides that PyTorch would have.
    pub fn layout(&self) -> Layout {
        lock(&self.0).layout.clone()
    }

    /// Which leaf it is, if it is one.
    pub fn leaf(&self) -> Option<Leaf> {
        let view = lock(&self.0);
        lock(&view.root.history).leaf().filter(|_| view.root.depth == view.steps.len())
    }

    /// Whether writes reach the memory of another library.
    pub fn writes_to_lender(&self) -> bool {
        lock(&self.0).memory.overwrite.is_some()
    }

    /// The same memory, untracked.
    pub fn detach(&self) -> Variable {
        Variable::of(self.view().with_history(History::default()))
    }

    /// Has `observer` called after each write to this variable's memory, for as long as it lives.
    pub fn observe(&self, observer: Weak<dyn Observer>) {
        enlist(&mut lock(&self.view().memory.state).observers, observer);
    }

    /// Makes it a leaf whose gradient is computed, or stops that.
    pub fn set_tracked(&self, tracked: bool) -> Result<()> {
        let view = self.view();
        let value = view.value()?;
        if value.is_tracked() == tracked {
            return Ok(());
        }
        let is_valid = tracked || value.leaf().is_some();
        ensure!(is_valid, Argument, "only a leaf can stop being tracked; use detach");
        if view.root.depth < view.steps.len() {
            *lock(&self.0) = view.with_history(History::of(&value.requires_grad()?));
            return Ok(());
        }
        let mut state = lock(&view.memory.state);
        state.clear_caches();
        let mut dormant = lock(&view.root.dormant);
        if tracked && dormant.leaf().is_none() {
            *dormant = History::of(&value.requires_grad()?);
        }
        std::mem::swap(&mut *dormant, &mut lock(&view.root.history));
        Ok(())
    }

    /// Makes it the same view as `other`, with the same history.
    pub fn replace(&self, other: &Variable) {
        let view = other.view();
        *lock(&self.0) = view;
    }

    /// Gives it the memory of `data`, as `tensor.data = data` does. If it is a leaf, it stays the
    /// same one unless the shape, the dtype or the device changes.
    pub fn set_data(&self, data: &Variable) -> Result<()> {
        let (old, view) = (self.value()?, data.view());
        let new = view.value()?.detach();
        let is_alike =
            (old.shape(), old.dtype(), old.device()) == (new.shape(), new.dtype(), new.device());
        let history = match old.is_tracked() {
            true if !is_alike => History::of(&new.requires_grad()?),
            _ => History::of(&old),
        };
        *lock(&self.0) = view.with_history(history);
        Ok(())
    }
}

/// Whether a write to `target` is recorded for gradients, or must be refused for that reason.
fn is_recorded(target: &Tensor) -> bool {
    is_grad_enabled() && target.is_tracked()
}
