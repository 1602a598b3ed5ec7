//! A convolution or a linear layer together with the elementwise work before and after it.

use faltung_core::{Array, Layout, Pass, PerDim, Result};
use faltung_cpu::Prologue;
use smallvec::SmallVec;

use super::primitive::{Convolution, Epilogue};
use super::{Conv, checked, spatial_rank};
use crate::device::if_supported;
use crate::ops::{is_broadcast_to, named};
use crate::{Activation, Device, Tensor, context};

/// `activation(convolution + bias + residual)`. It is one pass over memory unless a gradient is
/// recorded.
#[expect(missing_docs, reason = "the formula names the fields")]
pub struct FusedConv<'a> {
    pub weight: &'a Tensor,
    pub bias: Option<&'a Tensor>,
    pub options: Conv,
    pub is_transposed: bool,
    pub residual: Option<&'a Tensor>,
    pub activation: Activation,
}

/// The input `activation(cat(parts, 1) * scale + shift)`.
#[expect(missing_docs, reason = "the formula names the fields")]
pub struct FusedInput<'a> {
    pub parts: &'a [&'a Tensor],
    pub scale: Option<&'a Tensor>,
    pub shift: Option<&'a Tensor>,
    pub activation: Activation,
}

impl Tensor {
    /// `activation(convolution + bias + residual)`, in the rank that the weight has, and in one
    /// pass unless a gradient is recorded.
    ///
    /// Like any convolution, it keeps the packed weight for the next call under
    /// [`no_grad`](crate::no_grad), or if neither the weight nor the input is tracked.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, w) = (Tensor::new([[1., -5.]])?, Tensor::new([[[2.]]])?);
    /// assert_eq!(x.fused_conv(&w, None, Conv::new(), Some(&x), Activation::Relu)?, [[3., 0.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn fused_conv(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: Conv,
        residual: Option<&Tensor>,
        activation: Activation,
    ) -> Result<Tensor> {
        FusedConv { weight, bias, options, is_transposed: false, residual, activation }.run(self)
    }

    /// `activation(linear + bias + residual)`, in one pass unless a gradient is recorded. It keeps
    /// the packed weight as [`fused_conv`](Tensor::fused_conv) does.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, weight) = (Tensor::new([[1., 2.]])?, Tensor::new([[1., 1.], [1., -2.]])?);
    /// assert_eq!(x.fused_linear(&weight, None, Some(&x), Activation::Relu)?, [[4., 0.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn fused_linear(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        residual: Option<&Tensor>,
        activation: Activation,
    ) -> Result<Tensor> {
        named("fused_linear", || {
            if let (&[outputs, inputs], Some(&last)) = (weight.shape(), self.shape().last())
                && inputs == last
                && self.numel() > 0
                && outputs > 0
                && bias.is_none_or(|own| own.shape() == [outputs])
                && let shape = self.shape_with(self.rank() - 1, outputs)
                && residual.is_none_or(|own| *own.shape() == *shape)
                && !records([self, weight].into_iter().chain(bias).chain(residual))
            {
                // The rows are the pixels of a convolution with one tap.
                let rows = self.numel() / inputs;
                let image = |x: &Tensor, width| x.reshaped(&[1, rows, width])?.transpose(1, 2);
                let residual = residual.map(|own| image(own, outputs)).transpose()?;
                let (weight, x) = (&weight.unsqueeze(2)?, image(self, inputs)?);
                let sums =
                    x.fused_conv(weight, bias, Conv::new(), residual.as_ref(), activation)?;
                return sums.transpose(1, 2)?.reshaped(&shape);
            }
            finish(self.linear(weight, bias)?, residual, activation)
        })
    }
}

fn records<'a>(mut operands: impl Iterator<Item = &'a Tensor>) -> bool {
    operands.any(Tensor::needs_rule)
}

fn finish(mut sum: Tensor, residual: Option<&Tensor>, activation: Activation) -> Result<Tensor> {
    match residual {
        Some(residual) if is_broadcast_to(residual, &sum) => sum.add_(residual)?,
        Some(residual) => sum = sum.add(residual)?,
        None => {}
    }
    sum.activate_(activation)?;
    Ok(sum)
}

impl FusedConv<'_> {
    fn pass(&self) -> Pass {
        if self.is_transposed { Pass::InputGrad } else { Pass::Forward }
    }

    /// The convolution and its epilogue, if they can be one call of a kernel.
    fn single_pass(&self, input: &Tensor) -> Result<Option<(Convolution, Epilogue<'_>)>> {
        let FusedConv { weight, bias, residual, .. } = *self;
        let operands = [input, weight].into_iter().chain(bias).chain(residual);
        if !self.options.is_plain() || input.rank() != weight.rank() || records(operands) {
            return Ok(None);
        }
        let convolution = checked(self.pass(), input, weight, bias, &self.options)?;
        let shape = convolution.geometry.result_shape(self.pass());
        let fits =
            residual.is_none_or(|own| *own.shape() == *shape && own.dtype() == input.dtype());
        let epilogue = Epilogue { bias, residual, activation: self.activation.kernel().0 };
        Ok(fits.then_some((convolution, epilogue)))
    }

    /// The result for a stored input.
    pub fn run(&self, input: &Tensor) -> Result<Tensor> {
        named("fused_conv", || {
            let rank = spatial_rank(self.weight.shape())?;
            if let Some((convolution, epilogue)) = self.single_pass(input)? {
                return convolution.compute(self.pass(), [input, self.weight], epilogue);
            }
            let sum = input.convolve(rank, self.pass(), self.weight, self.bias, &self.options)?;
            finish(sum, self.residual, self.activation)
        })
    }

    /// The result for an input that is computed block by block, and never stored. It is `None`
    /// where the CPU's kernel cannot do that, and the caller must compute the input.
    pub fn try_run_on(&self, input: &FusedInput<'_>) -> Result<Option<Tensor>> {
        let FusedInput { parts, scale, shift, activation } = *input;
        let (first, all) = (parts[0], || parts.iter().copied().chain(scale).chain(shift));
        let is_on_cpu = all().chain([self.weight]).all(|own| own.device() == Device::cpu());
        if !is_on_cpu || records(all()) || spatial_rank(self.weight.shape()).is_err() {
            return Ok(None);
        }
        let channels = parts.iter().map(|part| part.shape().get(1).unwrap_or(&0)).sum();
        let as_matrix = |factor: Option<&Tensor>| match factor {
            Some(factor) => per_channel(factor, first.rank(), channels).map(Some),
            None => Some(None),
        };
        let (Some(scale), Some(shift)) = (as_matrix(scale), as_matrix(shift)) else {
            return Ok(None);
        };
        let arrays = SmallVec::<[&Array; 4]>::from_iter(parts.iter().map(|part| part.array()));
        let factors = [&scale, &shift].map(|factor| factor.as_ref().map(Tensor::array));
        let Some(prologue) = Prologue::new(&arrays, factors, activation.kernel().0) else {
            return Ok(None);
        };
        // One element stands for the input, to check it and to give its shape to the kernel.
        let shape = &first.shape_with(1, channels);
        let single = Layout::contiguous(&[])?.expand(shape)?;
        let input = Tensor::from_array(first.array().view(single), Device::cpu());
        let Some((convolution, epilogue)) = self.single_pass(&input)? else { return Ok(None) };
        let cpu = context::cpu()?;
        let result = convolution.compute_by(
            self.pass(),
            [&input, self.weight],
            epilogue,
            |_, call, layout| cpu.conv_after(&prologue, call, layout),
        );
        if_supported(result)
    }
}

/// A factor of an input of `rank` dimensions as `[batch or 1, channels]`, if it varies with no other.
fn per_channel(factor: &Tensor, rank: usize, channels: usize) -> Option<Tensor> {
    let ones = std::iter::repeat_n(1, rank.checked_sub(factor.rank())?);
    let shape = PerDim::from_iter(ones.chain(factor.shape().iter().copied()));
    let [samples, own, ref sizes @ ..] = shape[..] else { return None };
    let matrix = sizes.iter().all(|&size| size == 1).then(|| factor.reshaped(&[samples, own]))?;
    matrix.and_then(|matrix| matrix.expanded(&[samples, channels])?.contiguous()).ok()
}
