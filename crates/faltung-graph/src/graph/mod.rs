//! The graph that importers build, passes rewrite and a program is compiled from.
//!
//! It is in static single assignment form. Values are numbered across all nested blocks, so a
//! branch or a loop's body refers to an outer value by its [`Id`].

mod op;
mod window;

use std::fmt;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use faltung::Tensor;
pub(crate) use op::{Binary, Convolution, Op, Reduction, Statistics, Transposed, Unary};
use smallvec::SmallVec;
pub(crate) use window::{Padding, Window};

/// The number of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(pub usize);

pub(crate) type Ids = SmallVec<[Id; 4]>;

/// Stands for an optional input that is left out.
pub(crate) const ABSENT: Id = Id(0);

pub(crate) struct Graph {
    pub values: Values,
    pub body: Block,
}

/// Nodes in the order in which they run.
#[derive(Clone, Default)]
pub(crate) struct Block {
    pub inputs: Ids,
    pub nodes: Vec<Node>,
    pub outputs: Ids,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Ids,
    pub outputs: Ids,
    pub origin: Origin,
}

/// The node of the user's model that errors and profiles name.
#[derive(Clone)]
pub(crate) struct Origin {
    pub operator: &'static str,
    pub name: Arc<str>,
}

/// What is known of each value before the graph runs.
pub(crate) struct Values(Vec<Facts>);

#[derive(Default)]
pub(crate) struct Facts {
    pub constant: Option<Tensor>,
    /// A lower bound on the number of dimensions.
    pub min_rank: usize,
    /// Whether it seems to have one pixel, as the gate of a squeeze-and-excite block has. This is a
    /// hint, which no result may depend on.
    pub is_pooled: bool,
}

impl Values {
    pub fn new() -> Values {
        Values(vec![Facts::default()])
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self) -> Id {
        self.0.push(Facts::default());
        Id(self.0.len() - 1)
    }

    pub fn add_constant(&mut self, tensor: Tensor) -> Id {
        let id = self.add();
        self.set_constant(id, tensor);
        id
    }

    pub fn set_constant(&mut self, id: Id, tensor: Tensor) {
        self[id] = Facts { min_rank: tensor.rank(), constant: Some(tensor), is_pooled: false };
    }

    pub fn constant(&self, id: Id) -> Option<&Tensor> {
        self[id].constant.as_ref()
    }

    /// Records what follows for a node's outputs from the facts of its inputs.
    pub fn infer(&mut self, node: &Node) {
        let is_pooled = match &node.op {
            Op::GlobalMean | Op::Reduce { .. } => true,
            Op::If(_) | Op::Loop(_) => false,
            _ => {
                let mut variables =
                    node.inputs.iter().filter(|&&id| id != ABSENT && self.constant(id).is_none());
                variables.next().is_some_and(|&first| self[first].is_pooled)
                    && variables.all(|&id| self[id].is_pooled)
            }
        };
        node.outputs.iter().for_each(|&id| self[id].is_pooled = is_pooled);

        let rank = |index: usize| self[node.input(index)].min_rank;
        let widest = (0..node.inputs.len()).map(rank).max().unwrap_or(0);
        let min_rank = match &node.op {
            Op::GlobalMean => rank(0),
            Op::Unary(_) | Op::Binary(_) | Op::Equal | Op::ToFloat | Op::Concat { .. } => widest,
            Op::Conv(_) => widest.max(3),
            Op::MatMul if rank(0).min(rank(1)) >= 2 => widest,
            Op::Linear(_) => rank(0).max(1),
            Op::Norm { .. } | Op::LayerNorm { .. } | Op::Pad(_) | Op::Clamp => rank(0),
            Op::Reduce { keep: true, .. } | Op::Permute(None) => rank(0),
            Op::Permute(Some(order)) => order.len(),
            Op::Reshape { .. } => self.constant(node.input(1)).map_or(0, Tensor::numel),
            _ => return,
        };
        self[node.outputs[0]].min_rank = min_rank;
    }
}

impl Index<Id> for Values {
    type Output = Facts;

    fn index(&self, id: Id) -> &Facts {
        &self.0[id.0]
    }
}

impl IndexMut<Id> for Values {
    fn index_mut(&mut self, id: Id) -> &mut Facts {
        &mut self.0[id.0]
    }
}

impl Graph {
    /// How often each value is an input of a node or an output of a block, by its number.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.values.len()];
        self.body.for_each_use(&mut |id| uses[id.0] += 1);
        uses
    }
}

impl Block {
    pub fn for_each_use(&self, visit: &mut dyn FnMut(Id)) {
        self.nodes.iter().for_each(|node| node.for_each_use(visit));
        self.outputs.iter().copied().for_each(visit);
    }
}

impl Node {
    pub fn input(&self, index: usize) -> Id {
        self.inputs.get(index).copied().unwrap_or(ABSENT)
    }

    /// Visits the inputs, and all that the node's own blocks use.
    pub fn for_each_use(&self, visit: &mut dyn FnMut(Id)) {
        self.inputs.iter().copied().for_each(&mut *visit);
        self.op.blocks().iter().for_each(|block| block.for_each_use(visit));
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {:?} ({})", self.name, self.operator)
    }
}
