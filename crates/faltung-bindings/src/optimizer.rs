//! The optimizers, for languages that keep the parameters and their state themselves.

use faltung::internal::Update;
use faltung::nn::Param;
use faltung::optim::{Adam, AdamW, Optimizer, Sgd};
use faltung::{Error, ErrorKind, Result, Tensor};

/// An optimizer with its settings.
pub struct OptimizerConfig(Box<Optimizer>);

impl OptimizerConfig {
    /// PyTorch's optimizer `name`. The settings start with the rate and the weight decay. "SGD"
    /// goes on with the momentum and 1 for Nesterov's, and "Adam" and "AdamW" with both betas and
    /// `eps`.
    pub fn new(name: &str, settings: &[f64]) -> Result<OptimizerConfig> {
        let none = &Vec::<Param>::new();
        Ok(OptimizerConfig(match (name, settings) {
            ("SGD", &[lr, decay, momentum, nesterov]) => Box::new(
                Sgd::new(none)
                    .lr(lr)
                    .weight_decay(decay)
                    .momentum(momentum)
                    .nesterov(nesterov != 0.0),
            ),
            ("Adam", &[lr, decay, first, second, eps]) => {
                Box::new(Adam::new(none).lr(lr).weight_decay(decay).betas(first, second).eps(eps))
            }
            ("AdamW", &[lr, decay, first, second, eps]) => {
                Box::new(AdamW::new(none).lr(lr).weight_decay(decay).betas(first, second).eps(eps))
            }
            _ => {
                return Err(Error::new(
                    ErrorKind::Argument,
                    format!("{name} does not take the settings {settings:?}"),
                ));
            }
        }))
    }

    /// One parameter's update in step `number`, which counts from 1. The running averages may start
    /// empty. [`Update::apply`] then applies all of a step's updates together.
    pub fn update<'a>(
        &'a self,
        number: u64,
        value: &'a mut Tensor,
        gradient: &Tensor,
        moments: &'a mut Vec<Tensor>,
    ) -> Result<Update<'a>> {
        Update::new(&self.0, number, value, gradient, moments)
    }
}
