//! What checkpoints and data loading need to know about the ranks of a distributed job.

use std::ops::Range;

use faltung_core::Result;

/// The processes of a job. All call each method together.
pub trait Ranks {
    fn rank(&self) -> usize;
    /// Fails unless all are about to do `what`.
    fn agree(&self, what: &str) -> Result<()>;
    /// Each one's numbers, of which all have equally many.
    fn gather(&self, numbers: &[u64]) -> Vec<Vec<u64>>;
    /// Fails on all if one has failed.
    fn all_succeed(&self, own: Result<()>) -> Result<()>;
}

/// One of so many parts of `0..len`. The first ones are longer by one if need be.
pub fn share(len: usize, [index, parts]: [usize; 2]) -> Range<usize> {
    let start = |index: usize| index * (len / parts) + index.min(len % parts);
    start(index)..start(index + 1)
}
