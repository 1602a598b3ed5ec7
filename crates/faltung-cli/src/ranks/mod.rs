//! The processes that train together.

#[cfg(feature = "mpi")]
mod mpi;

use std::path::Path;
use std::sync::LazyLock;

use faltung::data::Batches;
use faltung::io::Checkpoint;
use faltung::{Grads, Result, Tensor};
use faltung_models::Classifier;

use crate::examples::Examples;

/// What differs when there are several processes. The defaults are for one alone.
pub trait Ranks {
    fn size(&self) -> usize {
        1
    }

    /// This one's number among those on its host.
    fn local_rank(&self) -> usize {
        0
    }

    /// Gives all the first one's model, and makes them train it as one.
    fn make_data_parallel(&mut self, _: &Classifier) -> Result<()> {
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

    fn all_reduce(&self, own: Tensor) -> Result<Tensor> {
        Ok(own)
    }

    /// The rows of all.
    fn all_gather(&self, own: Tensor) -> Result<Tensor> {
        Ok(own)
    }

    fn save(&self, checkpoint: &Checkpoint, path: &Path) -> Result<()> {
        checkpoint.save(path)
    }

    fn load(&self, path: &Path) -> Result<Checkpoint> {
        Checkpoint::load(path)
    }
}

struct SingleProcess;

impl Ranks for SingleProcess {}

/// The rank that a launcher such as `mpirun` gave this process, and the job's size if it tells that.
static LAUNCH: LazyLock<Option<(String, Option<String>)>> = LazyLock::new(|| {
    let read = |prefix, name| std::env::var(format!("{prefix}_{name}")).ok();
    ["OMPI_COMM_WORLD", "PMIX", "PMI"]
        .into_iter()
        .find_map(|prefix| Some((read(prefix, "RANK")?, read(prefix, "SIZE"))))
});

/// Whether this is the one that prints and writes.
pub fn is_rank_zero() -> bool {
    LAUNCH.as_ref().is_none_or(|(rank, _)| rank == "0")
}

pub fn run(job: impl FnOnce(&mut dyn Ranks) -> anyhow::Result<()>) -> anyhow::Result<()> {
    #[cfg(feature = "mpi")]
    if LAUNCH.is_some() {
        return mpi::run(job);
    }
    let size = LAUNCH.as_ref().and_then(|(_, size)| size.as_deref());
    anyhow::ensure!(
        is_rank_zero() && size.is_none_or(|size| size == "1"),
        "this build has no MPI; in a checkout, `cargo install --path crates/faltung-cli --features mpi` makes one that has"
    );
    job(&mut SingleProcess)
}
