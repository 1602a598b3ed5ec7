//! The ranks of a training job: a single process, or several under MPI.

#[cfg(feature = "mpi")]
mod mpi;

use std::path::Path;
use std::sync::LazyLock;

use faltung::data::Batches;
use faltung::io::Checkpoint;
use faltung::{Grads, Result, Tensor};
use faltung_models::Classifier;

use crate::data::Examples;

/// The steps of training that need communication between ranks. The default methods are those of a
/// single process.
pub trait Ranks {
    fn size(&self) -> usize {
        1
    }

    /// This rank's index among the ranks on its host.
    fn local_rank(&self) -> usize {
        0
    }

    /// Broadcasts the model of rank 0, and sets up the averaging of gradients and synchronised
    /// batch norm. It must be called before [`backward`](Ranks::backward).
    fn make_data_parallel(&mut self, _: &Classifier) -> Result<()> {
        Ok(())
    }

    /// This rank's part of each batch.
    fn share(&self, batches: Batches<Examples>) -> Result<Batches<Examples>> {
        Ok(batches)
    }

    /// The gradients of the whole batch. `loss` is the mean over this rank's `pictures` examples.
    fn backward(&mut self, loss: &Tensor, _pictures: usize) -> Result<Grads> {
        loss.backward()
    }

    /// The sum of all ranks' tensors.
    fn all_reduce(&self, own: Tensor) -> Result<Tensor> {
        Ok(own)
    }

    /// All ranks' tensors, concatenated along the first dimension.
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

/// The rank that a launcher such as `mpirun` gave this process, and the number of ranks if the
/// launcher sets that too.
static LAUNCH: LazyLock<Option<(String, Option<String>)>> = LazyLock::new(|| {
    let read = |prefix, name| std::env::var(format!("{prefix}_{name}")).ok();
    ["OMPI_COMM_WORLD", "PMIX", "PMI"]
        .into_iter()
        .find_map(|prefix| Some((read(prefix, "RANK")?, read(prefix, "SIZE"))))
});

/// Whether this is rank 0 or the only process. No other rank prints, or writes the model.
pub fn is_rank_zero() -> bool {
    LAUNCH.as_ref().is_none_or(|(rank, _)| rank == "0")
}

/// Runs `job` under MPI if a launcher started this process, and otherwise as a single process.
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
