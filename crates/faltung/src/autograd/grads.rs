use std::collections::BTreeMap;

use faltung_core::{Result, bail};

use super::Leaf;
use super::gradient::{Gradient, RowSparse};
use crate::Tensor;
use crate::context::with_grad_enabled;
use crate::ops::named;

/// The gradients of leaves, from [`Tensor::backward`].
///
/// It does not hold the leaves themselves, so an optimizer can update them in place.
#[derive(Clone, Debug, Default)]
pub struct Grads {
    entries: BTreeMap<Leaf, Gradient>,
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
                    "the tensor is not a leaf: it is untracked or computed; detach and then \
                     requires_grad make one"
                );
            };
            match self.entries.get(&leaf) {
                Some(gradient) => gradient.clone().dense(),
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

    /// The ascending ids and the rows of a table's gradient, if only
    /// [sparse](crate::Lookup::sparse) lookups made it. All other rows are zero.
    /// [`get`](Grads::get) gives the whole table either way.
    ///
    /// ```
    /// # use faltung::*;
    /// let table = Tensor::ones([1000, 1])?.requires_grad()?;
    /// let rows = Tensor::new([9, 7])?.embedding_with(&table, Lookup::new().sparse(true))?;
    /// assert_eq!(rows.sum(..)?.backward()?.rows(&table).unwrap().0, [7, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn rows(&self, leaf: impl Into<Tensor>) -> Option<(Tensor, Tensor)> {
        match self.entries.get(&leaf.into().leaf()?)? {
            Gradient::RowSparse(rows) => rows.terms.first().cloned(),
            Gradient::Dense(_) => None,
        }
    }

    /// Adds the gradients of another batch to these.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new(3.)?.requires_grad()?;
    /// let mut total = Grads::default();
    /// total.accumulate(x.square()?.backward()?)?;
    /// total.accumulate(x.mul(4)?.backward()?)?;
    /// assert_eq!(total.get(&x)?, 10.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn accumulate(&mut self, other: Grads) -> Result<()> {
        named("Grads::accumulate", || {
            other.entries.into_iter().try_for_each(|(leaf, term)| {
                let sum = match self.entries.remove(&leaf) {
                    Some(own) => {
                        with_grad_enabled(own.is_tracked() || term.is_tracked(), || own.add(term))?
                    }
                    None => term,
                };
                self.insert(leaf, sum)
            })
        })
    }

    /// Multiplies all gradients by `factor`, such as one over the number of accumulated batches.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new(3.)?.requires_grad()?;
    /// let mut grads = x.square()?.backward()?;
    /// grads.scale(0.5)?;
    /// assert_eq!(grads.get(&x)?, 3.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scale(&mut self, factor: f64) -> Result<()> {
        named("Grads::scale", || {
            self.entries.values_mut().try_for_each(|gradient| gradient.values_mut().mul_(factor))
        })
    }

    /// The stored values of a leaf's gradient: the dense tensor, or the rows of a sparse one.
    pub(crate) fn values_mut(&mut self, leaf: impl Into<Tensor>) -> Option<&mut Tensor> {
        Some(self.entries.get_mut(&leaf.into().leaf()?)?.values_mut())
    }

    pub(super) fn insert(&mut self, leaf: Leaf, gradient: Gradient) -> Result<()> {
        let entry = if let Gradient::RowSparse(rows) = &gradient {
            Gradient::RowSparse(rows.coalesced()?)
        } else {
            gradient
        };
        self.entries.insert(leaf, entry);
        Ok(())
    }

    /// Replaces a leaf's gradient. With `ids`, which may repeat, it is sparse, and `values` has a
    /// row for each id.
    pub(crate) fn set(&mut self, of: &Tensor, ids: Option<Tensor>, values: Tensor) -> Result<()> {
        let Some(leaf) = of.leaf() else { bail!(Autograd, "the tensor is not a leaf") };
        let gradient = match ids {
            Some(ids) => {
                Gradient::RowSparse(RowSparse { terms: vec![(ids, values)], len: of.size(0)? })
            }
            None => Gradient::Dense(values),
        };
        self.insert(leaf, gradient)
    }
}
