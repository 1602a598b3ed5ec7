//! Applies a rule to each node of a graph.
//!
//! A rule looks at one node, and back from it at the nodes that make its inputs. It answers with
//! the operation and the inputs that take this node's place. The nodes that it has absorbed lose
//! their only use, and pruning removes them.

use std::collections::HashMap;

use faltung::{DType, Result, Tensor};

use crate::graph::{Binary, Block, Graph, Id, Ids, Node, Op, Origin, Values};

pub(super) type Rule = fn(&mut Matcher<'_>, &Node) -> Result<Option<Replacement>>;

pub(super) struct Replacement {
    pub op: Op,
    pub inputs: Ids,
    /// The node whose name it goes by.
    pub origin: Origin,
    /// Those of an absorbed node after its first. Only the block's outputs may use them.
    pub further_outputs: Ids,
}

pub(super) struct Matcher<'a> {
    pub values: &'a mut Values,
    uses: &'a [usize],
    /// The earlier nodes of this block.
    nodes: Vec<Node>,
    /// The index in `nodes` of each value's node.
    producers: HashMap<Id, usize>,
}

pub(super) fn rewrite(graph: &mut Graph, rule: Rule) -> Result<()> {
    let uses = graph.uses();
    rewrite_block(&mut graph.body, &mut graph.values, &uses, rule)
}

fn rewrite_block(block: &mut Block, values: &mut Values, uses: &[usize], rule: Rule) -> Result<()> {
    let mut matcher = Matcher { values, uses, nodes: Vec::new(), producers: HashMap::new() };
    for mut node in std::mem::take(&mut block.nodes) {
        for inner in node.op.blocks_mut() {
            rewrite_block(inner, matcher.values, uses, rule)?;
        }
        let found = rule(&mut matcher, &node).map_err(|error| error.about(&node.origin))?;
        if let Some(Replacement { op, inputs, origin, further_outputs }) = found {
            node.outputs.extend(further_outputs);
            node = Node { op, inputs, origin, outputs: node.outputs };
        }
        matcher.values.infer(&node);
        matcher.producers.extend(node.outputs.iter().map(|&id| (id, matcher.nodes.len())));
        matcher.nodes.push(node);
    }
    block.nodes = matcher.nodes;
    Ok(())
}

impl From<&Node> for Replacement {
    fn from(node: &Node) -> Replacement {
        Replacement {
            op: node.op.clone(),
            inputs: node.inputs.clone(),
            origin: node.origin.clone(),
            further_outputs: node.outputs.iter().skip(1).copied().collect(),
        }
    }
}

impl Replacement {
    pub fn set_input(&mut self, index: usize, id: Id) {
        self.inputs.resize(self.inputs.len().max(index + 1), crate::graph::ABSENT);
        self.inputs[index] = id;
    }
}

impl Matcher<'_> {
    /// The node of this block that makes a value.
    pub fn producer(&self, id: Id) -> Option<&Node> {
        self.producers.get(&id).map(|&index| &self.nodes[index])
    }

    /// The node that makes a value, if that has no other use.
    pub fn sole(&self, id: Id) -> Option<&Node> {
        self.producer(id).filter(|_| self.uses.get(id.0) == Some(&1))
    }

    /// A float constant.
    pub fn floats(&self, id: Id) -> Option<&Tensor> {
        self.values.constant(id).filter(|tensor| tensor.dtype().is_float())
    }

    /// The one element of a float constant that adds no dimensions to `other` by broadcasting.
    pub fn scalar(&self, id: Id, other: Id) -> Option<f64> {
        let tensor = self.floats(id).filter(|own| own.rank() <= self.values[other].min_rank)?;
        (tensor.numel() == 1).then(|| tensor.to_dtype(DType::F64).ok()?.item().ok())?
    }
}

/// The operands of a node of this operation, in each order in which it can take them.
pub(super) fn operands(node: &Node, wanted: Binary) -> impl Iterator<Item = [Id; 2]> + use<> {
    let count = match node.op {
        Op::Binary(op) if op != wanted => 0,
        Op::Binary(Binary::Add | Binary::Mul | Binary::Max | Binary::Min) => 2,
        Op::Binary(_) => 1,
        _ => 0,
    };
    let (a, b) = (node.input(0), node.input(1));
    [[a, b], [b, a]].into_iter().take(count)
}
