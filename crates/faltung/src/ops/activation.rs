//! Activation functions.

use faltung_core::{Layout, Map, PerDim, Result, ensure};

use super::elementwise::{map, try_map};
use super::slope::piecewise_linear_grad;
use super::unary::Save;
use super::{named, same_floats};
use crate::autograd::Record;
use crate::trace::{self, Op};
use crate::{Tensor, is_grad_enabled};

/// What [`Tensor::fused_conv`] applies last.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// Nothing.
    #[default]
    Identity,
    /// [`Tensor::relu`]
    Relu,
    /// [`Tensor::relu6`]
    Relu6,
    /// [`Tensor::leaky_relu`] with this slope.
    LeakyRelu(f64),
    /// [`Tensor::gelu`]
    Gelu,
    /// [`Tensor::silu`]
    Silu,
    /// [`Tensor::hardswish`]
    Hardswish,
    /// [`Tensor::sigmoid`]
    Sigmoid,
    /// [`Tensor::tanh`]
    Tanh,
    /// [`Tensor::gelu_tanh`]
    GeluTanh,
    /// [`Tensor::hardsigmoid`]
    Hardsigmoid,
    /// [`Tensor::elu`] with this `alpha`.
    Elu(f64),
    /// [`Tensor::mish`]
    Mish,
}

impl Activation {
    /// The elementwise kernel, which the identity lacks, and the operation's name.
    pub(super) fn kernel(self) -> (Option<Map>, &'static str) {
        match self {
            Activation::Identity => (None, "identity"),
            Activation::Relu => (Some(Map::Relu), "relu"),
            Activation::Relu6 => (Some(Map::Relu6), "relu6"),
            Activation::LeakyRelu(slope) => (Some(Map::LeakyRelu(slope)), "leaky_relu"),
            Activation::Gelu => (Some(Map::Gelu), "gelu"),
            Activation::Silu => (Some(Map::Silu), "silu"),
            Activation::Hardswish => (Some(Map::Hardswish), "hardswish"),
            Activation::Sigmoid => (Some(Map::Sigmoid), "sigmoid"),
            Activation::Tanh => (Some(Map::Tanh), "tanh"),
            Activation::GeluTanh => (Some(Map::GeluTanh), "gelu_tanh"),
            Activation::Hardsigmoid => (Some(Map::Hardsigmoid), "hardsigmoid"),
            Activation::Elu(alpha) => (Some(Map::Elu(alpha)), "elu"),
            Activation::Mish => (Some(Map::Mish), "mish"),
        }
    }

    pub(crate) fn apply(self, input: &Tensor) -> Result<Tensor> {
        match self {
            Activation::Identity => Ok(input.clone()),
            Activation::Relu => input.relu(),
            Activation::Relu6 => input.relu6(),
            Activation::LeakyRelu(slope) => input.leaky_relu(slope),
            Activation::Gelu => input.gelu(),
            Activation::Silu => input.silu(),
            Activation::Hardswish => input.hardswish(),
            Activation::Sigmoid => input.sigmoid(),
            Activation::Tanh => input.tanh(),
            Activation::GeluTanh => input.gelu_tanh(),
            Activation::Hardsigmoid => input.hardsigmoid(),
            Activation::Elu(alpha) => input.elu(alpha),
            Activation::Mish => input.mish(),
        }
    }
}

/// The kernel `op`, which has no gradient rule. Where one is needed, or the device lacks the kernel,
/// it runs the `definition`.
fn unless_recorded(
    op: Map,
    operands: &[&Tensor],
    definition: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    if operands.iter().any(|operand| operand.needs_rule()) {
        return definition();
    }
    if trace::any(operands.iter().copied()) {
        return map(op, operands);
    }
    try_map(op, operands)?.map_or_else(definition, Ok)
}

impl Tensor {
    /// Applies to floats an activation whose gradient is computed from its input.
    fn smooth(&self, activation: Activation) -> Result<Tensor> {
        let (op, name) = activation.kernel();
        named(name, || {
            same_floats([("input", self)])?;
            Record::new(name, &map(op.expect("it is not the identity"), &[self])?)
                .consuming(self, [self], move |grad, [x]| activation.gradient(grad, x))
                .finish()
        })
    }

    /// Applies `activation` to this tensor, in place where possible.
    ///
    /// ```
    /// # use faltung::*;
    /// let mut x = Tensor::new([-1., 7.])?;
    /// x.activate_(Activation::Relu6)?;
    /// assert_eq!(x, [0., 6.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn activate_(&mut self, activation: Activation) -> Result<()> {
        let (Some(op), name) = activation.kernel() else { return Ok(()) };
        named(name, || {
            self.fix_dtype();
            self.check_not_leaf()?;
            let recording = is_grad_enabled() && self.is_tracked();
            let is_done = match op {
                Map::Relu | Map::Relu6 if recording => self.try_relu_with_mask(op)?,
                _ if recording || !self.dtype().is_float() => false,
                _ => self.try_update_view(op, &[], Layout::clone)?,
            };
            if !is_done {
                let result = activation.apply(self)?;
                self.check_can_cast(result.dtype())?;
                *self = if recording { result } else { result.with_edge(self.edge().cloned()) };
            }
            Ok(())
        })
    }

    /// Each element, times `slope` where it is not positive. PyTorch's default is 0.01.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([-1., 2.])?.leaky_relu(0.5)?, [-0.5, 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn leaky_relu(&self, slope: f64) -> Result<Tensor> {
        named("leaky_relu", || {
            same_floats([("input", self)])?;
            let (op, save) =
                (Map::LeakyRelu(slope), if slope >= 0.0 { Save::Output } else { Save::Input });
            self.with_rule("leaky_relu", &map(op, &[self])?, save, move |grad, saved| {
                piecewise_linear_grad(Map::LeakyReluGrad(slope), grad, saved)
            })
        })
    }

    /// [`leaky_relu`](Tensor::leaky_relu) with a tensor of slopes: one, or one for each channel.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[-1., -1.]])?.prelu(&Tensor::new([0.5, 2.])?)?, [[-0.5, -2.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn prelu(&self, weight: &Tensor) -> Result<Tensor> {
        named("prelu", || {
            same_floats([("input", self), ("weight", weight)])?;
            let (channels, shape) = (self.shape().get(1).copied().unwrap_or(1), weight.shape());
            let fits = weight.rank() <= 1 && [1, channels].contains(&weight.numel());
            ensure!(
                fits,
                Shape,
                "the weight must have 1 or {channels} slopes, but its shape is {shape:?}"
            );
            self.with_slopes(&weight.along_channels(self.rank())?)
        })
    }

    /// [`prelu`](Tensor::prelu) with slopes that broadcast, and on integers too.
    pub(crate) fn with_slopes(&self, slopes: &Tensor) -> Result<Tensor> {
        unless_recorded(Map::Prelu, &[self, slopes], || {
            self.where_or(&self.gt(0)?, self.mul(slopes)?)
        })
    }

    /// Each element, or `alpha * (exp(x) - 1)` where it is not positive. PyTorch's default is 1.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([-100., 2.])?.elu(0.5)?, [-0.5, 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn elu(&self, alpha: f64) -> Result<Tensor> {
        named("elu", || {
            same_floats([("input", self)])?;
            self.unary("elu", Map::Elu(alpha), Save::Input, move |grad, x| {
                let positive = &x.gt(0)?;
                grad.where_or(positive, grad.mul(x.masked_fill(positive, 0)?.exp()?)?.mul(alpha)?)
            })
        })
    }

    /// Each element times the chance that a standard normal number is smaller.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 50.])?.gelu()?, [0., 50.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn gelu(&self) -> Result<Tensor> {
        self.smooth(Activation::Gelu)
    }

    /// [`gelu`](Tensor::gelu) as PyTorch computes it with `approximate="tanh"`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 50.])?.gelu_tanh()?, [0., 50.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn gelu_tanh(&self) -> Result<Tensor> {
        self.smooth(Activation::GeluTanh)
    }

    /// Each element times its sigmoid.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 50.])?.silu()?, [0., 50.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn silu(&self) -> Result<Tensor> {
        self.smooth(Activation::Silu)
    }

    /// The first half of `dim`, times the sigmoid of the second.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([4., 6., 0., 0.])?.glu(-1)?, [2., 3.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn glu(&self, dim: isize) -> Result<Tensor> {
        named("glu", || {
            same_floats([("input", self)])?;
            let size = self.size(dim)?;
            ensure!(
                size.is_multiple_of(2),
                Shape,
                "dimension {dim} must have an even size, but has {size}"
            );
            let halves = self.split_sizes([size / 2; 2], dim)?;
            halves[0].mul(halves[1].sigmoid()?)
        })
    }

    /// Each element times its [`hardsigmoid`](Tensor::hardsigmoid).
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([-4., 1.5, 4.])?.hardswish()?, [0., 1.125, 4.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn hardswish(&self) -> Result<Tensor> {
        self.smooth(Activation::Hardswish)
    }

    /// A line from 0 at -3 to 1 at 3, and constant outside.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([-4., 1.5, 4.])?.hardsigmoid()?, [0., 0.75, 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn hardsigmoid(&self) -> Result<Tensor> {
        named("hardsigmoid", || {
            same_floats([("input", self)])?;
            unless_recorded(Map::Hardsigmoid, &[self], || {
                self.widened()?.add(3)?.relu6()?.div(6)?.to_dtype(self.dtype())
            })
        })
    }

    /// Each element times the `tanh` of its [`softplus`](Tensor::softplus).
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 1000.])?.mish()?, [0., 1000.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn mish(&self) -> Result<Tensor> {
        named("mish", || {
            same_floats([("input", self)])?;
            unless_recorded(Map::Mish, &[self], || {
                let x = self.widened()?;
                x.mul(x.softplus()?.tanh()?)?.to_dtype(self.dtype())
            })
        })
    }

    /// `log(1 + exp(x))` of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 1000.])?.softplus()?, [2f64.ln(), 1000.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn softplus(&self) -> Result<Tensor> {
        self.softplus_with(1.0, 20.0)
    }

    /// `log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is above `threshold`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 3.])?.softplus_with(2., 5.)?, [2f64.ln() / 2., 3.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn softplus_with(&self, beta: f64, threshold: f64) -> Result<Tensor> {
        named("softplus", || {
            same_floats([("input", self)])?;
            if trace::is_traced(self) && (beta, threshold) == (1.0, 20.0) {
                return trace::record(Op::Softplus, &[self], &|x| x[0].softplus());
            }
            let scaled = self.detach().widened()?.mul(beta)?;
            let output = self
                .detach()
                .where_or(&scaled.gt(threshold)?, scaled.exp()?.log1p()?.div(beta)?)?;
            self.with_rule(
                "softplus",
                &output.to_dtype(self.dtype())?,
                Save::Input,
                move |grad, x| {
                    let scaled = x.mul(beta)?;
                    grad.where_or(&scaled.gt(threshold)?, grad.mul(scaled.sigmoid()?)?)
                },
            )
        })
    }

    /// Reshapes one value for each channel to `[channels, 1, ..]`, which broadcasts against
    /// `[batch, channel, ..]` with `rank` dimensions.
    pub(super) fn along_channels(&self, rank: usize) -> Result<Tensor> {
        let shape: PerDim<usize> =
            (1..rank).map(|dim| if dim == 1 { self.numel() } else { 1 }).collect();
        self.reshaped(&shape)
    }
}
