//! Optimizers, with PyTorch's formulas and defaults.
//!
//! ```
//! # use faltung::*;
//! let layer = nn::Linear::new(4, 3)?;
//! let (x, labels) = (Tensor::randn([2, 4])?, Tensor::new([0, 2])?);
//! let loss = || layer.forward(&x)?.cross_entropy(&labels);
//! let before = loss()?.item::<f32>()?;
//! let mut adam = optim::AdamW::new(&layer).lr(1e-2);
//! adam.step(&loss()?.backward()?)?;
//! assert!(loss()?.item::<f32>()? < before);
//! # Ok::<(), Error>(())
//! ```

mod adam;
mod sgd;

pub use adam::AdamW;
use faltung_core::{Result, ensure};
pub use sgd::Sgd;

use crate::nn::{Module, Param};
use crate::ops::named;
use crate::{Grads, Tensor};

/// What all optimizers have in common. Make one through [`Sgd`] or [`AdamW`].
///
/// A step updates each parameter in its own memory, unless some tensor still shares that.
#[derive(Debug)]
#[must_use]
pub struct Optimizer<R> {
    rule: R,
    rates: Rates,
    params: Vec<(Param, State)>,
}

use sealed::{Rates, Rule, State};

mod sealed {
    use super::*;

    #[derive(Clone, Copy, Debug)]
    pub struct Rates {
        pub lr: f64,
        pub weight_decay: f64,
    }

    /// What an optimizer remembers of one parameter.
    #[derive(Debug, Default)]
    pub struct State {
        /// The steps so far, with the current one.
        pub steps: u64,
        /// Running averages in the parameter's shape. The rule makes them at its first step.
        pub moments: Vec<Tensor>,
    }

    pub trait Rule {
        const NAME: &'static str;

        /// Checks the rule's own options.
        fn check(&self) -> Result<()>;
        fn update(
            &self,
            rates: Rates,
            value: &mut Tensor,
            gradient: Tensor,
            state: &mut State,
        ) -> Result<()>;
    }
}

impl<R: Rule> Optimizer<R> {
    fn with_rule(module: &(impl Module + ?Sized), rule: R, rates: Rates) -> Self {
        let params = module.parameters().into_iter().map(|param| (param, State::default()));
        Optimizer { rule, rates, params: params.collect() }
    }

    /// Sets the learning rate.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(1.)?)?;
    /// optim::Sgd::new(&w).lr(0.25).step(&w.get().square()?.backward()?)?;
    /// assert_eq!(w.get(), 0.5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn lr(mut self, lr: f64) -> Self {
        self.set_lr(lr);
        self
    }

    /// Changes the learning rate for the steps to come.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(1.)?)?;
    /// let mut sgd = optim::Sgd::new(&w);
    /// sgd.set_lr(0.5);
    /// sgd.step(&w.get().square()?.backward()?)?;
    /// assert_eq!(w.get(), 0.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn set_lr(&mut self, lr: f64) {
        self.rates.lr = lr;
    }

    /// Sets how strongly each step pulls the parameters toward zero.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(1.)?)?;
    /// optim::Sgd::new(&w).lr(0.5).weight_decay(0.5).step(&w.get().mul(0)?.backward()?)?;
    /// assert_eq!(w.get(), 0.75);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.rates.weight_decay = weight_decay;
        self
    }

    /// Updates each parameter that has a gradient in `grads`. It is an error if none has.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(1.)?)?;
    /// optim::Sgd::new(&w).lr(0.5).step(&w.get().mul(3)?.backward()?)?;
    /// assert_eq!(w.get(), -0.5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn step(&mut self, grads: &Grads) -> Result<()> {
        named(R::NAME, || {
            not_negative("lr", self.rates.lr)?;
            not_negative("weight_decay", self.rates.weight_decay)?;
            self.rule.check()?;
            let reached = self.params.iter().any(|(param, _)| grads.contains(param));
            ensure!(
                reached,
                Autograd,
                "none of its parameters has a gradient; the loss must be computed from the module that it was given"
            );
            for (param, state) in self.params.iter_mut().filter(|(param, _)| grads.contains(param))
            {
                let gradient = grads.get(&*param)?.detach();
                state.steps += 1;
                param.update(|value| self.rule.update(self.rates, value, gradient, state))?;
            }
            Ok(())
        })
    }
}

fn not_negative(name: &str, value: f64) -> Result<()> {
    ensure!(
        value >= 0.0 && value.is_finite(),
        Argument,
        "{name} must be finite and not negative, but it is {value}"
    );
    Ok(())
}
