//! The learning curves and the confusion matrix, as a picture.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::history::Epoch;
use crate::data::Data;
use crate::printable;
use crate::scores::Scores;

const TRAINING: RGBColor = RGBColor(0x00, 0x72, 0xb2);
const HELD_OUT: RGBColor = RGBColor(0xe6, 0x9f, 0x00);
const FONT: (&str, i32) = ("sans-serif", 15);
const TITLE: (&str, i32) = ("sans-serif", 20);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// The learning curves and the confusion matrix, in SVG.
pub(super) fn draw(history: &[Epoch], scores: &Scores, data: &Data) -> Result<String> {
    let mut svg = String::new();
    let side = (22 * data.labels.len() as u32).clamp(440, 4000) + 200;
    let page = SVGBackend::with_string(&mut svg, (520 + side, side)).into_drawing_area();
    page.fill(&WHITE)?;
    let (left, right) = page.split_horizontally(520);
    let (top, bottom) = left.split_vertically(640).0.split_vertically(320);
    let of = |figure: fn(&Epoch) -> f64| Vec::from_iter(history.iter().map(figure));
    let name = data.held_out_name;
    curves(
        &top,
        "Loss",
        &[("training", TRAINING, of(|at| at.loss)), (name, HELD_OUT, of(|at| at.held_out_loss))],
    )?;
    curves(&bottom, "Accuracy, %", &[(name, HELD_OUT, of(|at| 100.0 * at.accuracy))])?;
    confusion(
        &right.titled("Confusion: true class by row, guess by column", TITLE)?,
        scores,
        &data.labels,
    )?;
    page.present()?;
    drop((page, left, right, top, bottom));
    Ok(svg)
}

fn curves(area: &Area<'_>, title: &str, series: &[(&str, RGBColor, Vec<f64>)]) -> Result<()> {
    let highest = series.iter().flat_map(|own| &own.2).fold(1e-3, |most: f64, &own| most.max(own));
    let mut chart = ChartBuilder::on(area)
        .caption(title, TITLE)
        .margin(15)
        .x_label_area_size(40)
        .y_label_area_size(45)
        .build_cartesian_2d(1..series[0].2.len().max(2), 0.0..1.05 * highest)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .x_desc("epoch")
        .label_style(FONT)
        .draw()?;
    for (name, colour, values) in series {
        let style = colour.stroke_width(2);
        let line = LineSeries::new((1..).zip(values.iter().copied()), style).point_size(2);
        chart
            .draw_series(line)?
            .label(*name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend
        .position(SeriesLabelPosition::MiddleRight)
        .background_style(WHITE.mix(0.8))
        .label_font(FONT)
        .draw()?)
}

fn confusion(area: &Area<'_>, scores: &Scores, labels: &[String]) -> Result<()> {
    const MARGIN: i32 = 160;
    let cell = ((area.dim_in_pixel().1 as i32 - MARGIN - 10) / labels.len() as i32).max(1);
    let start = |class: usize| MARGIN + cell * class as i32;
    let font = |size: i32, along| {
        TextStyle::from((FONT.0, size).into_font()).pos(Pos::new(along, VPos::Center))
    };
    for (class, (label, row)) in labels.iter().zip(&scores.guesses).enumerate() {
        let (name, middle) = (shortened(label), start(class) + cell / 2);
        area.draw_text(&name, &font(FONT.1.min(cell), HPos::Right), (MARGIN - 6, middle))?;
        let upright = font(FONT.1.min(cell), HPos::Left).transform(FontTransform::Rotate270);
        area.draw_text(&name, &upright, (middle, MARGIN - 6))?;
        for (&guess, &count) in row {
            let share = count as f64 / row.values().sum::<usize>() as f64;
            let corners = [(start(guess), start(class)), (start(guess + 1), start(class + 1))];
            area.draw(&Rectangle::new(corners, TRAINING.mix(0.08 + 0.92 * share).filled()))?;
            let style = font(FONT.1.min(cell / 2), HPos::Center).color(if share > 0.5 {
                &WHITE
            } else {
                &BLACK
            });
            area.draw_text(&count.to_string(), &style, (start(guess) + cell / 2, middle))?;
        }
    }
    let end = start(labels.len());
    for edge in (1..labels.len()).map(start) {
        for line in [[(MARGIN, edge), (end, edge)], [(edge, MARGIN), (edge, end)]] {
            area.draw(&PathElement::new(line, BLACK.mix(0.1)))?;
        }
    }
    Ok(area.draw(&Rectangle::new([(MARGIN, MARGIN), (end, end)], BLACK))?)
}

fn shortened(label: &str) -> String {
    let label = printable(label);
    if label.chars().count() > 22 { format!("{label:.21}…") } else { label }
}
