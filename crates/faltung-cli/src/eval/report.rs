//! An evaluation as one HTML file, which needs no other and runs no script.

use std::cmp::Reverse;
use std::fmt::Write;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use faltung::{Interpolation, Tensor};
use image::ExtendedColorType;
use image::codecs::jpeg::JpegEncoder;

use super::Evaluation;
use crate::terminal::relay_warnings;
use crate::text::{percent, printable};

const STYLE: &str = include_str!("report.css");
const MOST_MISTAKES: usize = 60;
const MOST_CLASSES_IN_MATRIX: usize = 50;
/// The longer side of a thumbnail.
const THUMBNAIL: usize = 192;
/// The red, green and blue of the cells that count right and wrong guesses.
const RIGHT: &str = "0 114 178";
const WRONG: &str = "213 94 0";

/// Text that is safe both between tags and in an attribute.
fn escaped(text: &str) -> String {
    html_escape::encode_quoted_attribute(&printable(text)).into()
}

pub(super) fn html(evaluation: &Evaluation<'_>) -> Result<String> {
    let (model, accuracy) = (escaped(&evaluation.model_name), evaluation.accuracy());
    let mut page = format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>Evaluation of {model}</title>
<style>
{STYLE}</style>
<h1>{accuracy}</h1>
<p>{}</p>
"#,
        escaped(&evaluation.heading())
    );
    write_classes(&mut page, evaluation)?;
    write_matrix(&mut page, evaluation)?;
    write_mistakes(&mut page, evaluation)?;
    Ok(page + "</html>\n")
}

fn write_classes(page: &mut String, evaluation: &Evaluation<'_>) -> Result<()> {
    *page += "<h2>Classes</h2>\n<p>Precision is the share of a class's predictions that are right. \
        Recall is the share of its pictures that are found.</p>\n<div class=scrolls><table>\n\
        <thead><tr><th>Class<th>Precision<th>Recall<th>Pictures</thead>\n";
    for (class, own) in evaluation.classes() {
        let (label, precision, recall) =
            (escaped(&evaluation.labels[class]), percent(own.precision()), percent(own.recall()));
        writeln!(page, "<tr><th scope=row>{label}<td>{precision}<td>{recall}<td>{}", own.examples)?;
    }
    Ok(writeln!(page, "</table></div>")?)
}

fn write_matrix(page: &mut String, evaluation: &Evaluation<'_>) -> Result<()> {
    *page += "<h2>Confusion matrix</h2>\n<p>A row is a true class, and a column a predicted one.";
    let mut classes = evaluation.classes();
    if classes.len() > MOST_CLASSES_IN_MATRIX {
        write!(
            page,
            " Of {} classes, these {MOST_CLASSES_IN_MATRIX} are in the most mistakes.",
            classes.len()
        )?;
        classes.sort_by_key(|(_, own)| Reverse(own.examples + own.predicted - 2 * own.right));
        classes.truncate(MOST_CLASSES_IN_MATRIX);
        classes.sort_by_key(|(class, _)| *class);
    }
    let label = |class: usize| escaped(&evaluation.labels[class]);
    *page += "</p>\n<div class=scrolls tabindex=0><table class=matrix>\n<thead><tr><td>";
    for &(class, _) in &classes {
        write!(page, r#"<th scope=col title="{0}"><span>{0}</span>"#, label(class))?;
    }
    *page += "</thead>";
    for &(class, own) in classes.iter().filter(|(_, own)| own.examples > 0) {
        write!(page, "\n<tr><th scope=row>{}", label(class))?;
        for (guess, _) in &classes {
            let Some(count) = evaluation.scores.guesses[class].get(guess) else {
                *page += "<td>";
                continue;
            };
            let colour = if *guess == class { RIGHT } else { WRONG };
            let opacity = 0.1 + 0.5 * *count as f64 / own.examples as f64;
            write!(page, r#"<td style="background: rgb({colour} / {opacity:.2})">{count}"#)?;
        }
    }
    Ok(writeln!(page, "\n</table></div>")?)
}

fn write_mistakes(page: &mut String, evaluation: &Evaluation<'_>) -> Result<()> {
    let Evaluation { set, labels, mistakes, .. } = evaluation;
    let summary = match mistakes.len() {
        0 => "There are none.".into(),
        1..=MOST_MISTAKES => "A confident mistake is often a picture with a wrong label.".into(),
        all => format!(
            "These are {MOST_MISTAKES} of {all}. A confident mistake is often a picture with a wrong label."
        ),
    };
    writeln!(page, "<h2>The most confident mistakes</h2>\n<p>{summary}</p>\n<div class=mistakes>")?;
    for (index, guess) in mistakes.iter().take(MOST_MISTAKES) {
        let jpeg = BASE64_STANDARD.encode(thumbnail(&relay_warnings(|| set.picture(*index))?)?);
        let [name, truth, label] =
            [&set.name(*index), &labels[set.classes[*index]], &guess.label].map(|own| escaped(own));
        writeln!(
            page,
            r#"<figure><img alt="{name}" src="data:image/jpeg;base64,{jpeg}"><figcaption>Predicted <b>{label}</b> ({})<br>Labelled <b>{truth}</b><small>{name}</small></figcaption></figure>"#,
            percent(guess.probability.into())
        )?;
    }
    Ok(writeln!(page, "</div>")?)
}

/// The picture as a small JPEG file.
fn thumbnail(picture: &Tensor) -> Result<Vec<u8>> {
    let sides = [picture.size(1)?, picture.size(2)?];
    let longer = sides[0].max(sides[1]);
    let [height, width] = sides.map(|side| (side * THUMBNAIL.min(longer) / longer).max(1));
    let small = faltung::image::resize(picture, [height, width], Interpolation::Linear)?;
    let (channels, colours) =
        if small.size(0)? < 3 { (1, ExtendedColorType::L8) } else { (3, ExtendedColorType::Rgb8) };
    let (pixels, mut jpeg) =
        (small.narrow(0, 0, channels)?.permute([1, 2, 0])?.to_vec::<u8>()?, Vec::new());
    JpegEncoder::new_with_quality(&mut jpeg, 85).encode(
        &pixels,
        width as u32,
        height as u32,
        colours,
    )?;
    Ok(jpeg)
}
