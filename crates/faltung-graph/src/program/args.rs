//! The inputs of one step.

use std::sync::{Arc, OnceLock};

use faltung::{DType, Result, Tensor};
use faltung_core::bail;

use super::{Placement, Value};

/// Where an input lies.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    Constant(usize),
    Slot(usize),
    /// A slot that nothing reads afterwards, so the step may take the value and reuse its memory.
    Last(usize),
}

/// A step computes on a device if one of its inputs is there, and [`tensor`](Args::tensor) then
/// moves the others to it. So arithmetic on shapes stays on the host.
pub(crate) struct Args<'a> {
    operands: &'a [Operand],
    slots: &'a mut [Value],
    constants: &'a [Value],
    /// The step's device, unless that is the CPU, and the inputs that were moved to it.
    remote: Option<(&'a Placement, Vec<OnceLock<Tensor>>)>,
}

impl<'a> Args<'a> {
    #[inline]
    pub(super) fn new(
        operands: &'a [Operand],
        slots: &'a mut [Value],
        constants: &'a [Value],
        placement: Option<&'a Placement>,
    ) -> Args<'a> {
        let mut args = Args { operands, slots, constants, remote: None };
        if let Some(placement) = placement {
            let is_there = |index| {
                args.value(index).tensor().is_ok_and(|own| own.device() == placement.device)
            };
            if (0..args.len()).any(is_there) {
                args.remote = Some((placement, vec![OnceLock::new(); operands.len()]));
            }
        }
        args
    }

    pub fn len(&self) -> usize {
        self.operands.len()
    }

    /// An input as it is. One beyond the last is absent.
    #[inline]
    pub fn value(&self, index: usize) -> &Value {
        match self.operands.get(index) {
            Some(&Operand::Constant(at)) => &self.constants[at],
            Some(&(Operand::Slot(at) | Operand::Last(at))) => &self.slots[at],
            None => &Value::Absent,
        }
    }

    pub fn has(&self, index: usize) -> bool {
        !matches!(self.value(index), Value::Absent)
    }

    /// An input on the step's device.
    #[inline]
    pub fn tensor(&self, index: usize) -> Result<&Tensor> {
        let tensor = self.value(index).tensor()?;
        match &self.remote {
            Some((placement, moved)) if tensor.device() != placement.device => {
                let copy = match self.operands[index] {
                    Operand::Constant(at) => &placement.constants[at],
                    _ => &moved[index],
                };
                if let Some(copy) = copy.get() {
                    return Ok(copy);
                }
                let new = tensor.to_device(placement.device)?;
                Ok(copy.get_or_init(|| new))
            }
            _ => Ok(tensor),
        }
    }

    pub fn optional(&self, index: usize) -> Result<Option<&Tensor>> {
        self.has(index).then(|| self.tensor(index)).transpose()
    }

    pub fn tensors(&self) -> Result<Vec<&Tensor>> {
        (0..self.len()).map(|index| self.tensor(index)).collect()
    }

    /// Whether this step is the last to read the input.
    pub fn is_last_use(&self, index: usize) -> bool {
        matches!(self.operands.get(index), Some(Operand::Last(_)))
    }

    /// An input, moved out of its slot at its last use. It must not be read again.
    pub fn take_value(&mut self, index: usize) -> Value {
        match self.operands.get(index) {
            Some(&Operand::Last(at)) => std::mem::take(&mut self.slots[at]),
            _ => self.value(index).clone(),
        }
    }

    /// [`take_value`](Args::take_value) for a tensor, on the step's device.
    pub fn take(&mut self, index: usize) -> Result<Tensor> {
        let tensor = self.tensor(index)?.clone();
        if let Operand::Last(at) = self.operands[index] {
            self.slots[at] = Value::Absent;
        }
        Ok(tensor)
    }

    /// [`take_value`](Args::take_value) for a sequence.
    pub fn take_sequence(&mut self, index: usize) -> Result<Arc<Vec<Tensor>>> {
        match self.take_value(index) {
            Value::Sequence(tensors) => Ok(tensors),
            _ => bail!(Argument, "its input {index} must be a sequence"),
        }
    }

    /// An input's elements, on the host.
    pub fn ints(&self, index: usize) -> Result<Vec<i64>> {
        self.value(index).numbers(DType::I64)
    }

    pub fn optional_ints(&self, index: usize) -> Result<Option<Vec<i64>>> {
        self.has(index).then(|| self.ints(index)).transpose()
    }

    /// An input's elements, none of which may be negative.
    pub fn sizes(&self, index: usize) -> Result<Vec<usize>> {
        let ints = self.ints(index)?;
        match ints.iter().map(|&int| usize::try_from(int)).collect() {
            Ok(sizes) => Ok(sizes),
            Err(_) => bail!(Shape, "the sizes {ints:?} are negative or too large"),
        }
    }

    pub fn floats(&self, index: usize) -> Result<Vec<f64>> {
        self.value(index).numbers(DType::F64)
    }

    /// An input's only element.
    pub fn int(&self, index: usize) -> Result<i64> {
        self.value(index).int()
    }

    pub fn optional_int(&self, index: usize) -> Result<Option<i64>> {
        self.has(index).then(|| self.int(index)).transpose()
    }

    pub fn float(&self, index: usize) -> Result<f64> {
        self.value(index).number(DType::F64)
    }
}
