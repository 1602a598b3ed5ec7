//! The `config.json` that timm keeps beside a model's weights.

use std::collections::BTreeMap;

use faltung::image::Preprocess;
use faltung::{Interpolation, Result, Tensor, internal};
use faltung_core::{bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::architecture::Architecture;
use super::arguments::{self, Arguments};
use crate::resnet::Variant;
use crate::source::Source;

const IMAGENET: &str = include_str!("../../data/imagenet.txt");

const MAX_PIXELS: f64 = (1 << 26) as f64;
const MAX_CHANNELS: usize = 4096;

const MODES: [(&str, Interpolation); 3] = [
    ("bicubic", Interpolation::Cubic),
    ("bilinear", Interpolation::Linear),
    ("nearest", Interpolation::NearestExact),
];

#[derive(Deserialize, PartialEq, Serialize)]
pub(super) struct Config {
    pub architecture: String,
    pub num_classes: usize,
    label_names: Option<Labels>,
    #[serde(skip_serializing)]
    global_pool: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model_args: Option<Arguments>,
    pretrained_cfg: Pretrained,
}

#[derive(Deserialize, PartialEq, Serialize)]
#[serde(untagged, expecting = "label_names must be a list of names, or map numbers to names")]
enum Labels {
    List(Vec<String>),
    /// By the number of the class. Some may be left out.
    Map(BTreeMap<String, String>),
}

#[derive(Deserialize, PartialEq, Serialize)]
struct Pretrained {
    input_size: [usize; 3],
    interpolation: String,
    crop_pct: f64,
    crop_mode: Option<String>,
    mean: Vec<f64>,
    std: Vec<f64>,
    first_conv: Option<String>,
    classifier: Option<String>,
    /// Where timm puts the labels when it saves a model that it has loaded.
    #[serde(skip_serializing)]
    label_names: Option<Value>,
}

impl Config {
    pub fn read(source: &Source) -> Result<Config> {
        source.json("config.json").or_else(|error| {
            // For another library's config.json, say so, and not just which field is missing.
            let value: Value = source.json("config.json")?;
            ensure!(
                value.get("pretrained_cfg").is_some(),
                Format,
                "its config.json is not in timm's form; only timm's models and what faltung \
                 saved load"
            );
            Err(error)
        })
    }

    pub fn new(
        architecture: &str,
        model_args: Option<Arguments>,
        preprocess: &Preprocess,
        labels: &[String],
    ) -> Result<Config> {
        let [first_conv, classifier] = Architecture::named(architecture)?.ends();
        let Preprocess { size: [height, width], interpolation, crop, mean, std, squash, .. } =
            preprocess.clone();
        let Some(&(mode, _)) = MODES.iter().find(|(_, own)| *own == interpolation) else {
            bail!(Argument, "timm's configuration has no name for {interpolation:?}");
        };
        let pretrained_cfg = Pretrained {
            input_size: [mean.len(), height, width],
            interpolation: mode.into(),
            crop_pct: crop,
            crop_mode: Some(if squash { "squash" } else { "center" }.into()),
            mean,
            std,
            first_conv: Some(first_conv.into()),
            classifier: Some(classifier.into()),
            label_names: None,
        };
        Ok(Config {
            architecture: architecture.into(),
            num_classes: labels.len(),
            label_names: Some(Labels::List(labels.into())),
            global_pool: None,
            model_args,
            pretrained_cfg,
        })
    }

    pub fn variant(&self, architecture: &Architecture) -> Result<Variant> {
        let none = Arguments::new();
        let variant = arguments::variant(
            self.model_args.as_ref().unwrap_or(&none),
            architecture,
            self.num_classes,
        )?;
        if let Some(pool) = &self.global_pool
            && arguments::pool(pool) != Some(variant.global_pool)
        {
            internal::warn(format!(
                "the global_pool {pool} in config.json is not used, since it is not in model_args; \
                 timm does not use it either"
            ));
        }
        Ok(variant)
    }

    /// Gives `preprocess` a mean and a std for each input channel of the `first` convolution. If the
    /// configuration has another number of them, every channel gets their average, as in timm.
    pub fn fit_channels(&self, preprocess: &mut Preprocess, first: Option<&Tensor>) -> Result<()> {
        let given = || usize::try_from(self.model_args.as_ref()?.get("in_chans")?.as_u64()?).ok();
        let channels = given().or_else(|| first?.size(1).ok()).unwrap_or(3);
        ensure!(
            (1..=MAX_CHANNELS).contains(&channels),
            Format,
            "in_chans is {channels}, not between 1 and {MAX_CHANNELS}"
        );
        for values in [&mut preprocess.mean, &mut preprocess.std] {
            if values.len() != channels {
                *values = vec![values.iter().sum::<f64>() / values.len() as f64; channels];
            }
        }
        Ok(())
    }

    /// The fields of `pretrained_cfg` that say how pictures are prepared, as a JSON object.
    pub fn preprocessing(&self) -> String {
        let Pretrained { input_size, interpolation, crop_pct, crop_mode, mean, std, .. } =
            &self.pretrained_cfg;
        let fields = json!({
            "input_size": input_size, "interpolation": interpolation, "crop_pct": crop_pct,
            "crop_mode": crop_mode, "mean": mean, "std": std,
        });
        fields.to_string()
    }

    pub fn labels(&self) -> Result<Vec<String>> {
        let count = self.num_classes;
        if let Some(labels) = &self.label_names {
            return labels.list(count);
        }
        // The labels in `pretrained_cfg` may be those of a last layer that was since replaced, so
        // they are ignored if they do not fit.
        let inherited = self.pretrained_cfg.label_names.as_ref();
        Ok(match inherited.and_then(|value| Labels::deserialize(value).ok()?.list(count).ok()) {
            Some(labels) => labels,
            None if count == 1000 => IMAGENET.lines().map(String::from).collect(),
            None => numbers(count),
        })
    }

    pub fn preprocess(&self) -> Result<Preprocess> {
        let given = &self.pretrained_cfg;
        let Some(&(_, mode)) = MODES.iter().find(|(name, _)| *name == given.interpolation) else {
            bail!(Format, "config.json has the unknown interpolation {}", given.interpolation);
        };
        let crop_mode = given.crop_mode.as_deref().unwrap_or("center");
        ensure!(
            ["center", "squash"].contains(&crop_mode),
            Format,
            "config.json has the crop_mode {crop_mode}, not center or squash"
        );
        let ([_, height, width], crop) = (given.input_size, given.crop_pct);
        ensure!(
            (1.0..=MAX_PIXELS).contains(&(height as f64 * width as f64 / (crop * crop))),
            Format,
            "config.json has an input_size of {height} by {width} and a crop_pct of {crop}, but \
             pictures are scaled to between 1 and 2²⁶ pixels"
        );
        ensure!(
            crop > 0.0 && crop <= 1.0,
            Format,
            "config.json has a crop_pct of {crop}, not above 0 and up to 1"
        );
        ensure!(
            !given.mean.is_empty()
                && given.std.len() == given.mean.len()
                && !given.std.contains(&0.0),
            Format,
            "config.json must have a mean, and a std other than 0 for each mean"
        );
        let mut preprocess = Preprocess::new([height, width]);
        (preprocess.interpolation, preprocess.crop) = (mode, given.crop_pct);
        (preprocess.mean, preprocess.std) = (given.mean.clone(), given.std.clone());
        preprocess.squash = crop_mode == "squash";
        Ok(preprocess)
    }
}

impl Labels {
    fn list(&self, count: usize) -> Result<Vec<String>> {
        match self {
            Labels::List(labels) => {
                let len = labels.len();
                ensure!(
                    len == count,
                    Format,
                    "config.json has {count} classes, but {len} label_names"
                );
                Ok(labels.clone())
            }
            Labels::Map(names) => {
                let mut labels = numbers(count);
                for (key, name) in names {
                    match key.parse().ok().and_then(|index: usize| labels.get_mut(index)) {
                        Some(label) => label.clone_from(name),
                        None => bail!(
                            Format,
                            "config.json has {count} classes, but a label for the class {key:?}"
                        ),
                    }
                }
                Ok(labels)
            }
        }
    }
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|index| index.to_string()).collect()
}
