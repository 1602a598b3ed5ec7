//! The files that Transformers keeps beside the weights.

use serde::Deserialize;

/// `config.json`
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Config {
    pub conv_dim: Vec<usize>,
    pub conv_kernel: Vec<usize>,
    pub conv_stride: Vec<usize>,
    pub conv_bias: bool,
    pub feat_extract_norm: FeatureNorm,
    pub do_stable_layer_norm: bool,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_conv_pos_embeddings: usize,
    pub num_conv_pos_embedding_groups: usize,
    pub layer_norm_eps: f64,
    pub vocab_size: usize,
    pub pad_token_id: i64,
    #[serde(rename = "hidden_act")]
    _hidden_act: Gelu,
    #[serde(rename = "feat_extract_activation")]
    _feat_extract_activation: Gelu,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum FeatureNorm {
    /// Of each channel over time, after the first convolution.
    Group,
    /// Of each frame, after every convolution.
    Layer,
}

/// Makes any other activation an error.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Gelu {
    Gelu,
}

/// `preprocessor_config.json`
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Preprocessor {
    pub do_normalize: bool,
    pub sampling_rate: usize,
}
