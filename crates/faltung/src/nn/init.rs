//! Gives parameters new values, as the functions of `torch.nn.init` do.
//!
//! ```
//! use faltung::nn::{self, init};
//! use faltung::{Activation, Conv};
//!
//! let conv = nn::Conv2d::new(64, 50, 2, Conv::new())?;
//! init::kaiming_normal(&conv.weight, init::Fan::Out, Activation::Relu)?;
//! conv.bias.iter().try_for_each(|bias| init::constant(bias, 0.0))?;
//! assert!((conv.weight.get().std(..)?.item::<f64>()? - 0.1).abs() < 0.01);
//! # Ok::<(), faltung::Error>(())
//! ```

use faltung_core::{Result, bail, ensure};

use super::Param;
use crate::ops::named;
use crate::{Activation, Tensor};

/// Which variance Kaiming's initialisation keeps from layer to layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fan {
    /// That of the activations, in the forward pass.
    In,
    /// That of the gradients, in the backward pass.
    Out,
}

/// Sets every element to `value`.
pub fn constant(param: &Param, value: f64) -> Result<()> {
    named("init::constant", || param.set(&param.get().full_like(value)?))
}

/// Draws from the uniform distribution between `low` and `high`.
pub fn uniform(param: &Param, low: f64, high: f64) -> Result<()> {
    named("init::uniform", || {
        ensure!(low <= high, Argument, "the low end {low} is above the high end {high}");
        param.set(&param.get().rand_like()?.mul(high - low)?.add(low)?)
    })
}

/// Draws from a normal distribution.
pub fn normal(param: &Param, mean: f64, std: f64) -> Result<()> {
    named("init::normal", || param.set(&draw_normal(param, mean, std)?))
}

/// Draws from a normal distribution, and again wherever the value is not between `low` and `high`.
/// As in PyTorch, those are values, and not multiples of `std`.
pub fn trunc_normal(param: &Param, mean: f64, std: f64, low: f64, high: f64) -> Result<()> {
    const MOST_DRAWS: usize = 10_000;
    named("init::trunc_normal", || {
        ensure!(low < high, Argument, "the low end {low} is not below the high end {high}");
        let mut values = draw_normal(param, mean, std)?;
        for _ in 0..MOST_DRAWS {
            let is_inside = values.ge(low)?.logical_and(&values.le(high)?)?;
            if is_inside.all(..)?.item()? {
                return param.set(&values);
            }
            values = values.where_or(&is_inside, draw_normal(param, mean, std)?)?;
        }
        bail!(Argument, "too few values with mean {mean} and std {std} lie from {low} to {high}")
    })
}

/// He et al.'s normal initialisation of a weight that `activation` follows.
pub fn kaiming_normal(param: &Param, fan: Fan, activation: Activation) -> Result<()> {
    named("init::kaiming_normal", || normal(param, 0.0, kaiming_std(param, fan, activation)?))
}

/// [`kaiming_normal`] with a uniform distribution of the same variance.
pub fn kaiming_uniform(param: &Param, fan: Fan, activation: Activation) -> Result<()> {
    named("init::kaiming_uniform", || centred_uniform(param, kaiming_std(param, fan, activation)?))
}

/// Glorot and Bengio's normal initialisation, times `gain`.
pub fn xavier_normal(param: &Param, gain: f64) -> Result<()> {
    named("init::xavier_normal", || normal(param, 0.0, xavier_std(param, gain)?))
}

/// [`xavier_normal`] with a uniform distribution of the same variance.
pub fn xavier_uniform(param: &Param, gain: f64) -> Result<()> {
    named("init::xavier_uniform", || centred_uniform(param, xavier_std(param, gain)?))
}

fn draw_normal(param: &Param, mean: f64, std: f64) -> Result<Tensor> {
    ensure!(std >= 0.0, Argument, "the std must not be negative, but it is {std}");
    param.get().randn_like()?.mul(std)?.add(mean)
}

fn centred_uniform(param: &Param, std: f64) -> Result<()> {
    let bound = 3f64.sqrt() * std;
    uniform(param, -bound, bound)
}

/// The fan-in and the fan-out of a weight `[outputs, inputs, kernel..]`.
fn fans(param: &Param) -> Result<[f64; 2]> {
    let weight = param.get();
    let [outputs, inputs, ref kernel @ ..] = *weight.shape() else {
        bail!(Shape, "a weight needs at least 2 dimensions, but its shape is {:?}", weight.shape());
    };
    let taps: usize = kernel.iter().product();
    Ok([inputs, outputs].map(|channels| (channels * taps).max(1) as f64))
}

/// The gains are PyTorch's. It has none for the smooth relatives of ReLU, which get that of ReLU.
fn kaiming_std(param: &Param, fan: Fan, activation: Activation) -> Result<f64> {
    let squared_gain = match activation {
        Activation::Identity | Activation::Sigmoid | Activation::Hardsigmoid => 1.0,
        Activation::Tanh => 25.0 / 9.0,
        Activation::LeakyRelu(slope) => 2.0 / (1.0 + slope * slope),
        _ => 2.0,
    };
    Ok((squared_gain / fans(param)?[usize::from(fan == Fan::Out)]).sqrt())
}

fn xavier_std(param: &Param, gain: f64) -> Result<f64> {
    Ok(gain * (2.0 / fans(param)?.iter().sum::<f64>()).sqrt())
}
