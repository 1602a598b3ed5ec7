use faltung_core::{DType, Map, Result, ensure};
use faltung_cpu::Distribution;

use super::along_dim::inverse;
use super::elementwise::map;
use super::random::draw;
use super::{named, same_floats};
use crate::Tensor;
use crate::autograd::Record;
use crate::trace;

impl Tensor {
    /// Zeros each element with the chance `p`, and scales the others to keep the mean. This is for
    /// training; in evaluation, leave it out.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([1000])?.dropout(0.5)?.amax(..)?, 2.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn dropout(&self, p: f64) -> Result<Tensor> {
        named("dropout", || {
            ensure!(
                (0.0..=1.0).contains(&p),
                Argument,
                "the chance must be from 0 to 1, but it is {p}"
            );
            if p == 0.0 {
                return Ok(self.clone());
            }
            same_floats([("input", self)])?;
            trace::refuse_training(self)?;
            let order = self.memory_order()?;
            let kept = draw(
                Distribution::Bernoulli(1.0 - p),
                DType::Bool,
                self.layout().permute(&order).shape(),
            )?;
            masked(
                self,
                &kept.permuted(&inverse(&order))?.to_device(self.device())?,
                if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 },
            )
        })
    }
}

fn masked(input: &Tensor, kept: &Tensor, scale: f64) -> Result<Tensor> {
    Record::new("dropout", &map(Map::MulScaled(scale), &[input, kept])?)
        .input(input, [kept], move |grad, [kept]| masked(grad, kept, scale))
        .finish()
}
