//! The blocks that MobileNetV3 and EfficientNet share.

use faltung::nn::{Conv2d, Module, Visitor, init};
use faltung::{Activation, Conv, Result, Tensor, keep, module};

use super::design::{Design, Kind, Row, round_channels};
use crate::conv_norm::ConvNorm;

#[derive(Clone, Debug)]
pub(super) struct Block {
    /// Each comes with timm's name for its convolution, and is followed by the activation.
    units: Vec<(&'static str, ConvNorm<2>)>,
    gate: Option<SqueezeExcite>,
    projection: Option<(&'static str, ConvNorm<2>)>,
    activation: Activation,
    has_shortcut: bool,
}

/// Scales each channel by a function of the means of all channels.
#[derive(Clone, Debug)]
struct SqueezeExcite {
    conv_reduce: Conv2d,
    conv_expand: Conv2d,
    /// Those after each of the two.
    activations: [Activation; 2],
}

module!(SqueezeExcite { conv_reduce, conv_expand, .. });

impl Design {
    /// A convolution and its batch norm, with timm's initial values.
    pub(super) fn unit(
        &self,
        channels: [usize; 2],
        kernel: usize,
        stride: usize,
        groups: usize,
    ) -> Result<ConvNorm<2>> {
        let options = Conv::new().stride(stride).groups(groups);
        let options =
            if self.is_ported { options.same_padding() } else { options.padding(kernel / 2) };
        let ConvNorm { conv, norm } = ConvNorm::new_with(channels, kernel, options)?;
        // This is Kaiming's initialisation with the fan-out of one group.
        init::normal(
            &conv.weight,
            0.0,
            (2.0 / (channels[1] / groups * kernel * kernel) as f64).sqrt(),
        )?;
        Ok(ConvNorm {
            conv,
            norm: norm.map(|norm| if self.is_ported { norm.eps(1e-3) } else { norm }),
        })
    }
}

/// A 1x1 convolution with a bias, and timm's initial values.
pub(super) fn pointwise(inputs: usize, outputs: usize) -> Result<Conv2d> {
    let conv = Conv2d::new(inputs, outputs, 1, Conv::new())?;
    init::kaiming_normal(&conv.weight, init::Fan::Out, Activation::Relu)?;
    conv.bias.iter().try_for_each(|bias| init::constant(bias, 0.0))?;
    Ok(conv)
}

impl Block {
    pub fn new(design: &Design, row: &Row, inputs: usize, stride: usize) -> Result<Block> {
        let &Row { kernel, channels: outputs, .. } = row;
        let inner = round_channels(inputs as f64 * row.expansion);
        let full = |outputs| design.unit([inputs, outputs], kernel, stride, 1);
        let depthwise = || design.unit([inner, inner], kernel, stride, inner);
        let (units, projection) = match row.kind {
            Kind::Plain => (vec![("conv", full(outputs)?)], None),
            Kind::Separable => (vec![("conv_dw", depthwise()?)], Some("conv_pw")),
            Kind::Fused => (vec![("conv_exp", full(inner)?)], Some("conv_pwl")),
            Kind::Inverted => {
                let expansion = design.unit([inputs, inner], 1, 1, 1)?;
                (vec![("conv_pw", expansion), ("conv_dw", depthwise()?)], Some("conv_pwl"))
            }
        };
        let gate = || {
            let (squeezed, activations) = match design.is_mobile {
                true => (
                    round_channels(inner as f64 / 4.0),
                    [Activation::Relu, Activation::Hardsigmoid],
                ),
                false => (inputs / 4, [design.activation, Activation::Sigmoid]),
            };
            let (conv_reduce, conv_expand) =
                (pointwise(inner, squeezed)?, pointwise(squeezed, inner)?);
            Ok(SqueezeExcite { conv_reduce, conv_expand, activations })
        };
        let project = |name| Ok((name, design.unit([inner, outputs], 1, 1, 1)?));
        Ok(Block {
            units,
            gate: row.has_gate.then(gate).transpose()?,
            projection: projection.map(project).transpose()?,
            activation: if row.has_relu { Activation::Relu } else { design.activation },
            has_shortcut: stride == 1 && inputs == outputs,
        })
    }

    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let apply =
            |x: Tensor, (_, unit): &(_, ConvNorm<2>)| unit.forward(&x, None, self.activation);
        let mut x = self.units.iter().try_fold(input.clone(), apply)?;
        if let Some(SqueezeExcite { conv_reduce, conv_expand, activations }) = &self.gate {
            let squeezed =
                conv_reduce.forward_fused(&x.mean(keep([2, 3]))?, None, activations[0])?;
            x.mul_(conv_expand.forward_fused(&squeezed, None, activations[1])?)?;
        }
        let shortcut = self.has_shortcut.then_some(input);
        match (&self.projection, shortcut) {
            (Some((_, unit)), _) => return unit.forward(&x, shortcut, Activation::Identity),
            (None, Some(shortcut)) => x.add_(shortcut)?,
            (None, None) => {}
        }
        Ok(x)
    }

    pub fn fold(&mut self) -> Result<()> {
        self.units.iter_mut().chain(&mut self.projection).try_for_each(|(_, unit)| unit.fold())
    }
}

impl Module for Block {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.kind("MBConv");
        for (number, (name, unit)) in (1..).zip(self.units.iter().chain(&self.projection)) {
            unit.visit_as(name, number, visitor);
        }
        visitor.field("se", &self.gate);
    }
}
