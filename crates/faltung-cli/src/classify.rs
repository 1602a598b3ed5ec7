//! `faltung classify`

use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use faltung::image;
use faltung::nn::Module;
use faltung_models::{Classifier, Prediction};
use serde::Serialize;

use crate::terminal::{relay_warnings, warn_skipped};
use crate::text::name_text;
use crate::{DEFAULT_MODEL, Placement, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// JPEG, PNG, WebP, BMP, GIF, TIFF, PPM or PGM files
    #[arg(value_name = "PICTURE", required = true)]
    pictures: Vec<PathBuf>,

    /// A folder that `faltung train` wrote, or the Hugging Face name of one of timm's ResNets
    #[arg(long, default_value = DEFAULT_MODEL, value_name = "NAME_OR_PATH")]
    model: PathBuf,

    /// How many labels to print for each picture
    #[arg(long, default_value = "5", value_name = "N")]
    top: NonZero<usize>,

    /// Print one JSON object on a line for each picture
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    placement: Placement,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let device = arguments.placement.open(0)?;
    let classifier = relay_warnings(|| Classifier::load(&arguments.model))?.folded()?;
    ensure!(!classifier.labels().is_empty(), "the model has no classes; fine-tune it with `train`");
    classifier.to_device(device)?;
    let mut skipped = 0;
    for path in &arguments.pictures {
        let classify =
            |picture| classifier.classify(&picture).map_err(|error| error.about(name_text(path)));
        match relay_warnings(|| image::load(path).and_then(classify)) {
            Ok(mut predictions) => {
                predictions.truncate(arguments.top.get());
                let print = if arguments.json { print_json } else { print_text };
                print(path, &predictions)?;
            }
            Err(error) => {
                warn_skipped(&error);
                skipped += 1;
            }
        }
    }
    ensure!(skipped == 0, "{skipped} of {} pictures could not be read", arguments.pictures.len());
    Ok(())
}

fn print_text(path: &Path, predictions: &[Prediction]) -> Result<()> {
    writeln!(stdout(), "{}", printable(&name_text(path)))?;
    for Prediction { label, probability, .. } in predictions {
        writeln!(stdout(), "{:7.1}%  {}", 100.0 * probability, printable(label))?;
    }
    Ok(())
}

fn print_json(path: &Path, predictions: &[Prediction]) -> Result<()> {
    #[derive(Serialize)]
    struct Line<'a> {
        path: &'a str,
        predictions: Vec<Entry<'a>>,
    }
    #[derive(Serialize)]
    struct Entry<'a> {
        index: usize,
        label: &'a str,
        probability: f32,
    }
    let entries = predictions.iter().map(|own| Entry {
        index: own.index,
        label: &own.label,
        probability: own.probability,
    });
    let line = Line { path: &name_text(path), predictions: entries.collect() };
    Ok(writeln!(stdout(), "{}", crate::text::json(&line)?)?)
}
