use anyhow::Result;
use indicatif::ProgressBar;

use crate::terminal::bar;
use crate::text::rate_text;

/// One epoch's bar.
pub struct Progress {
    bar: ProgressBar,
    /// The number of pictures that were already done when this epoch was resumed.
    start: u64,
}

impl Progress {
    pub fn new(title: String, start: usize, len: usize) -> Result<Progress> {
        Ok(Progress { bar: bar(title, len)?.with_position(start as u64), start: start as u64 })
    }

    pub fn show(&self, pictures: usize, loss: f64) {
        self.bar.set_position(pictures as u64);
        self.bar.set_message(self.figures(loss));
    }

    /// Clears the bar, and returns the line that takes its place.
    pub fn finish(self, loss: f64) -> String {
        format!("{}  {}", self.bar.prefix(), self.figures(loss))
    }

    fn figures(&self, loss: f64) -> String {
        let (loss, pictures) = (format!("loss {loss:.4}"), self.bar.position() - self.start);
        // An epoch that was stopped during its validation has nothing left to train on.
        if pictures == 0 {
            return loss;
        }
        let rate = pictures as f64 / self.bar.elapsed().as_secs_f64();
        format!("{loss}  {} images/s", rate_text(rate))
    }
}
