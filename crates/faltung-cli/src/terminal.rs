//! Warnings and progress bars, which share standard error. Only the first rank shows them.

use std::collections::BTreeSet;
use std::io::{Write, stderr, stdout};
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::printable;
use crate::ranks::is_rank_zero;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
/// The warnings that were already printed. A picture that is not cached is decoded again in each
/// epoch, and would repeat its warning each time.
static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A bar that counts pictures, and shows only on a terminal.
pub fn bar(title: String, len: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix}  {msg}  {wide_bar} {pos}/{len}")?;
    let bar =
        if is_rank_zero() { BARS.add(ProgressBar::new(len as u64)) } else { ProgressBar::hidden() };
    Ok(bar.with_style(style).with_prefix(title).with_finish(ProgressFinish::AndClear))
}

/// Prints a warning above the bar, unless the same one has been printed.
pub fn warn(text: &str) {
    if is_rank_zero() && WARNED.lock().unwrap_or_else(PoisonError::into_inner).insert(text.into()) {
        BARS.suspend(|| _ = writeln!(stderr(), "warning: {}", printable(text)));
    }
}

/// Writes to standard output, above the bar.
pub fn print(text: &str) -> std::io::Result<()> {
    BARS.suspend(|| stdout().write_all(text.as_bytes()))
}

pub fn warn_skipped(error: &faltung::Error) {
    warn(&format!("skipped a picture: {error}"));
}

/// Runs `work`, and then passes on to [`warn`] the warnings that the library gave on this thread.
pub fn relay_warnings<R>(work: impl FnOnce() -> R) -> R {
    let (result, warnings) = faltung::catch_warnings(work);
    warnings.iter().for_each(|text| warn(text));
    result
}
