//! `faltung eval`

mod report;
mod set;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use faltung::Tensor;
use faltung_models::Prediction;
use set::TestSet;

use crate::data::LabelOptions;
use crate::scores::{Scores, Tally};
use crate::terminal::{bar, print};
use crate::text::{name_text, percent, printable};
use crate::{Placement, destination, predict};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder with a subfolder of pictures for each class. If it has test/ or val/ that is laid
    /// out so, or IDX files, their test or validation pictures are taken
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// A folder that `faltung train` wrote, or the Hugging Face name of one of timm's models
    #[arg(long, value_name = "NAME_OR_PATH")]
    model: PathBuf,

    #[command(flatten)]
    labels: LabelOptions,

    /// Also write an HTML report, with the confusion matrix and the most confident mistakes
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Replace the file at --out
    #[arg(long, requires = "out")]
    overwrite: bool,

    #[command(flatten)]
    placement: Placement,
}

/// What the model made of a set of pictures.
struct Evaluation<'a> {
    model_name: String,
    labels: &'a [String],
    set: TestSet,
    scores: Scores,
    /// The index of each picture that got a wrong label, and that label. The surest come first.
    mistakes: Vec<(usize, Prediction)>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.out.iter().try_for_each(|path| destination::check(path, arguments.overwrite))?;
    let model = predict::load(&arguments.model, arguments.placement.open(0)?)?;
    let set = TestSet::at(&arguments.folder, &arguments.labels, model.labels())?;
    let (mut scores, mut mistakes) = (Scores::new(model.labels().len()), Vec::new());
    let bar = bar("evaluating".into(), set.classes.len())?;
    predict::each(&model, set.pictures(&model.preprocess), &bar, |index, logits| {
        let best =
            model.predictions(logits).map_err(|error| error.about(set.name(index)))?.swap_remove(0);
        if best.index != set.classes[index] {
            mistakes.push((index, best));
        }
        scores.add(&logits.unsqueeze(0)?, &Tensor::new([set.classes[index] as i64])?)
    })?;
    drop(bar);
    ensure!(scores.total().examples > 0, "no picture in {} can be read", set.source);
    mistakes.sort_by(|(_, a), (_, b)| b.probability.total_cmp(&a.probability));

    let model_name = name_text(&arguments.model);
    let evaluation = Evaluation { model_name, labels: model.labels(), set, scores, mistakes };
    // The report comes first, since a reader such as `head` may end the printing.
    if let Some(path) = &arguments.out {
        faltung::internal::save_bytes(report::html(&evaluation)?.as_bytes(), path)?;
    }
    Ok(print(&evaluation.text())?)
}

impl Evaluation<'_> {
    /// The classes that have pictures or were predicted.
    fn classes(&self) -> Vec<(usize, Tally)> {
        self.scores
            .tallies()
            .into_iter()
            .enumerate()
            .filter(|(_, own)| own.examples + own.predicted > 0)
            .collect()
    }

    fn heading(&self) -> String {
        let (count, all) = (self.scores.total().examples, self.set.classes.len());
        let unread = if count < all {
            format!("; {} more could not be read", all - count)
        } else {
            String::new()
        };
        format!("{count} pictures in {}{unread}; model: {}", self.set.source, self.model_name)
    }

    fn accuracy(&self) -> String {
        let Tally { right, examples, .. } = self.scores.total();
        let [plain, balanced] =
            [self.scores.accuracy(), self.scores.balanced_accuracy()].map(percent);
        format!("accuracy {plain} ({right}/{examples}); mean recall of the classes {balanced}")
    }

    fn text(&self) -> String {
        let line = |(class, own): (usize, Tally)| {
            let (precision, recall) = (percent(own.precision()), percent(own.recall()));
            format!(
                "{precision:>9} {recall:>8} {:>9}  {}\n",
                own.examples,
                printable(&self.labels[class])
            )
        };
        let lines = String::from_iter(self.classes().into_iter().map(line));
        format!(
            "{}\nprecision   recall  pictures  class\n{lines}{}\n",
            printable(&self.heading()),
            self.accuracy()
        )
    }
}
