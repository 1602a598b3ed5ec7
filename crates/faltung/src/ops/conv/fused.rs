//! A convolution or a linear layer together with the elementwise work before and after it.

use faltung_core::{Array, Layout, Pass, PerDim, Result};
use faltung_cpu::Prologue;
use smallvec::SmallVec;

use super::primitive::{Convolution, PostOps};
use super::{Conv, checked, spatial_rank};
use crate::autograd::{Few, Record};
use crate::device::if_supported;
use crate::ops::collapsed::Collapsed;
use crate::ops::epilogue::{Epilogue, Point, gradient_and_sums};
use crate::ops::named;
use crate::trace;
use crate::{Activation, Device, Tensor, context};

/// `activation(convolution + bias + residual)`. It is one pass over memory, unless the gradient of
/// a smooth activation needs the sum too.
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
    /// `activation(convolution + bias + residual)`, in the rank that the weight has. It is one
    /// pass over memory. If a gradient is recorded, an activation other than the ReLUs takes a
    /// second.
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

    /// `activation(linear + bias + residual)`, with the passes and the packed weight of
    /// [`fused_conv`](Tensor::fused_conv).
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
                && !trace::any([self, weight].into_iter().chain(bias).chain(residual))
                && bias.is_none_or(|own| own.shape() == [outputs])
                && let shape = self.shape_with(self.rank() - 1, outputs)
                && residual.is_none_or(|own| *own.shape() == *shape)
                && let rows = self.numel() / inputs
                && (rows >= inputs.max(outputs)
                    || !records([self, weight].into_iter().chain(bias).chain(residual)))
            {
                // The rows are the pixels of a convolution with one tap.
                let image = |x: &Tensor, width| x.reshaped(&[1, rows, width])?.transpose(1, 2);
                let residual = residual.map(|own| image(own, outputs)).transpose()?;
                let (weight, x) = (&weight.unsqueeze(2)?, image(self, inputs)?);
                let sums =
                    x.fused_conv(weight, bias, Conv::new(), residual.as_ref(), activation)?;
                return sums.transpose(1, 2)?.reshaped(&shape);
            }
            Epilogue { residual, activation }.apply(self.linear(weight, bias)?)
        })
    }
}

fn records<'a>(mut operands: impl Iterator<Item = &'a Tensor>) -> bool {
    operands.any(Tensor::needs_rule)
}

impl FusedConv<'_> {
    fn pass(&self) -> Pass {
        if self.is_transposed { Pass::InputGrad } else { Pass::Forward }
    }

    fn operands<'a>(&'a self, input: &'a Tensor) -> impl Iterator<Item = &'a Tensor> {
        [input, self.weight].into_iter().chain(self.bias).chain(self.residual)
    }

    /// The convolution, if one call of its kernel can also add the residual.
    fn single_pass(&self, input: &Tensor) -> Result<Option<Convolution>> {
        let is_traced = trace::any(self.operands(input));
        if !self.options.is_plain() || input.rank() != self.weight.rank() || is_traced {
            return Ok(None);
        }
        let convolution = checked(self.pass(), input, self.weight, self.bias, &self.options)?;
        let shape = convolution.geometry.result_shape(self.pass());
        let fits = |own: &Tensor| *own.shape() == *shape && own.dtype() == input.dtype();
        Ok(self.residual.is_none_or(fits).then_some(convolution))
    }

    fn post_ops(&self, activation: Activation) -> PostOps<'_> {
        PostOps { bias: self.bias, residual: self.residual, activation: activation.kernel().0 }
    }

    /// The result for a stored input.
    pub fn run(&self, input: &Tensor) -> Result<Tensor> {
        named("fused_conv", || {
            let (rank, pass) = (spatial_rank(self.weight.shape())?, self.pass());
            let FusedConv { weight, bias, residual, activation, .. } = *self;
            match self.single_pass(input)? {
                Some(own) if !records(self.operands(input)) => {
                    own.compute(pass, [input, weight], self.post_ops(activation))
                }
                Some(own) if activation.has_slope_of_output() => {
                    self.record(&own, input, activation)
                }
                Some(own) => Epilogue { residual: None, activation }.apply(self.record(
                    &own,
                    input,
                    Activation::Identity,
                )?),
                None => Epilogue { residual, activation }.apply(input.convolve(
                    rank,
                    pass,
                    weight,
                    bias,
                    &self.options,
                )?),
            }
        })
    }

    /// The tracked result with an `activation` whose slope follows from its output. One pass of the
    /// backward pass applies that slope and sums the gradient of the bias.
    fn record(&self, own: &Convolution, input: &Tensor, activation: Activation) -> Result<Tensor> {
        let (pass, operands) = (self.pass(), [input, self.weight]);
        let output = own.compute(pass, operands, self.post_ops(activation))?;
        // The convolution's rules do not read its result, so the output can stand for that.
        if activation == Activation::Identity {
            let sum = own.record(pass, operands, self.bias, &output)?;
            let Some(residual) = self.residual else { return Ok(sum) };
            let pass_on = |grad: &Tensor, []: &[Tensor; 0]| Ok(grad.clone());
            let record = Record::new("add", &output);
            return record.input(&sum, [], pass_on).input(residual, [], pass_on).finish();
        }
        let sum = own.record(pass, operands, None, &output)?;
        let bias = self.bias.map(|bias| bias.along_channels(output.rank())).transpose()?;
        let inputs = Few::from_iter([&sum].into_iter().chain(self.residual).chain(&bias));
        let (count, has_bias) = (inputs.len(), bias.is_some());
        let record = Record::new(activation.kernel().1, &output);
        let record = record.inputs(&inputs, &[&output], move |mut ctx| {
            let (grad, [value]) = (ctx.take(), ctx.saved());
            let others = PerDim::from_iter((0..value.rank()).map(|dim| dim != 1));
            let (lines, point) = (Collapsed::new(value, &others)?, Point { value, factors: None });
            let (grad, sums) = gradient_and_sums(activation, grad, point, &lines, None)?;
            let mut grads = Few::from_elem(Some(grad), count);
            if let Some([of_bias, _]) = sums.filter(|_| has_bias) {
                grads[count - 1] = Some(of_bias);
            }
            Ok(grads)
        });
        record.finish()
    }

    /// The result for an input that is computed block by block, and never stored. It is `None`
    /// where the CPU's kernel cannot do that, and the caller must compute the input.
    pub fn try_run_on(&self, input: &FusedInput<'_>) -> Result<Option<Tensor>> {
        let FusedInput { parts, scale, shift, activation } = *input;
        let (first, all) = (parts[0], || parts.iter().copied().chain(scale).chain(shift));
        let is_on_cpu = all().chain([self.weight]).all(|own| own.device() == Device::cpu());
        let is_recorded = records(all().chain(self.operands(first))) || trace::any(all());
        if !is_on_cpu || is_recorded || spatial_rank(self.weight.shape()).is_err() {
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
        let Some(convolution) = self.single_pass(&input)? else { return Ok(None) };
        let cpu = context::cpu()?;
        let result = convolution.compute_by(
            self.pass(),
            [&input, self.weight],
            self.post_ops(self.activation),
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
