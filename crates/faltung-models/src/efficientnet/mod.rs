//! MobileNetV3 and EfficientNet, with timm's names and initial values.

mod block;
mod design;

use block::{Block, pointwise};
pub(crate) use design::{Design, round_channels};
use faltung::nn::{Linear, Module, Visitor, init};
use faltung::{Activation, Result, Tensor, keep};

use crate::conv_norm::ConvNorm;
use crate::network::Network;

#[derive(Clone, Debug)]
pub(crate) struct EfficientNet {
    stem: ConvNorm<2>,
    blocks: Vec<Vec<Block>>,
    /// In MobileNetV3 it comes after the pooling, and has a bias in place of the norm.
    conv_head: ConvNorm<2>,
    classifier: Linear,
    activation: Activation,
    is_mobile: bool,
}

impl EfficientNet {
    pub fn new(design: &Design, in_channels: usize, classes: usize) -> Result<EfficientNet> {
        let &Design { features, activation, is_mobile, .. } = design;
        let stem = design.unit([in_channels, design.stem], 3, 2, 1)?;
        let (mut channels, mut blocks) = (design.stem, Vec::new());
        for rows in &design.stages {
            let all = rows.iter().flat_map(|row| (0..row.repeats).map(move |index| (row, index)));
            let stage = all.map(|(row, index)| {
                let inputs = std::mem::replace(&mut channels, row.channels);
                Block::new(design, row, inputs, if index == 0 { row.stride } else { 1 })
            });
            blocks.push(stage.collect::<Result<_>>()?);
        }
        let conv_head = match is_mobile {
            true => ConvNorm { conv: pointwise(channels, features)?, norm: None },
            false => design.unit([channels, features], 1, 1, 1)?,
        };
        let (classifier, bound) =
            (Linear::new(features, classes)?, (classes.max(1) as f64).powf(-0.5));
        init::uniform(&classifier.weight, -bound, bound)?;
        classifier.bias.iter().try_for_each(|bias| init::constant(bias, 0.0))?;
        Ok(EfficientNet { stem, blocks, conv_head, classifier, activation, is_mobile })
    }
}

impl Network for EfficientNet {
    fn embed(&self, pictures: &Tensor) -> Result<Tensor> {
        let first = self.stem.forward(pictures, None, self.activation)?;
        let map = self.blocks.iter().flatten().try_fold(first, |x, block| block.forward(&x))?;
        let widen = |x: &Tensor| self.conv_head.forward(x, None, self.activation);
        match self.is_mobile {
            true => widen(&map.mean(keep([2, 3]))?)?.flatten(1, -1),
            false => widen(&map)?.mean([2, 3]),
        }
    }

    fn head(&self) -> &Linear {
        &self.classifier
    }

    fn head_mut(&mut self) -> &mut Linear {
        &mut self.classifier
    }

    fn fold(&mut self) -> Result<()> {
        self.blocks.iter_mut().flatten().try_for_each(Block::fold)?;
        [&mut self.stem, &mut self.conv_head].into_iter().try_for_each(ConvNorm::fold)
    }
}

impl Module for EfficientNet {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.kind(if self.is_mobile { "MobileNetV3" } else { "EfficientNet" });
        self.stem.visit_as("conv_stem", 1, visitor);
        visitor.field("blocks", &self.blocks);
        self.conv_head.visit_as("conv_head", 2, visitor);
        visitor.field("classifier", &self.classifier);
    }
}
