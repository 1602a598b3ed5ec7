//! Activation checkpointing: recomputing the tensors that operations would save for the backward
//! pass.
//!
//! The graph is built as usual, but its nodes keep an index in place of each saved tensor. When the
//! backward pass first asks for one, the function runs again, and the tensors that this second run
//! saves are handed out by those indices.

use std::sync::Arc;

use faltung_core::{DType, PerDim, Result, bail, ensure};

use crate::context::{self, CapturedContext};
use crate::{Tensor, is_grad_enabled};
use faltung_cpu::fork::Lock;

type Function = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

/// Computes `function(inputs)` without keeping what its gradient needs, and runs it again in the
/// backward pass. That trades time for memory.
///
/// The function may use parameters that it captures, which must not change before the backward
/// pass. Its second run draws the same random numbers, and leaves running statistics alone.
///
/// ```
/// # use faltung::*;
/// let x = Tensor::new(3.)?.requires_grad()?;
/// let y = autograd::checkpoint(&[&x], |x| Ok(vec![x[0].square()?.square()?]))?;
/// assert_eq!(y[0].backward()?.get(&x)?, 108.);
/// # Ok::<(), Error>(())
/// ```
pub fn checkpoint(
    inputs: &[&Tensor],
    function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Result<Vec<Tensor>> {
    let originals: Vec<Tensor> = inputs.iter().map(|&input| input.clone()).collect();
    if !is_grad_enabled() {
        return function(&originals);
    }
    let checkpoint = Arc::new(Checkpoint {
        inputs: inputs.iter().map(|input| (input.detach(), input.is_tracked())).collect(),
        function: Box::new(function),
        context: CapturedContext::for_replay(),
        metas: Lock::default(),
        values: Lock::default(),
    });
    context::with_save_mode(SaveMode::Discard(checkpoint.clone()), || {
        (checkpoint.function)(&originals)
    })
}

pub(crate) struct Checkpoint {
    /// The inputs, each with whether it was tracked. They are detached, so that the checkpoint
    /// keeps no graph alive.
    inputs: Vec<(Tensor, bool)>,
    function: Box<Function>,
    context: CapturedContext,
    /// The shape and dtype of each value that the first run saved.
    metas: Lock<Vec<(PerDim<usize>, DType)>>,
    /// The tensors from the latest recomputation that the backward pass has not taken yet.
    values: Lock<Vec<Option<Tensor>>>,
}

/// What happens to the tensors that operations save for the backward pass.
#[derive(Clone, Default)]
pub(crate) enum SaveMode {
    /// The graph keeps them.
    #[default]
    Keep,
    /// They are dropped, in the first run of a checkpoint's function.
    Discard(Arc<Checkpoint>),
    /// They are also collected in this list, while a checkpoint recomputes them.
    Collect(Arc<Lock<Vec<Option<Tensor>>>>),
}

impl SaveMode {
    /// Notes that an operation saves `tensor`. If the graph is not to keep it, this returns the
    /// checkpoint that can recompute it, and its index there.
    pub(super) fn note(&self, tensor: &Tensor) -> Option<(Arc<Checkpoint>, usize)> {
        match self {
            SaveMode::Discard(checkpoint) => {
                let mut metas = checkpoint.metas.lock();
                metas.push((tensor.shape().into(), tensor.dtype()));
                return Some((checkpoint.clone(), metas.len() - 1));
            }
            SaveMode::Collect(values) => values.lock().push(Some(tensor.detach())),
            SaveMode::Keep => {}
        }
        None
    }
}

impl Checkpoint {
    pub(super) fn value(&self, number: usize) -> Result<Tensor> {
        if let Some(value) = self.values.lock().get_mut(number).and_then(Option::take) {
            return Ok(value);
        }
        let mut values = self.run_again()?;
        // Check that the second run saved the same shapes and dtypes. It may have saved more: a
        // function that calls `backward` itself gets here before its first run has ended.
        for (index, (shape, dtype)) in self.metas.lock().iter().enumerate() {
            let same = |value: &Tensor| *value.shape() == **shape && value.dtype() == *dtype;
            let agrees = values.get(index).and_then(Option::as_ref).is_some_and(same);
            ensure!(
                agrees,
                Autograd,
                "a checkpoint's function saved {shape:?} {dtype} at first, but not when it ran again"
            );
        }
        let Some(value) = values.get_mut(number).and_then(Option::take) else {
            bail!(Autograd, "a checkpoint has no value {number}");
        };
        *self.values.lock() = values;
        Ok(value)
    }

    fn run_again(&self) -> Result<Vec<Option<Tensor>>> {
        let input = |(input, tracked): &(Tensor, bool)| {
            if *tracked { input.requires_grad() } else { Ok(input.clone()) }
        };
        let inputs = self.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        let collected = Arc::new(Lock::default());
        let run = || {
            context::with_save_mode(SaveMode::Collect(collected.clone()), || {
                (self.function)(&inputs)
            })
        };
        self.context.clone().run(run)?;
        Ok(std::mem::take(&mut *collected.lock()))
    }
}
