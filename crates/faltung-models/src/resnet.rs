use faltung::nn::{Linear, Module, Visitor, init};
use faltung::{Activation, Conv, Pool, Result, Tensor};
use faltung_core::bail;
use serde::{Deserialize, Serialize};

use crate::conv_norm::ConvNorm;
use crate::network::Network;

/// A residual network, with the names and initial values of timm. torchvision's weights fit too.
#[derive(Clone, Debug)]
pub struct ResNet {
    stem: ConvNorm<2>,
    stages: Vec<Vec<Block>>,
    /// The last layer. Replace it to learn other classes.
    pub fc: Linear,
    pub(crate) variant: Variant,
}

/// How a ResNet departs from the usual one in ways that its weights do not show.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Variant {
    /// timm's `output_stride`: once the total stride has reached this, further strides become
    /// dilations.
    pub(crate) output_stride: usize,
    pub(crate) global_pool: GlobalPool,
}

impl Default for Variant {
    fn default() -> Variant {
        Variant { output_stride: 32, global_pool: GlobalPool::Avg }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum GlobalPool {
    Avg,
    Max,
    /// The mean of the average and the maximum.
    AvgMax,
    /// The average and the maximum, concatenated.
    CatAvgMax,
}

/// One of timm's ResNets, ResNeXts and wide ResNets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Design {
    depth: usize,
    /// The groups of the 3x3 convolution in a bottleneck block. timm calls this `cardinality`.
    pub groups: usize,
    /// The channels of each of those groups in the first stage.
    pub base_width: usize,
}

impl Design {
    /// The design of a name such as `resnet50`, `wide_resnet50_2` or `resnext50_32x4d`.
    pub fn named(name: &str) -> Option<Design> {
        let (depth, groups, base_width) = if let Some(rest) = name.strip_prefix("resnext") {
            let (depth, rest) = rest.split_once('_')?;
            let (groups, width) = rest.strip_suffix('d')?.split_once('x')?;
            (depth, groups.parse().ok()?, width.parse().ok()?)
        } else if let Some(rest) = name.strip_prefix("wide_resnet") {
            (rest.strip_suffix("_2")?, 1, 128)
        } else {
            (name.strip_prefix("resnet")?, 1, 64)
        };
        Some(Design { depth: depth.parse().ok()?, groups, base_width })
    }
}

#[derive(Clone, Debug)]
struct Block {
    units: Vec<ConvNorm<2>>,
    downsample: Option<ConvNorm<2>>,
}

impl ResNet {
    /// A network of 18, 34, 50, 101 or 152 layers.
    ///
    /// ```
    /// # use faltung::*;
    /// let net = faltung_models::ResNet::new(18, 10)?;
    /// assert_eq!(nn::Module::state_dict(&net)["layer2.0.downsample.0.weight"].shape(), [128, 64, 1, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(depth: usize, classes: usize) -> Result<ResNet> {
        ResNet::of_design(
            Design { depth, groups: 1, base_width: 64 },
            3,
            classes,
            Variant::default(),
        )
    }

    pub(crate) fn of_design(
        design @ Design { depth, .. }: Design,
        in_channels: usize,
        classes: usize,
        variant: Variant,
    ) -> Result<ResNet> {
        let counts = match depth {
            18 => [2, 2, 2, 2],
            34 | 50 => [3, 4, 6, 3],
            101 => [3, 4, 23, 3],
            152 => [3, 8, 36, 3],
            _ => bail!(Argument, "a ResNet has 18, 34, 50, 101 or 152 layers, not {depth}"),
        };
        let (stem, mut channels, mut stages) =
            (unit([in_channels, 64], 7, Conv::new().stride(2).padding(3))?, 64, Vec::new());
        // The stem has a stride of 4, and each stage after the first a stride of 2.
        let dilation = |stage: usize| (4usize << stage).div_ceil(variant.output_stride.max(1));
        for (stage, count) in counts.into_iter().enumerate() {
            let block = |block| {
                let before = if block == 0 { stage.saturating_sub(1) } else { stage };
                let dilations = [before, stage].map(dilation);
                let stride = if before < stage && dilations[1] == 1 { 2 } else { 1 };
                Block::new(&mut channels, 64 << stage, stride, dilations, design)
            };
            stages.push((0..count).map(block).collect::<Result<_>>()?);
        }
        let features = channels * if variant.global_pool == GlobalPool::CatAvgMax { 2 } else { 1 };
        Ok(ResNet { stem, stages, fc: Linear::new(features, classes)?, variant })
    }

    /// The logits `[batch, classes]` of normalised pictures `[batch, 3, height, width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// let logits = faltung_models::ResNet::new(18, 10)?.forward(&Tensor::randn([2, 3, 32, 32])?)?;
    /// assert_eq!(logits.shape(), [2, 10]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, pictures: &Tensor) -> Result<Tensor> {
        self.fc.forward(&self.embed(pictures)?)
    }

    /// The last feature map, which has a pixel for each 32 by 32 of the pictures.
    ///
    /// ```
    /// # use faltung::*;
    /// let map = faltung_models::ResNet::new(18, 10)?.features(&Tensor::randn([1, 3, 64, 64])?)?;
    /// assert_eq!(map.shape(), [1, 512, 2, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn features(&self, pictures: &Tensor) -> Result<Tensor> {
        let pool = Pool::new(3).stride(2).padding(1);
        let pooled = self.stem.forward(pictures, None, Activation::Relu)?.max_pool2d(pool)?;
        self.stages.iter().flatten().try_fold(pooled, |x, block| block.forward(&x))
    }

    /// A frozen copy that is faster to evaluate, with each batch norm folded into its convolution.
    ///
    /// ```
    /// # use faltung::*;
    /// let net = faltung_models::ResNet::new(18, 10)?.folded()?;
    /// assert!(!net.forward(&Tensor::randn([1, 3, 32, 32])?)?.is_tracked());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn folded(&self) -> Result<ResNet> {
        let mut copy = self.snapshot();
        copy.fold()?;
        copy.freeze();
        Ok(copy)
    }
}

impl Network for ResNet {
    fn embed(&self, pictures: &Tensor) -> Result<Tensor> {
        let map = self.features(pictures)?;
        let mean = || map.mean([2, 3]);
        // As in max pooling, one of several equal values gets the whole gradient.
        let max = || map.flatten(2, -1)?.max_with_indices(2).map(|(values, _)| values);
        match self.variant.global_pool {
            GlobalPool::Avg => mean(),
            GlobalPool::Max => max(),
            GlobalPool::AvgMax => mean()?.add(max()?)?.mul(0.5),
            GlobalPool::CatAvgMax => Tensor::cat(&[mean()?, max()?], 1),
        }
    }

    fn head(&self) -> &Linear {
        &self.fc
    }

    fn head_mut(&mut self) -> &mut Linear {
        &mut self.fc
    }

    fn fold(&mut self) -> Result<()> {
        let blocks = self.stages.iter_mut().flatten();
        let units = blocks.flat_map(|block| block.units.iter_mut().chain(&mut block.downsample));
        units.chain([&mut self.stem]).try_for_each(ConvNorm::fold)
    }
}

/// A convolution and its batch norm, with timm's initial values.
fn unit(channels: [usize; 2], kernel: usize, options: Conv) -> Result<ConvNorm<2>> {
    let unit = ConvNorm::new_with(channels, kernel, options)?;
    init::kaiming_normal(&unit.conv.weight, init::Fan::Out, Activation::Relu)?;
    Ok(unit)
}

impl Block {
    /// A block with `channels` input channels. It sets `channels` to the number of its output
    /// channels. `before` and `after` are the dilations before and after its stride.
    fn new(
        channels: &mut usize,
        width: usize,
        stride: usize,
        [before, after]: [usize; 2],
        Design { depth, groups, base_width }: Design,
    ) -> Result<Block> {
        let is_bottleneck = depth >= 50;
        let outputs = if is_bottleneck { 4 * width } else { width };
        let (inputs, width) =
            (std::mem::replace(channels, outputs), width * base_width / 64 * groups);
        let spatial = |dilation: usize| Conv::new().dilation(dilation).padding(dilation);
        let strided = spatial(before).stride(stride).groups(groups);
        let units = match is_bottleneck {
            true => vec![
                unit([inputs, width], 1, Conv::new())?,
                unit([width, width], 3, strided)?,
                unit([width, outputs], 1, Conv::new())?,
            ],
            false => {
                vec![unit([inputs, width], 3, strided)?, unit([width, outputs], 3, spatial(after))?]
            }
        };
        // The last batch norm's weight starts at zero, so that each block starts as its shortcut
        // alone.
        let last = units.last().and_then(|unit| unit.norm.as_ref()?.weight.as_ref());
        last.into_iter().try_for_each(|weight| init::constant(weight, 0.0))?;
        let downsample = (stride > 1 || inputs != outputs)
            .then(|| unit([inputs, outputs], 1, Conv::new().stride(stride)));
        Ok(Block { units, downsample: downsample.transpose()? })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let shortcut = match &self.downsample {
            Some(unit) => unit.forward(input, None, Activation::Identity)?,
            None => input.clone(),
        };
        (1..).zip(&self.units).try_fold(input.clone(), |x, (number, unit)| {
            unit.forward(&x, (number == self.units.len()).then_some(&shortcut), Activation::Relu)
        })
    }
}

impl Module for ResNet {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.kind("ResNet");
        self.stem.visit_as("conv1", 1, visitor);
        for (number, stage) in (1..).zip(&self.stages) {
            visitor.field(format_args!("layer{number}"), stage);
        }
        visitor.field("fc", &self.fc);
    }
}

impl Module for Block {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.kind(if self.units.len() == 3 { "Bottleneck" } else { "BasicBlock" });
        for (number, unit) in (1..).zip(&self.units) {
            unit.visit_as(format_args!("conv{number}"), number, visitor);
        }
        visitor.field("downsample", &self.downsample);
    }
}
