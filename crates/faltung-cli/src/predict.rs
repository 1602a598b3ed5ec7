//! Runs a classifier on many pictures, in batches.

use std::path::Path;

use anyhow::{Result, ensure};
use faltung::nn::Module;
use faltung::{Device, Tensor};
use faltung_models::Classifier;

use crate::terminal::{relay_warnings, warn_skipped};

/// A batch has about this many pixels, which keeps its activations in the processor's caches.
const BATCH_PIXELS: usize = 8 * 224 * 224;
const MAX_BATCH: usize = 64;

/// The classifier of this name or path, ready for inference on `device`.
pub fn load(model: &Path, device: Device) -> Result<Classifier> {
    let classifier = relay_warnings(|| Classifier::load(model))?.folded()?;
    ensure!(!classifier.labels().is_empty(), "the model has no classes; fine-tune it with `train`");
    classifier.to_device(device)?;
    Ok(classifier)
}

/// How many pictures to run at once.
pub fn batch_size(model: &Classifier) -> usize {
    let [height, width] = model.preprocess.size;
    (BATCH_PIXELS / (height * width)).clamp(1, MAX_BATCH)
}

/// Calls `visit` with the index and the logits of each picture, in order. A picture that is an error
/// gets a warning instead.
pub fn each(
    model: &Classifier,
    pictures: impl Iterator<Item = faltung::Result<Tensor>>,
    bar: &indicatif::ProgressBar,
    mut visit: impl FnMut(usize, &Tensor) -> Result<()>,
) -> Result<()> {
    let mut readable = pictures.enumerate().filter_map(|(index, picture)| {
        bar.inc(1);
        let input = picture.and_then(|own| model.preprocess.apply(&own));
        Some((index, input.inspect_err(warn_skipped).ok()?))
    });
    let device = model.head().weight.get().device();
    loop {
        let (indices, inputs): (Vec<_>, Vec<_>) = readable.by_ref().take(batch_size(model)).unzip();
        if indices.is_empty() {
            return Ok(());
        }
        let logits = model.forward(&Tensor::stack(&inputs, 0)?.to_device(device)?)?;
        let rows = logits.to_device(Device::cpu())?.unbind(0)?;
        indices.into_iter().zip(&rows).try_for_each(|(index, row)| visit(index, row))?;
    }
}
