//! The backward pass: it visits the graph in topological order. Gradients are accumulated, and
//! summed back to their inputs' shapes, only here.

use std::collections::HashMap;
use std::sync::Arc;

use faltung_core::{Result, bail, ensure};
use smallvec::smallvec;

use super::Backward;
use super::gradient::Gradient;
use super::node::{Edge, Few, Node, TensorMeta};
use crate::Tensor;
use crate::context::with_grad_enabled;
use crate::headroom::{self, exhausted};

type Deliver<'a> = dyn FnMut(&Node, &mut [Option<Gradient>]) -> Result<()> + 'a;

/// Backpropagates from `outputs`. For each node that is `wanted`, `deliver` gets the gradients of
/// that node's outputs once they are complete.
pub(super) fn run(
    outputs: &[&Tensor],
    options: Backward,
    wanted: &dyn Fn(&Node) -> bool,
    deliver: &mut Deliver,
) -> Result<()> {
    let Backward { upstream, retain_graph, create_graph } = options;
    let seeds = seeds(outputs, upstream)?;
    let mut graph = Graph::default();
    let roots =
        seeds.iter().map(|(edge, _)| graph.index(&edge.node)).collect::<Result<Vec<_>>>()?;
    let order = graph.order()?;
    for &index in order.iter().rev() {
        let NodeState { node, inputs, .. } = &graph.states[index];
        graph.states[index].is_needed =
            wanted(node) || inputs.iter().flatten().any(|&input| graph.states[input].is_needed);
    }

    with_grad_enabled(create_graph, || {
        for (index, (edge, gradient)) in roots.into_iter().zip(seeds) {
            graph.states[index].accumulate(
                edge.output,
                Gradient::Dense(if create_graph { gradient } else { gradient.detach() }),
            )?;
        }
        for index in order {
            let state = &mut graph.states[index];
            let (node, inputs) = (state.node, std::mem::take(&mut state.inputs));
            let mut gradients = std::mem::take(&mut state.gradients);
            if gradients.iter().all(Option::is_none) {
                continue;
            }
            headroom::spend(0)?;
            let hooks = node.hooks.get().map(|hooks| hooks.lock().clone());
            for (output, hook) in hooks.unwrap_or_default() {
                if let Some(gradient) = gradients[output].take() {
                    gradients[output] = Some(Gradient::Dense(hook(gradient.dense()?)?));
                }
            }
            if wanted(node) {
                deliver(node, &mut gradients)?;
            }
            let needed: Few<bool> = inputs
                .iter()
                .map(|input| input.is_some_and(|input| graph.states[input].is_needed))
                .collect();
            if !needed.contains(&true) {
                continue;
            }
            let mut gradients = gradients
                .into_iter()
                .map(|gradient| gradient.map(Gradient::dense).transpose())
                .collect::<Result<Few<_>>>()?;
            let results =
                node.backward(&mut gradients, &needed, retain_graph.unwrap_or(create_graph))?;
            // A rule may return its incoming gradient unchanged. Dropping this reference to it lets
            // the accumulation below add in place.
            drop(gradients);
            for (number, result) in
                results.into_iter().enumerate().filter(|&(number, _)| needed[number])
            {
                if let (Some(gradient), Some(input), Some(edge)) =
                    (result, inputs[number], &node.inputs[number])
                {
                    graph.states[input].accumulate(edge.output, gradient)?;
                }
            }
        }
        Ok(())
    })
}

/// Each output's edge in the graph, with its upstream gradient.
fn seeds<'a>(outputs: &[&'a Tensor], upstream: Vec<Tensor>) -> Result<Vec<(&'a Edge, Tensor)>> {
    let (count, given) = (outputs.len(), upstream.len());
    ensure!(
        given == 0 || given == count,
        Autograd,
        "there are {count} outputs, but {given} upstream gradients"
    );
    let mut upstream = upstream.into_iter();
    let seed = |&output: &&'a Tensor| {
        let (Some(edge), shape) = (output.edge(), output.shape()) else {
            bail!(
                Autograd,
                "the output is not tracked: it must be computed from a tensor with requires_grad, \
                 outside no_grad"
            );
        };
        let gradient = match upstream.next() {
            Some(gradient) => gradient,
            None if output.numel() == 1 => output.ones_like()?,
            None => bail!(
                Autograd,
                "an output of shape {shape:?} needs an upstream gradient; only a single number \
                 does not"
            ),
        };
        let own = gradient.shape();
        ensure!(
            own == shape,
            Shape,
            "the output has the shape {shape:?}, but its upstream gradient has {own:?}"
        );
        Ok((edge, gradient))
    };
    outputs.iter().map(seed).collect()
}

#[derive(Default)]
struct Graph<'a> {
    states: Vec<NodeState<'a>>,
    by_address: HashMap<usize, usize>,
}

/// What one backward pass knows about a node.
struct NodeState<'a> {
    node: &'a Arc<Node>,
    /// For each of the node's tracked inputs, the index of its state in the [`Graph`].
    inputs: Few<Option<usize>>,
    /// The number of uses of this node's outputs by nodes that are not yet in the order.
    dependencies: usize,
    /// Whether this node is wanted, or was computed from one that is.
    is_needed: bool,
    /// The gradient accumulated so far, for each output.
    gradients: Few<Option<Gradient>>,
}

impl<'a> Graph<'a> {
    fn index(&mut self, node: &'a Arc<Node>) -> Result<usize> {
        let room = (self.states.capacity(), self.by_address.capacity());
        self.states.try_reserve(1).and(self.by_address.try_reserve(1)).map_err(exhausted)?;
        let has_grown = room != (self.states.capacity(), self.by_address.capacity());
        headroom::spend(if has_grown { size_of_val(&self.states[..]) } else { 0 })?;
        Ok(*self.by_address.entry(node.address()).or_insert_with(|| {
            let gradients = smallvec![None; node.outputs.len()];
            self.states.push(NodeState {
                node,
                inputs: Few::new(),
                dependencies: 0,
                is_needed: false,
                gradients,
            });
            self.states.len() - 1
        }))
    }

    /// Discovers all nodes that the roots were computed from, and sorts them so that each comes
    /// after the nodes that use it. Ready nodes are taken last in, first out, so a layer's weight
    /// gradients are finished before the backward pass of the layer before it starts.
    fn order(&mut self) -> Result<Vec<usize>> {
        let mut next = 0;
        while let Some(&NodeState { node, .. }) = self.states.get(next) {
            for edge in &node.inputs {
                let input = edge.as_ref().map(|edge| self.index(&edge.node)).transpose()?;
                input.inspect(|&input| self.states[input].dependencies += 1);
                self.states[next].inputs.push(input);
            }
            next += 1;
        }
        let (mut ready, mut order) = (Vec::new(), Vec::new());
        ready.try_reserve_exact(next).and(order.try_reserve_exact(next)).map_err(exhausted)?;
        headroom::spend(2 * next * size_of::<usize>())?;
        ready.extend((0..next).filter(|&index| self.states[index].dependencies == 0));
        while let Some(index) = ready.pop() {
            order.push(index);
            for input in self.states[index].inputs.clone().into_iter().flatten() {
                self.states[input].dependencies -= 1;
                if self.states[input].dependencies == 0 {
                    ready.push(input);
                }
            }
        }
        Ok(order)
    }
}

impl NodeState<'_> {
    fn accumulate(&mut self, output: usize, gradient: Gradient) -> Result<()> {
        let gradient = match gradient {
            Gradient::Dense(gradient) => {
                Gradient::Dense(fit_to_meta(gradient, &self.node.outputs[output])?)
            }
            rows => rows,
        };
        self.gradients[output] = Some(match self.gradients[output].take() {
            Some(sum) => sum.add(gradient)?,
            None => gradient,
        });
        Ok(())
    }
}

/// Gives a gradient the shape, dtype and device of its tensor. Dimensions that the operation
/// broadcast are summed.
fn fit_to_meta(gradient: Tensor, meta: &TensorMeta) -> Result<Tensor> {
    if *gradient.shape() == *meta.shape
        && gradient.dtype() == meta.dtype
        && gradient.device() == meta.device
    {
        return Ok(gradient);
    }
    gradient.sum_to(&meta.shape)?.to_dtype(meta.dtype)?.to_device(meta.device)
}
