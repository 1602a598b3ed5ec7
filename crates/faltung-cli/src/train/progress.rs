use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar that counts pictures, and shows only on a terminal.
pub fn bar(title: String, len: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix}  {msg}  {wide_bar} {pos}/{len}")?;
    let bar =
        if crate::team::is_first() { ProgressBar::new(len as u64) } else { ProgressBar::hidden() };
    let bar = bar.with_style(style).with_prefix(title);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

/// One epoch's bar.
pub struct Progress {
    bar: ProgressBar,
    /// The pictures that a resumed epoch had behind it.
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
        let rate = (self.bar.position() - self.start) as f64 / self.bar.elapsed().as_secs_f64();
        format!("loss {loss:.4}  {rate:.0} images/s")
    }
}
