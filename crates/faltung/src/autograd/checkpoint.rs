//! Recomputing what operations would save.
//!
//! The graph is built as usual, but each saved value is only a number. The first that the backward
//! pass asks for runs the function again, and that run's saved values are handed out by their
//! numbers.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use faltung_core::{Result, bail};

use crate::context::{self, Inherited};
use crate::{Tensor, is_grad_enabled};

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
        context: Inherited::for_replay(),
        count: AtomicUsize::new(0),
        values: Mutex::default(),
    });
    context::with_saving(Saving::Discard(checkpoint.clone()), || (checkpoint.function)(&originals))
}

pub(crate) struct Checkpoint {
    /// Each with whether it was tracked. They are not now, so that no graph is owned from here.
    inputs: Vec<(Tensor, bool)>,
    function: Box<Function>,
    context: Inherited,
    count: AtomicUsize,
    /// What the last run saved and nobody has asked for yet.
    values: Mutex<Vec<Option<Tensor>>>,
}

/// What becomes of the values that operations save.
#[derive(Clone, Default)]
pub(crate) enum Saving {
    #[default]
    Keep,
    Discard(Arc<Checkpoint>),
    Collect(Arc<Mutex<Vec<Option<Tensor>>>>),
}

impl Saving {
    /// The checkpoint and the number by which `tensor` can be had again, if it is not to be kept.
    pub(super) fn note(&self, tensor: &Tensor) -> Option<(Arc<Checkpoint>, usize)> {
        match self {
            Saving::Discard(checkpoint) => {
                return Some((checkpoint.clone(), checkpoint.count.fetch_add(1, Relaxed)));
            }
            Saving::Collect(values) => {
                values.lock().unwrap_or_else(PoisonError::into_inner).push(Some(tensor.detach()))
            }
            Saving::Keep => {}
        }
        None
    }
}

impl Checkpoint {
    pub(super) fn value(&self, number: usize) -> Result<Tensor> {
        let values = || self.values.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = values().get_mut(number).and_then(Option::take) {
            return Ok(value);
        }
        let inputs = self.inputs.iter().map(|(input, tracked)| {
            if *tracked { input.requires_grad() } else { Ok(input.clone()) }
        });
        let (inputs, collected) = (inputs.collect::<Result<Vec<_>>>()?, Arc::new(Mutex::default()));
        self.context.clone().run(|| {
            context::with_saving(Saving::Collect(collected.clone()), || (self.function)(&inputs))
        })?;
        let mut all: Vec<Option<Tensor>> =
            std::mem::take(&mut collected.lock().unwrap_or_else(PoisonError::into_inner));
        let (before, now) = (self.count.load(Relaxed), all.len());
        let Some(value) = all.get_mut(number).and_then(Option::take).filter(|_| now == before)
        else {
            bail!(
                Autograd,
                "a checkpoint's function saved {before} values at first, but {now} when it ran \
                 again"
            );
        };
        *values() = all;
        Ok(value)
    }
}
