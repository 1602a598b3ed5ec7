//! Records the operations of a function, for `faltung-graph` to make a model of.
//!
//! A *traced* tensor has its usual values, and a [`Mark`] that says which node of a [`Tape`] made
//! it. An operation that can be recorded starts by looking for marks, and then calls [`record`].
//! Fused kernels step aside for traced operands, so that their definitions are recorded. Any other
//! access to the elements makes the trace fail, so no value is taken for a constant by mistake.

mod op;

use std::cell::Cell;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use faltung_core::{Error, ErrorKind, Result};
pub use op::{Node, Op, Operand, Statistics};

use crate::{Tensor, is_grad_enabled};

const NOT_RECORDED: &str = "a trace cannot record this operation, nor save it as ONNX";
const READ_DIRECTLY: &str = "the function reads the elements of a tensor that depends on its input";
const DREW_RANDOM: &str = "the function draws random numbers, which a trace would take for \
                           constants. Is a layer still in training mode?";

/// The operations of one call of a function. Once it is dropped, its tensors are ordinary ones.
pub struct Tape(Arc<Shared>);

struct Shared {
    /// `None` once the tape is dropped.
    state: Mutex<Option<State>>,
    is_for_rust: bool,
}

thread_local! {
    /// Whether this thread has drawn random numbers since its latest trace got an input.
    static HAS_DRAWN: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
struct State {
    nodes: Vec<Node>,
    /// The first error. It is kept since the function may ignore it.
    failure: Option<Error>,
}

pub(crate) struct Mark {
    tape: Arc<Shared>,
    node: usize,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, Option<State>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    fn fail(&self, message: impl Into<String>) -> Error {
        let error = Error::new(ErrorKind::Unsupported, message);
        if let Some(state) = &mut *self.state() {
            state.failure.get_or_insert_with(|| error.clone());
        }
        error
    }

    fn operand(self: &Arc<Shared>, tensor: &Tensor) -> Result<Operand> {
        match mark(tensor) {
            // Another library's memory may change before the graph is written.
            None if tensor.array().buffer.is_borrowed() => {
                tensor.deep_clone().map(Operand::Constant)
            }
            None => Ok(Operand::Constant(tensor.clone())),
            Some(mark) if Arc::ptr_eq(&mark.tape, self) => Ok(Operand::Node(mark.node)),
            Some(_) => Err(self.fail(
                "the function uses a tensor that it kept from an earlier call; make that state an \
                 input and an output",
            )),
        }
    }

    fn push(self: &Arc<Shared>, op: Op, inputs: Vec<Operand>, result: Tensor) -> Tensor {
        let Some(state) = &mut *self.state() else { return result };
        state.nodes.push(Node { op, inputs, shape: result.shape().into(), dtype: result.dtype() });
        result.with_mark(Some(Arc::new(Mark { tape: self.clone(), node: state.nodes.len() - 1 })))
    }
}

impl Tape {
    /// If `is_for_rust`, the error for a read on the host gives the line of Rust that reads.
    pub fn new(is_for_rust: bool) -> Tape {
        Tape(Arc::new(Shared { state: Mutex::new(Some(State::default())), is_for_rust }))
    }

    /// Makes `value` the traced input with this index.
    pub fn input(&self, index: usize, value: &Tensor) -> Tensor {
        HAS_DRAWN.set(false);
        let mut value = value.detach();
        value.fix_dtype();
        self.0.push(Op::Input(index), Vec::new(), value)
    }

    /// Takes the nodes, in the order in which they ran, and tells where the `outputs` come from.
    pub fn finish(&self, outputs: &[Tensor]) -> Result<(Vec<Node>, Vec<Operand>)> {
        let outputs = outputs.iter().map(|own| self.0.operand(own)).collect::<Result<_>>()?;
        if HAS_DRAWN.get() {
            self.0.fail(DREW_RANDOM);
        }
        let State { nodes, failure } = self.0.state().replace(State::default()).unwrap_or_default();
        failure.map_or(Ok((nodes, outputs)), Err)
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        // The nodes are dropped after the lock is released.
        let _state = self.0.state().take();
    }
}

/// The mark of a tensor whose tape is still there.
#[inline]
fn mark(tensor: &Tensor) -> Option<&Arc<Mark>> {
    #[cold]
    fn is_live(mark: &Mark) -> bool {
        mark.tape.state().is_some()
    }
    tensor.mark().filter(|mark| is_live(mark))
}

/// Whether the tensor was computed from an input of a trace that is under way.
#[inline]
pub fn is_traced(tensor: &Tensor) -> bool {
    mark(tensor).is_some()
}

#[inline]
pub(crate) fn any<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> bool {
    tensors.into_iter().any(is_traced)
}

/// Tells a tensor and its clones from all other tensors that exist at the same time.
pub fn identity(tensor: &Tensor) -> usize {
    tensor.address()
}

/// The result of `compute` on the operands without their marks. If some had one, it is recorded.
#[cold]
pub(crate) fn record(
    op: Op,
    operands: &[&Tensor],
    compute: &dyn Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<Tensor> {
    let plain = Vec::from_iter(operands.iter().map(|&own| own.clone().with_mark(None)));
    let Some(Mark { tape, .. }) = operands.iter().find_map(|own| mark(own).map(Arc::as_ref)) else {
        return compute(&plain);
    };
    if is_grad_enabled() && operands.iter().any(|own| own.is_tracked()) {
        return Err(tape.fail("a trace cannot record gradients; keep it under no_grad"));
    }
    let inputs = operands.iter().map(|own| tape.operand(own)).collect::<Result<_>>()?;
    Ok(tape.push(op, inputs, compute(&plain)?))
}

/// Gives `copy`, which has the values of `original`, the same place in the trace.
pub(crate) fn alias(copy: Tensor, original: &Tensor) -> Tensor {
    copy.with_mark(mark(original).cloned())
}

/// Numbers the elements of `target`, for a write of `source` to some of them. The result is traced
/// if one of the two is.
pub fn positions(target: &Tensor, source: &Tensor) -> Result<Tensor> {
    let mut numbers = Tensor::arange(0, target.numel(), 1)?.to_device(target.device())?;
    if let Some(mark) = mark(target).or(mark(source)) {
        numbers = mark.tape.push(Op::Positions, Vec::new(), numbers);
    }
    numbers.reshape(target.shape())
}

/// Fails the trace with this reason, if one of the tensors is traced.
#[inline]
fn refuse_because(tensors: &[&Tensor], reason: &str) -> Result<()> {
    tensors.iter().find_map(|own| mark(own)).map_or(Ok(()), |mark| Err(mark.tape.fail(reason)))
}

/// For an operation that no [`Op`] stands for.
#[inline]
pub(crate) fn refuse(tensors: &[&Tensor]) -> Result<()> {
    refuse_because(tensors, NOT_RECORDED)
}

/// For code that has no way to return an error. The trace fails when it ends.
#[inline]
pub(crate) fn note_access(tensor: &Tensor) {
    _ = refuse_because(&[tensor], READ_DIRECTLY);
}

/// For each draw of random numbers. A trace that is under way on this thread fails when it ends.
#[inline]
pub(crate) fn note_draw() {
    HAS_DRAWN.set(true);
}

/// Fails if the tensor is traced, since the caller is about to read its elements on the host.
#[inline]
#[track_caller]
pub fn check_readable(tensor: &Tensor) -> Result<()> {
    let Some(Mark { tape, .. }) = mark(tensor).map(Arc::as_ref) else { return Ok(()) };
    let place =
        if tape.is_for_rust { format!(" at {}", Location::caller()) } else { String::new() };
    Err(tape.fail(format!(
        "a tensor that depends on the traced input is read on the host{place}, so the trace would \
         hold for this one input only; use tensor operations, such as where, instead"
    )))
}

/// For the operations that a layer does only in training.
pub(crate) fn refuse_training(input: &Tensor) -> Result<()> {
    refuse_because(&[input], "a trace is for inference; call eval() on the module first")
}
