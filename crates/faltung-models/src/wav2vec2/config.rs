//! The files that Transformers keeps beside the weights.

use faltung::Result;
use faltung_core::ensure;
use serde::Deserialize;

use crate::source::{Source, read_json};

const MAX_LAYERS: usize = 1000;

/// `config.json`
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Config {
    model_type: Option<String>,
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

impl Config {
    pub fn check(&self) -> Result<()> {
        let kind = self.model_type.as_deref().unwrap_or("wav2vec2");
        ensure!(kind == "wav2vec2", Format, "config.json has the model_type {kind}, not wav2vec2");
        let (layers, heads) = (self.conv_dim.len(), self.num_attention_heads);
        ensure!(
            [self.conv_kernel.len(), self.conv_stride.len()] == [layers; 2],
            Format,
            "config.json has conv_dim, conv_kernel and conv_stride of different lengths"
        );
        let most = layers.max(self.num_hidden_layers);
        ensure!(
            most <= MAX_LAYERS,
            Format,
            "config.json has {most} layers, and at most {MAX_LAYERS} load"
        );
        ensure!(
            heads > 0 && self.hidden_size.is_multiple_of(heads),
            Format,
            "config.json has a hidden_size of {}, which its {heads} heads do not divide",
            self.hidden_size
        );
        Ok(())
    }

    /// A lower bound on the number of parameters, from the matrices and kernels. A size of 0 counts
    /// as 1, so that it cannot hide a huge size beside it.
    pub fn min_parameters(&self) -> f64 {
        let product =
            |sizes: &[usize]| sizes.iter().map(|&size| size.max(1) as f64).product::<f64>();
        let (width, mut inputs, mut sum) = (self.hidden_size, 1, 0.0);
        for (&outputs, &kernel) in self.conv_dim.iter().zip(&self.conv_kernel) {
            sum += product(&[std::mem::replace(&mut inputs, outputs), outputs, kernel]);
        }
        let per_group = width / self.num_conv_pos_embedding_groups.max(1);
        let block = product(&[4, width, width]) + product(&[2, width, self.intermediate_size]);
        sum + product(&[inputs, width])
            + product(&[width, per_group, self.num_conv_pos_embeddings])
            + self.num_hidden_layers as f64 * block
            + product(&[width, self.vocab_size])
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum FeatureNorm {
    /// Normalises each channel over time, after the first convolution.
    Group,
    /// Normalises each frame over its channels, after every convolution.
    Layer,
}

/// Makes any other activation an error.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Gelu {
    Gelu,
}

/// The settings of the feature extractor.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Preprocessor {
    pub do_normalize: bool,
    pub sampling_rate: usize,
}

impl Preprocessor {
    /// Reads the settings as Transformers does: from `processor_config.json` if that has them, and
    /// otherwise from `preprocessor_config.json`.
    pub fn read(source: &Source) -> Result<Preprocessor> {
        #[derive(Deserialize)]
        struct Processor {
            feature_extractor: Option<Preprocessor>,
            audio_processor: Option<Preprocessor>,
        }
        let [nested, own] = ["processor_config.json", "preprocessor_config.json"];
        let path = source.file(&[nested, own])?;
        if path.ends_with(nested) {
            let Processor { feature_extractor, audio_processor } = read_json(&path)?;
            if let Some(preprocessor) = feature_extractor.or(audio_processor) {
                return Ok(preprocessor);
            }
        }
        source.json(own)
    }
}
