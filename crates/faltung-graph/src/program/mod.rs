//! The executor: a graph as a list of steps over numbered slots.
//!
//! Nothing in a program depends on the sizes of its inputs, and it does not change as it runs, so
//! any number of threads can run it at once.

mod args;
mod compile;
mod evaluate;
mod layers;
mod placement;
mod value;

pub(crate) use args::Args;
use args::Operand;
pub(crate) use evaluate::evaluate_constant;
use faltung::{Device, Result, Tensor, internal};
use faltung_core::{PerDim, ensure};
use placement::{Placement, Placements};
pub(crate) use value::{IntoResults, Results, Value};

use crate::graph::{Op, Origin};

pub(crate) struct Program {
    constants: Vec<Value>,
    slots: usize,
    main: Routine,
    placements: Placements,
}

/// A compiled block.
struct Routine {
    inputs: Vec<usize>,
    steps: Vec<Step>,
    outputs: Vec<Operand>,
}

struct Step {
    action: Action,
    inputs: Vec<Operand>,
    /// The slot of each result, unless nothing uses it.
    outputs: Vec<Option<usize>>,
    /// The slots that no later step reads.
    expired: Vec<usize>,
    origin: Origin,
}

enum Action {
    Compute(Op),
    If(Box<[Routine; 2]>),
    Loop(Box<Routine>),
}

/// The state of one run.
struct Frame<'a> {
    slots: Vec<Value>,
    constants: &'a [Value],
    /// `None` on the CPU.
    placement: Option<&'a Placement>,
}

impl Program {
    /// Runs on the first device other than the CPU that holds an input, or else on the CPU.
    pub fn run(&self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let device = inputs.iter().map(Tensor::device).find(|&device| device != Device::cpu());
        let placement = device.map(|device| self.placements.on(device, self.constants.len()));
        let mut frame = Frame {
            slots: vec![Value::Absent; self.slots],
            constants: &self.constants,
            placement: placement.as_deref(),
        };
        let results = frame.call(&self.main, inputs.into_iter().map(Value::Tensor))?;
        let placed = |value: Value| value.tensor()?.to_device(device.unwrap_or(Device::cpu()));
        results.into_iter().map(placed).collect()
    }
}

impl Frame<'_> {
    fn call(&mut self, routine: &Routine, inputs: impl Iterator<Item = Value>) -> Result<Results> {
        routine.inputs.iter().zip(inputs).for_each(|(&slot, value)| self.slots[slot] = value);
        for step in &routine.steps {
            let results = self.perform(step).map_err(|error| error.about(&step.origin))?;
            step.expired.iter().for_each(|&slot| self.slots[slot] = Value::Absent);
            for (slot, value) in step.outputs.iter().zip(results) {
                if let &Some(slot) = slot {
                    self.slots[slot] = value;
                }
            }
        }
        let mut args = self.args(&routine.outputs);
        Ok((0..args.len()).map(|index| args.take_value(index)).collect())
    }

    fn args<'b>(&'b mut self, operands: &'b [Operand]) -> Args<'b> {
        Args::new(operands, &mut self.slots, self.constants, self.placement)
    }

    fn perform(&mut self, step: &Step) -> Result<Results> {
        match &step.action {
            Action::Compute(op) => {
                let _span = internal::profile(step.origin.operator, &step.origin.name);
                let results = op.evaluate(&mut self.args(&step.inputs))?;
                let (made, wanted) = (results.len(), step.outputs.len());
                ensure!(made >= wanted, Shape, "it gives {made} results, but has {wanted} outputs");
                Ok(results)
            }
            Action::If(branches) => {
                let holds = self.args(&step.inputs).int(0)? != 0;
                self.call(&branches[usize::from(!holds)], std::iter::empty())
            }
            Action::Loop(body) => self.repeat(body, &step.inputs),
        }
    }

    fn repeat(&mut self, body: &Routine, inputs: &[Operand]) -> Result<Results> {
        let mut args = self.args(inputs);
        let count = args.optional_int(0)?.unwrap_or(i64::MAX);
        let mut goes_on = args.optional_int(1)?.is_none_or(|condition| condition != 0);
        let mut state: Results = (2..args.len()).map(|index| args.take_value(index)).collect();
        let carried = state.len();
        let mut lists = vec![Vec::new(); body.outputs.len() - 1 - carried];
        let mut iteration = 0;
        while goes_on && iteration < count {
            let counters = [Tensor::new(iteration)?, Tensor::new(true)?].map(Value::Tensor);
            let mut results = self.call(body, counters.into_iter().chain(state))?.into_iter();
            goes_on = results.next().expect("a body has a condition").int()? != 0;
            state = results.by_ref().take(carried).collect();
            for (list, item) in lists.iter_mut().zip(results) {
                list.try_reserve(1).map_err(internal::headroom::exhausted)?;
                list.push(item.tensor()?.clone());
            }
            iteration += 1;
        }
        Ok(state.into_iter().chain(lists.into_iter().map(Value::sequence_of)).collect())
    }
}

/// The index of an axis, which counts from the end if it is negative.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    ensure!((-count..count).contains(&axis), Index, "there is no axis {axis} in {rank} dimensions");
    Ok(if axis < 0 { axis + count } else { axis } as usize)
}

/// The dimensions after the batch and the channels.
pub(crate) fn spatial_dims(x: &Tensor) -> Result<PerDim<isize>> {
    ensure!(x.rank() > 2, Shape, "the shape {:?} has no spatial axes", x.shape());
    Ok((2..x.rank() as isize).collect())
}
