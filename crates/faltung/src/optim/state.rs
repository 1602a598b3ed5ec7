//! An optimizer's state dict.

use faltung_core::{Result, bail, ensure};

use super::update::new_moment;
use super::{Entry, Optimizer, Rule};
use crate::Tensor;
use crate::nn::StateDict;
use crate::ops::named;

impl Entry {
    fn key(&self, part: &str) -> String {
        if self.name.is_empty() { part.into() } else { format!("{}.{part}", self.name) }
    }
}

impl<R: Rule + ?Sized> Optimizer<R> {
    /// The state dict's keys for the tensors that are one rank's shard of a table.
    pub(crate) fn shard_names(&self) -> impl Iterator<Item = String> {
        let shards = self.entries.iter().filter(|entry| entry.param.is_shard);
        shards.flat_map(|entry| self.rule.moments().iter().map(|name| entry.key(name)))
    }

    /// The learning rate as `lr`, and for each parameter that has been updated, its step count and
    /// its running averages under PyTorch's names. Other options, such as the betas, are not
    /// included.
    ///
    /// ```
    /// # use faltung::*;
    /// let layer = nn::Linear::new(2, 1)?.without_bias();
    /// let mut adam = optim::Adam::new(&layer);
    /// adam.step(&layer.weight.get().sum(..)?.backward()?)?;
    /// let names = ["lr", "weight.exp_avg", "weight.exp_avg_sq", "weight.step"];
    /// assert!(adam.state_dict().keys().eq(names));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn state_dict(&self) -> StateDict {
        let number = |mut value: Tensor| {
            value.fix_dtype();
            value
        };
        let mut state = StateDict::from([("lr".into(), number(self.rates.lr.into()))]);
        for entry in self.entries.iter().filter(|entry| entry.steps > 0) {
            state.insert(entry.key("step"), number((entry.steps as i64).into()));
            let names = self.rule.moments().iter().map(|name| entry.key(name));
            state.extend(names.zip(entry.moments.iter().cloned()));
        }
        state
    }

    /// Takes what [`state_dict`](Self::state_dict) gave for the same kind of optimizer and module.
    /// After an error, nothing has changed.
    ///
    /// ```
    /// # use faltung::*;
    /// let w = nn::Param::new(Tensor::new(0.)?)?;
    /// let mut sgd = optim::Sgd::new(&w);
    /// sgd.load_state_dict(&optim::Sgd::new(&w).lr(2.).state_dict())?;
    /// sgd.step(&w.get().backward()?)?;
    /// assert_eq!(w.get(), -2.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        named("load_state_dict", || {
            let mut left = state.clone();
            let mut take = |name: String, shape: &[usize]| {
                let Some(value) = left.remove(&name) else { bail!(Shape, "{name} is missing") };
                let found = value.shape();
                ensure!(found == shape, Shape, "{name} has the shape {found:?}, not {shape:?}");
                Ok(value)
            };
            let (lr, mut loaded) = (take("lr".into(), &[])?.item()?, Vec::new());
            for entry in &self.entries {
                let (mut steps, mut moments) = (0, Vec::new());
                if state.contains_key(&entry.key("step")) {
                    steps = take(entry.key("step"), &[])?.item::<i64>()?;
                    ensure!(steps > 0, Argument, "{} is {steps}", entry.key("step"));
                    for name in self.rule.moments() {
                        let value = entry.param.get();
                        let saved = take(entry.key(name), value.shape())?;
                        moments.push(new_moment(&value, Some(&saved))?);
                    }
                }
                loaded.push((steps as u64, moments));
            }
            let extra = crate::names::first_names(&Vec::from_iter(left.into_keys()), 5);
            ensure!(extra.is_empty(), Shape, "this {} has no place for {extra}", self.name());
            self.rates.lr = lr;
            for (entry, loaded) in self.entries.iter_mut().zip(loaded) {
                (entry.steps, entry.moments) = loaded;
            }
            Ok(())
        })
    }
}
