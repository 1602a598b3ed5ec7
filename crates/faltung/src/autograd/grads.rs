use std::collections::BTreeMap;

use faltung_core::{Result, bail};

use super::Leaf;
use crate::Tensor;
use crate::ops::named;

/// The gradients of leaves, from [`Tensor::backward`].
///
/// It does not hold the leaves themselves, so an optimizer can update them in place.
#[derive(Clone, Debug, Default)]
pub struct Grads {
    entries: BTreeMap<Leaf, Tensor>,
}

impl Grads {
    /// The gradient of a leaf or a [`Param`](crate::nn::Param). It is an error if there is none.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new(3.)?.requires_grad()?;
    /// assert_eq!(x.square()?.backward()?.get(&x)?, 6.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn get(&self, leaf: impl Into<Tensor>) -> Result<Tensor> {
        named("Grads::get", || {
            let Some(leaf) = leaf.into().leaf() else {
                bail!(
                    Autograd,
                    "the tensor is not a leaf: it is untracked or computed; detach and then requires_grad make one"
                );
            };
            match self.entries.get(&leaf) {
                Some(gradient) => Ok(gradient.clone()),
                None => bail!(Autograd, "the output was not computed from this leaf"),
            }
        })
    }

    /// Whether a leaf or a [`Param`](crate::nn::Param) has a gradient here.
    ///
    /// ```
    /// # use faltung::*;
    /// let [x, unused] = [Tensor::new(3.)?.requires_grad()?, Tensor::new(1.)?.requires_grad()?];
    /// let grads = x.square()?.backward()?;
    /// assert!(grads.contains(&x) && !grads.contains(&unused));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn contains(&self, leaf: impl Into<Tensor>) -> bool {
        leaf.into().leaf().is_some_and(|leaf| self.entries.contains_key(&leaf))
    }

    pub(super) fn insert(&mut self, leaf: Leaf, gradient: Tensor) {
        self.entries.insert(leaf, gradient);
    }
}
