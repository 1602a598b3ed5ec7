//! Reverse-mode automatic differentiation.
//!
//! A tensor from [`Tensor::requires_grad`] is a *leaf*. It and all that is computed from it are
//! *tracked*: they keep a graph of the operations between them. [`Tensor::backward`] gives the
//! gradient of every leaf, and [`grad`] those of chosen tensors. With [`Backward::create_graph`],
//! gradients are tracked too, which gives derivatives of any order.

mod checkpoint;
mod custom;
mod engine;
mod gradient;
mod grads;
mod graphviz;
mod node;
mod record;

pub(crate) use checkpoint::SaveMode;
pub use checkpoint::checkpoint;
pub use custom::{Upstream, custom};
use faltung_core::{Result, bail, ensure};
use gradient::Gradient;
pub use grads::Grads;
pub use node::Leaf;
use node::Node;
pub(crate) use node::{Edge, Few};
pub(crate) use record::Record;

use crate::Tensor;
use crate::ops::named;

/// The options of a backward pass.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Backward {
    upstream: Vec<Tensor>,
    retain_graph: Option<bool>,
    create_graph: bool,
}

impl Backward {
    /// A pass from outputs of one element each, which frees the graph as it goes.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new(3.)?.requires_grad()?;
    /// assert_eq!(x.square()?.backward_with(autograd::Backward::new())?.get(&x)?, 6.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new() -> Backward {
        Backward::default()
    }

    /// Gives the gradient of the output, which may then have any shape. With several outputs, call
    /// this once for each.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([1., 2.])?.requires_grad()?;
    /// let options = autograd::Backward::new().upstream(Tensor::new([1., 10.])?);
    /// assert_eq!(x.square()?.backward_with(options)?.get(&x)?, [2., 40.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn upstream(mut self, gradient: impl Into<Tensor>) -> Backward {
        self.upstream.push(gradient.into());
        self
    }

    /// Keeps the graph's saved values for another pass. The default is that of `create_graph`.
    ///
    /// ```
    /// # use faltung::*;
    /// let y = Tensor::new(3.)?.requires_grad()?.square()?;
    /// y.backward_with(autograd::Backward::new().retain_graph(true))?;
    /// assert!(y.backward().is_ok() && y.backward().is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn retain_graph(self, retain: bool) -> Backward {
        Backward { retain_graph: Some(retain), ..self }
    }

    /// Tracks the gradients, so that they can be differentiated in turn.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new(3.)?.requires_grad()?;
    /// let slope =
    ///     x.square()?.backward_with(autograd::Backward::new().create_graph(true))?.get(&x)?;
    /// assert_eq!(slope.backward()?.get(&x)?, 2.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn create_graph(self, create_graph: bool) -> Backward {
        Backward { create_graph, ..self }
    }
}

impl Tensor {
    /// The same elements as a new leaf, whose gradient backward passes compute. A tensor that is
    /// tracked already is returned as it is.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([1., 2.])?.requires_grad()?;
    /// assert_eq!(x.square()?.sum(..)?.backward()?.get(&x)?, [2., 4.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn requires_grad(&self) -> Result<Tensor> {
        named("requires_grad", || {
            let dtype = self.dtype();
            ensure!(
                dtype.is_float(),
                DType,
                "only floats have gradients, but the tensor is {dtype}"
            );
            let edge = self.edge().cloned().unwrap_or_else(|| Edge::leaf(self));
            Ok(self.clone().with_edge(Some(edge)))
        })
    }

    /// The same elements, untracked.
    ///
    /// ```
    /// # use faltung::*;
    /// assert!(!Tensor::ones([2])?.requires_grad()?.detach().is_tracked());
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn detach(&self) -> Tensor {
        self.clone().with_edge(None)
    }

    /// Whether this is a leaf or was computed from one. PyTorch calls this `requires_grad`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert!(Tensor::ones([2])?.requires_grad()?.exp()?.is_tracked());
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn is_tracked(&self) -> bool {
        self.edge().is_some()
    }

    /// The identity of this leaf, or `None` if the tensor is untracked or computed.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::ones([2])?.requires_grad()?;
    /// assert!(x.leaf().is_some() && x.exp()?.leaf().is_none());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn leaf(&self) -> Option<Leaf> {
        self.edge()?.node.leaf
    }

    /// The gradients of this single number with respect to all its leaves.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new(3.)?.requires_grad()?;
    /// assert_eq!(x.square()?.backward()?.get(&x)?, 6.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn backward(&self) -> Result<Grads> {
        self.backward_with(Backward::new())
    }

    /// [`backward`](Tensor::backward) with options.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([1., 2.])?.requires_grad()?;
    /// let options = autograd::Backward::new().upstream(Tensor::new([3., 4.])?);
    /// assert_eq!(x.neg()?.backward_with(options)?.get(&x)?, [-3., -4.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn backward_with(&self, options: Backward) -> Result<Grads> {
        let mut grads = Grads::default();
        self.each_leaf(options, |leaf, gradient| grads.insert(leaf, gradient))?;
        Ok(grads)
    }

    /// Hands each leaf's gradient to `receive` as soon as it is complete, while the rest are still
    /// to be computed. The order depends on the graph alone.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new(3.)?.requires_grad()?;
    /// let mut received = Vec::new();
    /// x.square()?.backward_each(autograd::Backward::new(), |leaf, gradient| {
    ///     Ok(received.push((Some(leaf), gradient.item::<f64>()?)))
    /// })?;
    /// assert_eq!(received, [(x.leaf(), 6.)]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn backward_each(
        &self,
        options: Backward,
        mut receive: impl FnMut(Leaf, Tensor) -> Result<()>,
    ) -> Result<()> {
        self.each_leaf(options, |leaf, gradient| receive(leaf, gradient.dense()?))
    }

    /// A backward pass that calls `take` with each leaf's dense gradient as soon as it is complete.
    /// The result has the gradients that `take` returns, and all sparse ones.
    pub(crate) fn backward_offering(
        &self,
        options: Backward,
        mut take: impl FnMut(Leaf, Tensor) -> Option<Tensor>,
    ) -> Result<Grads> {
        let mut grads = Grads::default();
        self.each_leaf(options, |leaf, gradient| match gradient {
            Gradient::Dense(dense) => {
                take(leaf, dense).map_or(Ok(()), |kept| grads.insert(leaf, Gradient::Dense(kept)))
            }
            rows => grads.insert(leaf, rows),
        })?;
        Ok(grads)
    }

    fn each_leaf(
        &self,
        options: Backward,
        mut receive: impl FnMut(Leaf, Gradient) -> Result<()>,
    ) -> Result<()> {
        named("backward", || {
            engine::run(
                &[self],
                options,
                &|node| node.leaf.is_some(),
                &mut |node, gradients| match (node.leaf, gradients[0].take()) {
                    (Some(leaf), Some(gradient)) => receive(leaf, gradient),
                    _ => Ok(()),
                },
            )
        })
    }
}

/// The gradients of the single number `output` with respect to `inputs`, which may be any tracked
/// tensors that it was computed from. Nothing else is computed.
///
/// ```
/// # use faltung::*;
/// let x = Tensor::new(3.)?.requires_grad()?;
/// let h = x.mul(2)?;
/// assert_eq!(autograd::grad(&h.square()?, &[&h, &x])?, [12., 24.]);
/// # Ok::<(), Error>(())
/// ```
pub fn grad(output: &Tensor, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    named("grad", || {
        let gradients = grad_with(&[output], inputs, Backward::new())?.into_iter().enumerate();
        let used = |(index, gradient)| match gradient {
            Some(gradient) => Ok(gradient),
            None => bail!(Autograd, "the output was not computed from input {index}"),
        };
        gradients.map(used).collect()
    })
}

/// [`grad`] of the sum over several outputs, with options. An input that none was computed from
/// gets `None`.
///
/// ```
/// # use faltung::*;
/// let [x, unused] = [Tensor::new(3.)?.requires_grad()?, Tensor::new(1.)?.requires_grad()?];
/// let grads =
///     autograd::grad_with(&[&x.square()?, &x], &[&x, &unused], autograd::Backward::new())?;
/// assert_eq!(grads, [Some(Tensor::new(7.)?), None]);
/// # Ok::<(), Error>(())
/// ```
pub fn grad_with(
    outputs: &[&Tensor],
    inputs: &[&Tensor],
    options: Backward,
) -> Result<Vec<Option<Tensor>>> {
    named("grad", || {
        let mut wanted = Vec::with_capacity(inputs.len());
        for (index, input) in inputs.iter().enumerate() {
            let Some(edge) = input.edge() else {
                bail!(Autograd, "input {index} is not tracked: it must come from requires_grad");
            };
            wanted.push((edge.node.address(), edge.output, index));
        }
        wanted.sort_unstable();
        let at = |node: &Node| {
            let address = node.address();
            wanted[wanted.partition_point(|input| input.0 < address)..]
                .iter()
                .take_while(move |input| input.0 == address)
        };
        let mut results = vec![None; inputs.len()];
        engine::run(
            outputs,
            options,
            &|node| at(node).next().is_some(),
            &mut |node, gradients| {
                for &(_, output, index) in at(node) {
                    results[index] = gradients[output].clone().map(Gradient::dense).transpose()?;
                }
                Ok(())
            },
        )?;
        Ok(results)
    })
}
