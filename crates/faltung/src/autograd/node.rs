//! The graph. Nodes point at the nodes of their inputs, and hold only the tensors that they declare.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use faltung_core::{DType, PerDim, Result, bail};
use smallvec::{SmallVec, smallvec};

use crate::{Device, Tensor};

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

impl Edge {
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
    pub outputs: SmallVec<[Form; 1]>,
    /// `None` for an input that is not tracked.
    pub inputs: Few<Option<Edge>>,
    rules: Mutex<Few<Rule>>,
}

/// What the gradient of an output must be like.
pub(super) struct Form {
    pub shape: PerDim<usize>,
    pub dtype: DType,
    pub device: Device,
}

/// How some of a node's inputs get their gradients.
#[derive(Clone)]
pub(super) struct Rule {
    pub inputs: Range<usize>,
    /// `None` once a backward pass has freed them.
    pub saved: Option<Few<Saved>>,
    pub formula: Arc<Formula>,
}

/// Gives a gradient for each of a rule's inputs. It may have the shape to which that input was
/// broadcast, and any dtype.
pub(super) type Formula = dyn Fn(Given<'_>) -> Result<Few<Option<Tensor>>> + Send + Sync;

/// What a formula works from.
pub(crate) struct Given<'a> {
    /// The gradient of each output, or `None` if it is zero. At least one is given.
    pub gradients: &'a [Option<Tensor>],
    pub saved: &'a [Tensor],
    /// Which of the rule's inputs need a gradient.
    #[expect(dead_code, reason = "only rules with several inputs read it")]
    pub needed: &'a [bool],
}

#[derive(Clone)]
pub(super) struct Saved {
    pub tensor: Tensor,
    /// Which of the node's outputs this is. Those are kept untracked, or the node would own itself.
    pub output: Option<usize>,
}

impl Node {
    pub fn new(
        name: &'static str,
        outputs: &[&Tensor],
        inputs: Few<Option<Edge>>,
        rules: Few<Rule>,
    ) -> Node {
        let form = |output: &&Tensor| Form {
            shape: PerDim::from_slice(output.shape()),
            dtype: output.dtype(),
            device: output.device(),
        };
        Node {
            name,
            leaf: None,
            outputs: outputs.iter().map(form).collect(),
            inputs,
            rules: Mutex::new(rules),
        }
    }

    pub fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The gradients of the `needed` inputs. Unless they are retained, the saved values are freed.
    pub fn backward(
        self: &Arc<Node>,
        gradients: &[Option<Tensor>],
        needed: &[bool],
        retain: bool,
    ) -> Result<Few<Option<Tensor>>> {
        let mut results: Few<Option<Tensor>> = smallvec![None; self.inputs.len()];
        for Rule { inputs, saved, formula } in self.take_rules(retain) {
            let needed = &needed[inputs.clone()];
            if !needed.contains(&true) {
                continue;
            }
            let Some(saved) = saved else {
                let name = self.name;
                bail!(
                    Autograd,
                    "an earlier backward pass freed what {name} saved; give that pass retain_graph"
                );
            };
            let saved: Few<Tensor> = saved.into_iter().map(|saved| self.restore(saved)).collect();
            let own = formula(Given { gradients, saved: &saved, needed })?;
            results[inputs].iter_mut().zip(own).for_each(|(result, gradient)| *result = gradient);
        }
        Ok(results)
    }

    fn take_rules(&self, retain: bool) -> Few<Rule> {
        let mut rules = self.rules.lock().unwrap_or_else(PoisonError::into_inner);
        let take = |rule: &mut Rule| match rule.saved.take_if(|saved| !retain && !saved.is_empty())
        {
            Some(saved) => Rule { saved: Some(saved), ..rule.clone() },
            None => rule.clone(),
        };
        rules.iter_mut().map(take).collect()
    }

    fn restore(self: &Arc<Node>, Saved { tensor, output }: Saved) -> Tensor {
        match output {
            Some(output) if crate::is_grad_enabled() => {
                tensor.with_edge(Some(Edge { node: self.clone(), output }))
            }
            _ => tensor,
        }
    }

    /// Lets go of all other nodes, and leaves a share of each in `orphans`.
    fn release(&mut self, orphans: &mut Few<Arc<Node>>) {
        orphans.extend(self.inputs.drain(..).flatten().map(|edge| edge.node));
        let rules = self.rules.get_mut().unwrap_or_else(PoisonError::into_inner);
        for saved in rules.drain(..).filter_map(|rule| rule.saved).flatten() {
            orphans.extend(saved.tensor.edge().map(|edge| edge.node.clone()));
        }
    }
}

/// A loop, since recursion would overflow the stack on a deep graph.
impl Drop for Node {
    fn drop(&mut self) {
        let mut orphans = Few::new();
        self.release(&mut orphans);
        while let Some(node) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(node) {
                node.release(&mut orphans);
            }
        }
    }
}
