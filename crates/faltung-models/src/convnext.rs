//! ConvNeXt and ConvNeXt V2, with timm's names and initial values.

use faltung::nn::{Conv2d, LayerNorm, Linear, Module, Param, Visitor, init};
use faltung::{Activation, Conv, Result, Tensor, keep, module};

use crate::efficientnet::round_channels;
use crate::network::Network;

const EPS: f64 = 1e-6;
/// Permutes `[batch, channel, height, width]` to have the channels last, and back.
const CHANNELS_LAST: [isize; 4] = [0, 2, 3, 1];
const CHANNELS_FIRST: [isize; 4] = [0, 3, 1, 2];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Design {
    depths: [usize; 4],
    /// The channels of the first stage. Each further stage has twice as many.
    width: usize,
    /// Whether the linear layers are stored as 1x1 convolutions.
    has_conv_weights: bool,
    /// V2 has global response normalisation in place of the layer scale.
    is_v2: bool,
    /// The inner channels of a stem of two overlapping convolutions, in place of one on patches.
    overlapping_stem: Option<usize>,
}

impl Design {
    /// The design of a name such as `convnext_tiny`, `convnext_atto_ols` or `convnextv2_base`.
    pub fn named(name: &str) -> Option<Design> {
        let (family, size) = name.split_once('_').filter(|_| name.starts_with("convnext"))?;
        let (size, overlaps) = size.strip_suffix("_ols").map_or((size, false), |size| (size, true));
        let ([outer, third], width) = match size {
            "atto" => ([2, 6], 40),
            "femto" => ([2, 6], 48),
            "pico" => ([2, 6], 64),
            "nano" => ([2, 8], 80),
            "tiny" => ([3, 9], 96),
            "small" => ([3, 27], 96),
            "base" => ([3, 27], 128),
            "large" => ([3, 27], 192),
            "xlarge" => ([3, 27], 256),
            "huge" => ([3, 27], 352),
            _ => return None,
        };
        let inner = if size == "nano" { width } else { round_channels(width as f64 / 2.0) };
        Some(Design {
            depths: [outer, outer, third, outer],
            width,
            has_conv_weights: outer == 2,
            is_v2: family == "convnextv2",
            overlapping_stem: overlaps.then_some(inner),
        })
    }

    /// The number of weights in the blocks' linear layers.
    pub fn min_parameters(&self) -> usize {
        (0..4).map(|stage| 8 * self.depths[stage] * (self.width << stage).pow(2)).sum()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ConvNeXt {
    stem: Stem,
    stages: Vec<Stage>,
    head: Head,
}
module!(ConvNeXt { stem, stages, head });

#[derive(Clone, Debug)]
struct Stem(Vec<Conv2d>, LayerNorm);

impl Module for Stem {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.visit(visitor);
        visitor.field(self.0.len(), &self.1);
    }
}

#[derive(Clone, Debug)]
struct Stage {
    downsample: Option<(LayerNorm, Conv2d)>,
    blocks: Vec<Block>,
}
module!(Stage { downsample, blocks });

#[derive(Clone, Debug)]
struct Block {
    /// The layer scale.
    gamma: Option<Param>,
    conv_dw: Conv2d,
    norm: LayerNorm,
    mlp: Mlp,
}
module!(Block { gamma, conv_dw, norm, mlp });

#[derive(Clone, Debug)]
struct Mlp {
    fc1: Affine,
    grn: Option<Affine>,
    fc2: Affine,
}
module!(Mlp { fc1, grn, fc2 });

#[derive(Clone, Debug)]
struct Affine {
    weight: Param,
    bias: Param,
}
module!(Affine { weight, bias });

#[derive(Clone, Debug)]
struct Head {
    norm: LayerNorm,
    fc: Linear,
}
module!(Head { norm, fc });

impl ConvNeXt {
    pub fn new(design: &Design, in_channels: usize, classes: usize) -> Result<ConvNeXt> {
        let (width, halving) = (design.width, || Conv::new().stride(2));
        let convs = match design.overlapping_stem {
            None => vec![conv([in_channels, width], 4, Conv::new().stride(4))?],
            Some(inner) => vec![
                conv([in_channels, inner], 3, halving().padding(1))?,
                conv([inner, width], 3, halving().padding(1))?,
            ],
        };
        let stage = |index: usize| {
            let channels = width << index;
            let downsample =
                || Ok((norm(channels / 2)?, conv([channels / 2, channels], 2, halving())?));
            let blocks = (0..design.depths[index]).map(|_| Block::new(design, channels));
            Ok(Stage {
                downsample: (index > 0).then(downsample).transpose()?,
                blocks: blocks.collect::<Result<_>>()?,
            })
        };
        let (stages, fc) =
            ((0..4).map(stage).collect::<Result<_>>()?, Linear::new(8 * width, classes)?);
        initialise(&fc.weight, fc.bias.as_ref())?;
        Ok(ConvNeXt {
            stem: Stem(convs, norm(width)?),
            stages,
            head: Head { norm: norm(8 * width)?, fc },
        })
    }
}

impl Network for ConvNeXt {
    fn embed(&self, pictures: &Tensor) -> Result<Tensor> {
        let over_channels = |norm: &LayerNorm, x: &Tensor| {
            norm.forward(&x.permute(CHANNELS_LAST)?)?.permute(CHANNELS_FIRST)
        };
        let Stem(convs, norm) = &self.stem;
        let mut x = over_channels(
            norm,
            &convs.iter().try_fold(pictures.clone(), |x, conv| conv.forward(&x))?,
        )?;
        for Stage { downsample, blocks } in &self.stages {
            if let Some((norm, conv)) = downsample {
                x = conv.forward(&over_channels(norm, &x)?)?;
            }
            x = blocks.iter().try_fold(x, |x, block| block.forward(&x))?;
        }
        self.head.norm.forward(&x.mean([2, 3])?)
    }

    fn head(&self) -> &Linear {
        &self.head.fc
    }

    fn head_mut(&mut self) -> &mut Linear {
        &mut self.head.fc
    }

    fn fold(&mut self) -> Result<()> {
        self.stages.iter_mut().flat_map(|stage| &mut stage.blocks).try_for_each(Block::fold)
    }
}

impl Block {
    fn new(design: &Design, channels: usize) -> Result<Block> {
        let linear = |inputs: usize, outputs: usize| {
            let taps: &[usize] = if design.has_conv_weights { &[1, 1] } else { &[] };
            let layer = Affine::zeros(&[&[outputs, inputs], taps].concat())?;
            initialise(&layer.weight, None).map(|()| layer)
        };
        let gamma = || Param::new(Tensor::full([channels], 1e-6)?);
        Ok(Block {
            gamma: (!design.is_v2).then(gamma).transpose()?,
            conv_dw: conv([channels; 2], 7, Conv::new().padding(3).groups(channels))?,
            norm: norm(channels)?,
            mlp: Mlp {
                fc1: linear(channels, 4 * channels)?,
                grn: design.is_v2.then(|| Affine::zeros(&[4 * channels])).transpose()?,
                fc2: linear(4 * channels, channels)?,
            },
        })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let (Mlp { fc1, grn, fc2 }, shortcut) = (&self.mlp, &input.permute(CHANNELS_LAST)?);
        let normal = self.norm.forward(&self.conv_dw.forward(input)?.permute(CHANNELS_LAST)?)?;
        let mut hidden = fc1.linear(&normal, None, Activation::Gelu)?;
        if let Some(Affine { weight, bias }) = grn {
            let sizes = hidden.norm(2.0, keep([1, 2]))?;
            let shares = sizes.div(sizes.mean(keep(-1))?.add(EPS)?)?;
            hidden.mul_(shares.mul(weight)?.add(1)?)?;
            hidden.add_(bias)?;
        }
        let sum = match &self.gamma {
            Some(gamma) => {
                fc2.linear(&hidden, None, Activation::Identity)?.mul(gamma)?.add(shortcut)
            }
            None => fc2.linear(&hidden, Some(shortcut), Activation::Identity),
        };
        sum?.permute(CHANNELS_FIRST)
    }

    fn fold(&mut self) -> Result<()> {
        let Some(gamma) = self.gamma.take() else { return Ok(()) };
        let Affine { weight, bias } = &self.mlp.fc2;
        let weight = weight.get().flatten(1, -1)?.mul(gamma.get().unsqueeze(1)?)?;
        self.mlp.fc2 =
            Affine { weight: Param::new(weight)?, bias: Param::new(bias.get().mul(&gamma)?)? };
        Ok(())
    }
}

impl Affine {
    fn zeros(shape: &[usize]) -> Result<Affine> {
        Ok(Affine {
            weight: Param::new(Tensor::zeros(shape)?)?,
            bias: Param::new(Tensor::zeros([shape[0]])?)?,
        })
    }

    fn linear(
        &self,
        x: &Tensor,
        residual: Option<&Tensor>,
        activation: Activation,
    ) -> Result<Tensor> {
        x.fused_linear(
            &self.weight.get().flatten(1, -1)?,
            Some(&self.bias.get()),
            residual,
            activation,
        )
    }
}

fn norm(channels: usize) -> Result<LayerNorm> {
    Ok(LayerNorm::new([channels])?.eps(EPS))
}

fn conv([inputs, outputs]: [usize; 2], kernel: usize, options: Conv) -> Result<Conv2d> {
    let conv = Conv2d::new(inputs, outputs, kernel, options)?;
    initialise(&conv.weight, conv.bias.as_ref()).map(|()| conv)
}

/// timm truncates at a hundred standard deviations, which is as good as not at all.
fn initialise(weight: &Param, bias: Option<&Param>) -> Result<()> {
    init::normal(weight, 0.0, 0.02)?;
    bias.map_or(Ok(()), |bias| init::constant(bias, 0.0))
}
