//! Graphs of operations with PyTorch's names, for the `torch.compile` back end. Only faltung's own
//! packages may use this module, which may change at any time.

mod lower;

use faltung::{DType, Result, Tensor, no_grad};
use faltung_bindings::{Operation, Value};

use crate::graph::{Block, Graph, Id, Ids, Node, Op, Origin, Values};
use crate::passes;
use crate::program::Program;

/// The most bytes that the constants computed from frozen weights may take.
const FOLDING_BUDGET: usize = isize::MAX as usize;

/// A value of the graph.
#[derive(Clone, Copy)]
pub struct Slot {
    id: Id,
    /// `None` for a number, which is passed as a tensor with no dimensions.
    kind: Option<Kind>,
}

/// What is known of a tensor when the graph is built.
#[derive(Clone, Copy)]
pub struct Kind {
    /// The number of dimensions.
    pub rank: usize,
    /// The type of the elements.
    pub dtype: DType,
}

/// What a parameter of an operation is given.
#[derive(Clone)]
pub enum Argument {
    /// A value that is known at run time.
    Slot(Slot),
    /// A value that is known now.
    Literal(Value),
    /// A list in which there are slots.
    List(Vec<Argument>),
}

/// A graph that is being built.
pub struct Builder {
    values: Values,
    body: Block,
}

/// An optimised graph.
pub struct Compiled(Program);

impl Default for Builder {
    fn default() -> Builder {
        Builder { values: Values::new(), body: Block::default() }
    }
}

impl Builder {
    fn slot(&mut self, kind: Option<Kind>) -> Slot {
        let id = self.values.add();
        self.values[id].min_rank = kind.map_or(0, |kind| kind.rank);
        Slot { id, kind }
    }

    /// Adds an input: a tensor of this kind, or else a number.
    pub fn input(&mut self, kind: Option<Kind>) -> Slot {
        let slot = self.slot(kind);
        self.body.inputs.push(slot.id);
        slot
    }

    /// Adds a tensor that never changes, and so can be folded and kept packed.
    pub fn constant(&mut self, tensor: Tensor) -> Slot {
        let kind = Some(Kind { rank: tensor.rank(), dtype: tensor.dtype() });
        Slot { id: self.values.add_constant(tensor), kind }
    }

    /// Adds a call with an argument for each parameter, and gives its `results`. A norm that updates
    /// running statistics has their new values as its second and third. `name` is for profiles.
    pub fn call(
        &mut self,
        operation: &'static Operation,
        arguments: Vec<Argument>,
        results: &[Kind],
        name: &str,
    ) -> Vec<Slot> {
        let (op, inputs): (Op, Ids) = lower::lower(&mut self.values, operation, arguments);
        let slots = Vec::from_iter(results.iter().map(|&kind| self.slot(Some(kind))));
        let outputs = slots.iter().map(|slot| slot.id).collect();
        let origin = Origin { operator: operation.name, name: name.into() };
        self.body.nodes.push(Node { op, inputs, outputs, origin });
        slots
    }

    /// Optimises the graph that computes `outputs`.
    pub fn finish(mut self, outputs: &[Slot]) -> Result<Compiled> {
        self.body.outputs = outputs.iter().map(|slot| slot.id).collect();
        let mut graph = Graph { values: self.values, body: self.body };
        no_grad(|| passes::optimize(&mut graph, FOLDING_BUDGET))?;
        Ok(Compiled(Program::compile(graph)))
    }
}

impl Compiled {
    /// The outputs, which are tracked where they depend on a tracked input.
    pub fn run(&self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.0.run(inputs)
    }
}
