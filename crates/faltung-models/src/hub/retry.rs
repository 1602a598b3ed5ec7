//! Retries with exponential backoff after transient failures.

use std::thread::sleep;
use std::time::Duration;

use faltung::{Result, internal};
use faltung_core::bail;

const PAUSES_IN_MILLISECONDS: [u64; 4] = [250, 500, 1000, 2000];

/// Why an attempt failed.
pub(super) enum Failure {
    /// The server has no such file.
    Missing(String),
    /// Another attempt may succeed.
    Transient(String),
    Permanent(String),
}

pub(super) struct Retries<'a> {
    file: &'a str,
    failures: usize,
}

impl Retries<'_> {
    pub fn new(file: &str) -> Retries<'_> {
        Retries { file, failures: 0 }
    }

    /// Waits before the next attempt, or returns the error if there is to be none.
    pub fn pause(&mut self, failure: Failure) -> Result<()> {
        match (failure, PAUSES_IN_MILLISECONDS.get(self.failures)) {
            (Failure::Transient(cause), Some(&pause)) => {
                if self.failures == 0 {
                    internal::warn(format!("{}: {cause}; trying again", self.file));
                }
                self.failures += 1;
                sleep(Duration::from_millis(pause));
                Ok(())
            }
            (
                Failure::Missing(cause) | Failure::Transient(cause) | Failure::Permanent(cause),
                _,
            ) => {
                bail!(Io, "{cause}")
            }
        }
    }
}
