use std::sync::{Arc, PoisonError, RwLock};

use faltung_core::{Result, ensure};

use crate::ops::named;
use crate::{Tensor, no_grad};

/// A cell with a tensor that is trained. Clones share the cell, which is how weights are tied.
#[derive(Clone, Debug)]
pub struct Param(Arc<RwLock<Tensor>>);

impl Param {
    /// A parameter that starts as `value`, and is a new leaf.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(3.)?)?;
    /// assert_eq!(w.get().square()?.backward()?.get(&w)?, 6.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(value: Tensor) -> Result<Param> {
        named("Param::new", || Ok(Param(Arc::new(RwLock::new(value.detach().requires_grad()?)))))
    }

    /// Even noise within `±1 / √fan_in`, which is where PyTorch starts convolutions and linear
    /// layers.
    pub(super) fn uniform(shape: &[usize], fan_in: usize) -> Result<Param> {
        let bound = if fan_in == 0 { 0.0 } else { (fan_in as f64).powf(-0.5) };
        Param::new(Tensor::rand(shape)?.mul(2.0 * bound)?.sub(bound)?)
    }

    /// The current value. Later updates do not change it.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Param::new(Tensor::new([1., 2.])?)?.get(), [1., 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn get(&self) -> Tensor {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Takes the elements of `value`, which must have the same shape. The dtype and device stay.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::zeros([2])?)?;
    /// w.set(&Tensor::new([1, 2])?)?;
    /// assert_eq!(w.get(), [1., 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn set(&self, value: &Tensor) -> Result<()> {
        named("Param::set", || {
            self.update(|own| {
                let (shape, new) = (own.shape(), value.shape());
                ensure!(
                    shape == new,
                    Shape,
                    "the parameter has the shape {shape:?}, but the value has {new:?}"
                );
                own.copy_(value)
            })
        })
    }

    /// Lets `change` work on the value in place, without gradients.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Tensor) -> R) -> R {
        no_grad(|| change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner)))
    }

    /// What all clones of one parameter have in common.
    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl From<&Param> for Tensor {
    fn from(param: &Param) -> Tensor {
        param.get()
    }
}
