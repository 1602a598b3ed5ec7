//! How far a run has come, and how well each epoch did.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::text::csv_line;

#[derive(Default, Deserialize, Serialize)]
pub struct Position {
    /// One entry for each finished epoch.
    pub history: Vec<Epoch>,
    /// The index of the epoch whose weights are kept. Checkpoints of format version 1 have none.
    #[serde(default)]
    pub best: Option<usize>,
    /// The batches, pictures and summed loss of the epoch that is under way.
    pub batches: usize,
    pub pictures: usize,
    pub loss_sum: f64,
}

#[derive(Deserialize, Serialize)]
pub struct Epoch {
    pub loss: f64,
    pub held_out_loss: f64,
    pub accuracy: f64,
    /// The mean of the classes' recalls. Checkpoints of format version 1 have none.
    #[serde(default)]
    pub mean_recall: Option<f64>,
}

impl Position {
    /// Ends the epoch that is under way, and tells whether it is the best so far: by accuracy, or if
    /// the classes are `balanced` by mean recall, and among equals by the held-out loss.
    pub fn finish(&mut self, epoch: Epoch, balanced: bool) -> bool {
        let merit = |own: &Epoch| {
            (own.mean_recall.filter(|_| balanced).unwrap_or(own.accuracy), -own.held_out_loss)
        };
        let is_best = self
            .best
            .and_then(|index| self.history.get(index))
            .is_none_or(|best| merit(&epoch) > merit(best));
        if is_best {
            self.best = Some(self.history.len());
        }
        self.history.push(epoch);
        (self.batches, self.pictures, self.loss_sum) = (0, 0, 0.0);
        is_best
    }

    /// A row for each epoch. `held_out` is the name of the held-out pictures.
    pub fn csv(&self, held_out: &str) -> Result<String> {
        let figures =
            ["loss", "accuracy", "mean_recall"].map(|figure| format!("{held_out}_{figure}"));
        let mut text =
            csv_line(["epoch", "training_loss", &figures[0], &figures[1], &figures[2], "kept"])?;
        for (index, own) in self.history.iter().enumerate() {
            let figures =
                [Some(own.loss), Some(own.held_out_loss), Some(own.accuracy), own.mean_recall];
            let figures =
                figures.map(|own| own.map_or(String::new(), |own| format!("{:.6}", own.abs())));
            let is_kept = u8::from(self.best == Some(index)).to_string();
            text +=
                &csv_line([(index + 1).to_string()].into_iter().chain(figures).chain([is_kept]))?;
        }
        Ok(text)
    }
}
