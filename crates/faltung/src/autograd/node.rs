//! The autograd graph. A node points at the nodes of its inputs, and owns no tensors except those
//! that its rules save.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use faltung_core::{DType, PerDim, Result, bail};
use smallvec::{SmallVec, smallvec};

use super::checkpoint::Checkpoint;
use super::gradient::{Gradient, RowSparse};
use crate::{Device, Tensor};
use faltung_cpu::fork::Lock;

/// A short list, such as one item for each input of an operation.
pub(crate) type Few<T> = SmallVec<[T; 3]>;

/// The identity of a leaf. It outlasts changes in place, such as an optimizer's step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Leaf(u64);

/// One output of a node.
#[derive(Clone)]
pub(crate) struct Edge {
    pub(super) node: Arc<Node>,
    pub(super) output: usize,
}

/// A function of a complete gradient, whose result takes that gradient's place.
pub type Hook = Arc<dyn Fn(Tensor) -> Result<Tensor> + Send + Sync>;

/// Each with the output whose gradient it gets.
type Hooks = Vec<(usize, Hook)>;

impl Edge {
    pub(crate) fn identity(&self) -> (usize, usize) {
        (self.node.address(), self.output)
    }

    pub(crate) fn as_leaf(&self) -> Option<Leaf> {
        self.node.leaf
    }

    pub(crate) fn add_hook(&self, hook: Hook) {
        let hooks = self.node.hooks.get_or_init(|| Box::new(Lock::new(Vec::new())));
        hooks.lock().push((self.output, hook));
    }

    pub(super) fn leaf(tensor: &Tensor) -> Edge {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let mut node = Node::new("leaf", &[tensor], Few::new(), Few::new());
        node.leaf = Some(Leaf(COUNT.fetch_add(1, Relaxed)));
        Edge { node: Arc::new(node), output: 0 }
    }
}

pub(super) struct Node {
    pub name: &'static str,
    pub leaf: Option<Leaf>,
    pub outputs: SmallVec<[TensorMeta; 1]>,
    /// `None` for an input that is not tracked.
    pub inputs: Few<Option<Edge>>,
    rules: Lock<Few<Rule>>,
    pub hooks: OnceLock<Box<Lock<Hooks>>>,
    /// Only used while a graph is dropped: the node to return to after this one.
    drop_parent: Option<Arc<Node>>,
}

/// The shape, dtype and device of an output, which its gradient must have too.
pub(super) struct TensorMeta {
    pub shape: PerDim<usize>,
    pub dtype: DType,
    pub device: Device,
}

/// The backward function for a range of a node's inputs, with the tensors that it saved.
#[derive(Clone)]
pub(super) struct Rule {
    pub inputs: Range<usize>,
    /// `None` once a backward pass has freed them.
    pub saved: Option<Few<Saved>>,
    pub formula: Arc<BackwardFn>,
    /// Whether the gradient is row-sparse. The last saved tensor then holds the row ids.
    pub sparse: bool,
}

/// Gives a gradient for each of a rule's inputs. It may have the shape to which that input was
/// broadcast, and any dtype.
pub(super) type BackwardFn =
    dyn Fn(BackwardContext<'_>) -> Result<Few<Option<Tensor>>> + Send + Sync;

/// The arguments of a backward function.
pub(crate) struct BackwardContext<'a> {
    /// The gradient of each output, or `None` if it is zero. At least one is given.
    pub gradients: &'a mut [Option<Tensor>],
    /// Whether this is the last of the node's rules to need `gradients`.
    is_last: bool,
    pub saved: &'a [Tensor],
    /// Which of the rule's inputs need a gradient.
    pub needed: &'a [bool],
}

impl<'a> BackwardContext<'a> {
    /// The gradient of the only output.
    pub fn gradient(&self) -> &Tensor {
        self.gradients[0].as_ref().expect("the only output has a gradient")
    }

    /// The gradient of the only output, by value. The last rule takes the engine's reference to it,
    /// which may let that rule work in place.
    pub fn take(&mut self) -> Tensor {
        let own = &mut self.gradients[0];
        if self.is_last { own.take() } else { own.clone() }.expect("the only output has a gradient")
    }

    pub fn saved<const N: usize>(&self) -> &'a [Tensor; N] {
        self.saved.first_chunk().expect("as many values were saved")
    }
}

#[derive(Clone)]
pub(super) struct Saved {
    pub value: Value,
    /// If the saved tensor is an output of this node, its index. Such a tensor is saved untracked,
    /// or the node would be in a reference cycle with itself.
    pub output: Option<usize>,
}

#[derive(Clone)]
pub(super) enum Value {
    Kept(Tensor),
    /// A tensor that a checkpoint recomputes: the checkpoint, the tensor's index in it, and its
    /// edge.
    Recomputed(Arc<Checkpoint>, usize, Option<Edge>),
}

impl Node {
    pub fn new(
        name: &'static str,
        outputs: &[&Tensor],
        inputs: Few<Option<Edge>>,
        rules: Few<Rule>,
    ) -> Node {
        let meta = |output: &&Tensor| TensorMeta {
            shape: PerDim::from_slice(output.shape()),
            dtype: output.dtype(),
            device: output.device(),
        };
        Node {
            name,
            leaf: None,
            outputs: outputs.iter().map(meta).collect(),
            inputs,
            rules: Lock::new(rules),
            hooks: OnceLock::new(),
            drop_parent: None,
        }
    }

    pub fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The gradients of the `needed` inputs. Unless they are retained, the saved values are freed.
    pub fn backward(
        self: &Arc<Node>,
        gradients: &mut [Option<Tensor>],
        needed: &[bool],
        retain: bool,
    ) -> Result<Few<Option<Gradient>>> {
        let mut results: Few<Option<Gradient>> = smallvec![None; self.inputs.len()];
        for Rule { inputs, saved, formula, sparse } in self.take_rules(retain) {
            let (is_last, needed) =
                (!needed[inputs.end..].contains(&true), &needed[inputs.clone()]);
            if !needed.contains(&true) {
                continue;
            }
            let _span = crate::profile::rule(self.name);
            let Some(saved) = saved else {
                let name = self.name;
                bail!(
                    Autograd,
                    "an earlier backward pass freed what {name} saved; give that pass retain_graph"
                );
            };
            let saved = saved
                .into_iter()
                .map(|saved| self.restore(saved))
                .collect::<Result<Few<Tensor>>>()?;
            let own = formula(BackwardContext { gradients, is_last, saved: &saved, needed })?;
            for (input, gradient) in inputs.zip(own) {
                results[input] =
                    gradient.map(|gradient| match (saved.last(), &self.inputs[input]) {
                        (Some(ids), Some(edge)) if sparse => Gradient::RowSparse(RowSparse {
                            terms: vec![(ids.clone(), gradient)],
                            len: edge.node.outputs[edge.output].shape[0],
                        }),
                        _ => Gradient::Dense(gradient),
                    });
            }
        }
        Ok(results)
    }

    fn take_rules(&self, retain: bool) -> Few<Rule> {
        let mut rules = self.rules.lock();
        let take = |rule: &mut Rule| match rule.saved.take_if(|saved| !retain && !saved.is_empty())
        {
            Some(saved) => Rule { saved: Some(saved), ..rule.clone() },
            None => rule.clone(),
        };
        rules.iter_mut().map(take).collect()
    }

    fn restore(self: &Arc<Node>, Saved { value, output }: Saved) -> Result<Tensor> {
        let tensor = match value {
            Value::Kept(tensor) => tensor,
            Value::Recomputed(checkpoint, number, edge) => {
                checkpoint.value(number)?.with_edge(edge)
            }
        };
        Ok(match output {
            Some(output) if crate::is_grad_enabled() => {
                tensor.with_edge(Some(Edge { node: self.clone(), output }))
            }
            _ => tensor,
        })
    }

    /// Removes one of this node's references to other nodes, and returns it. Saved tensors hold
    /// such references too.
    fn release(&mut self) -> Option<Arc<Node>> {
        let rules = self.rules.get_mut();
        while let Some(rule) = rules.last_mut() {
            let edge = match rule.saved.as_mut().and_then(Few::pop).map(|saved| saved.value) {
                Some(Value::Kept(tensor)) => tensor.edge().cloned(),
                Some(Value::Recomputed(.., edge)) => edge,
                None => rules.pop().and(None),
            };
            if let Some(edge) = edge {
                return Some(edge.node);
            }
        }
        std::iter::from_fn(|| self.inputs.pop()).flatten().next().map(|edge| edge.node)
    }
}

/// Drops the graph in a loop, since recursion would overflow the stack on a deep graph. The loop's
/// stack is a linked list through `drop_parent`, so it allocates nothing: a graph may be dropped
/// because memory has run out.
impl Drop for Node {
    fn drop(&mut self) {
        let mut top: Option<Arc<Node>> = None;
        loop {
            let node = top.as_mut().and_then(Arc::get_mut).unwrap_or(&mut *self);
            if let Some(mut input) = node.release() {
                if let Some(unshared) = Arc::get_mut(&mut input) {
                    unshared.drop_parent = top;
                    top = Some(input);
                }
            } else if let Some(mut emptied) = top {
                top = Arc::get_mut(&mut emptied).and_then(|node| node.drop_parent.take());
            } else {
                return;
            }
        }
    }
}
