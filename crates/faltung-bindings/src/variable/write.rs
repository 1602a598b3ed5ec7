//! Changes in place.

use std::sync::Arc;

use faltung::autograd::{self, Upstream};
use faltung::internal::{self, History, trace};
use faltung::{Create, DType, Result, Tensor, is_grad_enabled};
use faltung_core::{Layout, ensure};

use super::{State, Step, Variable, View, is_recorded, layout_of, lock, replay};

impl Variable {
    /// Lets `change` work on the value, and writes the result through to the memory. `change` must
    /// keep the shape and the dtype, and should own its other operands, which may share that memory.
    pub fn update(&self, change: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<()> {
        let view = self.view();
        if view.layout.may_overlap() {
            // PyTorch refuses to write to an expanded tensor. Here it gets memory of its own.
            let mut value = view.value()?;
            change(&mut value)?;
            *lock(&self.0) = Variable::new(value).view();
            return Ok(());
        }
        let mut state = lock(&view.memory.state);
        state.clear_caches();
        if view.is_whole() {
            let mut value = state.take(&view);
            // `copy_` may take over the memory of its source, which may be another library's.
            let result = change(&mut value).and_then(|()| own_memory(&mut value));
            state.put_back(&view, value);
            result?;
        } else {
            state.update_part(&view, change)?;
        }
        notify(state)
    }

    /// [`update`](Variable::update) for several variables at once, as an optimizer's step needs. No
    /// gradient may be recorded.
    pub fn update_all(
        variables: &[&Variable],
        change: impl FnOnce(&mut [Tensor]) -> Result<()>,
    ) -> Result<()> {
        let views = Vec::from_iter(variables.iter().map(|own| own.view()));
        let address = |&index: &usize| Arc::as_ptr(&views[index].memory);
        // Locking in the order of their addresses rules out a deadlock.
        let mut order = Vec::from_iter(0..views.len());
        order.sort_unstable_by_key(address);
        let groups = order.chunk_by(|a, b| address(a) == address(b));
        let (direct, others): (Vec<_>, Vec<_>) =
            groups.partition(|group| group.len() == 1 && views[group[0]].is_whole());
        let (direct, others) = (direct.concat(), others.concat());

        let mut values = vec![placeholder(); views.len()];
        for &index in &others {
            values[index] = views[index].value()?;
        }
        let mut states = Vec::from_iter(direct.iter().map(|&own| lock(&views[own].memory.state)));
        for (state, &index) in states.iter_mut().zip(&direct) {
            state.clear_caches();
            values[index] = state.take(&views[index]);
        }
        let result = change(&mut values);
        let mut observers = Vec::new();
        for (mut state, &index) in states.into_iter().zip(&direct) {
            state.put_back(&views[index], std::mem::replace(&mut values[index], placeholder()));
            observers.extend(state.observers.iter().filter_map(|own| own.upgrade()));
        }
        result?;
        let mut write = |&index: &usize| {
            let new = std::mem::replace(&mut values[index], placeholder());
            faltung::no_grad(|| variables[index].update(move |own| own.copy_(new)))
        };
        others.iter().try_for_each(&mut write)?;
        observers.iter().try_for_each(|observer| observer.changed())
    }
}

fn own_memory(value: &mut Tensor) -> Result<()> {
    if internal::memory(value).buffer.is_borrowed() {
        *value = History::of(value).give(value.detach().deep_clone()?);
    }
    Ok(())
}

fn notify(state: std::sync::MutexGuard<'_, State>) -> Result<()> {
    let observers = Vec::from_iter(state.observers.iter().filter_map(|own| own.upgrade()));
    drop(state);
    observers.iter().try_for_each(|observer| observer.changed())
}

impl View {
    /// Whether its value can stand in for the memory's elements.
    fn is_whole(&self) -> bool {
        self.steps.is_empty() && self.memory.overwrite.is_none()
    }
}

impl State {
    /// Moves the elements out, as the value of a whole view.
    fn take(&mut self, view: &View) -> Tensor {
        lock(&view.root.history).give(std::mem::replace(&mut self.elements, placeholder()))
    }

    fn put_back(&mut self, view: &View, value: Tensor) {
        *lock(&view.root.history) = History::of(&value);
        self.elements = History::default().give(value);
    }

    fn update_part(
        &mut self,
        view: &View,
        change: impl FnOnce(&mut Tensor) -> Result<()>,
    ) -> Result<()> {
        let root = internal::without_data(&self.root_value(view)?)?;
        let is_leaf = is_grad_enabled() && root.leaf().is_some();
        ensure!(!is_leaf, Autograd, "a leaf, or a view of one, can be changed only under no_grad");
        let mut new = self.value(view)?;
        change(&mut new)?;
        let history = match is_recorded(&new) || is_recorded(&root) {
            true => Some(record_write(&root, &view.steps[view.root.depth..], &new)?),
            false => None,
        };
        // The new values may be other elements of the memory, as in `x[0] = x[1]`.
        let is_apart =
            !new.shares_memory(&self.elements) && !internal::memory(&new).buffer.is_borrowed();
        let source = if is_apart { new.detach() } else { new.detach().deep_clone()? };
        drop(new);
        self.store(view, &source)?;
        history.into_iter().for_each(|history| *lock(&view.root.history) = history);
        Ok(())
    }

    /// Writes a view's elements.
    fn store(&mut self, view: &View, source: &Tensor) -> Result<()> {
        let memory = &view.memory;
        if source.numel() == 0 {
            return Ok(());
        }
        if let Some(overwrite) = memory.overwrite {
            let window = replay(&view.steps, self.elements.clone())?;
            ensure!(
                window.shares_memory(&self.elements),
                Unsupported,
                "the view has no place in its source"
            );
            return overwrite(internal::array(&window), internal::array(source));
        }
        if trace::is_traced(source) || trace::is_traced(&self.elements) {
            let places = replay(&view.steps, trace::positions(&self.elements, source)?)?;
            self.elements = internal::write_traced(&self.elements, &places, source)?;
            return Ok(());
        }
        let own = layout_of(&self.elements);
        let is_usable = own.is_dense() && own.strides().iter().all(|&stride| stride >= 0);
        let window = match self.window(view)?.filter(|_| is_usable) {
            Some(window) => window,
            None => {
                // In PyTorch's order, each of its views is one here too.
                let order = memory.layout.dense_like(memory.layout.shape())?;
                self.elements = internal::in_layout(&self.elements, &order)?;
                self.window(view)?.expect("the steps were views of these strides")
            }
        };
        internal::write_window(&mut self.elements, &window, source)
    }

    /// Where a view's elements lie, unless the steps must copy them in this memory order.
    fn window(&self, view: &View) -> Result<Option<Layout>> {
        let window = replay(&view.steps, self.elements.clone())?;
        Ok(window.shares_memory(&self.elements).then(|| layout_of(&window).clone()))
    }
}

fn placeholder() -> Tensor {
    thread_local!(static PLACEHOLDER: Tensor = false.into());
    PLACEHOLDER.with(Tensor::clone)
}

/// The history of `root` after its view by `steps` has been replaced by `new`.
fn record_write(root: &Tensor, steps: &[Step], new: &Tensor) -> Result<History> {
    let (steps, shape) = (steps.to_vec(), new.shape().to_vec());
    let backward = move |upstream: Upstream<'_>| {
        let grad = &upstream.gradients[0];
        let numbers = Create::new().dtype(DType::I64).device(grad.device());
        let all = Tensor::arange_with(0, grad.numel() as i64, 1, numbers)?.reshape(grad.shape())?;
        let (written, flat) = (replay(&steps, all)?.flatten(0, -1)?, grad.flatten(0, -1)?);
        let of_root = flat.scatter(0, &written, &0.into())?.reshape(grad.shape())?;
        Ok(vec![Some(of_root), Some(flat.index_select(0, &written)?.reshape(&*shape)?)])
    };
    let outputs = autograd::custom("copy_slices", &[root, new], &[&root.detach()], &[], backward)?;
    Ok(History::of(&outputs[0]))
}
