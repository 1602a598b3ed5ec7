//! The order in which nodes can run. The standard asks files for it, but not all tools comply.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use faltung::Result;
use faltung_core::bail;

use crate::onnx::proto::{GraphProto, NodeProto};

/// A topological order, which is the file's own if that is one.
pub(super) fn sorted(nodes: &[NodeProto]) -> Result<Vec<&NodeProto>> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        producers.extend(node.output.iter().map(|name| (&**name, index)));
    }
    producers.remove("");
    let sources = |node| needs(node).into_iter().filter_map(|name| producers.get(name).copied());
    let (mut waiting, mut consumers) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (index, node) in nodes.iter().enumerate() {
        for source in sources(node) {
            waiting[index] += 1;
            consumers[source].push(index);
        }
    }
    let free = (0..nodes.len()).filter(|&index| waiting[index] == 0);
    let (mut ready, mut order) = (BinaryHeap::from_iter(free.map(Reverse)), Vec::new());
    while let Some(Reverse(index)) = ready.pop() {
        order.push(&nodes[index]);
        for &consumer in &consumers[index] {
            waiting[consumer] -= 1;
            if waiting[consumer] == 0 {
                ready.push(Reverse(consumer));
            }
        }
    }
    let Some(mut stuck) = waiting.iter().position(|&count| count > 0) else { return Ok(order) };
    // Each node that is left waits for another such node, so going back from it reaches a cycle.
    let mut seen = HashSet::new();
    while seen.insert(stuck) {
        stuck = sources(&nodes[stuck]).find(|&source| waiting[source] > 0).unwrap_or(stuck);
    }
    bail!(Format, "the graph has a cycle through node {:?}", nodes[stuck].label())
}

/// The names that a node reads, itself or in its graphs.
fn needs(node: &NodeProto) -> Vec<&str> {
    node.input.iter().map(String::as_str).chain(node.graphs().flat_map(outer_names)).collect()
}

fn outer_names(graph: &GraphProto) -> Vec<&str> {
    let inputs = graph.input.iter().map(|input| &input.name);
    let stored = graph.initializer.iter().map(|tensor| &tensor.name);
    let made = graph.node.iter().flat_map(|node| &node.output);
    let own: HashSet<&str> = inputs.chain(stored).chain(made).map(String::as_str).collect();
    let outputs = graph.output.iter().map(|output| &*output.name);
    graph.node.iter().flat_map(needs).chain(outputs).filter(|name| !own.contains(name)).collect()
}
