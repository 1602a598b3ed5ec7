//! `faltung train`

use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use faltung::{Tensor, no_grad, optim};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::idx::{self, Examples};
use crate::network::SmallNet;

const BATCH: usize = 64;
const PEAK_LR: f64 = 3e-3;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder with the four IDX files of a data set like MNIST, gzipped or not
    /// [default: 6,000 pictures from Zalando Research's Fashion-MNIST, built in]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,

    /// How often to go through the training pictures
    #[arg(long, default_value = "8", value_name = "N")]
    epochs: NonZero<usize>,

    /// The seed of the first weights and of the order of the pictures
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let [train, test] = match &arguments.folder {
        Some(folder) => idx::read_folder(folder)?,
        None => idx::embedded()?,
    };
    let classes = train.classes()?;
    let size @ [_, height, width] = train.images.shape()[1..].try_into()?;
    let (epochs, threads) = (arguments.epochs.get(), faltung::num_threads());
    writeln!(
        stdout(),
        "{} training and {} test pictures of {width}x{height} in {classes} classes; threads: \
         {threads}",
        train.len(),
        test.len()
    )?;

    faltung::manual_seed(arguments.seed);
    let net = SmallNet::new(size, classes)?;
    let mut optimizer = optim::AdamW::new(&net);
    let (start, steps) = (Instant::now(), train.len().div_ceil(BATCH));
    for epoch in 0..epochs {
        let mut progress = Progress::new(format!("epoch {}/{epochs}", epoch + 1), train.len())?;
        let order = Tensor::randperm(train.len())?.to_vec::<i64>()?;
        for (step, indices) in order.chunks(BATCH).enumerate() {
            let (images, labels) = batch(&train, indices)?;
            let loss = net.forward(&images)?.cross_entropy(&labels)?;
            optimizer.set_lr(learning_rate(
                (epoch as f64 + (step as f64 + 0.5) / steps as f64) / epochs as f64,
            ));
            optimizer.step(&loss.backward()?)?;
            progress.advance(indices.len(), loss.item()?);
        }
        writeln!(stdout(), "{}", progress.finish())?;
    }
    writeln!(stdout(), "trained in {:.1} s", start.elapsed().as_secs_f64())?;
    Ok(writeln!(stdout(), "test accuracy {:.1}%", 100.0 * accuracy(&net, &test)?)?)
}

/// Rises over the first tenth of the training, and then falls to zero.
fn learning_rate(done: f64) -> f64 {
    PEAK_LR * (done / 0.1).min((1.0 - done) / 0.9)
}

fn batch(examples: &Examples, indices: &[i64]) -> Result<(Tensor, Tensor)> {
    let indices = &Tensor::new(indices)?;
    Ok((examples.images.index_select(0, indices)?, examples.labels.index_select(0, indices)?))
}

fn accuracy(net: &SmallNet, examples: &Examples) -> Result<f64> {
    let mut correct = 0.0;
    for indices in Vec::from_iter(0..examples.len() as i64).chunks(BATCH) {
        let (images, labels) = batch(examples, indices)?;
        let scores = no_grad(|| net.forward(&images))?;
        correct += scores.argmax(1)?.eq(labels)?.sum(..)?.item::<f64>()?;
    }
    Ok(correct / examples.len() as f64)
}

/// One epoch's bar, which shows only on a terminal.
struct Progress {
    bar: ProgressBar,
    loss_sum: f64,
}

impl Progress {
    fn new(title: String, images: usize) -> Result<Progress> {
        let style = ProgressStyle::with_template("{prefix}  {msg}  {wide_bar} {pos}/{len}")?;
        let bar = ProgressBar::new(images as u64).with_style(style).with_prefix(title);
        Ok(Progress { bar: bar.with_finish(ProgressFinish::AndClear), loss_sum: 0.0 })
    }

    fn advance(&mut self, images: usize, mean_loss: f64) {
        self.loss_sum += mean_loss * images as f64;
        self.bar.inc(images as u64);
        let seen = self.bar.position() as f64;
        let rate = seen / self.bar.elapsed().as_secs_f64();
        self.bar.set_message(format!("loss {:.4}  {rate:.0} images/s", self.loss_sum / seen));
    }

    /// Clears the bar, and returns the line that takes its place.
    fn finish(self) -> String {
        format!("{}  {}", self.bar.prefix(), self.bar.message())
    }
}
