//! What the packages for other languages build mutable tensors from.

use std::sync::Arc;

use faltung_core::{Layout, Result, bail};

use crate::Tensor;
use crate::autograd::{Edge, Leaf};

/// A tensor's place in the autograd graph, apart from its elements.
#[derive(Clone, Default)]
pub struct History(Option<Edge>);

impl History {
    pub fn of(tensor: &Tensor) -> History {
        History(tensor.edge().cloned())
    }

    pub fn is(&self, other: &History) -> bool {
        self.0.as_ref().map(Edge::identity) == other.0.as_ref().map(Edge::identity)
    }

    pub fn leaf(&self) -> Option<Leaf> {
        self.0.as_ref()?.as_leaf()
    }

    /// The elements of `tensor` in this place.
    pub fn give(&self, tensor: Tensor) -> Tensor {
        tensor.with_edge(self.0.clone())
    }
}

/// Has each backward pass replace the gradient of `tensor` by `hook` of it.
pub fn add_hook(
    tensor: &Tensor,
    hook: impl Fn(Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<()> {
    let Some(edge) = tensor.edge() else {
        bail!(Autograd, "the tensor is not tracked, so it has no gradient")
    };
    edge.add_hook(Arc::new(hook));
    Ok(())
}

/// A copy of `tensor` in a dense `layout`, untracked.
pub fn in_layout(tensor: &Tensor, layout: &Layout) -> Result<Tensor> {
    tensor.copy_in_layout(layout)
}

/// Writes `source` to the elements of `target` that `window` selects in its buffer, untracked.
/// `target` must be dense, and have no clone or view.
pub fn write_window(target: &mut Tensor, window: &Layout, source: &Tensor) -> Result<()> {
    target.write_window(window, source)
}

/// For a trace: `target` with `new` at the `places`, which are a view of its
/// [`positions`](super::trace::positions).
pub fn write_traced(target: &Tensor, places: &Tensor, new: &Tensor) -> Result<Tensor> {
    target.traced_write(places, new)
}
