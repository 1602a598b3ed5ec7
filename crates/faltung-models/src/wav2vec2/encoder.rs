//! The transformer over the frames.

use faltung::nn::{Conv1d, LayerNorm, Linear, WeightNorm};
use faltung::{Conv, Result, Tensor, module};

use super::config::Config;

#[derive(Clone, Debug)]
pub(super) struct Encoder {
    pos_conv_embed: Positions,
    layer_norm: LayerNorm,
    layers: Vec<Block>,
    /// Whether the blocks are pre-norm, and not post-norm.
    norm_first: bool,
}
module!(Encoder { pos_conv_embed, layer_norm, layers, .. });

#[derive(Clone, Debug)]
struct Positions {
    conv: WeightNorm<Conv1d>,
}
module!(Positions { conv });

#[derive(Clone, Debug)]
struct Block {
    attention: Attention,
    layer_norm: LayerNorm,
    feed_forward: FeedForward,
    final_layer_norm: LayerNorm,
}
module!(Block { attention, layer_norm, feed_forward, final_layer_norm });

#[derive(Clone, Debug)]
struct Attention {
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    out_proj: Linear,
    heads: usize,
}
module!(Attention { q_proj, k_proj, v_proj, out_proj, .. });

#[derive(Clone, Debug)]
struct FeedForward {
    intermediate_dense: Linear,
    output_dense: Linear,
}
module!(FeedForward { intermediate_dense, output_dense });

impl Encoder {
    pub fn new(config: &Config) -> Result<Encoder> {
        let (width, taps) = (config.hidden_size, config.num_conv_pos_embeddings);
        let norm = || Ok(LayerNorm::new([width])?.eps(config.layer_norm_eps));
        let square = || Linear::new(width, width);
        let block = |_| {
            let heads = config.num_attention_heads;
            Ok(Block {
                attention: Attention {
                    q_proj: square()?,
                    k_proj: square()?,
                    v_proj: square()?,
                    out_proj: square()?,
                    heads,
                },
                layer_norm: norm()?,
                feed_forward: FeedForward {
                    intermediate_dense: Linear::new(width, config.intermediate_size)?,
                    output_dense: Linear::new(config.intermediate_size, width)?,
                },
                final_layer_norm: norm()?,
            })
        };
        let ends = [taps / 2, taps.saturating_sub(1) / 2].map(|end| end as isize);
        let options =
            Conv::new().uneven_padding([ends]).groups(config.num_conv_pos_embedding_groups);
        let conv = WeightNorm::new_with(Conv1d::new(width, width, taps, options)?, Some(2))?;
        Ok(Encoder {
            pos_conv_embed: Positions { conv },
            layer_norm: norm()?,
            layers: (0..config.num_hidden_layers).map(block).collect::<Result<_>>()?,
            norm_first: config.do_stable_layer_norm,
        })
    }

    /// Maps `[batch, frames, width]` to the same shape.
    pub fn forward(&self, frames: &Tensor) -> Result<Tensor> {
        let positions = self.pos_conv_embed.conv.forward(&frames.transpose(1, 2)?)?.gelu()?;
        let mut x = frames.add(positions.transpose(1, 2)?)?;
        if !self.norm_first {
            x = self.layer_norm.forward(&x)?;
        }
        let residual = |x: &Tensor, norm: &LayerNorm, part: &dyn Fn(&Tensor) -> Result<Tensor>| {
            if self.norm_first {
                x.add(part(&norm.forward(x)?)?)
            } else {
                norm.forward(&x.add(part(x)?)?)
            }
        };
        for block in &self.layers {
            x = residual(&x, &block.layer_norm, &|x| block.attention.forward(x))?;
            x = residual(&x, &block.final_layer_norm, &|x| block.feed_forward.forward(x))?;
        }
        if self.norm_first { self.layer_norm.forward(&x) } else { Ok(x) }
    }
}

impl Attention {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let shape = (x.size(0)?, x.size(1)?, self.heads, -1);
        let [queries, keys, values] = [&self.q_proj, &self.k_proj, &self.v_proj]
            .map(|layer| layer.forward(x)?.reshape(shape)?.transpose(1, 2));
        let options = faltung::Attention::new();
        let heads = queries?.scaled_dot_product_attention(&keys?, &values?, options)?;
        self.out_proj.forward(&heads.transpose(1, 2)?.flatten(2, 3)?)
    }
}

impl FeedForward {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.output_dense.forward(&self.intermediate_dense.forward(x)?.gelu()?)
    }
}
