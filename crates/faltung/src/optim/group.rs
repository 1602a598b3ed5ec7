use faltung_core::Result;

use super::{Entry, Optimizer, Rates, Rule, not_negative};
use crate::nn::Module;

/// How some parameters differ from the rest: see [`Optimizer::group`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Group {
    lr_scale: Option<f64>,
    weight_decay: Option<f64>,
}

impl Group {
    /// No difference.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(0.)?)?;
    /// optim::Sgd::new(&w).lr(1.).group(&w, optim::Group::new()).step(&w.get().backward()?)?;
    /// assert_eq!(w.get(), -1.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new() -> Group {
        Group::default()
    }

    /// Multiplies the learning rate by `scale`, so that one schedule drives all groups.
    ///
    /// ```
    /// # use faltung::*;
    /// let (w, slow) = (nn::Param::new(Tensor::new(0.)?)?, optim::Group::new().lr_scale(0.25));
    /// optim::Sgd::new(&w).lr(1.).group(&w, slow).step(&w.get().backward()?)?;
    /// assert_eq!(w.get(), -0.25);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn lr_scale(self, scale: f64) -> Group {
        Group { lr_scale: Some(scale), ..self }
    }

    /// Replaces the weight decay.
    ///
    /// ```
    /// # use faltung::*;
    /// let (w, free) = (nn::Param::new(Tensor::new(1.)?)?, optim::Group::new().weight_decay(0.));
    /// optim::AdamW::new(&w).group(&w, free).step(&w.get().mul(0)?.backward()?)?;
    /// assert_eq!(w.get(), 1.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn weight_decay(self, weight_decay: f64) -> Group {
        Group { weight_decay: Some(weight_decay), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        not_negative("a group's lr_scale", self.lr_scale.unwrap_or(1.0))?;
        not_negative("a group's weight_decay", self.weight_decay.unwrap_or(0.0))
    }

    pub(super) fn rates(&self, common: Rates) -> Rates {
        Rates {
            lr: common.lr * self.lr_scale.unwrap_or(1.0),
            weight_decay: self.weight_decay.unwrap_or(common.weight_decay),
        }
    }
}

impl<R: Rule> Optimizer<R> {
    /// Gives the parameters of `module`, which may be a part of the network or a `Vec` of
    /// parameters, what `group` sets. Those that the optimizer lacks are added.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let net = (nn::Linear::new(4, 4)?, nn::Linear::new(4, 2)?);
    /// let vectors = Vec::from_iter(net.parameters().into_iter().filter(|p| p.get().rank() == 1));
    /// let mut adam = optim::AdamW::new(&net)
    ///     .group(&net.0, optim::Group::new().lr_scale(0.))
    ///     .group(&vectors, optim::Group::new().weight_decay(0.));
    /// let before = net.0.state_dict();
    /// adam.step(&net.1.forward(&net.0.forward(&Tensor::ones([4])?)?)?.sum(..)?.backward()?)?;
    /// assert_eq!(net.0.state_dict(), before);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn group(mut self, module: &(impl Module + ?Sized), group: Group) -> Self {
        let known = self.entries.len();
        for (name, param) in module.named_parameters() {
            let found = self.entries.iter().position(|own| own.param.address() == param.address());
            let index = found.unwrap_or_else(|| {
                self.entries.push(Entry::new((format!("added{known}.{name}"), param)));
                self.entries.len() - 1
            });
            let own = &mut self.entries[index].group;
            own.lr_scale = group.lr_scale.or(own.lr_scale);
            own.weight_decay = group.weight_decay.or(own.weight_decay);
        }
        self
    }
}
