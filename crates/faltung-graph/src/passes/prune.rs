//! Removes the nodes and constants that no output depends on.

use crate::graph::{Block, Graph, Id};

pub(super) fn prune(graph: &mut Graph) {
    let mut is_live = vec![false; graph.values.len()];
    prune_block(&mut graph.body, &mut is_live);
    for (number, _) in is_live.iter().enumerate().filter(|(_, is_live)| !**is_live) {
        graph.values[Id(number)].constant = None;
    }
}

fn prune_block(block: &mut Block, is_live: &mut [bool]) {
    block.outputs.iter().for_each(|id| is_live[id.0] = true);
    block.nodes.reverse();
    block.nodes.retain_mut(|node| {
        let is_needed = node.outputs.iter().any(|id| is_live[id.0]);
        if is_needed {
            // An absorbed node is dead even if its replacement has taken over some of its outputs.
            node.outputs.iter().for_each(|id| is_live[id.0] = false);
            node.inputs.iter().for_each(|id| is_live[id.0] = true);
            node.op.blocks_mut().iter_mut().for_each(|inner| prune_block(inner, is_live));
        }
        is_needed
    });
    block.nodes.reverse();
}
