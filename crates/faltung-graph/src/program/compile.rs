//! Turns a graph into a program: gives each value a slot, and finds its last use.

use std::collections::{HashMap, HashSet};

use super::{Action, Operand, Program, Routine, Step, Value};
use crate::graph::{ABSENT, Block, Graph, Id, Node, Op, Values};

struct Compiler {
    values: Values,
    /// The index of each value among the constants or among the slots.
    places: HashMap<Id, usize>,
    constants: Vec<Value>,
    slots: usize,
}

impl Program {
    pub fn compile(Graph { values, body }: Graph) -> Program {
        let places = HashMap::from([(ABSENT, 0)]);
        let mut compiler = Compiler { values, places, constants: vec![Value::Absent], slots: 0 };
        let main = compiler.routine(body);
        let Compiler { constants, slots, .. } = compiler;
        Program { constants, slots, main, placements: Default::default() }
    }
}

impl Compiler {
    fn slot(&mut self, id: Id) -> usize {
        *self.places.entry(id).or_insert_with(|| {
            self.slots += 1;
            self.slots - 1
        })
    }

    fn operand(&mut self, id: Id, is_last_use: bool) -> Operand {
        if id == ABSENT {
            return Operand::Constant(0);
        }
        match self.values.constant(id) {
            Some(tensor) => Operand::Constant(*self.places.entry(id).or_insert_with(|| {
                self.constants.push(Value::Tensor(tensor.clone()));
                self.constants.len() - 1
            })),
            None if is_last_use => Operand::Last(self.slot(id)),
            None => Operand::Slot(self.slot(id)),
        }
    }

    /// The operands for `ids`. Those that occur once in `expiring` may be moved out of their slots.
    fn operands(&mut self, ids: &[Id], expiring: &HashMap<Id, usize>) -> Vec<Operand> {
        ids.iter().map(|id| self.operand(*id, expiring.get(id) == Some(&1))).collect()
    }

    /// Goes backwards through the block, so the first use that it meets of a value is the last.
    /// A block frees only its own values, since it may run again.
    fn routine(&mut self, block: Block) -> Routine {
        let defined = block.nodes.iter().flat_map(|node| &node.outputs).chain(&block.inputs);
        let mut unused: HashSet<Id> = defined.copied().collect();
        let expiring = take_last_uses(&mut unused, |visit| {
            block.outputs.iter().copied().for_each(visit);
        });
        let outputs = self.operands(&block.outputs, &expiring);
        let steps = block.nodes.into_iter().rev().map(|node| self.step(node, &mut unused));
        let mut steps = Vec::from_iter(steps);
        steps.reverse();
        Routine { inputs: block.inputs.iter().map(|&id| self.slot(id)).collect(), steps, outputs }
    }

    fn step(&mut self, node: Node, unused: &mut HashSet<Id>) -> Step {
        let slot = |id: &Id| (!unused.contains(id)).then(|| self.slot(*id));
        let outputs = node.outputs.iter().map(slot).collect();
        let expiring = take_last_uses(unused, |visit| node.for_each_use(visit));
        let inputs = self.operands(&node.inputs, &expiring);
        let expired = expiring.keys().map(|&id| self.slot(id)).collect();
        let action = match node.op {
            Op::If(branches) => Action::If(Box::new(branches.map(|block| self.routine(block)))),
            Op::Loop(body) => Action::Loop(Box::new(self.routine(*body))),
            op => Action::Compute(op),
        };
        Step { action, inputs, outputs, expired, origin: node.origin }
    }
}

/// Removes from `unused` what `for_each_use` visits, and counts the visits to each of those.
fn take_last_uses(
    unused: &mut HashSet<Id>,
    for_each_use: impl FnOnce(&mut dyn FnMut(Id)),
) -> HashMap<Id, usize> {
    let mut counts = HashMap::new();
    for_each_use(&mut |id| {
        if unused.remove(&id) || counts.contains_key(&id) {
            *counts.entry(id).or_default() += 1;
        }
    });
    counts
}
