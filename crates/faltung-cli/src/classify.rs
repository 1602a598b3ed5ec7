//! `faltung classify`

use std::io::{IsTerminal, stdout};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use faltung_models::Prediction;
use serde::Serialize;

use crate::data::{folder, pictures};
use crate::terminal::{bar, print, warn_skipped};
use crate::text::{csv_line, name_text};
use crate::{DEFAULT_MODEL, Placement, predict, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// JPEG, PNG, WebP, BMP, GIF, TIFF, PPM or PGM files, or folders with them at any depth
    #[arg(value_name = "PICTURE", required = true)]
    pictures: Vec<PathBuf>,

    /// A folder that `faltung train` wrote, or the Hugging Face name of one of timm's models
    #[arg(long, default_value = DEFAULT_MODEL, value_name = "NAME_OR_PATH")]
    model: PathBuf,

    /// How many labels to print for each picture. With --csv, the default is 1
    #[arg(long, default_value = "5", default_value_if("csv", "true", "1"), value_name = "N")]
    top: NonZero<usize>,

    /// Print one JSON object on a line for each picture
    #[arg(long)]
    json: bool,

    /// Print CSV, with a row for each picture
    #[arg(long, conflicts_with = "json")]
    csv: bool,

    #[command(flatten)]
    placement: Placement,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut paths = Vec::new();
    for path in &arguments.pictures {
        let files = if path.is_dir() { folder::files(path)? } else { vec![path.clone()] };
        ensure!(!files.is_empty(), "there are no pictures in {}", name_text(path));
        paths.extend(files);
    }
    let model = predict::load(&arguments.model, arguments.placement.open(0)?)?;
    let top = arguments.top.get().min(model.labels().len());
    if arguments.csv {
        print(&csv_heading(top)?)?;
    }
    let format = match (arguments.csv, arguments.json) {
        (true, _) => as_csv,
        (_, true) => as_json,
        _ => as_text,
    };
    let (bar, mut done) = (bar("classifying".into(), paths.len())?, 0);
    predict::each(
        &model,
        pictures::decode(paths.clone(), &model.preprocess),
        &bar,
        |index, logits| {
            let about = |error: faltung::Error| error.about(name_text(&paths[index]));
            let predictions = model.predictions(logits).map_err(about);
            let Ok(predictions) = predictions.inspect_err(warn_skipped) else { return Ok(()) };
            done += 1;
            Ok(print(&format(&paths[index], &predictions[..top])?)?)
        },
    )?;
    ensure!(
        done == paths.len(),
        "{} of {} pictures could not be read",
        paths.len() - done,
        paths.len()
    );
    Ok(())
}

fn as_text(path: &Path, predictions: &[Prediction]) -> Result<String> {
    let line =
        |own: &Prediction| format!("{:7.1}%  {}\n", 100.0 * own.probability, printable(&own.label));
    Ok(format!(
        "{}\n{}",
        printable(&name_text(path)),
        String::from_iter(predictions.iter().map(line))
    ))
}

fn csv_heading(top: usize) -> Result<String> {
    let further =
        (2..=top).flat_map(|place| [format!("label_{place}"), format!("probability_{place}")]);
    csv_line(["path", "label", "probability"].map(String::from).into_iter().chain(further))
}

/// A file gets the names as they are, and a terminal with their control characters escaped.
fn as_csv(path: &Path, predictions: &[Prediction]) -> Result<String> {
    let shown = |text: &str| if stdout().is_terminal() { printable(text) } else { text.into() };
    let cells =
        predictions.iter().flat_map(|own| [shown(&own.label), format!("{:.4}", own.probability)]);
    csv_line([shown(&name_text(path))].into_iter().chain(cells))
}

fn as_json(path: &Path, predictions: &[Prediction]) -> Result<String> {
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
    Ok(crate::text::json(&line)? + "\n")
}
