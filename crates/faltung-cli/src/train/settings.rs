//! The options of a run, with their defaults settled.

use std::fmt::Display;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use faltung::Interpolation;
use faltung::image::Preprocess;
use faltung::nn::Module;
use faltung_models::{Classifier, Variant};
use serde::{Deserialize, Serialize};

use crate::data::{DataSource, LabelOptions};
use crate::text::name_text;
use crate::{DEFAULT_MODEL, Placement};

/// For an option that a resumed run cannot change.
const ADVICE: &str =
    "leave the option out, or start a new run without --resume and with another --out";

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder with a subfolder of pictures for each class, or with train/ and val/ that are laid
    /// out so, or with the four IDX files of a data set like MNIST
    /// [default: 6,000 pictures from Zalando Research's Fashion-MNIST, built in]
    #[arg(value_name = "DIR")]
    pub folder: Option<PathBuf>,

    /// What to fine-tune: a Hugging Face name, or a folder that this command wrote. Or what to
    /// train from scratch: small, or an architecture of timm, such as resnet18 or
    /// mobilenetv3_small_100
    /// [default: timm/resnet18.a1_in1k, or for IDX files, small]
    #[arg(long, value_name = "NAME_OR_PATH")]
    model: Option<PathBuf>,

    /// Train only the last layer of a pretrained model, on features that are computed once
    #[arg(long)]
    freeze: bool,

    #[command(flatten)]
    pub labels: LabelOptions,

    /// Weigh the classes equally in the loss, however many pictures each has
    #[arg(long)]
    balance: bool,

    /// Never mirror a training picture, for classes that differ by left and right
    #[arg(long)]
    no_mirror: bool,

    /// The folder for the model, the checkpoint and the report
    /// [default: DIR's name with -model, or for IDX files, none]
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,

    /// Go on from the checkpoint in --out, with the options that it was made with. Give DIR again
    #[arg(long)]
    pub resume: bool,

    /// Replace the model that --out holds
    #[arg(long, conflicts_with = "resume")]
    pub overwrite: bool,

    /// How often to go through the training pictures
    /// [default: 8, or 40 for pictures from scratch, or 30 with --freeze]
    #[arg(long, value_name = "N")]
    epochs: Option<NonZero<usize>>,

    /// How many pictures make one step [default: 16, or for IDX files, 64]
    #[arg(long, value_name = "N")]
    batch: Option<NonZero<usize>>,

    /// The highest learning rate
    /// [default: 0.001, or 0.003 for IDX files, or 0.0001 to fine-tune all of a ConvNeXt]
    #[arg(long, value_name = "RATE", value_parser = positive)]
    lr: Option<f64>,

    /// The side of the square that pictures are scaled to [default: the model's own]
    #[arg(long, value_name = "PIXELS", value_parser = clap::value_parser!(u16).range(8..=4096))]
    size: Option<u16>,

    /// The seed of the first weights, the validation split and the augmentation [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    #[command(flatten)]
    pub placement: Placement,
}

fn positive(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!(number > 0.0 && number.is_finite(), "it must be above 0");
    Ok(number)
}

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
    let mut model = Classifier::load(path)?;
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
