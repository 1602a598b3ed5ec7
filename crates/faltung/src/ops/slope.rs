//! The gradients of the activations that have a kernel for theirs.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use faltung_core::{Map, Result};

use super::elementwise::{fused_into, map};
use crate::autograd::Record;
use crate::{Activation, Tensor};

impl Activation {
    /// The kernel that multiplies a gradient by the slope at an input.
    pub(super) fn slope_kernel(self) -> Option<Map> {
        Some(match self {
            Activation::Relu => Map::ReluGrad,
            Activation::Relu6 => Map::Relu6Grad,
            Activation::LeakyRelu(slope) => Map::LeakyReluGrad(slope),
            Activation::Gelu => Map::GeluGrad,
            Activation::GeluTanh => Map::GeluTanhGrad,
            Activation::Silu => Map::SiluGrad,
            Activation::Hardswish => Map::HardswishGrad,
            _ => return None,
        })
    }

    /// Whether the slope at the output is that at the input, so that the input need not be saved.
    pub(super) fn has_slope_of_output(self) -> bool {
        use Activation::*;
        matches!(self, Identity | Relu | Relu6 | LeakyRelu(0.0..))
    }

    /// `grad` times the slope at `x`, for the identity or an activation with a
    /// [kernel](Self::slope_kernel). It can be differentiated.
    pub(super) fn gradient(self, grad: Tensor, x: &Tensor) -> Result<Tensor> {
        let Some(op) = self.slope_kernel() else {
            assert_eq!(self, Activation::Identity);
            return Ok(grad);
        };
        fused_into(op, grad, x, &[x], |grad| match self {
            Activation::Gelu => {
                let peak = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;
                let density = x.square()?.mul(-0.5)?.exp()?.mul(peak)?;
                grad.mul(x.mul(FRAC_1_SQRT_2)?.erf()?.add(1)?.mul(0.5)?.add(x.mul(density)?)?)
            }
            Activation::GeluTanh => {
                let linear = x.mul(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?;
                let cubic = x.square()?.mul(0.044715)?;
                let growth = linear.mul(cubic.mul(3)?.add(1)?)?;
                grad.mul(gated_slope(&linear.mul(cubic.add(1)?)?, &growth)?)
            }
            Activation::Silu => grad.mul(gated_slope(x, x)?),
            Activation::Hardswish => {
                grad.mul(x.div(3)?.add(0.5)?.where_or(&x.lt(3)?, 1)?.masked_fill(&x.le(-3)?, 0)?)
            }
            _ => piecewise_linear_grad(op, grad, x),
        })
    }
}

/// The backward pass of a piecewise linear function such as ReLU. The kernel `op` multiplies `grad`
/// by the slope that `saved` selects.
pub(super) fn piecewise_linear_grad(op: Map, grad: &Tensor, saved: &Tensor) -> Result<Tensor> {
    Record::new("gate", &map(op, &[grad, saved])?)
        .input(grad, [saved], move |grad, [saved]| piecewise_linear_grad(op, grad, saved))
        .input(saved, [], |grad, []| grad.zeros_like())
        .finish()
}

/// The derivative of `x * sigmoid(argument)`, where `growth` is `x` times the derivative of
/// `argument`.
fn gated_slope(argument: &Tensor, growth: &Tensor) -> Result<Tensor> {
    let gate = argument.sigmoid()?;
    gate.mul(gate.subtracted_from(1)?.mul(growth)?.add(1)?)
}
