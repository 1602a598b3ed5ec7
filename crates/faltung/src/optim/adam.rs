use faltung_core::{Descent, Result, ensure};

use super::{Optimizer, Rates, Rule, Step, not_negative};
use crate::Tensor;
use crate::nn::Module;

/// Adam, whose weight decay is added to the gradient.
pub type Adam = Optimizer<AdamRule<false>>;
/// Adam with weight decay that is kept apart from the gradient.
pub type AdamW = Optimizer<AdamRule<true>>;

#[derive(Debug)]
pub struct AdamRule<const DECOUPLED: bool> {
    betas: [f64; 2],
    eps: f64,
}

impl<const DECOUPLED: bool> Optimizer<AdamRule<DECOUPLED>> {
    /// An optimizer of all parameters in `module`, with a learning rate of 0.001, betas of 0.9 and
    /// 0.999, an `eps` of 1e-8 and a weight decay of 0, or of 0.01 for [`AdamW`].
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(0.)?)?;
    /// optim::AdamW::new(&w).step(&w.get().mul(50)?.backward()?)?;
    /// assert!((w.get().item::<f64>()? + 0.001).abs() < 1e-9);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(module: &(impl Module + ?Sized)) -> Self {
        Optimizer::with_rule(
            module,
            AdamRule { betas: [0.9, 0.999], eps: 1e-8 },
            Rates { lr: 1e-3, weight_decay: if DECOUPLED { 1e-2 } else { 0.0 } },
        )
    }

    /// Sets the decay rates of the running averages of the gradient and of its square.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(0.)?)?;
    /// assert!(optim::AdamW::new(&w).betas(0.5, 1.).step(&w.get().backward()?).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn betas(mut self, first: f64, second: f64) -> Self {
        self.rule.betas = [first, second];
        self
    }

    /// Sets what is added to the denominator of a step.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(0.)?)?;
    /// optim::AdamW::new(&w).lr(1.).betas(0., 0.).eps(1.).step(&w.get().backward()?)?;
    /// assert_eq!(w.get(), -0.5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn eps(mut self, eps: f64) -> Self {
        self.rule.eps = eps;
        self
    }
}

impl<const DECOUPLED: bool> Rule for AdamRule<DECOUPLED> {
    fn name(&self) -> &'static str {
        if DECOUPLED { "AdamW" } else { "Adam" }
    }

    fn check(&self) -> Result<()> {
        let betas = self.betas;
        ensure!(
            betas.iter().all(|beta| (0.0..1.0).contains(beta)),
            Argument,
            "the betas must be in 0..1, but they are {betas:?}"
        );
        not_negative("eps", self.eps)
    }

    fn moments(&self) -> &'static [&'static str] {
        &["exp_avg", "exp_avg_sq"]
    }

    fn update(
        &self,
        Step { rates, number, sparse }: Step,
        value: &mut Tensor,
        mut gradient: Tensor,
        moments: &mut [Tensor],
    ) -> Result<()> {
        let [first, second] = self.betas.map(|beta| 1.0 - beta.powf(number as f64));
        let lr = rates.lr * second.sqrt() / first;
        // PyTorch's `SparseAdam` adds `eps` before it corrects the bias.
        let (betas, eps) = (self.betas, if sparse { self.eps } else { self.eps * second.sqrt() });
        let (shrink, weight_decay) = if DECOUPLED {
            (1.0 - rates.lr * rates.weight_decay, 0.0)
        } else {
            (1.0, rates.weight_decay)
        };
        if value.try_fused_step(
            Descent::Adam { lr, weight_decay, shrink, betas, eps },
            moments,
            &gradient,
        )? {
            return Ok(());
        }
        if weight_decay != 0.0 {
            gradient.add_scaled_(&*value, weight_decay)?;
        }
        let terms = [gradient.clone(), gradient.square()?];
        for ((moment, term), beta) in moments.iter_mut().zip(terms).zip(betas) {
            moment.mul_(beta)?;
            moment.add_scaled_(term, 1.0 - beta)?;
        }
        let direction = moments[0].div(moments[1].sqrt()?.add(eps)?)?;
        value.mul_(shrink)?;
        value.add_scaled_(direction, -lr)
    }
}
