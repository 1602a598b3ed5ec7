//! The options of a run, with their defaults settled. A checkpoint stores them.

use std::fmt::Display;
use std::num::NonZero;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use faltung::Interpolation;
use faltung::image::Preprocess;
use faltung::nn::Module;
use faltung_models::{Classifier, Variant};
use serde::{Deserialize, Serialize};

use super::Arguments;
use crate::DEFAULT_MODEL;
use crate::data::DataSource;
use crate::text::name_text;

/// For an option that a resumed run cannot change.
const ADVICE: &str =
    "leave the option out, or start a new run without --resume and with another --out";

#[derive(Clone, Deserialize, Serialize)]
pub struct Settings {
    /// `--model`, as [`name_text`] gives it.
    pub model: String,
    pub epochs: usize,
    pub batch: usize,
    pub lr: f64,
    pub seed: u64,
    architecture: String,
    #[serde(default)]
    variant: Variant,
    /// The fields of the model's preprocessing.
    size: [usize; 2],
    crop: f64,
    interpolation: String,
    statistics: [Vec<f64>; 2],
    /// Whether the pictures are transposed as they are read.
    #[serde(default)]
    transposed: bool,
    #[serde(default)]
    squash: bool,
    #[serde(default)]
    pub freeze: bool,
    #[serde(default)]
    pub balance: bool,
    #[serde(default)]
    pub no_mirror: bool,
}

impl Settings {
    /// The settings of a new run, and the model that it starts from, whose labels are still to set.
    pub fn new(arguments: &Arguments, source: &DataSource) -> Result<(Settings, Classifier)> {
        let (idx, seed) = (source.idx_shape(), arguments.seed.unwrap_or(0));
        let default = if idx.is_some() && !arguments.freeze { "small" } else { DEFAULT_MODEL };
        let path = arguments.model.as_deref().unwrap_or(Path::new(default));
        let name = &*name_text(path);
        let size = arguments.size.map(|side| [side.into(); 2]);
        faltung::manual_seed(seed);
        let (model, epochs, lr) = match (Classifier::ARCHITECTURES.contains(&name), idx) {
            (false, _) if arguments.freeze => (pretrained(path, size)?, 30, 1e-3),
            (false, _) => {
                let model = pretrained(path, size)?;
                let lr = if model.architecture().starts_with("convnext") { 1e-4 } else { 1e-3 };
                (model, 8, lr)
            }
            (true, _) if arguments.freeze => bail!(
                "--freeze needs a pretrained model, such as {DEFAULT_MODEL}, but {name} starts from random weights"
            ),
            (true, Some([channels, height, width])) => {
                let mut preprocess = Preprocess::new(size.unwrap_or([height, width]));
                let channels = if name == "small" { channels } else { 3 };
                (preprocess.crop, preprocess.mean, preprocess.std) =
                    (1.0, vec![0.25; channels], vec![0.25; channels]);
                (Classifier::new(name, preprocess, Vec::new())?, 8, 3e-3)
            }
            (true, None) => {
                let size = size.unwrap_or([if name == "small" { 48 } else { 224 }; 2]);
                (Classifier::new(name, Preprocess::new(size), Vec::new())?, 40, 1e-3)
            }
        };
        let settings = Settings {
            model: name.into(),
            epochs: arguments.epochs.map_or(epochs, NonZero::get),
            batch: arguments.batch.map_or(if idx.is_some() { 64 } else { 16 }, NonZero::get),
            lr: arguments.lr.unwrap_or(lr),
            seed,
            architecture: model.architecture().into(),
            variant: model.variant(),
            size: model.preprocess.size,
            crop: model.preprocess.crop,
            interpolation: format!("{:?}", model.preprocess.interpolation),
            statistics: [model.preprocess.mean.clone(), model.preprocess.std.clone()],
            transposed: source.is_transposed(),
            squash: model.preprocess.squash,
            freeze: arguments.freeze,
            balance: arguments.balance,
            no_mirror: arguments.no_mirror,
        };
        let trains_batch_norm =
            !settings.freeze && model.state_dict().contains_key("bn1.running_var");
        ensure!(
            settings.batch > 1 || !trains_batch_norm || settings.size.iter().any(|&side| side > 32),
            "at this --size, a network with batch norm needs a --batch of at least 2"
        );
        Ok((settings, model))
    }

    /// The settings with which to resume. Only `--epochs` may differ from the saved run.
    pub fn resumed(&self, arguments: &Arguments, source: &DataSource) -> Result<Settings> {
        let is_sound = self.batch > 0 && self.size.iter().all(|side| (1..=1 << 13).contains(side));
        ensure!(is_sound && self.statistics[0].len() <= 4, "the checkpoint's settings are damaged");
        same("model", arguments.model.as_ref().map(name_text), self.model.clone())?;
        same("batch", arguments.batch.map(NonZero::get), self.batch)?;
        same("lr", arguments.lr, self.lr)?;
        same("size", arguments.size.map(usize::from), self.size[0])?;
        same("seed", arguments.seed, self.seed)?;
        let flags = [
            ("freeze", arguments.freeze, self.freeze),
            ("balance", arguments.balance, self.balance),
            ("no-mirror", arguments.no_mirror, self.no_mirror),
        ];
        if let Some((flag, ..)) = flags.into_iter().find(|&(_, given, saved)| given && !saved) {
            bail!("the run in the checkpoint has no --{flag}; {ADVICE}");
        }
        let (epochs, transposed) =
            (arguments.epochs.map_or(self.epochs, NonZero::get), source.is_transposed());
        if transposed && !self.transposed {
            crate::warn(
                "the run in the checkpoint learned EMNIST's pictures transposed, and goes on with \
                 upright ones; a new run will do better",
            );
        }
        Ok(Settings { epochs, transposed, ..self.clone() })
    }

    /// The model of these settings, whose labels and weights are still to set.
    pub fn blank_model(&self) -> Result<Classifier> {
        let modes = [Interpolation::Cubic, Interpolation::Linear, Interpolation::NearestExact];
        let mode = modes.into_iter().find(|mode| format!("{mode:?}") == self.interpolation);
        let mut preprocess = Preprocess::new(self.size);
        preprocess.interpolation = mode.context("the checkpoint has an unknown interpolation")?;
        (preprocess.crop, preprocess.squash) = (self.crop, self.squash);
        [preprocess.mean, preprocess.std] = self.statistics.clone();
        Ok(Classifier::of_variant(&self.architecture, self.variant, preprocess, Vec::new())?)
    }

    pub fn is_pretrained(&self) -> bool {
        !Classifier::ARCHITECTURES.contains(&self.model.as_str())
    }
}

fn pretrained(path: &Path, size: Option<[usize; 2]>) -> Result<Classifier> {
    let is_bare = !path.exists() && path.components().count() == 1;
    let mut model = Classifier::load(path).map_err(|error| {
        // The name may be a mistyped architecture, whose error lists the similar ones.
        match is_bare.then(|| Classifier::new(&name_text(path), Preprocess::new([8; 2]), vec![])) {
            Some(Err(unknown)) => anyhow!("{error}; and {unknown}"),
            _ => error.into(),
        }
    })?;
    let own = model.preprocess.size;
    model.preprocess.size = size.unwrap_or(own);
    ensure!(
        model.architecture() != "small" || model.preprocess.size == own,
        "{} is a small network, which takes no other --size than {}",
        name_text(path),
        own[0]
    );
    Ok(model)
}

fn same<T: Display + PartialEq>(option: &str, given: Option<T>, saved: T) -> Result<()> {
    ensure!(
        given.is_none_or(|given| given == saved),
        "the run in the checkpoint has --{option} {saved}; {ADVICE}"
    );
    Ok(())
}
