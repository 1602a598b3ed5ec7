//! The `config.json` that timm keeps beside a model's weights.

use faltung::image::Preprocess;
use faltung::{Interpolation, Result};
use faltung_core::{bail, ensure};
use serde::{Deserialize, Serialize};

use crate::source::Source;

const IMAGENET: &str = include_str!("../../data/imagenet.txt");

const MAX_PIXELS: f64 = (1 << 26) as f64;

const MODES: [(&str, Interpolation); 3] = [
    ("bicubic", Interpolation::Cubic),
    ("bilinear", Interpolation::Linear),
    ("nearest", Interpolation::NearestExact),
];

#[derive(Deserialize, PartialEq, Serialize)]
pub(super) struct Config {
    pub architecture: String,
    num_classes: usize,
    label_names: Option<Vec<String>>,
    pretrained_cfg: Pretrained,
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
}

impl Config {
    pub fn read(source: &Source) -> Result<Config> {
        source.json("config.json").or_else(|error| {
            // A configuration of another library would be blamed for its first missing field.
            let value: serde_json::Value = source.json("config.json")?;
            ensure!(
                value.get("pretrained_cfg").is_some(),
                Format,
                "its config.json is not in timm's form; only timm's ResNets and what faltung \
                 saved load"
            );
            Err(error)
        })
    }

    pub fn new(architecture: &str, preprocess: &Preprocess, labels: &[String]) -> Result<Config> {
        let Preprocess { size: [height, width], interpolation, crop, mean, std, .. } =
            preprocess.clone();
        let Some(&(mode, _)) = MODES.iter().find(|(_, own)| *own == interpolation) else {
            bail!(Argument, "timm's configuration has no name for {interpolation:?}");
        };
        let pretrained_cfg = Pretrained {
            input_size: [mean.len(), height, width],
            interpolation: mode.into(),
            crop_pct: crop,
            crop_mode: Some("center".into()),
            mean,
            std,
            first_conv: Some("conv1".into()),
            classifier: Some("fc".into()),
        };
        let (num_classes, label_names) = (labels.len(), Some(labels.into()));
        Ok(Config { architecture: architecture.into(), num_classes, label_names, pretrained_cfg })
    }

    /// Those of the layers whose size the configuration sets.
    pub fn least_parameters(&self) -> f64 {
        let Pretrained { input_size: [_, height, width], mean, .. } = &self.pretrained_cfg;
        let [classes, channels, height, width] =
            [self.num_classes, mean.len(), *height, *width].map(|size| size as f64);
        match &*self.architecture {
            "small" => 288.0 * channels + 128.0 * (4.0 * height * width + classes),
            _ => 512.0 * classes,
        }
    }

    pub fn labels(&self) -> Result<Vec<String>> {
        let count = self.num_classes;
        let labels: Vec<String> = match &self.label_names {
            Some(names) => names.clone(),
            None if count == 1000 => IMAGENET.lines().map(String::from).collect(),
            None => (0..count).map(|index| index.to_string()).collect(),
        };
        ensure!(
            labels.len() == count,
            Format,
            "config.json has {count} classes, but {} label_names",
            labels.len()
        );
        Ok(labels)
    }

    pub fn preprocess(&self) -> Result<Preprocess> {
        let given = &self.pretrained_cfg;
        let Some(&(_, mode)) = MODES.iter().find(|(name, _)| *name == given.interpolation) else {
            bail!(Format, "config.json has the unknown interpolation {}", given.interpolation);
        };
        let crop_mode = given.crop_mode.as_deref().unwrap_or("center");
        ensure!(
            crop_mode == "center",
            Format,
            "config.json has the crop_mode {crop_mode}, not center"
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
            given.std.len() == given.mean.len() && !given.std.contains(&0.0),
            Format,
            "config.json must have a std other than 0 for each mean"
        );
        let mut preprocess = Preprocess::new([height, width]);
        (preprocess.interpolation, preprocess.crop) = (mode, given.crop_pct);
        (preprocess.mean, preprocess.std) = (given.mean.clone(), given.std.clone());
        Ok(preprocess)
    }
}
