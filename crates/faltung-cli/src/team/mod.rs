//! The processes that train together.

#[cfg(feature = "mpi")]
mod mpi;

use std::path::Path;
use std::sync::LazyLock;

use faltung::data::Batches;
use faltung::io::Checkpoint;
use faltung::{Grads, Result, Tensor};
use faltung_models::Classifier;

use crate::train::Examples;

/// What differs when there are several processes. The defaults are for one alone.
pub trait Team {
    fn size(&self) -> usize {
        1
    }

    /// Gives all the first one's model, and makes them train it as one.
    fn join(&mut self, _: &Classifier) -> Result<()> {
        Ok(())
    }

    /// This one's part of each batch.
    fn share(&self, batches: Batches<Examples>) -> Result<Batches<Examples>> {
        Ok(batches)
    }

    /// The whole batch's gradients, from this one's mean loss on so many pictures.
    fn backward(&mut self, loss: &Tensor, _pictures: usize) -> Result<Grads> {
        loss.backward()
    }

    fn sum(&self, own: Tensor) -> Result<Tensor> {
        Ok(own)
    }

    /// The rows of all.
    fn gather(&self, own: Tensor) -> Result<Tensor> {
        Ok(own)
    }

    fn save(&self, checkpoint: &Checkpoint, path: &Path) -> Result<()> {
        checkpoint.save(path)
    }

    fn load(&self, path: &Path) -> Result<Checkpoint> {
        Checkpoint::load(path)
    }
}

struct Alone;

impl Team for Alone {}

/// The rank that a launcher such as `mpirun` gave this process.
static RANK: LazyLock<Option<String>> = LazyLock::new(|| {
    ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok())
});

/// Whether this is the one that prints and writes.
pub fn is_first() -> bool {
    RANK.as_deref().is_none_or(|rank| rank == "0")
}

pub fn run(job: impl FnOnce(&mut dyn Team) -> anyhow::Result<()>) -> anyhow::Result<()> {
    #[cfg(feature = "mpi")]
    if RANK.is_some() {
        return mpi::run(job);
    }
    anyhow::ensure!(
        is_first(),
        "this build has no MPI; in a checkout, `cargo install --path crates/faltung-cli --features mpi` makes one that has"
    );
    job(&mut Alone)
}
