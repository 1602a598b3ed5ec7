//! What checkpoints and data loading need to know about the ranks of a distributed job.

use std::ops::Range;

use faltung_core::Result;

/// The ranks of a job. Except for `rank`, each method is a collective, which all ranks must call.
pub trait Ranks {
    /// This process's rank, from 0 on.
    fn rank(&self) -> usize;
    /// Fails unless all ranks pass the same `what`, which describes their next step.
    fn agree(&self, what: &str) -> Result<()>;
    /// All-gather: every rank's numbers, in the order of the ranks. All must pass equally many.
    fn gather(&self, numbers: &[u64]) -> Vec<Vec<u64>>;
    /// Fails on every rank if `own` is an error on any.
    fn all_succeed(&self, own: Result<()>) -> Result<()>;
}

/// Part `index` of `0..len`, split into `parts` consecutive ranges. If they cannot be equally long,
/// the first ones have one more element.
pub fn share(len: usize, [index, parts]: [usize; 2]) -> Range<usize> {
    let start = |index: usize| index * (len / parts) + index.min(len % parts);
    start(index)..start(index + 1)
}
