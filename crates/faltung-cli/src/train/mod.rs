//! `faltung train`

mod arguments;
mod features;
mod history;
mod output;
mod progress;
mod report;
mod settings;

use std::cell::Cell;
use std::io::{Write, stdout};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
pub use arguments::Arguments;
use faltung::data::Dataset;
use faltung::nn::Module;
use faltung::optim::{AdamW, Group, Schedule};
use faltung::{Device, Loss, Reduction, Tensor};
use faltung_models::Classifier;
use history::{Epoch, Position};
use output::Output;
use progress::Progress;
use settings::Settings;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::data::{Data, DataSource};
use crate::ranks::{Ranks, is_rank_zero};
use crate::scores::Scores;
use crate::terminal::relay_warnings;
use crate::text::{first_names, printable};

/// How often a checkpoint is written within an epoch.
const SAVE_EVERY: Duration = Duration::from_secs(120);
/// When fine-tuning, the newly initialised last layer gets this multiple of the learning rate.
const HEAD_LR_SCALE: f64 = 10.0;

/// Prints a line. Training goes on even if nobody reads it.
macro_rules! say {
    ($($format:tt)+) => {
        if is_rank_zero() {
            _ = writeln!(stdout(), $($format)+)
        }
    };
}

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

struct Run<'a> {
    ranks: &'a mut dyn Ranks,
    settings: Settings,
    model: Classifier,
    /// The model after the best epoch, if the run has an output to keep it in.
    best: Option<Classifier>,
    optimizer: AdamW,
    position: Position,
    output: Option<Output>,
    device: Device,
    last_saved: Cell<Instant>,
}

pub fn run(arguments: &Arguments, ranks: &mut dyn Ranks) -> Result<()> {
    let device = arguments.placement.open(ranks.local_rank())?;
    let source = DataSource::at(arguments.folder.as_deref(), &arguments.labels)?;
    let (mut run, mut data) = relay_warnings(|| Run::start(arguments, source, device, ranks))?;
    let (Settings { epochs, model, .. }, [height, width]) =
        (run.settings.clone(), run.model.preprocess.size);
    say!(
        "{} training and {} {} pictures of {width}x{height} in {} classes; model: {}; threads: {}",
        data.train.len(),
        data.held_out.len(),
        data.held_out_name,
        data.labels.len(),
        printable(&model),
        faltung::num_threads()
    );
    if run.ranks.size() > 1 {
        say!("ranks: {}", run.ranks.size());
    }
    if device != Device::cpu() {
        say!("device: {}", printable(&device.description()));
    }
    say!("classes: {}", printable(&first_names(&data.labels, 20)));
    let start = Instant::now();
    if run.settings.freeze {
        data = relay_warnings(|| run.features(data))?;
    }
    if run.output.is_some() {
        stop_on_signals()?;
    }

    let mut last = None;
    while run.position.history.len() < epochs {
        last = Some(relay_warnings(|| run.epoch(&data))?);
    }
    if last.is_some() {
        say!("trained in {:.1} s", start.elapsed().as_secs_f64());
    } else {
        say!("{} epochs are already done; give more --epochs to go on", run.position.history.len());
        run.save_model(&data)?;
    }
    let earlier = run
        .position
        .best
        .filter(|best| run.best.is_some() && best + 1 < run.position.history.len());
    if let Some(best) = earlier {
        let name = data.held_out_name;
        say!(
            "of the epochs, number {} did best on the {name} pictures, and its model is kept",
            best + 1
        );
    }
    let scores =
        last.filter(|_| earlier.is_none()).map_or_else(|| run.evaluate(run.kept(), &data), Ok)?;
    if let Some(output) = run.output.as_ref().filter(|_| is_rank_zero()) {
        output.save_report(&report::draw(&run.position.history, &scores, &data)?)?;
        say!("the model and report.svg are in {output}");
    }
    say!("{}", scores.recalls(&data.labels).trim_end());
    say!("{} accuracy {:.1}%", data.held_out_name, 100.0 * scores.accuracy());
    Ok(())
}

/// Makes Ctrl-C and `kill` end the run with a checkpoint. SIGHUP gets no handler, since `nohup`
/// works by ignoring it.
fn stop_on_signals() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        // A second signal does not wait for the checkpoint. The actions run in this order.
        flag::register_conditional_shutdown(signal, 130, &INTERRUPTED)?;
        flag::register(signal, &INTERRUPTED)?;
    }
    Ok(())
}

impl<'a> Run<'a> {
    /// A new run, or the one in the checkpoint.
    fn start(
        arguments: &Arguments,
        source: DataSource,
        device: Device,
        ranks: &'a mut dyn Ranks,
    ) -> Result<(Self, Data)> {
        let output = Output::open(arguments, &source)?;
        let (saved, (settings, mut model)) = relay_warnings(|| {
            let Some(output) = output.as_ref().filter(|_| arguments.resume) else {
                return anyhow::Ok((None, Settings::new(arguments, &source)?));
            };
            let saved = output.load(ranks)?;
            let start =
                (saved.settings.resumed(arguments, &source)?, saved.settings.blank_model()?);
            Ok((Some(saved), start))
        })?;
        output.iter().filter(|_| is_rank_zero()).try_for_each(Output::create)?;
        model.preprocess.mirror = !settings.no_mirror;
        let data = source.load(&model.preprocess, settings.seed, !settings.freeze)?;
        saved.iter().try_for_each(|saved| saved.check(&data, arguments))?;
        let plan = format!("{} {}", serde_json::to_string(&settings)?, data.fingerprint);
        let all =
            ranks.all_gather(Tensor::from_slice(plan.as_bytes(), [plan.len()])?)?.to_vec::<u8>()?;
        ensure!(
            all == plan.repeat(ranks.size()).as_bytes(),
            "the ranks have different options or pictures"
        );
        let model = model.with_labels(data.labels.clone())?;
        model.to_device(device)?;
        if settings.freeze {
            model.freeze();
            model.head().unfreeze();
        }
        ranks.make_data_parallel(&model)?;
        let head =
            Group::new().lr_scale(if settings.is_pretrained() { HEAD_LR_SCALE } else { 1.0 });
        let mut optimizer = AdamW::new(&model).group(model.head(), head);
        let restored = saved.map(|saved| saved.restore(&model, &mut optimizer)).transpose()?;
        let ((best, position), last_saved) =
            (restored.unwrap_or_default(), Cell::new(Instant::now()));
        Ok((
            Run { ranks, settings, model, best, optimizer, position, output, device, last_saved },
            data,
        ))
    }

    /// The logits of a batch of pictures, or with `--freeze`, of their features.
    fn logits(&self, model: &Classifier, batch: &Tensor) -> faltung::Result<Tensor> {
        let batch = &batch.to_device(self.device)?;
        if self.settings.freeze { model.head().forward(batch) } else { model.forward(batch) }
    }

    /// The mean loss of a batch. With `--balance`, each class has the same weight over an epoch, and
    /// an example has a weight of 1 on average.
    fn loss(&self, logits: &Tensor, labels: &Tensor, counts: &[usize]) -> faltung::Result<Tensor> {
        let labels = &labels.to_device(self.device)?;
        if !self.settings.balance {
            return logits.cross_entropy(labels);
        }
        let mean = counts.iter().sum::<usize>() as f32
            / counts.iter().filter(|&&own| own > 0).count() as f32;
        let weights =
            Tensor::new(Vec::from_iter(counts.iter().map(|&own| mean / own.max(1) as f32)))?;
        // The usual mean would divide by the batch's own weights, and so undo them in small batches.
        let options = Loss::new().weight(weights.to_device(self.device)?).reduction(Reduction::Sum);
        logits.cross_entropy_with(labels, options)?.div(labels.numel())
    }

    /// Trains to the end of the epoch, and scores the result.
    fn epoch(&mut self, data: &Data) -> Result<Scores> {
        let Settings { epochs, batch, lr, seed, .. } = self.settings;
        let (epoch, len) = (self.position.history.len(), data.train.len());
        // Drop a last batch of one picture, which gives batch norm no usable statistics.
        let drop_last = len > 1 && len % batch == 1;
        let steps = len.div_ceil(batch) - usize::from(drop_last);
        let total = epochs.saturating_mul(steps);
        let schedule = Schedule::cosine(lr, total - total / 10, 0.0).warm_up(total / 10);
        let batches = data.train.batches(batch).shuffled().drop_last(drop_last);
        let batches =
            batches.seed(seed.rotate_left(32) ^ epoch as u64).start_at(self.position.batches);

        let title = format!("epoch {}/{epochs}", epoch + 1);
        let progress = Progress::new(title, self.position.pictures, len)?;
        let workers = if self.settings.freeze { 0 } else { faltung::num_threads().div_ceil(4) };
        self.model.train();
        for batch in self.ranks.share(batches.workers(workers))? {
            self.stop_if_interrupted(data)?;
            if self.on_any_rank(self.last_saved.get().elapsed() > SAVE_EVERY)? {
                self.save(data)?;
            }
            let (pictures, labels) = batch?;
            let loss = self.loss(&self.logits(&self.model, &pictures)?, &labels, &data.counts)?;
            let at = &mut self.position;
            let own =
                if labels.numel() == 0 { 0.0 } else { loss.item::<f64>()? * labels.numel() as f64 };
            let sums = self
                .ranks
                .all_reduce(Tensor::new([own, labels.numel() as f64])?)?
                .to_vec::<f64>()?;
            let mean = sums[0] / sums[1];
            ensure!(mean.is_finite(), "the loss has become {mean}; try a lower --lr than {lr}");
            self.optimizer.set_lr(schedule.at((epoch * steps).saturating_add(at.batches)));
            self.optimizer.step(&self.ranks.backward(&loss, labels.numel())?)?;
            at.batches += 1;
            at.pictures += sums[1] as usize;
            at.loss_sum += sums[0];
            progress.show(at.pictures, at.loss_sum / at.pictures as f64);
        }
        let loss = self.position.loss_sum / self.position.pictures as f64;
        let (line, scores) = (progress.finish(loss), self.evaluate(&self.model, data)?);
        ensure!(
            scores.loss.is_finite(),
            "the loss has become {}; try a lower --lr than {lr}",
            scores.loss
        );
        let (held_out_loss, accuracy, mean_recall) =
            (scores.loss, scores.accuracy(), Some(scores.balanced_accuracy()));
        let is_best = self
            .position
            .finish(Epoch { loss, held_out_loss, accuracy, mean_recall }, self.settings.balance);
        if is_best && self.output.is_some() {
            self.best = Some(self.model.snapshot());
        }
        // An epoch on features takes less time than saving does.
        if !self.settings.freeze || epoch + 1 == epochs {
            self.save(data)?;
            self.save_model(data)?;
        }
        say!("{line}  {} {:.1}%", data.held_out_name, 100.0 * scores.accuracy());
        Ok(scores)
    }

    /// The model that the run leaves behind.
    fn kept(&self) -> &Classifier {
        self.best.as_ref().unwrap_or(&self.model)
    }

    fn evaluate(&self, model: &Classifier, data: &Data) -> Result<Scores> {
        let model = if self.settings.freeze { model } else { &model.folded()? };
        let mut scores = Scores::new(data.labels.len());
        // The fixed seed keeps evaluation from drawing on the thread's generator, so a run that is
        // interrupted here and resumed gets the same random numbers as one that is not.
        for batch in self.ranks.share(data.held_out.batches(self.settings.batch).seed(0))? {
            self.stop_if_interrupted(data)?;
            let (pictures, labels) = batch?;
            let logits = faltung::no_grad(|| self.logits(model, &pictures))?;
            scores.add(
                &self.ranks.all_gather(logits.to_device(Device::cpu())?)?,
                &self.ranks.all_gather(labels)?,
            )?;
        }
        Ok(scores)
    }

    fn save(&self, data: &Data) -> Result<()> {
        self.last_saved.set(Instant::now());
        self.output.as_ref().map_or(Ok(()), |output| output.save(self, data.fingerprint))
    }

    fn save_model(&self, data: &Data) -> Result<()> {
        let Some(output) = self.output.as_ref().filter(|_| is_rank_zero()) else { return Ok(()) };
        output.save_model(self.kept(), &self.position.csv(data.held_out_name)?)
    }

    /// Whether `own` is true on at least one rank.
    fn on_any_rank(&self, own: bool) -> Result<bool> {
        Ok(self.ranks.all_reduce(Tensor::new(i64::from(own))?)?.item()?)
    }

    /// After Ctrl-C, saves the run and gives the error that ends it.
    fn stop_if_interrupted(&self, data: &Data) -> Result<()> {
        if self.on_any_rank(INTERRUPTED.load(Relaxed))? {
            self.save(data)?;
            return Err(crate::Interrupted.into());
        }
        Ok(())
    }
}
