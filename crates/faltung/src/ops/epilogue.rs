//! What follows a convolution or a norm: a residual and an activation. On the CPU they share one
//! pass over memory with the layer's scale and shift, and their backward pass also gives the sums
//! that are the gradients of those.

use faltung_core::{DType, Fused, Map, Result};
use faltung_cpu::Affine;

use super::collapsed::Collapsed;
use super::elementwise::map;
use super::is_broadcast_to;
use crate::device::dispatch;
use crate::{Activation, Device, Tensor, context, is_grad_enabled};

/// Fewer channels than this leave most of a vector unused.
const MIN_CHANNELS: usize = 8;

/// `activation(sum + residual)`
#[derive(Clone, Copy, Default)]
pub(super) struct Epilogue<'a> {
    pub residual: Option<&'a Tensor>,
    pub activation: Activation,
}

/// Where an activation's slope is taken: at `value`, after the scale and the shift if it has them.
#[derive(Clone, Copy)]
pub(super) struct Point<'a> {
    pub value: &'a Tensor,
    pub factors: Option<[&'a Tensor; 2]>,
}

impl<'a> Epilogue<'a> {
    /// Applies it in separate operations.
    pub fn apply(self, mut sum: Tensor) -> Result<Tensor> {
        match self.residual {
            Some(own) if is_broadcast_to(own, &sum) => sum.add_(own)?,
            Some(own) => sum = sum.add(own)?,
            None => {}
        }
        sum.activate_(self.activation)?;
        Ok(sum)
    }

    /// The part that [`after_affine`](Self::after_affine) can fuse, and the part that must follow.
    pub fn split(self, input: &Tensor, lines: &Collapsed) -> [Epilogue<'a>; 2] {
        let Epilogue { residual, activation } = self;
        let is_alike = |own: &Tensor| {
            own.shape() == input.shape()
                && (own.dtype(), own.device()) == (input.dtype(), input.device())
        };
        if !has_kernel(input, lines) || !residual.is_none_or(is_alike) {
            return [Epilogue::default(), self];
        }
        // After a residual, the activation's input could only be recomputed by saving the residual.
        let is_differentiable = activation.slope_kernel().is_some()
            && (residual.is_none() || activation.has_slope_of_output());
        match is_differentiable {
            true => [self, Epilogue::default()],
            false => [
                Epilogue { residual, activation: Activation::Identity },
                Epilogue { residual: None, activation },
            ],
        }
    }

    /// The first part of a [`split`](Self::split) after `input * scale + shift`, untracked. The
    /// `factors` have one value for each of the `lines`.
    pub fn after_affine(
        self,
        input: &Tensor,
        lines: &Collapsed,
        [scale, shift]: [&Tensor; 2],
    ) -> Result<Tensor> {
        if !has_kernel(input, lines) {
            return map(Map::MulAdd, &[input, scale, shift]);
        }
        let (x, scale, shift) =
            (lines.fold(input)?, lines.fold_lines(scale)?, lines.fold_lines(shift)?);
        let residual = self.residual.map(|own| lines.fold(own)).transpose()?;
        let (op, cpu) = (self.activation.kernel().0.unwrap_or(Map::Copy), context::cpu()?);
        let [result] = dispatch(&[&x, &scale, &shift], |_, arrays| {
            let affine = Affine { input: arrays[0], factors: Some([arrays[1], arrays[2]]) };
            Ok([affine.activate(cpu, op, residual.as_ref().map(Tensor::array))?])
        })?;
        lines.unfold(&result)
    }
}

/// Whether the CPU's fused kernels take this input.
pub(super) fn has_kernel(input: &Tensor, lines: &Collapsed) -> bool {
    (input.device(), input.dtype()) == (Device::cpu(), DType::F32)
        && input.numel() > 0
        && lines.sizes[2] >= MIN_CHANNELS
}

/// The gradient `g` before an activation, and two sums for each of the `lines`: `Σ g`, and with
/// `centred = [with, centre]` also `Σ g (with - centre)`. The sums are `None` if gradients are being
/// recorded, or if the device has no kernel for them.
pub(super) fn gradient_and_sums(
    activation: Activation,
    grad: Tensor,
    point: Point<'_>,
    lines: &Collapsed,
    centred: Option<[&Tensor; 2]>,
) -> Result<(Tensor, Option<[Tensor; 2]>)> {
    let Some(slope) = activation.slope_kernel() else {
        let sums = match centred.filter(|_| !is_grad_enabled()) {
            Some([with, centre]) => lines.run(Fused::CentredSums, &[&grad, with], Some(centre))?,
            None => None,
        };
        return Ok((grad, sums));
    };
    let Point { value, factors } = point;
    if is_grad_enabled() || !has_kernel(value, lines) {
        let scaled = factors.map(|[scale, shift]| value.mul(scale)?.add(shift)).transpose()?;
        return Ok((activation.gradient(grad, scaled.as_ref().unwrap_or(value))?, None));
    }
    // With the unfolded gradient gone, the kernel may work in its memory.
    let mut folded = lines.fold(&grad)?;
    drop(grad);
    let value = lines.fold(value)?;
    let factors = match factors {
        Some([scale, shift]) => Some([lines.fold_lines(scale)?, lines.fold_lines(shift)?]),
        None => None,
    };
    let centred = match centred {
        Some([with, centre]) => Some([lines.fold(with)?, lines.fold_lines(centre)?]),
        None => None,
    };
    let [factors, centred] =
        [&factors, &centred].map(|pair| Some(pair.as_ref()?.each_ref().map(Tensor::array)));
    let (affine, cpu) = (Affine { input: value.array(), factors }, context::cpu()?);
    let sums = folded.try_replace(|_, grad| affine.differentiate(cpu, slope, grad, centred))?;
    let sums = Tensor::from_array(sums.expect("the CPU has each slope's kernel"), Device::cpu());
    let [first, second] = [0, 1].map(|half| lines.unfold_lines(&sums.select(0, half)?));
    Ok((lines.unfold(&folded)?, Some([first?, second?])))
}
