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
mod clip;
mod group;
mod schedule;
mod sgd;
mod state;
pub(crate) mod update;

pub use adam::{Adam, AdamW};
pub use clip::{clip_grad_norm, clip_grad_value};
use faltung_core::{Result, ensure};
pub use group::Group;
pub use schedule::Schedule;
pub use sgd::Sgd;
use update::Update;

use crate::nn::{Module, Param};
use crate::ops::named;
use crate::{Grads, Tensor};

/// What all optimizers have in common. Make one through [`Sgd`], [`Adam`] or [`AdamW`].
///
/// A step updates each parameter in its own memory, unless some tensor still shares that. Of a
/// table with a [sparse](crate::Lookup::sparse) gradient, it touches only the rows that were looked
/// up. The running averages of a 16-bit parameter are kept in `f32`.
///
/// Without its type parameter, this type stands for any optimizer:
///
/// ```
/// # use faltung::*;
/// let w = nn::Param::new(Tensor::new(0.)?)?;
/// let choices: [Box<optim::Optimizer>; 2] = [Box::new(optim::Sgd::new(&w)), Box::new(optim::Adam::new(&w))];
/// for mut optimizer in choices {
///     optimizer.step(&w.get().backward()?)?;
/// }
/// assert!((w.get().item::<f64>()? + 0.002).abs() < 1e-9);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Optimizer<R: ?Sized = dyn Rule> {
    rates: Rates,
    entries: Vec<Entry>,
    rule: R,
}

use sealed::{Rates, Rule, Step};

mod sealed {
    use super::*;

    #[derive(Clone, Copy, Debug)]
    pub struct Rates {
        pub lr: f64,
        pub weight_decay: f64,
    }

    #[derive(Clone, Copy)]
    pub struct Step {
        pub rates: Rates,
        /// The number of this step for this parameter, from 1 on.
        pub number: u64,
        /// Whether the gradient is row-sparse, so that the rule sees only those rows of a table.
        pub sparse: bool,
    }

    pub trait Rule: std::fmt::Debug + Send + Sync {
        fn name(&self) -> &'static str;
        /// Checks the rule's own options.
        fn check(&self) -> Result<()>;
        /// PyTorch's names for the running averages that it keeps of each parameter.
        fn moments(&self) -> &'static [&'static str];
        fn update(
            &self,
            step: Step,
            value: &mut Tensor,
            gradient: Tensor,
            moments: &mut [Tensor],
        ) -> Result<()>;
    }
}

/// One parameter, with the optimizer's state for it.
#[derive(Debug)]
struct Entry {
    name: String,
    param: Param,
    group: Group,
    steps: u64,
    /// Running averages in the parameter's shape, which start as zeros at its first step.
    moments: Vec<Tensor>,
}

impl Entry {
    fn new((name, param): (String, Param)) -> Entry {
        Entry { name, param, group: Group::new(), steps: 0, moments: Vec::new() }
    }
}

impl<R: Rule> Optimizer<R> {
    fn with_rule(module: &(impl Module + ?Sized), rule: R, rates: Rates) -> Self {
        let entries = module.named_parameters().into_iter().map(Entry::new).collect();
        Optimizer { rule, rates, entries }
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
}

impl<R: Rule + ?Sized> Optimizer<R> {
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

    /// The learning rate of the next step.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(optim::Sgd::new(&nn::Linear::new(1, 1)?).lr(0.5).current_lr(), 0.5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn current_lr(&self) -> f64 {
        self.rates.lr
    }

    pub(crate) fn name(&self) -> &'static str {
        self.rule.name()
    }

    fn check(&self) -> Result<()> {
        not_negative("lr", self.rates.lr)?;
        not_negative("weight_decay", self.rates.weight_decay)?;
        self.rule.check()?;
        self.entries.iter().try_for_each(|entry| entry.group.check())
    }

    /// Updates each parameter that has a gradient in `grads`. It is an error if none has. After an
    /// error nothing has changed, unless a device other than the CPU failed. A module's
    /// `state_dict` on another thread has all of a step or none of it.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(1.)?)?;
    /// optim::Sgd::new(&w).lr(0.5).step(&w.get().mul(3)?.backward()?)?;
    /// assert_eq!(w.get(), -0.5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn step(&mut self, grads: &Grads) -> Result<()> {
        named(self.name(), || {
            self.check()?;
            let Optimizer { rule, rates, entries } = self;
            let mut reached =
                Vec::from_iter(entries.iter_mut().filter(|entry| grads.contains(&entry.param)));
            ensure!(
                !reached.is_empty(),
                Autograd,
                "none of its parameters has a gradient; the loss must be computed from the module \
                 that it was given"
            );
            let params = Vec::from_iter(reached.iter().map(|entry| entry.param.clone()));
            Param::update_all(&params, |values| {
                let mut updates = Vec::with_capacity(values.len());
                for (entry, value) in reached.iter_mut().zip(values) {
                    let (ids, gradient) = match grads.rows(&*value) {
                        Some((ids, rows)) => (Some(ids), rows),
                        None => (None, grads.get(&*value)?),
                    };
                    let (rates, number) = (entry.group.rates(*rates), entry.steps + 1);
                    let (step, moments) =
                        (Step { rates, number, sparse: ids.is_some() }, &mut entry.moments);
                    updates.push(Update { rule: &*rule, step, value, moments, gradient, ids });
                }
                Update::apply(updates)?;
                reached.iter_mut().for_each(|entry| entry.steps += 1);
                Ok(())
            })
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
