//! Constant folding: runs the nodes whose inputs are all constants, and takes the branches whose
//! conditions are.

use std::collections::HashMap;

use faltung::{ErrorKind, Result, Tensor};
use faltung_core::budget::with_budget;
use faltung_core::ensure;

use crate::graph::{ABSENT, Block, Graph, Id, Node, Op, Values};
use crate::program::{Value, evaluate_constant};

struct Folder<'a> {
    values: &'a mut Values,
    /// The uses of each value that are not folded. A constant is freed with its last.
    uses: Vec<usize>,
    /// The bytes that new constants may still take.
    budget: usize,
    /// The outputs of a branch that was taken, by the outputs of its `If`.
    aliases: HashMap<Id, Id>,
}

pub(super) fn fold(graph: &mut Graph, budget: usize) -> Result<()> {
    let uses = graph.uses();
    let aliases = HashMap::new();
    Folder { values: &mut graph.values, uses, budget, aliases }.block(&mut graph.body)
}

impl Folder<'_> {
    fn block(&mut self, block: &mut Block) -> Result<()> {
        let mut pending = std::mem::take(&mut block.nodes);
        pending.reverse();
        while let Some(mut node) = pending.pop() {
            node.inputs.iter_mut().for_each(|id| *id = self.original(*id));
            if let Some(branch) = self.taken_branch(&mut node) {
                for (&result, &output) in branch.outputs.iter().zip(&node.outputs) {
                    let result = self.original(result);
                    self.uses[result.0] += self.uses[output.0];
                    self.aliases.insert(output, result);
                }
                pending.extend(branch.nodes.into_iter().rev());
            } else if !self.node(&mut node).map_err(|error| error.about(&node.origin))? {
                self.values.infer(&node);
                block.nodes.push(node);
            }
        }
        block.outputs.iter_mut().for_each(|id| *id = self.original(*id));
        Ok(())
    }

    fn original(&self, mut id: Id) -> Id {
        while let Some(&earlier) = self.aliases.get(&id) {
            id = earlier;
        }
        id
    }

    fn taken_branch(&self, node: &mut Node) -> Option<Block> {
        let holds = self.values.constant(node.input(0))?.item::<bool>().ok()?;
        let Op::If(branches) = &mut node.op else { return None };
        Some(std::mem::take(&mut branches[usize::from(!holds)]))
    }

    /// Returns whether the node's outputs have become constants.
    fn node(&mut self, node: &mut Node) -> Result<bool> {
        node.op.blocks_mut().iter_mut().try_for_each(|inner| self.block(inner))?;
        let Some(results) = self.evaluate(node)? else { return Ok(false) };
        for (&id, tensor) in node.outputs.iter().zip(results) {
            // A view of an input is charged only for the bytes by which it is larger than that input.
            // A broadcast takes no memory, but whatever reads it takes time for its full size.
            let inputs = node.inputs.iter().filter_map(|&id| self.values.constant(id));
            let viewed = inputs.filter(|input| input.shares_memory(&tensor)).map(bytes_of).max();
            let bytes = bytes_of(&tensor).saturating_sub(viewed.unwrap_or(0));
            let (shape, left) = (tensor.shape(), self.budget);
            ensure!(
                bytes <= left,
                OutOfMemory,
                "{TOO_LARGE}: {shape:?} needs {bytes} bytes, but only {left} are allowed"
            );
            self.budget -= bytes;
            self.values.set_constant(id, tensor);
        }
        for &id in &node.inputs {
            self.uses[id.0] -= 1;
            if self.uses[id.0] == 0 {
                self.values[id].constant = None;
            }
        }
        Ok(true)
    }

    /// A node that fails is left as it is, since it may lie in a branch that never runs.
    fn evaluate(&self, node: &Node) -> Result<Option<Vec<Tensor>>> {
        let input = |&id: &Id| match id {
            ABSENT => Some(Value::Absent),
            _ => self.values.constant(id).cloned().map(Value::Tensor),
        };
        let inputs: Option<Vec<Value>> = node.inputs.iter().map(input).collect();
        let is_foldable =
            !matches!(node.op, Op::If(_) | Op::Loop(_) | Op::Call { is_pure: false, .. });
        let Some(inputs) = inputs.filter(|_| is_foldable) else { return Ok(None) };
        match with_budget(self.budget, || evaluate_constant(&node.op, &inputs)) {
            Ok(results) if results.len() >= node.outputs.len() => {
                Ok(results.iter().map(|result| result.tensor().ok().cloned()).collect())
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(error.about(TOO_LARGE)),
            _ => Ok(None),
        }
    }
}

fn bytes_of(tensor: &Tensor) -> usize {
    tensor.numel().saturating_mul(tensor.dtype().size())
}

const TOO_LARGE: &str = "it folds into a constant that is too large";
