//! From samples to one vector for each 20 ms.

use faltung::nn::{Conv1d, GroupNorm, LayerNorm, Linear, Module, Visitor};
use faltung::{Activation, Conv, Result, Tensor, module};

use super::config::{Config, FeatureNorm};

#[derive(Clone, Debug)]
pub(super) struct Extractor {
    conv_layers: Vec<ConvLayer>,
}
module!(Extractor { conv_layers });

#[derive(Clone, Debug)]
struct ConvLayer {
    conv: Conv1d,
    over_time: Option<GroupNorm>,
    over_channels: Option<LayerNorm>,
}

impl Module for ConvLayer {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.field("conv", &self.conv);
        visitor.field("layer_norm", &self.over_time);
        visitor.field("layer_norm", &self.over_channels);
    }
}

impl Extractor {
    pub fn new(config: &Config) -> Result<Extractor> {
        let (mut conv_layers, mut inputs) = (Vec::new(), 1);
        let windows = config.conv_kernel.iter().zip(&config.conv_stride);
        for (&outputs, (&kernel, &stride)) in config.conv_dim.iter().zip(windows) {
            let conv = Conv1d::new(inputs, outputs, kernel, Conv::new().stride(stride))?;
            let by_frame = config.feat_extract_norm == FeatureNorm::Layer;
            let over_time =
                (!by_frame && conv_layers.is_empty()).then(|| GroupNorm::new(outputs, outputs));
            conv_layers.push(ConvLayer {
                conv: if config.conv_bias { conv } else { conv.without_bias() },
                over_time: over_time.transpose()?,
                over_channels: by_frame.then(|| LayerNorm::new([outputs])).transpose()?,
            });
            inputs = outputs;
        }
        Ok(Extractor { conv_layers })
    }

    /// Maps `[batch, samples]` to `[batch, frames, channels]`.
    pub fn forward(&self, samples: &Tensor) -> Result<Tensor> {
        let mut x = samples.unsqueeze(1)?;
        for ConvLayer { conv, over_time, over_channels } in &self.conv_layers {
            x = match (over_time, over_channels) {
                (Some(norm), _) => norm.forward(&conv.forward(&x)?)?.gelu()?,
                (_, Some(norm)) => {
                    norm.forward(&conv.forward(&x)?.transpose(1, 2)?)?.transpose(1, 2)?.gelu()?
                }
                _ => conv.forward_fused(&x, None, Activation::Gelu)?,
            };
        }
        x.transpose(1, 2)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Projection {
    layer_norm: LayerNorm,
    projection: Linear,
}
module!(Projection { layer_norm, projection });

impl Projection {
    pub fn new(config: &Config) -> Result<Projection> {
        let channels = config.conv_dim.last().copied().unwrap_or(1);
        let layer_norm = LayerNorm::new([channels])?.eps(config.layer_norm_eps);
        Ok(Projection { layer_norm, projection: Linear::new(channels, config.hidden_size)? })
    }

    pub fn forward(&self, features: &Tensor) -> Result<Tensor> {
        self.projection.forward(&self.layer_norm.forward(features)?)
    }
}
