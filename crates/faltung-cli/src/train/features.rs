//! For `--freeze`: what the layers before the last make of each picture, computed once.

use std::sync::Arc;

use anyhow::Result;
use faltung::data::Dataset;
use faltung::{Device, Tensor};

use super::Run;
use crate::data::{Data, Examples};
use crate::predict::batch_size;
use crate::terminal::bar;

impl Run<'_> {
    /// The same examples, with the inputs of the last layer in place of the pictures.
    pub(super) fn features(&self, data: Data) -> Result<Data> {
        let model = self.model.folded()?;
        let bar = bar("features".into(), data.train.len() + data.held_out.len())?;
        let embed = |examples: &Examples| {
            let (mut features, mut labels) = (Vec::new(), Vec::new());
            // With a seed of its own, this leaves the thread's generator as a resumed run has it.
            let batches = examples.batches(batch_size(&model) * self.ranks.size()).seed(0);
            for batch in self.ranks.share(batches.workers(faltung::num_threads().div_ceil(4)))? {
                let (pictures, own) = batch?;
                let vectors = model.embed(&pictures.to_device(self.device)?)?;
                features.push(self.ranks.all_gather(vectors.to_device(Device::cpu())?)?);
                labels.push(self.ranks.all_gather(own)?);
                bar.inc(labels.last().map_or(0, Tensor::numel) as u64);
            }
            anyhow::Ok(Arc::new((Tensor::cat(&features, 0)?, Tensor::cat(&labels, 0)?)) as Examples)
        };
        Ok(Data { train: embed(&data.train)?, held_out: embed(&data.held_out)?, ..data })
    }
}
