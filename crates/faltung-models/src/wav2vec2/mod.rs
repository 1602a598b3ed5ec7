mod config;
mod encoder;
mod features;

use std::collections::BTreeMap;
use std::path::Path;

use config::{Config, Preprocessor};
use encoder::Encoder;
use faltung::nn::{Linear, Module};
use faltung::{Result, Tensor, module, no_grad};
use faltung_core::ensure;
use features::{Extractor, Projection};

use crate::source::Source;

/// wav2vec 2.0 with a head that turns speech into letters, with the names of Transformers'
/// `Wav2Vec2ForCTC`. It has no dropout or masking.
///
/// ```no_run
/// # let samples = faltung::Tensor::zeros([16_000])?;
/// let model = faltung_models::Wav2Vec2::load("facebook/wav2vec2-base-960h")?;
/// println!("{}", model.transcribe(&samples)?);
/// # Ok::<(), faltung::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Wav2Vec2 {
    wav2vec2: Body,
    lm_head: Linear,
    config: Config,
    preprocessor: Preprocessor,
    tokens: BTreeMap<i64, String>,
}
module!(Wav2Vec2 { wav2vec2, lm_head, .. });

#[derive(Clone, Debug)]
struct Body {
    feature_extractor: Extractor,
    feature_projection: Projection,
    encoder: Encoder,
}
module!(Body { feature_extractor, feature_projection, encoder });

impl Wav2Vec2 {
    /// A [frozen](Module::freeze) model from a folder or a Hugging Face repository, with
    /// `config.json`, `vocab.json`, the weights, and `processor_config.json` or
    /// `preprocessor_config.json`.
    pub fn load(model: impl AsRef<Path>) -> Result<Wav2Vec2> {
        Source::read(model.as_ref(), |source| {
            let config: Config = source.json("config.json")?;
            config.check()?;
            let vocabulary: BTreeMap<String, i64> = source.json("vocab.json")?;
            let preprocessor = Preprocessor::read(source)?;
            let mut weights = source.weights(config.min_parameters())?;
            let model = Wav2Vec2 {
                wav2vec2: Body {
                    feature_extractor: Extractor::new(&config)?,
                    feature_projection: Projection::new(&config)?,
                    encoder: Encoder::new(&config)?,
                },
                lm_head: Linear::new(config.hidden_size, config.vocab_size)?,
                config,
                preprocessor,
                tokens: vocabulary.into_iter().map(|(token, id)| (id, token)).collect(),
            };
            // This embedding replaces masked frames in training, and this model does no masking.
            weights.remove("wav2vec2.masked_spec_embed");
            model.load_state_dict(&weights)?;
            model.freeze();
            Ok(model)
        })
    }

    /// How many samples a second the model was trained on.
    pub fn sample_rate(&self) -> usize {
        self.preprocessor.sampling_rate
    }

    /// The logits `[batch, frames, tokens]` of normalised sound `[batch, samples]`.
    pub fn forward(&self, samples: &Tensor) -> Result<Tensor> {
        let windows = self.config.conv_kernel.iter().zip(&self.config.conv_stride).rev();
        let least = windows.fold(1usize, |len, (&kernel, &stride)| {
            len.saturating_sub(1).saturating_mul(stride).saturating_add(kernel)
        });
        ensure!(
            matches!(*samples.shape(), [_, len] if len >= least),
            Shape,
            "wav2vec 2.0 takes [batch, samples] with at least {least} samples, not {:?}",
            samples.shape()
        );
        let Body { feature_extractor, feature_projection, encoder } = &self.wav2vec2;
        let frames = feature_projection.forward(&feature_extractor.forward(samples)?)?;
        self.lm_head.forward(&encoder.forward(&frames)?)
    }

    /// The text of one recording `[samples]`, from -1 to 1 at the
    /// [`sample_rate`](Wav2Vec2::sample_rate). Time and memory grow with the square of its length,
    /// so cut it into parts of a minute at most.
    pub fn transcribe(&self, samples: &Tensor) -> Result<String> {
        ensure!(samples.rank() == 1, Shape, "a recording is [samples], not {:?}", samples.shape());
        let weight = self.lm_head.weight.get();
        let mut samples = samples.to_dtype(weight.dtype())?.to_device(weight.device())?;
        if self.preprocessor.do_normalize {
            samples = samples
                .sub(samples.mean(..)?)?
                .div(samples.var_with(.., 0.0)?.add(1e-7)?.sqrt()?)?;
        }
        let mut ids =
            no_grad(|| self.forward(&samples.unsqueeze(0)?))?.argmax(-1)?.to_vec::<i64>()?;
        // Greedy CTC decoding: merge repeated tokens, and then drop the blanks.
        ids.dedup();
        let tokens = ids.iter().filter(|&&id| id != self.config.pad_token_id);
        let text: String =
            tokens.filter_map(|id| self.tokens.get(id)).map(String::as_str).collect();
        Ok(Vec::from_iter(text.split('|').filter(|word| !word.is_empty())).join(" "))
    }
}
