use faltung_core::{Descent, Result, ensure};

use super::{Optimizer, Rates, Rule, Step, not_negative};
use crate::Tensor;
use crate::nn::Module;

/// Stochastic gradient descent, with or without momentum.
pub type Sgd = Optimizer<SgdRule>;

#[derive(Clone, Copy, Debug)]
pub struct SgdRule {
    momentum: f64,
    nesterov: bool,
}

impl Sgd {
    /// An optimizer of all parameters in `module`, with a learning rate of 0.001 and no momentum.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(0.)?)?;
    /// optim::Sgd::new(&w).step(&w.get().backward()?)?;
    /// assert_eq!(w.get(), -0.001);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(module: &(impl Module + ?Sized)) -> Sgd {
        Optimizer::with_rule(
            module,
            SgdRule { momentum: 0.0, nesterov: false },
            Rates { lr: 1e-3, weight_decay: 0.0 },
        )
    }

    /// Sets the part of the last step that is kept in the next.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(0.)?)?;
    /// let mut sgd = optim::Sgd::new(&w).lr(1.).momentum(0.5);
    /// sgd.step(&w.get().backward()?)?;
    /// sgd.step(&w.get().backward()?)?;
    /// assert_eq!(w.get(), -2.5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn momentum(mut self, momentum: f64) -> Sgd {
        self.rule.momentum = momentum;
        self
    }

    /// Looks ahead along the momentum, as Nesterov does.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(0.)?)?;
    /// optim::Sgd::new(&w).lr(1.).momentum(0.5).nesterov(true).step(&w.get().backward()?)?;
    /// assert_eq!(w.get(), -1.5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn nesterov(mut self, nesterov: bool) -> Sgd {
        self.rule.nesterov = nesterov;
        self
    }
}

impl Rule for SgdRule {
    fn name(&self) -> &'static str {
        "Sgd"
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.nesterov || self.momentum > 0.0, Argument, "nesterov needs a momentum");
        not_negative("momentum", self.momentum)
    }

    fn moments(&self) -> &'static [&'static str] {
        if self.momentum == 0.0 { &[] } else { &["momentum_buffer"] }
    }

    fn update(
        &self,
        Step { rates, .. }: Step,
        value: &mut Tensor,
        mut gradient: Tensor,
        moments: &mut [Tensor],
    ) -> Result<()> {
        let (Rates { lr, weight_decay }, SgdRule { momentum, nesterov }) = (rates, *self);
        if value.try_fused_step(
            Descent::Sgd { lr, weight_decay, momentum, nesterov },
            moments,
            &gradient,
        )? {
            return Ok(());
        }
        if rates.weight_decay != 0.0 {
            gradient.add_scaled_(&*value, rates.weight_decay)?;
        }
        if let [velocity] = moments {
            velocity.mul_(self.momentum)?;
            velocity.add_(&gradient)?;
            gradient = if self.nesterov {
                gradient.add_scaled(&*velocity, self.momentum)?
            } else {
                velocity.clone()
            };
        }
        value.add_scaled_(gradient, -rates.lr)
    }
}
